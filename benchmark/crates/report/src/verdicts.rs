//! Verdicts as files and for a terminal.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use brixbench_model::display::{SIMULATED, csv_cell, one_line};
use brixbench_model::{Difference, Direction, MetricVerdict, Verdict, Verdicts};
use brixbench_store::files;

use crate::explanation;
use crate::format::{self, markdown as escaped, or_dash};
use crate::grid::Grid;

const COLUMNS: [&str; 7] = ["Metric", "Baseline", "Candidate", "Change", "Bounds", "Threshold", "Outcome"];
const CSV_HEADER: &str = "comparison,baseline,candidate,simulated,metric,unit,direction,threshold_pct,pairs,\
                          baseline_value,candidate_value,change_pct,lower_pct,upper_pct,improved,repeats_needed,\
                          outcome,reason";

/// Writes `comparison.json`, `comparison.csv` and `comparison.md`, unless there is no verdict.
pub fn write(verdicts: &[Verdict], dir: &Path) -> Result<()> {
    if verdicts.is_empty() {
        return Ok(());
    }
    files::write_json(&dir.join(files::COMPARISON_JSON), &Verdicts::new(verdicts.into()))?;
    files::write_with(&dir.join(files::COMPARISON_CSV), |file| write_csv(verdicts, file))?;
    files::write(&dir.join(files::COMPARISON_MARKDOWN), markdown(verdicts))
}

/// For a terminal.
pub fn table(verdicts: &[Verdict]) -> String {
    let block = |verdict: &Verdict| {
        let mut text = one_line(&format!("{}: {} ({})", verdict.name, verdict.outcome, verdict.arms())) + "\n";
        text += &(one_line(&explanation::headline(verdict)) + ".\n");
        if !verdict.metrics.is_empty() {
            text += &format::table(&COLUMNS, 1..6, verdict.metrics.iter().map(|metric| cells(metric).into()));
        }
        let differences = verdict.differences.iter().map(|difference| format!("differs: {}", sentence(difference)));
        let notes = verdict.notes.iter().map(|note| format!("note: {note}"));
        let warnings = verdict.warnings.iter().map(|warning| format!("warning: {warning}"));
        let why = explanation::sentences(verdict).iter().map(|sentence| format!("why: {sentence}"));
        // The headline has already said what was ruled out.
        let account = Some(verdict.account()).filter(|account| verdict.ruled_out().as_ref() != Some(account));
        let lines = account.into_iter().chain(why).chain(differences).chain(notes).chain(warnings);
        text.extend(lines.chain(verdict.simulated.then(|| SIMULATED.into())).map(|line| one_line(&line) + "\n"));
        text
    };
    verdicts.iter().map(block).collect::<Vec<_>>().join("\n")
}

/// For a pull request.
pub fn markdown(verdicts: &[Verdict]) -> String {
    let section = |verdict: &Verdict| {
        let mut parts = vec![format!("### {}: {}\n", escaped(&verdict.name), verdict.outcome)];
        parts.extend(verdict.simulated.then(|| format!("**{SIMULATED}**\n")));
        let why = explanation::sentences(verdict).iter().map(|sentence| format!(" {}", escaped(sentence)));
        parts.push(format!("**{}.**{}\n", escaped(&explanation::headline(verdict)), why.collect::<String>()));
        parts.push(format!("Compared {}: {}.\n", escaped(&verdict.arms()), escaped(&verdict.account())));
        if !verdict.metrics.is_empty() {
            let row = |metric| format!("| {} |\n", cells(metric).map(|cell| escaped(&cell)).join(" | "));
            let rows: String = verdict.metrics.iter().map(row).collect();
            parts.push(format!("| {} |\n|---|--:|--:|--:|--:|--:|---|\n{rows}", COLUMNS.join(" | ")));
        }
        if let Some(why) = explanation::with_cause(verdict) {
            let grids = [explanation::parts(why.latencies.first()), explanation::shares(why)];
            parts.extend(grids.iter().filter(|grid| !grid.rows.is_empty()).map(Grid::markdown));
        }
        let differences = verdict.differences.iter().map(|difference| format!("Differs: {}", sentence(difference)));
        let notes = verdict.notes.iter().map(|note| format!("Note: {note}"));
        let warnings = verdict.warnings.iter().map(|warning| format!("Warning: {warning}"));
        parts.push(warnings.chain(differences).chain(notes).map(|item| format!("- {}\n", escaped(&item))).collect());
        parts.join("\n").trim_end().to_owned() + "\n"
    };
    verdicts.iter().map(section).collect::<Vec<_>>().join("\n")
}

/// One row a metric, and one for each comparison that was invalid as a whole.
fn write_csv(verdicts: &[Verdict], out: &mut impl Write) -> io::Result<()> {
    let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(out);
    csv.write_record(CSV_HEADER.split(','))?;
    for verdict in verdicts {
        let names =
            ([&verdict.name, &verdict.baseline, &verdict.candidate].map(|name| csv_cell(name)), verdict.simulated);
        for m in &verdict.metrics {
            let gate = (
                csv_cell(&m.metric),
                if m.in_points { "points" } else { &m.unit },
                m.direction,
                m.threshold_pct,
                m.pairs,
            );
            let values = [m.baseline, m.candidate, m.change_pct, m.lower_pct, m.upper_pct];
            csv.serialize((&names, gate, values, m.improved, m.repeats_needed, m.outcome, csv_cell(&m.reason)))?;
        }
        if verdict.metrics.is_empty() {
            csv.serialize((&names, [""; 4], verdict.pairs, [""; 7], verdict.outcome, csv_cell(&verdict.reason)))?;
        }
    }
    csv.flush()
}

fn cells(metric: &MetricVerdict) -> [String; 7] {
    let value = |value: Option<f64>| or_dash(value, |value| format::quantity(value, &metric.unit));
    let percent = |percent: Option<f64>| or_dash(percent, |change| metric.signed(change));
    let bounds = match metric.lower_pct {
        Some(_) => format!("{} to {}", percent(metric.lower_pct), percent(metric.upper_pct)),
        None => "-".into(),
    };
    let sign = if metric.direction == Direction::LowerIsBetter { '+' } else { '-' };
    [
        metric.metric.clone(),
        value(metric.baseline),
        value(metric.candidate),
        percent(metric.change_pct),
        bounds,
        format!("{sign}{}", metric.amount(metric.threshold_pct)),
        format!("{}{}", metric.outcome, if metric.improved { " (improved)" } else { "" }),
    ]
}

fn sentence(Difference { aspect, baseline, candidate, .. }: &Difference) -> String {
    format!("{aspect} is {baseline} in the baseline and {candidate} in the candidate")
}
