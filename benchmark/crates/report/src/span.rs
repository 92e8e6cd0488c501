//! The average and the range of several values.

/// A metric over an arm's runs, averaged as a verdict averages it.
#[derive(Clone, Copy)]
pub struct Span {
    pub average: f64,
    pub low: f64,
    pub high: f64,
}

impl Span {
    pub fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let values: Vec<_> = values.collect();
        let (low, high) = (values.iter().copied().reduce(f64::min)?, values.iter().copied().reduce(f64::max)?);
        Some(Self { average: brixbench_stats::average(&values), low, high })
    }
}
