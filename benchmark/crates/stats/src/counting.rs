//! Exact statistics of many gaps in two passes, without sorting or copying them.
//!
//! The first pass sums, and counts the gaps in coarse buckets, which shows the bucket of every wanted rank. The second
//! counts each single microsecond of those few buckets. Both tables fit the fastest cache; one table of all values
//! would save a pass and take twice the time. Everything is an integer, so neither order nor threads change a result.

use std::hint::black_box;

use rayon::prelude::*;

use crate::distribution::{Distribution, Moments, ranks};

const BUCKET_US: usize = 512;
/// They reach to 2.1 s. Longer gaps are rare, and are kept and sorted.
const BUCKETS: usize = 4096;
/// With fewer values, clearing the tables would cost more than sorting.
const SORT_BELOW: usize = 512;
/// Fewer lists than this are not worth another thread.
const LISTS_PER_TASK: usize = 4096;

struct Coarse {
    moments: Moments,
    buckets: Vec<u32>,
    long: Vec<u32>,
}

pub(crate) fn distribution(lists: &[&[u32]], percents: &[f64]) -> Distribution {
    if lists.iter().map(|list| list.len()).sum::<usize>() < SORT_BELOW {
        return Distribution::by_sorting(lists.concat(), percents);
    }
    let Coarse { moments, buckets: mut ends, mut long } = pass(lists, count_buckets, Coarse::merge);
    long.sort_unstable();
    accumulate(&mut ends);
    let bucket_of = |rank| ends.partition_point(|&end| end as usize <= rank);

    // Where each bucket's fine counts begin. Unwanted buckets share the first stretch, which spares a branch.
    let mut places = [0; BUCKETS];
    let mut size = BUCKET_US;
    for bucket in ranks(moments.count, percents).map(bucket_of) {
        if let Some(place @ 0) = places.get_mut(bucket) {
            *place = size as u32;
            size += BUCKET_US;
        }
    }
    let mut fine = pass(lists, |lists| count_values(lists, &places, size), add_counts);
    fine.chunks_mut(BUCKET_US).for_each(accumulate);

    Distribution::of_gaps(moments, percents, |rank| {
        let bucket = bucket_of(rank);
        let rank = rank - bucket.checked_sub(1).map_or(0, |before| ends[before] as usize);
        let Some(&place) = places.get(bucket) else { return long[rank] };
        let offset = fine[place as usize..][..BUCKET_US].partition_point(|&end| end as usize <= rank);
        (bucket * BUCKET_US + offset) as u32
    })
}

fn pass<T: Send>(lists: &[&[u32]], read: impl Fn(&[&[u32]]) -> T + Sync, join: impl Fn(T, T) -> T + Sync) -> T {
    let per_task = lists.len().div_ceil(rayon::current_num_threads()).max(LISTS_PER_TASK);
    lists.par_chunks(per_task).map(&read).reduce_with(&join).expect("there are values")
}

fn count_buckets(lists: &[&[u32]]) -> Coarse {
    let (mut moments, mut buckets, mut long) = (Moments::default(), [0; BUCKETS], Vec::new());
    if lists.len() < LISTS_PER_TASK {
        // A slice's few lists lie scattered. Touching each cache line first lets the misses overlap.
        black_box(lists.iter().flat_map(|list| list.iter().step_by(16)).fold(0, |all, gap| all ^ gap));
    }
    for list in lists {
        let (mut sum, mut squares) = (0, 0);
        for &gap in *list {
            sum += u64::from(gap);
            squares += u128::from(u64::from(gap).pow(2));
            match buckets.get_mut(gap as usize / BUCKET_US) {
                Some(count) => *count += 1,
                None => keep(&mut long, gap),
            }
        }
        moments.add(Moments { count: list.len(), sum: sum.into(), squares });
    }
    Coarse { moments, buckets: buckets.into(), long }
}

/// Out of line, so that the loop around it keeps its sums in registers.
#[cold]
#[inline(never)]
fn keep(long: &mut Vec<u32>, gap: u32) {
    long.push(gap);
}

fn count_values(lists: &[&[u32]], places: &[u32; BUCKETS], size: usize) -> Vec<u32> {
    let mut counts = vec![0; size];
    for list in lists {
        for &gap in *list {
            if let Some(&place) = places.get(gap as usize / BUCKET_US) {
                counts[place as usize + gap as usize % BUCKET_US] += 1;
            }
        }
    }
    counts
}

impl Coarse {
    fn merge(mut self, other: Self) -> Self {
        self.moments.add(other.moments);
        self.long.extend(other.long);
        Self { buckets: add_counts(self.buckets, other.buckets), ..self }
    }
}

fn add_counts(mut counts: Vec<u32>, more: Vec<u32>) -> Vec<u32> {
    counts.iter_mut().zip(more).for_each(|(count, more)| *count += more);
    counts
}

fn accumulate(counts: &mut [u32]) {
    let mut total = 0;
    for count in counts {
        total += *count;
        *count = total;
    }
}
