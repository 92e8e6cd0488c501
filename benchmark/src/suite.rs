//! One invocation of the harness: what is checked before the first test, shared among them, and said after the last.

mod case;
mod client;
mod errors;
mod experiments;
mod exports;
mod history;
mod job;
mod lanes;
mod measure;
mod origin;
mod outcome;
mod pool;
mod shrink;
mod step;
mod store;
mod tuning;
mod turns;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use brixbench_model::{Grade, Target};
use brixbench_scenario::settings::{Settings, TargetKind};
use brixbench_scenario::{Scenario, Step};
use libtest_mimic::{Completion, Failed};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use self::exports::Exports;
use self::history::Archive;
pub use self::job::{check as check_case, check_datasets, fresh_salt, namespaces};
pub use self::origin::{accepted, of as origin_of};
use self::pool::Pool;
use self::store::Store;
pub use self::turns::claim_folder;
use crate::console::Console;
use crate::log::Log;
use crate::repeat::Repeat;
use crate::selection::Selection;
use crate::stop::{Reason, Stop};

pub struct Suite {
    shared: Shared,
    /// Tests that run one at a time use this pool. A lane has one of its own, and hands over what it keeps.
    pool: Mutex<Pool>,
    /// By scenario, from its first test on.
    stores: Mutex<BTreeMap<usize, Arc<Mutex<Store>>>>,
    /// Something went wrong that no stored result shows.
    has_erred: AtomicBool,
    /// A run's folder could not be made, which is the user's setting and no finding.
    lacks_folder: AtomicBool,
    _turn: Option<File>,
}

/// What no test changes.
struct Shared {
    runtime: Runtime,
    selection: Selection,
    repeat: Repeat,
    settings: Arc<Settings>,
    console: Arc<Console>,
    stop: Stop,
    exports: Exports,
    archive: Archive,
}

/// What one test borrows from the suite.
struct Runner<'a> {
    scenario: &'a Scenario,
    shared: &'a Shared,
    pool: &'a mut Pool,
    store: &'a Mutex<Store>,
    console: &'a Arc<Console>,
    /// A study also stops a run when its budget is spent.
    stop: Stop,
}

/// One worker keeps signals and locks served while the main thread computes.
pub fn runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?)
}

impl Suite {
    /// Checks the files, then the permissions, then takes the locks. Nothing else is touched yet.
    ///
    /// A caller that opens one suite after another listens for signals itself, and gives its `outer_stop`.
    pub fn open(
        settings: Settings,
        selection: &Selection,
        console: Arc<Console>,
        repeat: Repeat,
        outer_stop: Option<&Stop>,
    ) -> Result<Self> {
        let (settings, runtime, stop) = (Arc::new(settings), runtime()?, outer_stop.cloned().unwrap_or_default());
        let cases: Vec<_> = selection.cases().collect();
        for case in &cases {
            job::check(case, &settings).with_context(|| format!("case {}", case.name))?;
        }
        job::check_datasets(&cases)?;
        let exports = Exports::new(&settings)?;
        let archive = Archive::read(selection, &settings, &exports)?;
        let mut pool = runtime.block_on(Pool::connect(&settings, &cases, &stop, Log::new(&console)))?;
        console.say(&target_line(pool.target(cases.iter().copied())));
        for warning in &settings.warnings {
            console.say(&format!("warning: {warning}"));
        }
        let mut stores = BTreeMap::new();
        if let Some(run) = &selection.resumed {
            stores.insert(0, Arc::new(Store::resume(run.clone(), &selection.scenarios[0], &settings, &pool)?.into()));
        }
        let first = &selection.scenarios[selection.tests[0].scenario];
        // On a cluster the leases refuse a second run, which would fail all but one of nextest's.
        let takes_turns =
            std::env::var_os("NEXTEST").is_some() || cases.iter().any(|case| !job::is_in_pod(case, &settings));
        let turn = takes_turns.then(|| turns::await_turn(&settings, &console)).flatten();
        runtime.block_on(pool.lock(&cases, &format!("scenario {}", first.name)))?;
        if outer_stop.is_none() {
            stop.listen(&runtime, settings.timeout, console.clone())?;
        }
        let shared =
            Shared { runtime, selection: selection.clone(), repeat, settings, console, stop, exports, archive };
        Ok(Self {
            shared,
            pool: pool.into(),
            stores: stores.into(),
            has_erred: false.into(),
            lacks_folder: false.into(),
            _turn: turn,
        })
    }

    /// Runs the selection's test at `index`.
    pub fn run(&self, index: usize) -> Result<Completion, Failed> {
        self.run_with(&mut self.pool.lock(), &self.shared.console, index, Some(index + 1))
    }

    /// `next` is the test that is to use the same pool after this one.
    fn run_with(
        &self,
        pool: &mut Pool,
        console: &Arc<Console>,
        index: usize,
        next: Option<usize>,
    ) -> Result<Completion, Failed> {
        if let Some(reason) = self.shared.stop.reason() {
            return Ok(Completion::ignored_with(format!("not run: {reason}")));
        }
        match self.try_run(pool, console, index, next) {
            Ok((grade, _)) if grade.is_pass() => Ok(Completion::Completed),
            Ok((_, cause)) => Err(cause.into()),
            Err(error) => {
                self.has_erred.store(true, Relaxed);
                Err(errors::stored_text(&error).into())
            }
        }
    }

    /// Runs the selection's only case and closes, with no table and no report. Gives the run's folder.
    pub fn run_alone(self) -> Result<PathBuf> {
        let mut pool = self.pool.lock();
        let ran = self.try_run(&mut pool, &self.shared.console, 0, None);
        let log = Log::new(&self.shared.console);
        let closed = self.shared.runtime.block_on(pool.close(log.clone()));
        log.end_phase();
        self.shared.console.log_to(None);
        ran.and(closed)?;
        let mut store =
            self.stores.lock().remove(&0).and_then(Arc::into_inner).context("the case has no run")?.into_inner();
        store.finish()?;
        Ok(store.path().into())
    }

    /// Gives the test's grade, and the reasons for it.
    fn try_run(
        &self,
        pool: &mut Pool,
        console: &Arc<Console>,
        index: usize,
        next: Option<usize>,
    ) -> Result<(Grade, String)> {
        let shared @ Shared { runtime, selection, repeat, settings, .. } = &self.shared;
        let test = selection.tests[index];
        let scenario = &selection.scenarios[test.scenario];
        let store = match self.stores.lock().entry(test.scenario) {
            Entry::Occupied(store) => store.get().clone(),
            Entry::Vacant(place) => {
                let selected = selection.of_scenario(test.scenario).map(|test| selection.name(test)).collect();
                let command = repeat.command(settings, &scenario.path, settings.target());
                let origin = settings
                    .submitter
                    .as_ref()
                    .map_or_else(|| runtime.block_on(origin::of(&scenario.path)), |it| it.origin.clone());
                let store = Store::create(scenario, selected, command, origin, settings, pool);
                place.insert(Arc::new(store.inspect_err(|_| self.lacks_folder.store(true, Relaxed))?.into())).clone()
            }
        };
        console.log_to(store.lock().log());
        console.begin_test(&selection.name(&test));
        let mut runner = Runner { scenario, shared, pool, store: &store, console, stop: shared.stop.clone() };
        let case = match test.step {
            Step::Case(case) => &scenario.cases[case],
            Step::Comparison(comparison) => return runner.compare(&scenario.comparisons[comparison]),
            Step::Study(study) => return runner.tune(&scenario.studies[study]),
            Step::History(history) => return runner.judge_history(&scenario.histories[history]),
        };
        let next = next.and_then(|next| selection.tests.get(next)).filter(|next| next.scenario == test.scenario);
        let result = runner.run_case(case, next.and_then(|next| selection.case(next)))?;
        Ok((Grade::of_result(&result), result.error.unwrap_or_default()))
    }

    /// `any_failed` is the test library's view, which also covers a panic.
    pub fn close(&self, any_failed: bool) -> ExitCode {
        let Shared { runtime, selection, console, stop, exports, .. } = &self.shared;
        let log = Log::new(console);
        let mut errors = Vec::from_iter(runtime.block_on(self.pool.lock().close(log.clone())).err());
        log.end_phase();
        for store in self.stores.lock().values() {
            let store = &mut *store.lock();
            console.log_to(store.log());
            errors.extend(store.finish().err());
            console.say(&store.tables());
            errors.extend(runtime.block_on(exports.finish(store, console, stop)));
            console.say("");
        }
        console.log_to(None);
        console.say(&target_line(self.pool.lock().target(selection.cases())));
        let errors: Vec<_> = errors.iter().map(|error| format!("error: {}", errors::stored_text(error))).collect();
        for line in self.closing_hints().iter().chain(&errors) {
            console.say(line);
        }

        let grade = self.grade();
        let failed_otherwise = self.has_erred.load(Relaxed) || !errors.is_empty() || (any_failed && grade.is_pass());
        ExitCode::from(match stop.reason() {
            Some(Reason::Signal(_)) => 130,
            Some(Reason::Timeout(_) | Reason::Budget) => 1,
            None if self.lacks_folder.load(Relaxed) || errors::disk_was_full() => 2,
            None if failed_otherwise => 1,
            None => grade.exit_code(),
        })
    }

    /// Of the tests that were asked for now; a resumed run may hold others.
    fn grade(&self) -> Grade {
        let selection = &self.shared.selection;
        let mut worst = Grade::Passed;
        for (&scenario, store) in self.stores.lock().iter() {
            let store = store.lock();
            let is_asked = |name: &str| selection.of_scenario(scenario).any(|it| selection.bare_name(it) == name);
            // A failed repeat counts through its comparison, which it makes invalid.
            let asked =
                store.grades().into_iter().filter(|(name, grade)| is_asked(name) && *grade != Grade::RepeatFailed);
            worst = asked.map(|(_, grade)| grade).fold(worst, Grade::max);
        }
        worst
    }

    fn closing_hints(&self) -> Vec<String> {
        let Shared { selection, repeat, settings, stop, .. } = &self.shared;
        let mut hints = Vec::new();
        for (&scenario, store) in self.stores.lock().iter() {
            let store = store.lock();
            if store.summary().simulated && settings.target() == TargetKind::Simulated {
                let path = &selection.scenarios[scenario].path;
                hints.push(format!("  on a cluster: {}", repeat.command(settings, path, TargetKind::Cluster)));
            }
        }
        hints.extend(self.pool.lock().kept().iter().map(|what| format!("Kept: {what}; `brixbench clean` removes it")));
        // A detached run resumes by itself.
        if let Some((reason, store)) =
            stop.reason().zip(self.stores.lock().values().last()).filter(|_| settings.submitter.is_none())
        {
            hints.push(format!("The run was {reason}. Continue it with --resume {}", store.lock().path().display()));
        }
        hints
    }
}

fn target_line(target: Target) -> String {
    match target {
        Target::Simulated => {
            format!("Target: {target}. A model of the engine makes these numbers; no GPU is measured.")
        }
        _ => format!("Target: {target}"),
    }
}
