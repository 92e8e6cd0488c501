//! Text to documents, and what to tell someone whose text is not YAML.

use granit_parser::ErrorKind;

use super::tree::Refusal;
use super::{Node, kubectl};

pub struct Error {
    pub line: usize,
    pub message: String,
}

impl Error {
    pub fn new(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }
}

pub fn documents(text: &str) -> Result<Vec<Node>, Error> {
    let lines = || (1..).zip(text.lines());
    let indented_with = |line: &str, blank: char| line.trim_start_matches(' ').starts_with(blank);
    // To YAML these begin a key, so the file would parse into another shape than it shows.
    if let Some((number, _)) = lines().find(|(_, line)| indented_with(line, '\u{a0}')) {
        return Err(Error::new(number, "this line is indented with non-breaking spaces; use plain ones"));
    }
    let (error, blames_a_tab) = match kubectl::read(text) {
        Ok(documents) => return Ok(documents),
        Err(Refusal::Content(error)) => (error, false),
        Err(Refusal::Syntax(scan)) => {
            (Error::new(scan.marker().line(), format!("invalid YAML: {}", scan.info())), is_about_a_tab(scan.kind()))
        }
    };
    // The parser's own report of these two names another line, or no cause.
    if blames_a_tab && let Some((number, _)) = lines().find(|(at, line)| *at >= error.line && indented_with(line, '\t'))
    {
        return Err(Error::new(number, "this line is indented with a tab; use spaces"));
    }
    if let Some((number, _)) = lines().take(error.line).find(|(_, line)| line.contains(":\u{a0}")) {
        return Err(Error::new(number, "a non-breaking space follows the colon; use a plain one"));
    }
    Err(error)
}

fn is_about_a_tab(kind: &ErrorKind) -> bool {
    use ErrorKind::{TabAtBlockScalarStart, TabInBlockIndentation, TabInPlainScalar, TabNotAllowed};
    matches!(kind, TabAtBlockScalarStart | TabInBlockIndentation | TabInPlainScalar | TabNotAllowed)
}
