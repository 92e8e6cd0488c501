//! Sends one class of a load: its ready check, warm-up and schedule.

use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use brixbench_model::{Arrivals, Class, LoadJob, POD_HEADERS, RequestPhase};
use brixbench_store::redact;
use tokio_util::sync::CancellationToken;

use crate::control::READY_PAUSE;
use crate::engine::{Addresses, Arrival, Engine, Finished, Pacing, Phase, Shared};
use crate::prose::Pass;
use crate::recorder::Recorder;
use crate::request::Template;
use crate::seed::{self, Purpose};
use crate::server::Server;
use crate::session::{Prompt, Turn};
use crate::tokenizer::Tokenizer;
use crate::workload::Workload;
use crate::{Control, clock};

/// A first token that takes longer than this hardly waits for a delayed acknowledgement.
const QUICKER_THAN_AN_ACK_MS: f64 = 36.0;
const READY_TOKENS: u32 = 8;
const LEAST_FAILURES_TO_STOP: f64 = 100.0;
/// With this many right, one wrong answer in five under load shows within about 70 probes.
const IDLE_PROBES: u64 = 32;
/// An idle probe's reply is cut here, since they go one at a time.
const IDLE_PROBE_TOKENS: u32 = 64;

pub struct Sender {
    /// It includes what the dataset turned out to need.
    pub class: Class,
    /// It counts all requests of the schedule, and this client's.
    pub planned: Option<(u64, u64)>,
    /// It is sure to need this many connections at once.
    pub connections: u64,
    share: Share,
    workload: Workload,
    engine: Engine,
    control: Control,
}

/// This client sends every arrival whose position, modulo `clients`, is `client`.
#[derive(Clone, Copy)]
struct Share {
    client: u64,
    clients: u64,
}

impl Share {
    fn has(self, position: u64) -> bool {
        position % self.clients == self.client
    }

    /// Counts how many of the positions under `count` are this client's.
    fn of(self, count: u64) -> u64 {
        count.saturating_sub(self.client).div_ceil(self.clients)
    }
}

impl Sender {
    /// The class must name the model.
    pub fn new(job: &LoadJob, class: &Class, target: &Server, tokenizer: &Tokenizer, control: Control) -> Result<Self> {
        let (name, options) = (class.name.as_deref(), &class.options);
        let share = Share { client: job.client.into(), clients: job.clients.into() };
        let cap = options.max_concurrency.map(u64::from);
        ensure!(cap.is_none_or(|cap| cap >= share.clients), "--max-concurrency is less than the number of clients");
        let cap = cap.map(|cap| share.of(cap));
        ensure!(cfg!(target_os = "linux") || !options.acknowledges_at_once(), "--quick-ack needs Linux");

        // Classes that are otherwise alike must not arrive in step, or find each other's prompts in a cache.
        let mut class = class.clone();
        class.options.seed = name.map_or(options.seed, |name| {
            let address: Vec<_> =
                [job.options.seed, options.seed].into_iter().chain(name.bytes().map(u64::from)).collect();
            seed::number(Purpose::Class, &address)
        });
        let workload = Workload::new(class, job.salt, tokenizer, &control)?;
        let planned = workload.count_requests(|id| share.has(id));
        let arrivals = workload.count_arrivals().map(|count| share.of(count));
        let at_once = arrivals.filter(|_| workload.class.arrivals == Arrivals::Unpaced);
        let connections = cap.map(|cap| cap.min(arrivals.unwrap_or(cap))).or(at_once).unwrap_or(1);

        let keep_headers = job.keep_headers.iter().map(|name| name.to_lowercase());
        let engine = Engine::new(Shared {
            target: target.clone(),
            template: Template::new(&workload.class, job.api_key.as_deref())?,
            keep_headers: POD_HEADERS.map(String::from).into_iter().chain(keep_headers).collect(),
            stall_timeout_ns: clock::from_seconds(options.stall_timeout_sec),
            request_timeout_ns: clock::from_seconds(options.request_timeout_sec),
            quick_ack: options.acknowledges_at_once(),
            never_resends: job.never_resends,
            delayed_acks: Default::default(),
            client: job.client,
            class: name.map(Into::into),
            cap,
            control: control.clone(),
            addresses: Addresses::new(&target.addresses),
            resent: 0.into(),
            begun: 0.into(),
            failed: 0.into(),
        })?;
        let mut class = workload.class.clone();
        class.options.seed = options.seed;
        Ok(Self { class, planned, connections, share, workload, engine, control })
    }

    pub fn await_ready(&self, recorder: &Recorder) -> Result<()> {
        let seconds = self.class.options.ready_check_timeout_sec;
        let deadline_ns = clock::now() + clock::from_seconds(seconds as f64);
        let ask = |is_short: bool| {
            let mut session = self.workload.session(Pass::ReadyCheck, 0);
            let Turn { max_tokens: limit, prompt, .. } = &mut session.chains[0].turns[0];
            let api = if let Prompt::Recorded(recorded) = prompt { recorded.api } else { self.class.api };
            if is_short && api.generates() {
                *limit = Some(limit.unwrap_or(READY_TOKENS).min(READY_TOKENS));
            }
            let (finished, queue) = mpsc::channel();
            let stop = self.control.stop.child_token();
            let plan = std::iter::once(Arrival { id: 0, time_ns: clock::now(), session });
            let outcome = thread::scope(|scope| {
                scope.spawn(|| self.engine.send(Phase::WARMUP, plan, finished, &stop));
                let outcome = queue.recv_timeout(clock::until(deadline_ns).max(READY_PAUSE));
                stop.cancel();
                outcome
            });
            anyhow::Ok(recorder.complete(outcome.map_err(|_| anyhow!("it did not answer"))?, 0))
        };
        let probe = || {
            // A short reply saves time, but a server may refuse a limit that is not the load's own.
            let short = ask(true)?;
            let record = if matches!(short.http_status, Some(400 | 422)) { ask(false)? } else { short };
            record.failure.map_or(Ok(()), |failure| Err(anyhow!(failure.message)))
        };
        if seconds > 0 {
            let server = redact::options(&self.class.options).server();
            self.control.retry(seconds, probe).with_context(|| format!("{server} was not ready within {seconds} s"))?;
            // The server is ready, whatever becomes of these.
            (0..self.engine.shared.delayed_acks.requests_to_confirm()).for_each(|_| _ = probe());
        }
        self.engine.shared.addresses.survey();
        Ok(())
    }

    /// Learns how well the model answers probes when nothing else goes on. The first client does it for all.
    pub fn probe_while_idle(&self) -> Vec<Finished> {
        let (finished, queue) = mpsc::channel();
        let count = if self.class.options.answer_probes > 0.0 && self.share.client == 0 { IDLE_PROBES } else { 0 };
        for position in (0..count).take_while(|_| !self.control.is_stopped()) {
            let id = self.class.options.num_warmups.max(self.workload.count_joined_midway()) + position;
            let mut session = self.workload.session(Pass::IdleProbe, id);
            let limit = &mut session.chains[0].turns[0].max_tokens;
            *limit = limit.map(|tokens| tokens.min(IDLE_PROBE_TOKENS));
            let plan = std::iter::once(Arrival { id, time_ns: clock::now(), session });
            self.engine.send(Phase::WARMUP, plan, finished.clone(), &self.control.stop);
        }
        queue.try_iter().collect()
    }

    /// Sends `--num-warmups`, and then the history of each session that is joined midway.
    pub fn warm_up(&self) -> Vec<Finished> {
        let (finished, queue) = mpsc::channel();
        let time_ns = clock::now();
        let mine = |count: u64| (0..count).filter(|id| self.share.has(*id));
        let plain = mine(self.class.options.num_warmups).map(|id| (id, self.workload.session(Pass::Warmup, id)));
        let primers = mine(self.workload.count_joined_midway()).filter_map(|id| Some((id, self.workload.primer(id)?)));
        let mut plan = plain.chain(primers).map(|(id, session)| Arrival { id, time_ns, session }).peekable();
        if plan.peek().is_none() {
            return Vec::new();
        }
        self.engine.send(Phase::WARMUP, plan, finished, &self.control.stop);
        let warmup: Vec<_> = queue.into_iter().collect();
        let failed = warmup.iter().filter(|finished| finished.record.failure.is_some()).count();
        if failed > 0 && !self.control.is_stopped() {
            self.control.warn(format!("{failed} of {} warm-up requests failed", warmup.len()));
        }
        warmup
    }

    /// A load without a rate begins with all its connections at once. Their TLS handshakes would queue in the client
    /// and in the server, within the TTFT of its first requests.
    pub fn shake_hands(&self) {
        let Shared { target, template, .. } = &self.engine.shared;
        if self.class.arrivals == Arrivals::Unpaced && target.tls_name.is_some() && template.keeps_connections {
            self.engine.connect(self.connections, &self.control.stop);
        }
    }

    pub fn row_classes(&self) -> &[String] {
        &self.workload.row_classes
    }

    /// Whether so many requests have failed that going on would only hammer a server that refuses them.
    fn is_lost(&self) -> bool {
        let Shared { begun, failed, .. } = &self.engine.shared;
        let [begun, failed] = [begun, failed].map(|count| count.load(Ordering::Relaxed) as f64);
        let (budget, planned) = (self.class.options.max_error_rate, self.planned.map_or(0, |(_, own)| own) as f64);
        failed >= LEAST_FAILURES_TO_STOP && failed > budget.midpoint(1.0) * begun && failed > budget * planned
    }

    /// Returns when every request of the measured schedule has ended.
    pub fn measure(&self, zero_ns: i64, finished: mpsc::Sender<Finished>, stop: &CancellationToken) {
        let end_ns = self.class.duration_s().map(|seconds| zero_ns + clock::from_seconds(seconds));
        let is_paced = self.class.arrivals != Arrivals::Unpaced;
        let pacing = if is_paced { Pacing::Timed } else { end_ns.map_or(Pacing::AllAtOnce, Pacing::Until) };
        // An agent's session may last for hours, where a conversation is soon over.
        let cutoff_ns = end_ns.filter(|_| self.class.prompts.are_agents());
        let plan =
            (0..).zip(self.workload.times()).filter(|(id, _)| self.share.has(*id)).map(|(id, seconds)| Arrival {
                id,
                time_ns: zero_ns + clock::from_seconds(seconds),
                session: self.workload.session(Pass::Measured, id),
            });
        // Requests in flight still end, so that the next load meets an idle server.
        let plan = plan.take_while(|_| !self.control.is_hopeless() && !self.is_lost());
        self.engine.send(Phase { kind: RequestPhase::Measured, pacing, cutoff_ns }, plan, finished, stop);

        if self.is_lost() && !stop.is_cancelled() {
            self.control.warn("most requests failed, so the result was already invalid and no more were sent");
        }
        let is_quick = self.control.median_ttft_ms().is_some_and(|ms| ms < QUICKER_THAN_AN_ACK_MS);
        if is_quick && self.engine.shared.delayed_acks.are_awaited() {
            self.control.warn(
                "an ordinary client would likely wait 40 ms for its first token: the server held one back until a \
                 delayed TCP acknowledgement, which measured requests send at once; set TCP_NODELAY in the server, or \
                 turn `quick-ack` off to measure that wait",
            );
        }

        let left_out = self.engine.shared.addresses.left_out();
        if !left_out.is_empty() {
            let left_out = brixbench_model::joined(&left_out, ", ");
            self.control
                .warn(format!("of the server's addresses, {left_out} did not answer, so the others took the load"));
        }
        if let count @ 1.. = self.engine.shared.resent.load(Ordering::Relaxed) {
            self.control.note(format!("Sent again because the server had closed a kept connection: {count} requests"));
        }
    }
}
