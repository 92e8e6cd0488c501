//! A value within a JSON document, which knows its place for errors.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::vllm::whole_number;

pub(super) struct Node<'a> {
    /// Null where the key is absent.
    pub value: &'a Value,
    /// Such as `benchmarks[0].metrics`.
    pub place: String,
}

impl<'a> Node<'a> {
    pub fn new(value: &'a Value, place: impl Into<String>) -> Self {
        Self { value, place: place.into() }
    }

    pub fn get(&self, key: &str) -> Self {
        let dot = if self.place.is_empty() { "" } else { "." };
        Self::new(&self.value[key], format!("{}{dot}{key}", self.place))
    }

    pub fn exists(&self) -> bool {
        !self.value.is_null()
    }

    pub fn number(&self) -> Result<Option<f64>> {
        self.read(Value::as_f64, "a number")
    }

    pub fn count(&self) -> Result<Option<u64>> {
        self.read(|value| whole_number(value.as_f64()?), "a count")
    }

    fn read<T>(&self, convert: fn(&Value) -> Option<T>, expected: &str) -> Result<Option<T>> {
        let converted = || convert(self.value).with_context(|| format!("`{}` is not {expected}", self.place));
        self.exists().then(converted).transpose()
    }
}
