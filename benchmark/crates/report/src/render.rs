//! Writing figures, pages and CI summaries to disk.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use brixbench_stats::imported;
use brixbench_store::files;
use rayon::prelude::*;

use crate::chart::{Drawing, Figure};
use crate::conclusion::Conclusion;
use crate::figures::trend::Trend;
use crate::format::markdown;
use crate::grid::Grid;
use crate::run::Run;
use crate::{cases, figures, junit, page, verdicts};

/// Draws a run's figures, `report.html` and `junit.xml` into its folder, and returns the report's path.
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
            let drawings = write_figures(&out, figures::of_run(&run), run.simulation_notice())?;
            (out, page::run::html(&run, drawings)?)
        }
        Err(runs) => {
            let trend = Trend::new(runs)?;
            let out = out.map_or_else(|| trend.default_folder(), |out| Ok(out.into()))?;
            let drawings = write_figures(&out, vec![("trend", trend.figure())], trend.simulation_notice())?;
            (out, page::trend::html(&trend, drawings)?)
        }
    };
    let report = out.join(files::REPORT);
    files::write(&report, html)?;
    Ok(report)
}

fn write_figures(out: &Path, figures: Vec<(&str, Option<Figure>)>, notice: Option<String>) -> Result<Vec<Drawing>> {
    let written = figures.into_par_iter().map(|(name, figure)| {
        let [svg, png] = ["svg", "png"].map(|extension| out.join(files::FIGURES).join(format!("{name}.{extension}")));
        let Some(figure) = figure else {
            // One that an earlier drawing left would pass for this run's.
            let _ = (std::fs::remove_file(svg), std::fs::remove_file(png));
            return Ok(None);
        };
        let drawing = figure.draw(name, notice.as_deref());
        files::write(&svg, &drawing.svg)?;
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
