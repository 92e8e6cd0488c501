//! The page of several runs.

use anyhow::Result;

use super::{Block, Page};
use crate::chart::Drawing;
use crate::conclusion::Conclusion;
use crate::figures::trend::{METRICS, Trend};
use crate::format;
use crate::grid::{Cell, Grid, Tone};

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
        title: format!("Trend over {}", format::count(trend.runs.len(), "run")),
        subtitle:
            "A trend judges nothing: brixbench history finds the steps in it, and brixbench compare gives a verdict."
                .into(),
        simulation_notice: trend.simulation_notice(),
        conclusion: None,
        sections: vec![
            ("Figures", drawings.into_iter().map(Block::Figure).collect()),
            ("Runs", vec![Block::Table(Grid::new(&["Started", "Run", "Verdict"], runs))]),
            ("Cases", vec![Block::Table(results)]),
        ],
    };
    page.html()
}
