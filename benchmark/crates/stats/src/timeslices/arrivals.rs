//! How many tokens arrived in each window.

use ndarray::{Array1, Array2, Axis, s};
use rayon::prelude::*;

use crate::columns::Columns;
use crate::output::Output;

/// What `successes` delivered between each two edges. Nothing counts as later than `last_instant`.
pub(crate) fn arrivals(columns: &Columns, successes: &[usize], edges: &[i64], last_instant: i64) -> Array1<Output> {
    // The table has a row for each task. Column `i` is of the time up to `ends[i]`, so the outer two are of no window.
    let ends = [edges, &[i64::MAX]].concat();
    let tasks = rayon::current_num_threads();
    let mut table = Array2::default((tasks, ends.len()));
    let shares = successes.par_chunks(successes.len().div_ceil(tasks).max(1));
    shares.zip(Vec::from_iter(table.rows_mut())).for_each(|(share, mut tallies)| {
        let tallies = tallies.as_slice_mut().expect("a row of a new table is contiguous");
        Ledger { columns, ends: &ends, last_instant, tallies, since_first_us: Vec::new() }.credit_all(share);
    });
    table.slice(s![.., 1..edges.len()]).fold_axis(Axis(0), Output::default(), |&(mut sum), &more| {
        sum += more;
        sum
    })
}

struct Ledger<'a> {
    columns: &'a Columns,
    ends: &'a [i64],
    last_instant: i64,
    tallies: &'a mut [Output],
    /// Of the later events of the reply that is being divided.
    since_first_us: Vec<u64>,
}

impl Ledger<'_> {
    /// A reply's gaps are read only where an edge lies within it.
    fn credit_all(&mut self, rows: &[usize]) {
        let mut divided = Vec::new();
        for &row in rows {
            let (first, last) = self.span(row);
            match self.ends.partition_point(|&end| end <= first) {
                at if self.ends[at] <= last => divided.push((row, at)),
                at => self.tallies[at] += self.columns.reply(row),
            }
        }
        let lists = self.columns.itl_us.lists(divided.iter().map(|(row, _)| *row));
        divided.into_iter().zip(lists).for_each(|((row, at), gaps)| self.divide(row, at, gaps));
    }

    fn span(&self, row: usize) -> (i64, i64) {
        let last = self.columns.last_token_ns[row].min(self.last_instant);
        (self.columns.first_token_ns[row].min(last), last)
    }

    /// Shares one reply among the tallies from `at` on. Each edge is searched for by itself: a walk from one to the next
    /// does less work, but ends where the processor cannot foresee it, and so takes longer.
    fn divide(&mut self, row: usize, mut at: usize, gaps: &[u32]) {
        let ((first, last), reply) = (self.span(row), self.columns.reply(row));
        let Self { ends, tallies, since_first_us, .. } = self;
        let mut total_us = 0;
        since_first_us.clear();
        since_first_us.extend(gaps.iter().map(|&gap| {
            total_us += u64::from(gap);
            total_us
        }));
        let mut credited = Output::default();
        while ends[at] <= last {
            let end_us = ends[at].abs_diff(first).div_ceil(1000);
            let earlier = since_first_us.partition_point(|&time_us| time_us < end_us);
            let Some(&next_us) = since_first_us.get(earlier) else { break };
            let so_far = reply.first(earlier as u64 + 1);
            tallies[at] += so_far - credited;
            credited = so_far;
            at += 1;
            let next = first.saturating_add_unsigned(next_us.saturating_mul(1000));
            if ends[at] <= next {
                at = ends.partition_point(|&end| end <= next.min(last));
            }
        }
        tallies[at] += reply - credited;
    }
}
