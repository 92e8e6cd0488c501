//! The fast path: records are put in order of their start once, so that a window's own are a range of that order.

use rayon::prelude::*;

use super::{Distribution, Run, Traffic, Window};
use crate::columns::Columns;
use crate::counting;
use crate::output::Output;

pub(super) struct Index<'a> {
    run: &'a Run<'a>,
    by_start: Vec<usize>,
    /// The times of `by_start`.
    starts: Vec<i64>,
    /// Ascending, each with whether the attempt succeeded.
    ends: Vec<(i64, bool)>,
}

impl<'a> Index<'a> {
    pub fn new(run: &'a Run) -> Self {
        let columns = run.columns;
        let mut starts: Vec<_> = run.rows.iter().map(|&row| (columns.sent_ns[row], row)).collect();
        let mut ends: Vec<_> = run.rows.iter().map(|&row| (columns.end_ns[row], columns.succeeded[row])).collect();
        rayon::join(|| starts.sort_unstable_by_key(|start| start.0), || ends.sort_unstable_by_key(|end| end.0));
        let (starts, by_start) = starts.into_iter().unzip();
        Self { run, by_start, starts, ends }
    }

    pub fn windows(&self, edges: &[i64]) -> Vec<Window> {
        let window = |(edges, arrived): (&[i64], Output)| {
            let started = &self.by_start[self.started_before(edges[0])..self.started_before(edges[1])];
            let [itl_ms] = counting::cumulative([&self.lists(started)], &self.run.percents);
            self.window(edges, started, itl_ms, arrived)
        };
        edges.par_windows(2).zip(self.arrivals(edges)).map(window).collect()
    }

    /// The whole run and its steady state, which is most of it, in one sweep through memory.
    pub fn whole_run(&self, steady: Option<[i64; 2]>) -> (Window, Option<Window>) {
        let Run { columns, rows, percents, start, end, .. } = self.run;
        let is_steady = |&row: &usize| steady.is_some_and(|[from, to]| (from..to).contains(&columns.sent_ns[row]));
        let (steady_rows, other_rows): (Vec<_>, Vec<_>) = rows.iter().copied().partition(is_steady);
        let [steady_itl, itl] = counting::cumulative([&self.lists(&steady_rows), &self.lists(&other_rows)], percents);
        let window = |edges: [i64; 2], rows, itl_ms| self.window(&edges, rows, itl_ms, self.arrivals(&edges)[0]);
        rayon::join(
            || window([*start, *end], rows, itl),
            || steady.map(|edges| window(edges, &steady_rows, steady_itl)),
        )
    }

    fn lists(&self, rows: &[usize]) -> Vec<&[u32]> {
        let columns = self.run.columns;
        rows.iter().filter(|&&row| columns.succeeded[row]).map(|&row| columns.itl_us.list(row)).collect()
    }

    fn arrivals(&self, edges: &[i64]) -> Vec<Output> {
        arrivals(self.run.columns, &self.run.rows, edges, self.run.last_instant())
    }

    fn window(&self, edges: &[i64], started: &[usize], itl_ms: Distribution, arrived: Output) -> Window {
        self.run.window(edges, started, itl_ms, Traffic { arrived, ..self.requests_between(edges[0], edges[1]) })
    }

    fn started_before(&self, time: i64) -> usize {
        self.starts.partition_point(|&start| start < time)
    }

    /// Steps through the starts and ends within one window.
    fn requests_between(&self, from: i64, to: i64) -> Traffic {
        let ended_before = |time| self.ends.partition_point(|end| end.0.min(self.run.last_instant()) < time);
        let (started, ended) = (self.started_before(from), ended_before(from));
        let ends = &self.ends[ended..ended_before(to)];
        let mut traffic = Traffic { completed: ends.iter().filter(|end| end.1).count(), ..Traffic::default() };

        let mut starts = self.starts[started..self.started_before(to)].iter().copied().peekable();
        let mut ends = ends.iter().map(|end| end.0).peekable();
        let (mut now, mut in_flight) = (from, (started - ended) as u64);
        while now < to {
            while starts.next_if_eq(&now).is_some() {
                in_flight += 1;
            }
            while ends.next_if_eq(&now).is_some() {
                in_flight -= 1;
            }
            let next = *starts.peek().unwrap_or(&to).min(ends.peek().unwrap_or(&to));
            traffic.peak = traffic.peak.max(in_flight);
            traffic.busy_ns += i128::from(in_flight) * i128::from(next - now);
            now = next;
        }
        traffic
    }
}

/// What the successes among `rows` delivered between each two edges. Nothing counts as later than `last_instant`.
pub(crate) fn arrivals(columns: &Columns, rows: &[usize], edges: &[i64], last_instant: i64) -> Vec<Output> {
    // Tally `i` is of the time up to `ends[i]`, so the first and the last are of no window.
    let ends = [edges, &[i64::MAX]].concat();
    let tally = |rows: &[usize]| {
        let mut tallies = vec![Output::default(); ends.len()];
        for &row in rows.iter().filter(|&&row| columns.succeeded[row]) {
            credit(columns, row, &ends, last_instant, &mut tallies);
        }
        tallies
    };
    let add = |mut tallies: Vec<Output>, more: Vec<Output>| {
        tallies.iter_mut().zip(more).for_each(|(tally, more)| *tally += more);
        tallies
    };
    let per_task = rows.len().div_ceil(rayon::current_num_threads()).max(1);
    let tallies = rows.par_chunks(per_task).map(tally).reduce_with(add).unwrap_or_else(|| tally(&[]));
    tallies[1..edges.len()].to_vec()
}

/// Shares one reply among the tallies. Its gaps are read only as long as an edge lies ahead within it.
fn credit(columns: &Columns, row: usize, ends: &[i64], last_instant: i64, tallies: &mut [Output]) {
    let last = columns.last_token_ns[row].min(last_instant);
    let mut time = columns.first_token_ns[row].min(last);
    let mut at = ends.partition_point(|&end| end <= time);
    let (reply, mut credited) = (columns.reply(row), Output::default());
    if ends[at] <= last {
        let gaps = columns.itl_us.list(row);
        let mut read = 0;
        while ends[at] <= last {
            let mut ahead = ends[at] - time;
            let passes_the_end = |&gap: &u32| {
                ahead -= i64::from(gap) * 1000;
                ahead <= 0
            };
            let Some(within) = gaps[read..].iter().position(passes_the_end) else { break };
            read += within + 1;
            time = ends[at] - ahead;

            let so_far = reply.first(read as u64);
            tallies[at] += so_far - credited;
            credited = so_far;
            at += 1;
            if ends[at] <= time {
                at = ends.partition_point(|&end| end <= time.min(last));
            }
        }
    }
    tallies[at] += reply - credited;
}
