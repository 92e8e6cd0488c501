//! Exact statistics of many gaps in two passes, without sorting or copying them.
//!
//! The first pass sums, and counts the gaps in coarse buckets, which shows the bucket of every wanted rank. The second
//! counts each single microsecond of those few buckets. Both tables fit the fastest cache; one table of all values
//! would save a pass and take twice the time. Everything is an integer, so neither order nor threads change a result.

use std::array;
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

type Lists<'a> = [&'a [u32]];

#[derive(Clone)]
struct Coarse {
    moments: Moments,
    buckets: Vec<u32>,
    long: Vec<u32>,
}

/// The distributions of the first part, of the first two together, and so on. Each value is read for all at once.
pub(crate) fn cumulative<const N: usize>(parts: [&Lists; N], percents: &[f64]) -> [Distribution; N] {
    if parts.iter().flat_map(|lists| lists.iter()).map(|list| list.len()).sum::<usize>() < SORT_BELOW {
        return array::from_fn(|last| Distribution::by_sorting(parts[..=last].concat().concat(), percents));
    }
    let mut coarse = passes(parts, count_buckets, Coarse::merge);

    // Where each bucket's fine counts begin. Unwanted buckets share the first stretch, which spares a branch.
    let mut places = [0; BUCKETS];
    let mut size = BUCKET_US;
    for Coarse { moments, buckets, long } in coarse.iter_mut().filter(|coarse| coarse.moments.count > 0) {
        long.sort_unstable();
        accumulate(buckets);
        for rank in ranks(moments.count, percents) {
            if let Some(place @ 0) = places.get_mut(position(buckets, rank)) {
                *place = size as u32;
                size += BUCKET_US;
            }
        }
    }
    let mut fine = passes(parts, |lists| count_values(lists, &places, size), add_counts);

    array::from_fn(|last| {
        let (Coarse { moments, buckets, long }, fine) = (&coarse[last], &mut fine[last]);
        fine.chunks_mut(BUCKET_US).for_each(accumulate);
        Distribution::of_gaps(*moments, percents, |rank| {
            let bucket = position(buckets, rank);
            let rank = rank - bucket.checked_sub(1).map_or(0, |before| buckets[before] as usize);
            let Some(&place) = places.get(bucket) else { return long[rank] };
            (bucket * BUCKET_US + position(&fine[place as usize..][..BUCKET_US], rank)) as u32
        })
    })
}

/// Reads each part, and joins its result to those of the parts before it.
fn passes<T: Clone + Send, const N: usize>(
    parts: [&Lists; N],
    read: impl Fn(&Lists) -> T + Sync,
    join: impl Fn(T, T) -> T + Sync,
) -> [T; N] {
    let mut results = parts.map(|lists| {
        let per_task = lists.len().div_ceil(rayon::current_num_threads()).max(LISTS_PER_TASK);
        lists.par_chunks(per_task).map(&read).reduce_with(&join).unwrap_or_else(|| read(&[]))
    });
    for part in 1..N {
        results[part] = join(results[part - 1].clone(), results[part].clone());
    }
    results
}

fn count_buckets(lists: &Lists) -> Coarse {
    let (mut moments, mut buckets, mut long) = (Moments::default(), [0; BUCKETS], Vec::new());
    if lists.len() < LISTS_PER_TASK {
        // A slice's few lists lie scattered. Touching each cache line first lets the misses overlap.
        black_box(lists.iter().flat_map(|list| list.iter().step_by(16)).fold(0, |all, gap| all ^ gap));
    }
    // The squares of this many bucketed gaps fit 64 bits.
    for run in lists.iter().flat_map(|list| list.chunks(1 << 22)) {
        let (mut sum, mut squares) = (0, 0);
        each(run, |gap| match buckets.get_mut(gap as usize / BUCKET_US) {
            Some(count) => {
                *count += 1;
                sum += u64::from(gap);
                squares += u64::from(gap).pow(2);
            }
            None => keep(&mut long, gap),
        });
        moments.add(Moments { count: run.len(), sum: sum.into(), squares: squares.into() });
    }
    moments.add(Moments { count: 0, ..Moments::of(&long) });
    Coarse { moments, buckets: buckets.into(), long }
}

/// The compiler does not unroll these loops by itself.
#[inline(always)]
fn each(gaps: &[u32], mut visit: impl FnMut(u32)) {
    let (fours, rest) = gaps.as_chunks::<4>();
    fours.iter().for_each(|four| four.iter().for_each(|&gap| visit(gap)));
    rest.iter().for_each(|&gap| visit(gap));
}

/// Out of line, so that the loop around it keeps its sums in registers.
#[cold]
#[inline(never)]
fn keep(long: &mut Vec<u32>, gap: u32) {
    long.push(gap);
}

fn count_values(lists: &Lists, places: &[u32; BUCKETS], size: usize) -> Vec<u32> {
    let mut counts = vec![0; size];
    for list in lists {
        each(list, |gap| {
            if let Some(&place) = places.get(gap as usize / BUCKET_US) {
                counts[place as usize + gap as usize % BUCKET_US] += 1;
            }
        });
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

/// Which of the accumulated counts holds the value of this rank.
fn position(accumulated: &[u32], rank: usize) -> usize {
    accumulated.partition_point(|&total| total as usize <= rank)
}
