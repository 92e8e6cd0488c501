//! Text from and for people: reading files as editors save them, names on disk, and suggestions.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use encoding_rs::UTF_8;

pub const MIB: u64 = 1 << 20;

/// Reads UTF-8, or UTF-16 with a byte order mark, and refuses a file over `max_bytes` before decoding it.
pub fn read(path: &Path, max_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    let size = File::open(path)
        .and_then(|file| match file.metadata()?.len() {
            size if size > max_bytes => Ok(size),
            // Pipes and devices report no size, so the read is bounded as well.
            _ => file.take(max_bytes + 1).read_to_end(&mut bytes).map(|read| read as u64),
        })
        .with_context(|| format!("cannot read {}", path.display()))?;
    if size > max_bytes {
        bail!("{} is over the limit of {} MiB", path.display(), max_bytes / MIB);
    }
    let (text, encoding, is_malformed) = UTF_8.decode(&bytes);
    if is_malformed {
        bail!("{}: this is not {} text; save the file as UTF-8", path.display(), encoding.name());
    }
    Ok(text.into_owned())
}

/// A name that is safe as one path component. Names without `..` get the Go brixbench's slug.
pub fn slug(name: &str) -> String {
    let mut slug = String::new();
    for c in name.to_lowercase().chars() {
        let c = if matches!(c, 'a'..='z' | '0'..='9' | '.' | '_') { c } else { '-' };
        if c != '-' || !slug.ends_with('-') {
            slug.push(c);
        }
    }
    let slug = slug.trim_matches('-');
    if slug.chars().all(|c| c == '.') {
        return "unnamed".into();
    }
    if slug.len() <= 80 {
        return slug.into();
    }
    let fnv1a = slug.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("{}-{}", &slug[..72], &format!("{fnv1a:08x}")[..7])
}

/// A key, flag or column as people spell it, in one spelling: lower case, with `_` between its words.
pub fn key(name: &str) -> String {
    name.trim().to_lowercase().replace(['-', ' ', '\u{a0}'], "_")
}

/// Also where one is in camel case, which shows no gap between words.
pub fn same_key(a: &str, b: &str) -> bool {
    key(a).replace('_', "") == key(b).replace('_', "")
}

/// Text for a CSV cell. A leading quote keeps spreadsheets from running it as a formula.
pub fn csv_cell(text: &str) -> Cow<'_, str> {
    if text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r']) {
        Cow::Owned(format!("'{text}"))
    } else {
        Cow::Borrowed(text)
    }
}

/// The known word that `typed` is most likely a slip for.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    known
        .into_iter()
        .map(|word| (strsim::jaro_winkler(&typed, &word.to_lowercase()), word))
        .filter(|(similarity, _)| *similarity >= 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, word)| word)
}

/// Ends a message about an unknown word: the likely fix, or else the choices when they are few.
pub fn suggestion(typed: &str, known: &[&str]) -> String {
    match closest(typed, known.iter().copied()) {
        Some(word) => format!("; did you mean `{word}`?"),
        None if (1..=24).contains(&known.len()) => format!("; expected one of: {}", known.join(", ")),
        None => String::new(),
    }
}
