//! The same cases over several runs, as a chart and as a page.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use brixbench_model::{Latency, Metric};
use jiff::Timestamp;

use crate::chart::lines::{Axis, LineChart, Marker, Panel, Point, Series, Shape};
use crate::chart::{Chart, Drawing, Style};
use crate::conclusion::Conclusion;
use crate::format;
use crate::grid::{Cell, Grid, Tone};
use crate::page::{Block, Page};
use crate::run::{Case, Run};

const METRICS: [(Metric, &str); 5] = [
    (Metric::OutputThroughput, "Output throughput"),
    (Latency::Ttft.median(), "Median TTFT"),
    (Latency::Ttft.p99(), "p99 TTFT"),
    (Latency::Tpot.median(), "Median TPOT"),
    (Latency::E2el.median(), "Median E2EL"),
];

pub struct Trend {
    /// Oldest first.
    runs: Vec<(Timestamp, Run)>,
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
    fn lines(&self) -> Vec<(String, Vec<(Timestamp, &Case)>)> {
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

    pub fn chart(&self) -> Option<Chart> {
        let lines = self.lines();
        let panel = |(key, title): (Metric, &str)| {
            let series = lines.iter().enumerate().map(|(index, (label, points))| {
                let style = Style::nth(index);
                let point = |(time, case): &(Timestamp, &Case)| Point {
                    x: time.as_second() as f64,
                    y: case.metric(key).filter(|_| !case.has_failed()),
                    marker: case.has_failed().then(|| Marker { label: String::new(), style, shape: Shape::Cross }),
                };
                Series::new(label, style, points.iter().map(point))
            });
            Panel::new(title, key.unit().symbol(), series)
        };
        let panels: Vec<_> = METRICS.into_iter().map(panel).filter(Panel::has_values).collect();
        let note = "One point for each run of a case. A cross above a panel is a run in which the case failed.";
        Chart::lines(&self.title(), note, LineChart::new(Axis::Calendar, panels))
    }

    fn title(&self) -> String {
        format!("Trend over {}", format::count(self.runs.len(), "run"))
    }
}

pub fn html(trend: &Trend, drawings: Vec<Drawing>) -> Result<String> {
    let runs = trend.runs.iter().map(|(time, run)| {
        let Conclusion { headline, tone, .. } = Conclusion::of(run);
        let id =
            run.metadata.as_ref().map_or_else(|| run.folder.display().to_string(), |metadata| metadata.run_id.clone());
        vec![Cell::text(format::utc(*time)), Cell::text(id), Cell::text(headline).toned(tone)]
    });
    let mut results = Vec::new();
    for (label, points) in trend.lines() {
        results.extend(points.iter().map(|(time, case)| {
            let status = if case.has_failed() { Cell::text("FAILED").toned(Tone::Bad) } else { Cell::text("passed") };
            let version = case.result.version.as_ref().or(case.result.resolved_commit.as_ref());
            let facts =
                [Cell::text(&label), Cell::text(format::utc(*time)), Cell::text(version.map_or("", |it| it)), status];
            facts.into_iter().chain(METRICS.map(|(key, ..)| Cell::number(case.metric(key)))).collect()
        }));
    }
    let mut results = Grid::new(&["Case", "Started", "Version", "Status"], results);
    results.columns.extend(METRICS.map(|(metric, title)| format!("{title} ({})", metric.unit().symbol())));
    let page = Page {
        title: trend.title(),
        subtitle:
            "A trend judges nothing: brixbench history finds the steps in it, and brixbench compare gives a verdict."
                .into(),
        simulation_notice: trend.simulation_notice(),
        conclusion: None,
        sections: vec![
            ("Charts", drawings.into_iter().map(Block::Chart).collect()),
            ("Runs", vec![Block::Table(Grid::new(&["Started", "Run", "Verdict"], runs))]),
            ("Cases", vec![Block::Table(results)]),
        ],
    };
    page.html()
}
