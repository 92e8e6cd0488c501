//! How many rows of a recording fall into each second, and which of them a window takes.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use brixbench_model::{Amount, Class, Dataset, LoadOptions, TimeUnit, Window, text};
use jiff::Timestamp;

use super::entry::Time;
use crate::Control;

const DAY_S: f64 = 86_400.0;
const MAX_SPAN_S: f64 = 366.0 * DAY_S;
/// Numbers are more likely seconds than milliseconds if they would mean this many requests a second.
const DOUBTFUL_RATE: f64 = 200.0;
/// Milliseconds seldom have a fraction, so with one, a lower rate is enough.
const DOUBTFUL_RATE_OF_FRACTIONS: f64 = 20.0;
const ALL_TIME: Range<f64> = f64::NEG_INFINITY..f64::INFINITY;

#[derive(Default)]
pub struct Survey {
    pub rows: u64,
    pub has_sessions: bool,
    timed_rows: u64,
    /// The first time of the file decides it.
    clock: Option<Clock>,
    /// These are the earliest and the latest time.
    ends: Option<(f64, f64)>,
    has_fractions: bool,
    seconds: BTreeMap<i64, Second>,
}

#[derive(Clone, Copy)]
struct Clock {
    /// A file that begins with a date has none.
    unit: Option<TimeUnit>,
    /// Nothing but the default says what the unit is.
    is_assumed: bool,
    multiplier: f64,
    utc_offset_s: i32,
}

#[derive(Clone, Copy, Default)]
struct Second {
    rows: u32,
    last_position: u64,
}

impl Clock {
    fn of(first: &Time, options: &LoadOptions) -> Self {
        let is_trace = options.dataset_name == Dataset::TimedTrace;
        let multiplier = if is_trace { options.timed_trace_sec_multiplier } else { 1.0 };
        let (number, key) = match *first {
            Time::Number(number, key) => (number, text::key(key)),
            Time::Date(_, utc_offset_s) => return Self { unit: None, is_assumed: false, multiplier, utc_offset_s },
        };
        let of_key = match key.rsplit('_').next() {
            Some("s" | "sec" | "seconds") => Some(TimeUnit::S),
            Some("ms" | "millis") => Some(TimeUnit::Ms),
            _ => None,
        };
        let of_multiplier = (multiplier != 1.0).then_some(TimeUnit::S);
        let stated = options.time_unit.or(of_multiplier).or(TimeUnit::since_1970(number)).or(of_key);
        let usual = if is_trace { TimeUnit::S } else { TimeUnit::Ms };
        Self { unit: Some(stated.unwrap_or(usual)), is_assumed: stated.is_none(), multiplier, utc_offset_s: 0 }
    }
}

impl Survey {
    pub fn add(&mut self, time: Option<Time>, position: u64, options: &LoadOptions) {
        self.rows += 1;
        let Some(time) = time else { return };
        self.clock.get_or_insert_with(|| Clock::of(&time, options));
        self.timed_rows += 1;
        self.has_fractions |= matches!(time, Time::Number(number, _) if number.fract() != 0.0);
        let time_s = self.seconds(&time);
        self.ends = Some(self.ends.map_or((time_s, time_s), |(first, last)| (first.min(time_s), last.max(time_s))));
        let second = self.seconds.entry(time_s.floor() as i64).or_default();
        *second = Second { rows: second.rows.saturating_add(1), last_position: position };
    }

    pub fn seconds(&self, time: &Time) -> f64 {
        let Some(Clock { unit, multiplier, .. }) = self.clock else { return 0.0 };
        multiplier
            * match *time {
                Time::Number(number, _) => {
                    number * unit.or(TimeUnit::since_1970(number)).map_or(1.0, TimeUnit::seconds)
                }
                Time::Date(seconds, _) => seconds,
            }
    }

    /// Says in which unit the times were read, and refuses where another is as likely.
    pub fn check_unit(&self, options: &LoadOptions, control: &Control) -> Result<()> {
        let Some((clock, (first_s, last_s))) = self.clock.zip(self.ends) else {
            let needs_times = options.window.is_some() || options.traffic_scale != 1.0;
            ensure!(
                !needs_times,
                "no row has a time, which --window and --traffic-scale need; name its key with --field time=KEY"
            );
            return Ok(());
        };
        ensure!(last_s - first_s <= MAX_SPAN_S, "its times span over a year; check them, and --time-unit");
        let Some(unit) = clock.unit.filter(|_| clock.multiplier == 1.0) else { return Ok(()) };
        let rate = (self.timed_rows - 1) as f64 / (last_s - first_s);
        let is_doubtful = rate >= if self.has_fractions { DOUBTFUL_RATE_OF_FRACTIONS } else { DOUBTFUL_RATE };
        ensure!(
            !(clock.is_assumed && unit == TimeUnit::Ms && self.timed_rows > 2 && rate.is_finite() && is_doubtful),
            "its times could be seconds or milliseconds; as milliseconds they would be {rate:.0} requests a second. Set \
             --time-unit s or --time-unit ms"
        );
        let origin = if self.is_since_1970() { " since 1970" } else { "" };
        control.note(format!("Times: read as {}{origin}", unit.name()));
        Ok(())
    }

    fn is_since_1970(&self) -> bool {
        self.ends.is_some_and(|(first_s, _)| TimeUnit::since_1970(first_s) == Some(TimeUnit::S))
    }

    /// Gives the times that `--window` takes.
    pub fn window(&self, options: &LoadOptions, control: &Control) -> Result<Range<f64>> {
        let Some((window, (first_s, last_s))) = options.window.zip(self.ends) else { return Ok(ALL_TIME) };
        let utc_offset_s = f64::from(self.clock.map_or(0, |clock| clock.utc_offset_s));
        let span = match window {
            Window::Offsets(from_s, to_s) => first_s + from_s..first_s + to_s.unwrap_or(f64::INFINITY),
            Window::TimeOfDay(..) if !self.is_since_1970() => {
                bail!("its times show no time of day; give --window as offsets, such as 2h..3h")
            }
            Window::TimeOfDay(from_s, to_s) => {
                let (from_s, to_s) = (f64::from(from_s), f64::from(to_s));
                let midnight_s = ((first_s + utc_offset_s) / DAY_S).floor() * DAY_S - utc_offset_s;
                let on_day = |day: f64| {
                    let start_s = midnight_s + day * DAY_S + from_s;
                    start_s..start_s + if to_s > from_s { to_s - from_s } else { to_s - from_s + DAY_S }
                };
                // A recording that begins within the window may hold the whole of it on the next day.
                let mut days = [-1.0, 0.0, 1.0].map(on_day).into_iter().filter(|span| self.rows_within(span) > 0);
                let whole = days.clone().find(|span| first_s <= span.start && span.end <= last_s);
                whole.or(days.next()).unwrap_or(0.0..0.0)
            }
            Window::Peak(length_s) => self.busiest(length_s.into()),
        };
        let show = |time_s: f64| match Timestamp::from_second((time_s + utc_offset_s) as i64) {
            Ok(moment) if self.is_since_1970() => moment.strftime("%Y-%m-%d %H:%M:%S").to_string(),
            _ => format!("{:.0} s", (time_s - first_s).max(0.0)),
        };
        let has_rows = self.rows_within(&span) > 0 && span.start <= last_s;
        has_rows
            .then_some(())
            .with_context(|| format!("--window holds no row; they go from {} to {}", show(first_s), show(last_s)))?;
        let zone = if self.is_since_1970() { format!(", at UTC{:+}", utc_offset_s / 3600.0) } else { String::new() };
        control.note(format!("Window: from {} to {}{zone}", show(span.start.max(first_s)), show(span.end.min(last_s))));
        Ok(span)
    }

    /// Of stretches that are equally busy, it gives the first.
    fn busiest(&self, length_s: i64) -> Range<f64> {
        let (mut ahead, mut rows, mut best) = (self.seconds.iter().peekable(), 0, (0, 0));
        for (&start, second) in &self.seconds {
            while let Some((_, later)) = ahead.next_if(|(time, _)| **time < start + length_s) {
                rows += u64::from(later.rows);
            }
            best = if rows > best.0 { (rows, start) } else { best };
            rows -= u64::from(second.rows);
        }
        best.1 as f64..(best.1 + length_s) as f64
    }

    fn within(&self, span: &Range<f64>) -> impl Iterator<Item = (&i64, &Second)> + Clone + use<'_> {
        self.seconds.range(span.start.floor() as i64..span.end.ceil() as i64)
    }

    /// Counts the rows of the seconds that a span touches, and those without a time.
    pub fn rows_within(&self, span: &Range<f64>) -> u64 {
        let untimed = if *span == ALL_TIME { self.rows - self.timed_rows } else { 0 };
        untimed + self.within(span).map(|(_, second)| u64::from(second.rows)).sum::<u64>()
    }

    /// Narrows a window to what the load's amount can reach. Also gives the position of the last row that may be in it.
    pub fn needed(&self, window: Range<f64>, class: &Class) -> (Range<f64>, u64) {
        let options = &class.options;
        // Some rows cannot be sent, and others take their place.
        let enough = |count: u64| {
            ((count as f64 / (1.0 - options.max_left_out)).ceil() as u64).saturating_add(count).saturating_add(1000)
        };
        let mut rows = 0;
        let last_second = match class.amount {
            Amount::Count(_) if self.has_sessions => None,
            Amount::Count(count) if self.timed_rows == 0 => return (window, enough(count)),
            Amount::Count(count) => self.within(&window).find_map(|(time, second)| {
                rows += u64::from(second.rows);
                (rows >= enough(count)).then_some(*time as f64)
            }),
            Amount::Seconds(_) if options.no_self_timed => None,
            // The first rows may be such that cannot be sent.
            Amount::Seconds(seconds) => self.within(&window).find_map(|(time, second)| {
                rows += u64::from(second.rows);
                (rows >= enough(0)).then_some(*time as f64 + 1.0 + seconds / options.time_scale)
            }),
        };
        let span = window.start..window.end.min(last_second.map_or(f64::INFINITY, |time_s| time_s + 1.0));
        let last_position = self.within(&span).map(|(_, second)| second.last_position).max();
        (span, last_position.filter(|_| self.timed_rows == self.rows).unwrap_or(u64::MAX))
    }
}
