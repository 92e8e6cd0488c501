//! The reference: each window is worked out from its definition, by looking at everything. Keep it plain.

use std::iter;

use ndarray::Array1;

use super::{Run, Traffic, Window};
use crate::distribution::Distribution;

pub(super) fn window(run: &Run, edges: &[i64]) -> Window {
    let columns = run.columns;
    let within = edges[0]..edges[1];
    let started: Vec<_> = run.rows.iter().copied().filter(|&row| within.contains(&columns.sent_ns[row])).collect();

    let mut record_mask = Array1::from_elem(columns.sent_ns.len(), false);
    for &row in &started {
        record_mask[row] = columns.succeeded[row];
    }
    let value_mask =
        record_mask.indexed_iter().flat_map(|(row, &keep)| iter::repeat_n(keep, columns.itl_us.len_of(row)));
    let values = columns.itl_us.values();
    let gaps = values.iter().zip(value_mask).filter_map(|(&gap, keep)| keep.then_some(gap)).collect();
    run.window(edges, &started, Distribution::by_sorting(gaps, &run.percents), traffic(run, edges))
}

fn traffic(run: &Run, edges: &[i64]) -> Traffic {
    let columns = run.columns;
    let within = edges[0]..edges[1];
    let mut traffic = Traffic::default();
    let mut in_flight = Vec::new();
    for &row in &run.rows {
        let (start, end) = (columns.sent_ns[row], columns.end_ns[row]);
        if start >= within.end || end < within.start {
            continue;
        }
        in_flight.push(start.max(within.start)..end.min(within.end));
        if !columns.succeeded[row] {
            continue;
        }
        traffic.completed += usize::from(within.contains(&end.min(run.last_instant())));
        let mut time = columns.first_token_ns[row];
        for (chunk, &gap) in (0..).zip([0].iter().chain(columns.itl_us.list(row))) {
            // Gaps are rounded, so their sum can pass the time of the last token.
            time = (time + i64::from(gap) * 1000).min(columns.last_token_ns[row]).min(run.last_instant());
            if within.contains(&time) {
                traffic.arrived += columns.reply(row).first(chunk + 1) - columns.reply(row).first(chunk);
            }
        }
    }
    traffic.busy_ns = in_flight.iter().map(|span| i128::from(span.end - span.start)).sum();
    let in_flight_at = |time| in_flight.iter().filter(|span| span.contains(&time)).count() as u64;
    traffic.peak = in_flight.iter().map(|span| in_flight_at(span.start)).max().unwrap_or(0);
    traffic
}
