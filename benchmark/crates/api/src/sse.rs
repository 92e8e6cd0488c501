//! Server-sent events, by the grammar of the HTML standard. Buffers are reused, so an event allocates nothing.

const MAX_EVENT_BYTES: usize = 8 << 20;
const MAX_STRAY_BYTES: usize = 4096;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

#[derive(Debug, thiserror::Error)]
#[error("an event is over the limit of {} MiB", MAX_EVENT_BYTES >> 20)]
pub struct TooLong;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    #[default]
    Message,
    Error,
    /// Named something else, such as `ping`.
    Other,
}

#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub kind: Kind,
    pub data: &'a [u8],
}

#[derive(Default)]
pub struct Events {
    /// The start of a line whose end has not come.
    line: Vec<u8>,
    past_first_line: bool,
    /// A line ended in CR, so an LF next is the same line break.
    after_cr: bool,
    kind: Kind,
    data: Vec<u8>,
    /// `data` has been handed out.
    dispatched: bool,
    stray: Vec<u8>,
}

impl Events {
    /// Consumes `input` up to the end of the next event, or all of it.
    #[inline]
    pub fn next<'e, 'i: 'e>(&'e mut self, input: &mut &'i [u8]) -> Result<Option<Event<'e>>, TooLong> {
        self.forget_dispatched();
        match self.whole_event(input) {
            Some(data) => Ok(Some(Event { kind: Kind::Message, data })),
            None => self.by_lines(input),
        }
    }

    /// Nearly every event is one `data` line that arrives whole. That needs no copy, and so none of this stream's buffers,
    /// which have left the cache since its last token.
    #[inline]
    fn whole_event<'i>(&self, input: &mut &'i [u8]) -> Option<&'i [u8]> {
        let is_between_events = self.line.is_empty() && self.data.is_empty() && self.kind == Kind::Message;
        let line =
            input.strip_prefix(b"data:").filter(|_| is_between_events && self.past_first_line && !self.after_cr)?;
        let (data, rest) = line.split_at(memchr::memchr2(b'\n', b'\r', line)?);
        *input = rest.strip_prefix(b"\n\n").filter(|_| data.len() < MAX_EVENT_BYTES / 2)?;
        Some(data.trim_ascii())
    }

    fn by_lines(&mut self, input: &mut &[u8]) -> Result<Option<Event<'_>>, TooLong> {
        while let Some(&first) = input.first() {
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                *input = &input[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', input);
            let (piece, rest) = input.split_at(end.unwrap_or(input.len()));
            if self.data.len() + self.line.len() + piece.len() > MAX_EVENT_BYTES {
                return Err(TooLong);
            }
            let Some((line_break, rest)) = rest.split_first() else {
                self.line.extend_from_slice(std::mem::take(input));
                break;
            };
            self.after_cr = *line_break == b'\r';
            *input = rest;
            if self.end_line(piece) {
                self.dispatched = true;
                return Ok(Some(self.event()));
            }
        }
        Ok(None)
    }

    /// Takes in what is left when the body ends, so that [`Self::event`] gives an event that lacks its blank line.
    pub fn end(&mut self) {
        self.forget_dispatched();
        if !self.line.is_empty() {
            self.end_line(&[]);
        }
    }

    /// Gives the lines that are not part of any event.
    pub fn stray(&self) -> &[u8] {
        &self.stray
    }

    pub fn event(&self) -> Event<'_> {
        Event { kind: self.kind, data: self.data.trim_ascii() }
    }

    #[inline]
    fn forget_dispatched(&mut self) {
        if std::mem::take(&mut self.dispatched) {
            self.data.clear();
            self.kind = Kind::Message;
        }
    }

    /// Says whether the line, whose last piece is `piece`, ends an event.
    fn end_line(&mut self, piece: &[u8]) -> bool {
        if self.line.is_empty() {
            return self.take_line(piece);
        }
        let mut line = std::mem::take(&mut self.line);
        line.extend_from_slice(piece);
        let ends_event = self.take_line(&line);
        line.clear();
        self.line = line;
        ends_event
    }

    fn take_line(&mut self, mut line: &[u8]) -> bool {
        if !std::mem::replace(&mut self.past_first_line, true) {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        let (name, value) = match line.iter().position(|byte| *byte == b':') {
            Some(colon) => (&line[..colon], &line[colon + 1..]),
            None => (line, &[][..]),
        };
        match name {
            b"" => return line.is_empty(),
            b"id" | b"retry" => {}
            b"event" => {
                self.kind = match value.trim_ascii() {
                    b"" | b"message" => Kind::Message,
                    b"error" => Kind::Error,
                    _ => Kind::Other,
                }
            }
            // Older llama.cpp reports errors in a field of their own.
            b"data" | b"error" => {
                if name == b"error" {
                    self.kind = Kind::Error;
                }
                self.data.extend_from_slice(value.strip_prefix(b" ").unwrap_or(value));
                self.data.push(b'\n');
            }
            _ => self.stray.extend(line.iter().take(MAX_STRAY_BYTES - self.stray.len())),
        }
        false
    }
}
