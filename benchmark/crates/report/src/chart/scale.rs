//! From values to positions, with round ticks.

use jiff::Timestamp;

use crate::format;

/// Past this ratio of largest to smallest, a linear axis flattens all but the largest values.
const LOG_FROM_RATIO: f64 = 100.0;
const DAY_S: f64 = 86_400.0;
const TIME_STEPS_S: [f64; 12] =
    [1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 21_600.0, DAY_S, 2.0 * DAY_S, 7.0 * DAY_S, 28.0 * DAY_S];

pub struct Scale {
    /// In logarithms where the scale is logarithmic.
    domain: (f64, f64),
    pixels: (f64, f64),
    /// A logarithmic scale adds this to a value before it takes the logarithm.
    log_offset: Option<f64>,
    pub ticks: Vec<(f64, String)>,
}

fn extent(values: &[f64]) -> (f64, f64) {
    let bounded = values.iter().map(|value| value.clamp(-1e18, 1e18));
    bounded.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), value| (low.min(value), high.max(value)))
}

impl Scale {
    /// Includes zero, so that lengths compare truly. Ticks are at least about `spacing` pixels apart.
    pub fn linear(values: &[f64], pixels: (f64, f64), spacing: f64) -> Self {
        let (low, high) = extent(&[values, &[0.0]].concat());
        let high = if high - low < 1e-9 { 1.0 } else { high };
        let rough = (high - low) / tick_count(pixels, spacing);
        let decade = 10_f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0].into_iter().find(|factor| factor * decade >= rough).unwrap_or(10.0) * decade;
        let ticks = multiples(step, low, high).map(|value| (value, tick_label(value, high.max(-low)))).collect();
        Self { domain: (low, high), pixels, log_offset: None, ticks }
    }

    /// Logarithmic where the values are positive and far apart.
    pub fn fitting(values: &[f64], pixels: (f64, f64), spacing: f64) -> Self {
        Self::logarithmic_from(LOG_FROM_RATIO, values, pixels, spacing)
    }

    /// Logarithmic where the values are positive, and the largest is `ratio` times the smallest or more.
    pub fn logarithmic_from(ratio: f64, values: &[f64], pixels: (f64, f64), spacing: f64) -> Self {
        let (low, high) = extent(values);
        if low < 1e-6 || high < low * ratio {
            return Self::linear(values, pixels, spacing);
        }
        let domain = (low.log10() - 0.1, high.log10() + 0.1);
        let decades_per_tick = (domain.1 - domain.0) / tick_count(pixels, spacing);
        let factors = if decades_per_tick < 0.35 { &[1.0, 2.0, 5.0][..] } else { &[1.0] };
        let powers = multiples(decades_per_tick.ceil(), domain.0 - 1.0, domain.1).map(|exponent| 10_f64.powf(exponent));
        let values = powers.flat_map(|power| factors.iter().map(move |factor| factor * power));
        let within = values.filter(|value| (domain.0..=domain.1).contains(&value.log10()));
        Self { domain, pixels, log_offset: Some(0.0), ticks: within.map(|it| (it, tick_label(it, it))).collect() }
    }

    /// For changes in percent. Where one is over threefold it is logarithmic in the ratio, or that one would leave no room
    /// for the rest.
    pub fn of_changes(percents: &[f64], pixels: (f64, f64), spacing: f64) -> Self {
        let (low, high) = extent(percents);
        if high <= 200.0 {
            return Self::linear(percents, pixels, spacing);
        }
        let scale = Self::logarithmic_from(1.0, &[low.max(-90.0) + 100.0, high + 100.0], pixels, spacing);
        let ticks = scale.ticks.iter().map(|(value, _)| (value - 100.0, tick_label(value - 100.0, 0.0))).collect();
        Self { log_offset: scale.log_offset.map(|_| 100.0), ticks, ..scale }
    }

    /// For seconds since 1970, in UTC.
    pub fn calendar(values: &[f64], pixels: (f64, f64)) -> Self {
        let (first, last) = extent(values);
        let padding = ((last - first) * 0.03).max(1.0);
        let (low, high) = (first - padding, last + padding);
        let rough = (high - low) / tick_count(pixels, 125.0);
        let step = TIME_STEPS_S.into_iter().find(|step| *step >= rough).unwrap_or((rough / DAY_S).ceil() * DAY_S);
        let pattern = match step {
            ..60.0 => "%m-%d %H:%M:%S",
            ..DAY_S => "%Y-%m-%d %H:%M",
            _ => "%Y-%m-%d",
        };
        let label =
            |second: f64| Timestamp::from_second(second as i64).unwrap_or_default().strftime(pattern).to_string();
        let ticks = multiples(step, low, high).map(|second| (second, label(second))).collect();
        Self { domain: (low, high), pixels, log_offset: None, ticks }
    }

    pub fn at(&self, value: f64) -> f64 {
        let value = self.log_offset.map_or(value, |offset| (value + offset).max(f64::MIN_POSITIVE).log10());
        let share = ((value - self.domain.0) / (self.domain.1 - self.domain.0)).clamp(0.0, 1.0);
        self.pixels.0 + share * (self.pixels.1 - self.pixels.0)
    }

    /// Such as `TTFT (ms, log)`.
    pub fn title(&self, name: &str, unit: &str) -> String {
        format!("{name} ({unit}{})", if self.log_offset.is_some() { ", log" } else { "" })
    }
}

fn tick_count(pixels: (f64, f64), spacing: f64) -> f64 {
    ((pixels.1 - pixels.0).abs() / spacing).max(2.5)
}

fn multiples(step: f64, low: f64, high: f64) -> impl Iterator<Item = f64> {
    ((low / step).ceil() as i64..=(high / step + 1e-9).floor() as i64).map(move |index| index as f64 * step)
}

/// `magnitude` chooses the suffix, so that one axis keeps to one.
fn tick_label(value: f64, magnitude: f64) -> String {
    let (value, suffix) = match magnitude {
        _ if value == 0.0 => (value, ""),
        1e6.. => (value / 1e6, "M"),
        1e4.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let digits = format::number(value);
    let digits = if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{digits}{suffix}")
}
