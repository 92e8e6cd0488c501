//! The types of the flags that say how a log or a trace is read, and which part of it is sent.

use std::fmt;
use std::str::FromStr;

use clap::ValueEnum;
use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::text;

/// Something that a row of a log says about its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Display)]
#[display(rename_all = "kebab-case")]
pub enum Field {
    Time,
    Body,
    Route,
    Session,
    Class,
    OutputLength,
    CancelAfter,
}

impl Field {
    /// The keys under which it is found unless `--field` says otherwise. The first that a row has counts.
    pub fn usual_keys(self) -> &'static [&'static str] {
        match self {
            Self::Time => &["timestamp", "@timestamp", "startTime", "time", "ts"],
            // These are those of OpenAI's batches, AIPerf's rows, Anthropic's batches and LiteLLM's spend logs.
            Self::Body => &["body", "payload", "params", "proxy_server_request", "request_body"],
            Self::Route => &["url", "path", "route", "endpoint", "uri", "call_type"],
            Self::Session => &["session_id"],
            Self::Class => &["class"],
            Self::OutputLength => &["output_length"],
            Self::CancelAfter => &["cancel_after_ms"],
        }
    }
}

/// Where a log keeps a field. The keys of the path are joined by dots.
#[derive(Clone, Debug, PartialEq, Display, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
#[display("{field}={path}")]
pub struct FieldPath {
    pub field: Field,
    pub path: String,
}

impl FromStr for FieldPath {
    type Err = String;

    fn from_str(pair: &str) -> Result<Self, String> {
        let (name, path) = pair
            .split_once('=')
            .filter(|(_, path)| !path.trim().is_empty())
            .ok_or("expected NAME=PATH, such as time=request.received")?;
        let field = Field::value_variants().iter().find(|field| text::same_key(&field.to_string(), name));
        let names = crate::joined(Field::value_variants(), ", ");
        Ok(Self { field: *field.ok_or_else(|| format!("the fields are {names}"))?, path: path.trim().into() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TimeUnit {
    S,
    Ms,
    Us,
    Ns,
}

impl TimeUnit {
    pub fn seconds(self) -> f64 {
        [1.0, 1e-3, 1e-6, 1e-9][self as usize]
    }

    pub fn name(self) -> &'static str {
        ["seconds", "milliseconds", "microseconds", "nanoseconds"][self as usize]
    }

    /// The unit in which a number is a time since 1970 that lies in this century or the next.
    pub fn since_1970(number: f64) -> Option<Self> {
        Self::value_variants().iter().copied().find(|unit| (1e9..1e10).contains(&(number * unit.seconds())))
    }
}

/// A part of a recording. All times are in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Window {
    /// It is counted from the first request. Without an end, it lasts until the last.
    Offsets(f64, Option<f64>),
    /// It is counted from midnight, and passes the next midnight if it ends before it starts.
    TimeOfDay(u32, u32),
    /// It is the stretch of this length that has the most requests.
    Peak(u32),
}

impl FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let length = |text: &str| {
            let with_unit = || humantime::parse_duration(text).ok().map(|time| time.as_secs_f64());
            text.parse().ok().or_else(with_unit).filter(|seconds: &f64| (0.0..1e9).contains(seconds))
        };
        let time_of_day = |text: &str| {
            let parts: Vec<u32> = text.split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
            let ([hours, minutes, seconds], 2..=3) =
                ([0, 1, 2].map(|at| parts.get(at).copied().unwrap_or(0)), parts.len())
            else {
                return None;
            };
            (hours <= 24 && minutes < 60 && seconds < 60).then(|| 3600 * hours + 60 * minutes + seconds)
        };
        let parse = || {
            if let Some(rest) = text.trim().to_lowercase().strip_prefix("peak:") {
                return length(rest.trim())
                    .filter(|seconds| *seconds >= 1.0)
                    .map(|seconds| Self::Peak(seconds.round() as u32));
            }
            match text.split_once("..").map(|(from, to)| (from.trim(), to.trim()))? {
                (from, to) if from.contains(':') => time_of_day(from)
                    .zip(time_of_day(to))
                    .filter(|(from, to)| from != to)
                    .map(|(from, to)| Self::TimeOfDay(from, to)),
                (from, to) => {
                    let from = if from.is_empty() { 0.0 } else { length(from)? };
                    let to = if to.is_empty() { None } else { Some(length(to).filter(|to| *to > from)?) };
                    Some(Self::Offsets(from, to))
                }
            }
        };
        parse().ok_or_else(|| {
            "expected times of day such as 09:00..10:00, offsets such as 2h..3h, or a length such as peak:15m".into()
        })
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let clock = |seconds: u32| format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
        match *self {
            Self::Offsets(from, to) => write!(f, "{from}..{}", to.map(|to| to.to_string()).unwrap_or_default()),
            Self::TimeOfDay(from, to) => write!(f, "{}..{}", clock(from), clock(to)),
            Self::Peak(seconds) => write!(f, "peak:{seconds}s"),
        }
    }
}
