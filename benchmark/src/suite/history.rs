//! A scenario's `History`: the earlier runs, the verdict against them, and the noise that they show.

use std::collections::BTreeMap;
use std::path::{PathBuf, absolute};

use anyhow::{Context, Result};
use brixbench_model::{
    DEFAULT_THRESHOLD_PCT, FORMAT_VERSION, Grade, HistoryPlan, JudgedHistory, LEAST_HISTORY, Noise, Outcome, Plan,
    RunKey, Verdict,
};
use brixbench_scenario::settings::{Settings, TargetKind};
use brixbench_scenario::{Scenario, Step};
use brixbench_stats::history::{self, Mainline, Runs};
use brixbench_stats::verdict::against_history::Question;
use brixbench_stats::verdict::{Arm, Gate};

use super::exports::Exports;
use super::{Runner, origin};
use crate::published::Copies;
use crate::repeat::quoted;
use crate::selection::Selection;

/// The archive holds the earlier runs, by scenario and by `from`.
pub struct Archive(BTreeMap<(String, Option<String>), Runs>);

impl Archive {
    /// It is read before the first case, so that a store that cannot be read costs no GPU time.
    pub fn read(selection: &Selection, settings: &Settings, exports: &Exports) -> Result<Self> {
        let mut archive = BTreeMap::new();
        for test in &selection.tests {
            let scenario = &selection.scenarios[test.scenario];
            let plan = match test.step {
                Step::Case(_) | Step::Study(_) => None,
                Step::Comparison(comparison) => scenario.history_of(&scenario.comparisons[comparison].baseline),
                Step::History(history) => Some(&scenario.histories[history]),
            };
            if let Some(plan) = plan.filter(|plan| !archive.contains_key(&key(scenario, plan))) {
                let runs = read(scenario, plan, settings, exports)
                    .with_context(|| format!("cannot read the runs for {}", plan.name))?;
                archive.insert(key(scenario, plan), runs);
            }
        }
        Ok(Self(archive))
    }
}

fn key(scenario: &Scenario, plan: &HistoryPlan) -> (String, Option<String>) {
    (scenario.name.clone(), plan.from.clone())
}

fn place(plan: &HistoryPlan, settings: &Settings) -> PathBuf {
    match &plan.from {
        Some(store) if brixbench_publish::is_published(store) => store.into(),
        Some(folder) => settings.root.join(folder),
        None => settings.log_dir.clone(),
    }
}

fn read(scenario: &Scenario, plan: &HistoryPlan, settings: &Settings, exports: &Exports) -> Result<Runs> {
    let takes_any = scenario.histories.iter().any(|plan| plan.differ.iter().any(|aspect| aspect == "scenario"));
    let wanted = Some(scenario.name.as_str()).filter(|_| !takes_any);
    let (mut copies, mut folder) = (Copies::default(), [place(plan, settings)]);
    copies.of_history(&mut folder, wanted)?;
    let mut all = if folder[0].exists() { history::read_folder(&folder[0])? } else { Runs::default() };
    all.runs.retain(|run| run.metadata().is_some_and(|it| wanted.is_none_or(|name| name == it.scenario)));
    // Where this run does not go there itself, a mistyped place would be a new history on every night.
    let place = place(plan, settings);
    all.missing = match plan.from.as_deref().filter(|from| brixbench_publish::is_published(from)) {
        Some(store) => (all.runs.is_empty() && !exports.publishes_to(store))
            .then(|| format!("{store} holds no run of this scenario, and this run is not published there")),
        None => (!place.exists() && absolute(&place)? != absolute(&settings.log_dir)?)
            .then(|| format!("the folder {} does not exist", place.display())),
    };
    Ok(all)
}

impl Runner<'_> {
    pub fn judge_history(&mut self, plan: &HistoryPlan) -> Result<(Grade, String)> {
        let question = Question::of_plan(plan, self.store.lock().summary())?;
        let scenario = absolute(&self.scenario.path)?;
        let accepted = |name: &String| {
            self.shared.runtime.block_on(origin::accepted(name, scenario.parent().unwrap_or(&scenario)))
        };
        let (earlier, current) = (self.earlier(plan), self.current());
        let mut history = question.gather(&earlier, &current, plan.accept.as_ref().map(accepted).as_ref());
        if history.runs.len() < LEAST_HISTORY {
            history.notes.push(format!("earlier runs are read from {}", place(plan, &self.shared.settings).display()));
        }
        self.store.lock().add_history(JudgedHistory { format_version: FORMAT_VERSION, plan: plan.clone(), history })?;
        let said = self.announce(&plan.name);
        if let Some(command) =
            self.store.lock().verdicts_of(&plan.name).find_map(|(verdict, _)| self.bisect_command(verdict))
        {
            self.console.heading(&format!("  To find the commit: {command}"));
        }
        Ok(said)
    }

    /// Nothing is learned unless the baseline has a `History` with enough runs.
    pub fn learn_noise(&self, comparison: &Plan) -> Result<Vec<Noise>> {
        let Some(plan) = self.scenario.history_of(&comparison.baseline) else { return Ok(Vec::new()) };
        let first = self.store.lock().summary().result(&RunKey::nth(&plan.case, 1)).cloned();
        let arm = Arm { name: plan.case.clone(), runs: first.into_iter().collect() };
        let gates = Gate::of_thresholds(&comparison.thresholds)?;
        let (mut runs, current) = (self.earlier(plan).runs, self.current());
        let mainline = Mainline::of(&current, &runs, &plan.differ);
        runs.retain(|run| mainline.excludes(run).is_none() && run.elsewhere_than(&current, &plan.differ).is_none());
        Ok(history::noise(&runs, &arm, &gates, plan.runs))
    }

    fn current(&self) -> history::Run {
        self.store.lock().as_run()
    }

    /// Gives the earlier runs of the plan's case. A resumed run finds itself in the archive, and perhaps later ones.
    fn earlier(&self, plan: &HistoryPlan) -> Runs {
        let all = &self.shared.archive.0[&key(self.scenario, plan)];
        let is_earlier =
            |run: &&history::Run| run.metadata().is_some_and(|it| it.started_at < self.store.lock().started_at());
        let runs = all.runs.iter().filter(is_earlier).map(|run| run.with_only(&plan.case));
        Runs { runs: runs.collect(), unreadable: all.unreadable.clone(), missing: all.missing.clone() }
    }

    /// There is a command only where a regression lies between two commits.
    fn bisect_command(&self, verdict: &Verdict) -> Option<String> {
        let (standing, settings) = (verdict.history.as_ref()?, &self.shared.settings);
        let (good, bad) = (standing.last_good.as_ref()?.origin.as_ref()?, standing.current.origin.as_ref()?);
        let gate = verdict.metrics.iter().find(|gate| gate.outcome == Outcome::Regression && !gate.in_points)?;
        let path = self.scenario.path.strip_prefix(&settings.root).unwrap_or(&self.scenario.path).to_string_lossy();
        let (good, bad) = (good.short(), bad.short());
        let mut words = vec!["brixbench", "bisect", "--scenario", &path, "--case", &verdict.candidate];
        words.extend(["--metric", &gate.metric, "--good", &good, "--bad", &bad, "--out", "bisect"]);
        let threshold = gate.threshold_pct.to_string();
        if gate.threshold_pct != DEFAULT_THRESHOLD_PCT {
            words.extend(["--threshold", &threshold]);
        }
        if settings.target() == TargetKind::Simulated {
            words.extend(["--target", "simulated"]);
        }
        let set = settings.shown_set();
        words.extend(set.iter().flat_map(|setting| ["--set", setting]));
        (good != bad).then(|| words.into_iter().map(quoted).collect::<Vec<_>>().join(" "))
    }
}
