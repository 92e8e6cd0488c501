//! The reference: each window is worked out from its definition, by looking at everything. Keep it plain.

use std::ops::Range;

use ndarray::{Axis, Zip};

use super::{InFlight, Run, Traffic, Window};
use crate::columns::rows_where;
use crate::distribution::Distribution;
use crate::output::Output;

pub(super) fn window(run: &Run, edges: &[i64]) -> Window {
    let columns = run.columns;
    let within = edges[0]..edges[1];
    let started = &run.in_scope & columns.started_within(within.clone());
    let gaps = columns.itl_us.masked(&(&started & &columns.succeeded));

    let overlaps = |&start: &i64, &end: &i64| start < within.end && end >= within.start;
    let present = &run.in_scope & Zip::from(&columns.sent_ns).and(&columns.end_ns).map_collect(overlaps);
    let successes = rows_where(&(&present & &columns.succeeded));
    let ends = columns.end_ns.select(Axis(0), &successes);
    let traffic = Traffic {
        completed: ends.mapv(|end| usize::from(within.contains(&end.min(run.last_instant())))).sum(),
        arrived: arrived(run, &successes, &within),
        in_flight: in_flight(run, &rows_where(&present), &within),
    };
    run.window(edges, &rows_where(&started), Distribution::by_sorting(gaps, &run.percents), traffic)
}

fn arrived(run: &Run, successes: &[usize], within: &Range<i64>) -> Output {
    let columns = run.columns;
    let mut arrived = Output::default();
    for &row in successes {
        let mut time = columns.first_token_ns[row];
        for (chunk, &gap) in (0..).zip([0].iter().chain(columns.itl_us.list(row))) {
            // Gaps are rounded, so their sum can pass the time of the last token.
            time = (time + i64::from(gap) * 1000).min(columns.last_token_ns[row]).min(run.last_instant());
            if within.contains(&time) {
                arrived += columns.reply(row).first(chunk + 1) - columns.reply(row).first(chunk);
            }
        }
    }
    arrived
}

fn in_flight(run: &Run, rows: &[usize], within: &Range<i64>) -> InFlight {
    let starts = run.columns.sent_ns.select(Axis(0), rows).mapv(|start| start.max(within.start));
    let ends = run.columns.end_ns.select(Axis(0), rows).mapv(|end| end.min(within.end));
    let in_flight_at = |time| {
        Zip::from(&starts).and(&ends).fold(0, |count, &start, &end| count + u64::from(start <= time && time < end))
    };
    InFlight {
        total_ns: (&ends - &starts).mapv(i128::from).sum(),
        peak: starts.mapv(in_flight_at).fold(0, |peak, &count| count.max(peak)),
    }
}
