//! Runs the end-to-end tests side by side, each in a process of its own, and reports how long each took.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::cluster::Cluster;
use crate::workspace;

/// The tests of each lane, by the beginnings of their paths. The longest match decides.
///
/// These tests mostly wait for Kubernetes. Each lane has a cluster of its own and runs its tests in the order of their
/// names, so what a test finds on its cluster never depends on timing. The first lane has the checkout's usual cluster,
/// which is the one that `cargo xtask cluster restart-api` restarts.
const LANES: [&[&str]; 4] = [
    &["cluster::", "elastic::", "faults::", "memory::", "stacks::dynamo::full::a_worker_that_takes_long"],
    &["cluster::full::", "providers::aibrix::", "publish::", "report::", "screens::", "drills::", "threads::"],
    &["detached::", "gpu_exporter::", "kubectl_oracle::", "predecessor::", "providers::"],
    &["faults::full::a_signal", "deadline::", "ordinary::", "own_objects::", "rendering::", "reuse::", "tenant::"],
];

/// How many of the slowest tests the summary names.
const SLOWEST: usize = 10;

/// The selected tests, in the order in which they run.
#[derive(Default)]
pub struct Schedule<'a> {
    pub lanes: [Vec<&'a str>; LANES.len()],
    /// Tests that no lane names run afterwards, one at a time. Those that measure time belong here.
    pub alone: Vec<&'a str>,
}

impl<'a> Schedule<'a> {
    pub fn of(tests: &[&'a str]) -> Self {
        let mut schedule = Self::default();
        for &test in tests {
            let prefixes = LANES.iter().enumerate().flat_map(|(lane, all)| all.iter().map(move |one| (lane, one)));
            match prefixes.filter(|(_, prefix)| test.starts_with(*prefix)).max_by_key(|(_, prefix)| prefix.len()) {
                Some((lane, _)) => schedule.lanes[lane].push(test),
                None => schedule.alone.push(test),
            }
        }
        schedule
    }
}

/// The test program, and the variables that name its real parts.
pub struct Runner {
    pub program: PathBuf,
    pub environment: Vec<(&'static str, OsString)>,
}

pub struct Outcome {
    test: String,
    time: Duration,
    output: Output,
}

impl Runner {
    /// Runs the tests one after another. `group` names them in the output.
    pub fn run(&self, group: &str, tests: &[&str], cluster: &Cluster) -> Result<Vec<Outcome>> {
        let began = Instant::now();
        let mut outcomes = Vec::new();
        for &test in tests {
            let mut command = Command::new(&self.program);
            command.args(["--ignored", "--exact", test]).current_dir(workspace::root().join("benchmark"));
            command.envs(self.environment.clone()).env(super::KUBECONFIG, cluster.kubeconfig());
            let began = Instant::now();
            let output = command.output().with_context(|| format!("cannot start {}", self.program.display()))?;
            let outcome = Outcome { test: test.into(), time: began.elapsed(), output };
            // A failure's output is printed at once, so that it survives a run that is cut short.
            println!("{group:>6}  {}{}", outcome.line(), outcome.failure());
            outcomes.push(outcome);
        }
        if !tests.is_empty() {
            println!("{group:>6}  finished in {:.0} s", began.elapsed().as_secs_f64());
        }
        Ok(outcomes)
    }
}

impl Outcome {
    fn passed(&self) -> bool {
        self.output.status.success()
    }

    fn line(&self) -> String {
        format!("{:6} {:5.1} s  {}", if self.passed() { "ok" } else { "FAILED" }, self.time.as_secs_f64(), self.test)
    }

    fn failure(&self) -> String {
        let Output { stdout, stderr, .. } = &self.output;
        if self.passed() { String::new() } else { String::from_utf8_lossy(&[&stdout[..], stderr].concat()).into() }
    }
}

/// Prints the slowest tests and those that failed, and says whether all passed.
pub fn summarize(mut outcomes: Vec<Outcome>) -> bool {
    outcomes.sort_by_key(|outcome| std::cmp::Reverse(outcome.time));
    println!("\nThe slowest tests:");
    for outcome in outcomes.iter().take(SLOWEST) {
        println!("  {}", outcome.line());
    }
    let failed: Vec<_> = outcomes.iter().filter(|outcome| !outcome.passed()).collect();
    println!("\n{} passed, {} failed", outcomes.len() - failed.len(), failed.len());
    for outcome in &failed {
        println!("  {}", outcome.line());
    }
    failed.is_empty()
}
