//! A case's `variables`, and their places in the engine's definition.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use brixbench_store::redact;

use crate::matrix::Point;
use crate::yaml::Spot;

pub struct Variables<'a> {
    values: BTreeMap<&'a str, (&'a str, Spot<'a>)>,
    used: BTreeSet<&'a str>,
}

impl<'a> Variables<'a> {
    pub fn read(case: &Spot<'a>, point: &'a Point) -> Result<Self> {
        let mut values = BTreeMap::new();
        for (name, spot) in case.key("variables").entries()?.into_iter().chain(point.variables()) {
            values.insert(name, (spot.text()?, spot));
        }
        Ok(Self { values, used: BTreeSet::new() })
    }

    /// Replaces declared names only, so that a script's own `${VAR}` stays. No shell reads `${NAME|default}`, so that
    /// form is always ours.
    pub fn fill(&mut self, text: &str) -> String {
        let mut parts = text.split("${");
        let mut filled = String::from(parts.next().unwrap_or_default());
        for part in parts {
            match part.split_once('}').and_then(|(inside, rest)| Some((self.value(inside)?, rest))) {
                Some((value, rest)) => filled.extend([value.as_str(), rest]),
                None => filled.extend(["${", part]),
            }
        }
        filled
    }

    fn value(&mut self, inside: &str) -> Option<String> {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| matches!(c, 'A'..='Z' | '0'..='9' | '_'));
        let (name, default) = match inside.split_once('|') {
            Some((name, default)) if is_name(name) => (name, Some(default)),
            _ => (inside, None),
        };
        let Some((name, (value, _))) = self.values.get_key_value(name) else { return default.map(Into::into) };
        self.used.insert(name);
        Some((*value).into())
    }

    /// A harmlessly named variable is a secret when it was filled into one.
    pub fn remember_secrets(&self) {
        let values = self.values.values().map(|(value, _)| *value);
        values.filter(|value| redact::is_part_of_secret(value)).for_each(redact::remember);
    }

    pub fn redacted(&self) -> impl Iterator<Item = (&str, String)> {
        self.values.iter().map(|(name, (value, _))| (*name, redact::named(name, value)))
    }

    /// Otherwise two arms with different labels would run the same thing.
    pub fn refuse_unused(&self) -> Result<()> {
        match self.values.iter().find(|(name, _)| !self.used.contains(*name)) {
            Some((name, (_, spot))) => {
                Err(spot.error(format!("`${{{name}}}` stands nowhere in the engine's definition")))
            }
            None => Ok(()),
        }
    }
}
