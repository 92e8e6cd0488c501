//! One gate's verdict on the pairs of a comparison.

use std::f64::consts::SQRT_2;

use brixbench_model::{Arms, CaseResult, Metric, MetricVerdict, Outcome, display, samples};

use super::Comparison;
use super::bounds::{Known, NoiseUse, OutlierPair, Risks, Test};
use super::gate::{Gate, describe};
use super::planning::{MOST_PAIRS_CONSIDERED, Outlook};
use super::scale::{Scale, TOLERATED_FAILURES};
use crate::spread::{Spread, mean, median};

/// A stated noise weighs as much as this many further pairs.
const STATED_DEGREES_OF_FREEDOM: usize = 30;
/// Between equal arms, this many failures all fall to the candidate in under 1% of comparisons.
const SURE_FAILURES: f64 = 7.0;

/// This holds a metric's verdict, and what is worth a note about it.
pub(super) struct Judged {
    pub verdict: MetricVerdict,
    pub noise_use: Option<NoiseUse>,
    pub outlier: Option<OutlierRun>,
    /// An inconclusive metric says what further runs would bring.
    pub outlook: Option<Outlook>,
}

pub(super) struct OutlierRun {
    pub pair: OutlierPair,
    pub name: String,
    /// The change is against the median of the run's arm.
    pub change_pct: f64,
}

/// These are one gate's values in both arms.
pub(crate) struct Samples<'a> {
    pub scale: Scale<'a>,
    /// Each sample lists the values of its loads.
    values: Arms<Vec<Vec<f64>>>,
}

impl<'a> Samples<'a> {
    /// The error is the rest of a sentence that begins with the metric's name.
    pub fn of(gate: &'a Gate, runs: Arms<&[CaseResult]>) -> Result<Self, String> {
        let all = || runs.baseline.iter().chain(runs.candidate);
        if !gate.means_the_same_in(all()) {
            return Err("was counted under different goodput limits".into());
        }
        let of_arm = |runs| samples(runs).map(|loads| gate.values(loads)).collect::<Result<Vec<_>, _>>();
        let values = Arms { baseline: of_arm(runs.baseline)?, candidate: of_arm(runs.candidate)? };
        let flat = [values.baseline.concat(), values.candidate.concat()].concat();
        if gate.is_void(&flat) {
            return Err("is 0 in both arms, which cannot pass".into());
        }
        Ok(Self { scale: Scale::of(gate, &flat, mean(&values.baseline.concat()), gate.requests(all())), values })
    }

    fn pairs(&self) -> impl Iterator<Item = (&Vec<f64>, &Vec<f64>)> {
        self.values.baseline.iter().zip(&self.values.candidate)
    }

    fn losses_of(&self, values: &[f64]) -> Vec<f64> {
        values.iter().map(|value| self.scale.loss(*value)).collect()
    }

    /// Gives each pair's loss.
    pub fn losses(&self) -> Vec<f64> {
        self.pairs().map(|(old, new)| mean(&self.losses_of(new)) - mean(&self.losses_of(old))).collect()
    }

    /// Gives the spread of the loss between one load of each arm, within a pair. It is unknown without further loads.
    pub fn load_noise(&self) -> Spread {
        // Loads with the same number have the same seed, whose luck cancels out.
        let paired = Spread::within(self.pairs().map(|(old, new)| {
            Vec::from_iter(old.iter().zip(new).map(|(old, new)| self.scale.loss(*new) - self.scale.loss(*old)))
        }));
        if paired.degrees_of_freedom > 0 {
            return paired;
        }
        let all = self.values.baseline.iter().chain(&self.values.candidate);
        Spread::within(all.map(|loads| self.losses_of(loads))).times(SQRT_2)
    }

    /// Gives the harmonic mean of the loads in a pair, since the noise of a pair falls with their number.
    pub fn loads(&self) -> f64 {
        let inverses: Vec<_> = self.pairs().map(|(old, new)| 1.0 / old.len().min(new.len()) as f64).collect();
        if inverses.is_empty() { 1.0 } else { 1.0 / mean(&inverses) }
    }

    /// A pair varies at least as much as its loads imply.
    fn prior(&self) -> Spread {
        let prior = self.scale.prior;
        Spread { deviation: prior.deviation.max(self.load_noise().deviation / self.loads().sqrt()), ..prior }
    }
}

impl Comparison {
    pub(super) fn test_of(&self, gate: &Gate, samples: &Samples) -> Test {
        let scale = samples.scale;
        let stated = self.stated_noise_pct.map(|percent| Spread {
            deviation: SQRT_2 * scale.noise_factor() * percent / 100.0,
            degrees_of_freedom: STATED_DEGREES_OF_FREEDOM,
        });
        let learned = self.noise.iter().find(|noise| noise.metric == gate.metric).map(Spread::of_pair);
        Test {
            limit: scale.limit,
            family: self.whole_family(),
            looks: self.looks.clone(),
            prior: samples.prior(),
            trusts_prior: scale.is_counted,
            known: stated.map(Known::Stated).or(learned.map(Known::Learned)).filter(|_| scale.is_plain()),
        }
    }

    pub(super) fn judge_gate(&self, gate: &Gate) -> Judged {
        let samples = match Samples::of(gate, self.arms()) {
            Ok(samples) => samples,
            Err(reason) => {
                let verdict = MetricVerdict { reason, ..gate.blank(self.pairs()) };
                return Judged { verdict, noise_use: None, outlier: None, outlook: None };
            }
        };
        let (scale, estimate) = (samples.scale, self.test_of(gate, &samples).decide(&samples.losses()));
        let arms = [&samples.values.baseline, &samples.values.candidate]
            .map(|arm| Vec::from_iter(arm[..estimate.pairs].iter().map(|loads| scale.average(loads))));
        let aside = estimate.outlier.filter(|pair| pair.is_set_aside).map(|pair| pair.position);
        let averages = arms.each_ref().map(|values| {
            let counted = values.iter().enumerate().filter(|(position, _)| Some(*position) != aside);
            scale.average(&counted.map(|(_, value)| *value).collect::<Vec<_>>())
        });
        let mut verdict = scale.verdict(estimate.outcome, estimate.bounds, averages, estimate.pairs);

        let outlook = (estimate.outcome == Outcome::Inconclusive).then(|| Outlook::after(&samples, &estimate));
        let risks = Risks::of(self.whole_family());
        let needed = outlook.and_then(|outlook| outlook.pairs_needed(samples.loads(), risks));
        verdict.repeats_needed = needed.map(|pairs| pairs.max(estimate.pairs + 1));
        verdict.reason = describe(&verdict, || match verdict.repeats_needed {
            _ if estimate.bounds.pessimistic.is_infinite() => super::ONE_PAIR.into(),
            Some(_) => "the runs are too noisy to tell".into(),
            None => format!("{MOST_PAIRS_CONSIDERED} repeats would not tell that from the threshold"),
        });
        self.heed_new_failures(gate, &mut verdict);

        // A run without any failure is no outlier among others, and a change from 0 has no percentage.
        let outlier = estimate.outlier.filter(|_| scale.is_plain()).and_then(|pair| {
            let [old, new] = arms.each_ref().map(|values| values[pair.position] / median(values));
            let (arm, ratio) =
                if old.ln().abs() > new.ln().abs() { (&self.baseline, old) } else { (&self.candidate, new) };
            let name = first_run_of(&arm.runs, pair.position)?.testcase.to_string();
            Some(OutlierRun { pair, name, change_pct: 100.0 * (ratio - 1.0) })
        });
        let outlook = outlook.filter(|_| verdict.outcome == Outcome::Inconclusive);
        Judged { verdict, noise_use: estimate.noise_use, outlier, outlook }
    }

    /// Failures where the baseline has none are counted, since their rate is too small to have useful bounds.
    fn heed_new_failures(&self, gate: &Gate, verdict: &mut MetricVerdict) {
        let counts = |runs: &[CaseResult], count: Metric| -> Option<Vec<f64>> {
            runs.iter().map(|run| gate.count_in(run, count)).collect()
        };
        let failed = self.arms().both(|runs| counts(runs, Metric::Failed));
        let Some((failed, completed)) = failed.zip(counts(&self.candidate.runs, Metric::Completed)) else { return };
        let (new, completed) = (failed.candidate.iter().sum::<f64>(), completed.iter().sum::<f64>());
        let is_new = failed.baseline.iter().all(|count| *count == 0.0) && new > TOLERATED_FAILURES * (new + completed);
        if gate.known != Some(Metric::ErrorRate) || !is_new {
            return;
        }
        let facts = format!(
            "rose: {} of {} failed, and none of the baseline's",
            new,
            display::count((new + completed) as usize, "request")
        );
        if new >= SURE_FAILURES {
            (verdict.outcome, verdict.reason, verdict.repeats_needed) = (Outcome::Regression, facts, None);
        } else if verdict.outcome == Outcome::Pass && failed.candidate.iter().filter(|count| **count > 0.0).count() > 1
        {
            (verdict.outcome, verdict.reason) = (Outcome::Inconclusive, format!("{facts}, which may still be chance"));
            verdict.repeats_needed = Some((SURE_FAILURES / new * self.pairs() as f64).ceil() as usize);
        }
    }
}

/// Gives the first run of the sample at `position`.
fn first_run_of(runs: &[CaseResult], position: usize) -> Option<&CaseResult> {
    samples(runs).nth(position)?.first()
}
