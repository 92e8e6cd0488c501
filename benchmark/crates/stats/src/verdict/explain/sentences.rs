//! An explanation in plain words.

use brixbench_model::display::{self, capitalized, share, size};
use brixbench_model::{
    Arms, CacheUse, Cause, Difference, Explanation, MetricVerdict, Outcome, Part, Split, in_words, split_class,
};

use crate::verdict::differences::NONE;

/// A longer value, such as a digest or a JSON flag, is left to the table of differences.
const MAX_VALUE_CHARS: usize = 40;
const MOST_NAMED: usize = 2;
/// A change of the busiest pod's share that is worth a sentence.
const LEAST_IMBALANCE: f64 = 0.1;

pub fn nothing_moved(gates: &[MetricVerdict]) -> String {
    if gates.iter().any(|gate| gate.outcome == Outcome::Inconclusive) {
        "No change stands out from the runs' noise, so no cause is named.".into()
    } else {
        "No compared metric changed by enough to have a cause.".into()
    }
}

/// Where no mean moved with the gate.
pub fn of_gate_alone(gate: &MetricVerdict, explanation: &Explanation, differences: &[Difference]) -> Vec<String> {
    let why = match explanation.latencies.first() {
        Some(split) => format!("The {} did not move with it, so its parts name no cause.", in_words(&split.metric)),
        None => "The results hold no mean latency, so nothing shows why.".into(),
    };
    vec![format!("{}{}.", moved(&gate.metric, gate.change_pct), after(differences)), why]
}

pub fn of_split(
    split: &Split,
    gate: Option<&MetricVerdict>,
    leading: Option<Part>,
    explanation: &Explanation,
    differences: &[Difference],
) -> Vec<String> {
    let after = after(differences);
    let scope = if gate.is_some_and(|gate| split_class(&gate.metric).0.is_some()) { " over all classes" } else { "" };
    let whole = moved(&split.metric, Some(split.change.points)) + scope;
    let part = split.parts.iter().find(|it| Some(it.part) == leading && it.part != Part::Unknown);
    let place = part.map(|it| {
        if size(it.change.points) == size(split.change.points) {
            return format!(": all of it {}", place(it.part, split));
        }
        let [part, whole] = [it.change, split.change].map(|change| size(change.candidate_ms - change.baseline_ms));
        format!(", or {whole} ms: the time {} {} by {part} ms", place(it.part, split), verb(it.change.points))
    });
    let lack = match leading {
        None => Some("The pairs disagree on where the time went, so no cause is named."),
        Some(Part::Unknown) if split.parts.len() == 1 => {
            Some("The runs hold no timings from the engines, so nothing shows where the time went.")
        }
        Some(Part::Unknown) => Some("Most of it lies in time that the engines do not report, such as their queue."),
        Some(_) => None,
    };
    let second = of_cache(explanation).or(lack.map(Into::into)).or_else(|| of_balance(explanation));
    [format!("{whole}{}{after}.", place.unwrap_or_default())].into_iter().chain(second).collect()
}

fn moved(key: &str, change_pct: Option<f64>) -> String {
    let name = capitalized(&in_words(key));
    match change_pct {
        Some(pct) => format!("{name} {} {}%", verb(pct), size(pct)),
        None => format!("{name} rose from 0"),
    }
}

fn verb(rise: f64) -> &'static str {
    if rise < 0.0 { "fell" } else { "rose" }
}

fn place(part: Part, split: &Split) -> &'static str {
    match part {
        Part::Queue => "in the engines' queue",
        Part::Prefill => "in prefill",
        Part::KvTransfer => "in KV transfer",
        Part::Decode => "in decode",
        Part::Engine if split.parts.iter().any(|it| it.part == Part::Prefill) => {
            "in the engines, outside their queue and prefill"
        }
        Part::Engine => "in the engines",
        Part::Outside | Part::Unknown => "outside the engines",
    }
}

fn from_to(shares: Arms<f64>) -> String {
    format!("{} from {} to {}", verb(shares.rise()), share(shares.baseline), share(shares.candidate))
}

fn of_cache(explanation: &Explanation) -> Option<String> {
    let cache = explanation.cache?;
    let because =
        |misses: &str, kind: fn(CacheUse) -> Option<f64>| Some(format!(", as {misses} {}", from_to(cache.both(kind)?)));
    let because = match explanation.cause? {
        Cause::Routing => because("misses from going to the wrong pod", |cache| cache.wrong_pod)?,
        Cause::Eviction => because("misses on prefixes that a pod had seen but not kept", |cache| cache.evicted)?,
        Cause::Cache => String::new(),
        Cause::Time(_) => return None,
    };
    Some(format!("The cause is the cache: its share of prompt tokens {}{because}.", from_to(cache.map(|it| it.cached))))
}

fn of_balance(explanation: &Explanation) -> Option<String> {
    let busiest = explanation.busiest_pod_share.filter(|share| share.rise().abs() >= LEAST_IMBALANCE)?;
    Some(format!("The busiest pod's share of the requests {}.", from_to(busiest)))
}

/// Such as ", after `--max-num-seqs` went from 64 to 8".
fn after(differences: &[Difference]) -> String {
    let mut ranked: Vec<_> = differences.iter().filter_map(|it| Some((rank(it)?, it))).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    let mut distinct: Vec<&Difference> = Vec::new();
    for (rank, difference) in ranked {
        if !distinct.iter().any(|known| rank == Rank::Echo || is_one_change(known, difference)) {
            distinct.push(difference);
        }
    }
    let mut clauses: Vec<_> = distinct.iter().take(MOST_NAMED).map(|it| clause(it)).collect();
    if distinct.len() > MOST_NAMED {
        clauses =
            vec![clauses.join(", "), format!("{} changed", display::count(distinct.len() - MOST_NAMED, "more thing"))];
    }
    if clauses.is_empty() { String::new() } else { format!(", after {}", clauses.join(" and ")) }
}

/// The most telling first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Path,
    Flag,
    Other,
    Variable,
    TooLong,
    /// It changes with almost anything, so it is named only where nothing else is.
    Echo,
}

/// `None` for what follows from a change, and is none itself.
fn rank(difference: &Difference) -> Option<Rank> {
    Some(match difference.aspect.as_str() {
        aspect if aspect.starts_with("lengths.") || aspect == "workload.hash" => return None,
        "engine.manifest" | "image-digests" => Rank::Echo,
        _ if is_too_long(difference) => Rank::TooLong,
        "routing" | "kv-backend" | "version" => Rank::Path,
        aspect if aspect.starts_with("engine.variables.") => Rank::Variable,
        aspect if aspect.starts_with("engine.") => Rank::Flag,
        _ => Rank::Other,
    })
}

fn is_too_long(difference: &Difference) -> bool {
    difference.baseline.len().max(difference.candidate.len()) > MAX_VALUE_CHARS
}

/// A variable and the flag that it fills are one change. Two flags are two, even with equal values.
fn is_one_change(a: &Difference, b: &Difference) -> bool {
    let words = |text: &str| format!(" {} ", text.replace(|c: char| !c.is_alphanumeric() && c != '.', " "));
    let stands_in = |part: &Difference, whole: &Difference| {
        let is_within = |part: &str, whole: &str| part == NONE || words(whole).contains(&words(part));
        matches!(rank(part), Some(Rank::Path | Rank::Variable))
            && is_within(&part.baseline, &whole.baseline)
            && is_within(&part.candidate, &whole.candidate)
    };
    let holds_the_flag = |variable: &Difference, flag: &Difference| {
        let name = flag.aspect.strip_prefix("engine.").filter(|name| name.starts_with("--"));
        let holds = |value: &String| value.split([' ', '=']).any(|word| Some(word) == name);
        rank(variable) == Some(Rank::Variable) && [&variable.baseline, &variable.candidate].into_iter().any(holds)
    };
    stands_in(a, b) || stands_in(b, a) || holds_the_flag(a, b) || holds_the_flag(b, a)
}

fn clause(difference @ Difference { aspect, baseline, candidate, .. }: &Difference) -> String {
    let name = match aspect.as_str() {
        "engine.manifest" => return "the engines' manifest changed".into(),
        "image-digests" => return "an image changed under its tag".into(),
        _ if aspect.starts_with("file.") => return format!("`{}` was edited", &aspect["file.".len()..]),
        "kv-backend" => "the KV-transfer backend".into(),
        "hardware.gpus" => "the count of GPUs".into(),
        "hardware.gpu-type" => "the GPU type".into(),
        "hardware.driver" => "the GPU driver".into(),
        "hardware.power-limit" => "the GPUs' power limit".into(),
        "hardware.cpu" => "the CPU".into(),
        "routing" | "version" | "commit" | "provider" | "images" | "roles" | "client" => format!("the {aspect}"),
        _ => {
            let groups = ["engine.variables.", "engine.", "stack.gateway.env.", "stack.", "workload."];
            format!("`{}`", groups.iter().find_map(|group| aspect.strip_prefix(group)).unwrap_or(aspect))
        }
    };
    if is_too_long(difference) {
        return format!("{name} changed");
    }
    match (baseline.as_str(), candidate.as_str()) {
        (NONE, "on") => format!("{name} was added"),
        ("on", NONE) => format!("{name} was removed"),
        _ => format!("{name} went from {baseline} to {candidate}"),
    }
}
