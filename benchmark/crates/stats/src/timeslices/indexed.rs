//! The fast path: records are put in order of their start once, so that a window's own are a range of that order.

use ndarray::{Array1, Zip, aview1};
use rayon::prelude::*;

use super::concurrency::Concurrency;
use super::{Distribution, Run, Traffic, Window, arrivals};
use crate::columns::rows_where;
use crate::counting;

pub(super) struct Index<'a> {
    run: &'a Run<'a>,
    by_start: Vec<usize>,
    /// The times of `by_start`.
    starts: Vec<i64>,
    /// When the successes ended, ascending.
    completions: Vec<i64>,
    concurrency: Concurrency,
}

impl<'a> Index<'a> {
    pub fn new(run: &'a Run) -> Self {
        let columns = run.columns;
        let mut starts: Vec<_> = run.rows.iter().map(|&row| (columns.sent_ns[row], row)).collect();
        let mut ends: Vec<_> = run.rows.iter().map(|&row| (columns.end_ns[row], columns.succeeded[row])).collect();
        rayon::join(|| starts.sort_unstable_by_key(|start| start.0), || ends.sort_unstable_by_key(|end| end.0));
        let (starts, by_start): (Vec<_>, _) = starts.into_iter().unzip();
        let concurrency = Concurrency::new(starts.iter().copied(), ends.iter().map(|&(end, _)| end));
        let completions = ends.into_iter().filter_map(|(end, succeeded)| succeeded.then_some(end)).collect();
        Self { run, by_start, starts, completions, concurrency }
    }

    /// The whole run, its steady state, and the slices.
    pub fn windows(&self, edges: &[i64], steady: Option<[i64; 2]>) -> ((Window, Option<Window>), Vec<Window>) {
        let Run { columns, in_scope, rows, percents, start, end, .. } = self.run;
        let is_steady = columns.started_within(steady.map_or(0..0, |[from, to]| from..to));
        let started_before = aview1(edges).mapv(|edge| self.starts.partition_point(|&start| start < edge));
        let started = |slice: usize| &self.by_start[started_before[slice]..started_before[slice + 1]];
        let parts = |slice: usize| {
            let successes = || started(slice).iter().copied().filter(|&row| columns.succeeded[row]);
            [true, false].map(|wanted| columns.itl_us.lists(successes().filter(|&row| is_steady[row] == wanted)))
        };
        let parts: Vec<_> = (0..edges.len() - 1).into_par_iter().map(parts).collect();
        let (itl, traffic) = (counting::distributions(&parts, percents), self.traffic(edges));

        let slice = |(slice, itl_ms): (usize, Distribution)| {
            self.run.window(&edges[slice..], started(slice), itl_ms, traffic[slice])
        };
        let whole =
            |edges: [i64; 2], rows: &[usize], itl_ms| self.run.window(&edges, rows, itl_ms, self.traffic(&edges)[0]);
        let overall = || whole([*start, *end], rows, itl.overall);
        let steady = || steady.map(|edges| whole(edges, &rows_where(&(in_scope & &is_steady)), itl.steady));
        rayon::join(|| rayon::join(overall, steady), || itl.slices.into_par_iter().enumerate().map(slice).collect())
    }

    /// A row for each two edges.
    fn traffic(&self, edges: &[i64]) -> Array1<Traffic> {
        let last_instant = self.run.last_instant();
        let arrived = arrivals(self.run.columns, &self.run.successes, edges, last_instant);
        let completed_before = |time| self.completions.partition_point(|&end| end.min(last_instant) < time);
        Zip::from(&edges[..edges.len() - 1]).and(&edges[1..]).and(&arrived).map_collect(|&from, &to, &arrived| {
            Traffic {
                completed: completed_before(to) - completed_before(from),
                arrived,
                in_flight: self.concurrency.between(from, to),
            }
        })
    }
}
