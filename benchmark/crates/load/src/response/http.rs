//! The framing of an HTTP/1.1 response (RFC 9112). The body is handed on in place.

use std::sync::Arc;

use super::failure::lossy;

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 128;

pub enum Part<'a> {
    Body(&'a [u8]),
    End,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Head,
    /// The bytes that `Content-Length` still promises.
    Counted(u64),
    UntilClose,
    /// `None` before the first digit.
    ChunkSize(Option<u64>),
    /// The rest of a chunk's first line.
    ChunkExtension(u64),
    ChunkData(u64),
    ChunkEnd,
    Trailer {
        line_is_empty: bool,
    },
}

#[derive(Default)]
pub struct Http {
    state: State,
    head: Vec<u8>,
    pub status: Option<u16>,
    pub keeps_alive: bool,
    keep_headers: Arc<[String]>,
    pub headers: Vec<(String, String)>,
}

impl Http {
    pub fn new(keep_headers: Arc<[String]>) -> Self {
        Self { keep_headers, ..Self::default() }
    }

    pub fn ends_with_connection(&self) -> bool {
        self.state == State::UntilClose
    }

    /// Consumes `input` up to the end of the next part, or all of it.
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Part<'a>>, String> {
        loop {
            let Some(&byte) = input.first() else {
                return Ok((self.state == State::Counted(0)).then_some(Part::End));
            };
            self.state = match (self.state, byte) {
                (State::Head, _) => {
                    self.read_head(input)?;
                    continue;
                }
                (State::Counted(0), _) => return Ok(Some(Part::End)),
                (State::UntilClose, _) => return Ok(Some(Part::Body(std::mem::take(input)))),
                (State::Counted(left) | State::ChunkData(left), _) => {
                    let body;
                    (body, *input) = input.split_at(left.min(input.len() as u64) as usize);
                    self.state = match (self.state, left - body.len() as u64) {
                        (State::Counted(_), left) => State::Counted(left),
                        (_, 0) => State::ChunkEnd,
                        (_, left) => State::ChunkData(left),
                    };
                    return Ok(Some(Part::Body(body)));
                }
                (State::ChunkSize(Some(0)) | State::ChunkExtension(0), b'\n') => State::Trailer { line_is_empty: true },
                (State::ChunkSize(Some(size)) | State::ChunkExtension(size), b'\n') => State::ChunkData(size),
                (State::ChunkSize(Some(size)), b'\r' | b';' | b' ' | b'\t') => State::ChunkExtension(size),
                (State::ChunkSize(size), _) => {
                    let size = size.unwrap_or(0).checked_mul(16).zip(char::from(byte).to_digit(16));
                    let (high, digit) = size.ok_or("an HTTP chunk has no valid size")?;
                    State::ChunkSize(Some(high + u64::from(digit)))
                }
                (State::ChunkExtension(_), _) | (State::ChunkEnd | State::Trailer { .. }, b'\r') => self.state,
                (State::ChunkEnd, b'\n') => State::ChunkSize(None),
                (State::ChunkEnd, _) => return Err("an HTTP chunk is longer than its size".into()),
                (State::Trailer { line_is_empty: true }, b'\n') => State::Counted(0),
                (State::Trailer { .. }, _) => State::Trailer { line_is_empty: byte == b'\n' },
            };
            *input = &input[1..];
        }
    }

    fn read_head(&mut self, input: &mut &[u8]) -> Result<(), String> {
        let mut head = std::mem::take(&mut self.head);
        let known = head.len();
        head.extend_from_slice(&input[..input.len().min(MAX_HEAD_BYTES - known)]);
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Response::new(&mut headers);
        match parsed.parse(&head).map_err(|error| format!("the response is not HTTP/1.1: {error}"))? {
            httparse::Status::Partial if head.len() == MAX_HEAD_BYTES => {
                Err(format!("the response's headers are over the limit of {} KiB", MAX_HEAD_BYTES >> 10))
            }
            httparse::Status::Partial => {
                *input = &[];
                self.head = head;
                Ok(())
            }
            httparse::Status::Complete(length) => {
                *input = &input[length - known..];
                // An interim response, such as 103, comes before the real one.
                if matches!(parsed.code, Some(100 | 102..=199)) { Ok(()) } else { self.take_head(&parsed) }
            }
        }
    }

    fn take_head(&mut self, head: &httparse::Response) -> Result<(), String> {
        let values = |name: &'static str| {
            let headers = head.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
            headers.flat_map(|header| header.value.split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
        };
        let has = |name, value: &[u8]| values(name).any(|known| known.eq_ignore_ascii_case(value));
        self.status = head.code;
        self.keeps_alive = head.version == Some(1) && !has("connection", b"close");
        for header in head.headers.iter() {
            if let Some(name) = self.keep_headers.iter().find(|name| name.eq_ignore_ascii_case(header.name)) {
                self.headers.push((name.clone(), lossy(header.value)));
            }
        }
        if let Some(coding) = values("content-encoding").find(|coding| !coding.is_empty())
            && !coding.eq_ignore_ascii_case(b"identity")
        {
            return Err(format!("the response is compressed ({}), which was not asked for", lossy(coding)));
        }
        self.state = match values("content-length").next() {
            _ if matches!(head.code, Some(101 | 204 | 304)) => State::Counted(0),
            _ if has("transfer-encoding", b"chunked") => State::ChunkSize(None),
            Some(length) => State::Counted(lossy(length).parse().map_err(|_| "Content-Length is not a number")?),
            None => State::UntilClose,
        };
        Ok(())
    }
}
