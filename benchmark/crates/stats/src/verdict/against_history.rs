//! Whether the current run of a case is worse than its earlier runs. The sample is the run, with all its repeats.

mod metric;

use std::collections::BTreeMap;

use anyhow::Result;
use brixbench_model::{
    Arms, CaseHistory, CaseResult, EarlierRun, HistoryPlan, LEAST_HISTORY, LeftOut, Outcome, Standing, Summary,
    Verdict, display,
};

use self::metric::{Placed, Series};
use super::{Arm, Gate, Likeness, conclusion, explain, warnings};
use crate::history::{self, Run, Runs};
use crate::spread::average;
use crate::validity::fault_of;

#[derive(Clone, Debug)]
pub struct Question {
    pub name: String,
    pub current: Arm,
    pub gates: Vec<Gate>,
    /// This many of the latest runs give the level and the noise.
    pub window: usize,
    /// This many gates are judged together, these included.
    pub family: usize,
    /// An earlier run may differ from the current one in these aspects and still count.
    pub announced: Vec<String>,
}

impl Question {
    pub fn of_plan(plan: &HistoryPlan, summary: &Summary) -> Result<Self> {
        let runs = history::cases_of(summary.clone()).remove(&plan.case).unwrap_or_default();
        Ok(Self {
            name: plan.name.clone(),
            current: Arm { name: plan.case.clone(), runs },
            gates: Gate::of_thresholds(&plan.thresholds)?,
            window: plan.runs,
            family: plan.family,
            announced: plan.differ.clone(),
        })
    }

    /// Takes from the earlier runs all that [`Self::judge`] needs. `current` says where the current run was measured.
    pub fn gather(&self, earlier: &Runs, current: &Run, accept: Option<&str>) -> CaseHistory {
        let mut history = CaseHistory {
            current: current.name.clone(),
            left_out: earlier.unreadable.clone(),
            ..CaseHistory::default()
        };
        let (announced, mut firsts, mut accepted) = (&self.announced, Vec::new(), None);
        for run in &earlier.runs {
            if accept.is_some_and(|name| run.name.is_called(name)) {
                accepted.get_or_insert(history.runs.len());
            }
            let results = match run.elsewhere_than(current, announced) {
                Some(reason) => Err(reason),
                None => run.runs_like(&self.current.name, &self.current.runs, announced),
            };
            match results {
                Ok(results) => {
                    history.runs.push(EarlierRun { name: run.name.clone(), values: self.values(results) });
                    firsts.push(&results[0]);
                }
                Err(reason) => history.left_out.push(LeftOut { run: run.name.run.clone(), reason }),
            }
        }
        history.accepted = accepted.filter(|position| *position < history.runs.len()).unwrap_or(0);
        history.notes.extend(accept.map(|name| match accepted {
            Some(position) if position == history.accepted => format!("the level from {name} on is accepted as normal"),
            Some(_) => format!("the accepted run {name} does not count, nor any after it, so nothing is accepted"),
            None => format!("the accepted run {name} is not among the earlier runs, so nothing is accepted"),
        }));
        let last_good = leading(&self.place(&history)).map(|placed| placed.last_good);
        history.reference_run = last_good.map(|position| (position, firsts[position].clone()));
        history
    }

    pub fn judge(&self, history: &CaseHistory) -> Verdict {
        let Arm { name: case, runs } = &self.current;
        let placed = self.place(history);
        let regressed = leading(&placed).filter(|placed| placed.verdict.outcome == Outcome::Regression);
        let name_of = |position: usize| history.runs.get(position).map_or(&history.current, |run| &run.name).clone();
        let standing = Standing {
            runs: history.runs.len(),
            left_out: history.left_out.clone(),
            current: history.current.clone(),
            last_good: regressed.map(|placed| name_of(placed.last_good)),
            first_bad: regressed.map(|placed| name_of(placed.first_bad)),
        };
        let notes = notes(history, &placed, &standing);
        let metrics: Vec<_> = placed.into_iter().map(|placed| placed.verdict).collect();
        let (outcome, reason) = self.obstacle(history).unwrap_or_else(|| conclusion(&metrics));
        let reference = history.reference_run.as_ref().filter(|_| !metrics.is_empty());
        let arms = reference.map(|(_, run)| Arms { baseline: std::slice::from_ref(run), candidate: &runs[..1] });
        let differences = arms.map(|arms| Likeness::of(arms, &self.announced).differences);
        let differences = differences.unwrap_or_default();
        Verdict {
            name: self.name.clone(),
            baseline: reference.map_or("its history".into(), |(position, _)| name_of(*position).run),
            candidate: case.clone(),
            outcome,
            reason,
            simulated: runs.iter().any(|run| run.simulated),
            pairs: usize::from(reference.is_some()),
            history: Some(standing),
            needs_another_pair: false,
            // One pair of runs differs by noise alone, so only a change that stands out is explained.
            explanation: arms
                .filter(|_| metrics.iter().any(|metric| metric.has_moved()))
                .map(|arms| explain::explain(arms, &metrics, &differences)),
            metrics,
            differences,
            notes,
            warnings: warnings::of_arm(&self.current),
        }
    }

    /// Says why no metric can be judged.
    fn obstacle(&self, history: &CaseHistory) -> Option<(Outcome, String)> {
        let Arm { name, runs } = &self.current;
        if runs.is_empty() {
            return Some((Outcome::Invalid, format!("there is no run of {name}")));
        }
        if let Some((run, fault)) = runs.iter().find_map(|run| Some((&run.testcase, fault_of(run)?))) {
            return Some((Outcome::Invalid, format!("the run {run} is not valid: {fault}")));
        }
        let count = history.runs.len();
        (count < LEAST_HISTORY).then(|| {
            let (has, more) = (display::count(count, "comparable earlier run"), LEAST_HISTORY - count);
            (Outcome::Inconclusive, format!("it has {has} and needs {LEAST_HISTORY}, so {more} more"))
        })
    }

    /// Gives one run's value of each metric that it has.
    fn values(&self, runs: &[CaseResult]) -> BTreeMap<String, f64> {
        let usable = self.gates.iter().filter(|gate| gate.means_the_same_in(runs.iter().chain(&self.current.runs)));
        usable.filter_map(|gate| Some((gate.metric.clone(), average(&gate.values(runs).ok()?)))).collect()
    }

    fn place(&self, history: &CaseHistory) -> Vec<Placed> {
        if self.obstacle(history).is_some() {
            return Vec::new();
        }
        let family = self.family.max(self.gates.len());
        let of_gate = |gate: &Gate| Series::of(gate, history, self.window, family).place(&self.current.runs);
        self.gates.iter().map(of_gate).collect()
    }
}

/// Picks the metric with the gravest outcome, and of those the one whose trouble began first.
fn leading(placed: &[Placed]) -> Option<&Placed> {
    placed.iter().min_by_key(|placed| (std::cmp::Reverse(placed.verdict.outcome), placed.first_bad))
}

fn notes(history: &CaseHistory, placed: &[Placed], standing: &Standing) -> Vec<String> {
    let mut notes = history.notes.clone();
    if let (Some(good), Some(bad)) = (&standing.last_good, &standing.first_bad) {
        notes.push(format!(
            "the last run at the old level was {good}, and the new level began with {bad}. The regression stands until it is \
             mended, or accepted with `accept: {0}` under `History` (or `--accept {0}`)",
            bad.run
        ));
    }
    if let Some((position, _)) = &history.reference_run {
        notes.push(format!("the differences and the explanation are against the run {}", history.runs[*position].name));
    }
    let mut outliers: Vec<_> = placed.iter().flat_map(|placed| &placed.outliers).collect();
    outliers.sort_unstable();
    outliers.dedup();
    if !outliers.is_empty() {
        let names: Vec<_> = outliers.into_iter().map(|&position| &history.runs[position].name.run).collect();
        notes.push(format!("left out as outliers, far from the runs around them: {}", display::some_of(&names)));
    }
    let mut by_reason = Vec::<(&str, Vec<&str>)>::new();
    for LeftOut { run, reason } in history.left_out.iter().rev() {
        match by_reason.iter_mut().find(|(known, _)| known == reason) {
            Some((_, runs)) => runs.push(run),
            None => by_reason.push((reason, vec![run])),
        }
    }
    const MOST_REASONS: usize = 5;
    let others: usize = by_reason.iter().skip(MOST_REASONS).map(|(_, runs)| runs.len()).sum();
    let named = by_reason.iter().take(MOST_REASONS);
    notes.extend(named.map(|(reason, runs)| format!("left out, since {reason}: {}", display::some_of(runs))));
    notes.extend((others > 0).then(|| format!("{others} more were left out; comparison.json lists them all")));
    notes
}
