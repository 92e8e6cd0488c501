//! A case's `variables`, and their places in the engine's definition.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use brixbench_store::redact;

use crate::Overrides;
use crate::matrix::Point;
use crate::yaml::{Fill, Spot};

pub struct Variables<'a> {
    values: BTreeMap<&'a str, Variable<'a>>,
    used: BTreeSet<&'a str>,
    overrides: &'a Overrides,
}

struct Variable<'a> {
    /// For a list, its words as a shell would read them.
    text: String,
    words: Option<Vec<String>>,
    /// `None` for one of the command line, which need not be meant for this case.
    declared: Option<Spot<'a>>,
}

impl<'a> Variable<'a> {
    fn read(spot: &Spot<'a>, declared: Option<Spot<'a>>) -> Result<Self> {
        if !spot.is_list() {
            return Ok(Self { text: spot.text()?.into(), words: None, declared });
        }
        let words = spot.items().iter().map(|item| Ok(item.text()?.to_owned())).collect::<Result<Vec<_>>>()?;
        let text = shlex::try_join(words.iter().map(String::as_str)).map_err(|error| spot.error(error))?;
        Ok(Self { text, words: Some(words), declared })
    }
}

impl Fill for Variables<'_> {
    /// Replaces declared names only, so that a script's own `${VAR}` stays. No shell reads `${NAME|default}`, so that
    /// form is always ours.
    fn fill(&mut self, text: &str) -> String {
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

    fn words(&mut self, text: &str) -> Option<Vec<String>> {
        let inside = text.strip_prefix("${")?.strip_suffix('}').filter(|inside| !inside.contains('}'))?;
        let (name, variable) = self.values.get_key_value(inside.split('|').next()?)?;
        let words = variable.words.clone()?;
        self.used.insert(name);
        Some(words)
    }
}

impl<'a> Variables<'a> {
    pub fn read(case: &Spot<'a>, point: &Point<'a>) -> Result<Self> {
        let (mut values, overrides) = (BTreeMap::new(), point.overrides);
        for (name, spot) in case.key("variables").entries()?.into_iter().chain(point.variables()) {
            values.insert(name, Variable::read(&spot, Some(spot.clone()))?);
        }
        for (key, spot) in overrides.entries() {
            if let Some(name) = key.strip_prefix("variables.") {
                let declared = values.remove(name).and_then(|old| old.declared);
                values.insert(name, Variable::read(&spot, declared)?);
            }
        }
        Ok(Self { values, used: BTreeSet::new(), overrides })
    }

    /// One argument of a command, or as many as its variable lists.
    pub fn fill_word(&mut self, word: &str) -> Vec<String> {
        self.words(word).unwrap_or_else(|| vec![self.fill(word)])
    }

    fn value(&mut self, inside: &str) -> Option<String> {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| matches!(c, 'A'..='Z' | '0'..='9' | '_'));
        let (name, default) = match inside.split_once('|') {
            Some((name, default)) if is_name(name) => (name, Some(default)),
            _ => (inside, None),
        };
        let Some((name, variable)) = self.values.get_key_value(name) else { return default.map(Into::into) };
        self.used.insert(name);
        Some(variable.text.clone())
    }

    /// A harmlessly named variable is a secret when it was filled into one.
    pub fn remember_secrets(&self) {
        let values = self.values.values().map(|variable| variable.text.as_str());
        values.filter(|value| redact::is_part_of_secret(value)).for_each(redact::remember);
    }

    pub fn redacted(&self) -> impl Iterator<Item = (&str, String)> {
        let used = self.values.iter().filter(|(name, _)| self.used.contains(*name));
        used.map(|(name, variable)| (*name, redact::named(name, &variable.text)))
    }

    /// Otherwise two arms with different labels would run the same thing.
    pub fn refuse_unused(&self) -> Result<()> {
        self.used.iter().for_each(|name| self.overrides.note_used(name));
        let mut unused = self.values.iter().filter(|(name, _)| !self.used.contains(*name));
        match unused.find_map(|(name, variable)| Some((name, variable.declared.as_ref()?))) {
            Some((name, spot)) => Err(spot.error(format!(
                "this variable is never used: write `${{{name}}}` in the manifest or under `engine`, or remove it"
            ))),
            None => Ok(()),
        }
    }
}
