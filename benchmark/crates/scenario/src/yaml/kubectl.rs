//! What kubectl or the first release accepts beyond YAML 1.2. Such text is respelt on the same lines, so that one parser
//! reads every file.

use granit_parser::{ErrorKind, ScanError};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::refusal::{Refusal, is_indented_with};
use super::{MAX_BYTES, Node, tree};

/// A character that the parser refuses passes it in this private plane of Unicode.
const HIDDEN: u32 = 0x10_0000;
/// Each respelling costs another reading of the file. This bounds their sum.
const MAX_BYTES_REREAD: usize = 2 * MAX_BYTES as usize;

pub fn read(text: &str) -> Result<Vec<Node>, Refusal> {
    // Files that were joined with `cat` each bring their byte order mark.
    let text = text.replace("\n\u{feff}", "\n");
    let mut text = separate_json_objects(&text).unwrap_or(text);
    let (mut reread, can_hide) = (0, !text.contains(|c: char| u32::from(c) >= HIDDEN));
    loop {
        let outcome = tree::build(&text, if can_hide && reread > 0 { reveal } else { str::to_owned });
        let Err(Refusal { syntax: Some(error), .. }) = &outcome else { return outcome };
        match respell(&text, error, can_hide) {
            Some(respelt) if reread < MAX_BYTES_REREAD => text = respelt,
            _ => return outcome,
        }
        reread += text.len();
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
        ErrorKind::TabInBlockIndentation if kubectl_accepts_it() => {
            let (above, rest) = text.split_at(before.rfind(['\n', '\r'])? + 1);
            Some(format!("{above}{}", indent_with_spaces(rest)))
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

/// Replaces the tabs that indent the first lines, up to a line that has none.
fn indent_with_spaces(text: &str) -> String {
    let mut lines = text.split_inclusive('\n').peekable();
    let mut spaced = String::new();
    while let Some(line) = lines.next_if(|line| is_indented_with(line, '\t')) {
        spaced.extend([" ", line.trim_start_matches([' ', '\t'])]);
    }
    spaced.extend(lines);
    spaced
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
