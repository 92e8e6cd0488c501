//! Fresh pairs of runs, in alternating order, between a study's candidate and its baseline.

use brixbench_model::RunKey;

use super::Progress;
use super::sample::{Precision, Sample, mean_excess};
use crate::experiment::{CaseTrial, StudyTerms};
use crate::spread::{Spread, mean};
use crate::verdict::scale::PRIOR;

pub const LEAST_PAIRS: usize = 2;
pub const USUAL_PAIRS: usize = 3;
const MOST_PAIRS: usize = 6;
/// This is the risk of each bound at each look.
const RISK: f64 = 0.025;
/// The fewest pairs are enough to show a gain of this size.
const CLEAR_GAIN: f64 = 0.15;
/// More than the fewest pairs are reserved only within this share of the budget.
const MOST_RESERVED_SHARE: f64 = 0.4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Better,
    /// The baseline fails or misses the SLO, and the candidate meets it.
    OnlyFit,
    NotBetter,
    /// The candidate has failed or missed the SLO.
    Unfit,
    Open,
}

pub struct Confirmation<'p, 'a> {
    progress: &'p Progress<'a>,
    pub candidate: usize,
    /// The pairs of an earlier candidate have lower numbers.
    first_pair: u32,
    /// These are the finished samples of the baseline and of the candidate.
    pub arms: [Vec<Sample<'a>>; 2],
}

/// `spares` candidates may have to follow the leader, and one pair takes `pair_share` of the budget.
pub fn pairs_to_reserve(expected_gain: f64, spares: usize, pair_share: f64) -> usize {
    let for_the_leader = if expected_gain >= CLEAR_GAIN { LEAST_PAIRS } else { USUAL_PAIRS };
    let is_affordable = |pairs: &usize| *pairs as f64 * pair_share <= MOST_RESERVED_SHARE;
    (0..=spares).rev().map(|spares| for_the_leader + spares * LEAST_PAIRS).find(is_affordable).unwrap_or(LEAST_PAIRS)
}

/// Gives the turn, from 0, of the candidate that a fresh run belongs to.
pub fn turn_of(run: &RunKey) -> usize {
    run.number().saturating_sub(1) as usize / MOST_PAIRS
}

impl<'p, 'a> Confirmation<'p, 'a> {
    /// `turn` counts the candidates from 0.
    pub fn of(progress: &'p Progress<'a>, candidate: usize, turn: usize) -> Self {
        let mut confirmation =
            Self { progress, candidate, first_pair: (turn * MOST_PAIRS) as u32 + 1, arms: Default::default() };
        confirmation.arms = confirmation.points().map(|point| {
            let samples = (0..MOST_PAIRS).map_while(|pair| confirmation.sample(point, pair));
            samples.take_while(|sample| sample.next_level(None).is_none()).collect()
        });
        confirmation
    }

    fn points(&self) -> [usize; 2] {
        [self.progress.plan.baseline, self.candidate]
    }

    fn key(&self, point: usize, pair: usize, step: usize) -> RunKey {
        RunKey::of_load(&self.progress.plan.points[point].case, self.first_pair + pair as u32, step as u32 + 1)
    }

    fn sample(&self, point: usize, pair: usize) -> Option<Sample<'a>> {
        let (Progress { plan, goal, fresh, .. }, first) = (self.progress, self.key(point, pair, 0));
        let is_own = |key: &RunKey| key.case == first.case && key.number() == first.number();
        let runs: Vec<_> = fresh.iter().copied().filter(|run| is_own(&run.testcase)).collect();
        (!runs.is_empty()).then(|| Sample::new(plan, goal, point, runs, Precision::Fine))
    }

    /// A baseline that failed in the search is not started again.
    pub fn baseline_has_crashed(&self) -> bool {
        self.progress.search.sample_of(self.points()[0]).is_some_and(|sample| sample.error().is_some())
    }

    pub fn pairs(&self) -> usize {
        let [old, new] = self.arms.each_ref().map(Vec::len);
        if self.baseline_has_crashed() { new } else { old.min(new) }
    }

    /// Gives each pair's loss, which is under 0 where the candidate is better.
    pub fn losses(&self) -> Vec<f64> {
        self.arms[0].iter().zip(&self.arms[1]).filter_map(|(old, new)| Some(new.loss()? - old.loss()?)).collect()
    }

    /// Gives the mean loss and its two bounds. The pairs' own spread is pooled with the judge's prior, as in any verdict.
    pub fn bounds(&self) -> Option<[f64; 3]> {
        let losses = Some(self.losses()).filter(|losses| losses.len() >= LEAST_PAIRS)?;
        let is_unsteady =
            self.progress.plan.capacity.is_some() || self.progress.goal.known.is_some_and(|it| it.is_tail());
        let prior = PRIOR.times(if is_unsteady { 2.0 } else { 1.0 });
        let (loss, margin) = (mean(&losses), Spread::of(&losses).pooled(prior).of_mean(losses.len()).margin(RISK));
        Some([loss, loss - margin, loss + margin])
    }

    pub fn standing(&self) -> Standing {
        let [old, new] = self.arms.each_ref().map(mean_excess);
        let pairs = self.pairs();
        let is_decided = pairs >= LEAST_PAIRS;
        let has_only_missed = |samples: &[Sample]| samples.iter().all(|sample| !sample.meets_slo());
        match self.bounds() {
            _ if new.is_none_or(|excess| is_decided && excess > 0.0) => Standing::Unfit,
            _ if !is_decided => Standing::Open,
            _ if self.baseline_has_crashed() || (has_only_missed(&self.arms[0]) && old.is_none_or(|it| it > 0.0)) => {
                Standing::OnlyFit
            }
            Some([.., upper]) if upper < 0.0 => Standing::Better,
            Some([loss, ..]) if loss >= 0.0 => Standing::NotBetter,
            _ => Standing::Open,
        }
    }

    pub fn next_run(&self) -> Option<CaseTrial> {
        let (Progress { plan, search, spending, .. }, pair) = (self.progress, self.pairs());
        if self.standing() != Standing::Open || pair == MOST_PAIRS {
            return None;
        }
        let mut waiting: Vec<_> =
            (0..2).filter(|&arm| self.arms[arm].len() == pair).map(|arm| self.points()[arm]).collect();
        waiting.retain(|&point| point == self.candidate || !self.baseline_has_crashed());
        // The order alternates, so that a drift over time favours no arm.
        if pair.is_multiple_of(2) {
            waiting.reverse();
        }
        let point = *waiting.first()?;
        let begun = self.sample(point, pair);
        let opens_the_pair = begun.is_none() && (waiting.len() == 2 || self.baseline_has_crashed());
        let price = match (&begun, &waiting[..]) {
            (Some(_), _) => spending.price(point, Some(point), None, 1.0),
            (None, &[first, second]) => spending.price_of_a_pair([first, second]),
            (None, _) => {
                let other = self.points().into_iter().find(|other| *other != point && !opens_the_pair);
                spending.price(point, other, None, spending.runs_in_a_sample())
            }
        };
        // Each pair starts at another load, so that the steps' spacing is noise and not a bias.
        let first = || {
            let (range, shift) = (plan.capacity?, Precision::Fine.stride().powf((pair as f64 * 0.618).fract() - 0.25));
            Some(range.over.level_of(search.likely_capacity(point)? * shift).clamp(range.min, range.max))
        };
        let level = begun.as_ref().map_or_else(first, |sample| sample.next_level(None));
        let terms =
            StudyTerms { share: None, starts_afresh: opens_the_pair, seconds_left: spending.seconds_left(point) };
        spending.allows(price).then(|| CaseTrial {
            load: plan.capacity.map(|it| it.over).zip(level),
            length: level.and_then(|load| search.sample_of(point)?.length_at(load)),
            study: Some(terms),
            ..CaseTrial::of(self.key(point, pair, begun.map_or(0, |sample| sample.runs.len())))
        })
    }
}
