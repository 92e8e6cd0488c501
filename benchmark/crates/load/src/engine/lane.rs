//! One thread's event loop, and the sessions that it carries.

use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::Receiver;
use tokio::task::{JoinError, JoinSet};

use super::chain;
use super::pulse::Pulse;
use super::state::{Admission, LaneRun, LaneState, Shared};

/// In a burst, this many requests connect and are written before more start their clocks.
const STARTS_AT_ONCE: usize = 8;

/// Outlives a phase, so that the warm-up's connections serve the measurement.
pub struct Lane {
    pub state: Arc<LaneState>,
    runtime: Runtime,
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
    pub fn serve(&self, lane_run: Arc<LaneRun>, mut admissions: Receiver<Admission>) {
        let beat = self.runtime.spawn(self.state.pulse.clone().beat());
        // Spawned, because the loop would nap while the future of `block_on` has work.
        let work = self.runtime.spawn(async move {
            let mut sessions = JoinSet::new();
            let mut batch = Vec::new();
            while admissions.recv_many(&mut batch, STARTS_AT_ONCE).await > 0 {
                for admission in batch.drain(..) {
                    sessions.spawn(chain::carry(lane_run.clone(), admission));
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
