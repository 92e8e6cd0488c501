//! A case's own expectations: bounds on its figures, and proof that the intended path was used.

use std::fs::File;
use std::path::Path;

use brixbench_model::{CaseResult, Fault, Invalid, Metric, Side, Unit};
use brixbench_scenario::{Bound, Expectations};
use brixbench_store::{files, logs};

use super::measure::Measured;

/// The bounds that do not hold. A simulation is judged in the model's time, and its counts by the share that it sent.
pub fn broken_bounds<'a>(bounds: impl IntoIterator<Item = &'a Bound>, result: &CaseResult) -> Vec<Fault> {
    let speedup = result.speedup();
    let share =
        result.simulation.map_or(1.0, |simulation| simulation.requests as f64 / simulation.original_requests as f64);
    let broken = |Bound { metric, min, max }: &Bound| {
        let Some(value) = result.metrics.named(metric) else { return Some(Fault::NoValue(metric.clone())) };
        let unit = Metric::of_key(metric).ok()?.unit();
        let grows_with_the_load = matches!(unit, Unit::Seconds | Unit::Requests | Unit::Sessions | Unit::Tokens);
        let (value, scale) = (value / unit.hastened(speedup), if grows_with_the_load { share } else { 1.0 });
        let (side, limit) = match (*min, *max) {
            (Some(min), _) if value < min * scale => (Side::Under, min),
            (_, Some(max)) if value > max * scale => (Side::Over, max),
            _ => return None,
        };
        Some(Fault::OutOfBounds { metric: metric.clone(), value, side, limit, scale })
    };
    bounds.into_iter().filter_map(broken).collect()
}

/// The proofs that are missing. Without them the figures may be of another path than the case names.
pub fn missing_proofs(expect: &Expectations, measured: &Measured, result: &CaseResult, folder: &Path) -> Vec<Invalid> {
    let mut unproven = measured.unproven.clone();
    for entry in folder.join(files::ENGINE_LOGS).read_dir().into_iter().flatten().flatten() {
        if !unproven.is_empty() {
            // A log that cannot be read proves nothing.
            let _ = File::open(entry.path()).and_then(|log| logs::strike_matching(log, &mut unproven));
        }
    }
    let mut missing: Vec<_> = unproven.iter().map(|pattern| Invalid::NoLogLine(pattern.to_string())).collect();
    for counter in &expect.counters {
        match result.provenance.counter_rises.get(counter) {
            None => missing.push(Invalid::NoCounter(counter.clone())),
            Some(rise) if *rise <= 0.0 => missing.push(Invalid::FlatCounter(counter.clone())),
            Some(_) => {}
        }
    }
    let completed = result.metric(Metric::Completed).unwrap_or(0.0) as u64;
    for (name, pattern) in &expect.headers {
        let values = measured.figures.headers.iter().filter_map(|headers| headers.get(name)).flatten();
        let matching: u64 = values.filter(|(value, _)| pattern.is_match(value)).map(|(_, count)| count).sum();
        if matching < completed {
            let header = if pattern.as_str().is_empty() { name.clone() } else { format!("{name} like `{pattern}`") };
            missing.push(Invalid::HeaderMissing { matching, completed, header });
        }
    }
    missing
}
