//! A case with its repeats, which tables and figures show as one row.

use brixbench_model::Metric;

use crate::run::Case;

pub struct Arm<'a> {
    pub first: &'a Case,
    /// With the first.
    pub runs: Vec<&'a Case>,
}

/// A metric over an arm's runs, averaged as a verdict averages it.
#[derive(Clone, Copy)]
pub struct Span {
    pub average: f64,
    pub low: f64,
    pub high: f64,
}

impl<'a> Arm<'a> {
    /// Repeats follow their first run in `cases`.
    pub fn group(cases: &'a [Case]) -> Vec<Self> {
        let together = cases.chunk_by(|a, b| a.result.testcase.original() == b.result.testcase.original());
        together.map(|runs| Self { first: &runs[0], runs: runs.iter().collect() }).collect()
    }

    pub fn failures(&self) -> usize {
        self.runs.iter().filter(|run| run.has_failed()).count()
    }

    /// The runs whose figures count: a failed one only where there is no other.
    pub fn counted(&self) -> impl Iterator<Item = &'a Case> {
        let has_sound = self.failures() < self.runs.len();
        self.runs.iter().copied().filter(move |run| !(has_sound && run.has_failed()))
    }

    pub fn metric(&self, metric: Metric) -> Option<f64> {
        Some(self.span(|run| run.metric(metric))?.average)
    }

    pub fn span(&self, figure: impl Fn(&Case) -> Option<f64>) -> Option<Span> {
        Span::of(self.counted().filter_map(figure))
    }
}

impl Span {
    pub fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let values: Vec<_> = values.collect();
        let (low, high) = (values.iter().copied().reduce(f64::min)?, values.iter().copied().reduce(f64::max)?);
        Some(Self { average: brixbench_stats::average(&values), low, high })
    }
}
