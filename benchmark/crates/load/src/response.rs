//! One response, from its bytes to its record.
//!
//! Nothing here does I/O or reads a clock, and the result does not depend on how the bytes are split.

mod calls;
mod failure;
mod http;
mod pattern;
mod reply;

use std::sync::Arc;

use brixbench_api::sse::Events;
use brixbench_api::{Api, chunk};
use brixbench_model::{Failure, FailureClass, Record};

pub use self::failure::failure;
use self::failure::lossy;
use self::http::{Http, Part};
use self::reply::Reply;
pub use self::reply::Texts;

/// How much of an error's body is read.
const MAX_ERROR_BYTES: usize = 4096;
const MAX_WHOLE_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Streaming,
    /// The last event has come, but not yet the end of the HTTP body.
    Trailing,
    Ended,
}

pub struct Response {
    api: Api,
    http: Http,
    events: Events,
    pub(crate) reply: Reply,
    stage: Stage,
    error_body: Vec<u8>,
    /// The body of a reply that comes in one piece, and when its last bytes came.
    whole: Option<Box<(Vec<u8>, i64)>>,
    failure: Option<Failure>,
    reusable: bool,
}

impl Response {
    /// `keep_headers` are the lower-case names of the headers to record.
    pub fn new(api: Api, keep_headers: Arc<[String]>) -> Self {
        Self {
            api,
            http: Http::new(keep_headers),
            events: Events::default(),
            reply: Reply::default(),
            stage: Stage::Streaming,
            error_body: Vec::new(),
            whole: None,
            failure: None,
            reusable: false,
        }
    }

    /// As [`Self::new`], for a reply that is not streamed.
    pub fn whole(api: Api, keep_headers: Arc<[String]>) -> Self {
        Self { whole: Some(Box::default()), ..Self::new(api, keep_headers) }
    }

    /// Takes bytes that arrived at `at_ns`.
    pub fn feed(&mut self, mut bytes: &[u8], at_ns: i64) -> Stage {
        while self.stage != Stage::Ended {
            let outcome = match self.http.next(&mut bytes) {
                Ok(None) => break,
                Ok(Some(Part::Body(body))) => self.take_body(body, at_ns),
                Ok(Some(Part::End)) => {
                    self.reusable = self.http.keeps_alive && bytes.is_empty();
                    self.end_body()
                }
                Err(reason) => Err(malformed(reason)),
            };
            outcome.unwrap_or_else(|failure| self.fail(failure));
        }
        self.stage
    }

    /// The server closed the connection.
    pub fn close(&mut self) {
        let outcome = match self.http.status {
            _ if self.stage == Stage::Ended => Ok(()),
            Some(_) if self.http.ends_with_connection() => self.end_body(),
            Some(_) => Err(failure(FailureClass::Cut, "the connection closed in mid-stream")),
            None => Err(failure(FailureClass::Cut, "the connection closed before a response")),
        };
        outcome.unwrap_or_else(|failure| self.fail(failure));
    }

    /// Ends the response. After the last event it has succeeded all the same.
    pub fn fail(&mut self, failure: Failure) {
        if self.stage == Stage::Streaming {
            self.failure = Some(failure);
        }
        self.stage = Stage::Ended;
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// Whether the connection can carry another request.
    pub fn is_reusable(&self) -> bool {
        self.reusable
    }

    /// Fills in all that the response says. Counts that the server left out are marked, for the caller to estimate.
    pub fn finish(self, record: &mut Record) -> Texts {
        record.http_status = self.http.status;
        record.failure = match (record.http_status, self.failure) {
            (Some(status), _) if status != 200 => {
                let message = chunk::error_in(&self.error_body).unwrap_or_else(|| lossy(&self.error_body));
                Some(failure(FailureClass::Http, format!("HTTP {status}: {message}").trim_end_matches([':', ' '])))
            }
            // Proxies write a bare JSON error where an event should be.
            (_, cause) => match chunk::error_in(self.events.stray()) {
                Some(message) => Some(failure(FailureClass::Server, message)),
                None => cause.or_else(|| self.reply.emptiness().filter(|_| self.api.generates())),
            },
        };
        record.headers = self.http.headers;
        let mut texts = self.reply.finish(record);
        if let Some((body, ended_ns)) = self.whole.map(|whole| *whole) {
            (record.first_chunk_ns, record.first_token_ns, record.first_answer_ns) = (None, None, None);
            (record.first_chunk_tokens, record.hidden_tokens) = (None, None);
            record.last_token_ns = record.failure.is_none().then_some(ended_ns);
            texts.unread = body;
        }
        texts
    }

    fn take_body(&mut self, mut body: &[u8], at_ns: i64) -> Result<(), Failure> {
        if self.http.status != Some(200) {
            self.error_body.extend(body.iter().take(MAX_ERROR_BYTES - self.error_body.len()));
            if self.error_body.len() == MAX_ERROR_BYTES {
                self.stage = Stage::Ended;
            }
            return Ok(());
        }
        if let Some((whole, ended_ns)) = self.whole.as_deref_mut() {
            whole.extend_from_slice(body);
            *ended_ns = at_ns;
            let too_large = || malformed(format!("the reply is over the limit of {} MiB", MAX_WHOLE_BYTES >> 20));
            return if whole.len() > MAX_WHOLE_BYTES { Err(too_large()) } else { Ok(()) };
        }
        while self.stage == Stage::Streaming
            && let Some(event) = self.events.next(&mut body).map_err(malformed)?
        {
            if self.reply.take(self.api, event, at_ns)?.is_break() {
                self.stage = Stage::Trailing;
            }
        }
        Ok(())
    }

    fn end_body(&mut self) -> Result<(), Failure> {
        match self.whole.as_deref_mut() {
            _ if self.stage != Stage::Streaming => {}
            // A conversation needs the text at once. Vectors are left for later, since they can be megabytes.
            Some((body, ended_ns)) if self.api.generates() => {
                self.reply.take_whole(self.api, std::mem::take(body).trim_ascii(), *ended_ns)?;
            }
            Some(_) => {}
            None => {
                self.events.end();
                self.reply.check_end(self.api, &self.events)?;
            }
        }
        self.stage = Stage::Ended;
        Ok(())
    }
}

fn malformed(reason: impl ToString) -> Failure {
    failure(FailureClass::Malformed, reason.to_string())
}
