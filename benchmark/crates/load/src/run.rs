//! A job from start to end: prompts, the ready check, the warm-up and the measured schedule.

use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use backon::BlockingRetryable;
use brixbench_model::{LoadJob, LoadOptions, RecordsHeader, RequestPhase};
use brixbench_store::records_file::Writer;
use brixbench_store::redact;
use jiff::{SignedDuration, Timestamp};

use crate::engine::{self, Arrival, Engine, Finished, Pacing, Settings};
use crate::recorder::Recorder;
use crate::request::{self, Template};
use crate::server::{ListedModel, Server};
use crate::tokenizer::Tokenizer;
use crate::workload::{Pass, Workload};
use crate::{Control, clock, limits};

const ROUTING_HEADERS: [&str; 2] = ["target-pod", "prefill-target-pod"];
/// Time to open the records file and start the threads, so that the first request is not late.
const LEAD: SignedDuration = SignedDuration::from_millis(5);
const READY_PAUSE: Duration = Duration::from_millis(500);
const READY_TOKENS: u32 = 8;

/// A job that is ready to be measured.
pub struct Prepared {
    job: LoadJob,
    workload: Workload,
    engine: Engine,
    recorder: Recorder,
    warmup: Vec<Finished>,
    /// Requests of the schedule: all, and this client's.
    planned: Option<(u64, u64)>,
}

/// Loads the tokenizer and the dataset, raises the file limit, waits for the server and warms it up.
pub fn prepare(job: &LoadJob, control: &Control) -> Result<Prepared> {
    job.options.validate()?;
    ensure!(job.client < job.clients, "there is no client {} among {}", job.client, job.clients);
    let mut job = LoadJob { options: job.options.resolved(), ..job.clone() };
    let cap = job.options.max_concurrency.map(u64::from);
    ensure!(cap.is_none_or(|cap| cap >= job.clients.into()), "--max-concurrency is less than the number of clients");
    let cap = cap.map(|cap| share(&job, cap));

    ensure!(cfg!(target_os = "linux") || !job.options.quick_ack, "--quick-ack needs Linux");
    let headers = request::headers(&job)?;
    let target = retry_until_ready(&job, control, || Server::resolve(&job.options))?;
    let (model, weights) = match job.options.model.as_ref().or(job.options.served_model_name.as_ref()) {
        Some(model) => (model.clone(), None),
        None => {
            let listed = retry_until_ready(&job, control, || ask_for_model(&job, &target, &headers, control))?;
            control.note(format!("Model: {}, the first that the server lists", listed.id.escape_debug()));
            (listed.id, listed.root)
        }
    };
    let tokenizer = Tokenizer::choose(job.options.tokenizer.as_deref(), weights.as_ref().unwrap_or(&model), control)?;
    job.options.tokenizer = Some(tokenizer.name().into());
    let workload = Workload::new(&job.options, job.salt, &tokenizer, control)?;
    let planned = workload.count_requests(|id| is_mine(&job, id));
    let arrivals = workload.count_arrivals().map(|count| share(&job, count));
    let at_once = arrivals.filter(|_| !job.options.is_paced());
    limits::raise_file_limit(cap.map(|cap| cap.min(arrivals.unwrap_or(cap))).or(at_once).unwrap_or(1))?;

    let keep_headers = job.keep_headers.iter().map(|name| name.to_lowercase());
    let engine = Engine::new(Settings {
        target,
        template: Template::new(&job.options, &model, &headers)?,
        keep_headers: ROUTING_HEADERS.map(String::from).into_iter().chain(keep_headers).collect(),
        stall_timeout_ns: clock::from_seconds(job.options.stall_timeout_sec),
        request_timeout_ns: clock::from_seconds(job.options.request_timeout_sec),
        keeps_connections: !headers
            .iter()
            .any(|(name, value)| name == "connection" && value.eq_ignore_ascii_case("close")),
        think_ns: clock::from_seconds(job.options.multi_turn_delay_ms / 1e3),
        quick_ack: job.options.quick_ack,
        client: job.client,
        cap,
        control: control.clone(),
    })?;
    job.options.model = Some(model);

    let recorder = Recorder { tokenizer, keeps_text: job.options.save_detailed, control: control.clone() };
    let mut prepared = Prepared { job, workload, engine, recorder, warmup: Vec::new(), planned };
    prepared.await_ready(control)?;
    prepared.engine.addresses().survey();
    prepared.warm_up(control);
    ensure!(!control.is_stopped(), STOPPED);
    Ok(prepared)
}

const STOPPED: &str = "stopped before the measurement began";

impl Prepared {
    /// The options with the model and the tokenizer that were chosen.
    pub fn options(&self) -> &LoadOptions {
        &self.job.options
    }

    /// Sends the measured schedule, whose zero is `origin` or else now, and writes `records` as requests end.
    ///
    /// A stop is no error: the file is finished with what there is.
    pub fn run(self, origin: Option<Timestamp>, records: &Path, control: &Control) -> Result<()> {
        let Self { job, workload, engine, recorder, warmup, planned } = self;
        let (now, now_ns) = (Timestamp::now(), clock::now());
        let origin = origin.unwrap_or(now + LEAD);
        let wait_ns = i64::try_from(origin.duration_since(now).as_nanos()).context("the start time is out of range")?;
        if wait_ns < 0 {
            control.warn(format!("this client starts {:.3} s after the common start", -wait_ns as f64 / 1e9));
        }
        let zero_ns = now_ns + wait_ns;
        let header = RecordsHeader {
            origin,
            options: redact::options(&job.options),
            planned: planned.map(|(all, _)| all),
            simulation: job.simulation,
            clock_skew_bound_ns: None,
            imported: None,
            tokenizer: Some(recorder.tokenizer.identity().into()),
        };
        let mut writer = Writer::create(records, &header)?;
        control.begin(zero_ns, planned.map(|(_, mine)| mine));

        let pacing = match job.options.duration {
            _ if job.options.is_paced() => Pacing::Timed,
            Some(seconds) => Pacing::Until(zero_ns + clock::from_seconds(seconds)),
            None => Pacing::AllAtOnce,
        };
        let plan = (0..).zip(workload.times()).filter(|(id, _)| is_mine(&job, *id)).map(|(id, seconds)| Arrival {
            id,
            time_ns: zero_ns + clock::from_seconds(seconds),
            turns: workload.conversation(Pass::Measured, id),
        });
        let throttled_before = limits::throttled();
        let stop = control.stop.child_token();
        let (finished, queue) = mpsc::channel();
        thread::scope(|scope| {
            let recording = scope.spawn(|| {
                // Load that cannot be recorded is wasted, so a full disk ends the run.
                let _stop_on_exit = stop.drop_guard_ref();
                let queue = queue;
                let warmup: Vec<_> = warmup.into_iter().map(|each| recorder.complete(each, zero_ns)).collect();
                writer.append(&warmup)?;
                recorder.drain(&queue, zero_ns, &mut writer)
            });
            engine.send(RequestPhase::Measured, pacing, plan, finished, &stop);
            recording.thread().unpark();
            recording.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;

        let throttled = limits::throttled().zip(throttled_before).map(|(after, before)| after.saturating_sub(before));
        if let Some(time) = throttled.filter(|time| *time >= Duration::from_millis(10)) {
            control.warn(format!("the client's CPU limit held it back for {time:.2?}; give it more CPU"));
        }
        let left_out = engine.addresses().left_out();
        if !left_out.is_empty() {
            let left_out = brixbench_model::joined(&left_out, ", ");
            control.warn(format!("of the server's addresses, {left_out} did not answer, so the others took the load"));
        }
        if engine.resent() > 0 {
            let count = engine.resent();
            control.note(format!("Sent again because the server had closed a kept connection: {count} requests"));
        }
        writer.finish()
    }

    fn await_ready(&self, control: &Control) -> Result<()> {
        let seconds = self.job.options.ready_check_timeout_sec;
        if seconds == 0 {
            return Ok(());
        }
        let deadline_ns = clock::now() + clock::from_seconds(seconds as f64);
        let probe = || {
            let mut turns = self.workload.conversation(Pass::ReadyCheck, 0);
            turns[0].max_tokens = turns[0].max_tokens.min(READY_TOKENS);
            let (finished, queue) = mpsc::channel();
            let stop = control.stop.child_token();
            let plan = std::iter::once(Arrival { id: 0, time_ns: clock::now(), turns });
            let outcome = thread::scope(|scope| {
                scope.spawn(|| self.engine.send(RequestPhase::Warmup, Pacing::AllAtOnce, plan, finished, &stop));
                let outcome = queue.recv_timeout(clock::until(deadline_ns).max(READY_PAUSE));
                stop.cancel();
                outcome
            });
            let record = self.recorder.complete(outcome.map_err(|_| anyhow!("it did not answer"))?, 0);
            record.failure.map_or(Ok(()), |failure| Err(anyhow!(failure.message)))
        };
        let server = redact::options(&self.job.options).server();
        retry_until_ready(&self.job, control, probe)
            .with_context(|| format!("{server} was not ready within {seconds} s"))
    }

    fn warm_up(&mut self, control: &Control) {
        let (finished, queue) = mpsc::channel();
        let time_ns = clock::now();
        let ids = (0..self.job.options.num_warmups).filter(|id| is_mine(&self.job, *id));
        let plan = ids.map(|id| Arrival { id, time_ns, turns: self.workload.conversation(Pass::Warmup, id) });
        if self.job.options.num_warmups > 0 {
            self.engine.send(RequestPhase::Warmup, Pacing::AllAtOnce, plan, finished, &control.stop);
            self.warmup = queue.into_iter().collect();
        }
        let failed = self.warmup.iter().filter(|finished| finished.record.failure.is_some()).count();
        if failed > 0 && !control.is_stopped() {
            control.warn(format!("{failed} of {} warm-up requests failed", self.warmup.len()));
        }
    }
}

fn is_mine(job: &LoadJob, position: u64) -> bool {
    position % u64::from(job.clients) == u64::from(job.client)
}

/// How many of the positions under `count` are this client's.
fn share(job: &LoadJob, count: u64) -> u64 {
    count.saturating_sub(job.client.into()).div_ceil(job.clients.into())
}

/// Tries again until `--ready-check-timeout-sec` has passed, and gives the last error.
fn retry_until_ready<T>(job: &LoadJob, control: &Control, attempt: impl Fn() -> Result<T>) -> Result<T> {
    let deadline_ns = clock::now() + clock::from_seconds(job.options.ready_check_timeout_sec as f64);
    let pauses = std::iter::from_fn(|| Some(clock::until(deadline_ns).min(READY_PAUSE)).filter(|left| !left.is_zero()));
    let stop = control.stop.clone();
    let sleep = move |pause: Duration| _ = engine::wait_until(clock::now() + pause.as_nanos() as i64, &stop);
    let unless_stopped = || if control.is_stopped() { Err(anyhow!(STOPPED)) } else { attempt() };
    unless_stopped.retry(pauses).sleep(sleep).when(|_| !control.is_stopped()).call()
}

fn ask_for_model(
    job: &LoadJob,
    target: &Server,
    headers: &[(String, String)],
    control: &Control,
) -> Result<ListedModel> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(control.stop.run_until_cancelled(target.first_model(&job.options, headers))).context(STOPPED)?
}
