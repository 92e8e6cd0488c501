//! The one redactor. It knows a secret by its place, and remembers it, since a log or an error may repeat it bare.
//!
//! What it remembers belongs to the whole process, so that no caller can hold a copy that knows less.

mod assignments;
mod known;
mod names;

use brixbench_model::{LoadOptions, OPTIONS, Property};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::assignments::REDACTED;
pub use self::known::{is_part_of_secret, protect, remember};
pub use self::names::names_secret;
use self::names::{names_pointer, names_table_of_secrets, takes_several};

/// For what others wrote, such as a log. It removes the remembered values, and whatever stands after a secret's name.
pub fn text(text: &str) -> String {
    assignments::hide(&known::remove(text), |_| {})
}

/// For what has a syntax that must survive, such as JSON. It removes only the remembered values and URLs' logins.
pub fn scrub(text: &str) -> String {
    assignments::hide_logins(&known::remove(text), |_| {})
}

/// As [`scrub`], for a JSON file, whose keys stay as they are.
pub fn scrub_json(text: &str) -> String {
    let scrubbed = scrub(text);
    let Some(Ok(mut json)) = (scrubbed != text).then(|| serde_json::from_str(text)) else { return scrubbed };
    scrub_all(&mut json);
    format!("{json:#}\n")
}

/// The start of a message. It is redacted before it is cut, since half a secret would not be known.
pub fn shortened(message: &str, chars: usize) -> String {
    // Its reader may have stopped at a limit of its own.
    known::without_unfinished(&text(message)).chars().take(chars).collect()
}

/// Removes and remembers the data of Secrets, and the values of keys, env entries and flags named like secrets.
pub fn value(value: &mut Value) {
    match value {
        Value::String(text) => *text = assignments::hide(text, remember),
        Value::Array(items) => words_of(items),
        Value::Object(entries) => {
            let is_secret = entries.get("kind").is_some_and(|kind| kind == "Secret");
            let is_pair = entries.get("name").and_then(Value::as_str).is_some_and(names_secret);
            for (key, inner) in entries {
                match key.as_str() {
                    "data" | "stringData" if is_secret => hide(inner),
                    "value" if is_pair => hide(inner),
                    // A copy of the whole object, as text.
                    "kubectl.kubernetes.io/last-applied-configuration" => *inner = REDACTED.into(),
                    key if is_plain(inner) && names_secret(key) => hide(inner),
                    key if inner.is_object() && names_table_of_secrets(key) => hide_table(inner),
                    _ => self::value(inner),
                }
            }
        }
        _ => {}
    }
}

/// Remembers the secrets in something that a user wrote.
pub fn learn(written: &impl Serialize) {
    value(&mut serde_json::to_value(written).unwrap_or_default());
}

/// As [`value`], and also without the remembered secrets that stand under a harmless name.
pub fn json(json: &mut Value) {
    value(json);
    scrub_all(json);
}

/// As [`json`], for text in any shape, such as the words of a command.
pub fn copy<T: Serialize + DeserializeOwned + Default>(original: &T) -> T {
    let mut copy = serde_json::to_value(original).unwrap_or_default();
    json(&mut copy);
    serde_json::from_value(copy).unwrap_or_default()
}

/// The value of a variable or a flag, as it may be shown.
pub fn named(name: &str, value: &str) -> String {
    if names_secret(name) { REDACTED.into() } else { text(value) }
}

/// Gives a copy that is safe to store.
pub fn options(options: &LoadOptions) -> LoadOptions {
    let mut safe = options.clone();
    safe.change_all(|options| {
        let mut values = serde_json::to_value(&*options).unwrap_or_default();
        for option in OPTIONS.iter().filter(|option| option.properties.contains(&Property::Secret)) {
            json(&mut values[&option.flag]);
        }
        *options = serde_json::from_value(values).unwrap_or_default();
    });
    safe
}

/// Text, a number or a list of texts. Anything else under a secret's name describes one, as a volume's `secret` does.
fn is_plain(value: &Value) -> bool {
    value.is_string() || value.is_number() || value.as_array().is_some_and(|items| items.iter().all(Value::is_string))
}

/// A list may be a command line.
fn words_of(items: &mut [Value]) {
    let mut secret_flag: Option<String> = None;
    for item in items {
        let word = item.as_str().unwrap_or_default().to_owned();
        match secret_flag.take().filter(|_| !word.starts_with('-')) {
            Some(flag) => {
                hide(item);
                secret_flag = Some(flag).filter(|flag| takes_several(flag));
            }
            None => {
                value(item);
                let is_flag = word.starts_with("--") && !word.contains(['=', ' ']);
                secret_flag = Some(word).filter(|word| is_flag && names_secret(word));
            }
        }
    }
}

fn scrub_all(json: &mut Value) {
    match json {
        Value::String(text) => *text = scrub(text),
        Value::Array(items) => items.iter_mut().for_each(scrub_all),
        Value::Object(entries) => entries.values_mut().for_each(scrub_all),
        _ => {}
    }
}

fn hide_table(table: &mut Value) {
    for (key, inner) in table.as_object_mut().into_iter().flatten() {
        match inner {
            Value::String(_) if !names_pointer(key) => hide(inner),
            Value::Object(_) if !names_pointer(key) => hide_table(inner),
            _ => value(inner),
        }
    }
}

fn hide(value: &mut Value) {
    match value {
        Value::Object(entries) => entries.values_mut().for_each(hide),
        Value::Array(items) => items.iter_mut().for_each(hide),
        Value::Null => {}
        _ => {
            remember(&value.as_str().map_or_else(|| value.to_string(), Into::into));
            *value = REDACTED.into();
        }
    }
}
