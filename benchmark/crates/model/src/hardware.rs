//! `hardware.json`: what the engines' GPUs and hosts reported during a load.

use std::collections::BTreeSet;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::display;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Telemetry {
    /// The figures come from the simulator's power model.
    pub simulated: bool,
    pub gpus: Vec<GpuSeries>,
    pub hosts: Vec<Host>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    pub id: String,
    pub model: Option<String>,
    pub driver: Option<String>,
    pub power_limit_w: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuSeries {
    #[serde(flatten)]
    pub gpu: Gpu,
    /// The pods or processes that used the GPU. One that holds several slices of it is listed once for each.
    pub engines: Vec<String>,
    pub samples: Vec<GpuSample>,
}

/// A value is `None` where the source does not report it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuSample {
    /// Seconds on the time axis of `timeslices.json`.
    pub time_s: f64,
    /// A counter. An exporter repeats its value until its next refresh.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub energy_j: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub power_w: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock_mhz: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature_c: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_used_mib: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub utilization_pct: Option<f64>,
    /// NVML's bit mask of the reasons for a lowered clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock_events: Option<u64>,
    /// AMD's firmware counts all its cycles, and those in which it throttled for heat.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycles: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hot_cycles: Option<f64>,
    /// The code of the driver's latest XID error, or 0 if there was none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_xid: Option<u32>,
    /// The number of processes or pods on the GPU that are not the case's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_users: Option<u32>,
}

/// The CPU of one engine pod, or of the local processes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    pub name: String,
    pub cpu_model: Option<String>,
    /// The share of the scheduler's periods in which the cgroup ran into its CPU limit.
    pub throttled_share: Option<f64>,
    /// The share of the machine's CPU time that its hypervisor gave to others.
    pub steal_share: Option<f64>,
}

/// What the engines ran on. A set is empty where nothing reported it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Hardware {
    pub gpus: u32,
    pub gpu_models: BTreeSet<String>,
    pub drivers: BTreeSet<String>,
    pub power_limits_w: BTreeSet<u32>,
    pub cpu_models: BTreeSet<String>,
}

impl Hardware {
    pub fn of(gpus: &[GpuSeries], hosts: &[Host]) -> Self {
        let each = || gpus.iter().map(|series| &series.gpu);
        Self {
            gpus: gpus.len() as u32,
            gpu_models: each().filter_map(|gpu| gpu.model.clone()).collect(),
            drivers: each().filter_map(|gpu| gpu.driver.clone()).collect(),
            power_limits_w: each().filter_map(|gpu| Some(gpu.power_limit_w?.round() as u32)).collect(),
            cpu_models: hosts.iter().filter_map(|host| host.cpu_model.clone()).collect(),
        }
    }

    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }

    /// Gives what is known, by the names under which it differs between two runs.
    pub fn facts(&self) -> impl Iterator<Item = (&'static str, String)> {
        let list = |values: &BTreeSet<String>| Vec::from_iter(values.iter().map(String::as_str)).join(", ");
        let facts = [
            ("hardware.gpus", if self.gpus > 0 { self.gpus.to_string() } else { String::new() }),
            ("hardware.gpu-type", list(&self.gpu_models)),
            ("hardware.driver", list(&self.drivers)),
            ("hardware.power-limit", list(&self.power_limits_w.iter().map(|watts| format!("{watts} W")).collect())),
            ("hardware.cpu", list(&self.cpu_models)),
        ];
        facts.into_iter().filter(|(_, value)| !value.is_empty())
    }
}

/// Something that slows a GPU down, and that no configuration asks for. A power cap under load is normal.
#[derive(Clone, Copy, Debug, PartialEq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuTrouble {
    #[display("a GPU was thermally throttled for {} of the load; check its cooling", display::share(*share))]
    ThermalThrottling { share: f64 },
    #[display("a GPU's hardware slowed it down for {} of the load; check its power supply", display::share(*share))]
    HardwareThrottling { share: f64 },
    #[display("the driver reported XID error {code} on a GPU; see the node's kernel log")]
    XidError { code: u32 },
    #[display(
        "another process or pod was on a GPU for {} of the load; give the engines their GPUs alone",
        display::share(*share)
    )]
    OtherUser { share: f64 },
}

impl GpuTrouble {
    /// Says how much of the load it affected.
    pub fn share(self) -> f64 {
        match self {
            Self::ThermalThrottling { share } | Self::HardwareThrottling { share } | Self::OtherUser { share } => share,
            Self::XidError { .. } => 1.0,
        }
    }
}

/// Why GPUs that were read give no energy.
#[derive(Clone, Copy, Debug, PartialEq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoEnergy {
    #[display(
        "a GPU's energy counter changed too seldom during the load; make the load three times as long as the exporter's \
         refresh period, which is 30 s by default"
    )]
    TooCoarse,
    #[display("a GPU's energy counter stood still during the load")]
    Stuck,
    #[display("a GPU's energy counter was reset during the load")]
    Reset,
    #[display("the GPUs also worked for others")]
    Shared,
    #[display("the engines have {expected} GPUs, and the telemetry shows {found}")]
    OtherCount { expected: u32, found: u32 },
}
