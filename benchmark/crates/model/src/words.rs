//! Metrics by the names that people use for them.

use crate::metric::{Latency, Metric, Statistic};
use crate::options::split_class;

/// Such as `median TTFT` for `median_ttft_ms`. A key that is not ours stays as it is.
pub fn in_words(key: &str) -> String {
    let (class, rest) = split_class(key);
    let words = match rest.parse() {
        Ok(Metric::Latency(Statistic::Std, latency)) => format!("the spread of {}", of_latency(latency)),
        Ok(Metric::Latency(statistic, latency)) => format!("{statistic} {}", of_latency(latency)),
        Ok(metric) => of_scalar(metric).map_or_else(|| rest.replace('_', " "), Into::into),
        Err(_) => return key.into(),
    };
    class.map_or(words.clone(), |class| format!("{words} of {class}"))
}

fn of_latency(latency: Latency) -> &'static str {
    match latency {
        Latency::Ttft => "TTFT",
        Latency::Tpot => "TPOT",
        Latency::Itl => "inter-token latency",
        Latency::E2el => "end-to-end latency",
        Latency::TtftFromSchedule => "TTFT from the schedule",
        Latency::E2elFromSchedule => "end-to-end latency from the schedule",
        Latency::ClientQueueTime => "wait for a free slot",
        Latency::E2elIncludingClientQueue => "end-to-end latency with the wait for a slot",
        Latency::ClientLag => "client lag",
        Latency::FirstChunk => "time to the first chunk",
        Latency::FirstAnswer => "time to the first answer",
        Latency::Session => "session time",
    }
}

/// `None` where the key's own words will do.
fn of_scalar(metric: Metric) -> Option<&'static str> {
    Some(match metric {
        Metric::Completed => "count of successes",
        Metric::Failed => "count of failures",
        Metric::SloAttainment => "SLO attainment",
        Metric::RequestGoodput => "goodput",
        Metric::RequestGoodputFromSchedule => "goodput from the schedule",
        Metric::Gpus => "count of GPUs",
        Metric::GpuSeconds => "GPU time",
        Metric::OutputThroughputPerGpu => "output throughput per GPU",
        Metric::TotalTokenThroughputPerGpu => "token throughput per GPU",
        Metric::OutputTokensPerSPerUser => "speed per user",
        Metric::ServerMeanTtftMs => "TTFT in the engines",
        Metric::ServerMeanQueueMs => "queue time",
        Metric::ServerMeanPrefillMs => "prefill time",
        Metric::ServerMeanKvTransferMs => "KV-transfer time",
        Metric::ServerMeanDecodeMs => "decode time",
        Metric::ServerCachedTokenShare => "cached share in the engines",
        Metric::ServerPreemptions => "count of preemptions",
        Metric::KvTransferGbPerS => "KV-transfer rate",
        Metric::KvTransferFailures => "count of failed KV transfers",
        _ => return None,
    })
}
