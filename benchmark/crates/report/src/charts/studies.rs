//! A study's points as cost against latency, and the effect of each of its settings.

use brixbench_model::display::capitalized;
use brixbench_model::{Direction, Effect, EffectLevel, Latency, Metric, Ranked, Study, in_words, short_key};

use super::frontier::front;
use crate::chart::lines::{Axis, LineChart, Marker, Panel, Point, Series, Shape};
use crate::chart::rows::{Mark, Row, RowChart};
use crate::chart::{Chart, Style};
use crate::run::Run;
use crate::{format, studies};

/// The cost is the goal itself where the points have no price.
pub fn pareto(run: &Run, study: &Study) -> Option<Chart> {
    let of = |point: &Ranked, metric: Metric| studies::result(run, point)?.metric(metric);
    let goal = Metric::of_key(&study.goal).ok()?;
    let is_latency = matches!(goal, Metric::Latency(..));
    let is_priced = study.ranking.iter().any(|point| of(point, Metric::CostPerMillionOutputTokens).is_some());
    let cost = match (is_priced, is_latency) {
        (true, _) => Metric::CostPerMillionOutputTokens,
        (false, true) => Metric::OutputThroughput,
        (false, false) => goal,
    };
    let latency = if is_latency { goal } else { Latency::E2el.p99() };
    let place = |point: &Ranked| Some((of(point, latency)?, if cost == goal { point.goal } else { of(point, cost) }?));
    let sign = if cost.row().direction == Some(Direction::HigherIsBetter) { 1.0 } else { -1.0 };
    let within = study.ranking.iter().filter(|point| point.meets_slo).filter_map(place);
    let front: Vec<_> =
        front(within.map(|(x, y)| (-x, sign * y)).collect()).into_iter().map(|(x, y)| (-x, sign * y)).collect();

    let is_named = |point: &Ranked| point.values == study.baseline || study.winner.as_ref() == Some(&point.values);
    let series = |name: &str, style: Style, is_own: &dyn Fn(&Ranked) -> bool| {
        let dot = |point: &Ranked| {
            let (x, y) = place(point)?;
            let shape = if is_named(point) { Shape::Ringed } else { Shape::Dot };
            let label = if is_named(point) || front.contains(&(x, y)) { studies::label(point) } else { String::new() };
            // A point without a value breaks the line, since these are not a curve.
            Some([Point { x, y: Some(y), marker: Some(Marker { label, style, shape }) }, Point::new(x, None)])
        };
        Series::new(name, style, study.ranking.iter().filter(|point| is_own(point)).filter_map(dot).flatten())
    };
    let all = [
        Series::new("the Pareto front within the SLO", Style::BAND, front.iter().map(|&(x, y)| Point::new(x, Some(y)))),
        series("within the SLO", Style::nth(0), &|point| point.meets_slo && !is_named(point)),
        series("misses the SLO", Style::NEUTRAL, &|point| !point.meets_slo && !is_named(point)),
        series("baseline", Style::nth(1), &|point| point.values == study.baseline),
        series("winner", Style::nth(2), &|point| is_named(point) && point.values != study.baseline),
    ];
    let title = capitalized(&in_words(&cost.to_string()));
    let panel = Panel::new(&title, cost.unit().symbol(), all.into_iter().filter(|series| !series.points.is_empty()));
    let reaches = 1.05 * study.ranking.iter().filter_map(place).map(|(x, _)| x).reduce(f64::max)?;
    let axis =
        Axis::Linear { title: if is_latency { "The goal" } else { "p99 end-to-end latency" }, unit: "ms", reaches };
    let keys = study.baseline.keys().map(|key| short_key(key)).collect::<Vec<_>>().join(", ");
    let note = format!("Each dot is the trial of one point. A label gives its {keys}.");
    Chart::lines(&format!("{title} against latency"), &note, LineChart::new(axis, vec![panel]))
}

pub fn effects(study: &Study) -> Option<Chart> {
    let rows = |(index, Effect { key, levels }): (usize, &Effect)| {
        let row = |level: &EffectLevel| Row {
            label: format!("{} = {}", short_key(key), level.value),
            style: Style::nth(index),
            has_failed: false,
            marks: vec![Some(Mark::Part {
                points: level.change_pct,
                bounds: Some((level.lower_pct, level.upper_pct)).filter(|(lower, upper)| lower < upper),
                is_whole: level.is_feasible,
            })],
            remark: match level.is_feasible {
                _ if level.lower_pct == level.upper_pct => "chosen".into(),
                true => format::signed_percent(level.change_pct),
                false => "likely fails or misses the SLO".into(),
            },
        };
        Vec::from_iter(levels.iter().map(row))
    };
    let plot = RowChart::of_percentages(
        &format!("Change of {}", in_words(&study.goal)),
        study.effects.iter().enumerate().flat_map(rows).collect(),
    );
    let note = "What the search's model expects if only this setting differs from the chosen point, with 95% bounds. These are \
                estimates from all trials, and were not confirmed.";
    Chart::rows("The effect of each setting", note, plot)
}
