//! How a simulated load relates to the one that the scenario asks for.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::options::{Dataset, LoadOptions};

/// How a workload was shrunk to run in seconds on the simulator.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Simulation {
    /// The engine and the arrivals ran this many times faster than modelled. Only the records have that time.
    pub speedup: f64,
    pub requests: u64,
    pub original_requests: u64,
}

impl Simulation {
    /// A real load has no simulation, and so a speed-up of 1.
    pub fn speedup_of(simulation: Option<Self>) -> f64 {
        simulation.map(|simulation| simulation.speedup).filter(|speedup| *speedup > 0.0).unwrap_or(1.0)
    }
}

impl LoadOptions {
    /// Converts every time and every rate, in all classes, to a clock that runs at another speed.
    pub fn rescale(&mut self, time: impl Fn(f64) -> f64, rate: impl Fn(f64) -> f64) {
        self.slice_duration = time(self.slice_duration);
        self.change_all(|options| {
            options.duration = options.duration.map(&time);
            options.request_rate.0 = rate(options.request_rate.0);
            options.ramp_up_start_rps = options.ramp_up_start_rps.map(&rate);
            options.ramp_up_end_rps = options.ramp_up_end_rps.map(&rate);
            for point in &mut options.rate_schedule {
                (point.seconds, point.rate) = (time(point.seconds), rate(point.rate));
            }
            options.cancel_after_ms = options.cancel_after_ms.map(&time);
            options.multi_turn_delay_ms = time(options.multi_turn_delay_ms);
            if matches!(options.dataset_name, Dataset::TimedTrace | Dataset::Requests | Dataset::AgentTrace) {
                options.time_scale = time(options.time_scale);
            }
            options.goodput.iter_mut().for_each(|limit| limit.ms = time(limit.ms));
        });
    }
}

/// Places a moment on the time axis of `timeslices.json`.
#[derive(Clone, Copy, Debug)]
pub struct TimeAxis {
    /// The wall-clock time at which the first measured request was sent.
    pub zero: Timestamp,
    pub simulation: Option<Simulation>,
}

impl TimeAxis {
    pub fn seconds(&self, moment: Timestamp) -> f64 {
        self.model_seconds(moment.duration_since(self.zero).as_secs_f64())
    }

    /// Converts a time that really passed.
    pub fn model_seconds(&self, seconds: f64) -> f64 {
        seconds * Simulation::speedup_of(self.simulation)
    }
}
