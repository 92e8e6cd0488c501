//! What NVML reported on one H200 while vLLM served 43 loads. `docs/evidence/real-systems.md` describes the set-up.

use brixbench_model::GpuSample;
use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Debug, Deserialize)]
pub struct Load {
    pub run: String,
    pub start_s: f64,
    pub duration_s: f64,
    pub energy_j: f64,
}

#[derive(Deserialize)]
pub struct Reading {
    pub time_s: f64,
    pub energy_mj: f64,
    pub power_mw: f64,
    pub clocks_event_reasons: u64,
}

pub fn rows<T: DeserializeOwned>(text: &str) -> Vec<T> {
    csv::Reader::from_reader(text.as_bytes()).into_deserialize().map(Result::unwrap).collect()
}

pub fn loads() -> Vec<Load> {
    rows(include_str!("energy.csv"))
}

pub fn readings() -> Vec<Reading> {
    rows(include_str!("nvml.csv"))
}

impl Load {
    /// Keeps the samples from a second before the load to a second after it, and puts them on its time axis.
    pub fn part_of(&self, trace: &[GpuSample]) -> Vec<GpuSample> {
        let moved = trace.iter().map(|sample| GpuSample { time_s: sample.time_s - self.start_s, ..*sample });
        moved.filter(|sample| (-1.0..self.duration_s + 1.0).contains(&sample.time_s)).collect()
    }
}
