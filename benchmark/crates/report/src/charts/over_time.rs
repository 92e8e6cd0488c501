//! Timeslices, with the cases overlaid.

use brixbench_model::EventOutcome;
use brixbench_stats::timeslices::Window;

use super::by_case;
use crate::chart::lines::{Axis, LineChart, Panel, Point, Series};
use crate::chart::rows::{Mark, RowChart};
use crate::chart::{Chart, Style};
use crate::format;
use crate::run::{Case, Run};

/// Lines of more points than these are a smear.
const MAX_POINTS: usize = 240;
const MAX_POINTS_AMONG_MANY_CASES: usize = 90;
/// Past this many, overlaid lines show the spread, but hardly which case is which.
const MANY_CASES: usize = 8;

/// How neighbouring values become one point.
#[derive(Clone, Copy)]
pub enum Merge {
    Mean,
    /// Keeps a spike that a mean would hide.
    Worst,
}

/// The time axis that all these charts share.
pub struct Timeline<'a> {
    run: &'a Run,
    end_s: f64,
    /// The stretch that one point stands for, where slices are merged.
    merged_s: Option<f64>,
}

impl<'a> Timeline<'a> {
    pub fn new(run: &'a Run) -> Self {
        let sliced = || run.cases.iter().filter_map(|case| case.timeslices.as_ref());
        let engines = run.cases.iter().flat_map(|case| &case.engine_metrics).flat_map(|metrics| &metrics.engines);
        let last_samples = engines.filter_map(|engine| Some(engine.samples.last()?.time_s));
        let end_s = sliced().map(|slices| slices.overall.end_s).chain(last_samples).fold(0.0, f64::max);
        let slice_s = sliced().map(|slices| slices.slice_duration_s).reduce(f64::min).unwrap_or(1.0);
        let points = if run.cases.len() > MANY_CASES { MAX_POINTS_AMONG_MANY_CASES } else { MAX_POINTS };
        let slices_per_point = (end_s / slice_s / points as f64).ceil();
        Self { run, end_s, merged_s: (slices_per_point > 1.0).then_some(slices_per_point * slice_s) }
    }

    /// `values` gives a case's times and values, in order.
    pub fn panel(
        &self,
        title: &str,
        unit: &'static str,
        merge: Merge,
        values: impl Fn(&Case) -> Vec<(f64, Option<f64>)>,
    ) -> Panel {
        let series = self.run.cases.iter().map(|case| Series {
            emphasis: steady_state(case),
            ..Series::new(&case.label, case.style, self.points(&values(case), merge))
        });
        let remark = match (self.merged_s, merge) {
            (Some(seconds), Merge::Mean) => format!(", mean over {}", format::quantity(seconds, "s")),
            (Some(seconds), Merge::Worst) => format!(", highest in {}", format::quantity(seconds, "s")),
            (None, _) => String::new(),
        };
        Panel { remark, ..Panel::new(title, unit, series.filter(|series| !series.points.is_empty())) }
    }

    fn slice_panel(&self, title: &str, unit: &'static str, merge: Merge, value: fn(&Window) -> Option<f64>) -> Panel {
        self.panel(title, unit, merge, |case| slices(case).map(|slice| (middle(slice), value(slice))).collect())
    }

    pub fn tail_ttft(&self) -> Panel {
        self.slice_panel("p99 TTFT", "ms", Merge::Worst, |slice| slice.metrics.ttft_ms.percentile(99.0))
    }

    fn errors(&self) -> Panel {
        self.slice_panel("Errors", "per slice", Merge::Worst, |slice| Some(slice.error_count as f64))
    }

    pub fn median_tpot(&self) -> Panel {
        self.slice_panel("Median TPOT", "ms", Merge::Mean, |slice| slice.metrics.tpot_ms.percentile(50.0))
    }

    /// Marks the events of each case's first run. Cases that have an event at about the same time share its label.
    fn events(&self) -> Vec<(f64, String, Style)> {
        let mut moments = Vec::<(f64, String, Style)>::new();
        for case in self.run.cases.iter().filter(|case| case.result.repeat_of.is_none()) {
            for EventOutcome { record, .. } in case.result.metrics.events.iter().flatten() {
                let Some(at_s) = record.at_s else { continue };
                match moments
                    .iter_mut()
                    .find(|(other_s, label, _)| *label == record.label() && (other_s - at_s).abs() < self.end_s / 50.0)
                {
                    Some((.., style)) => *style = Style::NEUTRAL,
                    None => moments.push((at_s, record.label(), case.style)),
                }
            }
        }
        moments
    }

    fn points(&self, values: &[(f64, Option<f64>)], merge: Merge) -> Vec<Point> {
        let together = |a: f64, b: f64| self.merged_s.is_some_and(|span| (a / span).floor() == (b / span).floor());
        let point = |values: &[(f64, Option<f64>)]| {
            let known: Vec<_> = values.iter().filter_map(|(_, value)| *value).collect();
            let y = match merge {
                Merge::Mean => (!known.is_empty()).then(|| known.iter().sum::<f64>() / known.len() as f64),
                Merge::Worst => known.into_iter().reduce(f64::max),
            };
            Point::new((values[0].0 + values[values.len() - 1].0) / 2.0, y)
        };
        values.chunk_by(|a, b| together(a.0, b.0)).map(point).collect()
    }

    pub fn chart(&self, title: &str, note: &str, mut panels: Vec<Panel>) -> Option<Chart> {
        panels.retain(shows_something);
        let steady: Vec<_> = self.run.cases.iter().filter_map(steady_state).collect();
        let common =
            steady.iter().copied().reduce(|a, b| (a.0.max(b.0), a.1.min(b.1))).filter(|(start, end)| start < end);
        let steady_note = match (steady.len(), common) {
            (0, _) => "No case reached a steady state.",
            (_, None) => "A line is pale outside its case's steady state.",
            (_, Some(_)) => "A line is pale outside its case's steady state; grey is where the steady states overlap.",
        };
        let originals = self.run.cases.iter().filter(|case| case.result.repeat_of.is_none());
        let legend = originals.map(|case| {
            let is_drawn = panels.iter().flat_map(|panel| &panel.series).any(|series| series.style == case.style);
            let remark = match (case.has_failed(), is_drawn) {
                (true, _) => " (failed)",
                (false, false) => " (no data)",
                (false, true) => "",
            };
            (format!("{}{remark}", case.label), case.style)
        });
        let legend = legend.collect();
        let axis = Axis::Linear { title: "Time since the first measured request", unit: "s", reaches: self.end_s };
        Chart::lines(
            title,
            &format!("{note} {steady_note}"),
            LineChart { axis, band: common, moments: self.events(), panels, legend },
        )
    }
}

fn slices(case: &Case) -> impl Iterator<Item = &Window> {
    case.timeslices.iter().flat_map(|slices| &slices.timeslices)
}

fn middle(slice: &Window) -> f64 {
    (slice.start_s + slice.end_s) / 2.0
}

/// A line of zeros, such as that of errors where there were none, is not worth its room.
fn shows_something(panel: &Panel) -> bool {
    panel.values().any(|value| value != 0.0)
}

fn steady_state(case: &Case) -> Option<(f64, f64)> {
    case.timeslices.as_ref()?.steady_state.as_ref().map(|window| (window.start_s, window.end_s))
}

pub fn latency(run: &Run) -> Option<Chart> {
    let timeline = Timeline::new(run);
    let panels = vec![
        timeline.slice_panel("Median TTFT", "ms", Merge::Mean, |slice| slice.metrics.ttft_ms.percentile(50.0)),
        timeline.tail_ttft(),
        timeline.median_tpot(),
        timeline.slice_panel("p99 ITL", "ms", Merge::Worst, |slice| slice.metrics.itl_ms.percentile(99.0)),
        timeline.slice_panel("Median E2EL", "ms", Merge::Mean, |slice| slice.metrics.e2el_ms.percentile(50.0)),
    ];
    timeline.chart("Latency over time", "A request counts in the slice in which it started.", panels)
}

pub fn replicas(run: &Run) -> Option<Chart> {
    let timeline = Timeline::new(run);
    let ready = timeline.panel("Ready replicas", "pods", Merge::Mean, |case| {
        let Some(replicas) = &case.replicas else { return Vec::new() };
        slices(case).map(middle).map(|time_s| (time_s, replicas.ready_at(time_s).map(f64::from))).collect()
    });
    ready.has_values().then_some(())?;
    let e2el = timeline.slice_panel("Median E2EL", "ms", Merge::Mean, |slice| slice.metrics.e2el_ms.percentile(50.0));
    if run.cases.iter().any(|case| case.result.metrics.events.is_some()) {
        let note = "A request counts in the slice in which it started.";
        return timeline.chart(
            "Errors, latency and ready replicas",
            note,
            vec![timeline.errors(), timeline.tail_ttft(), e2el, ready],
        );
    }
    let panels = vec![ready, timeline.tail_ttft(), e2el];
    timeline.chart("Replicas and latency", "The engine pods that were ready, over what the client saw.", panels)
}

/// Stacked over one axis, so that one class's load can be read against another's latency.
pub fn classes(run: &Run) -> Option<Chart> {
    let timeline = Timeline::new(run);
    let mut names = Vec::new();
    for class in run.cases.iter().flat_map(|case| &case.timeslices).flat_map(|slices| &slices.classes) {
        if !names.contains(&&class.name) {
            names.push(&class.name);
        }
    }
    let panel = |name: &String, title: &str, unit, merge, value: fn(&Window) -> Option<f64>| {
        timeline.panel(&format!("{name}: {title}"), unit, merge, |case| {
            let classes = case.timeslices.iter().flat_map(|slices| &slices.classes);
            let slices = classes.filter(|class| class.name == *name).flat_map(|class| &class.timeslices);
            slices.map(|slice| (middle(slice), value(slice))).collect()
        })
    };
    let panels = names.into_iter().flat_map(|name| {
        [
            panel(name, "concurrency", "requests", Merge::Mean, |slice| Some(slice.avg_concurrency)),
            panel(name, "median TTFT", "ms", Merge::Mean, |slice| slice.metrics.ttft_ms.percentile(50.0)),
        ]
    });
    timeline.chart("Classes over time", "Read one class's concurrency against another's TTFT.", panels.collect())
}

fn load_panels(timeline: &Timeline) -> Vec<Panel> {
    // A sliver of a last slice would give a wild rate.
    let throughput = |slice: &Window| (slice.is_complete || slice.start_s == 0.0).then_some(slice.output_throughput);
    vec![
        timeline.slice_panel("Output", "tok/s", Merge::Mean, throughput),
        timeline.slice_panel("Concurrency", "requests", Merge::Mean, |slice| Some(slice.avg_concurrency)),
        timeline.errors(),
    ]
}

pub fn load(run: &Run) -> Option<Chart> {
    let timeline = Timeline::new(run);
    let title = "Throughput, concurrency and errors over time";
    timeline.chart(title, "A token counts when it arrived.", load_panels(&timeline))
}

/// With many cases, each also gets a row to itself.
pub fn case_by_case(run: &Run) -> Option<Chart> {
    let timeline = Timeline::new(run);
    let mut panels = load_panels(&timeline);
    panels.insert(0, timeline.tail_ttft());
    panels.retain(shows_something);
    let arms = run.arms();
    if arms.len() <= MANY_CASES || panels.is_empty() {
        return None;
    }
    let peaks: Vec<_> = panels.iter().map(|panel| panel.values().fold(0.0, f64::max)).collect();
    let marks = |case: &Case| {
        let course = |(panel, &full_height): (&Panel, &f64)| {
            let series = panel.series.iter().find(|series| series.label == case.label)?;
            Some(Mark::Course { points: series.points.iter().map(|point| (point.x, point.y)).collect(), full_height })
        };
        panels.iter().zip(&peaks).map(course).collect()
    };
    let height = |(panel, peak): (&Panel, &f64)| format!("{} is {}", panel.title, format::quantity(*peak, panel.unit));
    let heights: Vec<_> = panels.iter().zip(&peaks).map(height).collect();
    let rows = arms.iter().map(|arm| by_case::row(arm.first, marks(arm.first))).collect();
    let panels = panels.iter().map(|panel| (panel.title.clone(), panel.unit)).collect();
    let note = format!("At a row's full height, {}.", heights.join("; "));
    Chart::rows("Over time, case by case", &note, RowChart { panels, panels_share_a_scale: true, rows })
}
