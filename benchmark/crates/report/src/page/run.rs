//! A run's `report.html`.

use anyhow::Result;
use brixbench_model::{Metric, MetricVerdict, Verdict};

use super::{Block, Page, provenance};
use crate::chart::Drawing;
use crate::conclusion::{self, Conclusion};
use crate::grid::{Cell, Grid, Tone};
use crate::run::{Case, Run};
use crate::{cases, format, traffic};

pub fn html(run: &Run, drawings: Vec<Drawing>) -> Result<String> {
    let metadata = run.metadata.as_ref();
    let subtitle = metadata.map(|metadata| [metadata.run_id.clone(), metadata.target.to_string()]).unwrap_or_default();
    let command = metadata.map(|metadata| metadata.command.clone()).filter(|command| !command.is_empty());
    let figures = drawings.into_iter().map(Block::Figure).chain(run.unreadable.iter().cloned().map(Block::Text));
    let cost = run.summary.gpu_time().map(|time| Block::Text(format!("The run took {time}.")));
    let page = Page {
        title: run.name().into(),
        subtitle: subtitle.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" · "),
        simulation_notice: run.simulation_notice(),
        conclusion: Some(Conclusion::of(run)),
        sections: vec![
            ("Comparisons", run.verdicts.iter().flat_map(comparison).collect()),
            (
                "Cases",
                [cases::grid(&run.summary), remarks(run)]
                    .into_iter()
                    .filter_map(Block::table_unless_empty)
                    .chain(cost)
                    .collect(),
            ),
            ("Classes", classes(run)),
            ("Sessions", Block::table_unless_empty(traffic::sessions(&run.summary)).into_iter().collect()),
            ("Figures", figures.collect()),
            ("What differed", provenance::differences(run)),
            ("Errors by class", vec![errors(run)]),
            ("Provenance", provenance::blocks(run)),
            ("Repeat this run", command.into_iter().map(Block::Code).collect()),
        ],
    };
    page.html()
}

fn comparison(verdict: &Verdict) -> Vec<Block> {
    let Verdict { name, baseline, candidate, .. } = verdict;
    let pairs = format::count(verdict.pairs, "pair");
    let row = |metric: &MetricVerdict| {
        let value = |value| Cell::shown(value, |value| format::quantity(value, &metric.unit));
        let percent = |percent| Cell::shown(percent, format::signed_percent);
        vec![
            Cell::text(&metric.metric),
            Cell::text(metric.outcome).toned(conclusion::tone(metric.outcome)),
            value(metric.baseline),
            value(metric.candidate),
            percent(metric.change_pct),
            percent(metric.lower_pct),
            percent(metric.upper_pct),
            Cell::shown(Some(metric.threshold_pct), |threshold| format!("{threshold}%")),
            Cell::text(&metric.reason),
        ]
    };
    let columns = ["Metric", "Outcome", "Baseline", "Candidate", "Change", "Lower", "Upper", "Threshold", "Why"];
    let heading = Block::Text(format!("{name}: {candidate} against the baseline {baseline}, in {pairs} of runs."));
    let table = Block::table_unless_empty(Grid::new(&columns, verdict.metrics.iter().map(row)));
    let warning = |text: &String| vec![Cell::text("warning").toned(Tone::Unsure), Cell::text(text)];
    let warnings = Block::table_unless_empty(Grid::new(&["Kind", "Message"], verdict.warnings.iter().map(warning)));
    let notes = verdict.notes.iter().cloned().map(Block::Text);
    std::iter::once(heading).chain(table).chain(warnings).chain(notes).collect()
}

fn classes(run: &Run) -> Vec<Block> {
    const NOTE: &str = "What each class does to the others. A class is busy while over half of its peak number of \
                        requests are in flight. Classes that peak together share the blame; to be sure, compare \
                        with a case that switches one off.";
    let interference = Block::table_unless_empty(traffic::interference(&run.summary));
    let explained = interference.into_iter().flat_map(|table| [Block::Text(NOTE.into()), table]);
    Block::table_unless_empty(traffic::classes(&run.summary)).into_iter().chain(explained).collect()
}

fn remarks(run: &Run) -> Grid {
    let mut rows = Vec::new();
    for Case { result, .. } in &run.cases {
        let row =
            |kind, tone, text: &str| vec![Cell::text(&result.testcase), Cell::text(kind).toned(tone), Cell::text(text)];
        if result.has_failed() {
            rows.push(row("failure", Tone::Bad, cases::failure_reason(result)));
        }
        rows.extend(result.warnings.iter().map(|warning| row("warning", Tone::Unsure, warning)));
    }
    Grid::new(&["Case", "Kind", "Message"], rows)
}

fn errors(run: &Run) -> Block {
    let rows = run.cases.iter().flat_map(error_rows);
    let table = Block::table_unless_empty(Grid::new(&["Case", "Class", "Requests", "Messages"], rows));
    table.unwrap_or_else(|| Block::Text("No failed request was recorded.".into()))
}

fn error_rows(case: &Case) -> Vec<Vec<Cell>> {
    let metrics = &case.result.metrics;
    let row = |class: &str, count: Option<f64>| {
        let errors = metrics.error_counts().into_iter().filter(|error| error.class == class);
        let messages: Vec<_> = errors.map(|error| format!("{} × {}", error.count, error.message)).collect();
        vec![Cell::text(&case.result.testcase), Cell::text(class), Cell::number(count), Cell::text(messages.join("\n"))]
    };
    match (metrics.errors_by_class(), case.metric(Metric::Failed)) {
        (Some(classes), _) => classes.iter().map(|(class, count)| row(class, count.as_f64())).collect(),
        (None, Some(count)) if count > 0.0 => vec![row("unknown", Some(count))],
        (None, _) => Vec::new(),
    }
}
