//! `replicas.json`: how the engines of an elastic case or a drill came and went. Times are on the axis of `timeslices.json`.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Replicas {
    pub simulated: bool,
    /// Each change of the count, in order.
    pub ready: Vec<ReadyCount>,
    pub pods: Vec<PodLife>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadyCount {
    pub time_s: f64,
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodLife {
    pub name: String,
    pub gpus: u32,
    /// When it was first seen on a node, and so holding its GPUs.
    pub scheduled_s: f64,
    pub left_s: Option<f64>,
    /// From its creation until it was first ready, in the cluster's whole seconds.
    pub startup_s: Option<f64>,
}

impl Replicas {
    pub fn ready_at(&self, time_s: f64) -> Option<u32> {
        self.ready.iter().take_while(|change| change.time_s <= time_s).last().map(|change| change.count)
    }

    /// Of a load that lasted this long. A pod counts while it starts and while it drains.
    pub fn gpu_seconds(&self, duration_s: f64) -> f64 {
        let held = |pod: &PodLife| {
            let (from, to) = (pod.scheduled_s.max(0.0), pod.left_s.unwrap_or(duration_s).min(duration_s));
            f64::from(pod.gpus) * (to - from).max(0.0)
        };
        self.pods.iter().map(held).sum()
    }
}
