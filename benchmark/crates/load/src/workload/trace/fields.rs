//! The values of a trace's row, be it JSON or a line of a table.

use anyhow::{Context, Result, bail};
use brixbench_model::text;
use brixbench_store::{Row, rows};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::Value;

use crate::workload::skipped::Unsendable;

#[derive(Clone, Copy)]
pub enum Time {
    /// In a unit that the file does not state.
    Number(f64),
    Date(Timestamp),
}

impl Time {
    pub fn seconds(self, per_unit: f64) -> f64 {
        match self {
            Self::Number(number) => number * per_unit,
            Self::Date(date) => date.as_duration().as_secs_f64(),
        }
    }
}

pub trait Fields: Copy {
    fn written(&self, key: &str) -> Option<&str>;

    /// `None` where it is empty.
    fn number(&self, key: &str) -> Result<Option<f64>>;

    fn hashes(&self, key: &str) -> Result<Vec<String>>;

    /// Only differences matter, so a date without a zone is taken for UTC.
    fn time(&self, key: &str) -> Result<Time> {
        // No number has a colon.
        if let Some(text) = self.written(key).map(str::trim).filter(|text| text.contains(':')) {
            let bare = text.strip_suffix(" UTC").unwrap_or(text);
            let without_zone = |_| bare.parse::<DateTime>().and_then(|date| TimeZone::UTC.to_timestamp(date));
            let date = bare.parse().or_else(without_zone).ok();
            return date.map(Time::Date).with_context(|| {
                format!("`{key}` must be a number, or a date such as 2025-03-02 09:00:00.5, not `{text:.40}`")
            });
        }
        match self.number(key)? {
            Some(number) if number.is_finite() => Ok(Time::Number(number)),
            _ => bail!(Unsendable(format!("`{key}` is empty"))),
        }
    }
}

impl Fields for rows::Row<'_> {
    fn written(&self, key: &str) -> Option<&str> {
        self.find(key)?.as_str()
    }

    fn number(&self, key: &str) -> Result<Option<f64>> {
        let is_empty = self.find(key).map_or_else(|| self.has(key), |value| value == "");
        if is_empty { Ok(None) } else { rows::Row::number(*self, key).map(Some) }
    }

    fn hashes(&self, key: &str) -> Result<Vec<String>> {
        let hash = |hash: &Value| match hash {
            Value::Number(number) => Ok(number.to_string().trim_end_matches(".0").to_owned()),
            Value::String(text) => Ok(text.trim().into()),
            _ => bail!("`{key}` must hold numbers or text"),
        };
        if self.find(key).is_some() { self.list(key)?.iter().map(hash).collect() } else { Ok(Vec::new()) }
    }
}

impl Fields for Row<'_> {
    fn written(&self, key: &str) -> Option<&str> {
        Some(self.text(&text::key(key)))
    }

    fn number(&self, key: &str) -> Result<Option<f64>> {
        // Data frames write an empty cell so.
        Ok(Row::number(self, &text::key(key))?.filter(|number| !number.is_nan()))
    }

    fn hashes(&self, key: &str) -> Result<Vec<String>> {
        let hashes = self.text(&text::key(key)).split(|c: char| !c.is_alphanumeric() && c != '-');
        Ok(hashes.filter(|hash| !hash.is_empty()).map(Into::into).collect())
    }
}
