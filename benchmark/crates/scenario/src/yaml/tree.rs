//! Builds a tree from the parser's events, and resolves aliases and merge keys within the limits.

use std::collections::{HashMap, HashSet};
use std::iter;

use granit_parser::{Event, Marker, Parser, ScalarStyle, ScanError, StrInput, Tag};

const MAX_DEPTH: usize = 100;
/// The most bytes of memory that anchors and aliases may copy in all.
const MAX_COPIED: usize = 32 << 20;
/// The parser numbers anchors from 1.
const NO_ANCHOR: usize = 0;
pub const NULLS: [&str; 5] = ["", "~", "null", "Null", "NULL"];

#[derive(Clone, Debug)]
pub struct Node {
    /// Only an entry of a map has a key, and its line is the key's.
    pub key: String,
    pub line: usize,
    pub anchored: bool,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// Only plain (unquoted) text can be a null, a number or a boolean.
    Scalar {
        text: String,
        plain: bool,
    },
    List(Vec<Node>),
    Map(Vec<Node>),
}

/// Returns the documents. `scalar` gives the text of each key and value from what the parser read.
pub fn build(text: &str, scalar: fn(&str) -> String) -> Result<Vec<Node>, ScanError> {
    let options = granit_parser::options! {
        bom_inside_document_as_content: true,
        emit_anchor_events: true,
        emit_comments: false,
        emit_unresolved_aliases: true,
    };
    let parser = Parser::new_from_str_with_options(text, options);
    Builder { scalar, parser, anchors: HashMap::new(), anchor_ids: HashMap::new(), copied: 0 }.nodes(0)
}

pub fn too_deep() -> String {
    format!("nested past the limit of {MAX_DEPTH} levels")
}

struct Builder<'a> {
    scalar: fn(&str) -> String,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    /// The parser forgets the names of anchors between documents, and kubectl does not.
    anchor_ids: HashMap<String, usize>,
    copied: usize,
}

impl Builder<'_> {
    /// Reads the items of a list, or the documents of the file.
    fn nodes(&mut self, depth: usize) -> Result<Vec<Node>, ScanError> {
        iter::from_fn(|| self.node(depth).transpose()).map(|read| Ok(read?.0)).collect()
    }

    /// Reads the next node and its position. There is none at the end of a list, a map or the file.
    fn node(&mut self, depth: usize) -> Result<Option<(Node, Marker)>, ScanError> {
        while let Some((event, span)) = self.parser.next().transpose()? {
            let at = span.start;
            let (anchor, value) = match event {
                Event::SequenceEnd | Event::MappingEnd => break,
                _ if depth > MAX_DEPTH && event.is_node() => return Err(ScanError::new(at, too_deep())),
                Event::Scalar(text, style, anchor, tag) => {
                    (anchor, Value::Scalar { text: (self.scalar)(&text), plain: is_plain(style, tag.as_deref()) })
                }
                Event::SequenceStart(_, anchor, _) => (anchor, Value::List(self.nodes(depth + 1)?)),
                Event::MappingStart(_, anchor, _) => (anchor, Value::Map(self.entries(depth + 1)?)),
                Event::Alias(id) => return self.alias(Some(id), at, depth),
                Event::UnresolvedAlias(name) => return self.alias(self.anchor_ids.get(&*name).copied(), at, depth),
                Event::Anchor(id, name) => {
                    self.anchor_ids.insert(name.into(), id);
                    continue;
                }
                _ => continue,
            };
            let node = Node { key: String::new(), line: at.line(), anchored: anchor != NO_ANCHOR, value };
            if node.anchored {
                count_copy(&mut self.copied, &node, at, depth)?;
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some((node, at)));
        }
        Ok(None)
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Node>, ScanError> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        while let Some((Node { line, value: key, .. }, at)) = self.node(depth)?
            && let Some((node, _)) = self.node(depth)?
        {
            let Value::Scalar { text: key, plain } = key else {
                return Err(ScanError::new(at, "a key must be text; quote a value that begins with `{{` or `[`"));
            };
            if !(plain && key == "<<") {
                entries.push(Node { key, line, ..node });
                continue;
            }
            for source in if let Value::List(items) = node.value { items } else { vec![node] } {
                let Value::Map(more) = source.value else {
                    return Err(ScanError::new(at, "`<<` takes a map, or a list of maps"));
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

    fn alias(&mut self, id: Option<usize>, at: Marker, depth: usize) -> Result<Option<(Node, Marker)>, ScanError> {
        let node = id.and_then(|id| self.anchors.get(&id));
        let node = node.ok_or_else(|| ScanError::new(at, "this alias is inside its own anchor, or has none"))?;
        count_copy(&mut self.copied, node, at, depth)?;
        Ok(Some((Node { anchored: false, ..node.clone() }, at)))
    }
}

/// Adds to `copied` what a copy of `node` would take, and refuses a copy that would pass a limit.
fn count_copy(copied: &mut usize, node: &Node, at: Marker, depth: usize) -> Result<(), ScanError> {
    *copied += size_of::<Node>() + node.key.len();
    match &node.value {
        _ if depth > MAX_DEPTH => return Err(ScanError::new(at, too_deep())),
        Value::Scalar { text, .. } => *copied += text.len(),
        Value::List(all) | Value::Map(all) => all.iter().try_for_each(|one| count_copy(copied, one, at, depth + 1))?,
    }
    if *copied > MAX_COPIED {
        return Err(ScanError::new(at, format!("aliases expand past the limit of {} MiB", MAX_COPIED >> 20)));
    }
    Ok(())
}

/// A tag such as `!!str` or `!!int` overrides the quotes.
fn is_plain(style: ScalarStyle, tag: Option<&Tag>) -> bool {
    match tag.map(Tag::suffix) {
        Some("str") => false,
        Some("bool" | "float" | "int" | "null") => true,
        _ => style == ScalarStyle::Plain,
    }
}
