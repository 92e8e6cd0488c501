//! `junit.xml`: one test for each case and comparison.

use std::path::Path;

use anyhow::Result;
use askama::Template;
use brixbench_stats::verdict::Outcome;

use crate::cases;
use crate::format::{one_line, printable};
use crate::run::Run;

#[derive(Template)]
#[template(path = "junit.xml")]
struct Suite {
    name: String,
    timestamp: String,
    simulated: bool,
    tests: Vec<Test>,
}

struct Test {
    name: String,
    seconds: f64,
    mark: Option<Mark>,
    detail: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Failure,
    Skipped,
}

impl Suite {
    fn count(&self, mark: Mark) -> usize {
        self.tests.iter().filter(|test| test.mark == Some(mark)).count()
    }
}

impl Test {
    fn new(name: &str, simulated: bool, mark: Option<Mark>, detail: &str) -> Self {
        let name = one_line(name) + if simulated { " (simulated)" } else { "" };
        Self { name, seconds: 0.0, mark, detail: printable(detail) }
    }

    fn message(&self) -> &str {
        self.detail.lines().next().unwrap_or_default()
    }
}

fn tests(run: &Run) -> Vec<Test> {
    let cases = run.cases.iter().map(|case| {
        let result = &case.result;
        let (mark, detail) = match case.has_failed() {
            true => (Some(Mark::Failure), cases::failure_reason(result).into()),
            false => (None, result.warnings.join("\n")),
        };
        let seconds = result.started_at.zip(result.finished_at).map(|(start, end)| end.duration_since(start));
        Test {
            seconds: seconds.unwrap_or_default().as_secs_f64(),
            ..Test::new(&result.testcase, result.simulated, mark, &detail)
        }
    });
    let comparisons = run.verdicts.comparisons.iter().map(|verdict| {
        let is_allowed = run.metadata.iter().any(|metadata| metadata.may_be_inconclusive.contains(&verdict.name));
        let mark = match verdict.outcome {
            Outcome::Pass => None,
            Outcome::Inconclusive if is_allowed => Some(Mark::Skipped),
            _ => Some(Mark::Failure),
        };
        Test::new(&run.title(verdict), verdict.simulated, mark, &format!("{}: {}", verdict.outcome, verdict.reason))
    });
    let unfinished = run.unfinished_tests().into_iter();
    let unfinished = unfinished
        .map(|name| Test::new(name, run.summary.simulated, Some(Mark::Failure), "the run ended before this test did"));
    cases.chain(comparisons).chain(unfinished).collect()
}

/// Whether every test that the run set out to do has passed, comparisons included.
pub fn has_passed(run_dir: &Path) -> Result<bool> {
    let tests = tests(&Run::open(run_dir)?);
    Ok(!tests.is_empty() && tests.iter().all(|test| test.mark != Some(Mark::Failure)))
}

pub fn xml(run: &Run) -> Result<String> {
    let suite = Suite {
        name: one_line(run.name()),
        timestamp: run.summary.generated_at.strftime("%Y-%m-%dT%H:%M:%S").to_string(),
        simulated: run.summary.simulated,
        tests: tests(run),
    };
    Ok(suite.render()? + "\n")
}
