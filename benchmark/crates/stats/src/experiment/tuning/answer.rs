//! A study's entry in `tune.json`.

use anyhow::Result;
use brixbench_model::{
    DEFAULT_THRESHOLD_PCT, Effect, EffectLevel, GoalChange, Metric, MetricVerdict, Outcome, Ranked, Study, StudyAxis,
    StudyOutcome, StudyPoint, Verdict, default_thresholds, display, drill_thresholds, in_words,
};

use super::Progress;
use super::confirmation::{Confirmation, Standing};
use super::sample::{Sample, offset};
use crate::spread::mean;
use crate::verdict::{Arm, Comparison, Gate, is_past_threshold};

const MOST_NAMED_LOSSES: usize = 4;

pub fn of(progress: &Progress) -> Result<Study> {
    let (Progress { plan, search, spending, .. }, confirmations) = (progress, progress.confirmations());
    let last = confirmations.last().filter(|_| !progress.has_given_up());
    let confirmed = last.filter(|it| matches!(it.standing(), Standing::Better | Standing::OnlyFit));

    let baseline_fits = (search.meets_slo(plan.baseline) && !progress.has_given_up())
        || last.is_some_and(|it| it.arms[0].iter().any(Sample::meets_slo));
    let (outcome, winner) = match confirmed {
        Some(confirmation) => (StudyOutcome::Confirmed, Some(confirmation.candidate)),
        None if baseline_fits => (StudyOutcome::KeepBaseline, Some(plan.baseline)),
        None => (StudyOutcome::NoWinner, None),
    };
    let verdict = last.filter(|it| !it.losses().is_empty()).map(|it| judge(progress, it)).transpose()?;
    let change = last.and_then(|it| change(progress, it));
    let headline = match (confirmed, winner) {
        (Some(confirmation), _) => praise(progress, confirmation, change, verdict.as_ref()),
        (None, Some(_)) => match last.filter(|it| it.standing() == Standing::Open) {
            Some(open) => format!(
                "Keep what you have for now: {} may be better, but the study could not confirm it",
                plan.describe(open.candidate)
            ),
            None => format!("Keep what you have: no point was shown to beat {}", plan.describe(plan.baseline)),
        },
        (None, None) => failure(progress),
    };
    Ok(Study {
        name: plan.name.clone(),
        goal: plan.goal.clone(),
        outcome,
        headline,
        notes: notes(progress, &confirmations, confirmed, change),
        baseline: plan.values(plan.baseline),
        winner: winner.map(|point| plan.values(point)),
        winner_case: winner.map(|point| plan.points[point].case.clone()),
        confirmed: confirmed.is_some(),
        change,
        runs: spending.runs,
        gpu_hours: spending.gpu_seconds / 3600.0,
        seconds: spending.seconds,
        ranking: ranking(progress),
        effects: winner.map(|point| effects(progress, point)).unwrap_or_default(),
        verdict,
    })
}

fn percent(goal: &Gate, loss: f64) -> f64 {
    100.0 * (goal.value_of(loss) - 1.0)
}

/// Gives the changes that two losses stand for, the lower one first.
fn percent_range(goal: &Gate, losses: [f64; 2]) -> (f64, f64) {
    let [a, b] = losses.map(|loss| percent(goal, loss));
    (a.min(b), a.max(b))
}

fn change(Progress { goal, .. }: &Progress, confirmation: &Confirmation) -> Option<GoalChange> {
    let ([loss, lower, upper], pairs) = (confirmation.bounds()?, confirmation.losses().len());
    let level = |samples: &Vec<Sample>| {
        goal.value_of(mean(&Vec::from_iter(samples.iter().filter_map(Sample::loss).take(pairs)))) - offset(goal)
    };
    let ([baseline, candidate], (lower_pct, upper_pct)) =
        (confirmation.arms.each_ref().map(level), percent_range(goal, [lower, upper]));
    Some(GoalChange { pairs, baseline, candidate, change_pct: percent(goal, loss), lower_pct, upper_pct })
}

/// Applies the default gate to the pairs. The arms are meant to differ in whatever the matrix sets.
fn judge(Progress { plan, .. }: &Progress, confirmation: &Confirmation) -> Result<Verdict> {
    let [baseline, candidate] = confirmation.arms.each_ref().map(|samples| Arm {
        name: samples.first().map(|sample| plan.points[sample.point].case.clone()).unwrap_or_default(),
        runs: samples.iter().take(confirmation.pairs()).map(|sample| sample.result().clone()).collect(),
    });
    let have = |metric: Metric| baseline.runs.iter().chain(&candidate.runs).all(|run| run.metrics.has(metric));
    let thresholds = if have(Metric::RequestsLost) { drill_thresholds } else { default_thresholds };
    let mut gates = Gate::of_thresholds(&thresholds(&[], DEFAULT_THRESHOLD_PCT))?;
    if have(Metric::ProbeAccuracy) {
        gates.push(Gate::new(&Metric::ProbeAccuracy.to_string(), DEFAULT_THRESHOLD_PCT, None)?);
    }
    let announced = ["workload", "hardware", "lengths"].map(Into::into).into();
    Ok(Comparison { announced, ..Comparison::new(&plan.name, baseline, candidate, gates) }.judge())
}

fn praise(
    progress: &Progress,
    confirmation: &Confirmation,
    change: Option<GoalChange>,
    verdict: Option<&Verdict>,
) -> String {
    let (winner, goal) = (progress.plan.describe(confirmation.candidate), in_words(&progress.plan.goal));
    let direction = |percent: f64| if percent < 0.0 { "lower" } else { "higher" };
    let gain = match change.filter(|_| confirmation.standing() == Standing::Better) {
        Some(GoalChange { change_pct, .. }) => {
            let within = if progress.plan.has_slo { " within the SLO" } else { "" };
            format!("its {goal} is {}% {}{within}", display::size(change_pct), direction(change_pct))
        }
        None if confirmation.baseline_has_crashed() => "it works, and the baseline fails".into(),
        None => "it meets the SLO, and the baseline does not".into(),
    };
    // A few pairs seldom prove a loss in a tail, so an estimate past its threshold is enough to name it.
    let is_worse = |it: &&MetricVerdict| {
        let is_past = it.change_pct.is_some_and(|change| is_past_threshold(change, it.direction, it.threshold_pct));
        it.metric != progress.plan.goal
            && (it.outcome == Outcome::Regression || (it.outcome == Outcome::Inconclusive && is_past))
    };
    let mut worse: Vec<_> = verdict.iter().flat_map(|verdict| &verdict.metrics).filter(is_worse).collect();
    // Errors and wrong answers come before tails, and tails before medians.
    let is_tail = |it: &MetricVerdict| Metric::of_key(&it.metric).is_ok_and(Metric::is_tail);
    worse.sort_by_key(|it| (!it.unit.is_empty(), !is_tail(it)));
    let loss = |it: &&MetricVerdict| {
        let size = it.change_pct.map(|change| format!("{} ", it.amount(display::size(change)))).unwrap_or_default();
        format!("{} is {size}{}", in_words(&it.metric), direction(it.change_pct.unwrap_or(1.0)))
    };
    let mut clauses: Vec<_> = worse.iter().take(MOST_NAMED_LOSSES).map(loss).collect();
    match worse.len() - clauses.len() {
        0 => {}
        1 => clauses.push("1 more metric is worse".into()),
        more => clauses.push(format!("{more} more metrics are worse")),
    }
    let price = match &clauses[..] {
        [] => String::new(),
        [only] => format!(", but {only}"),
        [others @ .., last] => format!(", but {} and {last}", others.join(", ")),
    };
    format!("Run {winner}: {gain}{price}")
}

fn failure(progress: &Progress) -> String {
    let Progress { plan, search, .. } = progress;
    let error = search.samples.last().and_then(Sample::error).and_then(|error| error.lines().next());
    match error {
        _ if search.samples.iter().any(Sample::lacks_the_goal) => format!("No answer: the runs have no {}", plan.goal),
        Some(error) if progress.has_given_up() => {
            format!("No answer: one point after another failed, the last with: {error}")
        }
        _ if search.samples.is_empty() => format!("No answer: a budget of {} is not enough for one run", plan.budget),
        _ if search.candidates().is_empty() => "No answer: no point that was tried works and meets the SLO".into(),
        _ => "No answer: the baseline fails or misses the SLO, and no other point was confirmed to meet it".into(),
    }
}

fn notes(
    progress: &Progress,
    confirmations: &[Confirmation],
    confirmed: Option<&Confirmation>,
    change: Option<GoalChange>,
) -> Vec<String> {
    let (Progress { plan, spending, .. }, mut notes) = (progress, Vec::new());
    for confirmation in confirmations {
        let point = plan.describe(confirmation.candidate);
        notes.push(match (confirmation.standing(), change) {
            (Standing::Unfit, _) => {
                format!("{point} led the search, and then failed or missed the SLO in its fresh runs.")
            }
            (standing, Some(GoalChange { pairs, change_pct, lower_pct, upper_pct, .. })) => {
                let [change, lower, upper] = [change_pct, lower_pct, upper_pct].map(display::signed_percent);
                let doubt = if standing == Standing::Open { " A larger budget may confirm it." } else { "" };
                format!(
                    "In {pairs} fresh pairs, {point} changed {} by {change} (95% bounds: {lower} to {upper}).{doubt}",
                    in_words(&plan.goal)
                )
            }
            (Standing::Open, None) => {
                format!("{point} led the search, but the budget left too few runs to confirm it.")
            }
            (_, None) => format!("{point} met the SLO in {} fresh runs.", confirmation.pairs()),
        });
    }
    notes.extend(confirmed.and_then(|winner| near_tie(progress, winner.candidate, confirmations)));
    let ranking = ranking(progress);
    let failed = ranking.iter().filter(|point| point.error.is_some()).count();
    let failed = if failed > 0 { format!(", of which {failed} failed") } else { String::new() };
    let (tried, all, runs) = (ranking.len(), plan.points.len(), display::count(spending.runs, "run"));
    notes.push(format!(
        "The study tried {tried} of {all} points{failed}. It took {runs}, within a budget of {}.",
        plan.budget
    ));
    notes
}

/// The fresh pairs only set the winner against the baseline, so a point that the search saw as nearly as good may be as good.
fn near_tie(Progress { plan, search, .. }: &Progress, winner: usize, confirmations: &[Confirmation]) -> Option<String> {
    let models = search.models()?;
    let limit = models.expected_loss(winner)[0] + (DEFAULT_THRESHOLD_PCT / 100.0).ln_1p();
    let is_untested = |point: usize| point != plan.baseline && confirmations.iter().all(|it| it.candidate != point);
    let is_near = |&point: &usize| is_untested(point) && models.expected_loss(point)[0] <= limit;
    let mut near = search.candidates().iter().copied().filter(is_near);
    let next = plan.describe(near.next()?);
    let (points, them) = match near.count() {
        0 => (next, "it"),
        more => (format!("{next} and {}", display::count(more, "other point")), "them"),
    };
    Some(format!(
        "The search puts {points} within {DEFAULT_THRESHOLD_PCT}% of the winner, and no fresh pairs compared the winner with {them}."
    ))
}

fn ranking(Progress { plan, goal, search, .. }: &Progress) -> Vec<Ranked> {
    let mut order = search.candidates().to_vec();
    let mut others: Vec<_> =
        (0..plan.points.len()).filter(|it| !order.contains(it)).filter_map(|it| search.sample_of(it)).collect();
    others.sort_by(|a, b| a.excess().unwrap_or(f64::INFINITY).total_cmp(&b.excess().unwrap_or(f64::INFINITY)));
    order.extend(others.iter().map(|sample| sample.point));
    let mean_loss = |point: usize| {
        search.longest_samples_of(point).map(Sample::loss).collect::<Option<Vec<_>>>().map(|it| mean(&it))
    };
    let ranked = |sample: &Sample| Ranked {
        case: plan.points[sample.point].case.clone(),
        values: plan.values(sample.point),
        goal: mean_loss(sample.point).map(|loss| goal.value_of(loss) - offset(goal)),
        meets_slo: search.meets_slo(sample.point),
        error: sample.error().map(Into::into),
        short: sample.is_short(),
        load: sample.capacity(),
        run: sample.result().testcase.clone(),
    };
    order.into_iter().filter_map(|point| search.sample_of(point)).map(ranked).collect()
}

fn effects(Progress { plan, goal, search, .. }: &Progress, winner: usize) -> Vec<Effect> {
    let Some(models) = search.models() else { return Vec::new() };
    let [reference, ..] = models.expected_loss(winner);
    let level = |axis: usize, level: usize| {
        let mut levels = plan.points[winner].levels.clone();
        levels[axis] = level;
        let point = plan.points.iter().position(|StudyPoint { levels: other, .. }| *other == levels)?;
        let [loss, lower, upper] =
            if point == winner { [0.0; 3] } else { models.expected_loss(point).map(|it| it - reference) };
        let (lower_pct, upper_pct) = percent_range(goal, [lower, upper]);
        let is_feasible = point == winner
            || search.sample_of(point).map_or_else(|| models.chance(point) >= 0.5, |_| search.meets_slo(point));
        let value = plan.axes[axis].values[level].clone();
        Some(EffectLevel { value, change_pct: percent(goal, loss), lower_pct, upper_pct, is_feasible })
    };
    let effect = |(index, axis): (usize, &StudyAxis)| Effect {
        key: axis.key.clone(),
        levels: (0..axis.values.len()).filter_map(|position| level(index, position)).collect(),
    };
    plan.axes.iter().enumerate().filter(|(_, axis)| axis.values.len() > 1).map(effect).collect()
}
