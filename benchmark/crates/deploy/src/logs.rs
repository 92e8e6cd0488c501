//! What programs write, as text to store, search and quote.

use std::sync::LazyLock;

use regex::Regex;

const QUOTED_LINES: usize = 12;
const QUOTED_CHARS: usize = 300;

/// Only whole sequences, since a log may quote a prompt that holds a stray escape.
static COLOUR: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;:?]*[A-Za-z]").expect("a valid pattern"));

/// Without colour codes, which would split the words that `expect.logs` and the redactor look for.
pub fn text(written: &[u8]) -> String {
    COLOUR.replace_all(&String::from_utf8_lossy(written), "").into_owned()
}

/// The end of a log, indented to stand under an error.
pub fn last_lines(log: &str) -> String {
    let lines: Vec<_> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(QUOTED_LINES)..].iter().map(|line| format!("\n  | {}", shortened(line))).collect()
}

/// Cut between words, because the redactor would not know half a secret.
fn shortened(line: &str) -> String {
    let Some((end, _)) = line.char_indices().nth(QUOTED_CHARS) else { return line.into() };
    let whole_words = line[..end].trim_end_matches(|c: char| !c.is_whitespace() && !matches!(c, '"' | '\'' | ','));
    format!("{whole_words}...")
}
