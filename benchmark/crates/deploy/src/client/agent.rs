//! The harness's side of one pod's agent. Every request is safe to repeat, so a dropped connection costs nothing.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use backon::RetryableWithContext;
use brixbench_model::agent::{self, State, Status};
use brixbench_model::{Dataset, LoadJob, Progress};
use brixbench_store::{files, rows};
use bytes::Bytes;
use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use super::common::SCRATCH;
use crate::cluster::{Cluster, Meta, Pod};
use crate::http::{Connection, Request};
use crate::{Ui, retry};

pub const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub struct Agent {
    pub name: String,
    pub progress: Progress,
    pub is_done: bool,
    connection: Connection,
    notes_seen: usize,
    copy: Option<RecordsCopy>,
    ui: Ui,
}

struct RecordsCopy {
    path: PathBuf,
    file: File,
    length: u64,
    hash: Sha256,
}

/// How far a pod's clock is ahead of ours, give or take `error`.
#[derive(Clone, Copy)]
pub struct Clock {
    pub ahead: SignedDuration,
    pub error: SignedDuration,
}

impl Agent {
    pub async fn connect(cluster: &Cluster, pod: &Pod) -> Result<Self> {
        let mut agent = Self {
            name: pod.name().into(),
            progress: Progress::default(),
            is_done: false,
            connection: cluster.tunnel(pod.namespace(), pod.name(), agent::PORT),
            notes_seen: 0,
            copy: None,
            ui: cluster.ui.clone(),
        };
        let status: Value = serde_json::from_slice(&agent.send(Request::get(agent::STATUS)).await?)?;
        let (theirs, ours) = (status["version"].as_str().unwrap_or("unknown"), agent::version());
        let advice = "build its image, or BENCHMARK_CLIENT_BINARY, from the harness's source";
        ensure!(
            theirs == ours,
            "the client in pod {} is version {theirs}, and this harness is {ours}; {advice}",
            agent.name
        );
        Ok(agent)
    }

    /// Copies a file, or a folder of a dataset's files, into the pod, and gives its path there.
    async fn upload(&mut self, path: &Path, class: Option<&str>, dataset: Dataset) -> Result<PathBuf> {
        // The end of a long name is kept, since it shows the file's format.
        let name_of = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name[name.ceil_char_boundary(name.len().saturating_sub(60))..].to_owned()
        };
        // Two classes' files may have one name.
        let name = files::slug(format!("{}-{}", class.unwrap_or_default(), name_of(path)));
        for (position, file) in rows::files_of(path, dataset)?.into_iter().enumerate() {
            // The number keeps their order, whatever becomes of their names.
            let within =
                path.is_dir().then(|| format!("/{}", files::slug(format!("{position:07}-{}", name_of(&file)))));
            self.upload_file(&file, &format!("{name}{}", within.unwrap_or_default())).await?;
        }
        Ok(Path::new(SCRATCH).join(agent::FILES.trim_matches('/')).join(name))
    }

    async fn upload_file(&mut self, path: &Path, name: &str) -> Result<()> {
        let cannot_read = || format!("cannot read {}", path.display());
        let mut file = File::open(path).with_context(cannot_read)?;
        for offset in (0..file.metadata().with_context(cannot_read)?.len().max(1)).step_by(agent::CHUNK) {
            let mut part = Vec::new();
            (&mut file).take(agent::CHUNK as u64).read_to_end(&mut part).with_context(cannot_read)?;
            self.send(Request::new(Method::PUT, format!("{}{name}?offset={offset}", agent::FILES), part)).await?;
        }
        Ok(())
    }

    /// Hands over the job and waits out its prompts, ready check and warm-up.
    pub async fn prepare(&mut self, mut job: LoadJob) -> Result<()> {
        if let Some(path) = job.options.tokenizer.as_deref().map(Path::new).filter(|path| path.is_file()) {
            job.options.tokenizer = Some(self.upload(path, None, Dataset::Random).await?.to_string_lossy().into());
        }
        let datasets = match &mut job.options.classes[..] {
            [] => vec![(None, job.options.dataset_name, &mut job.options.dataset_path)],
            classes => (1..)
                .zip(classes)
                .map(|(number, class)| {
                    (Some(format!("class{number}")), class.options.dataset_name, &mut class.options.dataset_path)
                })
                .collect(),
        };
        for (class, format, dataset) in datasets {
            if let Some(path) = dataset.as_deref().filter(|path| path.exists()) {
                *dataset = Some(self.upload(path, class.as_deref(), format).await?);
            }
        }
        self.send(Request::new(Method::POST, agent::JOB, serde_json::to_vec(&job)?)).await?;
        let started = Instant::now();
        loop {
            match self.status().await?.state {
                State::Ready => return Ok(()),
                State::Done { error, .. } => bail!("the client in pod {}: {}", self.name, error.unwrap_or_default()),
                _ => sleep(retry::growing_pause(started, LONGEST_PAUSE)).await,
            }
        }
    }

    /// The quickest of a few round trips bounds the error best.
    pub async fn clock(&mut self) -> Result<Clock> {
        let mut best = Clock { ahead: SignedDuration::ZERO, error: SignedDuration::MAX };
        for _ in 0..8 {
            let asked = Timestamp::now();
            let theirs = self.status().await?.now;
            let error = Timestamp::now().duration_since(asked) / 2;
            if error < best.error {
                best = Clock { ahead: theirs.duration_since(asked) - error, error };
            }
        }
        Ok(best)
    }

    /// `origin` is by the pod's clock. The records are copied to `path`.
    pub async fn start(&mut self, origin: Option<Timestamp>, path: &Path) -> Result<()> {
        let file = File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
        self.copy = Some(RecordsCopy { path: path.into(), file, length: 0, hash: Sha256::new() });
        self.send(Request::new(Method::POST, agent::START, serde_json::to_vec(&origin)?)).await.map(drop)
    }

    pub async fn stop(&mut self) -> Result<()> {
        self.send(Request::new(Method::POST, agent::STOP, "")).await.map(drop)
    }

    /// Fetches the records that are new. After the last of them it checks the whole copy against the pod's checksum.
    pub async fn poll(&mut self) -> Result<()> {
        let status = self.status().await?;
        while let Some(&RecordsCopy { length: offset, .. }) = self.copy.as_ref()
            && offset < status.records_bytes
        {
            let part = self.send(Request::get(format!("{}?offset={offset}", agent::RECORDS))).await?;
            let Some(copy) = self.copy.as_mut().filter(|_| !part.is_empty()) else { break };
            copy.file.write_all(&part).with_context(|| format!("cannot write {}", copy.path.display()))?;
            copy.hash.update(&part);
            copy.length += part.len() as u64;
        }
        if let State::Done { error, sha256 } = status.state {
            self.is_done = true;
            if let Some(error) = error {
                bail!("the client in pod {}: {error}", self.name);
            }
            let copied = self.copy.as_ref().map(|copy| hex::encode(copy.hash.clone().finalize()));
            ensure!(copied.as_ref() == Some(&sha256), "the records of pod {} do not match their checksum", self.name);
            self.ui.note(&format!("the records of pod {} are whole (SHA-256 {})", self.name, &sha256[..12]));
        }
        Ok(())
    }

    async fn status(&mut self) -> Result<Status> {
        let status: Status = serde_json::from_slice(&self.send(Request::get(agent::STATUS)).await?)?;
        status.notes.iter().skip(self.notes_seen).for_each(|note| self.ui.client_said(note));
        (self.notes_seen, self.progress) = (status.notes.len(), status.progress);
        Ok(status)
    }

    async fn send(&mut self, request: Request) -> Result<Bytes> {
        // Each try hands the connection on to the next.
        let attempt = |connection| async {
            let connection: &mut Connection = connection;
            let answer = connection.send(&request, Duration::from_secs(30)).await;
            (connection, answer)
        };
        let pauses = retry::within(retry::MAX_OUTAGE, LONGEST_PAUSE);
        let (_, answer) = attempt.retry(pauses).context(&mut self.connection).await;
        let (status, body) = answer.with_context(|| format!("lost pod {}", self.name))?;
        ensure!(status.is_success(), "the client in pod {}: {}", self.name, String::from_utf8_lossy(&body));
        Ok(body)
    }
}
