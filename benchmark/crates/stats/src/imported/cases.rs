//! Result files as the cases of a run, for its report.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use brixbench_model::{CaseResult, RunKey, Summary, SweepPoint};

use super::guidellm::SYNCHRONOUS;
use super::load::{self, RATE, STEP, Settings};
use super::reading::Imported;
use super::sources;

/// The name of the series that files of one load each make together.
const POOLED: &str = "results";

/// Results that are drawn as one line.
struct Series {
    name: String,
    runs: Vec<Imported>,
}

/// A case for each load. An input with several loads is a series of its own; the others make one together.
pub fn summary(inputs: &[PathBuf]) -> Result<Summary> {
    let names = input_names(inputs);
    let title = names.join(", ");
    let mut all = Vec::<Series>::new();
    for (input, name) in inputs.iter().zip(names) {
        let mut runs = sources::read(input)?;
        if let Some(cause) = runs.iter().find_map(|run| run.unread.as_ref()) {
            bail!("{cause}");
        }
        runs.retain(|run| !all.iter().flat_map(|series| &series.runs).any(|known| run.is_copy_of(&known.result)));
        all.push(Series { name, runs });
    }
    let all = pool(all);

    let is_alone = all.len() == 1;
    let mut results = Vec::<CaseResult>::new();
    for series in all {
        let points = load::points(&[series.loads()]).concat();
        for (run, point) in series.runs.into_iter().zip(points) {
            let name = match (point.is_empty(), is_alone) {
                (true, _) => series.name.clone(),
                (false, true) => load::name(&point),
                (false, false) => format!("{}/{}", series.name, load::name(&point)),
            };
            let earlier = results.iter().filter(|result| result.testcase.case == name).count();
            results.push(case(run, RunKey::nth(&name, earlier as u32 + 1), &series.name, point));
        }
    }
    Ok(Summary::new(&title, results, Default::default()))
}

impl Series {
    fn loads(&self) -> Vec<&load::Load> {
        self.runs.iter().map(|run| &run.load).collect()
    }
}

fn has_several(loads: Vec<&load::Load>) -> bool {
    load::points(&[loads]).iter().flatten().any(|point| !point.is_empty())
}

/// Files of one and the same load stay apart, under their own names.
fn pool(all: Vec<Series>) -> Vec<Series> {
    let (mut sweeps, singles): (Vec<_>, Vec<_>) = all.into_iter().partition(|series| has_several(series.loads()));
    if has_several(singles.iter().flat_map(Series::loads).collect()) {
        sweeps.push(Series { name: POOLED.into(), runs: singles.into_iter().flat_map(|series| series.runs).collect() });
    } else {
        sweeps.extend(singles);
    }
    sweeps
}

/// The files' own names, unless two are equal.
fn input_names(inputs: &[PathBuf]) -> Vec<String> {
    let short = |path: &Path| {
        let name = if path.is_dir() { path.file_name() } else { path.file_stem() };
        name.unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
    };
    let names: Vec<_> = inputs.iter().map(|input| short(input)).collect();
    if names.iter().enumerate().any(|(at, name)| names[..at].contains(name)) {
        return inputs.iter().map(|input| input.display().to_string()).collect();
    }
    names
}

fn case(run: Imported, key: RunKey, series: &str, mut point: Settings) -> CaseResult {
    let Imported { mut result, load, caveats, .. } = run;
    if let Some(step) = point.remove(STEP) {
        let rate = load.option(RATE).filter(|_| step != SYNCHRONOUS).unwrap_or(&step);
        let rounded = rate.parse().ok().filter(|rate: &f64| rate.is_finite()).map(brixbench_model::display::number);
        point.insert(RATE.into(), rounded.unwrap_or_else(|| rate.into()));
    }
    result.provenance.workload = load.settings().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
    result.provenance.stack.insert("file".into(), result.testcase.to_string());
    // A file of several results has a line after its name, and so is no path.
    result.result_path = Some(PathBuf::from(result.testcase.to_string())).filter(|path| path.is_file());
    result.sweep = (!point.is_empty()).then(|| SweepPoint { case: series.into(), values: point });
    result.repeat_of = key.is_repeat().then(|| key.case.clone());
    result.testcase = key;
    result.warnings.extend(caveats);
    result
}
