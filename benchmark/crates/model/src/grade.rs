//! Whether a run passed. The exit code, the report's headline, `junit.xml` and a published status all come from here.

use crate::run::{CaseResult, Metadata, Status, Summary};
use crate::verdict::{Outcome, Verdict};

/// Ordered so that a run's grade is the greatest of its tests'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    Passed,
    InconclusiveAllowed,
    Inconclusive,
    /// The run ended before the test had a result.
    Unfinished,
    Invalid,
    /// A repeat is no test of its own: its failure leaves a comparison with nothing valid to judge.
    RepeatFailed,
    Failed,
    Regression,
}

impl Grade {
    pub fn of_result(result: &CaseResult) -> Self {
        match (result.has_failed(), result.testcase.is_repeat()) {
            (false, _) => Self::Passed,
            (true, true) => Self::RepeatFailed,
            (true, false) => Self::Failed,
        }
    }

    pub fn of_status(status: Status) -> Self {
        if status == Status::Passed { Self::Passed } else { Self::Failed }
    }

    pub fn of_outcome(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Pass => Self::Passed,
            Outcome::Inconclusive => Self::Inconclusive,
            Outcome::Invalid => Self::Invalid,
            Outcome::Regression => Self::Regression,
        }
    }

    pub fn of_verdict(verdict: &Verdict, metadata: Option<&Metadata>) -> Self {
        let is_allowed = metadata.is_some_and(|metadata| {
            // What is allowed is doubt after all the planned pairs, and not a comparison that was cut short.
            let plan = metadata.comparisons.iter().find(|plan| plan.name == verdict.name);
            let is_whole = plan.is_none_or(|plan| verdict.pairs >= plan.max_repeat as usize);
            is_whole && verdict.is_tolerable_doubt() && metadata.may_be_inconclusive.contains(&verdict.name)
        });
        match verdict.outcome {
            Outcome::Inconclusive if is_allowed => Self::InconclusiveAllowed,
            outcome => Self::of_outcome(outcome),
        }
    }

    pub fn is_pass(self) -> bool {
        self <= Self::InconclusiveAllowed
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Passed | Self::InconclusiveAllowed => 0,
            Self::Unfinished | Self::Failed | Self::Regression => 1,
            Self::Invalid | Self::RepeatFailed => 2,
            Self::Inconclusive => 3,
        }
    }
}

/// Each result and verdict, and each selected test that has none, under the name of its case or comparison.
pub fn grades<'a>(
    metadata: Option<&'a Metadata>,
    summary: &'a Summary,
    verdicts: &'a [Verdict],
) -> Vec<(&'a str, Grade)> {
    let tests = summary.results.iter().filter(|result| !metadata.is_some_and(|it| it.is_of_a_study(&result.testcase)));
    let results = tests.map(|result| (result.testcase.case.as_str(), Grade::of_result(result)));
    let verdicts = verdicts.iter().map(|verdict| (verdict.name.as_str(), Grade::of_verdict(verdict, metadata)));
    let studies = metadata.into_iter().flat_map(|metadata| &metadata.studies);
    let studies = studies.filter_map(|study| Some((study.name.as_str(), Grade::of_status(study.status?))));
    let mut grades: Vec<_> = results.chain(verdicts).chain(studies).collect();
    let prefix = format!("{}/", summary.scenario);
    let selected = metadata.into_iter().flat_map(|metadata| &metadata.selected);
    for test in selected.map(|test| test.strip_prefix(&prefix).unwrap_or(test)) {
        if !grades.iter().any(|(name, _)| *name == test) {
            grades.push((test, Grade::Unfinished));
        }
    }
    grades
}
