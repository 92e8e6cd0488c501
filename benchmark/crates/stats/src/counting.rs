//! Exact statistics of many gaps, in three passes and without sorting or copying them.
//!
//! The first pass sums. The second counts the values in coarse buckets, which shows the bucket of every wanted rank.
//! The third counts each single value of those few buckets. All counts are integers, so threads cannot change a result.

use rayon::prelude::*;

use crate::distribution::{Distribution, Moments, ranks};

const BUCKETS: usize = 4096;
/// The buckets cover this many times the mean, so at most one value in this many lies beyond them and is sorted.
const REACH: u128 = 16;
/// Fewer lists than this are not worth a second thread.
const LISTS_PER_TASK: usize = 4096;

pub(crate) fn distribution(lists: &[&[u32]], percents: &[f64]) -> Distribution {
    let moments = pass(lists, moments, |a, b| Moments {
        count: a.count + b.count,
        sum: a.sum + b.sum,
        squares: a.squares + b.squares,
    });
    let mean = moments.sum / moments.count.max(1) as u128;
    let width = ((mean + 1) * REACH).div_ceil(BUCKETS as u128).next_power_of_two() as usize;
    // Clearing the tables would cost more than sorting.
    if moments.count < BUCKETS / 8 + width {
        let mut sorted = lists.concat();
        sorted.sort_unstable();
        return Distribution::of_gaps(moments, percents, |rank| sorted[rank]);
    }
    let shift = width.trailing_zeros();

    let mut ends = pass(lists, |lists| count_buckets(lists, shift), add_counts);
    accumulate(&mut ends);
    let bucket_of = |rank| ends.partition_point(|&end| end <= rank);

    // Where each bucket's fine counts begin. Unwanted buckets share the first stretch, which spares a branch.
    let mut places = Box::new([0; BUCKETS]);
    let mut size = width;
    for bucket in ranks(moments.count, percents).map(bucket_of) {
        if let Some(place @ 0) = places.get_mut(bucket) {
            *place = size;
            size += width;
        }
    }
    let (mut fine, mut beyond) = pass(
        lists,
        |lists| count_values(lists, shift, &places, size),
        |(fine, mut beyond), (more_fine, more_beyond)| {
            beyond.extend(more_beyond);
            (add_counts(fine, more_fine), beyond)
        },
    );
    fine.chunks_mut(width).for_each(accumulate);
    beyond.sort_unstable();

    Distribution::of_gaps(moments, percents, |rank| {
        let bucket = bucket_of(rank);
        let rank = rank - bucket.checked_sub(1).map_or(0, |before| ends[before]);
        match places.get(bucket) {
            Some(&place) => ((bucket << shift) + fine[place..][..width].partition_point(|&end| end <= rank)) as u32,
            None => beyond[rank],
        }
    })
}

fn pass<T: Send>(lists: &[&[u32]], read: impl Fn(&[&[u32]]) -> T + Sync, join: impl Fn(T, T) -> T + Sync) -> T {
    let per_task = lists.len().div_ceil(rayon::current_num_threads()).max(LISTS_PER_TASK);
    lists.par_chunks(per_task).map(&read).reduce_with(&join).unwrap_or_else(|| read(&[]))
}

fn moments(lists: &[&[u32]]) -> Moments {
    let mut moments = Moments::default();
    for list in lists {
        // The halves of each square are summed apart, in 64 bits, which vectorises.
        let (mut sum, mut low, mut high) = (0, 0, 0);
        for &value in *list {
            let square = u64::from(value) * u64::from(value);
            sum += u64::from(value);
            low += square & 0xffff_ffff;
            high += square >> 32;
        }
        moments.count += list.len();
        moments.sum += u128::from(sum);
        moments.squares += (u128::from(high) << 32) + u128::from(low);
    }
    moments
}

/// The last count is of the values beyond the buckets.
fn count_buckets(lists: &[&[u32]], shift: u32) -> Vec<usize> {
    let mut counts = vec![0; BUCKETS + 1];
    for list in lists {
        for &value in *list {
            counts[(value as usize >> shift).min(BUCKETS)] += 1;
        }
    }
    counts
}

fn count_values(lists: &[&[u32]], shift: u32, places: &[usize; BUCKETS], size: usize) -> (Vec<usize>, Vec<u32>) {
    let (mut counts, mut beyond) = (vec![0; size], Vec::new());
    let low_bits = (1 << shift) - 1;
    for list in lists {
        for &value in *list {
            match places.get(value as usize >> shift) {
                Some(place) => counts[place + (value as usize & low_bits)] += 1,
                None => beyond.push(value),
            }
        }
    }
    (counts, beyond)
}

fn add_counts(mut counts: Vec<usize>, more: Vec<usize>) -> Vec<usize> {
    counts.iter_mut().zip(more).for_each(|(count, more)| *count += more);
    counts
}

fn accumulate(counts: &mut [usize]) {
    let mut total = 0;
    for count in counts {
        total += *count;
        *count = total;
    }
}
