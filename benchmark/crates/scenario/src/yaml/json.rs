//! YAML as kubectl reads it (version 1.1): `yes` is true, `0644` is octal, and the last of two equal keys wins.

use serde_json::Value as Json;

use super::Spot;
use super::tree::{NULLS, Node, Value};

/// Fills variables into a document.
pub trait Fill {
    /// The result stays one key or value, whatever it holds.
    fn fill(&mut self, text: &str) -> String;

    /// What a value stands for, where it is just a variable that holds a list.
    fn words(&mut self, _: &str) -> Option<Vec<String>> {
        None
    }

    /// Whether a filled value under this key is text, although it has no quotes.
    fn keeps_text(&self, _key: &str) -> bool {
        false
    }
}

/// Kubernetes takes all that stands under these keys as text.
pub const TEXT_KEYS: [&str; 8] =
    ["args", "command", "env", "labels", "matchLabels", "annotations", "data", "stringData"];

/// For a document without variables.
pub struct AsWritten;

impl Fill for AsWritten {
    fn fill(&mut self, text: &str) -> String {
        text.into()
    }
}

impl Spot<'_> {
    pub fn to_json(&self) -> Json {
        self.to_json_with(&mut AsWritten)
    }

    pub(crate) fn to_json_with(&self, variables: &mut dyn Fill) -> Json {
        self.node.map_or(Json::Null, |node| convert(node, variables, false))
    }
}

fn convert(node: &Node, variables: &mut dyn Fill, keeps_text: bool) -> Json {
    match &node.value {
        Value::List(items) => {
            let spliced = |item: &Node| match (convert(item, variables, keeps_text), &item.value) {
                (Json::Array(words), Value::Scalar { .. }) => words,
                (one, _) => vec![one],
            };
            items.iter().flat_map(spliced).collect()
        }
        Value::Map(entries) => {
            let pair = |entry: &Node| {
                let keeps_text = keeps_text || variables.keeps_text(&entry.key);
                let value = convert(entry, variables, keeps_text);
                let count = filled_count(&node.key, entry, &value);
                (variables.fill(&entry.key), count.map_or(value, Json::from))
            };
            entries.iter().map(pair).collect()
        }
        Value::Scalar { text, plain } => variables.words(text).map(Json::from).unwrap_or_else(|| {
            let filled = variables.fill(text);
            let is_typed = *plain && (filled == *text || !keeps_text);
            is_typed.then(|| typed(&filled)).flatten().unwrap_or(Json::String(filled))
        }),
    }
}

/// A variable needs quotes between braces, which must not make text of what Kubernetes takes only as a number.
fn filled_count(parent: &str, entry: &Node, filled: &Json) -> Option<i64> {
    const COUNTS: [&str; 8] =
        ["replicas", "port", "targetPort", "containerPort", "parallelism", "completions", "backoffLimit", "runAsUser"];
    let is_count = COUNTS.contains(&&*entry.key) || ["Seconds", "Threshold"].iter().any(|end| entry.key.ends_with(end));
    let is_variable = matches!(&entry.value, Value::Scalar { text, .. } if text.starts_with("${"));
    filled.as_str().filter(|_| is_count && is_variable && !TEXT_KEYS.contains(&parent))?.parse().ok()
}

fn typed(text: &str) -> Option<Json> {
    match text {
        _ if NULLS.contains(&text) => Some(Json::Null),
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Some(true.into()),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Some(false.into()),
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => number(&text.replace('_', "")),
        _ => None,
    }
}

fn number(text: &str) -> Option<Json> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text.trim_start_matches('+')), |digits| (-1, digits));
    let (radix, digits) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((radix, digits.strip_prefix(prefix).filter(|rest| !rest.is_empty())?)))
        .unwrap_or((10, digits));
    if digits.chars().all(|c| c.is_digit(radix))
        && let Ok(whole) = i64::from_str_radix(digits, radix)
    {
        return Some((sign * whole).into());
    }
    serde_json::Number::from_f64(text.parse().ok()?).map(Json::Number)
}
