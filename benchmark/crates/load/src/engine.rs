//! Sends a plan of sessions on time and within the concurrency cap.
//!
//! The calling thread keeps the schedule: it makes each prompt ahead of its time, sleeps, waits for a slot and hands
//! the session to a lane. A lane is a thread with its own readiness loop and connections, and shares no socket.

mod addresses;
mod chain;
mod connection;
mod delayed_ack;
mod exchange;
mod lane;
mod opening;
mod pool;
mod pulse;
mod sessions;
mod socket;
mod state;
mod streams;
mod timers;
mod tree;

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

pub use self::addresses::Addresses;
use self::lane::Lane;
use self::state::{Admission, Freed, LaneRun, MAKING_NS};
pub use self::state::{Finished, Pacing, Phase, Shared};
use crate::clock::{self, STOP_POLL, wait_until};
use crate::request::{Place, Request};
use crate::session::Session;

const MAX_LANES: usize = 8;
/// One lane serves this many streams with ease, and fewer threads wake less often.
const STREAMS_PER_LANE: u64 = 256;
/// Sessions that are made but not yet started, in each lane.
const LANE_BACKLOG: usize = 64;
/// Arrivals that are made while there is time to spare, so that a burst of long prompts is not held up by their making.
const LOOK_AHEAD: usize = 4;

pub struct Arrival {
    pub id: u64,
    pub time_ns: i64,
    pub session: Session,
}

pub struct Engine {
    pub shared: Shared,
    lanes: Vec<Lane>,
}

impl Engine {
    pub fn new(shared: Shared) -> Result<Self> {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let wanted = shared.cap.map_or(MAX_LANES, |cap| cap.div_ceil(STREAMS_PER_LANE) as usize);
        let lanes = (0..wanted.min(cores).min(MAX_LANES)).map(|_| Lane::new(&shared));
        Ok(Self { lanes: lanes.collect::<Result<_>>()?, shared })
    }

    /// Opens connections until there are `count`, divided among the lanes as the slots are.
    pub fn connect(&self, count: u64, stop: &CancellationToken) {
        let lanes = self.lanes.len() as u64;
        thread::scope(|scope| {
            for (index, lane) in (0..).zip(&self.lanes) {
                scope.spawn(move || lane.connect(count.saturating_sub(index).div_ceil(lanes), &self.shared, stop));
            }
        });
    }

    /// Returns when every request has ended, each with one message to `finished`.
    pub fn send(
        &self,
        phase: Phase,
        plan: impl Iterator<Item = Arrival>,
        finished: Sender<Finished>,
        stop: &CancellationToken,
    ) {
        let Phase { kind, pacing, .. } = phase;
        let template = &self.shared.template;
        let mut plan = plan.map(|arrival| {
            let place = Place::first_of(kind, arrival.id, &arrival.session, 0);
            let opening = arrival.session.opening().map(|turn| template.render(place, &[], turn));
            (arrival, opening)
        });
        let mut made = VecDeque::<(Arrival, Option<Request>)>::new();
        let next = move || {
            let has_time = |(first, _): &(Arrival, _)| first.time_ns - clock::now() > MAKING_NS;
            while made.len() < LOOK_AHEAD
                && made.front().is_none_or(has_time)
                && let Some(arrival) = plan.next()
            {
                made.push_back(arrival);
            }
            made.pop_front()
        };
        let (free, freed) = mpsc::channel();
        let cap = self.shared.cap;
        let mut slots = Slots { unused: cap.unwrap_or(u64::MAX), freed, lanes: self.lanes.len() };
        thread::scope(|scope| {
            let mut lanes = Vec::new();
            for (index, lane) in self.lanes.iter().enumerate() {
                let (admit, admissions) = mpsc::sync_channel(LANE_BACKLOG);
                // It gets a token of its own, since every turn of its loop locks it.
                let (finished, free, stop) = (finished.clone(), cap.map(|_| free.clone()), stop.child_token());
                let run = LaneRun { index, shared: &self.shared, phase, finished, free, stop };
                lanes.push((admit, scope.spawn(move || lane.serve(&run, &admissions))));
            }
            for (Arrival { id, time_ns, session }, opening) in std::iter::from_fn(next) {
                let Some((lane, freed_ns)) = wait_until(time_ns, stop).and_then(|()| slots.take(stop)) else { break };
                let admitted_ns = match pacing {
                    Pacing::Timed => Some(freed_ns.map_or(time_ns, |freed_ns| freed_ns.max(time_ns))),
                    Pacing::Until(end_ns) if freed_ns.unwrap_or_else(clock::now) >= end_ns => break,
                    Pacing::Until(_) | Pacing::AllAtOnce => freed_ns,
                };
                let scheduled_ns = (!matches!(pacing, Pacing::Until(_))).then_some(time_ns);
                let (admit, thread) = &lanes[lane];
                if admit.send(Admission { id, scheduled_ns, admitted_ns, session, opening }).is_err() {
                    break;
                }
                self.lanes[lane].wake(thread.thread());
            }
            for (lane, (admit, thread)) in self.lanes.iter().zip(lanes) {
                drop(admit);
                lane.wake(thread.thread());
            }
        });
    }
}

/// The concurrency cap. A slot stays with its lane, so an address never has more connections than there are slots.
struct Slots {
    unused: u64,
    freed: Receiver<Freed>,
    lanes: usize,
}

impl Slots {
    /// Gives a lane, and when the slot came free if it has been used before. `None` once stopped.
    fn take(&mut self, stop: &CancellationToken) -> Option<(usize, Option<i64>)> {
        if self.unused > 0 {
            self.unused -= 1;
            return Some(((self.unused % self.lanes as u64) as usize, None));
        }
        loop {
            let freed = self.freed.recv_timeout(STOP_POLL);
            if stop.is_cancelled() {
                return None;
            }
            if let Ok(Freed { lane, at_ns }) = freed {
                return Some((lane, Some(at_ns)));
            }
        }
    }
}
