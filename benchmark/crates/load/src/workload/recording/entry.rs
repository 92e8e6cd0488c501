//! The values of a recording's row, be it JSON or a line of a table.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};
use brixbench_model::text;
use brixbench_store::{Row, rows};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Clone, Copy)]
pub enum Entry<'a> {
    Json(rows::Row<'a>, &'a RawValue),
    Cells(Row<'a>),
}

pub enum Time<'k> {
    /// Its key may show its unit.
    Number(f64, &'k str),
    /// These are the seconds since 1970, and those by which the writer's clock was ahead of UTC.
    Date(f64, i32),
}

fn column(key: &str) -> Cow<'_, str> {
    if key.bytes().all(|byte| byte.is_ascii_lowercase()) { key.into() } else { text::key(key).into() }
}

impl<'a> Entry<'a> {
    /// The first of `keys` that is not empty.
    pub fn first_of<'k>(self, keys: &[&'k str]) -> Option<&'k str> {
        keys.iter().copied().find(|key| match self {
            Self::Json(row, _) => row.find(key).is_some_and(|value| value != ""),
            Self::Cells(row) => !row.text(&column(key)).is_empty(),
        })
    }

    /// `None` where it is empty.
    pub fn number(self, key: &str) -> Result<Option<f64>> {
        match self {
            Self::Json(row, _) if row.find(key).map_or_else(|| row.has(key), |value| value == "") => Ok(None),
            Self::Json(row, _) => row.number(key).map(Some),
            // Data frames write an empty cell so.
            Self::Cells(row) => Ok(row.number(&column(key))?.filter(|number| !number.is_nan())),
        }
    }

    pub fn hashes(self, key: &str) -> Result<Vec<String>> {
        let hash = |hash: &Value| match hash {
            Value::Number(number) => Ok(number.to_string().trim_end_matches(".0").to_owned()),
            Value::String(text) => Ok(text.trim().into()),
            _ => bail!("`{key}` must hold numbers or text"),
        };
        match self {
            Self::Json(row, _) if row.find(key).is_none() => Ok(Vec::new()),
            Self::Json(row, _) => row.list(key)?.iter().map(hash).collect(),
            Self::Cells(row) => {
                let hashes = row.text(&column(key)).split(|c: char| !c.is_alphanumeric() && c != '-');
                Ok(hashes.filter(|hash| !hash.is_empty()).map(Into::into).collect())
            }
        }
    }

    /// Reads the first of `keys` that is not empty. A date without a zone is taken for UTC.
    pub fn time<'k>(self, keys: &[&'k str]) -> Result<Option<Time<'k>>> {
        let Some(key) = self.first_of(keys) else { return Ok(None) };
        let written = match self {
            Self::Json(row, _) => row.find(key).and_then(Value::as_str).unwrap_or_default().trim(),
            Self::Cells(row) => row.text(&column(key)),
        };
        // No number has a colon.
        if !written.contains(':') {
            return Ok(self.number(key)?.filter(|number| number.is_finite()).map(|number| Time::Number(number, key)));
        }
        let date = || {
            let pieces = Pieces::parse(written.strip_suffix(" UTC").unwrap_or(written)).ok()?;
            let offset = pieces.to_numeric_offset().unwrap_or(Offset::UTC);
            let moment = offset.to_timestamp(pieces.date().to_datetime(pieces.time()?)).ok()?;
            Some(Time::Date(moment.as_duration().as_secs_f64(), offset.seconds()))
        };
        date().map(Some).with_context(|| {
            format!("`{key}` must be a number, or a date such as 2025-03-02 09:00:00.5, not `{written:.40}`")
        })
    }
}
