//! Why a text cannot be read, in words that name the cause.

use granit_parser::ErrorKind::{TabAtBlockScalarStart, TabInBlockIndentation, TabInPlainScalar, TabNotAllowed};
use granit_parser::ScanError;

pub struct Refusal {
    pub line: usize,
    pub message: String,
    /// The parser's own error, where it was the parser that refused.
    pub syntax: Option<Box<ScanError>>,
}

impl From<ScanError> for Refusal {
    fn from(scan: ScanError) -> Self {
        let message = format!("invalid YAML: {}", scan.info());
        Self { line: scan.marker().line(), message, syntax: Some(scan.into()) }
    }
}

pub fn refuse<T>(line: usize, message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal { line, message: message.into(), syntax: None })
}

/// To YAML non-breaking spaces begin a key, so such a file would parse into another shape than it shows.
pub fn check_indentation(text: &str) -> Result<(), Refusal> {
    match text.lines().position(|line| is_indented_with(line, '\u{a0}')) {
        Some(index) => refuse(index + 1, "this line is indented with non-breaking spaces; use plain ones"),
        None => Ok(()),
    }
}

/// The parser's own report of a tab or a non-breaking space names another line, or no cause.
pub fn blame_blanks<T>(text: &str, refusal: Refusal) -> Result<T, Refusal> {
    let lines = || (1..).zip(text.lines());
    let kind = refusal.syntax.as_deref().map(ScanError::kind);
    if let Some(TabAtBlockScalarStart | TabInBlockIndentation | TabInPlainScalar | TabNotAllowed) = kind
        && let Some((number, _)) =
            lines().find(|(number, line)| *number >= refusal.line && is_indented_with(line, '\t'))
    {
        return refuse(number, "this line is indented with a tab; use spaces");
    }
    match lines().take(refusal.line).find(|(_, line)| line.contains(":\u{a0}")) {
        Some((number, _)) => refuse(number, "a non-breaking space follows the colon; use a plain one"),
        None => Err(refusal),
    }
}

pub fn is_indented_with(line: &str, blank: char) -> bool {
    line.trim_start_matches(' ').starts_with(blank)
}
