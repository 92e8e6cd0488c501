//! A value together with where it stands, so that every error can name file, line and key.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::Path;

use anyhow::{Result, anyhow};
use brixbench_model::text::same_key;
use brixbench_store::redact;

use super::tree::{NULLS, Node, Value};

#[derive(Clone)]
pub struct Spot<'a> {
    file: &'a Path,
    line: usize,
    /// Such as `Tests[0].engine`.
    trail: String,
    /// `None` for a key that is absent.
    pub(super) node: Option<&'a Node>,
}

impl<'a> Spot<'a> {
    pub(super) fn root(file: &'a Path, node: &'a Node) -> Self {
        Self { file, line: node.line, trail: String::new(), node: Some(node) }
    }

    /// The value of a key, in any spelling. An absent key has its parent's line.
    pub fn key(&self, key: &str) -> Self {
        match self.raw_entries().iter().find(|entry| same_key(&entry.key, key)) {
            Some(entry) => self.child(entry),
            None => Self { trail: self.trail_to(key), node: None, ..*self },
        }
    }

    /// The items of a list. A lone value counts as a list of one.
    pub fn items(&self) -> Vec<Self> {
        let item = |(index, node)| self.below(format!("{}[{index}]", self.trail), node);
        match self.value() {
            Some(Value::List(items)) => items.iter().enumerate().map(item).collect(),
            _ if self.is_null() => Vec::new(),
            _ => vec![self.clone()],
        }
    }

    /// The entries of a map in file order. A key that stands twice is an error.
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        if !self.is_map() && !self.is_null() {
            return Err(self.expected("keys with values"));
        }
        let mut lines = HashMap::new();
        (self.raw_entries().iter())
            .map(|entry| match lines.insert(&entry.key, entry.line) {
                Some(first) => Err(self.child(entry).error(format!("this key is already set on line {first}"))),
                None => Ok((entry.key.as_str(), self.child(entry))),
            })
            .collect()
    }

    /// A scalar as it was typed, so that `1.20` and `007` keep their zeros.
    pub fn text(&self) -> Result<&'a str> {
        match self.value() {
            Some(Value::Scalar { text, .. }) if !self.is_null() => Ok(text),
            _ => Err(self.expected("a value")),
        }
    }

    pub fn is_present(&self) -> bool {
        self.node.is_some()
    }

    /// Absent, empty or null.
    pub fn is_null(&self) -> bool {
        match self.value() {
            Some(Value::Scalar { text, plain }) => *plain && NULLS.contains(&text.as_str()),
            other => other.is_none(),
        }
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value(), Some(Value::Map(_)))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.value(), Some(Value::List(_)))
    }

    /// Whether a key of this map only serves the rest of the file, as `x-note` or `defaults: &defaults` at the top do.
    pub(super) fn ignores(&self, key: &str, value: &Self) -> bool {
        let entries = value.raw_entries();
        let holds_anchors = !entries.is_empty() && entries.iter().all(|entry| entry.anchored);
        self.trail.is_empty() && (key.starts_with("x-") || holds_anchors || value.node.is_some_and(|it| it.anchored))
    }

    pub fn file(&self) -> &'a Path {
        self.file
    }

    pub fn line(&self) -> usize {
        self.line
    }

    /// `file:line: key: message`.
    pub fn say(&self, message: impl Display) -> String {
        let separator = if self.trail.is_empty() { "" } else { ": " };
        format!("{}:{}: {}{separator}{message}", self.file.display(), self.line, self.trail)
    }

    pub fn error(&self, message: impl Display) -> anyhow::Error {
        anyhow!(self.say(message))
    }

    pub(crate) fn expected(&self, what: &str) -> anyhow::Error {
        let found = match self.value() {
            Some(Value::List(_)) => "a list".into(),
            Some(Value::Map(_)) => "keys with values".into(),
            Some(Value::Scalar { text, .. }) if !self.is_null() => format!("`{}`", redact::shortened(text, 60)),
            _ => "nothing".into(),
        };
        self.error(format!("expected {what}, found {found}"))
    }

    fn value(&self) -> Option<&'a Value> {
        self.node.map(|node| &node.value)
    }

    fn raw_entries(&self) -> &'a [Node] {
        match self.value() {
            Some(Value::Map(entries)) => entries,
            _ => &[],
        }
    }

    fn child(&self, entry: &'a Node) -> Self {
        self.below(self.trail_to(&entry.key), entry)
    }

    fn below(&self, trail: String, node: &'a Node) -> Self {
        Self { line: node.line, trail, node: Some(node), ..*self }
    }

    fn trail_to(&self, key: &str) -> String {
        if self.trail.is_empty() { key.into() } else { format!("{}.{key}", self.trail) }
    }
}
