//! Parser events to a tree, with aliases and merge keys resolved.

use std::collections::{HashMap, HashSet};

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

use super::{Entry, Node, Value};

const MAX_DEPTH: usize = 100;
/// What anchors and aliases may copy in all, in bytes of memory.
const MAX_COPIED: usize = 32 << 20;

pub struct Error {
    pub line: usize,
    pub message: String,
}

fn error<T>(line: usize, message: impl Into<String>) -> Result<T, Error> {
    Err(Error { line, message: message.into() })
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
            (Some((line, _)), _) => Error { line, message: "this line is indented with a tab; use spaces".into() },
            (_, Some((line, _))) => {
                Error { line, message: "a non-breaking space follows the colon; use a plain one".into() }
            }
            _ => error,
        }
    })
}

fn read(text: &str) -> Result<Vec<Node>, Error> {
    let mut builder = Builder { parser: Parser::new_from_str(text), anchors: HashMap::new(), copied: 0 };
    let mut documents = Vec::new();
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(documents),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd | Event::Nothing, _) => {}
            (event, line) => documents.push(builder.node(event, line, 0)?),
        }
    }
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, (Node, Extent)>,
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

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), Error> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(scan)) => error(scan.marker().line(), format!("invalid YAML: {}", scan.info())),
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Node, Error> {
        within_depth(line, depth)?;
        let (anchor, value) = match event {
            Event::Alias(anchor) => {
                let Some(&(_, extent)) = self.anchors.get(&anchor) else {
                    return error(line, "this alias is inside its own anchor");
                };
                within_depth(line, depth + extent.depth)?;
                self.count_copy(line, extent)?;
                return Ok(Node { anchored: false, ..self.anchors[&anchor].0.clone() });
            }
            Event::Scalar(text, style, anchor, tag) => {
                let plain = style == ScalarStyle::Plain && tag.is_none_or(|tag| tag.suffix != "str");
                (anchor, Value::Scalar { text: text.into_owned(), plain })
            }
            Event::SequenceStart(anchor, _) => {
                let mut items = Vec::new();
                loop {
                    match self.next()? {
                        (Event::SequenceEnd, _) => break (anchor, Value::List(items)),
                        (event, line) => items.push(self.node(event, line, depth + 1)?),
                    }
                }
            }
            Event::MappingStart(anchor, _) => (anchor, Value::Map(self.entries(depth + 1)?)),
            _ => return error(line, "invalid YAML: the file ends too soon"),
        };
        let node = Node { line, anchored: anchor != 0, value };
        if node.anchored {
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
            if event == Event::MappingEnd {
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
