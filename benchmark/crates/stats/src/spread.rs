//! An estimate of noise, and how far it can be trusted.

use std::cell::RefCell;
use std::collections::BTreeMap;

use brixbench_model::Noise;
use statrs::distribution::{ContinuousCDF, FisherSnedecor, StudentsT};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Spread {
    pub deviation: f64,
    /// With no degrees of freedom, nothing is known.
    pub degrees_of_freedom: usize,
}

pub(crate) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Averages runs of one case by their geometric mean, or the arithmetic one where a value has no logarithm.
pub fn average(values: &[f64]) -> f64 {
    match values {
        [first, rest @ ..] if rest.iter().all(|value| value == first) => *first,
        _ if values.iter().any(|value| *value <= 0.0) => mean(values),
        _ => mean(&values.iter().map(|value| value.ln()).collect::<Vec<_>>()).exp(),
    }
}

/// There must be at least one value.
pub(crate) fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}

impl Spread {
    pub const UNKNOWN: Self = Self { deviation: 0.0, degrees_of_freedom: 0 };

    /// Measures the spread around the values' own mean.
    pub fn of(values: &[f64]) -> Self {
        let mean = mean(values);
        Self::from_squares(values.iter().map(|value| (value - mean).powi(2)).sum(), values.len().saturating_sub(1))
    }

    /// A pair's ratio has the noise of both its runs.
    pub fn of_pair(noise: &Noise) -> Self {
        Self { deviation: noise.deviation * std::f64::consts::SQRT_2, degrees_of_freedom: noise.degrees_of_freedom }
    }

    /// Measures the spread around each group's own mean.
    pub fn within(groups: impl IntoIterator<Item = impl AsRef<[f64]>>) -> Self {
        groups.into_iter().map(|group| Self::of(group.as_ref())).fold(Self::UNKNOWN, Self::pooled)
    }

    pub fn pooled(self, other: Self) -> Self {
        Self::from_squares(self.squares() + other.squares(), self.degrees_of_freedom + other.degrees_of_freedom)
    }

    /// Gives the spread of a mean of `count` such values.
    pub fn of_mean(self, count: usize) -> Self {
        self.times(1.0 / (count as f64).sqrt())
    }

    pub fn times(self, factor: f64) -> Self {
        Self { deviation: self.deviation * factor, ..self }
    }

    /// Gives the sum of the squared distances from the mean.
    pub fn squares(self) -> f64 {
        self.deviation.powi(2) * self.degrees_of_freedom as f64
    }

    /// One value exceeds the truth by this margin only with the chance `risk`.
    pub fn margin(self, risk: f64) -> f64 {
        // A quantile is found by iteration, and a plan asks for the same few thousands of times.
        thread_local!(static QUANTILES: RefCell<BTreeMap<(usize, u64), f64>> = RefCell::default());
        let Ok(student) = StudentsT::new(0.0, 1.0, self.degrees_of_freedom as f64) else { return f64::INFINITY };
        let (key, quantile) = ((self.degrees_of_freedom, risk.to_bits()), || student.inverse_cdf(1.0 - risk));
        self.deviation * QUANTILES.with_borrow_mut(|known| *known.entry(key).or_insert_with(quantile))
    }

    /// Gives the chance that noise alone reaches `distance`, on one side.
    pub fn chance_of(self, distance: f64) -> f64 {
        // Runs that agree exactly would make it 0 over 0.
        let deviations = if distance == 0.0 { 0.0 } else { distance / self.deviation };
        StudentsT::new(0.0, 1.0, self.degrees_of_freedom as f64).map_or(1.0, |student| student.sf(deviations))
    }

    /// Tells whether it is so much larger or smaller than `other` that chance does that with less than `risk`, each way.
    pub fn contradicts(self, other: Self, risk: f64) -> bool {
        let Ok(fisher) = FisherSnedecor::new(self.degrees_of_freedom as f64, other.degrees_of_freedom as f64) else {
            return false;
        };
        match (self.deviation / other.deviation).powi(2) {
            ratio if ratio.is_finite() => !(risk..=1.0 - risk).contains(&fisher.cdf(ratio)),
            _ => self.deviation > 0.0,
        }
    }

    /// Gives `None` where nothing is known.
    pub fn as_noise_of(self, metric: &str) -> Option<Noise> {
        let Self { deviation, degrees_of_freedom } = self;
        (degrees_of_freedom > 0).then(|| Noise { metric: metric.into(), deviation, degrees_of_freedom })
    }

    pub fn from_squares(squares: f64, degrees_of_freedom: usize) -> Self {
        let deviation = if degrees_of_freedom == 0 { 0.0 } else { (squares / degrees_of_freedom as f64).sqrt() };
        Self { deviation, degrees_of_freedom }
    }
}
