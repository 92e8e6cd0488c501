//! Exact statistics of many gaps in two passes, without sorting or copying them.
//!
//! The first pass sums, and counts the gaps in coarse buckets, which shows the bucket of every wanted rank. The second
//! counts each single microsecond of those few buckets. Both tables fit a fast cache; one table of all values would save
//! a pass and take longer. The counts of the slices add up to those of the whole run, which so needs no pass of its own.
//! Everything is an integer, so neither order nor threads change a result.

use std::hint::black_box;

use rayon::prelude::*;

use crate::distribution::{Distribution, Moments, ranks};

const BUCKET_US: usize = 512;
/// They reach to 2.1 s. Longer gaps are rare, and are kept and sorted.
const BUCKETS: usize = 4096;
/// With fewer values, clearing the tables would cost more than sorting.
const SORT_BELOW: usize = 512;
/// More than one, since slices differ in size.
const TASKS_PER_THREAD: usize = 8;

type Lists<'a> = [&'a [u32]];

/// The gaps of one slice: those within the steady state, and the others.
pub(crate) type Parts<'a> = [Vec<&'a [u32]>; 2];

pub(crate) struct Distributions {
    pub slices: Vec<Distribution>,
    pub steady: Distribution,
    pub overall: Distribution,
}

pub(crate) fn distributions(slices: &[Parts], percents: &[f64]) -> Distributions {
    let share = slices.len().div_ceil(TASKS_PER_THREAD * rayon::current_num_threads()).max(1);
    let (wanted, totals): (Vec<Vec<_>>, Vec<_>) =
        slices.par_chunks(share).map(|slices| first_pass(slices, percents)).unzip();
    let [steady, overall] = sum_up(totals, Coarse::new(), Coarse::add).map(|coarse| coarse.locate(percents));

    let shared = Fine::new().with_room_for(&steady).with_room_for(&overall);
    let tasks = slices.par_chunks(share).zip(&wanted);
    let (slices, totals): (Vec<Vec<_>>, Vec<_>) =
        tasks.map(|(slices, wanted)| second_pass(slices, wanted, &shared, percents)).unzip();
    let [of_steady, of_all] = sum_up(totals, shared, Fine::add);
    Distributions {
        slices: slices.into_iter().flatten().collect(),
        steady: of_steady.distribution(&steady, percents),
        overall: of_all.distribution(&overall, percents),
    }
}

/// From each task's totals of the two parts, to those of the steady state and of the whole run.
fn sum_up<T: Clone>(totals: Vec<[T; 2]>, zero: T, add: fn(&mut T, &T)) -> [T; 2] {
    let (mut steady, mut all) = (zero.clone(), zero);
    for [own_steady, own_others] in &totals {
        add(&mut steady, own_steady);
        add(&mut all, own_others);
    }
    add(&mut all, &steady);
    [steady, all]
}

/// Where each slice's ranks lie, which is `None` for one that is quicker to sort; and the totals of the two parts.
fn first_pass(slices: &[Parts], percents: &[f64]) -> (Vec<Option<Wanted>>, [Coarse; 2]) {
    let mut totals = [Coarse::new(), Coarse::new()];
    let of_slice = |parts: &Parts| {
        if parts.iter().flatten().map(|list| list.len()).sum::<usize>() < SORT_BELOW {
            totals.iter_mut().zip(parts).for_each(|(total, lists)| total.count(lists));
            return None;
        }
        Some(count_parts(parts, &Coarse::new(), &mut totals, Coarse::count, Coarse::add).locate(percents))
    };
    (slices.iter().map(of_slice).collect(), totals)
}

fn second_pass(
    slices: &[Parts],
    wanted: &[Option<Wanted>],
    shared: &Fine,
    percents: &[f64],
) -> (Vec<Distribution>, [Fine; 2]) {
    let mut totals = [shared.clone(), shared.clone()];
    let of_slice = |(parts, wanted): (&Parts, &Option<Wanted>)| {
        let Some(wanted) = wanted else {
            totals.iter_mut().zip(parts).for_each(|(total, lists)| total.count(lists));
            return Distribution::by_sorting(parts.concat().concat(), percents);
        };
        let empty = shared.clone().with_room_for(wanted);
        count_parts(parts, &empty, &mut totals, Fine::count, Fine::add).distribution(wanted, percents)
    };
    (slices.iter().zip(wanted).map(of_slice).collect(), totals)
}

/// Counts each part once, for its total and for the slice.
fn count_parts<T: Clone>(
    parts: &Parts,
    empty: &T,
    totals: &mut [T; 2],
    count: fn(&mut T, &Lists),
    add: fn(&mut T, &T),
) -> T {
    let tables = parts.iter().zip(totals).filter(|(lists, _)| !lists.is_empty()).map(|(lists, total)| {
        let mut table = empty.clone();
        count(&mut table, lists);
        add(total, &table);
        table
    });
    let joined = tables.reduce(|mut first, second| {
        add(&mut first, &second);
        first
    });
    joined.unwrap_or_else(|| empty.clone())
}

#[derive(Clone)]
struct Coarse {
    moments: Moments,
    buckets: Box<[u32; BUCKETS]>,
    long: Vec<u32>,
}

/// The ranks that a distribution is made from.
struct Wanted {
    moments: Moments,
    ranks: Vec<(usize, Spot)>,
}

#[derive(Clone, Copy)]
enum Spot {
    /// With its rank within that bucket.
    In {
        bucket: usize,
        rank: usize,
    },
    Long(u32),
}

impl Coarse {
    fn new() -> Self {
        Self { moments: Moments::default(), buckets: Box::new([0; BUCKETS]), long: Vec::new() }
    }

    fn count(&mut self, lists: &Lists) {
        let (buckets, long_before) = (&mut *self.buckets, self.long.len());
        // The squares of this many bucketed gaps fit 64 bits.
        for run in fetched(lists).flat_map(|list| list.chunks(1 << 22)) {
            let (mut sum, mut squares) = (0, 0);
            each(run, |gap| match buckets.get_mut(gap as usize / BUCKET_US) {
                Some(count) => {
                    *count += 1;
                    sum += u64::from(gap);
                    squares += u64::from(gap).pow(2);
                }
                None => keep(&mut self.long, gap),
            });
            self.moments.add(Moments { count: run.len(), sum: sum.into(), squares: squares.into() });
        }
        self.moments.add(Moments { count: 0, ..Moments::of(&self.long[long_before..]) });
    }

    fn add(&mut self, more: &Self) {
        self.moments.add(more.moments);
        self.long.extend(&more.long);
        add_counts(&mut *self.buckets, &*more.buckets);
    }

    fn locate(mut self, percents: &[f64]) -> Wanted {
        self.long.sort_unstable();
        accumulate(&mut *self.buckets);
        let spot = |rank: usize| {
            let bucket = position(&*self.buckets, rank);
            let rank = rank - bucket.checked_sub(1).map_or(0, |before| self.buckets[before] as usize);
            if bucket < BUCKETS { Spot::In { bucket, rank } } else { Spot::Long(self.long[rank]) }
        };
        let ranks = (self.moments.count > 0).then(|| ranks(self.moments.count, percents)).into_iter().flatten();
        Wanted { moments: self.moments, ranks: ranks.map(|rank| (rank, spot(rank))).collect() }
    }
}

/// A count for each microsecond of some buckets.
#[derive(Clone)]
struct Fine {
    /// Where each bucket's counts begin. Unwanted buckets share the first stretch, which spares a branch.
    places: Box<[u32; BUCKETS]>,
    counts: Vec<u32>,
}

impl Fine {
    fn new() -> Self {
        Self { places: Box::new([0; BUCKETS]), counts: vec![0; BUCKET_US] }
    }

    /// The new stretches come last, so the table can still be added to one that lacks them.
    fn with_room_for(mut self, wanted: &Wanted) -> Self {
        for (_, spot) in &wanted.ranks {
            if let Spot::In { bucket, .. } = *spot
                && self.places[bucket] == 0
            {
                self.places[bucket] = self.counts.len() as u32;
                self.counts.resize(self.counts.len() + BUCKET_US, 0);
            }
        }
        self
    }

    fn count(&mut self, lists: &Lists) {
        let (places, counts) = (&*self.places, &mut self.counts[..]);
        for list in fetched(lists) {
            each(list, |gap| {
                if let Some(&place) = places.get(gap as usize / BUCKET_US) {
                    counts[place as usize + gap as usize % BUCKET_US] += 1;
                }
            });
        }
    }

    fn add(&mut self, more: &Self) {
        add_counts(&mut self.counts, &more.counts);
    }

    fn distribution(mut self, wanted: &Wanted, percents: &[f64]) -> Distribution {
        self.counts.chunks_mut(BUCKET_US).for_each(accumulate);
        Distribution::of_gaps(wanted.moments, percents, |asked| {
            match wanted.ranks.iter().find(|(rank, _)| *rank == asked).expect("only wanted ranks are asked for").1 {
                Spot::Long(gap) => gap,
                Spot::In { bucket, rank } => {
                    let counts = &self.counts[self.places[bucket] as usize..][..BUCKET_US];
                    (bucket * BUCKET_US + position(counts, rank)) as u32
                }
            }
        })
    }
}

/// A slice's lists lie scattered. Touching each cache line of a few first lets the misses overlap.
fn fetched<'a>(lists: &'a Lists) -> impl Iterator<Item = &'a [u32]> {
    lists.chunks(64).flat_map(|lists| {
        black_box(lists.iter().flat_map(|list| list.iter().step_by(16)).fold(0, |all, gap| all ^ gap));
        lists.iter().copied()
    })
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

fn add_counts(counts: &mut [u32], more: &[u32]) {
    counts.iter_mut().zip(more).for_each(|(count, more)| *count += more);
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
