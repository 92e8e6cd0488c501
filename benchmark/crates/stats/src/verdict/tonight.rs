//! Whether tonight's run of a case is worse than its earlier runs. The sample is the night, with all its repeats.

mod metric;

use std::collections::BTreeMap;

use anyhow::Result;
use brixbench_model::{
    Arms, CaseResult, HistoryPlan, LEAST_HISTORY, LeftOut, Outcome, Past, PastNight, Standing, Summary, Verdict,
    display,
};

use self::metric::{Placed, Series};
use super::{Arm, Gate, Likeness, conclusion, explain, warnings};
use crate::history::{self, Night, Nights};
use crate::spread::average;
use crate::validity::fault_of;

#[derive(Clone, Debug)]
pub struct Question {
    pub name: String,
    pub tonight: Arm,
    pub gates: Vec<Gate>,
    /// How many of the latest nights give the level and the noise.
    pub window: usize,
    /// How many gates are judged together with these, these included.
    pub family: usize,
    /// The aspects in which a night may differ from tonight and still count.
    pub announced: Vec<String>,
}

impl Question {
    pub fn of_plan(plan: &HistoryPlan, summary: &Summary) -> Result<Self> {
        let gates = plan.thresholds.iter().map(|threshold| Gate::new(&threshold.metric, threshold.percent, None));
        let runs = history::cases_of(summary.clone()).remove(&plan.case).unwrap_or_default();
        Ok(Self {
            name: plan.name.clone(),
            tonight: Arm { name: plan.case.clone(), runs },
            gates: gates.collect::<Result<_>>()?,
            window: plan.runs,
            family: plan.family,
            announced: plan.differ.clone(),
        })
    }

    /// Takes from the earlier runs all that [`Self::judge`] needs. `tonight` says where tonight's runs were measured.
    pub fn gather(&self, history: &Nights, tonight: &Night, accept: Option<&str>) -> Past {
        let mut past = Past { tonight: tonight.name.clone(), left_out: history.unreadable.clone(), ..Past::default() };
        let (announced, mut firsts, mut accepted) = (&self.announced, Vec::new(), None);
        for night in &history.nights {
            if accept.is_some_and(|name| night.name.is_called(name)) {
                accepted.get_or_insert(past.nights.len());
            }
            let runs = match night.elsewhere_than(tonight, announced) {
                Some(reason) => Err(reason),
                None => night.runs_like(&self.tonight.name, &self.tonight.runs, announced),
            };
            match runs {
                Ok(runs) => {
                    past.nights.push(PastNight { name: night.name.clone(), values: self.values(runs) });
                    firsts.push(&runs[0]);
                }
                Err(reason) => past.left_out.push(LeftOut { run: night.name.run.clone(), reason }),
            }
        }
        past.accepted = accepted.filter(|position| *position < past.nights.len()).unwrap_or(0);
        past.notes.extend(accept.map(|name| match accepted {
            Some(position) if position == past.accepted => format!("the level from {name} on is accepted as normal"),
            Some(_) => format!("the accepted run {name} does not count, nor any after it, so nothing is accepted"),
            None => format!("the accepted run {name} is not among the earlier runs, so nothing is accepted"),
        }));
        let witness = leading(&self.place(&past)).map(|placed| placed.last_good);
        past.witness = witness.map(|position| (position, firsts[position].clone()));
        past
    }

    pub fn judge(&self, past: &Past) -> Verdict {
        let Arm { name: case, runs } = &self.tonight;
        let placed = self.place(past);
        let regressed = leading(&placed).filter(|placed| placed.verdict.outcome == Outcome::Regression);
        let name_of = |position: usize| past.nights.get(position).map_or(&past.tonight, |night| &night.name).clone();
        let standing = Standing {
            runs: past.nights.len(),
            left_out: past.left_out.clone(),
            tonight: past.tonight.clone(),
            last_good: regressed.map(|placed| name_of(placed.last_good)),
            first_bad: regressed.map(|placed| name_of(placed.first_bad)),
        };
        let notes = notes(past, &placed, &standing);
        let metrics: Vec<_> = placed.into_iter().map(|placed| placed.verdict).collect();
        let (outcome, reason) = self.obstacle(past).unwrap_or_else(|| conclusion(&metrics));
        let witness = past.witness.as_ref().filter(|_| !metrics.is_empty());
        let arms = witness.map(|(_, witness)| Arms { baseline: std::slice::from_ref(witness), candidate: &runs[..1] });
        let differences = arms.map(|arms| Likeness::of(arms, &self.announced).differences);
        let differences = differences.unwrap_or_default();
        Verdict {
            name: self.name.clone(),
            baseline: witness.map_or("its history".into(), |(position, _)| name_of(*position).run),
            candidate: case.clone(),
            outcome,
            reason,
            simulated: runs.iter().any(|run| run.simulated),
            pairs: usize::from(witness.is_some()),
            history: Some(standing),
            needs_another_pair: false,
            // One pair of nights differs by noise alone, so only a change that stands out is explained.
            explanation: arms
                .filter(|_| metrics.iter().any(|metric| metric.has_moved()))
                .map(|arms| explain::explain(arms, &metrics, &differences)),
            metrics,
            differences,
            notes,
            warnings: warnings::of_arm(&self.tonight),
        }
    }

    /// Why no metric can be judged.
    fn obstacle(&self, past: &Past) -> Option<(Outcome, String)> {
        let Arm { name, runs } = &self.tonight;
        if runs.is_empty() {
            return Some((Outcome::Invalid, format!("there is no run of {name}")));
        }
        if let Some((run, fault)) = runs.iter().find_map(|run| Some((&run.testcase, fault_of(run)?))) {
            return Some((Outcome::Invalid, format!("the run {run} is not valid: {fault}")));
        }
        let count = past.nights.len();
        (count < LEAST_HISTORY).then(|| {
            let (has, more) = (display::count(count, "comparable earlier run"), LEAST_HISTORY - count);
            (Outcome::Inconclusive, format!("it has {has} and needs {LEAST_HISTORY}, so {more} more"))
        })
    }

    /// One night's value of each metric that it has.
    fn values(&self, runs: &[CaseResult]) -> BTreeMap<String, f64> {
        let usable = self.gates.iter().filter(|gate| gate.means_the_same_in(runs.iter().chain(&self.tonight.runs)));
        usable.filter_map(|gate| Some((gate.metric.clone(), average(&gate.values(runs).ok()?)))).collect()
    }

    fn place(&self, past: &Past) -> Vec<Placed> {
        if self.obstacle(past).is_some() {
            return Vec::new();
        }
        let family = self.family.max(self.gates.len());
        let of_gate = |gate: &Gate| Series::of(gate, past, self.window, family).place(&self.tonight.runs);
        self.gates.iter().map(of_gate).collect()
    }
}

/// The metric with the gravest outcome, and of those the one whose trouble began first.
fn leading(placed: &[Placed]) -> Option<&Placed> {
    placed.iter().min_by_key(|placed| (std::cmp::Reverse(placed.verdict.outcome), placed.first_bad))
}

fn notes(past: &Past, placed: &[Placed], standing: &Standing) -> Vec<String> {
    let mut notes = past.notes.clone();
    if let (Some(good), Some(bad)) = (&standing.last_good, &standing.first_bad) {
        notes.push(format!(
            "the last run at the old level was {good}, and the new level began with {bad}. The regression stands until it is \
             mended, or accepted with `accept: {0}` under `History` (or `--accept {0}`)",
            bad.run
        ));
    }
    if let Some((position, _)) = &past.witness {
        notes.push(format!("the differences and the explanation are against the run {}", past.nights[*position].name));
    }
    let mut odd: Vec<_> = placed.iter().flat_map(|placed| &placed.odd).collect();
    odd.sort_unstable();
    odd.dedup();
    if !odd.is_empty() {
        let names: Vec<_> = odd.into_iter().map(|&position| &past.nights[position].name.run).collect();
        notes.push(format!("left out as outliers, far from the runs around them: {}", display::some_of(&names)));
    }
    let mut by_reason = Vec::<(&str, Vec<&str>)>::new();
    for LeftOut { run, reason } in past.left_out.iter().rev() {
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
