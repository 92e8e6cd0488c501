//! One thread's readiness loop, which carries its sessions and their requests.

use std::sync::mpsc::{Receiver, TryRecvError};
use std::thread::{self, Thread};
use std::time::Duration;

use anyhow::{Context, Result};
use mio::{Events, Poll, Token, Waker};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::pool::Pool;
use super::sessions::Sessions;
use super::state::{Admission, LaneRun, Shared};
use super::streams::Streams;
use crate::clock;

/// In a burst, this many sessions start before the sockets are looked at again.
const STARTS_AT_ONCE: usize = 8;
const EVENTS_AT_ONCE: usize = 1024;
/// Waking for each packet costs more than reading it. The kernel notes when packets arrive, so a busy lane can let
/// them gather for this long and lose only the gaps within a stream that are shorter still.
const NAP: Duration = Duration::from_micros(500);
/// No stream has this key.
const WAKER: Token = Token(usize::MAX);

/// Outlives a phase, so that the warm-up's connections serve the measurement.
pub struct Lane {
    waker: Waker,
    /// The thread that serves a phase holds it throughout.
    parts: Mutex<(Poll, Pool)>,
}

impl Lane {
    pub fn new(shared: &Shared) -> Result<Self> {
        let parts = Poll::new().and_then(|poll| Ok((Waker::new(poll.registry(), WAKER)?, poll)));
        let (waker, poll) = parts.context("cannot start an event loop")?;
        Ok(Self { waker, parts: Mutex::new((poll, Pool::new(shared.addresses.count()))) })
    }

    pub fn connect(&self, count: u64, shared: &Shared, stop: &CancellationToken) {
        let (poll, pool) = &mut *self.parts.lock();
        pool.fill(count, shared, poll, stop);
    }

    /// Makes the `thread` that serves this lane look at its admissions, whether it naps or waits for events.
    pub fn wake(&self, thread: &Thread) {
        // If this fails, the loop's next beat wakes it.
        let _ = self.waker.wake();
        thread.unpark();
    }

    /// Blocks until `admissions` is closed and every session has ended.
    pub fn serve(&self, run: &LaneRun, admissions: &Receiver<Admission>) {
        let (poll, pool) = &mut *self.parts.lock();
        let (mut sessions, mut streams) = (Sessions::new(run), Streams::new(run.shared, pool));
        let mut events = Events::with_capacity(EVENTS_AT_ONCE);
        loop {
            if run.stop.is_cancelled() {
                streams.cancel(poll.registry());
                streams.ended.drain(..).for_each(|ended| sessions.record(ended));
                return;
            }
            streams.ended.drain(..).for_each(|ended| sessions.record(ended));
            let mut starts = 0;
            let no_admission = loop {
                while let Some((chain, exchange)) = sessions.next_request() {
                    streams.start(chain, exchange, poll.registry());
                }
                match (starts < STARTS_AT_ONCE).then(|| admissions.try_recv()) {
                    Some(Ok(admission)) => sessions.admit(admission),
                    other => break other.and_then(Result::err),
                }
                starts += 1;
            };
            let next_ns = match no_admission {
                Some(TryRecvError::Disconnected) if sessions.is_empty() => return,
                Some(_) => streams.next_ns().min(sessions.next_ns()),
                None => 0,
            };
            if streams.may_nap() && next_ns > clock::now() {
                thread::park_timeout(NAP);
            }
            // It fails only when a signal interrupts it.
            let _ = poll.poll(&mut events, Some(clock::until(next_ns)));
            streams.advance(&events, poll.registry());
        }
    }
}
