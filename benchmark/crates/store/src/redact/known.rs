//! The secrets that have been seen, in each spelling in which something may repeat them.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem;
use parking_lot::RwLock;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::assignments::{self, REDACTED};
use super::names::{may_name_a_label, names_secret};

/// Shorter values, such as `default`, would match all over a log.
const SHORTEST: usize = 8;
/// For a mix of letters and digits, which is no word.
const SHORTEST_MIXED: usize = 6;
const IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The longest first, since one may hold another.
type Known = BTreeSet<(Reverse<usize>, String)>;

/// It begins with the environment's, which local servers and tools inherit.
static KNOWN: LazyLock<RwLock<Known>> = LazyLock::new(|| {
    let mut known = Known::new();
    for (name, value) in std::env::vars_os() {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        let is_words = value.chars().all(|c| c.is_ascii_lowercase() || "-_ ".contains(c));
        if names_secret(&name) && !value.starts_with('/') && !(is_words && may_name_a_label(&name)) {
            add(&mut known, &value);
        }
    }
    RwLock::new(known)
});

/// These are the names of runs and their parts, by which a history finds them.
static OWN_NAMES: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());

/// Keeps a name of the run's own from being rewritten. What the user has put into such a name is no secret.
pub fn protect(name: &str) {
    OWN_NAMES.write().insert(name.into());
}

pub fn remember(secret: &str) {
    let secret = secret.trim();
    // A Secret's data, and a login in a header, are base64.
    let decoded = BASE64_STANDARD.decode(secret.rsplit(' ').next().unwrap_or_default()).ok();
    let decoded = decoded.and_then(|bytes| String::from_utf8(bytes).ok());
    let from_url = percent_decode_str(secret).decode_utf8_lossy();
    for secret in decoded.as_deref().into_iter().chain([secret, &from_url]) {
        let is_new = add(&mut KNOWN.write(), secret);
        // It may be a whole file, such as a registry's login.
        if is_new {
            assignments::hide(secret, remember);
        }
    }
}

/// Says whether it is new.
fn add(known: &mut Known, secret: &str) -> bool {
    let secret = secret.trim();
    if assignments::is_reference(secret) || secret.contains("${") || secret.contains(REDACTED) {
        return false;
    }
    let before = known.len();
    // A key has lines, a header a scheme, and cookies have names.
    let parts = secret.split(['\n', ';']).flat_map(|part| {
        let word = part.trim().rsplit(' ').next().unwrap_or_default();
        [word, word.split_once('=').map_or(word, |(_, value)| value)]
    });
    for part in parts.chain([secret]).filter(|part| is_distinctive(part)) {
        let in_json = serde_json::Value::from(part).to_string();
        let spellings = [
            part.into(),
            in_json[1..in_json.len() - 1].into(),
            BASE64_STANDARD.encode(part),
            utf8_percent_encode(part, IN_URLS).to_string(),
        ];
        known.extend(spellings.into_iter().filter(|it| is_distinctive(it)).map(|it| (Reverse(it.len()), it)));
    }
    known.len() > before
}

fn is_distinctive(text: &str) -> bool {
    let is_mixed = text.contains(|c: char| c.is_ascii_digit()) && text.contains(char::is_alphabetic);
    text.len() >= if is_mixed { SHORTEST_MIXED } else { SHORTEST }
}

/// A scenario's variable may be only a part of the secret that it is filled into.
pub fn is_part_of_secret(text: &str) -> bool {
    is_distinctive(text) && KNOWN.read().iter().any(|(_, secret)| secret.contains(text))
}

pub fn remove(text: &str) -> String {
    let mut text = text.to_owned();
    for (_, secret) in KNOWN.read().iter() {
        let is_in_a_name = || OWN_NAMES.read().iter().any(|name| name.contains(secret));
        if memmem::find(text.as_bytes(), secret.as_bytes()).is_some() && !is_in_a_name() {
            text = text.replace(secret, REDACTED);
        }
    }
    text
}

/// Without the beginning of a secret at its very end.
pub fn without_unfinished(text: &str) -> &str {
    let known = KNOWN.read();
    let beginnings =
        known.iter().flat_map(|(_, secret)| (SHORTEST_MIXED..secret.len()).filter_map(|n| secret.get(..n)));
    beginnings.filter_map(|beginning| text.strip_suffix(beginning)).min_by_key(|rest| rest.len()).unwrap_or(text)
}
