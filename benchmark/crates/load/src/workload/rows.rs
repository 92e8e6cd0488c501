//! Datasets as people save them: JSON Lines or one JSON array, with keys in any case and numbers in quotes.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use brixbench_model::text::same_key;
use brixbench_model::{JsonObject, MAX_TOKENS};
use brixbench_store::files::{self, MIB};
use serde_json::Value;
use serde_json::value::RawValue;

const MAX_BYTES: u64 = 2048 * MIB;

pub struct File<'a> {
    path: &'a Path,
    text: String,
}

impl<'a> File<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        Ok(Self { path, text: files::read_text(path, MAX_BYTES)? })
    }

    /// Checks the syntax of all rows, and leaves their contents for [`File::parse`], as few may be needed.
    pub fn rows(&self) -> Result<Vec<&RawValue>> {
        let rows: serde_json::Result<Vec<_>> = if self.text.trim_start().starts_with('[') {
            serde_json::from_str(&self.text)
        } else {
            serde_json::Deserializer::from_str(&self.text).into_iter().collect()
        };
        let path = self.path.display();
        let rows = rows.map_err(|error| {
            let line = self.text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
            let near: String =
                line[line.floor_char_boundary(error.column().saturating_sub(20))..].chars().take(40).collect();
            anyhow!("{path}:{}: expected JSON Lines or a JSON array of objects: {error}, near {near:?}", error.line())
        })?;
        ensure!(!rows.is_empty(), "{path} holds no rows");
        Ok(rows)
    }

    /// Names the row's line in any error.
    pub fn parse<T>(&self, raw: &RawValue, read: impl FnOnce(Row) -> Result<T>) -> Result<T> {
        let attempt = || read(Row::of(&serde_json::from_str(raw.get())?)?);
        attempt().with_context(|| {
            let before = &self.text.as_bytes()[..raw.get().as_ptr().addr() - self.text.as_ptr().addr()];
            format!("{}:{}", self.path.display(), memchr::memchr_iter(b'\n', before).count() + 1)
        })
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a>(&'a JsonObject);

impl<'a> Row<'a> {
    pub fn of(value: &'a Value) -> Result<Self> {
        value.as_object().map(Self).context("expected a JSON object")
    }

    /// `Input Length` is `input_length`, and null is absent.
    pub fn find(self, key: &str) -> Option<&'a Value> {
        let loosely = || self.0.iter().find(|(known, _)| same_key(known, key)).map(|(_, value)| value);
        self.0.get(key).or_else(loosely).filter(|value| !value.is_null())
    }

    pub fn get(self, key: &str) -> Result<&'a Value> {
        self.find(key).with_context(|| {
            let keys: Vec<_> = self.0.keys().take(12).map(|key| key.escape_debug().to_string()).collect();
            format!("`{key}` is missing or null; the row has: {}", keys.join(", "))
        })
    }

    pub fn text(self, key: &str) -> Result<&'a str> {
        self.get(key)?.as_str().with_context(|| format!("`{key}` must be text"))
    }

    pub fn list(self, key: &str) -> Result<&'a [Value]> {
        Ok(self.get(key)?.as_array().with_context(|| format!("`{key}` must be a list"))?)
    }

    pub fn number(self, key: &str) -> Result<f64> {
        let value = self.get(key)?;
        match value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()) {
            Some(number) if number.is_finite() => Ok(number),
            _ => bail!("`{key}` must be a number such as 1234.5, not {:.40}", value.to_string()),
        }
    }

    pub fn tokens(self, key: &str) -> Result<u32> {
        let number = self.number(key)?;
        let fits = number.fract() == 0.0 && (1.0..=MAX_TOKENS.into()).contains(&number);
        ensure!(fits, "`{key}` must be a whole number from 1 to {MAX_TOKENS}, not {number}");
        Ok(number as u32)
    }
}
