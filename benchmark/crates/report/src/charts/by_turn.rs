//! How a session's requests change as its history grows.

use brixbench_model::{GroupMetrics, TurnMetrics};

use crate::chart::Chart;
use crate::chart::lines::{Axis, LineChart, Panel, Point, Series};
use crate::run::{Case, Run};

pub fn chart(run: &Run) -> Option<Chart> {
    let main_turns =
        |case: &Case| case.result.metrics.by_turn.clone().into_iter().flatten().filter(|turns| !turns.of_children);
    let cases = run.cases.iter().map(|case| (case, main_turns(case).collect::<Vec<_>>()));
    let cases: Vec<_> = cases.filter(|(_, turns)| !turns.is_empty()).collect();
    let panel = |title: &str, unit, value: fn(&GroupMetrics) -> Option<f64>| {
        let point = |turns: &TurnMetrics| Point::new(middle(turns), value(&turns.metrics));
        let series = cases.iter().map(|(case, turns)| Series::new(&case.label, case.style, turns.iter().map(point)));
        Panel::new(title, unit, series)
    };
    let mut panels = vec![
        panel("Median TTFT", "ms", |it| it.median_ttft_ms),
        panel("Cached share of the prompt", "%", |it| Some(100.0 * it.cached_token_share?)),
        panel("The same with an ideal cache", "%", |it| Some(100.0 * it.ideal_cached_token_share?)),
        panel("Mean prompt", "tok", |it| it.mean_input_tokens),
    ];
    panels.retain(Panel::has_values);
    let reaches = cases.iter().flat_map(|(_, turns)| turns).map(middle).fold(0.0, f64::max);
    let originals = cases.iter().filter(|(case, _)| case.result.repeat_of.is_none());
    let legend = originals.map(|(case, _)| (case.label.clone(), case.style)).collect();
    let axis = Axis::Count { title: "Turns before the request", unit: "turns", reaches };
    let note = "Successful requests of conversations and of main agents. From turn 16 on, a point stands for several.";
    Chart::lines("By turn", note, LineChart { axis, band: None, moments: Vec::new(), panels, legend })
        .filter(|_| reaches > 0.0)
}

fn middle(turns: &TurnMetrics) -> f64 {
    f64::from(turns.first_turn).midpoint(turns.last_turn.into())
}
