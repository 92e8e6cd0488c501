//! Many runs of the same cases, oldest first. Each run, with all its repeats, is one sample.

mod changes;
mod division;
mod levels;
mod mainline;
mod runs;
mod series;

use brixbench_model::{LEAST_HISTORY, Noise};

pub use self::changes::{Change, Findings, Line, Point, Regression, Search};
pub(crate) use self::levels::Levels;
pub use self::mainline::{Mainline, Sideline};
pub use self::runs::{Run, Runs, invalidity, read, read_folder};
pub(crate) use self::runs::{cases_of, time_of};
pub(crate) use self::series::{Baseline, Placed, Series};
use crate::verdict::defaults::with_substitutes;
use crate::verdict::{Arm, Gate};

/// Estimates how much `arm` varies from run to run, by the latest `window` runs that are like it.
/// Neither a step or a drift in the history nor an outlier counts as noise.
pub fn noise(earlier: &[Run], arm: &Arm, gates: &[Gate], window: usize) -> Vec<Noise> {
    let Some(own) = arm.runs.first() else { return Vec::new() };
    let like = earlier.iter().filter_map(|run| run.runs_like(&arm.name, &arm.runs, &[]).ok());
    // The mean of a run's repeats varies less than one run does.
    let firsts: Vec<_> = like.filter(|runs| !arm.runs.contains(&runs[0])).map(|runs| &runs[..1]).collect();
    let of_gate = |gate: &Gate| {
        let usable = firsts.iter().filter(|first| gate.means_the_same_in(first.iter().chain([own])));
        let values = usable.filter_map(|first| gate.values(first).ok()).flatten();
        let logs: Vec<_> = values.filter(|value| *value > 0.0).map(f64::ln).collect();
        if logs.len() < LEAST_HISTORY {
            return None;
        }
        Levels::of(&logs).spread(logs.len(), window).as_noise_of(&gate.metric)
    };
    with_substitutes(gates).iter().filter_map(of_gate).collect()
}
