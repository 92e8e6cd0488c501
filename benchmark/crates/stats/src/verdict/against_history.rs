//! Whether the current run of a case is worse than its earlier runs. The sample is the run, with all its repeats.

use std::collections::BTreeMap;

use anyhow::Result;
use brixbench_model::{
    Accepted, Arms, CaseHistory, CaseResult, EarlierRun, HistoryPlan, LEAST_HISTORY, LeftOut, MetricVerdict, Outcome,
    Standing, Summary, Verdict, display,
};

use super::defaults::{Fitted, for_kinds, with_substitutes};
use super::{Arm, Gate, Likeness, conclude, distortions, explain, warnings};
use crate::history::{self, Baseline, Levels, Mainline, Placed, Run, Runs, Series, Sideline};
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
        let gates = for_kinds(&Gate::of_thresholds(&plan.thresholds)?, &Vec::from_iter(&runs));
        Ok(Self {
            name: plan.name.clone(),
            current: Arm { name: plan.case.clone(), runs },
            window: plan.runs,
            family: (plan.family + gates.len()).saturating_sub(plan.thresholds.len()),
            gates,
            announced: plan.differ.clone(),
        })
    }

    /// Takes from the earlier runs all that [`Self::judge`] needs. `current` says where the current run was measured.
    pub fn gather(&self, earlier: &Runs, current: &Run, accept: Option<&Accepted>) -> CaseHistory {
        let mut history = CaseHistory {
            current: current.name.clone(),
            left_out: earlier.unreadable.clone(),
            ..CaseHistory::default()
        };
        let (Arm { name: case, runs: own }, announced) = (&self.current, &self.announced);
        let mainline = Mainline::of(current, &earlier.runs, announced);
        // Since the accepted run, `unlike` ones would have counted, had they measured the same as the current one.
        let (mut counted, mut unlike, mut accepted) = (Vec::new(), Vec::new(), None);
        for run in &earlier.runs {
            let sideline = mainline.excludes(run);
            // The pull request that brought an accepted commit may have run long before it was merged.
            if accepted.is_none() && sideline.is_none() && accept.is_some_and(|accept| accept.covers(&run.name)) {
                (accepted, unlike) = (Some(counted.len()), Vec::new());
            }
            let results = match sideline {
                Some(trial @ (Sideline::Edited | Sideline::PullRequest)) => Err(trial.to_string()),
                branch => run.valid_runs(case, own).and_then(|results| {
                    let elsewhere = branch.map(|it| it.to_string()).or_else(|| run.elsewhere_than(current, announced));
                    let reason = elsewhere.or_else(|| Likeness::of_first(results, own, announced).why_left_out());
                    unlike.extend(reason.clone());
                    // A slow night would lower the bar for all later ones.
                    let trouble =
                        || distortions::excess_trouble(results, own).map(|_| "it had trouble on a GPU".into());
                    reason.or_else(trouble).map_or(Ok(results), Err)
                }),
            };
            match results {
                Ok(results) => counted.push((run, results)),
                Err(reason) => history.left_out.push(LeftOut { run: run.name.run.clone(), reason }),
            }
        }
        if accepted.is_none() && accept.is_some_and(|accept| accept.covers(&current.name)) {
            (accepted, unlike) = (Some(counted.len()), Vec::new());
        }
        history.accepted = accepted.unwrap_or(0);
        history.notes.extend(accept.map(|Accepted { name, .. }| match accepted {
            Some(_) => format!("the level from {name} on is accepted as normal"),
            None => format!(
                "{name} is neither a run that counts nor a commit that one contains, so nothing is accepted; a shallow \
                 clone cannot tell what a commit contains"
            ),
        }));

        let is_short = counted.len() < LEAST_HISTORY && counted.len() + unlike.len() >= LEAST_HISTORY;
        let cut_short = unlike.last().filter(|_| is_short).map(|reason| {
            format!("{} no longer count, the latest since {reason}", display::count(unlike.len(), "earlier run"))
        });
        // Otherwise a few more runs would make a new history, with whatever the first of them brought as its level.
        let began_lost = counted.first().filter(|(first, _)| {
            let is_marked = first.metadata().is_some_and(|metadata| metadata.lost_histories.contains(case));
            is_marked && !accept.is_some_and(|accept| counted.iter().any(|(run, _)| accept.covers(&run.name)))
        });
        let began_lost =
            began_lost.map(|(first, _)| format!("it begins with {}, which had lost its own", first.name.run));
        history.lost = earlier.missing.clone().or(cut_short).or(began_lost);

        let earlier_run = |(run, results): &(&Run, &[CaseResult])| EarlierRun {
            name: run.name.clone(),
            values: self.values(results),
        };
        history.runs = counted.iter().map(earlier_run).collect();
        let last_good = leading(&self.place(&history).0).map(|placed| placed.last_good);
        history.reference_run = last_good.map(|position| (position, counted[position].1[0].clone()));
        history
    }

    pub fn judge(&self, history: &CaseHistory) -> Verdict {
        let Arm { name: case, runs } = &self.current;
        let (placed, on_gates) = self.place(history);
        let regressed = leading(&placed).filter(|placed| placed.verdict.outcome == Outcome::Regression);
        let name_of = |position: usize| history.runs.get(position).map_or(&history.current, |run| &run.name).clone();
        let standing = Standing {
            runs: history.runs.len(),
            left_out: history.left_out.clone(),
            current: history.current.clone(),
            last_good: regressed.map(|placed| name_of(placed.last_good)),
            first_bad: regressed.map(|placed| name_of(placed.first_bad)),
            is_lost: history.lost.is_some(),
        };
        let notes = [on_gates, notes(history, &placed, &standing)].concat();
        let metrics: Vec<_> = placed.into_iter().map(|placed| placed.verdict).collect();
        let reference = history.reference_run.as_ref().filter(|_| !metrics.is_empty());
        let arms = reference.map(|(_, run)| Arms { baseline: std::slice::from_ref(run), candidate: &runs[..1] });
        let differences = arms.map(|arms| Likeness::of(arms, &self.announced).differences);
        let differences = differences.unwrap_or_default();
        let mut verdict = Verdict {
            name: self.name.clone(),
            baseline: reference.map_or("its history".into(), |(position, _)| name_of(*position).run),
            candidate: case.clone(),
            outcome: Outcome::Invalid,
            reason: String::new(),
            advice: None,
            simulated: runs.iter().any(|run| run.simulated),
            pairs: usize::from(reference.is_some()),
            history: Some(standing),
            needs_another_pair: false,
            // One pair of runs differs by noise alone, so only a change that stands out is explained.
            explanation: arms
                .filter(|_| metrics.iter().any(|metric| metric.has_moved()))
                .map(|arms| explain::explain(arms, &metrics, &differences, |_| false)),
            metrics,
            differences,
            notes,
            warnings: warnings::of_arm(&self.current),
        };
        match self.obstacle(history) {
            Some(obstacle) => (verdict.outcome, verdict.reason) = obstacle,
            None => conclude(&mut verdict),
        }
        if let Some(reason) = arms.and_then(|arms| distortions::doubt(&verdict, arms)) {
            (verdict.outcome, verdict.reason, verdict.explanation) = (Outcome::Invalid, reason, None);
        }
        verdict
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
        if let Some(cause) = &history.lost {
            let first = history.runs.first().map_or(&history.current, |run| &run.name);
            let remedy = format!("announce a difference with `differ`, or begin anew with `accept: {}`", first.run);
            return Some((Outcome::Inconclusive, format!("its history is lost: {cause}; mend that, {remedy}")));
        }
        let count = history.runs.len();
        let reason = match count {
            ..LEAST_HISTORY => {
                let (has, more) = (display::count(count, "comparable earlier run"), LEAST_HISTORY - count);
                format!("it has {has} and needs {LEAST_HISTORY}, so {more} more")
            }
            _ if history.accepted >= count => "it is the first run at the accepted level".into(),
            _ => return None,
        };
        Some((Outcome::Inconclusive, reason))
    }

    /// Gives one run's value of each metric that it has.
    fn values(&self, runs: &[CaseResult]) -> BTreeMap<String, f64> {
        let gates = with_substitutes(&self.gates).into_iter();
        let usable = gates.filter(|gate| gate.means_the_same_in(runs.iter().chain(&self.current.runs)));
        usable.filter_map(|gate| Some((gate.metric.clone(), average(&gate.values(runs).ok()?)))).collect()
    }

    /// Positions are among the earlier runs, and the one after the last is the current run. Also gives notes on the gates.
    fn place(&self, history: &CaseHistory) -> (Vec<Placed>, Vec<String>) {
        if self.obstacle(history).is_some() {
            return Default::default();
        }
        // Runs of an earlier release may lack a percentile, and still count for the rest.
        let is_on_record = |gate: &Gate| {
            history.runs.iter().filter(|run| run.values.contains_key(&gate.metric)).count() >= LEAST_HISTORY
        };
        let Fitted { gates, notes } = Fitted::to(&Vec::from_iter(&self.current.runs), &self.gates, is_on_record);
        let of_gate =
            |gate: &Gate| Some(self.place_gate(gate, history)).filter(|placed| gate.has_a_say(&placed.verdict));
        (gates.iter().filter_map(of_gate).collect(), notes)
    }

    fn place_gate(&self, gate: &Gate, history: &CaseHistory) -> Placed {
        let (runs, current) = (history.runs.iter().enumerate(), history.runs.len());
        let known = runs.filter_map(|(position, run)| Some((position, *run.values.get(&gate.metric)?)));
        let (mut positions, mut values): (Vec<_>, Vec<_>) = known.unzip();
        let unplaced = |outcome: Outcome, reason: String| Placed {
            verdict: MetricVerdict { outcome, reason, ..gate.blank(1) },
            last_good: current - 1,
            first_bad: current,
            outliers: Vec::new(),
        };
        let value = match gate.values(&self.current.runs) {
            Ok(values) => average(&values),
            Err(reason) => return unplaced(Outcome::Invalid, reason),
        };
        if values.len() < LEAST_HISTORY {
            let runs = display::count(values.len(), "earlier run");
            return unplaced(Outcome::Inconclusive, format!("has a value in {runs}, and needs {LEAST_HISTORY}"));
        }
        let accepted = positions.partition_point(|position| *position < history.accepted).min(values.len() - 1);
        positions.push(current);
        values.push(value);
        if gate.is_void(&values) {
            return unplaced(Outcome::Invalid, "is 0 in every run, which cannot pass".into());
        }
        let series = Series::of(gate, &values, gate.requests(&self.current.runs));
        let baseline = Baseline { accepted, window: self.window, family: self.family.max(self.gates.len()) };
        let Placed { verdict, last_good, first_bad, outliers } = series.place(&Levels::of(&series.losses), baseline);
        let outliers = outliers.into_iter().map(|index| positions[index]).collect();
        Placed { verdict, last_good: positions[last_good], first_bad: positions[first_bad], outliers }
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
