//! `--test-threads`: the tests are divided into lanes that cannot disturb each other, and several lanes run at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::Scope;

use brixbench_model::{CaseResult, RunKey};
use brixbench_scenario::settings::Settings;
use brixbench_scenario::{Case, Provider, Serving, Step};
use libtest_mimic::{Completion, Failed};
use parking_lot::Mutex;

use super::{Suite, errors, job};
use crate::log::Log;
use crate::selection::{Selection, Test};

type Outcome = Result<Completion, Failed>;

/// Two tests that hold the same thing take turns.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Held<'a> {
    Namespace(&'a str),
    Server(String),
    /// The points of a matrix that differ only in their load share a deployment.
    Deployment(usize, &'a str),
}

/// Gives the lanes that may run at once, and the tests that run afterwards with nothing beside them.
///
/// A verdict or a study must not depend on what else happened to run, so its cases are among the latter.
fn divide(selection: &Selection, settings: &Settings) -> (Vec<Vec<usize>>, Vec<usize>) {
    let is_judged = |test: &Test| {
        selection.tests.iter().any(|other| !matches!(other.step, Step::Case(_)) && selection.needs(other, test))
    };
    let (mut lanes, mut alone) = (Vec::<(BTreeSet<Held>, Vec<usize>)>::new(), Vec::new());
    for (index, test) in selection.tests.iter().enumerate() {
        let Some(case) = selection.case(test).filter(|_| !is_judged(test)) else {
            alone.push(index);
            continue;
        };
        let (mut held, mut tests) = (held_by(case, test.scenario, settings), vec![index]);
        let meeting: Vec<_> = lanes.extract_if(.., |(other, _)| !other.is_disjoint(&held)).collect();
        for (mut other, mut its_tests) in meeting {
            held.append(&mut other);
            tests.append(&mut its_tests);
        }
        tests.sort_unstable();
        lanes.push((held, tests));
    }
    let mut lanes: Vec<_> = lanes.into_iter().map(|(_, tests)| tests).collect();
    lanes.sort_unstable();
    (lanes, alone)
}

fn held_by<'a>(case: &'a Case, scenario: usize, settings: &Settings) -> BTreeSet<Held<'a>> {
    let mut held = BTreeSet::from([Held::Deployment(scenario, &case.deployment_key)]);
    match &case.serving {
        Serving::Kubernetes(stack) if job::is_in_pod(case, settings) => {
            let of_objects = stack.manifest.objects.iter().filter_map(|object| object.namespace.as_deref());
            let theirs =
                if let Provider::Service(running) = &stack.provider { Some(&*running.service.namespace) } else { None };
            let shared = brixbench_deploy::shared_namespaces(stack).iter().copied();
            held.extend(of_objects.chain(theirs).chain(shared).chain([&*stack.namespace]).map(Held::Namespace));
        }
        Serving::Endpoint(url) => _ = held.insert(Held::Server(url.origin().ascii_serialization())),
        Serving::Kubernetes(_) | Serving::Process(_) => {}
    }
    held
}

/// A case's future needs a stack like that of the main thread.
fn spawn<'scope>(scope: &'scope Scope<'scope, '_>, work: impl FnOnce() + Send + 'scope) {
    // Without the thread, its tests fail, since their outcomes never arrive.
    let _ = std::thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, work);
}

impl Suite {
    /// Starts all the tests. Gives, for each in the selection's order, where its outcome will arrive.
    pub fn start_lanes<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        threads: usize,
    ) -> Vec<Receiver<Outcome>> {
        let (senders, receivers): (Vec<_>, Vec<_>) = self.shared.selection.tests.iter().map(|_| channel()).unzip();
        let (lanes, alone) = divide(&self.shared.selection, &self.shared.settings);
        let (at_once, later) = (threads.min(lanes.len()), alone.len());
        self.shared.console.say(&format!(
            "Cases that run at once: up to {}; tests that run alone afterwards: {later}",
            at_once.max(1)
        ));
        spawn(scope, move || {
            let waiting = Mutex::new((1..).zip(lanes));
            let next_lane = || waiting.lock().next();
            // A panic fails the tests whose outcomes never arrive, and must not keep the suite from closing.
            let run_all = std::panic::AssertUnwindSafe(|| {
                std::thread::scope(|lanes| {
                    for _ in 0..at_once {
                        spawn(lanes, || {
                            std::iter::from_fn(next_lane)
                                .for_each(|(lane, tests)| self.run_lane(lane, &tests, &senders))
                        });
                    }
                });
                self.note_neighbours();
                self.run_lane(0, &alone, &senders);
            });
            let _ = std::panic::catch_unwind(run_all);
        });
        receivers
    }

    fn run_lane(&self, lane: usize, tests: &[usize], outcomes: &[Sender<Outcome>]) {
        let (mut pool, console) = (self.pool.lock().for_lane(lane), self.shared.console.for_lane());
        for (position, &index) in tests.iter().enumerate() {
            let _ = outcomes[index].send(self.run_with(&mut pool, &console, index, tests.get(position + 1).copied()));
        }
        let log = Log::new(&console);
        if let Err(error) = self.shared.runtime.block_on(pool.release(log.clone())) {
            console.note(&format!("error: {}", errors::stored_text(&error)));
            self.has_erred.store(true, Relaxed);
        }
        log.end_phase();
        self.pool.lock().take_kept_of(pool);
    }

    /// Records for each result which other runs were on its nodes, or on this machine, while it ran.
    fn note_neighbours(&self) {
        let stores = self.stores.lock();
        let of_store =
            |(scenario, results): (usize, Vec<CaseResult>)| results.into_iter().map(move |result| (scenario, result));
        let results = stores.iter().map(|(scenario, store)| (*scenario, store.lock().summary().results.clone()));
        let all: Vec<_> = results.flat_map(of_store).collect();
        for (scenario, store) in stores.iter() {
            let mut neighbours = BTreeMap::<String, Vec<String>>::new();
            for (_, result) in all.iter().filter(|(own, _)| own == scenario) {
                let is_another = |(own, other): &&(usize, CaseResult)| {
                    own != scenario || other.testcase.case != result.testcase.case
                };
                let beside = all.iter().filter(is_another).filter(|(_, other)| has_run_beside(result, other));
                let name = |(own, other): &(usize, CaseResult)| {
                    format!("{}/{}", self.shared.selection.scenarios[*own].name, other.testcase.case)
                };
                neighbours
                    .insert(result.testcase.to_string(), Vec::from_iter(beside.map(name).collect::<BTreeSet<_>>()));
            }
            store.lock().set_neighbours(|key: &RunKey| neighbours.remove(&key.to_string()).unwrap_or_default());
        }
    }
}

fn has_run_beside(a: &CaseResult, b: &CaseResult) -> bool {
    let began_before_the_end =
        |a: &CaseResult, b: &CaseResult| a.started_at.zip(b.finished_at).is_some_and(|(start, end)| start < end);
    // A case without pods has its client, and perhaps its servers, on this machine.
    let nodes = |run: &CaseResult| match &run.provenance.namespace {
        Some(_) => run.provenance.pods.iter().filter_map(|pod| Some(Some(pod.node.clone()?))).collect(),
        None => BTreeSet::from([None]),
    };
    began_before_the_end(a, b) && began_before_the_end(b, a) && !nodes(a).is_disjoint(&nodes(b))
}
