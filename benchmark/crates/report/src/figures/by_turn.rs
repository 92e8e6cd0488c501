//! How a session's requests change as its history grows.

use brixbench_model::{GroupMetrics, TurnMetrics};

use crate::chart::lines::{Axis, LineChart, Panel, Point, Series};
use crate::chart::{Chart, Figure};
use crate::run::{Case, Run};

pub fn figure(run: &Run) -> Option<Figure> {
    let main_turns =
        |case: &Case| case.result.metrics.by_turn.clone().into_iter().flatten().filter(|turns| !turns.of_children);
    let cases: Vec<_> = run.cases.iter().map(|case| (case, main_turns(case).collect::<Vec<_>>())).collect();
    let panel = |title: &str, unit, value: fn(&GroupMetrics) -> Option<f64>| {
        let point = |turns: &TurnMetrics| Point { x: middle(turns), y: value(&turns.metrics), marker: None };
        let series = cases.iter().filter(|(_, turns)| !turns.is_empty()).map(|(case, turns)| Series {
            label: case.label.clone(),
            style: case.style,
            points: turns.iter().map(point).collect(),
            emphasis: None,
        });
        Panel { title: title.into(), unit, remark: String::new(), series: series.collect(), limits: Vec::new() }
    };
    let mut panels = vec![
        panel("Median TTFT", "ms", |it| it.median_ttft_ms),
        panel("Cached share of the prompt", "%", |it| Some(100.0 * it.cached_token_share?)),
        panel("The same with an ideal cache", "%", |it| Some(100.0 * it.ideal_cached_token_share?)),
        panel("Mean prompt", "tok", |it| it.mean_input_tokens),
    ];
    panels.retain(Panel::has_values);
    let reaches = cases.iter().flat_map(|(_, turns)| turns).map(middle).fold(0.0, f64::max);
    let drawn = cases.iter().filter(|(case, turns)| !turns.is_empty() && case.result.repeat_of.is_none());
    (reaches > 0.0 && !panels.is_empty()).then(|| Figure {
        title: "By turn".into(),
        note: "Successful requests of conversations and of main agents. From turn 16 on, a point stands for several."
            .into(),
        chart: Chart::Lines(LineChart {
            axis: Axis::Count { title: "Turns before the request", unit: "turns", reaches },
            band: None,
            panels,
            legend: drawn.map(|(case, _)| (case.label.clone(), case.style)).collect(),
        }),
    })
}

fn middle(turns: &TurnMetrics) -> f64 {
    f64::from(turns.first_turn).midpoint(turns.last_turn.into())
}
