//! A run as files, as a CI's summary and for a terminal.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use brixbench_model::{Metadata, Study, Summary};
use brixbench_stats::imported;
use brixbench_store::files;
use rayon::prelude::*;

use crate::chart::{Chart, Drawing};
use crate::conclusion::Conclusion;
use crate::format::{self, markdown};
use crate::grid::Grid;
use crate::run::Run;
use crate::trend::{self, Trend};
use crate::{cases, charts, conclusion, junit, page, studies, traffic, verdicts};

/// Draws a run's charts, `report.html` and `junit.xml` into its folder, and returns the report's path.
pub fn render(run_dir: &Path) -> Result<PathBuf> {
    plot(&[run_dir.into()], None)
}

/// Draws one run or `summary.csv`, the trend over several, or result files as one run, and returns the page's path.
///
/// Without `out`, a run's files go into its own folder, and a trend's into `trend` beside the newest run.
/// Those of result files go into `NAME-report` beside the first, or `report` within it if it is a folder.
pub fn plot(inputs: &[PathBuf], out: Option<&Path>) -> Result<PathBuf> {
    let (results, others): (Vec<_>, Vec<_>) = inputs.iter().partition(|input| imported::holds_results(input));
    let mut runs = others.iter().map(|input| Run::open(input)).collect::<Result<Vec<_>>>()?;
    match (results.first(), others.first()) {
        (Some(result), Some(run)) => {
            bail!("{} is a run and {} is a client's result; draw them one at a time", run.display(), result.display())
        }
        (Some(_), None) => runs.push(Run::of_results(inputs)?),
        (None, _) => {}
    }
    let (out, html) = match <[Run; 1]>::try_from(runs) {
        Ok([mut run]) => {
            run.read_case_files();
            let out = out.map_or_else(|| run.folder.clone(), PathBuf::from);
            // A CI would take the tests that are still to come for failures.
            if run.metadata.is_some() && !run.is_running {
                files::write(&out.join(files::JUNIT), junit::xml(&run)?)?;
            }
            let drawings = write_charts(&out, charts::of_run(&run), run.simulation_notice())?;
            (out, page::run::html(&run, drawings)?)
        }
        Err(runs) => {
            let trend = Trend::new(runs)?;
            let out = out.map_or_else(|| trend.default_folder(), |out| Ok(out.into()))?;
            let drawings = write_charts(&out, vec![("trend".into(), trend.chart())], trend.simulation_notice())?;
            (out, trend::html(&trend, drawings)?)
        }
    };
    let report = out.join(files::REPORT);
    files::write(&report, html)?;
    Ok(report)
}

fn write_charts(out: &Path, charts: Vec<(String, Option<Chart>)>, notice: Option<String>) -> Result<Vec<Drawing>> {
    let written = charts.into_par_iter().map(|(name, chart)| {
        let [svg, png] = ["svg", "png"].map(|extension| out.join(files::FIGURES).join(format!("{name}.{extension}")));
        let Some(chart) = chart else {
            // One that an earlier drawing left would pass for this run's.
            let _ = (std::fs::remove_file(svg), std::fs::remove_file(png));
            return Ok(None);
        };
        let drawing = chart.draw(&name, notice.as_deref());
        files::write(&svg, &drawing.wide.svg)?;
        files::write(&png, drawing.png().with_context(|| format!("cannot draw {}", png.display()))?)?;
        Ok(Some(drawing))
    });
    written.filter_map(Result::transpose).collect()
}

/// Appends the run's verdict and cases, as Markdown, to the file that `GITHUB_STEP_SUMMARY` names.
pub fn append_step_summary(run_dir: &Path, file: &Path) -> Result<()> {
    let run = Run::open(run_dir)?;
    let Conclusion { headline, reasons, .. } = Conclusion::of(&run);
    let mut parts = vec![format!("## brixbench {}: {}\n", markdown(run.name()), markdown(&headline))];
    parts.extend(run.simulation_notice().map(|notice| format!("**{notice}.** {}\n", page::SIMULATION_CAVEAT)));
    parts.push(reasons.iter().map(|reason| format!("- {}\n", markdown(reason))).collect());
    let grids = [cases::grid(&run), cases::steps(&run)];
    parts.extend(grids.iter().filter(|grid| !grid.rows.is_empty()).map(Grid::markdown));
    if !run.verdicts.is_empty() {
        parts.push(verdicts::markdown(&run.verdicts));
    }
    let appended = OpenOptions::new().append(true).create(true).open(file);
    appended
        .and_then(|mut file| file.write_all(format!("\n{}", parts.join("\n")).as_bytes()))
        .with_context(|| format!("cannot append to {}", file.display()))
}

/// The cases side by side, for a terminal. It has no final newline.
pub fn case_table(summary: &Summary, metadata: &Metadata, studies: Vec<Study>) -> String {
    let run = Run { studies, ..Run::new(Path::new(""), Some(metadata.clone()), summary.clone()) };
    let grids = [cases::grid(&run), cases::steps(&run), traffic::classes(&run)];
    let rankings = run.studies.iter().map(|study| studies::ranking(&run, study, studies::SHOWN));
    let grids: Vec<_> = rankings.chain(grids).collect();
    let tables = grids.iter().filter(|grid| !grid.rows.is_empty()).map(Grid::terminal);
    let label = if summary.simulated { " (simulated)" } else { "" };
    let findings =
        Vec::from_iter(conclusion::findings(&run).iter().map(|sentence| format::printable(sentence) + label));
    tables.chain((!findings.is_empty()).then(|| findings.join("\n"))).collect::<Vec<_>>().join("\n\n")
}
