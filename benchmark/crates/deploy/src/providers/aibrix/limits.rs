//! Failures that come from the limits of AIBrix's Envoy, and say nothing about the engines.

use std::path::Path;

use anyhow::Result;
use brixbench_model::{FailureClass, Record};
use brixbench_scenario::Aibrix;
use brixbench_store::records_file::Reader;

/// The timer starts once the gateway has routed the request, and that may include a prefill.
const LATE_BY_S: u64 = 10;

/// A warning for each limit that some failed request fits.
pub fn warnings(records: &Path) -> Result<Vec<String>> {
    let (mut reader, mut cut) = (Reader::open(records)?, 0);
    let (mut starts, mut ends, mut refusals) = (Vec::new(), Vec::new(), Vec::new());
    while let Some(batch) = reader.next_batch() {
        cut += batch.iter().filter(|record| met_the_timeout(record)).count();
        starts.extend(batch.iter().map(|record| record.sent_ns));
        ends.extend(batch.iter().map(|record| record.end_ns));
        // The breaker before the gateway plugin gives a bare 500, and the one before the engines a 503.
        let refused = batch.iter().filter(|record| matches!(record.http_status, Some(500 | 503)));
        refusals.extend(refused.map(|record| record.end_ns));
    }
    starts.sort_unstable();
    ends.sort_unstable();
    let in_flight =
        |at: i64| starts.partition_point(|start| *start <= at).saturating_sub(ends.partition_point(|end| *end < at));
    let refused = refusals.into_iter().filter(|at| in_flight(*at) as u64 > Aibrix::MAX_REQUESTS_AT_ONCE).count();

    let (seconds, most) = (Aibrix::REQUEST_LIMIT_S, Aibrix::MAX_REQUESTS_AT_ONCE);
    let cut = (cut > 0).then(|| {
        format!(
            "{cut} requests failed after {seconds} s, where AIBrix's route cuts them; shorten them, or raise its \
             `timeout` in the EnvoyPatchPolicy aibrix-epp through `gateway.resources`"
        )
    });
    let refused = (refused > 0).then(|| {
        format!(
            "{refused} requests were refused by a full gateway: AIBrix's Envoy admits {most} at once; lower `concurrency`, or \
             raise its circuit breakers through `gateway.resources`"
        )
    });
    Ok(cut.into_iter().chain(refused).collect())
}

fn met_the_timeout(record: &Record) -> bool {
    let seconds = u64::try_from((record.end_ns - record.sent_ns) / 1_000_000_000).unwrap_or(0);
    let fits = |class| class == FailureClass::Cut || record.http_status == Some(504);
    record.failure.as_ref().is_some_and(|failure| fits(failure.class))
        && (Aibrix::REQUEST_LIMIT_S - 1..=Aibrix::REQUEST_LIMIT_S + LATE_BY_S).contains(&seconds)
}
