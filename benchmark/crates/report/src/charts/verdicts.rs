//! Charts of verdicts: each interval against its threshold, and the change of a mean latency, part by part.

use brixbench_model::{Change, Direction, MetricVerdict, Outcome, Verdict, in_words};

use crate::chart::rows::{Mark, Row, RowChart};
use crate::chart::{Chart, Style};
use crate::run::Run;
use crate::{explanation, format};

/// Among several verdicts, a part under this share of its whole's change is left to the tables.
const LEAST_SHARE: f64 = 0.1;

pub fn comparisons(run: &Run) -> Option<Chart> {
    // A share that passes would only add a row in other units.
    let is_shown = |gate: &&MetricVerdict| !gate.in_points || gate.outcome != Outcome::Pass;
    let rows = run
        .verdicts
        .iter()
        .flat_map(|verdict| verdict.metrics.iter().filter(is_shown).map(|gate| gate_row(run, verdict, gate)));
    let note = "The dot is the estimate, in the candidate's colour. The line joins the bounds that decide the outcome; \
                one pair of runs has none. Red is worse than the threshold.";
    let plot = RowChart::of_percentages("Change from the baseline", rows.collect());
    Chart::rows("Comparisons against their thresholds", note, plot)
}

fn gate_row(run: &Run, verdict: &Verdict, gate: &MetricVerdict) -> Row {
    let higher_is_worse = gate.direction == Direction::LowerIsBetter;
    let bounds = gate.lower_pct.zip(gate.upper_pct);
    let threshold = if higher_is_worse { gate.threshold_pct } else { -gate.threshold_pct };
    let mark = gate.change_pct.map(|estimate| Mark::Change { estimate, bounds, threshold, higher_is_worse });
    let change = gate.change_pct.map(|change| format!(", {}", gate.signed(change)));
    let remark = format!("{}{}", gate.outcome, change.unwrap_or_default());
    row(run, verdict, run.row_label(verdict, &in_words(&gate.metric)), mark, remark)
}

/// It shows only the verdicts that name a cause.
pub fn explanation(run: &Run) -> Option<Chart> {
    let rows = run.verdicts.iter().filter_map(|verdict| part_rows(run, verdict)).flatten().collect();
    let (subject, small) = match &run.verdicts[..] {
        [only] => (format!("{} against {}", only.candidate, only.baseline), ""),
        _ => ("Each candidate against its baseline".into(), " Small parts are left out."),
    };
    let note = format!(
        "{subject}. The pale bars add up to the full one above them; left is faster. A whisker joins the bounds \
         from the pairs of runs.{small}"
    );
    let plot = RowChart::of_percentages("Change, against the baseline's whole latency", rows);
    Chart::rows("Where the time went", &note, plot)
}

fn part_rows(run: &Run, verdict: &Verdict) -> Option<Vec<Row>> {
    let split = explanation::with_cause(verdict)?.latencies.first().filter(|split| split.parts.len() > 1)?;
    let part_row = |(position, (name, change)): (usize, (String, Change))| {
        let Change { baseline_ms, candidate_ms, points, .. } = change;
        let (is_whole, bounds) = (position == 0, change.lower_points.zip(change.upper_points));
        let [old, new] = [baseline_ms, candidate_ms].map(format::milliseconds);
        let label = if is_whole { run.row_label(verdict, &in_words(&split.metric)) } else { name };
        let remark = format!("{points:+.1}{}, from {old} to {new} ms", if is_whole { "%" } else { " points" });
        row(run, verdict, label, Some(Mark::Part { points, bounds, is_whole }), remark)
    };
    let is_shown = |(_, change): &(String, Change)| {
        run.verdicts.len() == 1 || change.points.abs() >= LEAST_SHARE * split.change.points.abs()
    };
    Some(explanation::rows(split).filter(is_shown).enumerate().map(part_row).collect())
}

/// The row has the candidate's colour.
fn row(run: &Run, verdict: &Verdict, label: String, mark: Option<Mark>, remark: String) -> Row {
    let style = run.case(&verdict.candidate).map_or(Style::NEUTRAL, |case| case.style);
    Row { label, style, has_failed: false, marks: vec![mark], remark }
}
