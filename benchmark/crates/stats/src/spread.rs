//! An estimate of noise, and how far it can be trusted.

use brixbench_model::Noise;
use statrs::distribution::{ContinuousCDF, FisherSnedecor, StudentsT};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Spread {
    pub deviation: f64,
    /// Degrees of freedom. With none, nothing is known.
    pub freedom: usize,
}

pub(crate) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The value of several runs of one case: their geometric mean, or the arithmetic one where a value has no logarithm.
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
    const UNKNOWN: Self = Self { deviation: 0.0, freedom: 0 };

    /// Around the values' own mean.
    pub fn of(values: &[f64]) -> Self {
        let mean = mean(values);
        Self::from_squares(values.iter().map(|value| (value - mean).powi(2)).sum(), values.len().saturating_sub(1))
    }

    /// Around each group's own mean.
    pub fn within(groups: impl IntoIterator<Item = impl AsRef<[f64]>>) -> Self {
        groups.into_iter().map(|group| Self::of(group.as_ref())).fold(Self::UNKNOWN, Self::pooled)
    }

    pub fn pooled(self, other: Self) -> Self {
        Self::from_squares(self.squares() + other.squares(), self.freedom + other.freedom)
    }

    /// The sum of the squared distances from the mean.
    pub fn squares(self) -> f64 {
        self.deviation.powi(2) * self.freedom as f64
    }

    /// How far one value exceeds the truth only with the chance `risk`.
    pub fn margin(self, risk: f64) -> f64 {
        let student = StudentsT::new(0.0, 1.0, self.freedom as f64);
        student.map_or(f64::INFINITY, |student| student.inverse_cdf(1.0 - risk) * self.deviation)
    }

    /// The chance that noise alone reaches `distance`, on one side.
    pub fn chance_of(self, distance: f64) -> f64 {
        // Runs that agree exactly would make it 0 over 0.
        let deviations = if distance == 0.0 { 0.0 } else { distance / self.deviation };
        StudentsT::new(0.0, 1.0, self.freedom as f64).map_or(1.0, |student| student.sf(deviations))
    }

    /// Whether it is so much larger or smaller than `other` that chance does that with less than `risk`, each way.
    pub fn contradicts(self, other: Self, risk: f64) -> bool {
        let Ok(fisher) = FisherSnedecor::new(self.freedom as f64, other.freedom as f64) else { return false };
        match (self.deviation / other.deviation).powi(2) {
            ratio if ratio.is_finite() => !(risk..=1.0 - risk).contains(&fisher.cdf(ratio)),
            _ => self.deviation > 0.0,
        }
    }

    pub fn as_noise_of(self, metric: &str) -> Noise {
        Noise { metric: metric.into(), deviation: self.deviation, freedom: self.freedom }
    }

    fn from_squares(squares: f64, freedom: usize) -> Self {
        if freedom == 0 { Self::UNKNOWN } else { Self { deviation: (squares / freedom as f64).sqrt(), freedom } }
    }
}
