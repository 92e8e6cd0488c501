//! What the GPUs reported, on the time axis of the timeslices.

use brixbench_model::{GpuSample, GpuSeries};

use super::over_time::{Merge, Timeline};
use crate::chart::Chart;
use crate::chart::lines::Panel;
use crate::run::{Case, Run};

/// Combines the GPUs at each time at which the first one was read. The others give their latest reading by then.
fn course(case: &Case, value: fn(&GpuSample) -> Option<f64>, combine: fn(f64, f64) -> f64) -> Vec<(f64, Option<f64>)> {
    let gpus = case.hardware.as_ref().map_or(&[][..], |hardware| &hardware.gpus);
    let end_s = case.timeslices.as_ref().map_or(f64::INFINITY, |slices| slices.overall.end_s);
    let at = |time_s: f64| {
        let latest = |GpuSeries { samples, .. }: &GpuSeries| {
            value(samples.get(samples.partition_point(|sample| sample.time_s <= time_s).saturating_sub(1))?)
        };
        (time_s, gpus.iter().filter_map(latest).reduce(combine))
    };
    let times = gpus.first().into_iter().flat_map(|gpu| &gpu.samples).map(|sample| sample.time_s);
    times.filter(|time_s| (0.0..=end_s).contains(time_s)).map(at).collect()
}

pub fn chart(run: &Run) -> Option<Chart> {
    let timeline = Timeline::new(run);
    let panel =
        |title, unit, merge, value, combine| timeline.panel(title, unit, merge, |case| course(case, value, combine));
    let of_gpus = [
        panel("Power, all GPUs", "W", Merge::Mean, |it| it.power_w, |a, b| a + b),
        panel("Clock, slowest GPU", "MHz", Merge::Mean, |it| it.clock_mhz, f64::min),
        panel("Memory in use, fullest GPU", "GiB", Merge::Worst, |it| Some(it.memory_used_mib? / 1024.0), f64::max),
        panel("Temperature, hottest GPU", "°C", Merge::Worst, |it| it.temperature_c, f64::max),
    ];
    of_gpus.iter().any(Panel::has_values).then_some(())?;
    let panels = [timeline.tail_ttft(), timeline.median_tpot()].into_iter().chain(of_gpus).collect();
    timeline.chart(
        "The GPUs over time",
        "If latency rises while power falls, the engine may be waiting for its CPU.",
        panels,
    )
}
