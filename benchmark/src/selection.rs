//! Which scenarios are read, and which of their tests run.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use brixbench_scenario::settings::{Settings, TargetKind};
use brixbench_scenario::{Case, Overrides, Scenario, Step};
use brixbench_store::RunFolder;
use brixbench_store::redact::REDACTED;
use libtest_mimic::Arguments;

pub const SCENARIO_FOLDER: &str = "testdata/scenarios";
/// What the Go brixbench runs when nothing is named.
const DEFAULT_ON_CLUSTER: &str = "aibrix-hello-world.yaml";

#[derive(Clone, Copy, PartialEq)]
pub enum Front {
    /// The filter goes to every test binary, so it may be meant for another.
    Cargo,
    Binary,
}

#[derive(Clone)]
pub struct Selection {
    pub scenarios: Arc<[Scenario]>,
    /// In the order in which they run.
    pub tests: Vec<Test>,
    pub left_out: Vec<String>,
    pub resumed: Option<RunFolder>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Test {
    /// The index of the test's scenario in its selection.
    pub scenario: usize,
    pub step: Step,
}

impl Selection {
    /// A resumed run decides the scenario and the target, and `settings` are changed to say so.
    pub fn new(settings: &mut Settings, filters: &[String], args: &Arguments, front: Front) -> Result<Self> {
        let resumed = settings.resume.as_deref().map(RunFolder::open).transpose()?;
        if let Some(run) = &resumed {
            adopt_settings(run, settings)?;
        }
        let scenarios = read(&paths(settings, filters)?, &Overrides::parse(&settings.set)?)?;
        let mut all = Vec::new();
        for (index, scenario) in scenarios.iter().enumerate() {
            all.extend(scenario.steps().into_iter().map(|step| Test { scenario: index, step }));
        }
        let mut selection = Self { scenarios: scenarios.into(), tests: Vec::new(), left_out: Vec::new(), resumed };
        let wanted: Vec<_> = all.iter().copied().filter(|test| selection.is_wanted(test, filters, args)).collect();
        let (tests, left_out): (Vec<_>, Vec<_>) =
            all.iter().partition(|test| wanted.iter().any(|w| selection.needs(w, test)));
        selection.left_out = left_out.iter().map(|test| selection.name(test)).collect();
        selection.tests = tests;

        let is_asked_for = front == Front::Binary || settings.scenario.is_some() || settings.chosen_target.is_some();
        if selection.tests.is_empty() && is_asked_for && !(args.list || args.ignored || args.bench) {
            let names: String = selection.left_out.iter().map(|name| format!("\n  {name}")).collect();
            let file = filters.iter().find(|filter| std::path::Path::new(filter).is_file());
            let hint = file.map(|file| format!("\nTo run the scenario in that file, write `--scenario {file}`."));
            bail!("no test matches `{}`; there are:{names}{}", filters.join(" "), hint.unwrap_or_default());
        }
        Ok(selection)
    }

    /// The first case of a scenario, and nothing else.
    pub fn of_first_case(scenario: Scenario) -> Self {
        let tests = vec![Test { scenario: 0, step: Step::Case(0) }];
        Self { scenarios: [scenario].into(), tests, left_out: Vec::new(), resumed: None }
    }

    /// `<scenario>/<case>`.
    pub fn name(&self, test: &Test) -> String {
        format!("{}/{}", self.scenarios[test.scenario].name, self.bare_name(test))
    }

    pub fn case(&self, test: &Test) -> Option<&Case> {
        let Step::Case(case) = test.step else { return None };
        Some(&self.scenarios[test.scenario].cases[case])
    }

    /// Gives the cases that may run, with the points of the studies.
    pub fn cases(&self) -> impl Iterator<Item = &Case> {
        self.tests.iter().flat_map(|test| {
            let scenario = &self.scenarios[test.scenario];
            let study = if let Step::Study(study) = test.step { Some(&scenario.studies[study]) } else { None };
            self.case(test).into_iter().chain(study.into_iter().flat_map(|study| scenario.points_of(study)))
        })
    }

    pub fn of_scenario(&self, scenario: usize) -> impl Iterator<Item = &Test> {
        self.tests.iter().filter(move |test| test.scenario == scenario)
    }

    pub fn bare_name(&self, test: &Test) -> &str {
        let scenario = &self.scenarios[test.scenario];
        match test.step {
            Step::Case(case) => &scenario.cases[case].name,
            Step::Comparison(comparison) => &scenario.comparisons[comparison].name,
            Step::History(history) => &scenario.histories[history].name,
            Step::Study(study) => &scenario.studies[study].name,
        }
    }

    fn is_wanted(&self, test: &Test, filters: &[String], args: &Arguments) -> bool {
        let name = self.name(test);
        let matches = |filter: &String| match args.exact {
            true => *filter == name || filter == self.bare_name(test),
            false => name.contains(filter),
        };
        // A comparison's default name holds its baseline's, and the name of one case must select that case alone.
        let scenario = &self.scenarios[test.scenario];
        let prefix = format!("{}/", scenario.name);
        let names_a_case = |filter: &String| {
            let is_for_this = self.case(test).is_some() || filter == self.bare_name(test) || *filter == name;
            !is_for_this
                && !prefix.contains(filter)
                && scenario
                    .cases
                    .iter()
                    .any(|case| !case.is_studied && format!("{prefix}{}", case.name).contains(filter))
        };
        let was_selected = self.resumed.as_ref().is_none_or(|run| run.metadata.selected.contains(&name));
        (filters.is_empty() || filters.iter().any(|filter| matches(filter) && !names_a_case(filter)))
            && was_selected
            && !args.skip.iter().any(matches)
            && !args.ignored
            && !args.bench
    }

    /// A verdict brings the cases that it judges with it.
    pub fn needs(&self, wanted: &Test, other: &Test) -> bool {
        let scenario = &self.scenarios[wanted.scenario];
        let is_judged = |case: &Case| match wanted.step {
            Step::Case(_) | Step::Study(_) => false,
            Step::Comparison(comparison) => scenario.comparisons[comparison].arms().any(|arm| arm == case.name),
            Step::History(history) => scenario.histories[history].case == case.name,
        };
        wanted == other || (other.scenario == wanted.scenario && self.case(other).is_some_and(is_judged))
    }
}

/// Takes over the target, the `--set` values and the scenario of a resumed run, and refuses another target or values.
fn adopt_settings(run: &RunFolder, settings: &mut Settings) -> Result<()> {
    let (path, metadata) = (run.path.display(), &run.metadata);
    let target = if metadata.simulated { TargetKind::Simulated } else { TargetKind::Cluster };
    ensure!(metadata.format_version > 0, "{path} is a run of the Go brixbench, which cannot be resumed");
    ensure!(settings.chosen_target.is_none_or(|chosen| chosen == target), "{path} ran on {}", metadata.target);
    settings.chosen_target = Some(target);
    if settings.set.is_empty() && !metadata.set.iter().any(|setting| setting.contains(REDACTED)) {
        settings.set = metadata.set.clone();
    }
    let has_same_set = settings.shown_set() == metadata.set;
    ensure!(has_same_set, "{path} ran with --set for [{}]; give the same", metadata.set.join(", "));
    // A checkout that has moved holds the scenario under the same last parts of its path.
    let stored = &metadata.scenario_path;
    let tails: Vec<_> = stored.ancestors().skip(1).filter_map(|root| stored.strip_prefix(root).ok()).collect();
    let moved = tails.iter().rev().map(|tail| settings.root.join(tail));
    let found = std::iter::once(stored.clone()).chain(moved).find(|path| path.is_file());
    settings.scenario.get_or_insert(found.unwrap_or(stored.clone()));
    Ok(())
}

fn paths(settings: &Settings, filters: &[String]) -> Result<Vec<PathBuf>> {
    let folder = settings.root.join(SCENARIO_FOLDER);
    if let Some(path) = &settings.scenario {
        return Ok(vec![path.clone()]);
    }
    if settings.target() == TargetKind::Cluster && filters.is_empty() {
        let path = folder.join(DEFAULT_ON_CLUSTER);
        ensure!(path.exists(), "a cluster run needs a scenario (--scenario, BENCHMARK_SCENARIO) or a filter");
        return Ok(vec![path]);
    }
    let paths = if folder.is_dir() { brixbench_scenario::scenario_files(&folder)? } else { Vec::new() };
    ensure!(
        !paths.is_empty(),
        "there is no *.yaml in {}; name a scenario with --scenario, or make one with `brixbench init`",
        folder.display()
    );
    Ok(paths)
}

fn read(paths: &[PathBuf], set: &Overrides) -> Result<Vec<Scenario>> {
    let scenarios = paths.iter().map(|path| brixbench_scenario::read_with(path, set)).collect::<Result<Vec<_>>>()?;
    set.refuse_unused()?;
    let mut names = HashMap::new();
    for Scenario { name, path, .. } in &scenarios {
        if let Some(other) = names.insert(name, path) {
            bail!("{} and {} are both the scenario `{name}`", other.display(), path.display());
        }
    }
    Ok(scenarios)
}
