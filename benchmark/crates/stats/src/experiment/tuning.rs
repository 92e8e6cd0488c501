//! A study searches a case's matrix for the best point, and then confirms that point against the baseline on fresh runs.
//!
//! The search is Bayesian optimisation: a Gaussian process for the goal, for the SLO and for failures, and the trial
//! that promises the most for its cost. The best of many noisy trials looks better than it is, so no number of the search
//! enters the confirmation.

mod answer;
mod budget;
mod confirmation;
mod gaussian_process;
mod models;
mod sample;
mod search;

use anyhow::Result;
use brixbench_model::{CaseResult, Metadata, RunKey, RunKind, Study, StudyPlan, Summary};

pub use self::budget::Purchase;
use self::budget::Spending;
use self::confirmation::{Confirmation, Standing};
use self::models::Choice;
use self::sample::{Precision, Sample};
use self::search::Search;
use super::{CaseTrial, Experiment, Next, StudyTerms};
use crate::verdict::Gate;

/// A short trial sends this share of the load.
pub const SHORT_SHARE: f64 = 0.3;
/// A short trial is followed by the whole load only where that takes at most this share of the budget.
const MOST_PROMOTION_SHARE: f64 = 0.02;
/// After this many failures in a row the cause is taken to be the cluster or the scenario, and not the points.
const MOST_FAILURES_IN_A_ROW: usize = 8;
/// A candidate that fails or misses the SLO in its fresh runs gives way to the next, this many times in all.
const MOST_CANDIDATES: usize = 3;

/// All that the runs of a study show so far.
struct Progress<'a> {
    plan: &'a StudyPlan,
    goal: &'a Gate,
    spending: Spending<'a>,
    search: Search<'a>,
    /// This is what had been spent when the search ended.
    spent_searching: Spending<'a>,
    /// The runs of the confirmation.
    fresh: Vec<&'a CaseResult>,
}

/// The answer is made by [`of_run`], from the stored plan and results.
impl Experiment for StudyPlan {
    type Trial = CaseTrial;
    type Outcome = CaseResult;
    type Answer = ();

    fn next(&self, results: &[CaseResult]) -> Result<Next<CaseTrial, ()>> {
        let goal = Gate::new(&self.goal, 0.0, None)?;
        let progress = Progress::of(self, &goal, results);
        let trial = progress.next_trial().or_else(|| progress.next_fresh_run());
        Ok(trial.map_or(Next::Answer(()), Next::Measure))
    }
}

/// Gives the studies of a run that have ended.
pub fn of_run(metadata: &Metadata, summary: &Summary) -> Result<Vec<Study>> {
    metadata.studies.iter().filter(|plan| plan.status.is_some()).map(|plan| conclude(plan, &summary.results)).collect()
}

pub fn conclude(plan: &StudyPlan, results: &[CaseResult]) -> Result<Study> {
    answer::of(&Progress::of(plan, &Gate::new(&plan.goal, 0.0, None)?, results))
}

impl<'a> Progress<'a> {
    fn of(plan: &'a StudyPlan, goal: &'a Gate, results: &'a [CaseResult]) -> Self {
        let mut runs: Vec<_> = results.iter().filter_map(|run| Some((plan.point_of(&run.testcase)?, run))).collect();
        runs.sort_by_key(|(_, run)| (!run.testcase.is_trial(), run.testcase.number(), run.testcase.load()));
        let spending = Spending::of(plan, &runs);
        let spent_searching = Spending::of(plan, &runs[..runs.partition_point(|(_, run)| run.testcase.is_trial())]);
        // A run that the budget cut off says nothing about its point.
        runs.retain(|(_, run)| run.finished);
        let (trials, fresh) = runs.split_at(runs.partition_point(|(_, run)| run.testcase.is_trial()));
        let is_one_search = |a: &(usize, _), b: &(usize, _)| a.0 == b.0 && plan.capacity.is_some();
        let sample = |runs: &[(usize, &'a CaseResult)]| {
            Sample::new(plan, goal, runs[0].0, runs.iter().map(|(_, run)| *run).collect(), Precision::Rough)
        };
        let search = Search::new(plan, trials.chunk_by(is_one_search).map(sample).collect());
        Self { plan, goal, spending, spent_searching, search, fresh: fresh.iter().map(|(_, run)| *run).collect() }
    }

    fn has_given_up(&self) -> bool {
        let failures = self.search.samples.iter().rev().take_while(|sample| sample.error().is_some()).count();
        failures >= MOST_FAILURES_IN_A_ROW || self.search.samples.iter().any(Sample::lacks_the_goal)
    }

    fn next_trial(&self) -> Option<CaseTrial> {
        if !self.fresh.is_empty() || self.has_given_up() {
            return None;
        }
        let latest = self.search.samples.last();
        let running = latest.filter(|sample| sample.error().is_none()).map(|sample| sample.point);
        // The next trial may put the second best in the lead.
        let candidates = self.search.candidates();
        let leaders = candidates.iter().copied().take(2).chain([self.plan.baseline]);
        let gain = candidates.first().map_or(0.0, |&best| self.search.gain_of(best));
        let reserve = leaders.map(|point| self.reserve(point, gain)).fold(0.0, f64::max);
        // A new search for a capacity must have the runs to finish.
        let price = |point: usize, share: Option<f64>| {
            self.spending.price(point, running, share, self.spending.runs_in_a_sample())
        };
        let trial = |point: usize, sample: Option<&Sample>, share: Option<f64>| {
            let cost =
                if sample.is_some() { self.spending.price(point, running, None, 1.0) } else { price(point, share) };
            (self.spending.runs == 0 || self.spending.allows(cost + reserve)).then(|| {
                let kind = RunKind::Trial(self.spending.runs as u32 + 1);
                let key = RunKey { case: self.plan.points[point].case.clone(), kind };
                let first = || self.search.likely_capacity(point);
                let level = sample.map_or_else(first, |sample| sample.next_level(self.search.capacity_to_beat()));
                let study =
                    Some(StudyTerms { share, starts_afresh: false, seconds_left: self.spending.seconds_left(point) });
                CaseTrial { load: self.plan.capacity.map(|it| it.over).zip(level), study, ..CaseTrial::of(key) }
            })
        };
        if let Some(sample) = latest.filter(|sample| sample.next_level(self.search.capacity_to_beat()).is_some()) {
            return trial(sample.point, Some(sample), None);
        }
        let is_cheap = |sample: &&Sample| self.spending.share_of(price(sample.point, None)) <= MOST_PROMOTION_SHARE;
        let promoted = latest.filter(is_cheap).filter(|sample| self.search.deserves_a_whole_load(sample));
        promoted.and_then(|sample| trial(sample.point, None, None)).or_else(|| {
            let share_of = |choice: Choice| choice.is_short.then_some(SHORT_SHARE);
            // A point is only worth a trial while it could also be confirmed.
            let cost = |choice: Choice| {
                let (point, share) = (choice.point, share_of(choice));
                let is_affordable =
                    self.spending.allows(price(point, share) + reserve.max(self.reserve(point, f64::INFINITY)));
                is_affordable.then(|| self.spending.gpu_seconds(point, running, share))
            };
            let choice = self.search.next_trial(cost)?;
            trial(choice.point, None, share_of(choice))
        })
    }

    /// Gives the part of the budget that the search leaves for confirming a point.
    fn reserve(&self, point: usize, expected_gain: f64) -> f64 {
        // The leader of a noisy search misses the SLO in its fresh runs more often than the search expects. A capacity meets it by definition.
        let spares = if self.plan.has_slo && self.plan.capacity.is_none() { MOST_CANDIDATES - 1 } else { 0 };
        let pair = self.spending.price_of_a_pair([self.plan.baseline, point]);
        pair * confirmation::pairs_to_reserve(expected_gain, spares, self.spending.share_of(pair)) as f64
    }

    /// Gives the confirmation of each candidate that has had or is to have its turn.
    fn confirmations(&self) -> Vec<Confirmation<'_, 'a>> {
        let mut confirmations = Vec::new();
        let mut challengers = self.search.challengers();
        // A leader whose pairs the budget cannot pay for gives way to those whose pairs it can.
        challengers.sort_by_key(|&point| {
            let pair = self.spent_searching.price_of_a_pair([self.plan.baseline, point]);
            !self.spent_searching.allows(confirmation::LEAST_PAIRS as f64 * pair)
        });
        for turn in 0..MOST_CANDIDATES {
            // Stored runs name their own candidate, so that a study keeps its answer when the search's method changes.
            let stored = self.fresh.iter().filter(|run| confirmation::turn_of(&run.testcase) == turn);
            let stored =
                stored.filter_map(|run| self.plan.point_of(&run.testcase)).find(|&point| point != self.plan.baseline);
            let Some(candidate) = stored.or(challengers.first().copied()) else { break };
            challengers.retain(|&point| point != candidate);
            let confirmation = Confirmation::of(self, candidate, turn);
            let has_failed = confirmation.standing() == Standing::Unfit;
            confirmations.push(confirmation);
            if !has_failed {
                break;
            }
        }
        confirmations
    }

    fn next_fresh_run(&self) -> Option<CaseTrial> {
        self.confirmations().last().filter(|_| !self.has_given_up())?.next_run()
    }
}
