//! What the events of a run's drills cost, in sentences and in a table.

use brixbench_model::{Damage, EventOutcome, Metric};

use crate::cases::{self, Column};
use crate::grid::{Cell, Grid};
use crate::run::{Case, Run};

const STARTUP_COLUMNS: [Column; 5] = [
    Column::Number(Metric::StartupS, "Startup s"),
    Column::Number(Metric::StartupSchedulingS, "Scheduling s"),
    Column::Number(Metric::StartupImagePullS, "Image pull s"),
    Column::Number(Metric::StartupModelLoadS, "Model load s"),
    Column::Number(Metric::StartupReadinessS, "Readiness s"),
];

fn events(case: &Case) -> impl Iterator<Item = &EventOutcome> {
    case.result.metrics.events.iter().flatten()
}

/// Gives a sentence for each event of each valid drill's first run. It names the case where the run has several.
pub fn findings(run: &Run) -> Vec<String> {
    let arms = run.arms();
    let sentences = |case: &Case| {
        let prefix = if arms.len() > 1 { format!("{}: ", case.label) } else { String::new() };
        Vec::from_iter(events(case).map(|event| format!("{prefix}{event}")))
    };
    arms.iter()
        .map(|arm| arm.first)
        .filter(|case| case.result.metrics.findings().invalid.is_empty())
        .flat_map(sentences)
        .collect()
}

pub fn grid(run: &Run) -> Grid {
    let row = |(case, EventOutcome { record, damage }): (&Case, &EventOutcome)| {
        let count = |count: fn(Damage) -> u64| Cell::number(damage.map(|it| count(it) as f64));
        let recovery = Cell::number(damage.and_then(|it| it.recovery_s));
        let has_never_recovered = damage.is_some() && recovery.value.is_none();
        vec![
            Cell::text(&case.label),
            Cell::text(record.label()),
            Cell::text(record.hit.iter().map(|hit| hit.name.as_str()).collect::<Vec<_>>().join("\n")),
            Cell::number(record.at_s),
            count(|it| it.requests_lost),
            count(|it| it.requests_refused),
            count(|it| it.requests_cut),
            count(|it| it.requests_stalled),
            Cell::number(damage.and_then(|it| it.worst_ttft_ms)),
            if has_never_recovered { Cell { text: "never".into(), ..recovery } } else { recovery },
            Cell::number(record.started.iter().filter_map(|replica| replica.startup.startup_s).reduce(f64::max)),
        ]
    };
    let columns = [
        "Case",
        "Event",
        "Hit",
        "At s",
        "Lost",
        "Refused",
        "Cut",
        "Stalled",
        "Worst TTFT ms",
        "Recovery s",
        "Slowest start s",
    ];
    Grid::new(&columns, run.cases.iter().flat_map(|case| events(case).map(move |event| (case, event))).map(row))
}

pub fn startups(run: &Run) -> Grid {
    cases::of_arms(&run.arms(), &STARTUP_COLUMNS, None)
}
