//! Keeping secrets out of what a run stores.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use brixbench_model::{REDACTED, is_credential};
use regex::{Captures, Regex};
use serde_json::Value;

/// Shorter values, such as `true`, would match all over a log.
const MIN_SCRUBBED: usize = 8;

/// `NAME=value`, `name: value` and `--name value`, as they stand in scripts, URLs, headers and embedded files.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    let value = r#"(?<value>"[^"\n]*"|'[^'\n]*'|(?:(?i:bearer|basic) )?[^\s"'&;,\\-][^\s"'&;,\\]*)"#;
    Regex::new(&format!(r#"(?:--(?<flag>[\w-]+)[ \t]+|(?<name>[\w.-]+)["']?(?:=|:[ \t]+|":)){value}"#))
        .expect("a valid pattern")
});
static URL_LOGIN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"://([^/\s@",]+)@"#).expect("a valid pattern"));

/// Redacts by structure, and remembers the values that it removed, since a log may repeat them with no structure.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    seen: BTreeSet<String>,
}

pub fn text(text: &str) -> String {
    Redactor::default().assignments(text)
}

/// A command line.
pub fn words(words: &[String]) -> Vec<String> {
    let mut list = Value::from(words);
    Redactor::default().value(&mut list);
    serde_json::from_value(list).unwrap_or_default()
}

fn names_secret(name: &str) -> bool {
    let lower = name.to_lowercase();
    // In Kubernetes these point at a secret, or at a label.
    let points =
        ["name", "ref", "path", "file", "dir", "topologykey", "pullsecrets"].iter().any(|end| lower.ends_with(end));
    is_credential(name) && lower != "key" && !points
}

impl Redactor {
    pub fn remember(&mut self, secret: &str) {
        let secret = secret.trim_matches(['"', '\'']).trim_start_matches("Bearer ").trim();
        if secret.len() >= MIN_SCRUBBED && secret != REDACTED && !secret.starts_with('$') {
            self.seen.insert(secret.into());
        }
    }

    /// Removes the data of Secrets, and the values of keys, env entries and flags that are named like secrets.
    pub fn value(&mut self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.assignments(text),
            Value::Array(items) => {
                let mut follows_flag = false;
                for item in items {
                    let word = item.as_str().unwrap_or_default();
                    let hide = follows_flag && !word.starts_with('-');
                    follows_flag = word.starts_with("--") && !word.contains(['=', ' ']) && names_secret(word);
                    if hide { self.hide(item) } else { self.value(item) }
                }
            }
            Value::Object(entries) => {
                let is_secret = entries.get("kind").is_some_and(|kind| kind == "Secret");
                let is_pair = entries.get("name").and_then(Value::as_str).is_some_and(names_secret);
                for (key, value) in entries {
                    let is_scalar = value.is_string() || value.is_number();
                    match key.as_str() {
                        "data" | "stringData" if is_secret => self.hide(value),
                        "value" if is_pair => self.hide(value),
                        // A copy of the whole object, as text.
                        "kubectl.kubernetes.io/last-applied-configuration" => *value = REDACTED.into(),
                        key if is_scalar && names_secret(key) => self.hide(value),
                        _ => self.value(value),
                    }
                }
            }
            _ => {}
        }
    }

    /// Removes the remembered values from free text.
    pub fn scrub(&self, text: &str) -> String {
        let scrubbed = self.seen.iter().rev().fold(text.to_owned(), |text, secret| text.replace(secret, REDACTED));
        URL_LOGIN.replace_all(&scrubbed, format!("://{REDACTED}@")).into_owned()
    }

    fn hide(&mut self, value: &mut Value) {
        match value {
            Value::Object(entries) => entries.values_mut().for_each(|value| self.hide(value)),
            Value::Null => {}
            _ => {
                self.remember(value.as_str().unwrap_or_default());
                *value = REDACTED.into();
            }
        }
    }

    fn assignments(&mut self, text: &str) -> String {
        let (mut redacted, mut copied, mut from) = (String::new(), 0, 0);
        while let Some(found) = ASSIGNMENT.captures_at(text, from) {
            let (Some(name), Some(value)) = (found.name("flag").or(found.name("name")), found.name("value")) else {
                break;
            };
            // The value of a harmless name may hold an assignment itself, as in `--header Authorization=...`.
            from = value.start();
            if names_secret(name.as_str()) && !value.as_str().trim_matches('"').starts_with('$') {
                self.remember(value.as_str());
                let quote = if value.as_str().starts_with('"') { "\"" } else { "" };
                redacted.extend([&text[copied..from], quote, REDACTED, quote]);
                (copied, from) = (value.end(), value.end());
            }
        }
        redacted.push_str(&text[copied..]);
        let hide_login = |login: &Captures| {
            self.remember(login[1].rsplit(':').next().unwrap_or_default());
            format!("://{REDACTED}@")
        };
        URL_LOGIN.replace_all(&redacted, hide_login).into_owned()
    }
}
