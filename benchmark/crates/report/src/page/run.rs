//! A run's `report.html`.

use anyhow::Result;
use brixbench_model::Metric;

use super::{Block, Page, comparison, provenance};
use crate::chart::Drawing;
use crate::conclusion::Conclusion;
use crate::grid::{Cell, Grid, Tone};
use crate::run::{Case, Run};
use crate::{cases, charts, cost, drills, studies, traffic};

/// A table of more rows goes under its charts.
const LONG_TABLE: usize = 8;
const RANGES: &str = "A row with repeats shows their geometric mean, and under it their range.";

/// The answer comes first, then the evidence for it. All else is folded away.
pub fn html(run: &Run, mut drawings: Vec<Drawing>) -> Result<String> {
    let metadata = run.metadata.as_ref();
    let subtitle = metadata.map(|metadata| [metadata.run_id.clone(), metadata.target.to_string()]).unwrap_or_default();
    let mut chart = |name: &str| drawings.extract_if(.., |drawing| drawing.name == name).next().map(Block::Chart);

    let verdicts = [chart(charts::EXPLANATION), chart(charts::COMPARISONS)].into_iter().flatten();
    let verdicts = verdicts.chain(comparison::blocks(&run.verdicts)).collect();
    let events = Block::table(drills::grid(run))
        .into_iter()
        .flat_map(|table| [chart(charts::REPLICAS), Some(table)])
        .flatten()
        .collect();
    let mut tuning = Vec::new();
    for study in &run.studies {
        tuning.extend((run.studies.len() > 1).then(|| Block::Heading(study.name.clone())));
        tuning.extend(charts::of_study(study).iter().filter_map(|name| chart(name)));
        tuning.extend(Block::table(studies::ranking(run, study, studies::SHOWN)));
        let is_long = study.ranking.len() > studies::SHOWN;
        tuning.extend(Block::folded(
            "Every point that was tried",
            Block::table(studies::ranking(run, study, usize::MAX)).filter(|_| is_long),
        ));
        tuning.extend(Block::folded("Points that failed", Block::table(studies::failures(study))));
        let confirmation = comparison::blocks(study.verdict.as_slice());
        tuning.extend(Block::folded("The default gate on the fresh pairs", confirmation));
    }
    let steps = Block::folded("Each step of the searches", Block::table(cases::steps(run)));
    let mut load = [Block::table(cost::grid(run)), chart(charts::FRONTIER), chart(charts::SWEEP), steps];
    if run.arms().len() > LONG_TABLE {
        load[..3].rotate_left(1);
    }
    let overview = [
        Block::table(cases::grid(run)),
        run.has_repeats().then(|| Block::Text(RANGES.into())),
        Block::table(remarks(run)),
        chart(charts::OVERVIEW),
        run.summary.gpu_time().map(|time| Block::Text(format!("The run took {time}."))),
    ];
    let mut sections = vec![
        ("Tuning", tuning),
        ("Events", events),
        ("Comparisons", verdicts),
        ("Cases", overview.into_iter().flatten().collect()),
        ("Load and cost", load.into_iter().flatten().collect()),
        ("Classes", classes(run)),
        ("Sessions", Block::table(traffic::sessions(run)).into_iter().collect()),
    ];
    // A study of capacity or cost has its answer there.
    if run.verdicts.is_empty() && !cost::findings(run).is_empty() {
        sections.swap(3, 4);
    }
    let folded = drawings.into_iter().map(|drawing| Block::Folded(drawing.title.clone(), vec![Block::Chart(drawing)]));
    sections.push(("More figures", folded.chain(run.unreadable.iter().cloned().map(Block::Text)).collect()));
    sections.push(("Details", details(run)));
    let page = Page {
        title: run.name().into(),
        subtitle: subtitle.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" · "),
        simulation_notice: run.simulation_notice(),
        conclusion: Some(Conclusion::of(run)),
        sections,
    };
    page.html()
}

fn details(run: &Run) -> Vec<Block> {
    let errors = Grid::new(&["Case", "Class", "Requests", "Messages"], run.cases_and_steps().flat_map(error_rows));
    let command = run.metadata.iter().map(|metadata| metadata.command.clone()).filter(|command| !command.is_empty());
    let all = [
        Block::folded("The engines' own figures, as means", Block::table(cases::engines(run))),
        Block::folded("Cold start", Block::table(drills::startups(run))),
        Block::folded("Failed requests, by kind", Block::table(errors)),
        Block::folded("What differed between the cases", provenance::differences(run)),
        Block::folded("What ran", provenance::blocks(run)),
        Block::folded("Repeat this run", command.map(Block::Code)),
    ];
    all.into_iter().flatten().collect()
}

fn classes(run: &Run) -> Vec<Block> {
    const NOTE: &str = "What each class does to the others. A class is busy while over half of its peak number of \
                        requests are in flight. Classes that peak together share the blame; to be sure, compare \
                        with a case that switches one off.";
    let interference = Block::table(traffic::interference(run));
    let explained = interference.into_iter().flat_map(|table| [Block::Text(NOTE.into()), table]);
    Block::table(traffic::classes(run)).into_iter().chain(explained).collect()
}

fn remarks(run: &Run) -> Grid {
    let mut rows = Vec::new();
    // A step's misses are in the table of steps, and its failure is its search's.
    for case @ Case { result, .. } in &run.cases {
        let row =
            |kind, tone, text: &str| vec![Cell::text(&result.testcase), Cell::text(kind).toned(tone), Cell::text(text)];
        if case.has_failed() {
            rows.push(row("failure", Tone::Bad, case.failure_reason()));
        }
        rows.extend(result.warnings.iter().map(|warning| row("warning", Tone::Unsure, warning)));
    }
    Grid::new(&["Case", "Kind", "Message"], rows)
}

fn error_rows(case: &Case) -> Vec<Vec<Cell>> {
    let metrics = &case.result.metrics;
    let row = |class: &str, count: Option<f64>| {
        let errors = metrics.error_messages.iter().flatten().filter(|error| error.class == class);
        let messages: Vec<_> = errors.map(|error| format!("{} × {}", error.count, error.message)).collect();
        vec![Cell::text(&case.result.testcase), Cell::text(class), Cell::number(count), Cell::text(messages.join("\n"))]
    };
    match (&metrics.errors_by_class, case.metric(Metric::Failed)) {
        (Some(classes), _) => classes.iter().map(|(class, count)| row(class, Some(*count as f64))).collect(),
        (None, Some(count)) if count > 0.0 => vec![row("unknown", Some(count))],
        (None, _) => Vec::new(),
    }
}
