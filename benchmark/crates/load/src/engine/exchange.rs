//! One request and its response, on the wire and against the clock.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use brixbench_model::{Failure, FailureClass, Record, RequestKind, RequestPhase};
use brixbench_store::redact;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::addresses::Address;
use super::connection::Connection;
use super::state::LaneState;
use crate::clock::{self, MS};
use crate::control::Waiting;
use crate::prefetch::prefetch;
use crate::request::Request;
use crate::response::{Response, Stage, Texts, failure};
use crate::session::HangUp;

/// How long after the last event the end of the body is awaited, for the sake of keeping the connection.
const TRAILING_NS: i64 = 100 * MS;
/// A kept connection that ends this soon, without a byte, was closed before the request reached the server.
const STALE_NS: i64 = 1000 * MS;
/// A reply has run away once it has this many times its limit in token events, and then this many more.
const RUNAWAY: (u64, u64) = (10, 1000);

thread_local! {
    /// One for all of a lane's streams, since bytes are parsed as soon as they are read.
    static READ_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 64 << 10]);
}

struct Exchange<'a> {
    lane: &'a LaneState,
    response: Response,
    /// Kept until the response begins, in case it must go out again.
    request: Option<Vec<u8>>,
    is_measured: bool,
    waiting: Waiting,
    sent_ns: i64,
    /// When the first bytes arrived.
    began_ns: Option<i64>,
    /// When the last bytes arrived.
    read_ns: i64,
    doubt: Doubt,
    max_tokens: Option<u32>,
    connection: Option<u32>,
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

/// Sends `request` and fills in the rest of `record`.
pub async fn run(lane: &LaneState, request: Request, record: &mut Record, stop: &CancellationToken) -> Texts {
    let _stream = lane.pulse.stream();
    let streams = request.asked.streams;
    let response = if streams { Response::new } else { Response::whole }(request.api, lane.shared.keep_headers.clone());
    (record.kind, record.input_sequences) =
        (RequestKind::of(request.api, streams), request.asked.inputs.map(|it| it.0));
    let sent_ns = clock::now();
    let mut exchange = Exchange {
        lane,
        response,
        request: Some(request.bytes),
        is_measured: record.phase == RequestPhase::Measured,
        sent_ns,
        waiting: Waiting::of(record),
        began_ns: None,
        read_ns: sent_ns,
        doubt: Doubt::default(),
        max_tokens: record.requested_output_tokens,
        connection: None,
        streams,
        hang_up: request.hang_up,
    };
    let outcome = {
        let mut work = pin!(async {
            tokio::select! {
                biased;
                outcome = exchange.run() => outcome,
                () = stop.cancelled() => Err(failure(FailureClass::Cancelled, "the run was stopped")),
            }
        });
        poll_fn(|cx| {
            prefetch(&*work);
            work.as_mut().poll(cx)
        })
        .await
    };
    record.sent_ns = sent_ns;
    record.end_ns = outcome.as_ref().map_or_else(|_| clock::now(), |end_ns| *end_ns);
    let Doubt { departure_ns, first_token_ns, last_token_ns } = exchange.doubt;
    record.lag_ns = (sent_ns - record.admitted_ns).max(0) + departure_ns + first_token_ns.max(last_token_ns);
    if let Err(failure) = outcome {
        exchange.response.fail(failure);
    }
    record.connection = exchange.connection;
    let texts = exchange.response.finish(record);
    let first_token_wait = record.first_token_ns.zip(exchange.began_ns).map(|(token, headers)| token - headers);
    if let Some(wait_ns) = first_token_wait.filter(|_| lane.shared.quick_ack && !exchange.is_measured) {
        lane.shared.delayed_acks.count(wait_ns);
    }
    if let (Some(404 | 405), Some(failure)) = (record.http_status, &mut record.failure) {
        failure.message += &format!(" (POST {})", redact::scrub(lane.shared.template.path(request.api)));
    }
    texts
}

impl Exchange<'_> {
    /// Gives the time at which the response ended.
    async fn run(&mut self) -> Result<i64, Failure> {
        let idle = || self.lane.idle.lock();
        let order = self.lane.shared.addresses.for_next_request();
        let mut kept = std::iter::from_fn(|| idle()[order.first()?.index].pop())
            .find_map(|mut kept| kept.is_quiet().then_some(kept));
        loop {
            let may_be_stale = kept.is_some() && !self.lane.shared.never_resends;
            let left = clock::until(self.deadline_ns());
            let mut connection =
                timeout(left, self.send(kept.take(), &order)).await.map_err(|_| self.timed_out())??;
            let closed = match self.receive(&mut connection).await? {
                Ok(()) if self.response.stage() == Stage::Ended => {
                    if self.response.is_reusable() && self.lane.shared.template.keeps_connections {
                        idle()[connection.address].push(connection);
                    }
                    return Ok(self.read_ns);
                }
                closed => closed,
            };
            // llama.cpp, for one, offers to keep the connection and then closes it.
            if may_be_stale && self.request.is_some() && clock::now() - self.sent_ns < STALE_NS {
                self.lane.shared.resent.fetch_add(1, Ordering::Relaxed);
                continue;
            }
            closed.map_err(|error| failure(FailureClass::Cut, format!("the connection broke: {error}")))?;
            self.response.close();
            return Ok(clock::now());
        }
    }

    async fn send(&mut self, kept: Option<Connection>, order: &[&Address]) -> Result<Connection, Failure> {
        let (shared, _sending) = (&self.lane.shared, self.lane.pulse.sending());
        let mut connection = match kept {
            Some(connection) => connection,
            None => Connection::open(&shared.target, &shared.addresses, order).await?,
        };
        self.connection = Some(connection.number);
        // A server may answer before it has read the request, as with 413, so the read decides what a failure means.
        let _ = connection.write(self.request.as_deref().unwrap_or_default()).await;
        if shared.quick_ack {
            // Unmeasured requests go as an ordinary client's do, and so show whether that would wait.
            connection.socket().acknowledge_at_once(self.is_measured);
        }
        let now = clock::now();
        self.doubt.departure_ns = self.lane.pulse.stalled_at(now).min(now - self.sent_ns);
        Ok(connection)
    }

    /// Reads until the response or the connection ends. The timer is not moved at each token, only when it fires.
    async fn receive(&mut self, connection: &mut Connection) -> Result<io::Result<()>, Failure> {
        loop {
            let stage = self.response.stage();
            let left = clock::until(self.deadline_ns());
            match timeout(left, poll_fn(|cx| self.poll_stage(cx, connection, stage))).await {
                Ok(Ok(Some(Stage::Trailing))) => {}
                Ok(outcome) => return Ok(outcome.map(drop)),
                Err(_) if clock::now() >= self.deadline_ns() => return Err(self.timed_out()),
                Err(_) => {}
            }
        }
    }

    /// Ready with the next stage, or with `None` at the end of the connection.
    fn poll_stage(
        &mut self,
        cx: &mut Context,
        connection: &mut Connection,
        stage: Stage,
    ) -> Poll<io::Result<Option<Stage>>> {
        prefetch(self);
        self.response.reply.prefetch();
        READ_BUFFER.with_borrow_mut(|buffer| {
            while self.response.stage() == stage {
                match ready!(connection.poll_read(cx, buffer))? {
                    0 => return Poll::Ready(Ok(None)),
                    length => self.take(&buffer[..length], connection.socket().arrived_ns),
                }
            }
            Poll::Ready(Ok(Some(self.response.stage())))
        })
    }

    fn take(&mut self, bytes: &[u8], arrived_ns: Option<i64>) {
        self.request = None;
        // A step of the wall clock could put a stamp before the one before it.
        self.read_ns = arrived_ns.unwrap_or_else(clock::now).max(self.read_ns);
        self.began_ns.get_or_insert(self.read_ns);
        let (events, last_token_ns) = (self.response.reply.events, self.response.reply.last_token_ns);
        self.response.feed(bytes, self.read_ns);
        self.end_if_endless();
        let events = self.response.reply.events - events;
        if arrived_ns.is_some() {
            self.lane.pulse.count_stamped(events);
        }
        if self.response.reply.last_token_ns != last_token_ns {
            // A stamp is the last packet's, so it is exact for an event that was read alone.
            let is_exact = arrived_ns.is_some() && events == 1;
            let doubt_ns = if is_exact { 0 } else { self.lane.pulse.stalled_at(self.read_ns) };
            let of_token =
                if last_token_ns.is_none() { &mut self.doubt.first_token_ns } else { &mut self.doubt.last_token_ns };
            *of_token = doubt_ns.min(self.read_ns - self.sent_ns);
            if last_token_ns.is_none() {
                self.lane.shared.control.count_first_token(self.waiting);
            }
        }
    }

    /// A stream that never pauses never lets the timer fire, so its limits are checked as it is read.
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
        self.sent_ns + self.lane.shared.request_timeout_ns
    }

    /// A request goes out before the client hangs up on it.
    fn hang_up_ns(&self) -> i64 {
        match self.hang_up {
            Some(HangUp::AfterNs(after_ns)) if self.connection.is_some() => self.sent_ns + after_ns,
            _ => i64::MAX,
        }
    }

    /// Only tokens put it off, or keep-alive comments could hold a dead request forever.
    fn deadline_ns(&self) -> i64 {
        let progress_ns = self.response.reply.last_token_ns.unwrap_or(self.sent_ns);
        let stalled_ns = if self.streams { progress_ns + self.lane.shared.stall_timeout_ns } else { i64::MAX };
        let due_ns = self.latest_end_ns().min(stalled_ns).min(self.hang_up_ns());
        if self.response.stage() == Stage::Trailing { due_ns.min(self.read_ns + TRAILING_NS) } else { due_ns }
    }

    fn timed_out(&self) -> Failure {
        if self.deadline_ns() == self.hang_up_ns() {
            return hung_up();
        }
        let (settings, seconds) = (&self.lane.shared, |ns: i64| ns as f64 / 1e9);
        let message = if self.deadline_ns() == self.latest_end_ns() {
            format!("not finished after {} s (--request-timeout-sec)", seconds(settings.request_timeout_ns))
        } else {
            format!("no token for {} s (--stall-timeout-sec)", seconds(settings.stall_timeout_ns))
        };
        failure(FailureClass::Timeout, message)
    }
}

fn hung_up() -> Failure {
    failure(FailureClass::Disconnected, "the client hung up")
}
