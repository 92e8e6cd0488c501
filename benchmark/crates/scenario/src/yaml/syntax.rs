//! Reads what people's files hold beyond YAML 1.2, and names the cause where a text cannot be read.
//!
//! Text that the parser refuses is respelt on the same lines and parsed again, so that one parser builds every tree.

use granit_parser::ErrorKind::{self, TabAtBlockScalarStart, TabInBlockIndentation, TabInPlainScalar, TabNotAllowed};
use granit_parser::ScanError;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::tree::{self, Node};

/// A character that the parser refuses passes it in this private plane of Unicode.
const HIDDEN: u32 = 0x10_0000;
/// Each respelling costs another reading of the file. This bounds their sum.
const MAX_BYTES_REREAD: usize = 32 << 20;

/// Returns the documents, or else a line and what is wrong there.
pub fn read(original: &str) -> Result<Vec<Node>, (usize, String)> {
    // To YAML non-breaking spaces begin a key, so such a file would parse into another shape than it shows.
    if let Some(index) = original.lines().position(|line| is_indented_with(line, '\u{a0}')) {
        return Err((index + 1, "this line is indented with non-breaking spaces; use plain ones".into()));
    }
    // Files that were joined with `cat` each bring their byte order mark.
    let text = original.replace("\n\u{feff}", "\n");
    let mut text = separate_json_objects(&text).unwrap_or(text);
    let (mut reread, can_hide) = (0, !text.contains(|c: char| u32::from(c) >= HIDDEN));
    loop {
        let error = match tree::build(&text, if can_hide && reread > 0 { reveal } else { str::to_owned }) {
            Ok(documents) => return Ok(documents),
            Err(error) => error,
        };
        let respelt = respell(&text, &error, can_hide).filter(|_| reread < MAX_BYTES_REREAD);
        text = respelt.ok_or_else(|| explain(original, &error))?;
        reread += text.len();
    }
}

/// The parser's own report of a tab or a non-breaking space names another line, or no cause.
fn explain(text: &str, error: &ScanError) -> (usize, String) {
    let (line, lines) = (error.marker().line(), || (1..).zip(text.lines()));
    let tab = lines().find(|(number, text)| *number >= line && is_indented_with(text, '\t'));
    match (error.kind(), tab, lines().take(line).find(|(_, text)| text.contains(":\u{a0}"))) {
        (TabAtBlockScalarStart | TabInBlockIndentation | TabInPlainScalar | TabNotAllowed, Some((line, _)), _) => {
            (line, "this line is indented with a tab; use spaces".into())
        }
        (.., Some((line, _))) => (line, "a non-breaking space follows the colon; use a plain one".into()),
        // The parser looks ahead, so it may meet its own, higher limit before we meet ours.
        (ErrorKind::RecursionLimitExceeded, ..) => (line, tree::too_deep()),
        (ErrorKind::Custom(message), ..) => (line, message.clone()),
        _ if lines().any(|(number, text)| number == line && text.contains("${")) => {
            let hint = "between brackets or braces, write a variable in quotes, as in \"${NAME}\"";
            (line, format!("invalid YAML: {}; {hint}", error.info()))
        }
        _ => (line, format!("invalid YAML: {}", error.info())),
    }
}

fn respell(text: &str, error: &ScanError, can_hide: bool) -> Option<String> {
    let (before, after) = text.split_at_checked(error.marker().byte_offset()?)?;
    let kubectl_accepts_it = || kubectl_reads_past(text, error.marker().line());
    match error.kind() {
        // `[a]# why`
        ErrorKind::CommentNotSeparated => Some(format!("{before} {after}")),
        // `[cat, >, x]`, or a raw escape in a script. A NUL means that the file is in another encoding.
        &ErrorKind::UnexpectedCharacter { character } if can_hide => {
            let hidden = char::from_u32(HIDDEN + u32::from(character))?.to_string();
            match character {
                '|' | '>' => Some(format!("{before}{hidden}{}", after.strip_prefix(character)?)),
                '\x01'..' ' | '\x7f'..='\u{9f}' | '\u{fffe}' | '\u{ffff}' => Some(text.replace(character, &hidden)),
                _ => None,
            }
        }
        // `[cat, -]`
        ErrorKind::PlainScalarStartsWithDashFlowIndicator => Some(format!("{before}'-'{}", after.strip_prefix('-')?)),
        // A `|` on the line below its key, and no further in.
        ErrorKind::SimpleKeyExpected if after.starts_with(['|', '>']) && kubectl_accepts_it() => {
            Some(format!("{before} {after}"))
        }
        // Tabs may indent between brackets, and nowhere else.
        TabInBlockIndentation if kubectl_accepts_it() => {
            let (above, rest) = text.split_at(before.rfind(['\n', '\r'])? + 1);
            let tabbed = rest.split_inclusive('\n').take_while(|line| is_indented_with(line, '\t'));
            let spaced: String = tabbed.clone().flat_map(|line| [" ", line.trim_start_matches([' ', '\t'])]).collect();
            Some(format!("{above}{spaced}{}", &rest[tabbed.map(str::len).sum()..]))
        }
        _ => None,
    }
}

fn reveal(text: &str) -> String {
    text.chars().map(|c| u32::from(c).checked_sub(HIDDEN).and_then(char::from_u32).unwrap_or(c)).collect()
}

/// `serde_yaml` and kubectl both run on a port of libyaml, so they share a grammar.
fn kubectl_reads_past(text: &str, line: usize) -> bool {
    // After an error the documents never end, so this must stop at the first.
    let error = serde_yaml::Deserializer::from_str(text).find_map(|document| IgnoredAny::deserialize(document).err());
    error.is_none_or(|error| error.location().is_some_and(|location| location.line() > line))
}

fn is_indented_with(line: &str, blank: char) -> bool {
    line.trim_start_matches(' ').starts_with(blank)
}

/// JSON objects that follow each other, as `jq` prints them, are documents. `None` for any other text.
fn separate_json_objects(text: &str) -> Option<String> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut documents, mut end) = (Vec::new(), 0);
    while let Some(value) = values.next() {
        value.ok()?;
        let document = &text[end..values.byte_offset()];
        let (blank, json) = document.split_at(document.len() - document.trim_start().len());
        if !json.starts_with('{') {
            return None;
        }
        let line_break = if end == 0 || blank.ends_with('\n') { "" } else { "\n" };
        documents.push(format!("{blank}{line_break}--- {json}"));
        end = values.byte_offset();
    }
    (documents.len() > 1).then(|| documents.concat())
}
