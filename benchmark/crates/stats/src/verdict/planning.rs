//! What further runs would cost, and how to divide them between pairs and loads.
//!
//! A pair's variance is that between starts of the engines, plus that between loads over their number. As in Kalibera
//! and Jones, "Rigorous Benchmarking in Reasonable Time" (2013), the cheapest mix follows from those two and their costs.

use std::f64::consts::SQRT_2;

use brixbench_model::{CaseResult, MAX_CHOSEN_LOADS, MAX_CHOSEN_LOADS_S, MAX_PAIRS, Metric, RunSeconds, display};

use super::Comparison;
use super::bounds::{Estimate, Risks, is_gross};
use super::paired::{Judged, Samples};
use crate::spread::{Spread, mean, median};

pub(super) const MOST_PAIRS_CONSIDERED: usize = 1000;
/// Until pairs show otherwise, a metric is taken to differ by 1% from one start of the engines to the next.
const START_NOISE: Spread = Spread { deviation: 0.01 * SQRT_2, degrees_of_freedom: 2 };
/// Advice leaves room for an estimate that is this many standard errors unlucky, so it decides four times in five.
const ADVISED_LUCK: f64 = 0.84;
/// A running comparison needs less room, since it can still add pairs.
const RUNNING_LUCK: f64 = 0.25;

/// This holds all that predicts when one gate will be decided.
#[derive(Clone, Copy)]
pub(crate) struct Outlook {
    limit: f64,
    prior: Spread,
    /// The plan takes this loss to be the truth.
    loss: f64,
    luck: f64,
    /// These are variances of a pair's loss. Further loads divide the second.
    between_starts: f64,
    between_loads: f64,
}

impl Outlook {
    /// Plans for equal arms, which take longest of the likely cases. A gross loss needs no care at all.
    pub fn before(samples: &Samples) -> Self {
        let (losses, prior) = (samples.losses(), samples.scale.prior);
        let loss = losses.iter().copied().reduce(f64::min).filter(|least| is_gross(*least, prior));
        Self { luck: RUNNING_LUCK, ..Self::of(samples, prior, loss.unwrap_or(0.0)) }
    }

    /// A small loss that may be noise is planned for as none.
    pub(super) fn after(samples: &Samples, estimate: &Estimate) -> Self {
        let loss = estimate.bounds.loss;
        let is_believed = estimate.bounds.is_established() || loss.abs() > samples.scale.limit;
        Self::of(samples, estimate.prior, if is_believed { loss } else { 0.0 })
    }

    fn of(samples: &Samples, prior: Spread, loss: f64) -> Self {
        let (own, of_loads) = (Spread::of(&samples.losses()), samples.load_noise());
        let between_loads = of_loads.deviation.powi(2);
        let of_starts = if of_loads.degrees_of_freedom == 0 {
            own.pooled(prior)
        } else {
            let unexplained = (own.deviation.powi(2) - between_loads / samples.loads()).max(0.0);
            Spread { deviation: unexplained.sqrt(), ..own }.pooled(START_NOISE)
        };
        Self {
            limit: samples.scale.limit,
            prior,
            loss,
            luck: ADVISED_LUCK,
            between_starts: of_starts.deviation.powi(2),
            between_loads,
        }
    }

    pub fn expects_regression(&self) -> bool {
        self.loss > self.limit
    }

    pub fn pairs_needed(&self, loads: f64, risks: Risks) -> Option<usize> {
        let deviation = (self.between_starts + self.between_loads / loads).sqrt();
        let is_enough = |pairs: usize| {
            let own = Spread { deviation, degrees_of_freedom: pairs - 1 };
            let (error, luck) = (own.pooled(self.prior).of_mean(pairs), self.luck * own.of_mean(pairs).deviation);
            match self.expects_regression() {
                true => self.loss - luck > error.margin(risks.regression) || is_gross(self.loss - luck, self.prior),
                false => self.loss + luck + error.margin(risks.pass) <= self.limit,
            }
        };
        let choices: Vec<_> = (2..=MOST_PAIRS_CONSIDERED).collect();
        choices.get(choices.partition_point(|&pairs| !is_enough(pairs))).copied()
    }
}

/// Gives what one run of these costs. Another tool's result knows only how long its load took.
pub(crate) fn seconds_of<'a>(runs: impl Iterator<Item = &'a CaseResult>, is_interleaved: bool) -> Option<RunSeconds> {
    let of_run =
        |run: &CaseResult| run.seconds.or(run.metric(Metric::Duration).map(|load| RunSeconds { start: 0.0, load }));
    let all: Vec<_> = runs.filter_map(of_run).collect();
    let start = all.iter().map(|run| run.start).reduce(f64::max)?;
    Some(match is_interleaved {
        // Only the first of these runs may have started engines. What each does before its load is part of the load.
        true => {
            let switch = all.iter().map(|run| run.start).fold(start, f64::min);
            RunSeconds { start: 0.0, load: switch + median(&Vec::from_iter(all.iter().map(|run| run.load))) }
        }
        false => RunSeconds { start, load: median(&Vec::from_iter(all.iter().map(|run| run.load))) },
    })
}

#[derive(Clone, Copy)]
pub(crate) struct Design {
    pub pairs: usize,
    pub loads: u32,
}

impl Design {
    /// Gives the cheapest design with at most `most_pairs`, or else the one with the fewest pairs.
    pub fn cheapest(outlooks: &[Outlook], seconds: RunSeconds, risks: Risks, most_pairs: usize) -> Option<Self> {
        let with_loads = |loads: u32| {
            let needed = |outlook: &Outlook| outlook.pairs_needed(loads.into(), risks);
            // One regression decides the verdict, while a pass needs every gate.
            let to_fail = outlooks.iter().filter(|outlook| outlook.expects_regression()).filter_map(needed).min();
            let to_pass = || outlooks.iter().map(needed).try_fold(2, |most, pairs| Some(pairs?.max(most)));
            Some(Self { pairs: to_fail.or_else(to_pass)?, loads })
        };
        let rank = |design: &Self| (design.pairs.max(most_pairs), design.seconds(seconds));
        let designs = (1..=Self::most_loads(seconds)).filter_map(with_loads);
        designs.reduce(|best, next| if rank(&next) < rank(&best) { next } else { best })
    }

    pub fn most_loads(seconds: RunSeconds) -> u32 {
        ((MAX_CHOSEN_LOADS_S / seconds.load) as u32).clamp(1, MAX_CHOSEN_LOADS)
    }

    /// Counts both arms.
    fn seconds(self, run: RunSeconds) -> f64 {
        2.0 * self.pairs as f64 * (run.start + f64::from(self.loads) * run.load)
    }
}

/// Names the cheapest way to decide an inconclusive comparison.
pub(super) fn advice(comparison: &Comparison, judged: &[Judged]) -> String {
    let outlooks: Vec<_> = judged.iter().filter_map(|judged| judged.outlook).collect();
    let (pairs, most_pairs) = (comparison.pairs(), MAX_PAIRS as usize);
    // A capacity search has no keys for repeats, and its result has the time of only one step.
    let is_search = comparison.runs().any(|run| run.metrics.searched().is_some());
    let seconds = seconds_of(comparison.runs(), comparison.is_interleaved).filter(|_| !is_search);
    let (risks, unknown) = (Risks::of(comparison.whole_family()), RunSeconds { start: 0.0, load: f64::INFINITY });
    let design = Design::cheapest(&outlooks, seconds.unwrap_or(unknown), risks, most_pairs);
    let Some(mut design) = design.filter(|design| design.pairs <= most_pairs) else {
        return format!("even {most_pairs} pairs would not decide, so lengthen the load or widen the threshold");
    };
    // Failed requests have no outlook, and the same runs again would bring nothing new.
    let counted = judged.iter().filter(|it| it.outlook.is_none()).filter_map(|it| it.verdict.repeats_needed);
    let has_more_loads = design.loads as usize * pairs > comparison.candidate.runs.len();
    design.pairs = counted.fold(design.pairs.max(pairs + usize::from(!has_more_loads)), usize::max);

    let keys = match design.loads {
        _ if is_search => format!("{} pairs of searches", design.pairs),
        1 => format!("{} pairs (`repeat: {0}`)", design.pairs),
        loads => format!("{} pairs of {loads} loads (`repeat: {0}`, `loads: {loads}`)", design.pairs),
    };
    let cost = seconds.map(|seconds| format!(", which takes about {}", minutes(comparison, design.seconds(seconds))));
    let lacks_noise = judged.iter().any(|it| it.outlook.is_some() && it.verdict.lower_pct.is_none()) && pairs == 1;
    let remark = if lacks_noise {
        "; one pair is enough only with a history or a stated `noise`"
    } else if outlooks.iter().map(|outlook| outlook.loss.abs()).reduce(f64::max) == Some(0.0) {
        "; that is likely to be enough if the arms are equal"
    } else {
        ""
    };
    format!("to decide, run {keys}{}{remark}", cost.unwrap_or_default())
}

fn minutes(comparison: &Comparison, seconds: f64) -> String {
    let held = comparison.runs().filter(|run| run.gpu_seconds.is_some());
    let gpus: Vec<_> = held.filter_map(|run| run.metric(Metric::Gpus)).collect();
    let count = |factor: f64, noun: &str| display::count((factor * seconds / 60.0).ceil() as usize, noun);
    match (gpus.is_empty(), comparison.runs().all(|run| run.seconds.is_some())) {
        (false, true) => count(mean(&gpus), "GPU minute"),
        (false, false) => count(mean(&gpus), "GPU minute") + " of load",
        (true, true) => count(1.0, "minute"),
        (true, false) => count(1.0, "minute") + " of load",
    }
}
