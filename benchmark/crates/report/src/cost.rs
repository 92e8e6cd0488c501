//! Capacity, cost and energy: their table, and the sentence that names the cheapest case.

use brixbench_model::{DEFAULT_THRESHOLD_PCT, Metric, Searched, Unit, display};
use brixbench_stats::verdict::Likeness;

use crate::cases::{self, Column};
use crate::format::rough;
use crate::grid::{Cell, Grid, Tone};
use crate::run::{Arm, Case, Run};

const COLUMNS: [Column; 16] = [
    Column::Number(Metric::CapacityRequestRate, "Capacity req/s"),
    Column::Number(Metric::CapacityConcurrency, "Capacity at once"),
    Column::Number(Metric::CapacityTrafficScale, "Capacity, times the recording"),
    Column::Number(Metric::CapacityUpperBound, "Upper bound"),
    Column::Number(Metric::CapacityFewest, "Fewest replicas"),
    Column::Number(Metric::Gpus, "GPUs"),
    Column::Number(Metric::CostPerMonth, "$ per month"),
    Column::Number(Metric::OutputThroughputPerGpu, "Out tok/s per GPU"),
    Column::Number(Metric::TotalTokenThroughputPerGpu, "All tok/s per GPU"),
    Column::Number(Metric::OutputTokensPerSPerUser, "Tok/s per user"),
    Column::Number(Metric::CostPerMillionOutputTokens, "$ per million output tokens"),
    Column::Number(Metric::CostPerMillionTokens, "$ per million tokens"),
    Column::Number(Metric::JoulesPerOutputToken, "J per output token"),
    Column::Number(Metric::PrefillJoulesPerInputToken, "Prefill J per input token"),
    Column::Number(Metric::DecodeJoulesPerOutputToken, "Decode J per output token"),
    Column::Number(Metric::AvgPowerW, "W per GPU"),
];
/// What a search asks for unless it is told otherwise.
const ATTAINMENT: f64 = 0.99;
/// Cases may differ in how much is sent, and by what to what, and still do the same task.
const SAME_TASK_DESPITE: [&str; 12] = [
    "traffic-scale",
    "request-rate",
    "max-concurrency",
    "num-prompts",
    "duration",
    "burstiness",
    "seed",
    "num-warmups",
    "hardware",
    "client",
    "lengths",
    "model",
];

/// It has no rows where no case has a capacity or a count of GPUs.
pub fn grid(run: &Run) -> Grid {
    let mut arms = run.arms();
    arms.retain(|arm| arm.metric(Metric::Gpus).is_some() || capacity(arm.first).is_some());
    let slo = |arm: &Arm| match meets_slo(arm) {
        Some(true) => Cell::text("met").toned(Tone::Good),
        Some(false) => Cell::text("missed").toned(Tone::Unsure),
        None => Cell::text("none set"),
    };
    let has_slo = arms.iter().any(|arm| meets_slo(arm).is_some());
    cases::of_arms(&arms, &COLUMNS, has_slo.then_some(("SLO", slo)))
}

/// Which case is the cheapest, and then what each search found. Whole sentences.
pub fn findings(run: &Run) -> Vec<String> {
    let searches = run.cases.iter().filter_map(|case| {
        let upper = case.metric(Metric::CapacityUpperBound).map(|load| format!(", and misses it at {}", rough(load)));
        Some(format!("{} meets its SLO up to {}{}.", case.label, capacity(case)?, upper.unwrap_or_default()))
    });
    let sizes = run.cases.iter().filter_map(|case| {
        let fewest = display::count(case.metric(Metric::CapacityFewest)? as usize, "replica");
        let cost = case
            .metric(Metric::CostPerMonth)
            .map(|cost| format!(", which cost ${} a month", display::thousands(cost.round() as u64)));
        let too_few = case.metric(Metric::CapacityTooFew).map(|count| format!("; with {count} it misses the SLO"));
        Some(format!("{} needs {fewest}{}{}.", case.label, cost.unwrap_or_default(), too_few.unwrap_or_default()))
    });
    let doubts = run.cases.iter().filter_map(|case| doubt(run, case));
    cheapest(run).into_iter().chain(searches).chain(sizes).chain(doubts).collect()
}

/// Explains why steps that are shown as passed may lie beyond a search's answer.
fn doubt(run: &Run, search: &Case) -> Option<String> {
    let over = Searched::ALL.into_iter().find(|over| search.metric(over.metric()).is_some())?;
    let met = over.load_at(search.metric(over.metric())?);
    let missed = search.metric(over.missed_metric()).map_or(f64::INFINITY, |level| over.load_at(level));
    let steps = run.steps.iter().filter(|step| step.result.testcase.case == search.result.testcase.case);
    let levels = steps.filter_map(|step| step.result.sweep.as_ref()?.values.get(over.flag())?.parse::<f64>().ok());
    let unclear: Vec<_> = levels.filter(|&level| met < over.load_at(level) && over.load_at(level) < missed).collect();
    let (least, most) = (unclear.iter().copied().reduce(f64::min)?, unclear.iter().copied().reduce(f64::max)?);
    let range = if least < most { format!("{least} to {}", over.show(most)) } else { over.show(most) };
    Some(format!(
        "With {range}, {} was too near its SLO to tell whether it would keep meeting it; a longer load may decide.",
        search.label
    ))
}

/// `None` where the case has no SLO: no goodput limit, no expected maximum of a latency and no search.
pub fn meets_slo(arm: &Arm) -> Option<bool> {
    let result = &arm.first.result;
    if result.metrics.searched().is_some() || result.testcase.is_step() {
        return Some(arm.failures() == 0 && !result.metrics.misses_slo());
    }
    let is_latency = |key: &String| Metric::of_key(key).is_ok_and(|metric| metric.unit() == Unit::Milliseconds);
    let attainment = arm.metric(Metric::SloAttainment);
    let has_slo = attainment.is_some() || result.expected_max.keys().any(is_latency);
    has_slo.then(|| arm.failures() == 0 && attainment.is_none_or(|share| share >= ATTAINMENT))
}

fn capacity(case: &Case) -> Option<String> {
    let rate = case.metric(Metric::CapacityRequestRate).map(|rate| format!("{} requests a second", rough(rate)));
    let scale =
        case.metric(Metric::CapacityTrafficScale).map(|scale| format!("{} times the recorded traffic", rough(scale)));
    rate.or(scale).or_else(|| Some(format!("{} requests at once", case.metric(Metric::CapacityConcurrency)?)))
}

/// By price where all have one, or else by what each GPU delivers.
fn cheapest(run: &Run) -> Option<String> {
    let mut arms = run.arms();
    // A drill's GPUs come and go, and a study names its own winner.
    let is_plain =
        |case: &Case| case.result.metrics.events.is_none() && run.tests().any(|test| std::ptr::eq(test, case));
    arms.retain(|arm| {
        arm.metric(Metric::OutputThroughputPerGpu).is_some() && !arm.first.is_running && is_plain(arm.first)
    });
    let all_have = |metric: Metric| arms.iter().all(|arm| arm.metric(metric).is_some());
    let (is_priced, has_slo) =
        (all_have(Metric::CostPerMillionOutputTokens), arms.iter().any(|it| meets_slo(it).is_some()));
    // Arms that are only compared under one load deliver the same, give or take noise.
    let counts_differ = arms.array_windows().any(|[a, b]| a.metric(Metric::Gpus) != b.metric(Metric::Gpus));
    if arms.len() < 2 || !(is_priced || (has_slo && counts_differ)) {
        return None;
    }
    if arms.array_windows().any(|[a, b]| !is_same_task(a.first, b.first)) {
        return Some("No case is named the cheapest, since they differ in their prompts or their SLO.".into());
    }
    let expense = |arm: &Arm| match is_priced {
        true => arm.metric(Metric::CostPerMillionOutputTokens).unwrap_or(f64::INFINITY),
        false => -arm.metric(Metric::OutputThroughputPerGpu).unwrap_or(0.0),
    };
    arms.retain(|arm| arm.failures() == 0 && (!has_slo || meets_slo(arm) == Some(true)));
    arms.sort_by(|a, b| expense(a).total_cmp(&expense(b)));
    let Some(best) = arms.first() else { return has_slo.then(|| "No case meets the SLO.".into()) };
    let amount = |arm: &Arm| format!("{}{}", if is_priced { "$" } else { "" }, rough(expense(arm).abs()));
    let unit = if is_priced { "for a million output tokens" } else { "output tokens a second per GPU" };
    let among = if has_slo { " that meets the SLO" } else { ", with no SLO set" };
    let tied: Vec<_> = arms.iter().filter(|arm| is_tie(best, arm, expense)).map(|arm| &arm.first.label).collect();
    let Some(next) = arms.get(1) else {
        let rank = if has_slo { "the only case that meets the SLO" } else { "the cheapest, with no SLO set" };
        return Some(format!("{} is {rank}: {} {unit}.", best.first.label, amount(best)));
    };
    if tied.len() > 1 {
        return Some(format!(
            "There is a tie for the cheapest case{among}: {}, from {} {unit}.",
            display::some_of(&tied),
            amount(best)
        ));
    }
    let (best_label, next_label) = (&best.first.label, &next.first.label);
    Some(format!(
        "{best_label} is the cheapest{among}: {} {unit}, against {} for {next_label}.",
        amount(best),
        amount(next)
    ))
}

/// `other` is tied with the `best` where the difference is too small to matter, or lies within what is known of their
/// noise: the range of their runs, and the bounds of a capacity.
fn is_tie(best: &Arm, other: &Arm, expense: impl Fn(&Arm) -> f64) -> bool {
    let efficiency = |arm: &Arm| arm.span(|run| run.metric(Metric::OutputThroughputPerGpu));
    let worst_luck = efficiency(best).map_or(1.0, |span| span.average / span.low);
    let best_luck = efficiency(other).map_or(1.0, |span| span.high / span.average);
    let found = other.first.result.metrics.searched().and_then(|metric| other.metric(metric));
    let unproven = other.metric(Metric::CapacityUpperBound).zip(found).map_or(1.0, |(upper, found)| upper / found);
    let margin = (worst_luck * best_luck * unproven).max(1.0 + DEFAULT_THRESHOLD_PCT / 100.0);
    (expense(other) / expense(best)).ln().abs() <= margin.ln()
}

fn is_same_task(a: &Case, b: &Case) -> bool {
    let [a, b] = [a, b].map(|case| std::slice::from_ref(&case.result));
    let has_same_slo = (&a[0].slo_ms, &a[0].expected_max) == (&b[0].slo_ms, &b[0].expected_max);
    has_same_slo && Likeness::of_first(a, b, &SAME_TASK_DESPITE.map(Into::into)).is_comparable()
}
