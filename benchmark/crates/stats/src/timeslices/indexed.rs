//! The fast path: records are put in order of their start once, so that a window's own are a range of that order.

use ndarray::{Array1, Zip, aview1};
use rayon::prelude::*;

use super::concurrency::Concurrency;
use super::{Run, Traffic, Window, arrivals};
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

    pub fn windows(&self, edges: &[i64]) -> Vec<Window> {
        let traffic = self.traffic(edges);
        let started_before = aview1(edges).mapv(|edge| self.starts.partition_point(|&start| start < edge));
        let window = |(slice, edges): (usize, &[i64])| {
            let started = &self.by_start[started_before[slice]..started_before[slice + 1]];
            let [itl_ms] = counting::cumulative([&self.lists(started)], &self.run.percents);
            self.run.window(edges, started, itl_ms, traffic[slice])
        };
        edges.par_windows(2).enumerate().map(window).collect()
    }

    /// The whole run and its steady state, which is most of it, in one sweep through memory.
    pub fn whole_run(&self, steady: Option<[i64; 2]>) -> (Window, Option<Window>) {
        let Run { columns, in_scope, rows, percents, start, end, .. } = self.run;
        let is_steady = columns.started_within(steady.map_or(0..0, |[from, to]| from..to));
        let steady_rows = rows_where(&(in_scope & &is_steady));
        let other_rows = rows_where(&(in_scope & !is_steady));
        let [steady_itl, itl] = counting::cumulative([&self.lists(&steady_rows), &self.lists(&other_rows)], percents);
        let window = |edges: [i64; 2], rows, itl_ms| self.run.window(&edges, rows, itl_ms, self.traffic(&edges)[0]);
        rayon::join(
            || window([*start, *end], rows, itl),
            || steady.map(|edges| window(edges, &steady_rows, steady_itl)),
        )
    }

    fn lists(&self, rows: &[usize]) -> Vec<&[u32]> {
        let columns = self.run.columns;
        rows.iter().filter(|&&row| columns.succeeded[row]).map(|&row| columns.itl_us.list(row)).collect()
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
