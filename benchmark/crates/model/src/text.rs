//! Words as people type them.

/// A key, flag or column as people spell it, in one spelling: lower case, with `_` between its words.
pub fn key(name: &str) -> String {
    key_chars(name).collect()
}

/// Also where one is in camel case, which shows no gap between words. Datasets ask this of every row.
#[inline]
pub fn same_key(a: &str, b: &str) -> bool {
    key_chars(a).filter(|c| *c != '_').eq(key_chars(b).filter(|c| *c != '_'))
}

#[inline]
fn key_chars(name: &str) -> impl Iterator<Item = char> {
    name.trim().chars().map(|c| if matches!(c, '-' | ' ' | '\u{a0}') { '_' } else { c.to_ascii_lowercase() })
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
