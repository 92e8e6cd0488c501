//! Many runs of the same cases, oldest first. Each is one sample, and is called a night, as most teams run once a night.

mod changes;
mod levels;
mod nights;
mod request;

use brixbench_model::{LEAST_HISTORY, Noise};

pub use self::changes::{Change, Findings, Line, Point, Search};
pub(crate) use self::levels::Levels;
pub(crate) use self::nights::cases_of;
pub use self::nights::{Night, Nights, invalidity, read, read_folder};
pub use self::request::{Request, judge_tonight};
use crate::verdict::{Arm, Gate};

/// How much one run of `arm` varies from night to night, by the latest `window` nights that are like it.
/// A step in the history is no noise, and neither is an odd night.
pub fn noise(nights: &[Night], arm: &Arm, gates: &[Gate], window: usize) -> Vec<Noise> {
    let Some(own) = arm.runs.first() else { return Vec::new() };
    let like = nights.iter().filter_map(|night| night.runs_like(&arm.name, &arm.runs, &[]).ok());
    // The mean of a night's repeats varies less than one run does.
    let firsts: Vec<_> = like.filter(|runs| !arm.runs.contains(&runs[0])).map(|runs| &runs[..1]).collect();
    let of_gate = |gate: &Gate| {
        let usable = firsts.iter().filter(|first| gate.means_the_same_in(first.iter().chain([own])));
        let values = usable.filter_map(|first| gate.values(first).ok()).flatten();
        let logs: Vec<_> = values.filter(|value| *value > 0.0).map(f64::ln).collect();
        let spread =
            (logs.len() >= LEAST_HISTORY).then(|| Levels::of(&logs, gates.len()).spread(logs.len(), window))?;
        (spread.freedom > 0).then(|| spread.as_noise_of(&gate.metric))
    };
    gates.iter().filter_map(of_gate).collect()
}
