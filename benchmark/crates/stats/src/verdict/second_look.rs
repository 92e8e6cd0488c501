//! Another look at two arms that their own run has compared. It must not find the pass that the plan could not.

use std::path::Path;

use anyhow::Result;
use brixbench_model::{MetricVerdict, Outcome, Verdict};
use brixbench_store::RunFolder;

use super::{Arm, Comparison, conclude, planned};

/// This is what a run knows of two of its cases. It is empty where the run never compared them.
#[derive(Default)]
pub(super) struct FirstLook {
    /// A run may have verdicts without a plan.
    planned: Option<Comparison>,
    pub undecided: Vec<MetricVerdict>,
}

impl FirstLook {
    pub fn of(run: &Path, baseline: &str, candidate: &str) -> Result<Self> {
        let run = RunFolder::open(run)?;
        let plans = run.metadata.comparisons.iter();
        let plans = plans.filter(|plan| plan.baseline == baseline && plan.candidates.iter().any(|it| it == candidate));
        let looks = plans.map(|plan| planned::last_look(plan, candidate, &run.summary.results));
        let looks = looks.collect::<Result<Vec<_>>>()?;
        let mut verdicts =
            if looks.is_empty() { run.verdicts()? } else { looks.iter().map(Comparison::judge).collect() };
        verdicts.retain(|verdict| verdict.baseline == baseline && verdict.candidate == candidate);
        let metrics = verdicts.into_iter().flat_map(|verdict| verdict.metrics);
        Ok(Self {
            planned: looks.into_iter().max_by_key(|look| look.baseline.runs.len()),
            undecided: metrics.filter(|metric| metric.outcome == Outcome::Inconclusive).collect(),
        })
    }

    /// Where all the plan's runs were named, they are judged as they were gathered: pair by pair, among its family.
    /// Returns whether that was so.
    pub fn apply_plan(&self, comparison: &mut Comparison) -> bool {
        let holds = |named: &Arm, planned: &Arm| planned.runs.iter().all(|run| named.runs.contains(run));
        let Some(planned) = &self.planned else { return false };
        if !holds(&comparison.baseline, &planned.baseline) || !holds(&comparison.candidate, &planned.candidate) {
            return false;
        }
        comparison.baseline.runs.clone_from(&planned.baseline.runs);
        comparison.candidate.runs.clone_from(&planned.candidate.runs);
        comparison.announced.extend_from_slice(&planned.announced);
        (comparison.family, comparison.looks) = (planned.family, planned.looks.clone());
        comparison.is_interleaved = planned.is_interleaved;
        comparison.stated_noise_pct = comparison.stated_noise_pct.or(planned.stated_noise_pct);
        if comparison.noise.is_empty() {
            comparison.noise.clone_from(&planned.noise);
        }
        true
    }

    /// Picking some of the runs settles nothing. Only a looser threshold asks another question.
    pub fn keep_undecided(&self, verdict: &mut Verdict) {
        for first in &self.undecided {
            let passed = |metric: &&mut MetricVerdict| metric.metric == first.metric && metric.outcome == Outcome::Pass;
            // One pair was inconclusive for lack of a noise, and not for what it showed.
            let Some(metric) = verdict.metrics.iter_mut().find(passed).filter(|_| first.lower_pct.is_some()) else {
                continue;
            };
            let (name, threshold) = (&first.metric, first.threshold_pct);
            verdict
                .notes
                .push(format!("the run's own comparison left {name} inconclusive at {}", first.amount(threshold)));
            if metric.threshold_pct <= threshold || metric.in_points {
                *metric = first.clone();
                conclude(verdict);
            }
        }
    }
}
