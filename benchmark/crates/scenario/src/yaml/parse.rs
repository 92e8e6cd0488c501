//! Parser events to a tree, with aliases and merge keys resolved.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use serde::de::IgnoredAny;

use super::events::{self, Event, Next};
use super::{Entry, Node, Value};

const MAX_DEPTH: usize = 100;
/// What anchors and aliases may copy in all, in bytes of memory.
const MAX_COPIED: usize = 32 << 20;

pub struct Error {
    pub line: usize,
    pub message: String,
    /// A parser's refusal, as opposed to one of our limits.
    is_syntax: bool,
}

impl Error {
    pub fn syntax(line: usize, problem: &str) -> Self {
        Self { line, message: format!("invalid YAML: {problem}"), is_syntax: true }
    }
}

fn error<T>(line: usize, message: impl Into<String>) -> Result<T, Error> {
    Err(Error { line, message: message.into(), is_syntax: false })
}

pub fn documents(text: &str) -> Result<Vec<Node>, Error> {
    // To YAML these begin a key, so the file would parse into another shape than it shows.
    if let Some(index) = text.lines().position(|line| line.trim_start_matches(' ').starts_with('\u{a0}')) {
        return error(index + 1, "this line is indented with non-breaking spaces; use plain ones");
    }
    // The parser's own report of these two names another line, or no cause.
    read(text).map_err(|error| {
        let lines = || (1..).zip(text.lines());
        let tab = lines().find(|(line, text)| *line >= error.line && text.trim_start_matches(' ').starts_with('\t'));
        let hard_space = lines().find(|(line, text)| *line <= error.line && text.contains(":\u{a0}"));
        match (tab.filter(|_| error.message.contains("tab")), hard_space) {
            (Some((line, _)), _) => {
                Error { line, message: "this line is indented with a tab; use spaces".into(), ..error }
            }
            (_, Some((line, _))) => {
                Error { line, message: "a non-breaking space follows the colon; use a plain one".into(), ..error }
            }
            _ => error,
        }
    })
}

fn read(text: &str) -> Result<Vec<Node>, Error> {
    let text = &separate_json_values(text).map_or(text.into(), Cow::Owned);
    build(events::as_yaml_1_2(text)).or_else(|strict| {
        if !strict.is_syntax {
            return Err(strict);
        }
        // The parser that got further has met the real fault.
        build(events::as_kubectl_reads(text))
            .map_err(|lenient| if lenient.line > strict.line || !lenient.is_syntax { lenient } else { strict })
    })
}

/// kubectl takes JSON objects that follow each other, as `jq` prints them, for documents.
fn separate_json_values(text: &str) -> Option<String> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut documents, mut end) = (Vec::new(), 0);
    while let Some(value) = values.next() {
        let document = &text[end..values.byte_offset()];
        let (blank, json) = document.split_at(document.find('{').filter(|_| value.is_ok())?);
        let line_break = if end == 0 || blank.ends_with('\n') { "" } else { "\n" };
        documents.push(blank.trim().is_empty().then(|| format!("{blank}{line_break}--- {json}"))?);
        end = values.byte_offset();
    }
    (documents.len() > 1).then(|| documents.concat())
}

fn build(events: impl Iterator<Item = Next>) -> Result<Vec<Node>, Error> {
    let mut builder = Builder { events, anchors: HashMap::new(), copied: 0 };
    let mut documents = Vec::new();
    while let Some((event, line)) = builder.events.next().transpose()? {
        documents.push(builder.node(event, line, 0)?);
    }
    Ok(documents)
}

struct Builder<E> {
    events: E,
    anchors: HashMap<String, (Node, Extent)>,
    copied: usize,
}

#[derive(Clone, Copy)]
struct Extent {
    bytes: usize,
    depth: usize,
}

impl Extent {
    fn of(node: &Node) -> Self {
        let add = |sum: Self, (key, child): (usize, &Node)| {
            let child = Self::of(child);
            Self { bytes: sum.bytes + key + child.bytes, depth: sum.depth.max(child.depth + 1) }
        };
        let own = Self { bytes: size_of::<Entry>(), depth: 0 };
        match &node.value {
            Value::Scalar { text, .. } => Self { bytes: own.bytes + text.len(), depth: 0 },
            Value::List(items) => items.iter().map(|item| (0, item)).fold(own, add),
            Value::Map(entries) => entries.iter().map(|entry| (entry.key.len(), &entry.node)).fold(own, add),
        }
    }
}

impl<E: Iterator<Item = Next>> Builder<E> {
    /// The next event inside a list or a map.
    fn next(&mut self) -> Next {
        self.events.next().unwrap_or_else(|| Err(Error::syntax(1, "the file ends too soon")))
    }

    fn node(&mut self, event: Event, line: usize, depth: usize) -> Result<Node, Error> {
        within_depth(line, depth)?;
        let (anchor, value) = match event {
            Event::Alias(anchor) => {
                let Some(&(_, extent)) = self.anchors.get(&anchor) else {
                    return error(line, "this alias is inside its own anchor, or has none");
                };
                within_depth(line, depth + extent.depth)?;
                self.count_copy(line, extent)?;
                return Ok(Node { anchored: false, ..self.anchors[&anchor].0.clone() });
            }
            Event::Scalar { text, plain, anchor } => (anchor, Value::Scalar { text, plain }),
            Event::ListStart { anchor } => {
                let mut items = Vec::new();
                loop {
                    match self.next()? {
                        (Event::End, _) => break (anchor, Value::List(items)),
                        (event, line) => items.push(self.node(event, line, depth + 1)?),
                    }
                }
            }
            Event::MapStart { anchor } => (anchor, Value::Map(self.entries(depth + 1)?)),
            Event::End => return Err(Error::syntax(line, "a value is missing")),
        };
        let node = Node { line, anchored: anchor.is_some(), value };
        if let Some(anchor) = anchor {
            let extent = Extent::of(&node);
            self.count_copy(line, extent)?;
            self.anchors.insert(anchor, (node.clone(), extent));
        }
        Ok(node)
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, Error> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        loop {
            let (event, line) = self.next()?;
            if event == Event::End {
                break;
            }
            let Value::Scalar { text: key, plain } = self.node(event, line, depth)?.value else {
                return error(line, "a key must be text; quote a value that begins with `{{` or `[`");
            };
            let (event, value_line) = self.next()?;
            let node = self.node(event, value_line, depth)?;
            if !(plain && key == "<<") {
                entries.push(Entry { key, line, node });
                continue;
            }
            let sources = if let Value::List(items) = node.value { items } else { vec![node] };
            for source in sources {
                let Value::Map(more) = source.value else {
                    return error(line, "`<<` takes a map, or a list of maps");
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

    fn count_copy(&mut self, line: usize, extent: Extent) -> Result<(), Error> {
        self.copied += extent.bytes;
        if self.copied > MAX_COPIED {
            return error(line, format!("aliases expand past the limit of {} MiB", MAX_COPIED >> 20));
        }
        Ok(())
    }
}

fn within_depth(line: usize, depth: usize) -> Result<(), Error> {
    if depth > MAX_DEPTH { error(line, format!("nested past the limit of {MAX_DEPTH} levels")) } else { Ok(()) }
}
