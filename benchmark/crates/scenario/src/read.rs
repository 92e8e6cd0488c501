//! A scenario file as a whole.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use brixbench_model::text::suggestion;
use brixbench_model::{HistoryPlan, Metric, Plan, Statistic, StudyPlan, default_thresholds};
use brixbench_store::{files, redact};

use crate::format::ScenarioFile;
use crate::plan::{Case, Scenario};
use crate::yaml::{self, Spot};
use crate::{Overrides, case, compare, history, no_effect, sharing, tune};

const MAX_CASES: usize = 1024;

/// Reads a scenario and every file that it names.
pub fn read(path: &Path) -> Result<Scenario> {
    read_with(path, &Overrides::default())
}

pub fn read_with(path: &Path, overrides: &Overrides) -> Result<Scenario> {
    let file = yaml::File::read(path)?;
    let root = file.only_document()?;
    redact::learn(&root.to_json());
    let spots = root.key("Tests").items();
    if let Some(retired) = spots.iter().map(|spot| spot.key("deployer")).find(Spot::is_present) {
        return Err(retired.error("this key is retired; use `provider`"));
    }
    let keys: ScenarioFile = root.read()?;
    check_name(&root.key("Scenario"), &keys.scenario)?;
    let compared = keys.compare.iter().flat_map(|keys| &keys.name);
    keys.tests
        .iter()
        .map(|keys| &keys.name)
        .chain(compared)
        .chain([&keys.scenario])
        .for_each(|name| redact::protect(name));
    if keys.tests.is_empty() {
        return Err(root.key("Tests").error("the scenario has no cases"));
    }

    let price = crate::price::read(keys.price.as_ref(), &root.key("Price"))?;
    let mut names = Names::default();
    let (mut cases, studied) = (Vec::<Case>::new(), Vec::from_iter(keys.tune.iter().map(|keys| &keys.case)));
    for (keys, spot) in keys.tests.iter().zip(&spots) {
        for case in case::read(keys, spot, overrides, price.as_ref(), studied.contains(&&keys.name))? {
            names.claim(&spot.key("name"), &case.name)?;
            cases.push(case);
        }
        if cases.iter().filter(|case| !case.is_studied).count() > MAX_CASES {
            return Err(spot.error(format!("the scenario is over the limit of {MAX_CASES} cases")));
        }
    }
    // The points of a study are no tests, so nothing else may name them.
    let mut points: Vec<_> = cases.extract_if(.., |case| case.is_studied).collect();
    let mut studies = Vec::<StudyPlan>::new();
    for (tune, spot) in keys.tune.iter().zip(root.key("Tune").items()) {
        let entries: Vec<_> = keys.tests.iter().map(|keys| keys.name.as_str()).collect();
        if !entries.contains(&tune.case.as_str()) || studies.iter().any(|other| other.case == tune.case) {
            let problem = if entries.contains(&tune.case.as_str()) {
                "another study tunes this case".into()
            } else {
                format!("there is no case `{}`{}", tune.case, suggestion(&tune.case, &entries))
            };
            return Err(spot.key("case").error(problem));
        }
        let is_own = |case: &Case| case.sweep.as_ref().is_some_and(|point| point.case == tune.case);
        let study = tune::read(tune, &spot, &Vec::from_iter(points.iter().filter(|case| is_own(case))))?;
        names.claim(&spot.key("name"), &study.name)?;
        redact::protect(&study.name);
        let reported =
            [study.goal.clone()].into_iter().chain(default_thresholds(&[], 0.0).into_iter().map(|it| it.metric));
        let reported: Vec<_> = reported.collect();
        points.iter_mut().filter(|case| is_own(case)).try_for_each(|case| case.report(&reported))?;
        studies.push(study);
    }
    let (mut comparisons, mut sharing) = (Vec::new(), Vec::new());
    for (keys, spot) in keys.compare.iter().zip(root.key("Compare").items()) {
        for comparison in compare::read(keys, &spot, &cases)? {
            names.claim(&spot.key("name"), &comparison.name)?;
            no_effect::check_arms(&comparison, &cases, &spot)?;
            comparisons.push(comparison);
            sharing.push((keys.share_engines, spot.key("shareEngines")));
        }
    }
    let plans: Vec<_> = comparisons.iter().zip(sharing).map(|(plan, (shares, spot))| (plan, shares, spot)).collect();
    sharing::mark_arms(&mut cases, &plans)?;
    let family = comparisons.iter().map(|plan| plan.thresholds.len() * plan.candidates.len()).sum();
    for plan in &mut comparisons {
        plan.family = family;
    }
    let mut histories = Vec::new();
    for (keys, spot) in keys.history.iter().zip(root.key("History").items()) {
        for plan in history::read(keys, &spot, &cases)? {
            names.claim(&spot.key("cases"), &plan.name)?;
            histories.push(plan);
        }
    }
    let family = histories.iter().map(|plan| plan.thresholds.len()).sum();
    for plan in &mut histories {
        plan.family = family;
    }
    cases.append(&mut points);
    for case in &mut cases {
        report_judged_percentiles(case, &comparisons, &histories)?;
    }
    Ok(Scenario { name: keys.scenario, path: path.into(), cases, comparisons, histories, studies })
}

fn report_judged_percentiles(case: &mut Case, comparisons: &[Plan], histories: &[HistoryPlan]) -> Result<()> {
    let judging = comparisons.iter().filter(|comparison| comparison.arms().any(|arm| arm == case.name));
    let followed = histories.iter().filter(|plan| plan.case == case.name).flat_map(|plan| &plan.thresholds);
    let gated = judging.flat_map(|comparison| &comparison.thresholds).chain(followed).map(|it| it.metric.clone());
    let metrics: Vec<_> = gated.chain(case.expect.bounds.iter().map(|bound| bound.metric.clone())).collect();
    case.report(&metrics)
}

impl Case {
    /// Sees to it that its results hold these metrics. A percentile is in them only where the workload asks for it.
    pub fn report(&mut self, metrics: &[String]) -> Result<()> {
        self.sizes.iter_mut().try_for_each(|size| size.report(metrics))?;
        let mut reported = self.workload.options.metric_percentiles.clone();
        for name in metrics {
            if let Ok(Metric::Latency(Statistic::Percentile(percent), _)) = Metric::of_key(name)
                && !reported.contains(&percent)
            {
                reported.push(percent);
            }
        }
        let reported: Vec<_> = reported.iter().map(f64::to_string).collect();
        self.workload.options.refine("metric-percentiles", reported.join(","))
    }
}

/// The YAML files of a folder, by name.
pub fn scenario_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.with_context(|| format!("cannot list {}", folder.display()))?;
    // Editors and macOS leave hidden twins beside a file.
    let shown = entries.iter().filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    let mut paths: Vec<_> = shown.map(|entry| entry.path()).collect();
    paths.retain(|path| {
        path.extension().is_some_and(|e| e.eq_ignore_ascii_case("yaml") || e.eq_ignore_ascii_case("yml"))
    });
    paths.sort();
    Ok(paths)
}

fn check_name(spot: &Spot, name: &str) -> Result<()> {
    if name.trim().is_empty() || name.chars().any(char::is_control) {
        return Err(spot.error("a name must be one line of text"));
    }
    Ok(())
}

/// The names of a scenario's tests, by the folder that each gets.
#[derive(Default)]
struct Names(HashMap<String, Vec<(String, usize)>>);

impl Names {
    fn claim(&mut self, spot: &Spot, name: &str) -> Result<()> {
        check_name(spot, name)?;
        let folder = files::slug(name);
        if files::is_reserved(&folder) {
            return Err(spot.error(format!("a run's folder needs the name `{folder}` for itself; choose another")));
        }
        let sharers = self.0.entry(folder.clone()).or_default();
        for (other, line) in sharers.iter() {
            if other == name {
                return Err(spot.error(format!("`{name}` is already used on line {line}")));
            }
            // Names in another script are told apart by a hash.
            if other.is_ascii() && name.is_ascii() {
                return Err(
                    spot.error(format!("`{name}` and `{other}` (line {line}) would share the folder `{folder}`"))
                );
            }
        }
        sharers.push((name.into(), spot.line()));
        Ok(())
    }
}
