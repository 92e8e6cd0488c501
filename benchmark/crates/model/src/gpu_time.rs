//! What a run cost.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::names::Phase;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PhaseTime {
    pub phase: Phase,
    pub seconds: f64,
}

/// How long one run took, in the two parts that a comparison trades against each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunSeconds {
    /// Bringing the engines up and taking them down, which a further load does not need.
    pub start: f64,
    /// The load, with its warm-up and the collection of its evidence.
    pub load: f64,
}

impl RunSeconds {
    pub fn of(phases: &[PhaseTime]) -> Self {
        let mut time = Self::default();
        for PhaseTime { phase, seconds } in phases {
            match phase {
                // Later runs find these in a cache.
                Phase::Source | Phase::GatewayImage => {}
                Phase::Client | Phase::Load | Phase::Analyze | Phase::Collect | Phase::Push => time.load += seconds,
                _ => time.start += seconds,
            }
        }
        time
    }
}

/// GPU-seconds, by what the GPUs were doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, derive_more::Add)]
pub struct GpuTime {
    pub loading: f64,
    pub measuring: f64,
    pub waiting: f64,
}

impl GpuTime {
    /// Engines that `were_running` hold their GPUs from the case's first phase on, and load nothing.
    pub fn of(gpus: u32, phases: &[PhaseTime], were_running: bool) -> Self {
        let mut time = Self::default();
        for PhaseTime { phase, seconds } in phases {
            let share = match phase {
                Phase::Load => &mut time.measuring,
                Phase::Ready if !were_running => &mut time.loading,
                Phase::Source | Phase::GatewayImage | Phase::Reset | Phase::Deploy | Phase::ControlPlane
                    if !were_running =>
                {
                    continue;
                }
                _ => &mut time.waiting,
            };
            *share += f64::from(gpus) * seconds;
        }
        time
    }
}

impl fmt::Display for GpuTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [loading, measuring, waiting] =
            [self.loading, self.measuring, self.waiting].map(|seconds| seconds / 3600.0);
        let all = loading + measuring + waiting;
        let places = if all < 0.1 { 4 } else { 2 };
        write!(
            f,
            "{all:.places$} GPU-hours: {loading:.places$} loading, {measuring:.places$} measuring, {waiting:.places$} waiting"
        )
    }
}
