//! One request and its response against the clock: its times, its deadlines, and how far a stall may have moved them.

use brixbench_api::Api;
use brixbench_model::{Failure, FailureClass, Record, RequestKind, RequestPhase};
use brixbench_store::redact;

use super::pulse::Pulse;
use super::state::Shared;
use crate::clock::{self, MS};
use crate::control::Waiting;
use crate::request::Request;
use crate::response::{Response, Stage, Texts, failure};
use crate::session::HangUp;

/// How long after the last event the end of the body is awaited, for the sake of keeping the connection.
const TRAILING_NS: i64 = 100 * MS;
/// A kept connection that ends this soon, without a byte, was closed before the request reached the server.
const STALE_NS: i64 = 1000 * MS;
/// A reply has run away once it has this many times its limit in token events, and then this many more.
const RUNAWAY: (u64, u64) = (10, 1000);

pub struct Exchange<'a> {
    shared: &'a Shared,
    pub response: Response,
    /// Kept until the response begins, in case it must go out again.
    pub request: Vec<u8>,
    pub is_measured: bool,
    pub connection: Option<u32>,
    api: Api,
    waiting: Waiting,
    sent_ns: i64,
    has_left: bool,
    /// When the first bytes arrived.
    began_ns: Option<i64>,
    /// When the last bytes arrived.
    pub read_ns: i64,
    doubt: Doubt,
    max_tokens: Option<u32>,
    streams: bool,
    hang_up: Option<HangUp>,
}

/// How far a stall of the client may have moved each time.
#[derive(Default)]
struct Doubt {
    departure_ns: i64,
    first_token_ns: i64,
    last_token_ns: i64,
}

impl<'a> Exchange<'a> {
    /// Starts the request's clock.
    pub fn new(shared: &'a Shared, request: Request, record: &mut Record) -> Self {
        let (api, streams) = (request.api, request.asked.streams);
        (record.kind, record.input_sequences) = (RequestKind::of(api, streams), request.asked.inputs.map(|it| it.0));
        let response = if streams { Response::new } else { Response::whole }(api, shared.keep_headers.clone());
        let sent_ns = clock::now();
        Self {
            shared,
            response,
            request: request.bytes,
            is_measured: record.phase == RequestPhase::Measured,
            connection: None,
            api,
            waiting: Waiting::of(record),
            sent_ns,
            has_left: false,
            began_ns: None,
            read_ns: sent_ns,
            doubt: Doubt::default(),
            max_tokens: record.requested_output_tokens,
            streams,
            hang_up: request.hang_up,
        }
    }

    /// The whole request is with the kernel.
    pub fn note_departure(&mut self, pulse: &Pulse) {
        let now = clock::now();
        self.has_left = true;
        self.doubt.departure_ns = pulse.stalled_at(now).min(now - self.sent_ns);
    }

    /// Whether a kept connection that ends now had been closed before the request came.
    pub fn may_be_resent(&self) -> bool {
        !self.shared.never_resends && self.began_ns.is_none() && clock::now() - self.sent_ns < STALE_NS
    }

    pub fn take(&mut self, bytes: &[u8], arrived_ns: Option<i64>, pulse: &mut Pulse) {
        // A step of the wall clock could put a stamp before the one before it.
        self.read_ns = arrived_ns.unwrap_or_else(clock::now).max(self.read_ns);
        if self.began_ns.is_none() {
            (self.began_ns, self.request) = (Some(self.read_ns), Vec::new());
        }
        let (events, last_token_ns) = (self.response.reply.events, self.response.reply.last_token_ns);
        self.response.feed(bytes, self.read_ns);
        self.end_if_endless();
        let events = self.response.reply.events - events;
        if arrived_ns.is_some() {
            pulse.count_stamped(events);
        }
        if self.response.reply.last_token_ns != last_token_ns {
            // A stamp is the last packet's, so it is exact for an event that was read alone.
            let is_exact = arrived_ns.is_some() && events == 1;
            let doubt_ns = if is_exact { 0 } else { pulse.stalled_at(self.read_ns) };
            let of_token =
                if last_token_ns.is_none() { &mut self.doubt.first_token_ns } else { &mut self.doubt.last_token_ns };
            *of_token = doubt_ns.min(self.read_ns - self.sent_ns);
            if last_token_ns.is_none() {
                self.shared.control.count_first_token(self.waiting);
            }
        }
    }

    /// Only tokens put it off, or keep-alive comments could hold a dead request forever.
    pub fn deadline_ns(&self) -> i64 {
        let progress_ns = self.response.reply.last_token_ns.unwrap_or(self.sent_ns);
        let stalled_ns = if self.streams { progress_ns + self.shared.stall_timeout_ns } else { i64::MAX };
        let due_ns = self.latest_end_ns().min(stalled_ns).min(self.hang_up_ns());
        if self.response.stage() == Stage::Trailing { due_ns.min(self.read_ns + TRAILING_NS) } else { due_ns }
    }

    pub fn timed_out(&self) -> Failure {
        if self.deadline_ns() == self.hang_up_ns() {
            return hung_up();
        }
        let seconds = |ns: i64| ns as f64 / 1e9;
        let message = if self.deadline_ns() == self.latest_end_ns() {
            format!("not finished after {} s (--request-timeout-sec)", seconds(self.shared.request_timeout_ns))
        } else {
            format!("no token for {} s (--stall-timeout-sec)", seconds(self.shared.stall_timeout_ns))
        };
        failure(FailureClass::Timeout, message)
    }

    /// Fills in the rest of `record`.
    pub fn finish(self, end_ns: i64, record: &mut Record) -> Texts {
        let Doubt { departure_ns, first_token_ns, last_token_ns } = self.doubt;
        (record.sent_ns, record.end_ns, record.connection) = (self.sent_ns, end_ns, self.connection);
        record.lag_ns = (self.sent_ns - record.admitted_ns).max(0) + departure_ns + first_token_ns.max(last_token_ns);
        let texts = self.response.finish(record);
        let first_token_wait = record.first_token_ns.zip(self.began_ns).map(|(token, headers)| token - headers);
        if let Some(wait_ns) = first_token_wait.filter(|_| self.shared.quick_ack && !self.is_measured) {
            self.shared.delayed_acks.count(wait_ns);
        }
        if let (Some(404 | 405), Some(failure)) = (record.http_status, &mut record.failure) {
            failure.message += &format!(" (POST {})", redact::scrub(self.shared.template.path(self.api)));
        }
        texts
    }

    /// These limits are checked as a stream is read, so that nothing past them is recorded.
    fn end_if_endless(&mut self) {
        let events = self.response.reply.token_events();
        if let Some(limit) = self.max_tokens.filter(|limit| events > RUNAWAY.0 * u64::from(*limit) + RUNAWAY.1) {
            let message = format!("the reply went on far past the {limit} output tokens that were asked for");
            self.response.fail(failure(FailureClass::Malformed, message));
        } else if matches!(self.hang_up, Some(HangUp::AfterTokens(tokens)) if events >= tokens.into()) {
            self.response.fail(hung_up());
        } else if self.read_ns >= self.latest_end_ns().min(self.hang_up_ns()) {
            self.response.fail(self.timed_out());
        }
    }

    fn latest_end_ns(&self) -> i64 {
        self.sent_ns + self.shared.request_timeout_ns
    }

    /// A request goes out before the client hangs up on it.
    fn hang_up_ns(&self) -> i64 {
        match self.hang_up {
            Some(HangUp::AfterNs(after_ns)) if self.has_left => self.sent_ns + after_ns,
            _ => i64::MAX,
        }
    }
}

fn hung_up() -> Failure {
    failure(FailureClass::Disconnected, "the client hung up")
}
