//! The client as it runs in a pod: detached from the harness, which asks for its state and fetches its records.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result, bail, ensure};
use brixbench_load::Control;
use brixbench_model::agent::{self, State, Status};
use brixbench_model::{LoadJob, Note};
use brixbench_store::{files, redact};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
pub struct AgentArgs {
    /// Where the uploads and the records go
    folder: PathBuf,
}

struct Agent {
    version: String,
    folder: PathBuf,
    control: Control,
    shared: Mutex<Shared>,
}

#[derive(Default)]
struct Shared {
    state: State,
    notes: Vec<Note>,
    /// To the prepared job. Dropping it ends the job unmeasured.
    start: Option<mpsc::Sender<Option<Timestamp>>>,
}

pub fn run(AgentArgs { folder }: AgentArgs) -> Result<ExitCode> {
    let agent =
        Arc::new(Agent { version: agent::version(), folder, control: Control::default(), shared: Mutex::default() });
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = TcpListener::bind(("127.0.0.1", agent::PORT)).await.context("cannot listen")?;
        // As the first process of a container, it gets no default action for this.
        let mut terminated = signal(SignalKind::terminate())?;
        println!("brixbench client {}", agent.version);
        loop {
            let stream = tokio::select! {
                accepted = listener.accept() => accepted,
                _ = terminated.recv() => return Ok(ExitCode::from(130)),
            };
            let Ok((stream, _)) = stream else { continue };
            let _ = stream.set_nodelay(true);
            let agent = agent.clone();
            let service = hyper::service::service_fn(move |request| agent.clone().respond(request));
            tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    })
}

impl Agent {
    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> http::Result<Response<Full<Bytes>>> {
        let (head, body) = request.into_parts();
        let answer = match Limited::new(body, agent::CHUNK).collect().await {
            Ok(body) => self.answer(&head.uri, &body.to_bytes()),
            Err(error) => Err(anyhow::anyhow!(error)),
        };
        match answer {
            Ok(body) => Response::builder().body(body.into()),
            Err(error) => Response::builder().status(StatusCode::BAD_REQUEST).body(format!("{error:#}").into()),
        }
    }

    /// A request that comes twice has its effect once.
    fn answer(self: &Arc<Self>, uri: &http::Uri, body: &[u8]) -> Result<Vec<u8>> {
        let offset =
            SeekFrom::Start(uri.query().and_then(|query| query.strip_prefix("offset=")).unwrap_or("0").parse()?);
        let mut answer = Vec::new();
        match uri.path() {
            agent::STATUS => answer = serde_json::to_vec(&self.status())?,
            agent::JOB => {
                let job: LoadJob = serde_json::from_slice(body)?;
                // The pod may have its key from a Secret, which the harness does not read.
                self.accept(LoadJob { api_key: job.api_key.or_else(|| std::env::var("OPENAI_API_KEY").ok()), ..job });
            }
            agent::START => {
                let origin = serde_json::from_slice(body)?;
                let _ = self.shared.lock().start.take().map(|start| start.send(origin));
            }
            agent::STOP => {
                self.control.stop();
                self.shared.lock().start = None;
            }
            agent::RECORDS => {
                let mut file = File::open(self.records())?;
                file.seek(offset)?;
                file.take(agent::CHUNK as u64).read_to_end(&mut answer)?;
            }
            path => {
                let Some(name) = path.strip_prefix(agent::FILES) else { bail!("there is no {path}") };
                ensure!(name.splitn(2, '/').all(|part| part == files::slug(part)), "`{name}` is not a plain file name");
                let path = self.folder.join(agent::FILES.trim_matches('/')).join(name);
                path.parent().map_or(Ok(()), fs::create_dir_all)?;
                let mut file = File::options().create(true).write(true).truncate(false).open(path)?;
                file.seek(offset)?;
                file.write_all(body)?;
            }
        }
        Ok(answer)
    }

    fn status(&self) -> Status {
        let mut shared = self.shared.lock();
        for note in self.control.take_notes() {
            println!("{note}");
            shared.notes.push(note);
        }
        Status {
            version: self.version.clone(),
            now: Timestamp::now(),
            state: shared.state.clone(),
            progress: self.control.progress(),
            notes: shared.notes.clone(),
            // Read after the state, so that a finished file is never reported short.
            records_bytes: self.records().metadata().map_or(0, |file| file.len()),
        }
    }

    fn accept(self: &Arc<Self>, job: LoadJob) {
        let mut shared = self.shared.lock();
        if shared.state != State::Idle {
            return;
        }
        let (start, started) = mpsc::channel();
        (shared.state, shared.start) = (State::Preparing, Some(start));
        let agent = self.clone();
        std::thread::spawn(move || {
            let work = std::panic::AssertUnwindSafe(|| agent.work(&job, &started));
            let outcome = std::panic::catch_unwind(work).unwrap_or_else(|_| Err(anyhow::anyhow!("it panicked")));
            let error = outcome.err().map(|error| redact::scrub(&format!("{error:#}")));
            println!("{}", error.clone().unwrap_or_else(|| format!("done: {}", agent.control.progress())));
            let sha256 = sha256(&agent.records()).unwrap_or_default();
            agent.shared.lock().state = State::Done { error, sha256 };
        });
    }

    fn work(&self, job: &LoadJob, started: &mpsc::Receiver<Option<Timestamp>>) -> Result<()> {
        let prepared = brixbench_load::prepare(job, &self.control)?;
        self.shared.lock().state = State::Ready;
        let origin = started.recv().context("stopped before the measurement began")?;
        self.shared.lock().state = State::Running;
        prepared.run(origin, &self.records(), &self.control)
    }

    fn records(&self) -> PathBuf {
        self.folder.join(files::RECORDS)
    }
}

fn sha256(path: &Path) -> std::io::Result<String> {
    let mut hash = Sha256::new();
    std::io::copy(&mut File::open(path)?, &mut hash)?;
    Ok(hex::encode(hash.finalize()))
}
