//! One case over many runs, in percent of its first level, so that a step of 5% shows.

use brixbench_model::display::capitalized;
use brixbench_model::{Direction, Metric, in_words};
use brixbench_stats::history::{Findings, Line};

use crate::chart::lines::{Axis, LineChart, Marker, Panel, Point, Series, Shape};
use crate::chart::{Chart, Figure, Style};
use crate::format;

/// `lines` are the metrics of one case.
pub fn figure(findings: &Findings, lines: &[Line]) -> Figure {
    let last = findings.runs.len().saturating_sub(1) as f64;
    Figure {
        title: lines[0].label(),
        note:
            "Each figure in percent of its first level. A ring marks the first run after a step. A cross above a panel \
               is an outlier, which no level counts."
                .into(),
        chart: Chart::Lines(LineChart {
            axis: Axis::Count { title: "Runs, oldest first", unit: "number", reaches: last },
            band: None,
            panels: lines.iter().map(panel).collect(),
            legend: vec![("one run".into(), runs_style()), ("the level".into(), level_style())],
        }),
    }
}

fn runs_style() -> Style {
    Style::nth(4)
}

fn level_style() -> Style {
    Style::nth(5)
}

fn panel(line: &Line) -> Panel {
    let first = line.points.iter().find_map(|point| point.level).unwrap_or(line.points[0].value);
    let percent = |value: f64, of: f64| 100.0 * (value / of - 1.0);
    let (mut runs, mut levels, mut previous) = (Vec::new(), Vec::new(), None::<(f64, f64)>);
    for point in &line.points {
        let x = point.index as f64;
        let Some(level) = point.level else {
            let label = format!("an outlier, at {}", format::signed_percent(percent(point.value, first)));
            runs.push(Point { x, y: None, marker: Some(Marker { label, style: Style::NEUTRAL, shape: Shape::Cross }) });
            continue;
        };
        runs.push(Point { x, y: Some(percent(point.value, first)), marker: None });
        let at = |x: f64, level: f64, marker: Option<Marker>| Point { x, y: Some(percent(level, first)), marker };
        match previous.replace((x, level)) {
            None => levels.push(at(x, level, None)),
            Some((last, old)) if old != level => {
                let label = format::signed_percent(percent(level, old));
                let ring = Marker { label, style: level_style(), shape: Shape::Ringed };
                levels.extend([at(last, old, None), at(x, level, Some(ring))]);
            }
            Some(_) => {}
        }
    }
    levels.extend(previous.map(|(x, level)| Point { x, y: Some(percent(level, first)), marker: None }));

    let (gate, unit) = (&line.gate, Metric::of_key(&line.gate.metric).ok().map(Metric::unit));
    let shown = format::quantity(first, unit.map_or("", |it| it.symbol()));
    let limit = if gate.direction == Direction::LowerIsBetter { gate.threshold_pct } else { -gate.threshold_pct };
    let series =
        |label: &str, style: Style, points: Vec<Point>| Series { label: label.into(), style, points, emphasis: None };
    Panel {
        title: capitalized(&in_words(&gate.metric)),
        unit: "%",
        remark: format!(", from {shown}"),
        series: vec![series("one run", runs_style(), runs), series("the level", level_style(), levels)],
        limits: vec![(limit, format!("{}% worse", gate.threshold_pct))],
    }
}
