//! The least that a scenario costs: how often it starts engines, and how long it sends.

use std::collections::BTreeSet;
use std::time::Duration;

use brixbench_model::Class;
use brixbench_model::display::count;
use brixbench_scenario::{Case, Scenario, Step};

pub fn of(scenario: &Scenario) -> String {
    let runs = least_runs(scenario);
    let mut starts = 0;
    for (index, case) in runs.iter().enumerate().filter(|(_, case)| case.serving.starts_engines()) {
        let follows = index.checked_sub(1).is_some_and(|before| case.can_follow(runs[before]));
        starts += usize::from(!follows);
    }
    let times: Vec<_> = runs.iter().filter_map(|case| sending_s(case)).collect();
    let time =
        humantime::format_duration(Duration::try_from_secs_f64(times.iter().sum::<f64>().round()).unwrap_or_default());
    let unpaced = match runs.len() - times.len() {
        0 => String::new(),
        others => format!(", without the {} whose length the server or a trace decides", count(others, "run")),
    };
    format!("at least {}, {} and {time} of load{unpaced}", count(runs.len(), "run"), count(starts, "engine start"))
}

/// In their order, with each comparison's fewest repeats, and one step of each search.
fn least_runs(scenario: &Scenario) -> Vec<&Case> {
    let (mut runs, mut done) = (Vec::new(), BTreeSet::new());
    for step in scenario.steps() {
        let plan = match step {
            Step::Case(index) => {
                runs.push(&scenario.cases[index]);
                continue;
            }
            Step::History(_) => continue,
            Step::Comparison(index) => &scenario.comparisons[index],
        };
        for number in 2..=plan.repeat {
            let mut arms: Vec<_> = plan.arms().filter(|arm| done.insert((*arm, number))).collect();
            if number.is_multiple_of(2) {
                arms.reverse();
            }
            runs.extend(arms.into_iter().filter_map(|arm| scenario.case(arm)));
        }
    }
    runs
}

fn sending_s(case: &Case) -> Option<f64> {
    let of_class = |class: &Class| {
        let rate = case.capacity.and_then(|search| search.min_rate()).unwrap_or(class.arrivals.peak_rate());
        class.duration_s().or(rate.is_finite().then(|| class.options.num_prompts as f64 / rate))
    };
    case.workload.load().classes.iter().filter_map(of_class).reduce(f64::max)
}
