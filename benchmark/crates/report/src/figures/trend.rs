//! The same cases over several runs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use brixbench_model::{Latency, Metric};
use jiff::Timestamp;

use crate::chart::lines::{Axis, LineChart, Marker, Panel, Point, Series, Shape};
use crate::chart::{Chart, Figure, Style};
use crate::format;
use crate::run::{Case, Run};

pub const METRICS: [(Metric, &str); 5] = [
    (Metric::OutputThroughput, "Output throughput"),
    (Latency::Ttft.median(), "Median TTFT"),
    (Latency::Ttft.p99(), "p99 TTFT"),
    (Latency::Tpot.median(), "Median TPOT"),
    (Latency::E2el.median(), "Median E2EL"),
];

pub struct Trend {
    /// Oldest first.
    pub runs: Vec<(Timestamp, Run)>,
}

impl Trend {
    pub fn new(runs: Vec<Run>) -> Result<Self> {
        let mut dated = Vec::new();
        for run in runs {
            let started = run.metadata.as_ref().map(|metadata| metadata.started_at);
            let time = started.filter(|time| *time != Timestamp::default()).unwrap_or(run.summary.generated_at);
            let folder = run.folder.display();
            ensure!(time != Timestamp::default(), "the run in {folder} has no date, which a trend needs");
            dated.push((time, run));
        }
        dated.sort_by_key(|(time, _)| *time);
        Ok(Self { runs: dated })
    }

    pub fn default_folder(&self) -> Result<PathBuf> {
        let (_, newest) = self.runs.last().context("name at least one run")?;
        let folder = newest.folder.canonicalize()?;
        let beside = if newest.metadata.is_some() { folder.parent() } else { None };
        Ok(beside.unwrap_or(&folder).join("trend"))
    }

    pub fn simulation_notice(&self) -> Option<String> {
        self.runs.iter().any(|(_, run)| run.summary.simulated).then(|| "SIMULATED where marked".into())
    }

    /// Each line's label and points. A simulated case never shares a line with a real one.
    pub fn lines(&self) -> Vec<(String, Vec<(Timestamp, &Case)>)> {
        let mut scenarios = self.runs.iter().map(|(_, run)| &run.summary.scenario).filter(|name| !name.is_empty());
        let first = scenarios.next();
        let names_scenarios = scenarios.any(|name| Some(name) != first);
        let mut lines = BTreeMap::<_, Vec<_>>::new();
        for (time, run) in &self.runs {
            for case in &run.cases {
                let scenario = if names_scenarios { format!("{}/", run.name()) } else { String::new() };
                let name = case.result.testcase.original();
                let label = format!("{scenario}{name}{}", if case.result.simulated { " (simulated)" } else { "" });
                lines.entry(format::natural_key(&label)).or_default().push((*time, case));
            }
        }
        lines.into_iter().map(|((_, label), points)| (label, points)).collect()
    }

    pub fn figure(&self) -> Option<Figure> {
        let lines = self.lines();
        let panel = |(key, title): (Metric, &str)| {
            let unit = key.unit().symbol();
            let series = lines.iter().enumerate().map(|(index, (label, points))| {
                let style = Style::nth(index);
                let point = |(time, case): &(Timestamp, &Case)| Point {
                    x: time.as_second() as f64,
                    y: case.metric(key).filter(|_| !case.has_failed()),
                    marker: case.has_failed().then(|| Marker { label: String::new(), style, shape: Shape::Cross }),
                };
                Series { label: label.clone(), style, points: points.iter().map(point).collect(), emphasis: None }
            });
            Panel { title: title.into(), unit, remark: String::new(), series: series.collect(), limits: Vec::new() }
        };
        let panels: Vec<_> = METRICS.into_iter().map(panel).filter(Panel::has_values).collect();
        let legend = lines.iter().enumerate().map(|(index, (label, _))| (label.clone(), Style::nth(index))).collect();
        (!panels.is_empty()).then(|| Figure {
            title: format!("Trend over {}", format::count(self.runs.len(), "run")),
            note: "One point for each run of a case. A cross above a panel is a run in which the case failed.".into(),
            chart: Chart::Lines(LineChart { axis: Axis::Calendar, band: None, panels, legend }),
        })
    }
}
