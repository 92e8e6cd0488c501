//! The metrics that only some kinds of request have, and the removal of those that none of a load's requests has.

use brixbench_model::{Latency, LimitedMetric, Metric, RequestKind};

use super::Calculation;
use crate::columns::quotient;

impl Calculation<'_> {
    pub(super) fn kinds(&mut self) {
        let Self { columns, totals, duration, .. } = *self;
        let count = |is_it: fn(RequestKind) -> bool| self.rows.iter().filter(|&&row| is_it(columns.kind[row])).count();
        let (unstreamed, pooling) = (count(|kind| kind != RequestKind::Streamed), count(|kind| !kind.generates()));
        let counts = [
            (Metric::Cancelled, columns.count_cancelled(&self.rows) as u64),
            (Metric::RequestsUnstreamed, unstreamed as u64),
            (Metric::RepliesWithSchema, totals.with_schema),
            (Metric::TotalGeneratedImages, totals.generated_images),
        ];
        for (metric, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
            self.set(metric, count);
        }
        if self.header.options.cancel_rate > 0.0 {
            self.set(Metric::Cancelled, counts[0].1);
        }
        if let Some(share) = quotient(totals.with_invalid_reply as f64, totals.with_schema as f64) {
            self.set(Metric::InvalidReplyShare, share);
        }
        if pooling > 0 {
            self.set(Metric::TotalInputSequences, totals.input_sequences);
            self.set(Metric::InputSequenceThroughput, quotient(totals.input_sequences as f64, duration));
        }

        let is_all = |count: usize| count > 0 && count == self.rows.len();
        let (lacks_streams, lacks_tokens) = (is_all(unstreamed), is_all(pooling));
        let limits = &self.slicing.limits;
        let lacks_limits =
            lacks_streams && !limits.is_empty() && limits.iter().all(|limit| limit.metric != LimitedMetric::E2el);
        self.metrics.retain(|metric| match metric {
            Metric::Latency(_, Latency::Ttft | Latency::Tpot | Latency::Itl | Latency::TtftFromSchedule)
            | Metric::MaxOutputTokensPerS
            | Metric::TokensPerChunk
            | Metric::OutputTokensPerSPerUser => !lacks_streams,
            Metric::TotalOutputTokens | Metric::OutputThroughput | Metric::SteadyOutputThroughput => !lacks_tokens,
            Metric::RequestGoodput | Metric::RequestGoodputFromSchedule | Metric::SloAttainment => !lacks_limits,
            _ => true,
        });
    }
}
