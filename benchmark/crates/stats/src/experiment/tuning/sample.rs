//! One measurement of a point: a single run or, in a study of capacities, the steps of a short search.

use brixbench_model::{Capacity, CaseResult, Metric, Searched, StudyPlan};

use crate::experiment::Length;
use crate::experiment::capacity::Step;
use crate::spread::mean;
use crate::verdict::Gate;

const MOST_STEPS: usize = 8;
/// A point is dropped once it misses the SLO at this share of the best capacity so far.
const HOPELESS_SHARE: f64 = 0.7;

#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    Rough,
    /// The steps are long enough to show a capacity, and close enough to confirm a gain.
    Fine,
}

impl Precision {
    /// A search takes its first stride by this factor, and ends once two steps this close lie on either side of the SLO.
    pub fn stride(self) -> f64 {
        if self == Self::Rough { 1.25 } else { 1.15 }
    }
}

pub struct Sample<'a> {
    plan: &'a StudyPlan,
    goal: &'a Gate,
    precision: Precision,
    pub point: usize,
    pub runs: Vec<&'a CaseResult>,
    /// These are the step with the highest load that met the SLO, and the next above it that missed.
    met: Option<Step<'a>>,
    missed: Option<Step<'a>>,
}

impl<'a> Sample<'a> {
    /// There must be at least one run.
    pub fn new(
        plan: &'a StudyPlan,
        goal: &'a Gate,
        point: usize,
        runs: Vec<&'a CaseResult>,
        precision: Precision,
    ) -> Self {
        let steps = || runs.iter().filter_map(|run| Step::of(run, plan.capacity?, &plan.bounds));
        let met = steps().filter(|step| step.meets_slo).max_by(|a, b| a.load.total_cmp(&b.load));
        let above = steps().filter(|step| !step.meets_slo && met.is_none_or(|met| step.load > met.load));
        let missed = above.min_by(|a, b| a.load.total_cmp(&b.load));
        Self { plan, goal, precision, point, runs, met, missed }
    }

    /// Gives the run that stands for the sample.
    pub fn result(&self) -> &'a CaseResult {
        self.met.or(self.missed).map_or(self.runs[0], |step| step.result)
    }

    /// A crash in any step fails the point, even one under more load than it would be given.
    pub fn error(&self) -> Option<&'a str> {
        let failed = self.runs.iter().find(|run| run.has_failed())?;
        Some(failed.error.as_deref().unwrap_or("no request succeeded"))
    }

    pub fn is_short(&self) -> bool {
        self.result().load_share.is_some()
    }

    pub fn meets_slo(&self) -> bool {
        self.error().is_none() && !self.result().metrics.misses_slo()
    }

    /// A goal that a sound run lacks is lacking in every run, as a cost is without GPUs.
    pub fn lacks_the_goal(&self) -> bool {
        self.meets_slo() && self.value_at(self.result(), self.capacity()).is_none()
    }

    /// Gives the logarithm of the SLO usage, which is under 0 within the SLO. A capacity is within it by definition.
    pub fn excess(&self) -> Option<f64> {
        let (meets, usage) = (self.meets_slo(), self.result().metric(Metric::SloUsage));
        let measured = usage.filter(|usage| self.plan.capacity.is_none() && (*usage <= 1.0) == meets).map(f64::ln);
        self.error().is_none().then(|| measured.unwrap_or(if meets { -0.5 } else { 0.5 }).clamp(-1.0, 1.0))
    }

    /// Gives the highest load that was served within the SLO.
    pub fn capacity(&self) -> Option<f64> {
        self.met.map(|step| step.load)
    }

    /// Gives the loss at the SLO's limit, between the two steps around it. A loss is lower for a better point.
    pub fn loss(&self) -> Option<f64> {
        let loss_at = |step: Step| Some(self.goal.loss(self.value_at(step.result, Some(step.load))?));
        let loss = match (self.met, self.missed) {
            _ if self.error().is_some() => return None,
            (Some(met), Some(missed)) => {
                // A step that was given up has only a part of its metrics.
                let beyond = loss_at(missed).filter(|_| missed.result.metrics.partial != Some(true));
                let (within, share) = (loss_at(met)?, met.excess / (met.excess - missed.excess).min(-1e-9));
                within + share * (beyond.unwrap_or(within) - within)
            }
            (Some(met), None) => loss_at(met)?,
            (None, Some(_)) => return None,
            (None, None) if self.result().metrics.partial == Some(true) => return None,
            (None, None) => self.goal.loss(self.value_at(self.result(), None)?),
        };
        Some(loss)
    }

    /// A goal that may be 0, such as a count of lost requests, gets 1 added so that it has a logarithm.
    fn value_at(&self, run: &CaseResult, load: Option<f64>) -> Option<f64> {
        let is_searched = self.plan.capacity.is_some_and(|it| Some(it.over.metric()) == self.goal.known);
        let value = if is_searched { load } else { self.goal.value(run) }?;
        Some((value + offset(self.goal)).max(1e-9))
    }

    /// Gives the load of the next step, while the search goes on. It gives up on a point far under `to_beat`.
    pub fn next_level(&self, to_beat: Option<f64>) -> Option<f64> {
        let Capacity { over, min, max, .. } = self.plan.capacity.filter(|_| self.error().is_none())?;
        let stride = self.precision.stride();
        // Strides double until the limit lies between two steps.
        let leap = stride.powi(1 << (self.runs.len() - 1).min(4));
        let least_step = f64::from(over == Searched::Concurrency);
        let (met, missed) = (self.capacity(), self.missed.map(|step| step.load));
        let next = match (met, missed) {
            _ if self.runs.len() >= MOST_STEPS => return None,
            (Some(met), Some(missed)) => Some((met * missed).sqrt()).filter(|_| missed / met > stride * 1.01)?,
            (Some(met), None) => over.level_of(met * leap).max(met + least_step),
            (None, Some(missed)) if to_beat.is_some_and(|best| missed < HOPELESS_SHARE * best) => return None,
            (None, missed) => over.level_of(missed? / leap).min(missed? - least_step),
        };
        Some(over.level_of(next).clamp(min, max)).filter(|next| ![met, missed].contains(&Some(*next)))
    }

    /// Plans a step that is long enough to show a capacity, from the latencies that this sample met the SLO with.
    pub fn length_at(&self, load: f64) -> Option<Length> {
        self.met?.length_at(self.plan.capacity?, load)
    }
}

/// Near the limit of the SLO single runs fall on either side, so their mean decides. A failure leaves no mean.
pub fn mean_excess<'s, 'a: 's>(samples: impl IntoIterator<Item = &'s Sample<'a>>) -> Option<f64> {
    Some(mean(&samples.into_iter().map(Sample::excess).collect::<Option<Vec<_>>>()?))
}

pub fn offset(goal: &Gate) -> f64 {
    f64::from(goal.known.is_some_and(|metric| metric.tolerance().is_some()))
}
