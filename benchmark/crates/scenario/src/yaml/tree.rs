//! The parser's events to a tree, with aliases and merge keys resolved, within our limits.

use std::collections::{HashMap, HashSet};
use std::iter::{self, Peekable};

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, StrInput, Tag};

use super::refusal::{Refusal, refuse};
use super::{Entry, Node, Value};

const MAX_DEPTH: usize = 100;
/// What anchors and aliases may copy in all, in bytes of memory.
const MAX_COPIED: usize = 32 << 20;
/// The parser numbers anchors from 1.
const NO_ANCHOR: usize = 0;

fn too_deep<T>(line: usize) -> Result<T, Refusal> {
    refuse(line, format!("nested past the limit of {MAX_DEPTH} levels"))
}

/// `scalar` gives the text of each key and value from what the parser read.
pub fn build(text: &str, scalar: fn(&str) -> String) -> Result<Vec<Node>, Refusal> {
    let options = granit_parser::options! {
        bom_inside_document_as_content: true,
        emit_anchor_events: true,
        emit_comments: false,
        emit_unresolved_aliases: true,
    };
    let parser = Parser::new_from_str_with_options(text, options).peekable();
    let mut builder = Builder { text, scalar, parser, anchors: HashMap::new(), anchor_ids: HashMap::new(), copied: 0 };
    builder.nodes(0)
}

struct Builder<'a> {
    text: &'a str,
    scalar: fn(&str) -> String,
    parser: Peekable<Parser<'a, StrInput<'a>>>,
    anchors: HashMap<usize, Node>,
    /// By name. The parser forgets them between documents, and we do not.
    anchor_ids: HashMap<String, usize>,
    copied: usize,
}

impl<'a> Builder<'a> {
    /// The items of a list, or the documents of the file.
    fn nodes(&mut self, depth: usize) -> Result<Vec<Node>, Refusal> {
        iter::from_fn(|| self.node(depth).transpose()).collect()
    }

    /// The event that begins the next node, and its line. `None` at the end of a list, a map or the file.
    fn next_start(&mut self) -> Result<Option<(Event<'a>, usize)>, Refusal> {
        let (event, span) = loop {
            match self.parser.next() {
                None | Some(Ok((Event::SequenceEnd | Event::MappingEnd, _))) => return Ok(None),
                Some(Ok((event, span))) if event.is_node() => break (event, span),
                Some(Ok(_)) => {}
                // The parser looks ahead, so it may meet its own, higher limit before we meet ours.
                Some(Err(scan)) if *scan.kind() == ErrorKind::RecursionLimitExceeded => {
                    return too_deep(scan.marker().line());
                }
                Some(Err(scan)) => return Err(scan.into()),
            }
        };
        // An anchor is written before its node, but reported after it.
        if let Some(Ok((Event::Anchor(id, name), anchor_span))) = self.parser.peek() {
            self.anchor_ids.insert(name.to_string(), *id);
            return Ok(Some((event, anchor_span.start.line())));
        }
        let mut line = span.start.line();
        // The span of a `|` block begins at its text, and the value at the `|`.
        if let Event::Scalar(_, ScalarStyle::Literal | ScalarStyle::Folded, ..) = event {
            let before = &self.text[..span.start.byte_offset().unwrap_or(0)];
            line -= before[before.trim_end().len()..].matches('\n').count();
        }
        Ok(Some((event, line)))
    }

    fn node(&mut self, depth: usize) -> Result<Option<Node>, Refusal> {
        let Some((event, line)) = self.next_start()? else { return Ok(None) };
        if depth > MAX_DEPTH {
            return too_deep(line);
        }
        let (anchor, value) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                (anchor, Value::Scalar { text: (self.scalar)(&text), plain: is_plain(style, tag.as_deref()) })
            }
            Event::SequenceStart(_, anchor, _) => (anchor, Value::List(self.nodes(depth + 1)?)),
            Event::MappingStart(_, anchor, _) => (anchor, Value::Map(self.entries(depth + 1)?)),
            Event::Alias(anchor) => return self.copy(anchor, line, depth).map(Some),
            Event::UnresolvedAlias(name) => {
                let anchor = self.anchor_ids.get(name.as_ref()).copied().unwrap_or(NO_ANCHOR);
                return self.copy(anchor, line, depth).map(Some);
            }
            other => unreachable!("{other:?} is no node"),
        };
        let node = Node { line, anchored: anchor != NO_ANCHOR, value };
        if node.anchored {
            count_copy(&mut self.copied, &node, line, depth)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, Refusal> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        while let Some(Node { line, value: key, .. }) = self.node(depth)? {
            let Value::Scalar { text: key, plain } = key else {
                return refuse(line, "a key must be text; quote a value that begins with `{{` or `[`");
            };
            let node = self.node(depth)?.expect("the parser gives every key a value");
            if !(plain && key == "<<") {
                entries.push(Entry { key, line, node });
                continue;
            }
            let sources = if let Value::List(items) = node.value { items } else { vec![node] };
            for source in sources {
                let Value::Map(more) = source.value else {
                    return refuse(line, "`<<` takes a map, or a list of maps");
                };
                merged.extend(more);
            }
        }
        if !merged.is_empty() {
            let mut taken: HashSet<String> = entries.iter().map(|entry| entry.key.clone()).collect();
            entries.extend(merged.into_iter().filter(|entry| taken.insert(entry.key.clone())));
        }
        Ok(entries)
    }

    /// What an alias stands for.
    fn copy(&mut self, anchor: usize, line: usize, depth: usize) -> Result<Node, Refusal> {
        let Some(node) = self.anchors.get(&anchor) else {
            return refuse(line, "this alias is inside its own anchor, or has none");
        };
        count_copy(&mut self.copied, node, line, depth)?;
        Ok(Node { anchored: false, ..node.clone() })
    }
}

/// Adds to `copied` what a copy of `node` would take, and refuses a copy that would pass a limit.
fn count_copy(copied: &mut usize, node: &Node, line: usize, depth: usize) -> Result<(), Refusal> {
    if depth > MAX_DEPTH {
        return too_deep(line);
    }
    *copied += size_of::<Entry>();
    match &node.value {
        Value::Scalar { text, .. } => *copied += text.len(),
        Value::List(items) => items.iter().try_for_each(|item| count_copy(copied, item, line, depth + 1))?,
        Value::Map(entries) => {
            for entry in entries {
                *copied += entry.key.len();
                count_copy(copied, &entry.node, line, depth + 1)?;
            }
        }
    }
    if *copied > MAX_COPIED {
        return refuse(line, format!("aliases expand past the limit of {} MiB", MAX_COPIED >> 20));
    }
    Ok(())
}

/// A tag such as `!!str` or `!!int` beats the quotes.
fn is_plain(style: ScalarStyle, tag: Option<&Tag>) -> bool {
    match tag.map(Tag::suffix) {
        Some("str") => false,
        Some("bool" | "float" | "int" | "null") => true,
        _ => style == ScalarStyle::Plain,
    }
}
