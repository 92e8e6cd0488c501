//! A simulation may run many times faster than the engine that it models. It is stored as it ran, and shown as modelled.

use brixbench_model::{CaseResult, EngineMetrics, Metric, Verdict};
use brixbench_stats::timeslices::{Distribution, Latencies, Timeslices, Window};

pub fn result(stored: &CaseResult) -> CaseResult {
    let (mut result, speedup) = (stored.clone(), stored.speedup());
    result.metrics = result.metrics.slowed(speedup);
    result.slo_ms.values_mut().for_each(|limit| *limit *= speedup);
    result
}

pub fn verdict(stored: &Verdict) -> Verdict {
    let mut verdict = stored.clone();
    let Some(speedup) = verdict.speedup.take() else { return verdict };
    for gate in &mut verdict.metrics {
        let factor = Metric::of_key(&gate.metric).map_or(1.0, |metric| metric.unit().hastened(speedup));
        [&mut gate.baseline, &mut gate.candidate].into_iter().flatten().for_each(|value| *value /= factor);
    }
    for split in verdict.explanation.iter_mut().flat_map(|explanation| &mut explanation.latencies) {
        for change in split.parts.iter_mut().map(|part| &mut part.change).chain([&mut split.change]) {
            (change.baseline_ms, change.candidate_ms) = (change.baseline_ms * speedup, change.candidate_ms * speedup);
        }
    }
    verdict
}

pub fn timeslices(mut slices: Timeslices, speedup: f64) -> Timeslices {
    slices.slice_duration_s *= speedup;
    let of_classes = slices.classes.iter_mut().flat_map(|class| &mut class.timeslices);
    let whole = slices.steady_state.iter_mut().chain([&mut slices.overall]);
    slices.timeslices.iter_mut().chain(of_classes).chain(whole).for_each(|it| window(it, speedup));
    slices
}

pub fn engine_metrics(mut metrics: EngineMetrics, speedup: f64) -> EngineMetrics {
    metrics.engines.iter_mut().flat_map(|engine| &mut engine.samples).for_each(|sample| sample.time_s *= speedup);
    metrics
}

fn window(window: &mut Window, speedup: f64) {
    (window.start_s, window.end_s) = (window.start_s * speedup, window.end_s * speedup);
    let goodputs = [&mut window.goodput, &mut window.goodput_from_schedule].into_iter().flatten();
    goodputs.chain([&mut window.request_throughput, &mut window.output_throughput]).for_each(|rate| *rate /= speedup);
    let Latencies { ttft_ms, tpot_ms, itl_ms, e2el_ms } = &mut window.metrics;
    for Distribution { sum, avg, min, max, std, percentiles, .. } in [ttft_ms, tpot_ms, itl_ms, e2el_ms] {
        let all = percentiles.iter_mut().map(|(_, ms)| ms).chain([sum, avg, min, max, std]);
        all.flatten().for_each(|ms| *ms *= speedup);
    }
}
