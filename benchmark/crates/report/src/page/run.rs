//! A run's `report.html`.

use anyhow::Result;
use brixbench_model::{Metric, Study};

use brixbench_store::files;

use super::{Block, Page, comparison, provenance};
use crate::chart::Drawing;
use crate::conclusion::Conclusion;
use crate::grid::{Cell, Grid, Tone};
use crate::run::{Case, Run};
use crate::{cases, charts, cost, drills, studies, traffic};

/// A larger chart is only linked, so that a run of hundreds of cases still opens quickly on a phone.
const MOST_CHART_BYTES: usize = 400_000;
const RANGES: &str = "A row with repeats shows their geometric mean, and under it their range.";

/// Every kind of run has the same order: the answer, the tables behind it, their charts, and the cases. The rest is folded.
pub fn html(run: &Run, mut drawings: Vec<Drawing>) -> Result<String> {
    let metadata = run.metadata.as_ref();
    let subtitle = metadata.map(|metadata| [metadata.run_id.clone(), metadata.target.to_string()]).unwrap_or_default();
    let too_large = drawings.extract_if(.., |it| it.wide.svg.len() + it.wide.hover.len() > MOST_CHART_BYTES);
    let links: Vec<_> =
        too_large.map(|it| Block::Link(it.title, format!("{}/{}.svg", files::FIGURES, it.name))).collect();
    let mut chart = |name: &str| drawings.extract_if(.., |drawing| drawing.name == name).next().map(Block::chart);

    let mut findings: Vec<_> = run.studies.iter().flat_map(|study| of_study(run, study)).collect();
    findings.extend(comparison::blocks(&run.verdicts));
    findings.extend(Block::headed("Events", Block::table(drills::grid(run))));
    findings.extend(Block::headed("Failures and warnings", Block::table(remarks(run))));
    let steps = Block::folded("Each step of the searches", Block::table(cases::steps(run)));
    findings.extend(Block::headed("Capacity and cost", Block::table(cost::grid(run)).into_iter().chain(steps)));

    let of_studies = run.studies.iter().flat_map(charts::of_study);
    let usual = [charts::REPLICAS, charts::EXPLANATION, charts::COMPARISONS, charts::FRONTIER, charts::SWEEP];
    let main_charts = of_studies.chain(usual.map(String::from)).filter_map(|name| chart(&name)).collect();

    let mut overview = Vec::from_iter(Block::table(cases::grid(run)));
    overview.extend(run.has_repeats().then(|| Block::Text(RANGES.into())));
    overview.extend(Block::headed("Classes", classes(run)));
    overview.extend(Block::headed("Sessions", Block::table(traffic::sessions(run))));
    overview.extend(chart(charts::OVERVIEW));
    overview.extend(run.summary.gpu_time().map(|time| Block::Text(format!("The run took {time}."))));

    let more = drawings.into_iter().map(Block::folded_chart).chain(Block::headed("Too large for this page", links));
    let more = more.chain(run.unreadable.iter().cloned().map(Block::Text));
    let sections = vec![
        ("Findings", findings),
        ("Charts", main_charts),
        ("Cases", overview),
        ("More charts", more.collect()),
        ("Details", details(run)),
    ];
    let page = Page {
        title: run.name().into(),
        subtitle: subtitle.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" · "),
        simulation_notice: run.simulation_notice(),
        conclusion: Some(Conclusion::of(run)),
        sections,
    };
    page.html()
}

fn of_study(run: &Run, study: &Study) -> Vec<Block> {
    let blocks = [
        Block::table(studies::ranking(run, study, usize::MAX)),
        Block::folded("Points that failed", Block::table(studies::failures(study))),
        Block::folded("The default gate on the fresh pairs", comparison::blocks(study.verdict.as_slice())),
    ];
    Block::headed(
        &format!("{}: the points that were tried, from the best on", study.name),
        blocks.into_iter().flatten(),
    )
}

fn details(run: &Run) -> Vec<Block> {
    let errors = Grid::new(&["Case", "Class", "Requests", "Messages"], run.cases_and_steps().flat_map(error_rows));
    let command = run.metadata.iter().map(|metadata| metadata.command.clone()).filter(|command| !command.is_empty());
    let all = [
        Block::folded("The engines' own metrics, as means", Block::table(cases::engines(run))),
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
