//! Signs that an engine waits for its CPU.

use brixbench_model::{Arms, CaseResult, Cause, Explanation, Latency, Metric, Part, Warning, display};

use crate::spread::mean;

/// These changes of the time per token and of the power count as a rise and a fall.
const LEAST_SLOWDOWN: f64 = 0.02;
const LEAST_POWER_FALL: f64 = 0.01;
/// Chance gives this correlation to this many runs about one time in 25.
const LEAST_RUNS: usize = 8;
const TELLING_CORRELATION: f64 = -0.7;
/// A smaller share of CPU throttling or steal time is not worth naming.
const LEAST_CPU_SHARE: f64 = 0.01;

fn has_trouble(run: &CaseResult) -> bool {
    run.metrics.findings().warnings.iter().any(|warning| matches!(warning, Warning::Gpu(_)))
}

fn mean_of(runs: &[CaseResult], metric: Metric) -> Option<f64> {
    Some(mean(&runs.iter().map(|run| run.metric(metric)).collect::<Option<Vec<_>>>()?))
}

/// An engine whose steps take longer while its GPU draws less power has left that GPU idle.
pub(super) fn waits_for_cpu(runs: Arms<&[CaseResult]>, explanation: &Explanation) -> Option<String> {
    let change = |metric: Metric| runs.both(|arm| mean_of(arm, metric)).map(|it| it.candidate / it.baseline - 1.0);
    let power = change(Metric::AvgPowerW).filter(|change| *change <= -LEAST_POWER_FALL)?;
    change(Latency::Tpot.median()).filter(|change| *change >= LEAST_SLOWDOWN)?;

    let all = || runs.baseline.iter().chain(runs.candidate);
    let has_less_work = explanation.cache.is_some_and(|cache| cache.map(|it| it.cached).rise() >= 0.02);
    let is_elsewhere = matches!(explanation.cause, Some(Cause::Time(Part::Outside | Part::KvTransfer)));
    let has_other_setup = |run: &CaseResult| {
        let first = &runs.baseline[0].provenance;
        (&run.provenance.hardware, &run.provenance.workload) != (&first.hardware, &first.workload)
    };
    if has_less_work || is_elsewhere || all().any(|run| run.simulated || has_other_setup(run) || has_trouble(run)) {
        return None;
    }
    let less = display::size(100.0 * power);
    Some(format!(
        "The GPUs drew {less}% less power, so the engine may be waiting for its CPU{}.",
        cpu_signs(runs.candidate)
    ))
}

/// Says so if the slower runs of each arm drew less power, which puts the noise down to the host.
pub(super) fn noise_from_cpu(runs: Arms<&[CaseResult]>) -> Option<String> {
    let deviations = |metric: Metric| {
        let of_arm = |arm: &[CaseResult]| {
            let level = mean_of(arm, metric)?;
            arm.iter().map(|run| Some(run.metric(metric)? / level - 1.0)).collect::<Option<Vec<_>>>()
        };
        runs.both(of_arm).map(|arms| [arms.baseline, arms.candidate].concat())
    };
    let (time, power) = (deviations(Latency::Tpot.median())?, deviations(Metric::AvgPowerW)?);
    let covariance = |a: &[f64], b: &[f64]| mean(&Vec::from_iter(a.iter().zip(b).map(|(a, b)| a * b)));
    let spread = covariance(&time, &time).sqrt();
    let correlation = covariance(&time, &power) / (spread * covariance(&power, &power).sqrt());
    let all = [runs.baseline, runs.candidate].concat();
    let is_telling = time.len() >= LEAST_RUNS && spread >= LEAST_SLOWDOWN && correlation <= TELLING_CORRELATION;
    (is_telling && all.iter().all(|run| !run.simulated && !has_trouble(run))).then(|| {
        format!(
            "the slower runs drew less GPU power (correlation {correlation:.2}), so the noise may come from an engine that waits for its CPU{}",
            cpu_signs(&all)
        )
    })
}

fn cpu_signs(runs: &[CaseResult]) -> String {
    let sign = |metric: Metric| mean_of(runs, metric).filter(|share| *share >= LEAST_CPU_SHARE).map(display::share);
    let throttled = sign(Metric::CpuThrottledShare).map(|it| format!("; its CPU limit throttled it {it} of the time"));
    let stolen = sign(Metric::CpuStealShare).map(|it| format!("; the host's steal time was {it}"));
    throttled.into_iter().chain(stolen).collect()
}
