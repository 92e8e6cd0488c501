//! `junit.xml`: one test for each case and comparison.

use anyhow::Result;
use askama::Template;
use brixbench_model::Grade;

use crate::format::{self, one_line, printable};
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
    grade: Grade,
    detail: String,
}

impl Suite {
    fn count(&self, grade: Grade) -> usize {
        self.tests.iter().filter(|test| test.grade == grade).count()
    }

    fn failures(&self) -> usize {
        self.tests.len() - self.count(Grade::Passed) - self.count(Grade::InconclusiveAllowed)
    }
}

impl Test {
    fn new(name: &str, simulated: bool, grade: Grade, detail: &str) -> Self {
        let name = one_line(name) + if simulated { " (simulated)" } else { "" };
        Self { name, seconds: 0.0, grade, detail: printable(detail) }
    }

    fn message(&self) -> &str {
        self.detail.lines().next().unwrap_or_default()
    }
}

fn tests(run: &Run) -> Vec<Test> {
    let mut cases: Vec<_> = run.tests().collect();
    cases.sort_by_cached_key(|case| format::natural_key(&case.result.testcase.to_string()));
    let cases = cases.into_iter().map(|case| {
        let result = &case.result;
        let detail = if case.has_failed() { case.failure_reason().into() } else { result.warnings.join("\n") };
        let seconds = result.started_at.zip(result.finished_at).map(|(start, end)| end.duration_since(start));
        Test {
            seconds: seconds.unwrap_or_default().as_secs_f64(),
            ..Test::new(&result.testcase.to_string(), result.simulated, Grade::of_result(result), &detail)
        }
    });
    let comparisons = run.verdicts.iter().map(|verdict| {
        let grade = Grade::of_verdict(verdict, run.metadata.as_ref());
        Test::new(&run.title(verdict), verdict.simulated, grade, &format!("{}: {}", verdict.outcome, verdict.account()))
    });
    let unfinished = run.unfinished_tests().into_iter();
    let unfinished = unfinished
        .map(|name| Test::new(name, run.summary.simulated, Grade::Unfinished, "the run ended before this test did"));
    let studies = run.studies.iter().map(|study| {
        let grade = if study.winner.is_some() { Grade::Passed } else { Grade::Failed };
        Test { seconds: study.seconds, ..Test::new(&study.name, run.summary.simulated, grade, &study.headline) }
    });
    cases.chain(comparisons).chain(studies).chain(unfinished).collect()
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
