//! The flags that a workload gets where it does not set them.

use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Result, ensure};
use brixbench_api::Api;
use brixbench_model::{Dataset, Field, FieldPath};
use brixbench_store::{Table, rows};
use serde_json::Value;
use serde_json::value::RawValue;

use super::load::Flag;
use crate::format::ClientKind;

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
pub fn of(kind: ClientKind, flags: &[Flag], file: Option<&Path>, is_open_loop: bool) -> Vec<Flag> {
    let find = |name: &str| flags.iter().find(|flag| flag.name == name);
    let value = |name: &str| find(name)?.values.first().map(String::as_str);
    let has = |names: &[&str]| names.iter().any(|name| find(name).is_some());
    let dataset = value("dataset-name").unwrap_or_default();
    let (is_trace, is_recorded, is_agents) =
        (dataset == "timed_trace", dataset == "requests", dataset == "agent_trace");
    let looks = is_recorded || (is_trace && !has(&["num-prompts"]));
    let mut fields = find("field")
        .iter()
        .flat_map(|flag| &flag.values)
        .filter_map(|pair| pair.parse::<FieldPath>().ok())
        .collect::<Vec<_>>();
    fields.retain(|stated| stated.field == Field::Time);
    let time_keys = fields.last().map_or(Field::Time.usual_keys().to_vec(), |stated| vec![&stated.path]);
    // Reading the file for its requests says why it cannot be read.
    let recording = file.filter(|_| looks).and_then(|path| Recording::of(path, &time_keys).ok());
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
    // With the default cap, a search would find that cap and not the server's limit, a drill would hide its damage, and a
    // trace or a curve would lose its peaks.
    if !(is_open_loop || keeps_times || has_curve) {
        defaults.push(Flag::new("max-concurrency", 16));
    }
    if has_times {
        defaults.push(Flag::switch("self-timed"));
    }
    if is_agents && has(&["dataset-path"]) && !has(&["num-prompts", "duration", "rate-schedule"]) {
        defaults.push(Flag::switch("no-oversample"));
    }
    defaults.extend(FIXED.map(|(name, value)| Flag::new(name, value)));
    // A model that embeds or ranks seldom takes prompts as long as those of chat.
    defaults.retain(|flag| api.generates() || kind != ClientKind::Native || !flag.name.starts_with("random-"));
    defaults
}

/// A log that cannot be read seems to have no times. This gives the true cause.
pub fn check_log(path: &Path) -> Result<()> {
    ensure!(path.exists(), "{} does not exist on this machine", path.display());
    Recording::of(path, Field::Time.usual_keys()).map(drop)
}

struct Recording {
    rows: usize,
    has_times: bool,
}

impl Recording {
    fn of(path: &Path, time_keys: &[&str]) -> Result<Self> {
        let (mut rows, mut has_times) = (0, false);
        let mut count = |json: &dyn Fn() -> Value| {
            has_times |= rows == 0 && rows::Row::of(&json()).is_ok_and(|row| row.first_of(time_keys).is_some());
            rows += 1;
            Ok(ControlFlow::Continue(()))
        };
        for file in rows::files_of(path, Dataset::Requests)? {
            let time_column = rows::first_column(&rows::head(&file)?, time_keys.iter().copied());
            match rows::is_table(&file) {
                true => Table::stream(&file, time_column.as_deref().as_slice(), |row| count(&|| row.to_json().into())),
                false => rows::stream(&file, |raw: Box<RawValue>, _| {
                    count(&|| serde_json::from_str(raw.get()).unwrap_or_default())
                }),
            }?;
        }
        Ok(Self { rows: rows.max(1), has_times })
    }
}
