//! A lane's requests in flight, side by side in one table. Each is moved on when its socket or its timer calls for it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use brixbench_model::{Failure, FailureClass};
use mio::{Events, Registry};
use slab::Slab;

use super::addresses::Address;
use super::connection::Connection;
use super::exchange::Exchange;
use super::opening::Opening;
use super::pool::Pool;
use super::pulse::Pulse;
use super::socket::{Readiness, would_block};
use super::state::Shared;
use super::timers::Timers;
use crate::clock;
use crate::prefetch::prefetch;
use crate::response::{Stage, failure};

const READ_BYTES: usize = 64 << 10;
/// A stream that never pauses gives way to the others after this many reads.
const READS_AT_ONCE: usize = 16;
const BUSY_STREAMS: usize = 16;

pub struct Streams<'a> {
    table: Slab<Stream<'a>>,
    timers: Timers,
    /// The keys of the streams that may have something to do, each once.
    ready: VecDeque<usize>,
    /// It counts the streams whose request is not yet written.
    sending: usize,
    common: Common<'a>,
    pub ended: VecDeque<Ended<'a>>,
}

/// What every stream works with.
struct Common<'a> {
    shared: &'a Shared,
    pool: &'a mut Pool,
    pulse: Pulse,
    /// One serves all streams, since bytes are parsed as soon as they are read.
    buffer: Vec<u8>,
}

pub struct Ended<'a> {
    pub chain: usize,
    pub exchange: Exchange<'a>,
    pub end_ns: i64,
}

struct Stream<'a> {
    exchange: Exchange<'a>,
    chain: usize,
    link: Link<'a>,
    /// How much of the request has gone out; `None` once all has.
    written: Option<usize>,
    /// While it is on a kept connection, the addresses to try if that turns out to be closed.
    fallback: Option<Vec<&'a Address>>,
    /// The timer is not moved at each token, only when it fires or the deadline comes nearer.
    timer_ns: i64,
    is_queued: bool,
}

enum Link<'a> {
    Opening(Box<Opening<'a>>),
    Open(Connection),
}

enum Progress {
    Waiting,
    /// There may be more to read.
    GaveWay,
    Ended {
        end_ns: i64,
    },
}

impl<'a> Streams<'a> {
    pub fn new(shared: &'a Shared, pool: &'a mut Pool) -> Self {
        Self {
            table: Slab::new(),
            timers: Timers::default(),
            ready: VecDeque::new(),
            sending: 0,
            common: Common { shared, pool, pulse: Pulse::new(clock::now()), buffer: vec![0; READ_BYTES] },
            ended: VecDeque::new(),
        }
    }

    /// When [`Self::advance`] must be called, even if no event comes.
    pub fn next_ns(&self) -> i64 {
        let has_work = !self.ready.is_empty() || !self.ended.is_empty();
        if has_work { 0 } else { self.timers.next_ns().min(self.common.pulse.next_beat_ns) }
    }

    /// Not while a request is on its way out, since a nap would add to its latency.
    pub fn may_nap(&self) -> bool {
        self.common.pulse.is_busy && self.table.len() >= BUSY_STREAMS && self.sending == 0
    }

    pub fn start(&mut self, chain: usize, exchange: Exchange<'a>, registry: &Registry) {
        let (key, order) = (self.table.vacant_key(), self.common.shared.addresses.for_next_request());
        let (link, fallback) = match order.first().and_then(|address| self.common.pool.take(address, registry, key)) {
            Some(kept) => (Link::Open(kept), Some(order)),
            None => (Link::opening(self.common.shared, order), None),
        };
        self.table.insert(Stream {
            exchange,
            chain,
            link,
            written: Some(0),
            fallback,
            timer_ns: i64::MAX,
            is_queued: false,
        });
        self.sending += 1;
        self.advance_one(key, registry);
    }

    pub fn advance(&mut self, events: &Events, registry: &Registry) {
        for event in events {
            if let Some(stream) = self.table.get_mut(event.token().0) {
                prefetch(stream);
                stream.expect(Readiness::of(event));
                self.ready.extend(stream.enqueue(event.token().0));
            }
        }
        for _ in 0..self.ready.len() {
            let Some(key) = self.ready.pop_front() else { break };
            if let Some(stream) = self.table.get_mut(key) {
                stream.is_queued = false;
                self.advance_one(key, registry);
            }
        }
        let now = clock::now();
        while let Some(key) = self.timers.pop_due(now) {
            // What came while the client was stalled counts, so the socket is read before the deadline is judged.
            self.table[key].expect(Readiness::End);
            self.table[key].timer_ns = i64::MAX;
            self.advance_one(key, registry);
            if let Some(stream) = self.table.get(key).filter(|stream| stream.exchange.deadline_ns() <= now) {
                self.end(key, Err(stream.exchange.timed_out()), registry);
            }
        }
        self.common.pulse.beat_if_due(now);
    }

    pub fn cancel(&mut self, registry: &Registry) {
        for key in Vec::from_iter(self.table.iter().map(|(key, _)| key)) {
            self.end(key, Err(failure(FailureClass::Cancelled, "the run was stopped")), registry);
        }
    }

    fn advance_one(&mut self, key: usize, registry: &Registry) {
        let Some(stream) = self.table.get_mut(key) else { return };
        let was_sending = stream.written.is_some();
        let progress = stream.advance(&mut self.common, registry, key);
        self.sending = self.sending + usize::from(stream.written.is_some()) - usize::from(was_sending);
        match progress {
            Ok(Progress::Waiting) => {}
            Ok(Progress::GaveWay) => self.ready.extend(stream.enqueue(key)),
            Ok(Progress::Ended { end_ns }) => return self.end(key, Ok(end_ns), registry),
            Err(failure) => return self.end(key, Err(failure), registry),
        }
        let deadline_ns = stream.deadline_ns();
        if deadline_ns < stream.timer_ns {
            stream.timer_ns = deadline_ns;
            self.timers.set(key, deadline_ns);
        }
    }

    fn end(&mut self, key: usize, outcome: Result<i64, Failure>, registry: &Registry) {
        let Stream { mut exchange, chain, link, written, .. } = self.table.remove(key);
        self.timers.clear(key);
        self.sending -= usize::from(written.is_some());
        let end_ns = outcome.unwrap_or_else(|failure| {
            exchange.response.fail(failure);
            clock::now()
        });
        if let Link::Open(connection) = link
            && exchange.response.is_reusable()
            && self.common.shared.template.keeps_connections
        {
            self.common.pool.keep(connection, registry);
        }
        self.ended.push_back(Ended { chain, exchange, end_ns });
    }
}

impl<'a> Link<'a> {
    fn opening(shared: &'a Shared, order: Vec<&'a Address>) -> Self {
        Self::Opening(Box::new(Opening::new(shared, order)))
    }
}

impl<'a> Stream<'a> {
    /// Gives `key` unless the stream is in the queue already.
    fn enqueue(&mut self, key: usize) -> Option<usize> {
        (!std::mem::replace(&mut self.is_queued, true)).then_some(key)
    }

    fn expect(&mut self, readiness: Readiness) {
        if let Link::Open(connection) = &mut self.link {
            connection.socket.expect(readiness);
        }
    }

    fn deadline_ns(&self) -> i64 {
        let link_ns = if let Link::Opening(opening) = &self.link { opening.deadline_ns() } else { i64::MAX };
        self.exchange.deadline_ns().min(link_ns)
    }

    fn advance(&mut self, common: &mut Common<'a>, registry: &Registry, key: usize) -> Result<Progress, Failure> {
        if let Link::Opening(opening) = &mut self.link
            && let Some(connection) = opening.advance(registry, key)?
        {
            self.link = Link::Open(connection);
        }
        let (Link::Open(connection), exchange) = (&mut self.link, &mut self.exchange) else {
            return Ok(Progress::Waiting);
        };
        if let Some(written) = &mut self.written {
            exchange.connection = Some(connection.number);
            if common.shared.quick_ack && !exchange.is_measured {
                // Unmeasured requests go as an ordinary client's do, and so show whether that would wait.
                connection.socket.delay_acknowledgements();
            }
            // A server may answer before it has read the request, as with 413, so the read decides what a failure means.
            if would_block(&connection.write(&exchange.request, written)) {
                return Ok(Progress::Waiting);
            }
            if common.shared.quick_ack && exchange.is_measured {
                connection.socket.acknowledge_at_once();
            }
            exchange.note_departure(&common.pulse);
            self.written = None;
        }
        exchange.response.reply.prefetch();
        for _ in 0..READS_AT_ONCE {
            let closed = match connection.read(&mut common.buffer) {
                outcome if would_block(&outcome) => return Ok(Progress::Waiting),
                Ok(length @ 1..) => {
                    exchange.take(&common.buffer[..length], connection.socket.arrived_ns, &mut common.pulse);
                    if exchange.response.stage() == Stage::Ended {
                        return Ok(Progress::Ended { end_ns: exchange.read_ns });
                    }
                    continue;
                }
                closed => closed,
            };
            // llama.cpp, for one, offers to keep the connection and then closes it.
            if let Some(order) = self.fallback.take().filter(|_| exchange.may_be_resent()) {
                common.shared.resent.fetch_add(1, Ordering::Relaxed);
                (self.link, self.written) = (Link::opening(common.shared, order), Some(0));
                return self.advance(common, registry, key);
            }
            closed.map_err(|error| failure(FailureClass::Cut, format!("the connection broke: {error}")))?;
            exchange.response.close();
            return Ok(Progress::Ended { end_ns: clock::now() });
        }
        Ok(Progress::GaveWay)
    }
}
