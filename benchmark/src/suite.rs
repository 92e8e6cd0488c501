//! One invocation of the harness: what is checked before the first test, shared among them, and said after the last.

mod capacity;
mod case;
mod client;
mod comparison;
mod expect;
mod exports;
mod inputs;
mod job;
mod measure;
mod shrink;
mod stop;
mod store;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use brixbench_deploy::cluster::{Cluster, Locks};
use brixbench_deploy::{Deployment, Reporter, Ui};
use brixbench_model::redact::Redactor;
use brixbench_model::run::{CaseResult, Status};
use brixbench_scenario::Scenario;
use brixbench_scenario::settings::{Settings, Target};
use brixbench_stats::verdict::Outcome;
use tokio::runtime::Runtime;

use self::case::Live;
use self::exports::Exports;
pub use self::job::check as check_case;
use self::stop::{Reason, Stop};
use self::store::Store;
use crate::console::Console;
use crate::harness::{Repeat, Selection, Test};

const SIMULATED: &str = "SIMULATED";
const OWN_SERVERS: &str = "the servers that the cases name";

pub struct Suite {
    runtime: Runtime,
    runner: Runner,
    selection: Selection,
    repeat: Repeat,
    /// By scenario, from its first test on.
    stores: BTreeMap<usize, Store>,
    worst: Exit,
}

/// What running a case takes.
struct Runner {
    settings: Arc<Settings>,
    console: Arc<Console>,
    cluster: Option<Cluster>,
    locks: Option<Locks>,
    stop: Stop,
    exports: Exports,
    redactor: Redactor,
    /// A deployment that the next case will use.
    live: Option<Live>,
    /// What is deployed and was meant to stay.
    kept: Vec<Deployment>,
}

pub enum Ended {
    Passed,
    Failed(String),
    NotRun(String),
}

/// Ordered so that the greatest is the one to exit with.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    Passed,
    Inconclusive,
    Invalid,
    Failed,
}

/// One worker keeps signals and locks served while the main thread computes.
pub fn runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?)
}

impl Suite {
    /// Checks the files, then the permissions, then takes the locks. Nothing else is touched yet.
    pub fn open(settings: Settings, selection: &Selection, console: Arc<Console>, repeat: Repeat) -> Result<Self> {
        let (settings, runtime) = (Arc::new(settings), runtime()?);
        let cases: Vec<_> = selection.tests.iter().filter_map(|test| selection.case(test)).collect();
        for case in &cases {
            job::check(case, &settings).with_context(|| format!("case {}", case.name))?;
        }
        let needs_cluster =
            settings.target() == Target::Cluster && cases.iter().any(|case| case.serving.stack().is_some());
        let connect = needs_cluster.then(|| runtime.block_on(Cluster::connect(settings.clone(), console.clone())));
        let runner = Runner {
            exports: Exports::new(&settings)?,
            cluster: connect.transpose()?,
            locks: None,
            stop: Stop::default(),
            redactor: Redactor::default(),
            live: None,
            kept: Vec::new(),
            settings: settings.clone(),
            console: console.clone(),
        };
        let mut suite = Self {
            runtime,
            runner,
            selection: selection.clone(),
            repeat,
            stores: BTreeMap::new(),
            worst: Exit::Passed,
        };
        console.say(&suite.target_line());
        settings.warnings.iter().for_each(|warning| console.say(&format!("warning: {warning}")));
        if let Some(run) = &selection.resumed {
            let store = Store::resume(run.clone(), &selection.scenarios[0], &suite.runner)?;
            suite.stores.insert(0, store);
        }
        if let Some(cluster) = &suite.runner.cluster {
            let mut locks =
                Locks::new(cluster, &format!("scenario {}", selection.scenarios[selection.tests[0].scenario()].name));
            let locked = suite.runtime.block_on(async {
                for namespace in cluster.preflight(&cases).await? {
                    locks.acquire(&namespace).await?;
                }
                anyhow::Ok(())
            });
            if let Err(error) = locked {
                suite.runtime.block_on(locks.release());
                return Err(error);
            }
            suite.runner.locks = Some(locks);
        }
        suite.runner.stop.listen(&suite.runtime, settings.timeout, console)?;
        Ok(suite)
    }

    /// Runs the selection's test at `index`.
    pub fn run(&mut self, index: usize) -> Ended {
        if let Some(reason) = self.runner.stop.reason() {
            return Ended::NotRun(format!("not run: {reason}"));
        }
        let (test, scenarios) = (self.selection.tests[index], self.selection.scenarios.clone());
        let scenario = &scenarios[test.scenario()];
        let name = self.selection.name(&test);
        let (exit, cause) =
            self.try_run(index, scenario, &name).unwrap_or_else(|error| (Exit::Failed, format!("{error:#}")));
        self.runner.console.take();
        self.worst = self.worst.max(exit);
        if exit == Exit::Passed { Ended::Passed } else { Ended::Failed(cause) }
    }

    fn try_run(&mut self, index: usize, scenario: &Scenario, name: &str) -> Result<(Exit, String)> {
        let Self { runtime, runner, selection, stores, repeat, .. } = self;
        let test = selection.tests[index];
        let store = match stores.entry(test.scenario()) {
            Entry::Occupied(store) => store.into_mut(),
            Entry::Vacant(place) => {
                let selected = selection.tests.iter().filter(|other| other.scenario() == test.scenario());
                let command = repeat.command(&runner.settings, &scenario.path, runner.settings.target());
                let store =
                    Store::create(scenario, selected.map(|test| selection.name(test)).collect(), command, runner)?;
                place.insert(store)
            }
        };
        runner.console.log_to(store.log());
        runner.console.begin_test(name);
        let judged = |result: CaseResult| match result.status {
            Status::Passed => (Exit::Passed, String::new()),
            Status::Failed => (Exit::Failed, result.error.unwrap_or_default()),
        };
        runtime.block_on(async {
            Ok(match test {
                Test::Case { case, .. } => {
                    let case = &scenario.cases[case];
                    let next = selection.tests.get(index + 1).filter(|next| next.scenario() == test.scenario());
                    let next = next.and_then(|next| selection.case(next));
                    judged(match case.capacity {
                        Some(capacity) => runner.search_capacity(scenario, store, case, capacity).await?,
                        None => runner.run_case(scenario, store, case, 1, next).await?,
                    })
                }
                Test::Comparison { comparison, .. } => {
                    let comparison = &scenario.comparisons[comparison];
                    let (outcome, reasons) = runner.compare(scenario, store, comparison).await?;
                    let exit = match outcome {
                        Outcome::Pass => Exit::Passed,
                        Outcome::Inconclusive if comparison.allow_inconclusive => Exit::Passed,
                        Outcome::Inconclusive => Exit::Inconclusive,
                        Outcome::Invalid => Exit::Invalid,
                        Outcome::Regression => Exit::Failed,
                    };
                    (exit, reasons)
                }
            })
        })
    }

    /// `any_failed` is the test library's view, which also covers a panic.
    pub fn close(&mut self, any_failed: bool) -> ExitCode {
        let Self { runtime, runner, stores, .. } = self;
        let console = runner.console.clone();
        let mut errors = Vec::from_iter(runtime.block_on(runner.release()).err());
        if let Some(locks) = runner.locks.take() {
            runtime.block_on(locks.release());
        }
        console.take();
        for store in stores.values_mut() {
            console.log_to(store.log());
            errors.extend(store.finish().err());
            console.say(&store.tables());
            errors.extend(runtime.block_on(runner.exports.finish(store, &console, &runner.stop)));
            console.say("");
        }
        console.log_to(None);
        console.say(&self.target_line());
        self.closing_hints().iter().for_each(|hint| console.say(hint));
        errors.iter().for_each(|error| console.say(&format!("error: {error:#}")));

        let failed_otherwise = !errors.is_empty() || (any_failed && self.worst == Exit::Passed);
        ExitCode::from(match (self.runner.stop.reason(), self.worst) {
            (Some(Reason::Signal(_)), _) => 130,
            (Some(Reason::Timeout(_)), _) | (None, Exit::Failed) => 1,
            (None, _) if failed_otherwise => 1,
            (None, Exit::Invalid) => 2,
            (None, Exit::Inconclusive) => 3,
            (None, Exit::Passed) => 0,
        })
    }

    fn target_line(&self) -> String {
        let mut cases = self.selection.tests.iter().filter_map(|test| self.selection.case(test));
        let Runner { settings, cluster, .. } = &self.runner;
        match cluster {
            Some(cluster) => format!("Target: {}", cluster.description()),
            None if cases.any(|case| job::is_simulated(case, settings)) => {
                format!("Target: {SIMULATED}. A model of the engine makes these figures; no GPU is measured.")
            }
            None => format!("Target: {OWN_SERVERS}"),
        }
    }

    fn closing_hints(&self) -> Vec<String> {
        let Runner { settings, kept, stop, .. } = &self.runner;
        let mut hints = Vec::new();
        for (&scenario, store) in &self.stores {
            if store.has_simulated_results() && settings.target() == Target::Simulated {
                let command = self.repeat.command(settings, &self.selection.scenarios[scenario].path, Target::Cluster);
                hints.push(format!("  on a cluster: {command}"));
            }
        }
        let kept: std::collections::BTreeSet<_> = kept.iter().filter_map(Deployment::remains).collect();
        hints.extend(kept.iter().map(|what| format!("Kept: {what}; `brixbench clean` removes it")));
        if let Some((reason, store)) = stop.reason().zip(self.stores.values().last()) {
            hints.push(format!("The run was {reason}. Continue it with --resume {}", store.path().display()));
        }
        hints
    }
}

impl Runner {
    fn ui(&self) -> Ui {
        self.console.clone()
    }

    fn warn(&self, text: &str) {
        self.console.warn(text);
    }

    /// As `metadata.json` records it.
    fn target(&self, scenario: &Scenario, selected: &[String]) -> String {
        let mut cases =
            scenario.cases.iter().filter(|case| selected.contains(&format!("{}/{}", scenario.name, case.name)));
        match &self.cluster {
            Some(cluster) => cluster.description().into(),
            None if cases.any(|case| job::is_simulated(case, &self.settings)) => SIMULATED.into(),
            None => OWN_SERVERS.into(),
        }
    }
}
