//! YAML as kubectl reads it (version 1.1): `yes` is true, `0644` is octal, and the last of two equal keys wins.

use serde_json::Value as Json;

use super::{Entry, NULLS, Node, Spot, Value};

impl Spot<'_> {
    pub fn to_json(&self) -> Json {
        self.to_json_with(&mut |_| None)
    }

    /// `rewrite` may replace the text of each key and value. The result stays one key or value, whatever it holds.
    pub fn to_json_with(&self, rewrite: &mut dyn FnMut(&str) -> Option<String>) -> Json {
        self.node.map_or(Json::Null, |node| convert(node, rewrite))
    }
}

fn convert(node: &Node, rewrite: &mut dyn FnMut(&str) -> Option<String>) -> Json {
    match &node.value {
        Value::List(items) => items.iter().map(|item| convert(item, rewrite)).collect(),
        Value::Map(entries) => {
            let pair = |entry: &Entry| {
                (rewrite(&entry.key).unwrap_or_else(|| entry.key.clone()), convert(&entry.node, rewrite))
            };
            entries.iter().map(pair).collect()
        }
        Value::Scalar { text, plain } => {
            let text = rewrite(text).unwrap_or_else(|| text.clone());
            plain.then(|| typed(&text)).flatten().unwrap_or(Json::String(text))
        }
    }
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
