//! A job from start to end: prompts, the ready check, the warm-up and the measured schedule.

use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use brixbench_model::{Class, Failure, FailureClass, Load, LoadJob, LoadOptions, Record, RecordsHeader};
use brixbench_store::records_file::Writer;
use brixbench_store::redact;
use jiff::{SignedDuration, Timestamp};

use crate::control::STOPPED;
use crate::engine::Finished;
use crate::recorder::Recorder;
use crate::sender::Sender;
use crate::server::Server;
use crate::tokenizer::Tokenizer;
use crate::{Control, clock, limits, request};

/// Time to open the records file and start the threads, so that the first request is not late.
const LEAD: SignedDuration = SignedDuration::from_millis(5);

/// A job that is ready to be measured.
pub struct Prepared {
    job: LoadJob,
    senders: Vec<Sender>,
    recorder: Recorder,
    warmup: Vec<Finished>,
}

/// Loads the tokenizer and the datasets, raises the file limit, waits for the server and warms it up.
pub fn prepare(job: &LoadJob, control: &Control) -> Result<Prepared> {
    job.options.validate()?;
    ensure!(job.client < job.clients, "there is no client {} among {}", job.client, job.clients);
    let mut job = job.clone();
    let (whole, patience_s) = (Class::of(&job.options), job.options.ready_check_timeout_sec);
    let headers = request::headers(&whole, job.api_key.as_deref(), whole.api)?;
    let target = control.retry(patience_s, || Server::resolve(&job.options))?;
    let named = |options: &LoadOptions| options.model.clone().or(options.served_model_name.clone());
    let (model, weights) = match named(&job.options).or_else(|| named(&job.options.classes.first()?.options)) {
        Some(model) => (model, None),
        None => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let ask = || control.stop.run_until_cancelled(target.first_model(&job.options, &headers));
            let listed = control.retry(patience_s, || runtime.block_on(ask()).context(STOPPED)?)?;
            control.note(format!("Model: {}, the first that the server lists", listed.id.escape_debug()));
            (listed.id, listed.root)
        }
    };
    let tokenizer = Tokenizer::choose(job.options.tokenizer.as_deref(), weights.as_ref().unwrap_or(&model), control)?;
    job.options.tokenizer = Some(tokenizer.name.clone());
    job.options.change_all(|options| options.model = named(options).or(Some(model.clone())));

    let mut senders = Vec::new();
    for class in Load::of(&job.options).classes {
        let control = control.of_class(class.name.as_deref());
        senders.push(Sender::new(&job, &class, &target, &tokenizer, control).map_err(|error| in_class(&class, error))?);
    }
    limits::raise_file_limit(senders.iter().map(|sender| sender.connections).sum())?;
    if job.options.classes.is_empty() {
        job.options = senders[0].class.options.clone();
    }
    for (class, sender) in job.options.classes.iter_mut().zip(&senders) {
        class.options = sender.class.options.clone();
    }

    let recorder = Recorder {
        tokenizer,
        keeps_text: job.options.save_detailed,
        listens_for_code_words: senders.iter().any(|sender| sender.class.options.answer_probes > 0.0),
        control: control.clone(),
    };
    for sender in &senders {
        sender.await_ready(&recorder).map_err(|error| in_class(&sender.class, error))?;
    }
    let mut warmup: Vec<_> = senders.iter().flat_map(Sender::probe_while_idle).collect();
    warmup.extend(senders.iter().flat_map(Sender::warm_up));
    senders.iter().for_each(Sender::shake_hands);
    ensure!(!control.is_stopped(), STOPPED);
    Ok(Prepared { job, senders, recorder, warmup })
}

fn in_class(class: &Class, error: anyhow::Error) -> anyhow::Error {
    match &class.name {
        Some(class) => error.context(format!("class {class}")),
        None => error,
    }
}

impl Prepared {
    /// The options with the model and the tokenizer that were chosen.
    pub fn options(&self) -> &LoadOptions {
        &self.job.options
    }

    /// Sends the measured schedule, whose zero is `origin` or else now, and writes `records` as requests end.
    ///
    /// A stop is no error: the file is finished with what there is.
    pub fn run(self, origin: Option<Timestamp>, records: &Path, control: &Control) -> Result<()> {
        let Self { job, senders, recorder, warmup } = self;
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
            planned: senders.iter().map(|sender| Some(sender.planned?.0)).sum(),
            simulation: job.simulation,
            clock_skew_bound_ns: None,
            imported: None,
            row_classes: senders.iter().flat_map(Sender::row_classes).cloned().collect(),
            tokenizer: Some(recorder.tokenizer.identity.clone()),
        };
        let mut writer = Writer::create(records, &header)?;
        let durations: Option<Vec<_>> = senders.iter().map(|sender| sender.class.duration_s()).collect();
        let duration_s = durations.and_then(|all| all.into_iter().reduce(f64::max));
        control.begin(zero_ns, senders.iter().map(|sender| Some(sender.planned?.1)).sum(), duration_s, &job.tolerances);

        let throttled_before = limits::throttled();
        let stop = control.stop.child_token();
        let (finished, queue) = mpsc::channel();
        let has_cancelled = thread::scope(|scope| {
            let recording = scope.spawn(|| {
                // Load that cannot be recorded is wasted, so a full disk ends the run.
                let _stop_on_exit = stop.drop_guard_ref();
                let queue = queue;
                let warmup: Vec<_> = warmup.into_iter().map(|each| recorder.complete(each, zero_ns)).collect();
                writer.append(&warmup)?;
                recorder.drain(&queue, zero_ns, &mut writer)
            });
            thread::scope(|scope| {
                for sender in &senders {
                    let (finished, stop) = (finished.clone(), &stop);
                    scope.spawn(move || sender.measure(zero_ns, finished, stop));
                }
            });
            drop(finished);
            recording.thread().unpark();
            recording.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;

        // With no count to fall short of, a stop while every session thinks would leave records that look whole.
        if control.is_stopped() && header.planned.is_none() && !has_cancelled {
            writer.append(&[unsent(job.client, (clock::now() - zero_ns).max(0))])?;
        }

        let throttled = limits::throttled().zip(throttled_before).map(|(after, before)| after.saturating_sub(before));
        if let Some(time) = throttled.filter(|time| *time >= Duration::from_millis(10)) {
            control.warn(format!("the client's CPU limit held it back for {time:.2?}; give it more CPU"));
        }
        writer.finish()
    }
}

/// Stands for what a stop kept from being sent.
fn unsent(client: u32, at_ns: i64) -> Record {
    let failure = Some(Failure { class: FailureClass::Cancelled, message: "stopped before its next request".into() });
    Record {
        client,
        scheduled_ns: at_ns,
        admitted_ns: at_ns,
        sent_ns: at_ns,
        end_ns: at_ns,
        failure,
        ..Record::default()
    }
}
