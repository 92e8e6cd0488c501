//! A file as a stream of events, from either of two parsers.
//!
//! kubectl reads YAML 1.1 as libyaml does, which lets brackets and quotes run on at any indentation. YAML 1.2 refuses
//! that, and allows things that libyaml refuses. Users' files hold both.

mod libyaml;

use saphyr_parser::{Parser, ScalarStyle};

pub use self::libyaml::as_kubectl_reads;
use super::parse::Error;

#[derive(PartialEq)]
pub enum Event {
    Alias(String),
    /// Only plain (unquoted) text can be a null, a number or a boolean.
    Scalar {
        text: String,
        plain: bool,
        anchor: Option<String>,
    },
    ListStart {
        anchor: Option<String>,
    },
    MapStart {
        anchor: Option<String>,
    },
    /// Of a list or a map.
    End,
}

/// An event and its line.
pub type Next = Result<(Event, usize), Error>;

/// A tag such as `!!str` or `!!int` beats the quotes.
fn is_plain(is_unquoted: bool, tag: Option<&str>) -> bool {
    match tag {
        Some("str") => false,
        Some("bool" | "float" | "int" | "null") => true,
        _ => is_unquoted,
    }
}

pub fn as_yaml_1_2(text: &str) -> impl Iterator<Item = Next> {
    use saphyr_parser::Event as Found;
    let named = |anchor: usize| (anchor != 0).then(|| anchor.to_string());
    Parser::new_from_str(text).filter_map(move |found| {
        let (found, span) = match found {
            Ok(found) => found,
            Err(scan) => return Some(Err(Error::syntax(scan.marker().line(), scan.info()))),
        };
        let event = match found {
            Found::Alias(anchor) => Event::Alias(anchor.to_string()),
            Found::Scalar(text, style, anchor, tag) => {
                let plain = is_plain(style == ScalarStyle::Plain, tag.as_ref().map(|tag| tag.suffix.as_str()));
                Event::Scalar { text: text.into_owned(), plain, anchor: named(anchor) }
            }
            Found::SequenceStart(anchor, _) => Event::ListStart { anchor: named(anchor) },
            Found::MappingStart(anchor, _) => Event::MapStart { anchor: named(anchor) },
            Found::SequenceEnd | Found::MappingEnd => Event::End,
            _ => return None,
        };
        Some(Ok((event, span.start.line())))
    })
}
