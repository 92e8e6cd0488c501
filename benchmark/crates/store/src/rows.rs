//! Datasets as people save them: JSON Lines or one JSON array, with keys in any case and numbers in quotes.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::{BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use brixbench_model::text::{self, same_key};
use brixbench_model::{Dataset, JsonObject, MAX_TOKENS};
use regex::{Captures, Regex};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::files::{self, MIB};
use crate::lines;

const MAX_BYTES: u64 = 2048 * MIB;
const TABLE_FORMATS: [&str; 2] = ["csv", "tsv"];

/// A dataset's one file, or the files of its folder by name.
pub fn files_of(path: &Path, dataset: Dataset) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let formats: &[_] = match dataset {
        Dataset::AgentTrace => &["json", "jsonl"],
        _ => &["json", "jsonl", "ndjson", "log", "csv", "tsv"],
    };
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", path.display()))?;
    // macOS leaves a `._NAME` beside each file on some disks.
    let is_hidden = |file: &Path| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    files.retain(|file| formats.contains(&&*format_of(file)) && !is_hidden(file));
    ensure!(!files.is_empty(), "{} holds no .{} file", path.display(), formats.join(" or ."));
    files.sort();
    Ok(files)
}

pub fn is_table(path: &Path) -> bool {
    TABLE_FORMATS.contains(&&*format_of(path))
}

/// Gives the extension from before a file was rotated and compressed, such as `jsonl` for `log.jsonl.2.gz`.
fn format_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_added = |part: &&str| ["gz", "zst"].contains(part) || part.starts_with(|c: char| c.is_ascii_digit());
    let extensions = name.split_once('.').map_or("", |(_, extensions)| extensions);
    extensions.rsplit(['.', '-']).find(|part| !is_added(part)).unwrap_or_default().into()
}

/// Gives the first megabyte of a text of any size.
pub fn head(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = lines::open(path)?.take(MIB).read_to_end(&mut bytes);
    read.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Gives the column for the first of `keys` that a table's head mentions. A known column shows where the header is.
pub fn first_column<'a>(head: &str, keys: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let head = text::key(&head[..head.floor_char_boundary(1 << 14)]);
    let places = keys.into_iter().map(text::key).filter_map(|key| Some((head.find(&key)?, Reverse(key.len()), key)));
    places.min().map(|(.., key)| key)
}

/// Replaces the escape of half a character, as a text that was cut inside an emoji has it. No server takes one.
pub fn mend_escapes(json: &str) -> Cow<'_, str> {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})")
            .expect("the pattern is valid")
    });
    if !json.contains("\\ud") && !json.contains("\\uD") {
        return json.into();
    }
    ESCAPES.replace_all(json, |found: &Captures| if found.get(1).is_some() { "\\ufffd" } else { &found[0] }.to_owned())
}

/// Visits each row of a file that may be huge, with its line. JSON Lines are held one at a time.
pub fn stream<T: DeserializeOwned>(
    path: &Path,
    mut visit: impl FnMut(T, usize) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut reader = BufReader::with_capacity(1 << 20, lines::open(path)?);
    let (mut text, mut line, mut has_rows) = (String::new(), 0, false);
    let mut visit = |value, line| visit(value, line).with_context(|| format!("{}:{line}", path.display()));
    loop {
        text.clear();
        line += 1;
        let length =
            (&mut reader).take(MAX_BYTES).read_line(&mut text).map_err(|error| unreadable(path, line, &error))?;
        ensure!((length as u64) < MAX_BYTES, "{}:{line} is over the limit of {} MiB", path.display(), MAX_BYTES / MIB);
        let row = mend_escapes(text.trim_start_matches('\u{feff}').trim());
        if length == 0 {
            return Ok(());
        }
        if !(has_rows || row.is_empty() || row.starts_with('{') && row.ends_with('}')) {
            break;
        }
        for value in serde_json::Deserializer::from_str(&row).into_iter() {
            has_rows = true;
            if visit(value.map_err(|error| misread(path, &row, line, &error))?, line)?.is_break() {
                return Ok(());
            }
        }
    }
    // One array, or objects that span lines.
    let file = File::read(path)?;
    for raw in file.rows()? {
        let line = file.line_of(raw);
        let value = serde_json::from_str(raw.get()).map_err(|error| misread(path, raw.get(), line, &error))?;
        if visit(value, line)?.is_break() {
            break;
        }
    }
    Ok(())
}

pub(crate) fn unreadable(path: &Path, line: usize, error: &std::io::Error) -> anyhow::Error {
    let advice = if error.kind() == std::io::ErrorKind::InvalidData { "; save the file as UTF-8" } else { "" };
    anyhow!("{}:{line}: cannot read further: {error}{advice}", path.display())
}

pub(crate) fn number_in(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number| number.is_finite())
}

/// `text`, which begins on `first_line`, is what was parsed.
fn misread(path: &Path, text: &str, first_line: usize, error: &serde_json::Error) -> anyhow::Error {
    let before = error.line().saturating_sub(1);
    let line = text.lines().nth(before).unwrap_or_default();
    let near: String = line[line.floor_char_boundary(error.column().saturating_sub(20))..].chars().take(40).collect();
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    let expected = if error.is_data() { "" } else { "expected JSON Lines or a JSON array of objects: " };
    anyhow!(
        "{}:{}: {expected}{cause:.200} at column {}, near {near:?}",
        path.display(),
        first_line + before,
        error.column()
    )
}

pub struct File<'a> {
    path: &'a Path,
    text: String,
    /// Where each line ends.
    breaks: Vec<usize>,
}

impl<'a> File<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        let mut text = files::read_text(path, MAX_BYTES)?;
        if let Cow::Owned(mended) = mend_escapes(&text) {
            text = mended;
        }
        Ok(Self { path, breaks: memchr::memchr_iter(b'\n', text.as_bytes()).collect(), text })
    }

    /// Checks the syntax of all rows, and leaves their contents for [`File::parse`], as few may be needed.
    pub fn rows(&self) -> Result<Vec<&RawValue>> {
        let rows: serde_json::Result<Vec<_>> = if self.text.trim_start().starts_with('[') {
            serde_json::from_str(&self.text)
        } else {
            serde_json::Deserializer::from_str(&self.text).into_iter().collect()
        };
        let rows = rows.map_err(|error| misread(self.path, &self.text, 1, &error))?;
        ensure!(!rows.is_empty(), "{} holds no rows", self.path.display());
        Ok(rows)
    }

    /// Names the row's line in any error.
    pub fn parse<T>(&self, raw: &RawValue, read: impl FnOnce(Row) -> Result<T>) -> Result<T> {
        let attempt = || read(Row::of(&Value::deserialize(raw)?)?);
        attempt().with_context(|| format!("{}:{}", self.path.display(), self.line_of(raw)))
    }

    pub fn line_of(&self, raw: &RawValue) -> usize {
        let start = raw.get().as_ptr().addr() - self.text.as_ptr().addr();
        self.breaks.partition_point(|end| *end < start) + 1
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a>(&'a JsonObject);

impl<'a> Row<'a> {
    pub fn of(value: &'a Value) -> Result<Self> {
        value.as_object().map(Self).context("expected a JSON object")
    }

    pub fn keys(self) -> impl Iterator<Item = &'a str> {
        self.0.keys().map(String::as_str)
    }

    /// `Input Length` is `input_length`, and null is absent. A key with dots may be a path through nested objects.
    pub fn find(self, key: &str) -> Option<&'a Value> {
        let loosely = || self.0.iter().find(|(known, _)| same_key(known, key)).map(|(_, value)| value);
        let nested = || {
            let mut splits = key.match_indices('.').map(|(dot, _)| (&key[..dot], &key[dot + 1..]));
            splits.find_map(|(outer, rest)| Self::of(self.find(outer)?).ok()?.find(rest))
        };
        self.0.get(key).or_else(loosely).or_else(nested).filter(|value| !value.is_null())
    }

    /// Whether the key is there, even with a null.
    pub fn has(self, key: &str) -> bool {
        self.0.keys().any(|known| same_key(known, key))
    }

    /// The first of `keys` that has a value.
    pub fn first_of<'k>(self, keys: &[&'k str]) -> Option<&'k str> {
        keys.iter().copied().find(|key| self.find(key).is_some())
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
        number_in(value)
            .with_context(|| format!("`{key}` must be a number such as 1234.5, not {:.40}", value.to_string()))
    }

    pub fn tokens(self, key: &str) -> Result<u32> {
        let number = self.number(key)?;
        let fits = number.fract() == 0.0 && (1.0..=MAX_TOKENS.into()).contains(&number);
        ensure!(fits, "`{key}` must be a whole number from 1 to {MAX_TOKENS}, not {number}");
        Ok(number as u32)
    }
}
