//! What programs write, as text to store, search and quote.

/// Without colour codes, which would split the words that `expect.logs` and the redactor look for.
pub fn text(written: &[u8]) -> String {
    anstream::adapter::strip_str(&String::from_utf8_lossy(written)).to_string()
}

/// The end of a log, indented to stand under an error.
pub fn last_lines(log: &str) -> String {
    let lines: Vec<_> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    let tail = lines[lines.len().saturating_sub(12)..].iter();
    tail.map(|line| format!("\n  | {}", line.chars().take(300).collect::<String>())).collect()
}
