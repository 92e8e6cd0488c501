//! One case over many runs, in percent of its first level, so that a step of 5% shows.

use brixbench_model::display::capitalized;
use brixbench_model::{Direction, in_words};
use brixbench_stats::history::{Findings, Line};

use crate::chart::lines::{Axis, LineChart, Marker, Panel, Point, Series, Shape};
use crate::chart::{Chart, Style};
use crate::format;

/// `lines` are the metrics of one case.
pub fn chart(findings: &Findings, lines: &[Line]) -> Option<Chart> {
    let reaches = findings.runs.len().saturating_sub(1) as f64;
    let axis = Axis::Count { title: "Runs, oldest first", unit: "number", reaches };
    let note = "Each metric is in percent of its first level. A ring marks the first run after a step. A cross above a \
                panel is an outlier, which no level counts.";
    Chart::lines(&lines[0].label(), note, LineChart::new(axis, lines.iter().map(panel).collect()))
}

fn panel(line: &Line) -> Panel {
    let first = line.points.iter().find_map(|point| point.level).unwrap_or(line.points[0].value);
    // A share may begin at 0, so it is drawn in points of all requests.
    let (gate, is_in_points) = (&line.gate, line.gate.is_default_share() || first == 0.0);
    let percent = |value: f64, of: f64| 100.0 * if is_in_points { value - of } else { value / of - 1.0 };
    let at = |x: f64, value: f64| Point::new(x, Some(percent(value, first)));
    let (runs_style, level_style) = (Style::nth(4), Style::nth(5));
    let (mut runs, mut levels, mut previous) = (Vec::new(), Vec::new(), None::<(f64, f64)>);
    for point in &line.points {
        let x = point.index as f64;
        let Some(level) = point.level else {
            let label = format!("an outlier, at {}", format::signed_percent(percent(point.value, first)));
            runs.push(Point { x, y: None, marker: Some(Marker { label, style: Style::NEUTRAL, shape: Shape::Cross }) });
            continue;
        };
        runs.push(at(x, point.value));
        match previous.replace((x, level)) {
            None => levels.push(at(x, level)),
            Some((last, old)) if point.begins_stretch => {
                let label = format::signed_percent(percent(level, old));
                let ring = Marker { label, style: level_style, shape: Shape::Ringed };
                levels.extend([at(last, old), Point { marker: Some(ring), ..at(x, level) }]);
            }
            Some(_) => {}
        }
    }
    levels.extend(previous.map(|(x, level)| at(x, level)));

    let limit = if gate.direction == Direction::LowerIsBetter { gate.threshold_pct } else { -gate.threshold_pct };
    let series = [Series::new("one run", runs_style, runs), Series::new("the level", level_style, levels)];
    Panel {
        remark: format!(", from {}", format::of_metric(&gate.metric, first)),
        limits: Vec::from_iter((!is_in_points).then(|| (limit, format!("{}% worse", gate.threshold_pct)))),
        ..Panel::new(&capitalized(&in_words(&gate.metric)), if is_in_points { "points" } else { "%" }, series)
    }
}
