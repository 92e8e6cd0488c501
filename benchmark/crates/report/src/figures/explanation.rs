//! The change of a mean latency, part by part.

use brixbench_model::{Change, Verdict};

use crate::chart::rows::{Mark, Row, RowChart};
use crate::chart::{Chart, Figure, Style};
use crate::run::Run;
use crate::{explanation, format};

/// Among several verdicts, a part under this share of its whole's change is left to the tables.
const LEAST_SHARE: f64 = 0.1;

/// Only of the verdicts that name a cause.
pub fn figure(run: &Run) -> Option<Figure> {
    let rows: Vec<_> = run.verdicts.iter().filter_map(|verdict| rows(run, verdict)).flatten().collect();
    let subject = match &run.verdicts[..] {
        [only] => format!("{} against {}", only.candidate, only.baseline),
        _ => "Each candidate against its baseline".into(),
    };
    let small = if run.verdicts.len() > 1 { " Small parts are left out." } else { "" };
    (!rows.is_empty()).then(|| Figure {
        title: "Where the time went".into(),
        note: format!(
            "{subject}. The pale bars add up to the full one above them; left is faster. A whisker joins the bounds \
             from the pairs of runs.{small}"
        ),
        chart: Chart::Rows(RowChart {
            panels: vec![("Change, against the baseline's whole latency".into(), "%")],
            panels_share_a_scale: false,
            rows,
        }),
    })
}

fn rows(run: &Run, verdict: &Verdict) -> Option<Vec<Row>> {
    let why = verdict.explanation.as_ref().filter(|why| why.cause.is_some())?;
    let split = why.latencies.first().filter(|split| split.parts.len() > 1)?;
    let row = |(position, (name, change)): (usize, (String, Change))| {
        let Change { baseline_ms, candidate_ms, points, .. } = change;
        let (is_whole, bounds) = (position == 0, change.lower_points.zip(change.upper_points));
        let [old, new] = [baseline_ms, candidate_ms].map(format::milliseconds);
        Row {
            label: if is_whole { run.row_label(verdict, &brixbench_model::in_words(&split.metric)) } else { name },
            style: run.case(&verdict.candidate).map_or(Style::NEUTRAL, |case| case.style),
            has_failed: false,
            marks: vec![Some(Mark::Part { points, bounds, is_whole })],
            remark: format!("{points:+.1}{}, from {old} to {new} ms", if is_whole { "%" } else { " points" }),
        }
    };
    let is_shown = |(_, change): &(String, Change)| {
        run.verdicts.len() == 1 || change.points.abs() >= LEAST_SHARE * split.change.points.abs()
    };
    Some(explanation::rows(split).filter(is_shown).enumerate().map(row).collect())
}
