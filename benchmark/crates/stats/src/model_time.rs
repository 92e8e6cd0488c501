//! A simulation may run many times faster than the engine that it models. Its records hold the time that really
//! passed, and are converted here as they become columns. Everything after that is in the model's time.

use brixbench_model::{Record, RecordsHeader, Simulation};
use jiff::{SignedDuration, Timestamp};

/// Records that were made from a result file are in the model's time already.
pub(crate) fn speedup(header: &RecordsHeader) -> f64 {
    if header.imported.is_some() { 1.0 } else { Simulation::speedup_of(header.simulation) }
}

/// Converts all times of a record but its gaps, which are converted by the batch.
pub(crate) fn convert(record: &mut Record, speedup: f64) {
    let Record { scheduled_ns, admitted_ns, sent_ns, lag_ns, end_ns, .. } = record;
    let events = [
        &mut record.first_chunk_ns,
        &mut record.first_token_ns,
        &mut record.first_answer_ns,
        &mut record.last_token_ns,
    ];
    for time in [scheduled_ns, admitted_ns, sent_ns, lag_ns, end_ns].into_iter().chain(events.into_iter().flatten()) {
        *time = (*time as f64 * speedup) as i64;
    }
}

/// The moment at which a time of the columns really occurred.
pub(crate) fn wall_clock(header: &RecordsHeader, time_ns: i64) -> Result<Timestamp, jiff::Error> {
    header.origin.checked_add(SignedDuration::from_nanos((time_ns as f64 / speedup(header)) as i64))
}

/// Undoes the speed-up of the options that the results repeat or apply.
pub(crate) fn convert_options(header: &mut RecordsHeader) {
    let speedup = speedup(header);
    if speedup != 1.0 {
        // Rounding gives back the number that the user wrote.
        let rounded = |value: f64| format!("{value:.11e}").parse().unwrap_or(value);
        header.options.rescale(|time| rounded(time * speedup), |rate| rounded(rate / speedup));
    }
}
