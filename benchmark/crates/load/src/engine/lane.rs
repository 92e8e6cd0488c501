//! One thread's event loop, and the sessions that it carries.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use anyhow::{Context, Result};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::Receiver;
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::pulse::Pulse;
use super::{Finished, Shared, Stint, chain};
use crate::request::Request;
use crate::session::Session;

/// In a burst, this many requests connect and are written before more start their clocks.
const STARTS_AT_ONCE: usize = 8;

/// A session that has a slot. A time that is `None` is the moment when the lane takes it up.
pub struct Admission {
    pub id: u64,
    pub scheduled_ns: Option<i64>,
    pub admitted_ns: Option<i64>,
    pub session: Session,
    /// The request of [`Session::opening`].
    pub opening: Option<Request>,
}

pub struct Freed {
    pub lane: usize,
    pub at_ns: i64,
}

/// Outlives a phase, so that the warm-up's connections serve the measurement.
pub struct Lane {
    state: Arc<LaneState>,
    runtime: Runtime,
}

pub struct LaneState {
    pub index: usize,
    pub shared: Arc<Shared>,
    pub pulse: Arc<Pulse>,
    /// By address.
    pub idle: Mutex<Vec<Vec<Connection>>>,
}

/// A lane during one phase.
pub struct Shift {
    pub lane: Arc<LaneState>,
    pub stint: Stint,
    pub finished: Sender<Finished>,
    pub free: Option<Sender<Freed>>,
    pub stop: CancellationToken,
}

impl Lane {
    pub fn new(index: usize, shared: Arc<Shared>) -> Result<Self> {
        let pulse = Arc::new(Pulse::default());
        let idle = Mutex::new((0..shared.addresses.count()).map(|_| Vec::new()).collect());
        let state = Arc::new(LaneState { index, shared, pulse: pulse.clone(), idle });
        let runtime = Builder::new_current_thread().enable_all().on_thread_park(move || pulse.nap()).build();
        Ok(Self { state, runtime: runtime.context("cannot start an event loop")? })
    }

    /// Blocks until `admissions` is closed and every session has ended.
    pub fn serve(
        &self,
        stint: Stint,
        mut admissions: Receiver<Admission>,
        finished: Sender<Finished>,
        free: Option<Sender<Freed>>,
        stop: &CancellationToken,
    ) {
        // A token of its own, since every poll of a request locks it.
        let shift = Arc::new(Shift { lane: self.state.clone(), stint, finished, free, stop: stop.child_token() });
        let beat = self.runtime.spawn(self.state.pulse.clone().beat());
        // Spawned, because the loop would nap while the future of `block_on` has work.
        let work = self.runtime.spawn(async move {
            let mut sessions = JoinSet::new();
            let mut batch = Vec::new();
            while admissions.recv_many(&mut batch, STARTS_AT_ONCE).await > 0 {
                for admission in batch.drain(..) {
                    sessions.spawn(chain::carry(shift.clone(), admission));
                }
                tokio::task::yield_now().await;
                std::iter::from_fn(|| sessions.try_join_next()).for_each(pass_on_panic);
            }
            sessions.join_all().await;
        });
        pass_on_panic(self.runtime.block_on(work));
        beat.abort();
    }
}

fn pass_on_panic(outcome: Result<(), JoinError>) {
    if let Err(error) = outcome {
        std::panic::resume_unwind(error.into_panic());
    }
}
