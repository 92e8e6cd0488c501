//! What a case's GPUs delivered, and at what price.

use brixbench_model::{CaseResult, Metric, Metrics, Warning};
use brixbench_scenario::Price;

/// `gpus` is 0 where none were counted. The figures are in the same time as the result's others.
pub fn figures(result: &CaseResult, gpus: u32, price: Option<&Price>) -> (Metrics, Option<Warning>) {
    let mut metrics = Metrics::default();
    let Some(duration) = result.metric(Metric::Duration).filter(|seconds| *seconds > 0.0) else {
        return (metrics, None);
    };
    // An elastic case has followed each pod, so it has a mean.
    let gpus = result.metric(Metric::GpuSeconds).map_or(gpus.into(), |seconds| seconds / duration);
    if gpus == 0.0 {
        let cause = "no GPU was counted; pods must request theirs, and a `process` or `endpoint` case needs `gpus`";
        return (metrics, price.map(|_| Warning::NoCost(cause.into())));
    }
    metrics.set(Metric::Gpus, gpus);
    metrics.set(Metric::GpuSeconds, gpus * duration);
    let dollars = price.map(|price| gpu_hour(result, price)).transpose();
    for (throughput, per_gpu, cost) in [
        (Metric::OutputThroughput, Metric::OutputThroughputPerGpu, Metric::CostPerMillionOutputTokens),
        (Metric::TotalTokenThroughput, Metric::TotalTokenThroughputPerGpu, Metric::CostPerMillionTokens),
    ] {
        let Some(tokens_per_s) = result.metric(throughput).map(|all| all / gpus) else { continue };
        metrics.set(per_gpu, tokens_per_s);
        if let (Ok(Some(dollars)), true) = (&dollars, tokens_per_s > 0.0) {
            metrics.set(cost, dollars / (tokens_per_s * 3600.0 / 1e6));
        }
    }
    (metrics, dollars.err().map(Warning::NoCost))
}

/// The mean over the GPUs, which may be of several types.
fn gpu_hour(result: &CaseResult, price: &Price) -> Result<f64, String> {
    let (mut dollars, mut gpus) = (0.0, 0.0);
    for pod in result.provenance.pods.iter().filter(|pod| pod.gpus > 0 && pod.node.is_some()) {
        dollars += f64::from(pod.gpus) * price.of(pod.gpu_type.as_deref())?;
        gpus += f64::from(pod.gpus);
    }
    if gpus > 0.0 { Ok(dollars / gpus) } else { price.of(None) }
}
