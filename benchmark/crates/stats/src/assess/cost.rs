//! What a case's GPUs delivered, and at what price.

use brixbench_model::{Evidence, Findings, Metric, Metrics, Price, Warning};

/// Cloud providers bill a month as a twelfth of a year.
const HOURS_IN_A_MONTH: f64 = 730.0;

pub fn add(evidence: &Evidence, metrics: &mut Metrics, findings: &mut Findings) {
    let Some(duration) = metrics.number(Metric::Duration).filter(|seconds| *seconds > 0.0) else { return };
    // An elastic case has followed each pod, so it has a mean number of GPUs.
    let followed = evidence.replicas.as_ref().map(|replicas| replicas.gpu_seconds(duration)).filter(|it| *it > 0.0);
    let (gpus, price) = (followed.map_or(evidence.gpus.into(), |it| it / duration), evidence.criteria.price.as_ref());
    if gpus == 0.0 {
        let cause = "no GPU was counted; pods must request theirs, and a `process` or `endpoint` case needs `gpus`";
        return findings.warnings.extend(price.map(|_| Warning::NoCost(cause.into())));
    }
    metrics.set(Metric::Gpus, gpus);
    metrics.set(Metric::GpuSeconds, gpus * duration);

    let dollars = price.map(|price| gpu_hour(evidence, price)).transpose();
    if let Ok(Some(dollars)) = dollars {
        metrics.set(Metric::CostPerMonth, gpus * dollars * HOURS_IN_A_MONTH);
    }
    for (throughput, per_gpu, cost) in [
        (Metric::OutputThroughput, Metric::OutputThroughputPerGpu, Metric::CostPerMillionOutputTokens),
        (Metric::TotalTokenThroughput, Metric::TotalTokenThroughputPerGpu, Metric::CostPerMillionTokens),
    ] {
        let Some(tokens_per_s) = metrics.number(throughput).map(|all| all / gpus) else { continue };
        metrics.set(per_gpu, tokens_per_s);
        if let (Ok(Some(dollars)), true) = (&dollars, tokens_per_s > 0.0) {
            metrics.set(cost, dollars / (tokens_per_s * 3600.0 / 1e6));
        }
    }
    findings.warnings.extend(dollars.err().map(Warning::NoCost));
}

/// The mean price over the GPUs, which may be of several types.
fn gpu_hour(evidence: &Evidence, price: &Price) -> Result<f64, String> {
    let (mut dollars, mut gpus) = (0.0, 0.0);
    for (gpu_type, count) in &evidence.gpus_by_pod {
        dollars += f64::from(*count) * price.of(gpu_type.as_deref())?;
        gpus += f64::from(*count);
    }
    let mut seen = evidence.hardware.iter().filter(|it| !it.simulated).flat_map(|it| &it.gpus);
    if gpus > 0.0 { Ok(dollars / gpus) } else { price.of(seen.next().and_then(|series| series.gpu.model.as_deref())) }
}
