//! What is judged where the user names no metric, and how that is fitted to the runs.

use anyhow::Result;
use brixbench_model::{
    CaseResult, Latency, Metric, Source, Statistic, TAIL_PERCENTILES, default_thresholds, display, drill_thresholds,
    requests_needed_for, split_class,
};

use super::gate::{Gate, Role};

/// Gives the `named` gates, or else the default ones.
pub(crate) fn named_or_default(named: &[Gate], runs: &[&CaseResult], threshold_pct: f64) -> Result<Vec<Gate>> {
    if named.is_empty() { default_gates(runs, threshold_pct) } else { Ok(named.to_vec()) }
}

/// A search is judged by the load that it found, and a load with classes by each class that all the runs have.
pub fn default_gates(runs: &[&CaseResult], threshold_pct: f64) -> Result<Vec<Gate>> {
    if let Some(found) = runs.iter().find_map(|run| run.metrics.searched()) {
        return Ok(vec![Gate::new(&found.to_string(), threshold_pct, None)?]);
    }
    let are_drills = !runs.is_empty() && runs.iter().all(|run| run.metrics.events.is_some());
    let thresholds = if are_drills { drill_thresholds } else { default_thresholds }(&[], threshold_pct);
    Ok(for_kinds(&Gate::of_thresholds(&thresholds)?, runs))
}

/// Gives the default gates to each class that all the runs have, and suits them to its kind of request. Only a run
/// shows those, where its load is a log.
pub(crate) fn for_kinds(gates: &[Gate], runs: &[&CaseResult]) -> Vec<Gate> {
    let classes: Vec<_> = runs.iter().map(|run| &run.metrics.classes).collect();
    let mut shared: Vec<_> = classes.iter().take(1).copied().flatten().map(|(name, _)| name.as_str()).collect();
    shared.retain(|class| classes.iter().all(|of_run| of_run.iter().any(|(name, _)| name == class)));
    let is_of_all = |gate: &&Gate| {
        let is_of_events = gate.known.is_some_and(|metric| metric.row().source == Source::Events);
        gate.role == Role::Default && split_class(&gate.metric).0.is_none() && !shared.is_empty() && !is_of_events
    };
    let of_class = |class: &&str| {
        let of_class = |gate: &Gate| Gate { metric: format!("classes.{class}.{}", gate.metric), ..gate.clone() };
        Vec::from_iter(gates.iter().filter(is_of_all).map(of_class))
    };
    let divided = shared.iter().flat_map(of_class).chain(gates.iter().filter(|gate| !is_of_all(gate)).cloned());

    let mut suited = Vec::<Gate>::new();
    for gate in divided {
        let holders = |metric: Metric| runs.iter().filter(|run| gate.count_in(run, metric).is_some()).count();
        let is_lacking =
            gate.known.is_some_and(|metric| holders(metric) == 0) && holders(Metric::RequestsUnstreamed) > 0;
        let metrics = match gate.known.filter(|_| gate.role == Role::Default) {
            Some(Metric::OutputThroughput) if is_lacking => vec![Metric::InputSequenceThroughput],
            Some(Metric::Latency(_, Latency::Ttft | Latency::Tpot)) if is_lacking => Vec::new(),
            Some(Metric::ErrorRate) if holders(Metric::InvalidReplyShare) > 0 => {
                vec![Metric::ErrorRate, Metric::InvalidReplyShare]
            }
            _ => {
                suited.retain(|earlier| earlier.metric != gate.metric);
                suited.push(gate);
                continue;
            }
        };
        for metric in metrics {
            suited.retain(|earlier| earlier.metric != gate.key_beside(metric));
            suited.push(Gate { metric: gate.key_beside(metric), known: Some(metric), ..gate.clone() });
        }
    }
    suited
}

/// These are the gates that some runs can support, with a note on each that was replaced or left out.
#[derive(Default)]
pub(crate) struct Fitted {
    pub gates: Vec<Gate>,
    pub notes: Vec<String>,
}

impl Fitted {
    /// `is_on_record` tells whether any earlier runs that these are compared with hold a metric too.
    pub fn to(runs: &[&CaseResult], gates: &[Gate], is_on_record: impl Fn(&Gate) -> bool) -> Self {
        let holders = |gate: &Gate| runs.iter().filter(|run| gate.value(run).is_some()).count();
        let is_in_all = |gate: &Gate| holders(gate) == runs.len() && is_on_record(gate);
        let (mut fitted, mut absent_tails) = (Self::default(), Vec::new());
        for gate in gates {
            let (name, mut rungs) = (&gate.metric, percentiles_of(gate));
            if !rungs.is_empty() {
                rungs.retain(|(_, rung)| is_in_all(rung));
                match rungs.is_empty() {
                    true => absent_tails.push(name),
                    false => fitted.add_tail(gate, &rungs, gate.requests(runs.iter().copied())),
                }
            } else if gate.role == Role::Named {
                fitted.gates.push(gate.clone());
            } else if holders(gate) == 0 {
                // Most loads have no SLO.
                fitted.note(
                    (!gate.is_default_share()).then(|| format!("no result holds {name}, so it was not compared")),
                );
            } else if gate.is_default_share() && !is_in_all(gate) {
                fitted.note(Some(format!("too few results hold {name}, so it was not compared")));
            } else if !gate.means_the_same_in(runs.iter().copied()) {
                fitted.note(Some(format!("{name} was counted under different goodput limits, so it was not compared")));
            } else {
                fitted.gates.push(gate.clone());
            }
        }
        if !absent_tails.is_empty() {
            fitted.notes.push(format!(
                "not every result holds these tails, so they were not compared: {}",
                display::some_of(&absent_tails)
            ));
        }
        // The user may have named the very percentile that stands in for a tail.
        let is_named = |gate: &Gate| gates.iter().any(|it| it.role == Role::Named && it.metric == gate.metric);
        fitted.gates.retain(|gate| gate.role == Role::Named || !is_named(gate));
        fitted
    }

    /// `rungs` are the percentiles that the runs hold, highest first.
    fn add_tail(&mut self, gate: &Gate, rungs: &[(f64, Gate)], requests: Option<f64>) {
        let count = requests.unwrap_or(f64::INFINITY);
        let judged = rungs.iter().find(|(percent, _)| count >= requests_needed_for(*percent));
        // A percentile with no request beyond it is only the slowest request.
        let watched =
            rungs.iter().find(|(percent, _)| count * (100.0 - percent) >= 100.0).filter(|it| Some(*it) != judged);
        self.gates.extend(judged.map(|(_, rung)| rung.clone()));
        self.gates.extend(watched.map(|(_, rung)| Gate { role: Role::Watched, ..rung.clone() }));

        let (top, name) = (TAIL_PERCENTILES[0], &gate.metric);
        let needed = requests_needed_for(top);
        let outcome = match judged {
            Some((percent, _)) if *percent == top => return,
            Some((percent, _)) => format!("p{percent} is judged in its place"),
            None => "no tail is judged".into(),
        };
        let exception = watched.map(|(percent, _)| format!("; p{percent} counts only where it is past its threshold"));
        let class = split_class(name).0.map(|class| format!(" in class {class}")).unwrap_or_default();
        self.note(Some(match (count < needed, judged) {
            (true, _) => format!(
                "a run has {count} requests{class} and p{top} needs {needed}, so {outcome}{}",
                exception.unwrap_or_default()
            ),
            (false, Some(_)) => format!("not every result holds p{top}{class}, so {outcome}"),
            (false, None) => format!("not every result holds {name}, so it was not compared"),
        }));
    }

    fn note(&mut self, note: Option<String>) {
        self.notes.extend(note.filter(|note| !self.notes.contains(note)));
    }
}

/// Gives the gates, with every percentile that may stand in for a default tail.
pub(crate) fn with_substitutes(gates: &[Gate]) -> Vec<Gate> {
    let substitutes = |gate: &Gate| percentiles_of(gate).into_iter().skip(1).map(|(_, rung)| rung);
    gates.iter().cloned().chain(gates.iter().flat_map(substitutes)).collect()
}

/// Only a default tail has any.
fn percentiles_of(gate: &Gate) -> Vec<(f64, Gate)> {
    let Some(Metric::Latency(Statistic::Percentile(_), latency)) = gate.known.filter(|_| gate.role == Role::Default)
    else {
        return Vec::new();
    };
    let rung = |percent: f64| {
        let metric = Metric::Latency(Statistic::Percentile(percent), latency);
        (percent, Gate { metric: gate.key_beside(metric), known: Some(metric), ..gate.clone() })
    };
    TAIL_PERCENTILES.map(rung).into()
}
