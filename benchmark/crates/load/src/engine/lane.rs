//! One thread's event loop, and the sessions that it carries.

use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::Receiver;
use tokio::task::{JoinError, JoinSet};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::addresses::CONNECT_LIMIT;
use super::chain;
use super::connection::Connection;
use super::pulse::Pulse;
use super::state::{Admission, LaneRun, LaneState, Shared};

/// In a burst, this many requests connect and are written before more start their clocks.
const STARTS_AT_ONCE: usize = 8;
const HANDSHAKES_AT_ONCE: usize = 64;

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

    /// Opens connections until it has `count`. It gives up at the first failure, which the load's requests then report.
    pub fn connect(&self, count: u64, stop: &CancellationToken) {
        let open = |lane: Arc<LaneState>| async move {
            let Shared { target, addresses, .. } = &*lane.shared;
            let order = addresses.for_next_request();
            let connection = timeout(CONNECT_LIMIT, Connection::open(target, addresses, &order)).await.ok()?.ok()?;
            lane.idle.lock()[connection.address].push(connection);
            Some(())
        };
        self.runtime.block_on(stop.run_until_cancelled(async {
            self.state.idle.lock().iter_mut().for_each(|kept| kept.retain_mut(Connection::is_quiet));
            let kept = self.state.idle.lock().iter().flatten().count() as u64;
            let mut opening = JoinSet::new();
            for _ in kept..count {
                if opening.len() == HANDSHAKES_AT_ONCE {
                    opening.join_next().await?.ok()??;
                }
                opening.spawn(open(self.state.clone()));
            }
            opening.join_all().await.into_iter().collect::<Option<()>>()
        }));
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
