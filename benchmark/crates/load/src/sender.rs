//! One load of a job, which is the whole job unless it has classes: its ready check, warm-up and schedule.

use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use brixbench_model::{Dataset, LoadJob, LoadOptions, POD_HEADERS, RequestPhase};
use brixbench_store::redact;
use tokio_util::sync::CancellationToken;

use crate::engine::{Arrival, Engine, Finished, Pacing, Settings, Stint};
use crate::recorder::Recorder;
use crate::request::Template;
use crate::run::{READY_PAUSE, retry_until_ready};
use crate::seed::{self, Purpose};
use crate::server::Server;
use crate::tokenizer::Tokenizer;
use crate::workload::{Pass, Workload};
use crate::{Control, clock};

const READY_TOKENS: u32 = 8;
/// With this many right, one wrong answer in five under load shows within about 70 probes.
const IDLE_PROBES: u64 = 32;
/// An idle probe's reply is cut here, since they go one at a time.
const IDLE_PROBE_TOKENS: u32 = 64;

pub struct Sender {
    /// With what the dataset turned out to need.
    pub options: LoadOptions,
    /// Requests of the schedule: all, and this client's.
    pub planned: Option<(u64, u64)>,
    /// The connections that it is sure to need at once.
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

    /// How many of the positions under `count` are this client's.
    fn of(self, count: u64) -> u64 {
        count.saturating_sub(self.client).div_ceil(self.clients)
    }
}

impl Sender {
    /// `options` must name the model.
    pub fn new(
        job: &LoadJob,
        class: Option<&str>,
        options: &LoadOptions,
        target: &Server,
        tokenizer: &Tokenizer,
        control: &Control,
    ) -> Result<Self> {
        let (control, share) =
            (control.of_class(class), Share { client: job.client.into(), clients: job.clients.into() });
        let cap = options.max_concurrency.map(u64::from);
        ensure!(cap.is_none_or(|cap| cap >= share.clients), "--max-concurrency is less than the number of clients");
        let cap = cap.map(|cap| share.of(cap));
        ensure!(cfg!(target_os = "linux") || !options.quick_ack, "--quick-ack needs Linux");

        // Classes that are otherwise alike must not arrive in step, or find each other's prompts in a cache.
        let seed = class.map_or(options.seed, |name| {
            let address: Vec<_> =
                [job.options.seed, options.seed].into_iter().chain(name.bytes().map(u64::from)).collect();
            seed::number(Purpose::Class, &address)
        });
        let workload = Workload::new(&LoadOptions { seed, ..options.resolved() }, job.salt, tokenizer, &control)?;
        let planned = workload.count_requests(|id| share.has(id));
        let arrivals = workload.count_arrivals().map(|count| share.of(count));
        let at_once = arrivals.filter(|_| !workload.options().is_paced());
        let connections = cap.map(|cap| cap.min(arrivals.unwrap_or(cap))).or(at_once).unwrap_or(1);

        let model = options.model.as_deref().unwrap_or_default();
        let keep_headers = job.keep_headers.iter().map(|name| name.to_lowercase());
        let engine = Engine::new(Settings {
            target: target.clone(),
            template: Template::new(workload.options(), model, job.api_key.as_deref(), class)?,
            keep_headers: POD_HEADERS.map(String::from).into_iter().chain(keep_headers).collect(),
            stall_timeout_ns: clock::from_seconds(options.stall_timeout_sec),
            request_timeout_ns: clock::from_seconds(options.request_timeout_sec),
            quick_ack: options.quick_ack,
            client: job.client,
            class: class.map(Into::into),
            cap,
            control: control.clone(),
        })?;
        let options = LoadOptions { seed: options.seed, ..workload.options().clone() };
        Ok(Self { options, planned, connections, share, workload, engine, control })
    }

    pub fn await_ready(&self, recorder: &Recorder) -> Result<()> {
        let seconds = self.options.ready_check_timeout_sec;
        let deadline_ns = clock::now() + clock::from_seconds(seconds as f64);
        let probe = || {
            let mut session = self.workload.session(Pass::ReadyCheck, 0);
            let limit = &mut session.chains[0].turns[0].max_tokens;
            *limit = Some(limit.unwrap_or(READY_TOKENS).min(READY_TOKENS));
            let (finished, queue) = mpsc::channel();
            let stop = self.control.stop.child_token();
            let plan = std::iter::once(Arrival { id: 0, time_ns: clock::now(), session });
            let outcome = thread::scope(|scope| {
                scope.spawn(|| self.engine.send(Stint::WARMUP, plan, finished, &stop));
                let outcome = queue.recv_timeout(clock::until(deadline_ns).max(READY_PAUSE));
                stop.cancel();
                outcome
            });
            let record = recorder.complete(outcome.map_err(|_| anyhow!("it did not answer"))?, 0);
            record.failure.map_or(Ok(()), |failure| Err(anyhow!(failure.message)))
        };
        if seconds > 0 {
            let server = redact::options(&self.options).server();
            retry_until_ready(&self.options, &self.control, probe)
                .with_context(|| format!("{server} was not ready within {seconds} s"))?;
        }
        self.engine.addresses().survey();
        Ok(())
    }

    /// Learns how well the model answers probes when nothing else goes on. The first client does it for all.
    pub fn probe_while_idle(&self) -> Vec<Finished> {
        let (finished, queue) = mpsc::channel();
        let count = if self.options.answer_probes > 0.0 && self.share.client == 0 { IDLE_PROBES } else { 0 };
        for position in (0..count).take_while(|_| !self.control.is_stopped()) {
            let id = self.options.num_warmups.max(self.workload.count_joined_midway()) + position;
            let mut session = self.workload.session(Pass::IdleProbe, id);
            let limit = &mut session.chains[0].turns[0].max_tokens;
            *limit = limit.map(|tokens| tokens.min(IDLE_PROBE_TOKENS));
            let plan = std::iter::once(Arrival { id, time_ns: clock::now(), session });
            self.engine.send(Stint::WARMUP, plan, finished.clone(), &self.control.stop);
        }
        queue.try_iter().collect()
    }

    /// Sends `--num-warmups`, and then the history of each session that is joined midway.
    pub fn warm_up(&self) -> Vec<Finished> {
        let (finished, queue) = mpsc::channel();
        let time_ns = clock::now();
        let mine = |count: u64| (0..count).filter(|id| self.share.has(*id));
        let plain = mine(self.options.num_warmups).map(|id| (id, self.workload.session(Pass::Warmup, id)));
        let primers = mine(self.workload.count_joined_midway()).filter_map(|id| Some((id, self.workload.primer(id)?)));
        let mut plan = plain.chain(primers).map(|(id, session)| Arrival { id, time_ns, session }).peekable();
        if plan.peek().is_none() {
            return Vec::new();
        }
        self.engine.send(Stint::WARMUP, plan, finished, &self.control.stop);
        let warmup: Vec<_> = queue.into_iter().collect();
        let failed = warmup.iter().filter(|finished| finished.record.failure.is_some()).count();
        if failed > 0 && !self.control.is_stopped() {
            self.control.warn(format!("{failed} of {} warm-up requests failed", warmup.len()));
        }
        warmup
    }

    /// Returns when every request of the measured schedule has ended.
    pub fn measure(&self, zero_ns: i64, finished: mpsc::Sender<Finished>, stop: &CancellationToken) {
        let end_ns = self.options.duration.map(|seconds| zero_ns + clock::from_seconds(seconds));
        let pacing =
            if self.options.is_paced() { Pacing::Timed } else { end_ns.map_or(Pacing::AllAtOnce, Pacing::Until) };
        // An agent's session may last for hours, where a conversation is soon over.
        let cutoff_ns = end_ns.filter(|_| self.options.dataset_name == Dataset::AgentTrace);
        let plan =
            (0..).zip(self.workload.times()).filter(|(id, _)| self.share.has(*id)).map(|(id, seconds)| Arrival {
                id,
                time_ns: zero_ns + clock::from_seconds(seconds),
                session: self.workload.session(Pass::Measured, id),
            });
        self.engine.send(Stint { phase: RequestPhase::Measured, pacing, cutoff_ns }, plan, finished, stop);

        let left_out = self.engine.addresses().left_out();
        if !left_out.is_empty() {
            let left_out = brixbench_model::joined(&left_out, ", ");
            self.control
                .warn(format!("of the server's addresses, {left_out} did not answer, so the others took the load"));
        }
        if let count @ 1.. = self.engine.resent() {
            self.control.note(format!("Sent again because the server had closed a kept connection: {count} requests"));
        }
    }
}
