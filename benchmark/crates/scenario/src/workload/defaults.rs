//! The flags that a workload gets where it does not set them.

use std::path::Path;

use brixbench_api::Api;
use brixbench_store::{Table, rows};

use super::load::Flag;

/// The Go brixbench's, apart from those that depend on other flags.
const FIXED: [(&str, &str); 8] = [
    ("dataset-name", "random"),
    ("random-prefix-len", "512"),
    ("random-input-len", "8192"),
    ("random-output-len", "256"),
    ("seed", "1"),
    ("ready-check-timeout-sec", "30"),
    ("metric-percentiles", "50,90,95,99"),
    ("percentile-metrics", "ttft,tpot,itl,e2el"),
];

/// `file` is the dataset, where it is on this machine.
pub fn of(flags: &[Flag], file: Option<&Path>, is_search: bool) -> Vec<Flag> {
    let find = |name: &str| flags.iter().find(|flag| flag.name == name);
    let value = |name: &str| find(name)?.values.first().map(String::as_str);
    let has = |names: &[&str]| names.iter().any(|name| find(name).is_some());
    let dataset = value("dataset-name").unwrap_or_default();
    let (is_trace, is_recorded, is_agents) =
        (dataset == "timed_trace", dataset == "requests", dataset == "agent_trace");
    let looks = is_recorded || (is_trace && !has(&["num-prompts"]));
    let recording = file.filter(|_| looks).and_then(Recording::of);
    let has_times = recording.as_ref().is_some_and(|it| is_recorded && it.has_times && !has(&["no-self-timed"]));
    let keeps_times = is_trace || has_times || has(&["self-timed"]);
    let has_curve = has(&["rate-schedule"]);

    let api = match (value("backend").or(value("endpoint-type")), value("endpoint")) {
        (Some(backend), _) => Api::ALL.into_iter().find(|api| api.backend() == backend),
        (None, Some(endpoint)) if endpoint.contains("chat/completions") => Some(Api::Chat),
        (None, Some(endpoint)) => Api::of_endpoint(endpoint),
        (None, None) => Some(Api::Chat),
    };
    let api = api.unwrap_or(Api::Completions);
    let mut defaults = vec![Flag::new("backend", api.backend()), Flag::new("endpoint", api.path())];
    if !(keeps_times || is_agents || has_curve || has(&["ramp-up-strategy"])) {
        defaults.push(Flag::new("request-rate", 8));
    }
    defaults.push(Flag::new("num-prompts", recording.map_or(1000, |recording| recording.rows)));
    // A search would find the default cap and not the server's limit, and a trace or a curve would lose its peaks.
    if !(is_search || keeps_times || has_curve) {
        defaults.push(Flag::new("max-concurrency", 16));
    }
    if has_times {
        defaults.push(Flag::switch("self-timed"));
    }
    if is_agents && has(&["dataset-path"]) && !has(&["num-prompts", "duration", "rate-schedule"]) {
        defaults.push(Flag::switch("no-oversample"));
    }
    defaults.extend(FIXED.map(|(name, value)| Flag::new(name, value)));
    defaults
}

struct Recording {
    rows: usize,
    has_times: bool,
}

impl Recording {
    /// `None` for a file that cannot be read, which reading it for its requests then explains.
    fn of(path: &Path) -> Option<Self> {
        if rows::is_table(path) {
            let table = Table::parse(path, &rows::table_text(path).ok()?, &[]).ok()?;
            return Some(Self { rows: table.rows().len().max(1), has_times: true });
        }
        let file = rows::File::read(path).ok()?;
        let rows = file.rows().ok()?;
        let has_times = file.parse(rows[0], |row| Ok(row.find("timestamp").is_some())).ok()?;
        Some(Self { rows: rows.len(), has_times })
    }
}
