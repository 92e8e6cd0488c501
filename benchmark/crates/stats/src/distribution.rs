//! The statistics of one set of latencies. They depend on the set alone, never on the order in which it was read.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// In milliseconds. With no samples, all but `count` is null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Distribution {
    pub count: usize,
    pub sum: Option<f64>,
    pub avg: Option<f64>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    /// Of the population, as in vLLM and AIPerf.
    pub std: Option<f64>,
    /// By percent, ascending. In files each is a key such as `p99.9`.
    #[serde(flatten, serialize_with = "write_percentiles", deserialize_with = "read_percentiles")]
    pub percentiles: Vec<(f64, Option<f64>)>,
}

/// Exact sums over gaps in microseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Moments {
    pub count: usize,
    pub sum: u128,
    pub squares: u128,
}

impl Moments {
    pub fn of(gaps: &[u32]) -> Self {
        let wide = || gaps.iter().map(|&gap| u128::from(gap));
        Self { count: gaps.len(), sum: wide().sum(), squares: wide().map(|gap| gap * gap).sum() }
    }

    pub fn add(&mut self, more: Self) {
        self.count += more.count;
        self.sum += more.sum;
        self.squares += more.squares;
    }
}

impl Distribution {
    pub fn percentile(&self, percent: f64) -> Option<f64> {
        self.percentiles.iter().find(|(known, _)| *known == percent)?.1
    }

    /// No latency is negative, so such a value counts as 0.
    pub(crate) fn of(values: impl Iterator<Item = f64>, percents: &[f64]) -> Self {
        // The bits of a float that is not negative sort as it does, and faster.
        let mut bits: Vec<_> = values.map(|value| if value > 0.0 { value.to_bits() } else { 0 }).collect();
        bits.sort_unstable();
        let values: Vec<_> = bits.into_iter().map(f64::from_bits).collect();
        let (count, sum) = (values.len() as f64, values.iter().sum::<f64>());
        let variance = values.iter().map(|value| (value - sum / count).powi(2)).sum::<f64>() / count;
        Self::new(values.len(), sum, variance.sqrt(), percents, |rank| values[rank])
    }

    pub(crate) fn by_sorting(mut gaps: Vec<u32>, percents: &[f64]) -> Self {
        gaps.sort_unstable();
        Self::of_gaps(Moments::of(&gaps), percents, |rank| gaps[rank])
    }

    /// `gap_at` gives the gap with that rank in ascending order, and is asked only for [`ranks`].
    pub(crate) fn of_gaps(moments: Moments, percents: &[f64], gap_at: impl Fn(usize) -> u32) -> Self {
        let Moments { count, sum, squares } = moments;
        let std_us = ((count as u128 * squares - sum * sum) as f64).sqrt() / count as f64;
        Self::new(count, sum as f64 / 1e3, std_us / 1e3, percents, |rank| f64::from(gap_at(rank)) / 1e3)
    }

    fn new(count: usize, sum: f64, std: f64, percents: &[f64], value_at: impl Fn(usize) -> f64) -> Self {
        if count == 0 {
            return Self { percentiles: percents.iter().map(|&percent| (percent, None)).collect(), ..Self::default() };
        }
        let interpolate = |percent| {
            let rank = rank(count, percent);
            let (below, above) = (value_at(rank.floor() as usize), value_at(rank.ceil() as usize));
            below + (above - below) * rank.fract()
        };
        Self {
            count,
            sum: Some(sum),
            avg: Some(sum / count as f64),
            min: Some(value_at(0)),
            max: Some(value_at(count - 1)),
            std: Some(std),
            percentiles: percents.iter().map(|&percent| (percent, Some(interpolate(percent)))).collect(),
        }
    }
}

fn rank(count: usize, percent: f64) -> f64 {
    percent / 100.0 * (count - 1) as f64
}

/// The ranks whose values a distribution of `count` values is made from.
pub(crate) fn ranks(count: usize, percents: &[f64]) -> impl Iterator<Item = usize> {
    let exact = percents.iter().chain(&[0.0, 100.0]).map(move |&percent| rank(count, percent));
    exact.flat_map(|rank| [rank.floor() as usize, rank.ceil() as usize])
}

fn write_percentiles<S: Serializer>(percentiles: &[(f64, Option<f64>)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(percentiles.iter().map(|(percent, value)| (format!("p{percent}"), value)))
}

fn read_percentiles<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(f64, Option<f64>)>, D::Error> {
    let mut percentiles = Vec::new();
    for (key, value) in BTreeMap::<String, serde_json::Value>::deserialize(deserializer)? {
        if let Some(percent) = key.strip_prefix('p').and_then(|percent| percent.parse::<f64>().ok()) {
            percentiles.push((percent, Option::deserialize(value).map_err(D::Error::custom)?));
        }
    }
    percentiles.sort_by(|a, b| a.0.total_cmp(&b.0));
    Ok(percentiles)
}
