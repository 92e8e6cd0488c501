//! The chains of one session: each waits for its turns to be due, sends them, and cues the others.
//!
//! A send to a channel fails only when the run is ending and its receiver has gone, so those results are dropped.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use brixbench_model::{Record, RequestPhase};
use tokio::sync::SetOnce;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::exchange;
use super::state::{Admission, Finished, Freed, LaneRun, MAKING_NS};
use crate::clock;
use crate::request::{PastTurn, Place, Request};
use crate::session::{Chain, Cue, Due, Moment, Prompt, Shared, Turn};

/// What a session's chains share.
struct Tree {
    lane_run: Arc<LaneRun>,
    name: Option<String>,
    /// `None` for a lone request.
    requests: Option<u32>,
    scheduled_ns: i64,
    admitted_ns: i64,
    /// By chain, and empty where there is only one.
    timelines: Vec<Timeline>,
}

struct Timeline {
    first_turn: u32,
    /// By turn and by [`Moment`].
    moments: Vec<[SetOnce<i64>; 2]>,
}

/// Holds the session's slot until its last chain has ended.
pub async fn carry(lane_run: Arc<LaneRun>, admission: Admission) {
    let Admission { id, session, mut opening, .. } = admission;
    let admitted_ns = admission.admitted_ns.unwrap_or_else(clock::now);
    let timeline = |chain: &Chain| Timeline {
        first_turn: chain.first_turn,
        moments: chain.turns.iter().map(|_| Default::default()).collect(),
    };
    let is_lone = session.requests() == 1 && session.name.is_none();
    let tree = Arc::new(Tree {
        lane_run: lane_run.clone(),
        name: session.name.clone(),
        requests: (!is_lone).then(|| session.requests()),
        scheduled_ns: admission.scheduled_ns.unwrap_or(admitted_ns),
        admitted_ns,
        timelines: if session.chains.len() > 1 { session.chains.iter().map(timeline).collect() } else { Vec::new() },
    });
    let places: Vec<_> =
        (0..session.chains.len()).map(|chain| Place::first_of(lane_run.phase.kind, id, &session, chain)).collect();
    let mut chains = places
        .into_iter()
        .zip(session.chains)
        .map(|(place, chain)| tree.clone().run(place, chain.turns, opening.take()));
    let Some(main) = chains.next() else { return };
    let others: JoinSet<i64> = chains.collect();
    let main_end_ns = main.await;
    let end_ns = others.join_all().await.into_iter().fold(main_end_ns, i64::max);
    if let Some(free) = &lane_run.free {
        let _ = free.send(Freed { lane: lane_run.lane.index, at_ns: end_ns });
    }
}

impl Tree {
    /// Gives the time at which the chain ended.
    async fn run(self: Arc<Self>, mut place: Place, turns: Vec<Turn>, mut opening: Option<Request>) -> i64 {
        let LaneRun { lane, stop, finished, .. } = &*self.lane_run;
        let settings = &lane.shared;
        let (mut history, mut history_tokens) = (Vec::new(), 0_u32);
        let (mut end_ns, mut last_prompt) = (self.admitted_ns, None);
        let last_turn = place.turn + (turns.len() as u32).saturating_sub(1);
        for turn in turns {
            let mut record = self.record(place, &turn);
            let request = match opening.take() {
                Some(request) => request,
                None => {
                    let render = || settings.template.render(place, &history, &turn);
                    let Some((due_ns, request)) = self.when_due(&turn.due, end_ns, render).await else {
                        return clock::now().max(self.lane_run.phase.cutoff_ns.unwrap_or(end_ns));
                    };
                    (record.scheduled_ns, record.admitted_ns) = (due_ns, due_ns);
                    request
                }
            };
            if stop.is_cancelled() {
                break;
            }
            let (said, recorded) = match turn.prompt {
                Prompt::Message(said) => {
                    record.requested_input_tokens = history_tokens.saturating_add(turn.tokens);
                    record.generated_images = Some(said.images.len() as u32).filter(|images| *images > 0);
                    (Some(said).filter(|_| place.turn < last_turn), None)
                }
                Prompt::Recorded(recorded) => (None, Some(recorded)),
                Prompt::Blocks(_) | Prompt::Batch { .. } => (None, None),
            };
            (record.shared_key, record.shared_tokens) = match turn.lineage.map(|lineage| lineage.shared) {
                Some(Shared::Prefix { key, tokens }) => (Some(key), Some(tokens)),
                Some(Shared::History) => last_prompt.unzip(),
                Some(Shared::Nothing) | None => (None, None),
            };
            last_prompt = record.prompt_key.map(|key| (key, record.requested_input_tokens));
            if place.turn == last_turn {
                history = Vec::new();
            }
            self.mark(place, Moment::Sent, record.admitted_ns);
            settings.control.count_start(&record, request.asked.streams);
            let (api, asked, is_measured) = (request.api, request.asked.clone(), place.phase == RequestPhase::Measured);
            settings.begun.fetch_add(is_measured.into(), Relaxed);
            let texts = exchange::run(lane, request, &mut record, stop).await;
            settings.failed.fetch_add((is_measured && record.has_failed()).into(), Relaxed);
            settings.control.count_end(&record);
            end_ns = record.end_ns;
            self.mark(place, Moment::Ended, end_ns);

            if let Some(said) = said {
                let reply = record.failure.is_none().then(|| texts.clone());
                if reply.is_some() {
                    let streamed = record.itl_us.len() as u32 + 1;
                    let reply_tokens = if record.tokens_estimated { streamed } else { record.output_tokens };
                    history_tokens = record.requested_input_tokens.saturating_add(reply_tokens);
                }
                history.push(PastTurn { said, reply });
            }
            let uncounted = recorded.filter(|_| record.input_tokens == 0);
            let _ = finished.send(Finished { record, texts, uncounted, api, asked });
            place.turn += 1;
        }
        end_ns
    }

    fn record(&self, place: Place, turn: &Turn) -> Record {
        let settings = &self.lane_run.lane.shared;
        Record {
            id: place.id,
            phase: place.phase,
            client: settings.client,
            turn: place.turn,
            scheduled_ns: self.scheduled_ns,
            admitted_ns: self.admitted_ns,
            requested_input_tokens: turn.tokens,
            requested_output_tokens: turn.max_tokens.filter(|_| settings.template.sets_length),
            class: settings.class.clone().or(turn.class.as_deref().map(Into::into)),
            session: self.name.clone(),
            chain: self.requests.map(|_| place.chain),
            session_requests: self.requests,
            hashed_tokens: turn.reuse.map(|reuse| reuse.hashed_tokens),
            ideal_cached_tokens: turn.reuse.map(|reuse| reuse.cached_tokens),
            prompt_key: turn.lineage.map(|lineage| lineage.key),
            code_word: turn.code_word,
            ..Record::default()
        }
    }

    /// Waits for a turn's time, and makes its request just before it, so that waiting chains hold no text.
    /// `None` once the run is stopped or its time is up.
    async fn when_due(&self, due: &Due, last_end_ns: i64, render: impl FnOnce() -> Request) -> Option<(i64, Request)> {
        let cutoff_ns = self.lane_run.phase.cutoff_ns.unwrap_or(i64::MAX);
        let wait = async {
            let joined_ns = self.last_of(&due.joins).await;
            let free_ns = if joined_ns > last_end_ns { joined_ns } else { last_end_ns.saturating_add(due.think_ns) };
            let due_ns = free_ns.max(self.scheduled_ns.saturating_add(due.at_ns)).max(self.last_of(&due.cues).await);
            sleep_until(due_ns - MAKING_NS).await;
            let request = render();
            sleep_until(due_ns).await;
            (due_ns, request)
        };
        let waited = self.lane_run.stop.run_until_cancelled(timeout(clock::until(cutoff_ns), wait)).await;
        waited?.ok().filter(|(due_ns, _)| *due_ns < cutoff_ns)
    }

    async fn last_of(&self, cues: &[Cue]) -> i64 {
        let mut last_ns = i64::MIN;
        for cue in cues {
            if let Some(moment) = self.moment(cue.chain, cue.turn, cue.moment) {
                last_ns = last_ns.max(moment.wait().await.saturating_add(cue.delay_ns));
            }
        }
        last_ns
    }

    /// `None` for a turn that was over before the session was joined.
    fn moment(&self, chain: u32, turn: u32, moment: Moment) -> Option<&SetOnce<i64>> {
        let timeline = self.timelines.get(chain as usize)?;
        Some(&timeline.moments.get(turn.checked_sub(timeline.first_turn)? as usize)?[moment as usize])
    }

    fn mark(&self, place: Place, moment: Moment, at_ns: i64) {
        if let Some(moment) = self.moment(place.chain, place.turn, moment) {
            let _ = moment.set(at_ns);
        }
    }
}

/// The timer would round a time that has passed up to its next millisecond.
async fn sleep_until(time_ns: i64) {
    let left = clock::until(time_ns);
    if !left.is_zero() {
        sleep(left).await;
    }
}
