//! What a study has spent, and what further runs would cost.

use brixbench_model::{Budget, CaseResult, Metric, RunSeconds, STEPS_OF_A_SHORT_SEARCH, StudyPlan};

use super::SHORT_SHARE;
use super::confirmation::USUAL_PAIRS;
use crate::spread::mean;

/// A run is planned to take this many times as long as the earlier ones did on average.
const MARGIN: f64 = 1.05;
/// A run is cut off early enough for its teardown, which gets this share of a start. Before the first run has shown how
/// long that is, it gets this share of the budget.
const TEARDOWN_SHARE: f64 = 0.05;

pub struct Spending<'a> {
    plan: &'a StudyPlan,
    pub runs: usize,
    pub seconds: f64,
    pub gpu_seconds: f64,
    /// These are the usual times of a start and of a whole load.
    usual: RunSeconds,
    /// Where the scenario does not show a point's GPUs, it is taken to have as many as any run had.
    most_gpus: f64,
    is_simulated: bool,
    /// The budget ran out in the middle of a run.
    was_cut_off: bool,
}

/// What a budget buys, as far as that is known before any run.
pub struct Purchase {
    pub most_runs: Option<usize>,
    pub most_points: Option<usize>,
    pub confirming_runs: usize,
}

impl Purchase {
    /// `load_s` is the time of one whole load, where that is known. The engines' starts can only lower the counts.
    pub fn of(plan: &StudyPlan, load_s: Option<f64>) -> Self {
        let per_sample = runs_in_a_sample(plan);
        let confirming = 2.0 * USUAL_PAIRS as f64 * per_sample;
        let gpus = f64::from(plan.points.iter().map(|point| point.gpus.max(1)).min().unwrap_or(1));
        let share = if plan.can_shorten { SHORT_SHARE } else { 1.0 };
        let trials = match plan.budget {
            Budget::Runs(runs) => Some(f64::from(runs) - confirming),
            Budget::Seconds(seconds) => load_s.map(|load_s| (seconds / load_s - confirming) / share),
            Budget::GpuHours(hours) => load_s.map(|load_s| (3600.0 * hours / gpus / load_s - confirming) / share),
        };
        Self {
            most_runs: trials.map(|trials| (trials.max(0.0) + confirming) as usize),
            most_points: trials.map(|trials| ((trials / per_sample) as usize).min(plan.points.len())),
            confirming_runs: confirming as usize,
        }
    }
}

fn runs_in_a_sample(plan: &StudyPlan) -> f64 {
    if plan.capacity.is_some() { STEPS_OF_A_SHORT_SEARCH.into() } else { 1.0 }
}

/// A simulation counts as the whole load in its model's time, so that a budget buys about what it would on a cluster.
fn seconds_of(run: &CaseResult) -> RunSeconds {
    let seconds = run.seconds.unwrap_or_default();
    match run.simulation.filter(|it| it.speedup > 1.0).zip(run.metric(Metric::Duration)) {
        Some((it, duration)) => {
            RunSeconds { load: duration * it.original_requests as f64 / it.requests as f64, ..seconds }
        }
        None => seconds,
    }
}

impl<'a> Spending<'a> {
    pub fn of(plan: &'a StudyPlan, runs: &[(usize, &CaseResult)]) -> Self {
        let most_gpus = runs.iter().filter_map(|(_, run)| run.metric(Metric::Gpus)).fold(1.0, f64::max);
        let is_simulated = runs.iter().any(|(_, run)| run.simulation.is_some_and(|it| it.speedup > 1.0));
        let (usual, was_cut_off) = (RunSeconds::default(), runs.iter().any(|(_, run)| !run.finished));
        let mut spending = Self {
            plan,
            runs: runs.len(),
            seconds: 0.0,
            gpu_seconds: 0.0,
            usual,
            most_gpus,
            is_simulated,
            was_cut_off,
        };
        let (mut starts, mut loads, mut running) = (Vec::new(), Vec::new(), None);
        for &(point, run) in runs {
            let RunSeconds { start, load } = seconds_of(run);
            spending.seconds += start + load;
            spending.gpu_seconds += (start + load) * run.metric(Metric::Gpus).unwrap_or(spending.gpus(point));
            starts.extend((running != Some(plan.points[point].engines)).then_some(start));
            loads.extend(run.metric(Metric::Duration).map(|_| load / run.load_share.unwrap_or(1.0)));
            running = (!run.has_failed()).then_some(plan.points[point].engines);
        }
        let [start, load] = [starts, loads].map(|times| if times.is_empty() { 0.0 } else { mean(&times) });
        Self { usual: RunSeconds { start, load }, ..spending }
    }

    fn gpus(&self, point: usize) -> f64 {
        Some(f64::from(self.plan.points[point].gpus)).filter(|gpus| *gpus > 0.0).unwrap_or(self.most_gpus)
    }

    pub fn runs_in_a_sample(&self) -> f64 {
        runs_in_a_sample(self.plan)
    }

    /// `running` is the point whose engines are up.
    fn time(&self, point: usize, running: Option<usize>, loads: f64) -> f64 {
        let is_up = running.is_some_and(|other| self.plan.points[other].engines == self.plan.points[point].engines);
        (if is_up { 0.0 } else { self.usual.start } + loads * self.usual.load).max(1e-3)
    }

    pub fn gpu_seconds(&self, point: usize, running: Option<usize>, share: Option<f64>) -> f64 {
        self.gpus(point) * self.time(point, running, share.unwrap_or(self.runs_in_a_sample()))
    }

    /// Gives what `runs` runs of a point would cost, in the budget's unit.
    pub fn price(&self, point: usize, running: Option<usize>, share: Option<f64>, runs: f64) -> f64 {
        let seconds = MARGIN * self.time(point, running, runs * share.unwrap_or(1.0));
        match self.plan.budget {
            Budget::Runs(_) => runs,
            Budget::Seconds(_) => seconds,
            Budget::GpuHours(_) => self.gpus(point) * seconds / 3600.0,
        }
    }

    /// The two arms of a pair share one start, where their engines are the same.
    pub fn price_of_a_pair(&self, [first, second]: [usize; 2]) -> f64 {
        let running = Some(first).filter(|_| first != second);
        self.price(first, None, None, self.runs_in_a_sample())
            + self.price(second, running, None, self.runs_in_a_sample())
    }

    pub fn share_of(&self, price: f64) -> f64 {
        match self.plan.budget {
            Budget::Runs(runs) => price / f64::from(runs),
            Budget::Seconds(whole) | Budget::GpuHours(whole) => price / whole,
        }
    }

    fn left(&self) -> f64 {
        match self.plan.budget {
            Budget::Runs(runs) => f64::from(runs) - self.runs as f64,
            Budget::Seconds(seconds) => seconds - self.seconds,
            Budget::GpuHours(hours) => hours - self.gpu_seconds / 3600.0,
        }
    }

    pub fn allows(&self, price: f64) -> bool {
        price <= self.left() && !self.was_cut_off
    }

    /// Gives the time after which a run of the point has to be cut off, to leave enough for its teardown.
    pub fn seconds_left(&self, point: usize) -> Option<f64> {
        let seconds = match self.plan.budget {
            Budget::Runs(_) => return None,
            Budget::Seconds(_) => self.left(),
            Budget::GpuHours(_) => 3600.0 * self.left() / self.gpus(point),
        };
        let teardown = if self.runs == 0 { TEARDOWN_SHARE * seconds } else { TEARDOWN_SHARE * self.usual.start };
        (!self.is_simulated).then_some((seconds - teardown).max(0.0))
    }
}
