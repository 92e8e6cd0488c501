//! What the reader of a paired verdict should know besides its outcome.

use std::collections::BTreeSet;

use brixbench_model::{CaseResult, Difference, display, samples};

use super::bounds::NoiseUse;
use super::paired::Judged;
use super::{Comparison, hardware};

pub(super) fn of(comparison: &Comparison, judged: &[Judged], differences: &[Difference]) -> Vec<String> {
    let mut notes = Vec::new();
    let loads: BTreeSet<_> = samples(&comparison.candidate.runs).map(<[_]>::len).collect();
    if let Some((least, most)) = loads.first().zip(loads.last()).filter(|(_, most)| **most > 1) {
        let count = if least == most { most.to_string() } else { format!("{least} to {most}") };
        notes.push(format!("in each pair, an arm had {count} loads with different seeds, which count as one sample"));
    }
    let has_pods = |run: &CaseResult| !run.provenance.pods.is_empty();
    if !comparison.runs().all(|run| run.simulated || has_pods(run) || !run.provenance.hardware.is_unknown()) {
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
    notes.extend(hardware::noise_from_cpu(comparison.arms()));
    notes.extend(on_known_noise(judged));
    notes.extend(on_outliers(judged));
    notes
}

fn on_known_noise(judged: &[Judged]) -> impl Iterator<Item = String> {
    [NoiseUse::Stated, NoiseUse::Learned, NoiseUse::Contradicted, NoiseUse::TooNoisy].into_iter().filter_map(|fate| {
        let metrics = judged.iter().filter(|it| it.noise_use == Some(fate)).map(|it| &it.verdict.metric);
        let metrics = Some(display::some_of(&metrics.collect::<Vec<_>>())).filter(|names| !names.is_empty())?;
        Some(match fate {
            NoiseUse::Stated => "the bounds rest on the stated noise, and hold only if that is true".into(),
            NoiseUse::Learned => format!("the noise of {metrics} was learned from other runs as well as these pairs"),
            NoiseUse::Contradicted => {
                format!("these pairs contradict the stated or learned noise of {metrics}, so it was not used")
            }
            NoiseUse::TooNoisy => format!("other runs vary too much in {metrics} to help, so only these pairs count"),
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
