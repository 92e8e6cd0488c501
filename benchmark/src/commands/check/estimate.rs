//! The least and the most that a scenario costs: how often it starts engines, and how long it sends.

use std::collections::BTreeSet;
use std::time::Duration;

use brixbench_model::display::count;
use brixbench_model::{Budget, Class, MAX_CHOSEN_LOADS, MAX_CHOSEN_LOADS_S, Plan, StudyPlan};
use brixbench_scenario::{Case, Scenario, Step};
use brixbench_stats::experiment::capacity::{MOST_STEPS, STEPS_OF_A_BOUND};
use brixbench_stats::experiment::tuning::Purchase;

#[derive(Clone, Copy, PartialEq)]
pub enum Luck {
    Best,
    Worst,
}

/// Such as `10 runs, 10 engine starts and 26m 40s of load`.
pub fn of(scenario: &Scenario, luck: Luck) -> String {
    let turns = turns(scenario, luck);
    let mut starts = 0;
    for (index, case) in turns.iter().enumerate().filter(|(_, case)| case.serving.starts_engines()) {
        let follows = index.checked_sub(1).is_some_and(|before| case.can_follow(turns[before]));
        starts += usize::from(!follows);
        // Each step of a sizing may deploy another number of replicas.
        if luck == Luck::Worst && !case.sizes.is_empty() {
            starts += MOST_STEPS - 1;
        }
    }
    let runs: Vec<_> = turns.iter().flat_map(|case| std::iter::repeat_n(*case, loads(scenario, case, luck))).collect();
    // A search chooses the length of its later steps.
    let is_planned = |case: &&&Case| luck == Luck::Best || case.capacity.is_none();
    let times: Vec<_> = runs.iter().filter(is_planned).filter_map(|case| sending_s(case)).collect();
    let time =
        humantime::format_duration(Duration::try_from_secs_f64(times.iter().sum::<f64>().round()).unwrap_or_default());
    let (starts, open) = (count(starts, "engine start"), "whose length the server, a search or a trace decides");
    match (count(runs.len(), "run"), runs.len() - times.len()) {
        (runs, 0) => format!("{runs}, {starts} and {time} of load"),
        (runs, _) if times.is_empty() => format!("{starts} and {runs}, {open}"),
        (runs, others) => format!("{runs}, {starts} and {time} of load, without the {} {open}", count(others, "run")),
    }
}

/// Says what a study's budget buys.
pub fn purchase(study: &StudyPlan, baseline: &Case) -> String {
    let load_s = baseline.workload.load().sending_s().filter(|_| baseline.capacity.is_none());
    let Purchase { most_runs, most_points, confirming_runs } = Purchase::of(study, load_s);
    let confirmation = format!("about {confirming_runs} runs to confirm the winner");
    match (study.budget, most_runs.zip(most_points)) {
        (Budget::Runs(runs), Some((_, points))) => {
            format!("at most {runs} runs: trials of up to about {points} points, and {confirmation}")
        }
        (budget, Some((runs, points))) => format!(
            "at most {budget}: up to {runs} runs and {points} points, less what the engines take to start, with {confirmation}"
        ),
        (budget, None) => format!("at most {budget}, for runs whose length the server decides, with {confirmation}"),
    }
}

/// Without a stated noise, a plan that may add pairs takes at least two.
pub fn least_pairs(plan: &Plan) -> u32 {
    if plan.stated_noise_pct.is_some() { plan.repeat } else { plan.repeat.max(plan.max_repeat.min(2)) }
}

/// Gives each case once for each of its repeats, in their order.
fn turns(scenario: &Scenario, luck: Luck) -> Vec<&Case> {
    let (mut turns, mut done) = (Vec::new(), BTreeSet::new());
    for step in scenario.steps() {
        let plan = match step {
            Step::Case(index) => {
                turns.push(&scenario.cases[index]);
                continue;
            }
            Step::History(_) | Step::Study(_) => continue,
            Step::Comparison(index) => &scenario.comparisons[index],
        };
        for number in 2..=if luck == Luck::Best { least_pairs(plan) } else { plan.max_repeat } {
            let mut arms: Vec<_> = plan.arms().filter(|arm| done.insert((*arm, number))).collect();
            if number.is_multiple_of(2) {
                arms.reverse();
            }
            turns.extend(arms.into_iter().filter_map(|arm| scenario.case(arm)));
        }
    }
    turns
}

/// Counts the loads in one turn of a case, or the steps of its search.
fn loads(scenario: &Scenario, case: &Case, luck: Luck) -> usize {
    if case.capacity.is_some() {
        return if luck == Luck::Best { STEPS_OF_A_BOUND } else { MOST_STEPS };
    }
    let fitting = sending_s(case).map_or(MAX_CHOSEN_LOADS, |seconds| (MAX_CHOSEN_LOADS_S / seconds) as u32);
    let chosen = if luck == Luck::Best { 1 } else { fitting.clamp(1, MAX_CHOSEN_LOADS) };
    let plans = scenario.comparisons.iter().filter(|plan| plan.arms().any(|arm| arm == case.name));
    plans.map(|plan| plan.loads.unwrap_or(chosen)).max().unwrap_or(1) as usize
}

fn sending_s(case: &Case) -> Option<f64> {
    let of_class = |class: &Class| {
        let rate = case.capacity.and_then(|search| search.min_rate()).unwrap_or(class.arrivals.peak_rate());
        let requests = class.options.num_prompts.div_ceil(class.options.random_batch_size.into());
        class.duration_s().or(rate.is_finite().then(|| requests as f64 / rate))
    };
    case.workload.load().classes.iter().filter_map(of_class).reduce(f64::max)
}
