//! A short cut past the JSON parser, for the events that make up most of a stream.

use crate::prefetch::prefetch;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Channel {
    #[default]
    Answer,
    Reasoning,
    ToolCall,
}

/// The bytes on both sides of the text in the last event that was only a token.
///
/// Most events of a stream differ in nothing but that text. One that has the same bytes around a string without
/// escapes would parse to the same chunk with another text, so two comparisons stand in for parsing it.
#[derive(Default)]
pub struct Pattern {
    around: Vec<u8>,
    /// Where in `around` the text goes; 0 while nothing is learnt.
    gap: usize,
    pub channel: Channel,
}

impl Pattern {
    pub fn learn(&mut self, event: &[u8], text: &[u8], channel: Channel) {
        // A text with escapes is a copy, which does not lie within the event.
        if event.as_ptr_range().contains(&text.as_ptr()) {
            self.gap = text.as_ptr().addr() - event.as_ptr().addr();
            self.channel = channel;
            self.around.clear();
            self.around.extend_from_slice(&event[..self.gap]);
            self.around.extend_from_slice(&event[self.gap + text.len()..]);
        }
    }

    pub fn prefetch(&self) {
        prefetch(&self.around[..self.around.len().min(512)]);
    }

    pub fn text_of<'a>(&self, event: &'a [u8]) -> Option<&'a [u8]> {
        let (before, after) = self.around.split_at(self.gap);
        let text = event.strip_prefix(before)?.strip_suffix(after)?;
        let is_plain = |byte: &u8| !matches!(byte, b'"' | b'\\' | ..b' ');
        let is_text = || text.is_ascii() || std::str::from_utf8(text).is_ok();
        (self.gap > 0 && !text.is_empty() && text.iter().all(is_plain) && is_text()).then_some(text)
    }
}
