//! What the reader of a paired verdict should know besides its outcome.

use std::collections::BTreeSet;

use brixbench_model::{CaseResult, Difference, display};

use super::Comparison;
use super::bounds::Learned;
use super::gate::Judged;

pub(super) fn of(comparison: &Comparison, judged: &[Judged], differences: &[Difference]) -> Vec<String> {
    let mut notes = Vec::new();
    let is_flat = judged.iter().any(|judged| judged.learned.is_none());
    if comparison.baseline.runs.len() == 1 && *comparison.looks.end() <= 1 && is_flat {
        notes.push("with one run of each case the noise is unknown, so the flat threshold decided, and luck can flip the verdict".into());
    }
    let has_pods = |run: &CaseResult| !run.provenance.pods.is_empty();
    if !comparison.runs().all(|run| run.simulated || has_pods(run)) {
        notes.push("the hardware is not recorded, so it was not compared".into());
    }
    let starts: BTreeSet<_> = comparison.runs().filter_map(|run| run.provenance.engines_id.as_ref()).collect();
    let marked = comparison.runs().filter(|run| run.provenance.engines_id.is_some()).count();
    if starts.len() < marked {
        let sets = if starts.len() == 1 { "one set".into() } else { format!("{} sets", starts.len()) };
        notes.push(format!("{marked} runs shared {sets} of engines, so the verdict holds for this deployment; it does not cover how engines differ from one start to the next"));
    }
    if differences.is_empty() && comparison.runs().all(has_pods) {
        notes.push("nothing that is recorded differs between the arms".into());
    }
    notes.extend(on_learned_noise(judged));
    notes.extend(on_outliers(judged));
    notes
}

fn on_learned_noise(judged: &[Judged]) -> impl Iterator<Item = String> {
    [Learned::Used, Learned::Contradicted, Learned::TooNoisy].into_iter().filter_map(|fate| {
        let metrics = judged.iter().filter(|it| it.learned == Some(fate)).map(|it| &it.verdict.metric);
        let metrics = Some(display::some_of(&metrics.collect::<Vec<_>>())).filter(|names| !names.is_empty())?;
        Some(match fate {
            Learned::Used => format!("the noise of {metrics} was learned from other runs as well as these pairs"),
            Learned::Contradicted => {
                format!("these pairs contradict the noise that other runs showed in {metrics}, so it was not used")
            }
            Learned::TooNoisy => format!("other runs vary too much in {metrics} to help, so only these pairs count"),
        })
    })
}

/// Gives one note for each run, by the first metric in which it stands out.
fn on_outliers(judged: &[Judged]) -> Vec<String> {
    let mut outliers: Vec<_> =
        judged.iter().filter_map(|it| Some((it.outlier.as_ref()?, &it.verdict.metric))).collect();
    outliers.sort_by_key(|(run, _)| !run.pair.is_set_aside);
    let mut named = BTreeSet::new();
    outliers.retain(|(run, _)| named.insert(&run.name));
    let notes = outliers.into_iter().map(|(run, metric)| {
        let fate = match run.pair.is_set_aside {
            true => "its pair was set aside, and the other pairs show the regression",
            false => "it still counts, since leaving a run out must never lead to a pass",
        };
        let change = display::signed_percent(run.change_pct);
        format!("the run {} is an outlier, with {metric} at {change} against its arm's median; {fate}", run.name)
    });
    notes.collect()
}
