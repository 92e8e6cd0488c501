//! One thread's event loop, and the conversations that it carries.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use anyhow::{Context, Result};
use brixbench_model::{Record, RequestPhase};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::Receiver;
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::pulse::Pulse;
use super::{Finished, Shared, exchange};
use crate::clock;
use crate::workload::Turn;

/// In a burst, this many requests connect and are written before more start their clocks.
const STARTS_AT_ONCE: usize = 8;

/// A conversation that has a slot. A time that is `None` is the moment when the lane takes it up.
pub struct Admission {
    pub id: u64,
    pub scheduled_ns: Option<i64>,
    pub admitted_ns: Option<i64>,
    pub turns: Vec<Turn>,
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
    index: usize,
    pub shared: Arc<Shared>,
    pub pulse: Arc<Pulse>,
    /// By address.
    pub idle: Mutex<Vec<Vec<Connection>>>,
}

/// A lane during one phase.
struct Shift {
    lane: Arc<LaneState>,
    phase: RequestPhase,
    finished: Sender<Finished>,
    free: Option<Sender<Freed>>,
    stop: CancellationToken,
}

impl Lane {
    pub fn new(index: usize, shared: Arc<Shared>) -> Result<Self> {
        let pulse = Arc::new(Pulse::default());
        let idle = Mutex::new((0..shared.addresses.count()).map(|_| Vec::new()).collect());
        let state = Arc::new(LaneState { index, shared, pulse: pulse.clone(), idle });
        let runtime = Builder::new_current_thread().enable_all().on_thread_park(move || pulse.nap()).build();
        Ok(Self { state, runtime: runtime.context("cannot start an event loop")? })
    }

    /// Blocks until `admissions` is closed and every conversation has ended.
    pub fn serve(
        &self,
        phase: RequestPhase,
        mut admissions: Receiver<Admission>,
        finished: Sender<Finished>,
        free: Option<Sender<Freed>>,
        stop: &CancellationToken,
    ) {
        // A token of its own, since every poll of a request locks it.
        let shift = Arc::new(Shift { lane: self.state.clone(), phase, finished, free, stop: stop.child_token() });
        let beat = self.runtime.spawn(self.state.pulse.clone().beat());
        // Spawned, because the loop would nap while the future of `block_on` has work.
        let work = self.runtime.spawn(async move {
            let mut conversations = JoinSet::new();
            let mut batch = Vec::new();
            while admissions.recv_many(&mut batch, STARTS_AT_ONCE).await > 0 {
                for admission in batch.drain(..) {
                    conversations.spawn(shift.clone().converse(admission));
                }
                tokio::task::yield_now().await;
                std::iter::from_fn(|| conversations.try_join_next()).for_each(pass_on_panic);
            }
            conversations.join_all().await;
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

impl Shift {
    /// A send fails only when the run is ending and its receiver has gone, so those results are dropped.
    async fn converse(self: Arc<Self>, admission: Admission) {
        let settings = &self.lane.shared.settings;
        let Admission { id, mut turns, .. } = admission;
        let system = turns[0].system.take();
        let mut admitted_ns = admission.admitted_ns.unwrap_or_else(clock::now);
        let mut scheduled_ns = admission.scheduled_ns.unwrap_or(admitted_ns);
        let mut end_ns = admitted_ns;
        let mut history = Vec::new();
        let mut history_tokens = 0_u32;
        let last_turn = turns.len() as u32 - 1;
        for (turn, Turn { text, tokens, max_tokens, .. }) in (0..).zip(turns) {
            if turn > 0 && settings.think_ns > 0 {
                self.stop.run_until_cancelled(tokio::time::sleep(clock::until(admitted_ns))).await;
            }
            if self.stop.is_cancelled() {
                break;
            }
            history.push(text);
            let request_id = self.request_id(id, turn);
            let request = settings.template.render(id, &request_id, system.as_deref(), &history, max_tokens);
            if turn == last_turn {
                history = Vec::new();
            }
            let mut record = Record {
                id,
                phase: self.phase,
                client: settings.client,
                turn,
                scheduled_ns,
                admitted_ns,
                requested_input_tokens: history_tokens.saturating_add(tokens),
                requested_output_tokens: settings.template.sets_length.then_some(max_tokens),
                ..Record::default()
            };
            settings.control.count_start(&record);
            let texts = exchange::run(&self.lane, request, &mut record, &self.stop).await;
            settings.control.count_end(&record);

            if record.failure.is_some() {
                // The conversation goes on without this turn, so a failing server is offered no fewer requests.
                history.pop();
            } else if turn < last_turn {
                history.push(texts.answer.clone());
                let streamed = record.itl_us.len() as u32 + 1;
                let reply_tokens = if record.tokens_estimated { streamed } else { record.output_tokens };
                history_tokens = record.requested_input_tokens.saturating_add(reply_tokens);
            }
            end_ns = record.end_ns;
            scheduled_ns = end_ns + settings.think_ns;
            admitted_ns = scheduled_ns;
            let _ = self.finished.send(Finished { record, texts });
        }
        if let Some(free) = &self.free {
            let _ = free.send(Freed { lane: self.lane.index, at_ns: end_ns });
        }
    }

    fn request_id(&self, id: u64, turn: u32) -> String {
        let phase = if self.phase == RequestPhase::Warmup { "warmup-" } else { "" };
        if turn == 0 { format!("{phase}{id}") } else { format!("{phase}{id}-turn{turn}") }
    }
}
