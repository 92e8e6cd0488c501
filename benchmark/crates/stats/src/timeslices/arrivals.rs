//! How many tokens arrived in each window.

use ndarray::{Array1, Array2, ArrayViewMut1, Axis, s};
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
        for &row in share {
            credit(columns, row, &ends, last_instant, tallies.view_mut());
        }
    });
    table.slice(s![.., 1..edges.len()]).fold_axis(Axis(0), Output::default(), |&(mut sum), &more| {
        sum += more;
        sum
    })
}

/// Shares one reply among the tallies. Its gaps are read only as long as an edge lies ahead within it.
fn credit(columns: &Columns, row: usize, ends: &[i64], last_instant: i64, mut tallies: ArrayViewMut1<Output>) {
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
