//! Publishing one run: its id, its files, the shared lists, and a receipt.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use brixbench_model::{Metadata, Status};
use brixbench_store::{RunFolder, files, redact};
use futures::StreamExt;
use jiff::Timestamp;
use object_store::ObjectStore;
use serde_json::{Value, json};

use crate::bucket::Bucket;
use crate::documents::Listing;
use crate::layout::INDEX;
use crate::redaction::Censor;
use crate::settings::Settings;
use crate::{aggregate, layout};

const RECEIPT: &str = "tos_upload.json";
const AGGREGATE: &str = "aggregates/benchmark_metrics.csv";
const FILES_AT_ONCE: usize = 4;
/// After this many refused writes the store counts as down, and the remaining files are not tried.
const MAX_FAILED_WRITES: usize = 4;

#[derive(Debug)]
pub struct Published {
    pub uri: String,
    pub files: usize,
    pub warnings: Vec<String>,
}

/// Fails unless everything arrived. Publishing a run again is safe, and completes it. Needs a rustls provider installed.
///
/// The files come from `source`, which is the run's folder or a copy of what may be shared of it.
pub async fn publish(run_dir: &Path, source: &Path, settings: &Settings) -> Result<Published> {
    upload(&settings.endpoint.open(&settings.bucket)?, run_dir, source, settings).await
}

/// As [`publish`], to any store.
pub async fn publish_to(store: &dyn ObjectStore, run_dir: &Path, settings: &Settings) -> Result<Published> {
    upload(store, run_dir, run_dir, settings).await
}

async fn upload(store: &dyn ObjectStore, run_dir: &Path, source: &Path, settings: &Settings) -> Result<Published> {
    let run = RunFolder::open(source)?;
    ensure!(!run.summary.results.is_empty(), "{} has no results to publish", run_dir.display());
    ensure!(
        settings.publishes_simulated || !run.summary.simulated,
        "{} is simulated; set BENCHMARK_PUBLISH_SIMULATED=true to publish it, marked as such",
        run_dir.display()
    );
    let id = run.metadata.run_id.clone();
    let is_one_part = !id.is_empty() && object_store::path::PathPart::parse(&id).is_ok();
    ensure!(is_one_part, "{}: the runId `{id}` cannot name a folder", run_dir.join(files::METADATA).display());
    let status = if run.has_passed()? { Status::Passed } else { Status::Failed };
    let mut files = layout::list(&run)?;
    let censor = Censor::new(&run, &files, &settings.endpoint.keys);
    files.retain(|file| file.tier <= settings.tier);

    let mut upload = Upload {
        listing: Listing { run: &run, settings, uri: settings.run_uri(&id)?, id, status },
        bucket: Bucket { writes_unconditionally: settings.writes_unconditionally, ..Bucket::new(store) },
        censor,
        started_at: Timestamp::now(),
        progress: RefCell::default(),
    };
    let claimed = upload.claim_id().await;
    if upload.attempt(claimed) {
        upload.send(&files).await;
        upload.list().await;
        let receipt = upload.receipt(files.len());
        let sent = upload.put(RECEIPT, upload.json(&receipt)).await;
        upload.attempt(sent);
    }
    files::write(&run_dir.join(RECEIPT), upload.json(&upload.receipt(files.len())))?;

    let Progress { uploaded, warnings, errors, .. } = upload.progress.take();
    if let Some(first) = errors.first() {
        bail!(
            "publishing to {} did not complete: {first}. The run is safe in {run}, and {RECEIPT} there lists every \
             error; `brixbench publish {run}` completes it",
            upload.listing.uri,
            run = run_dir.display(),
        );
    }
    Ok(Published { uri: upload.listing.uri, files: uploaded.len(), warnings })
}

struct Upload<'a> {
    listing: Listing<'a>,
    bucket: Bucket<'a>,
    censor: Censor,
    started_at: Timestamp,
    progress: RefCell<Progress>,
}

#[derive(Default)]
struct Progress {
    uploaded: BTreeSet<String>,
    failed_writes: usize,
    index_updated: bool,
    warnings: Vec<String>,
    errors: Vec<String>,
}

impl Upload<'_> {
    /// Runs of one scenario that start in the same second on two machines have one id. The later gets a suffix.
    async fn claim_id(&mut self) -> Result<()> {
        let Listing { run, settings, .. } = self.listing;
        let own = self.censor.read(&run.path.join(files::METADATA))?;
        let is_another_run = |stored: &[u8]| {
            serde_json::from_slice::<Metadata>(stored).is_ok_and(|stored| stored.started_at != run.metadata.started_at)
        };
        for suffix in 2..100 {
            let path = settings.object(&format!("runs/{}/{}", self.listing.id, files::METADATA))?;
            let claim = |stored: &[u8]| Ok(if is_another_run(stored) { stored.into() } else { own.clone() });
            if self.bucket.update(&path, claim).await? == own {
                self.progress.get_mut().uploaded.insert(files::METADATA.into());
                return Ok(());
            }
            self.listing.id = format!("{}-{suffix}", run.metadata.run_id);
            self.listing.uri = settings.run_uri(&self.listing.id)?;
            self.progress.get_mut().warnings = vec![format!("another run has this id, so it is {}", self.listing.id)];
        }
        bail!("too many other runs have the id {}", run.metadata.run_id)
    }

    async fn send(&self, files: &[layout::File]) {
        let documents = self.listing.documents();
        let documents = documents.iter().map(|(name, document)| (*name, Ok(self.json(document))));
        // Lazily, so that only the files in flight are in memory.
        let files = files.iter().map(|file| (file.target.as_str(), self.censor.read(&file.source)));
        let remaining = documents.chain(files).take_while(|_| self.progress.borrow().failed_writes < MAX_FAILED_WRITES);
        let send_one = async |(target, contents): (&str, Result<Vec<u8>>)| {
            let sent = async { self.put(target, contents?).await };
            self.attempt(sent.await);
        };
        futures::stream::iter(remaining).for_each_concurrent(FILES_AT_ONCE, send_one).await;
    }

    async fn put(&self, target: &str, contents: Vec<u8>) -> Result<()> {
        let path = self.listing.settings.object(&format!("runs/{}/{target}", self.listing.id))?;
        let written = self.bucket.put(&path, contents.into()).await;
        let mut progress = self.progress.borrow_mut();
        match written {
            Ok(()) => _ = progress.uploaded.insert(target.into()),
            Err(_) => progress.failed_writes += 1,
        }
        written
    }

    /// Adds the run to the aggregate, then to the index, which records how the rest went.
    async fn list(&self) {
        let row = |result| {
            let row = aggregate::row(&self.listing, result, |file| self.progress.borrow().uploaded.contains(file));
            row.into_iter().map(|(column, cell)| (column, self.censor.scrub(&cell))).collect()
        };
        let rows: Vec<_> = self.listing.run.summary.results.iter().map(row).collect();
        self.update(AGGREGATE, |existing| aggregate::merge(existing, &rows)).await;
        let status = if self.progress.borrow().errors.is_empty() { "success" } else { "partial" };
        let index_updated = self.update(INDEX, |existing| self.listing.merge_into_index(existing, status)).await;
        self.progress.borrow_mut().index_updated = index_updated;
    }

    async fn update(&self, shared: &str, change: impl Fn(&[u8]) -> Result<Vec<u8>>) -> bool {
        let updated = async { self.bucket.update(&self.listing.settings.object(shared)?, change).await };
        self.attempt(updated.await.map(drop).with_context(|| format!("cannot add the run to {shared}")))
    }

    /// Notes a failure, and says whether there was none.
    fn attempt(&self, outcome: Result<()>) -> bool {
        let Err(error) = outcome else { return true };
        self.progress.borrow_mut().errors.push(self.censor.scrub(&format!("{error:#}")));
        false
    }

    fn receipt(&self, files: usize) -> Value {
        let progress = self.progress.borrow();
        let uploaded = progress.uploaded.iter().filter(|target| *target != RECEIPT).count();
        let planned = files + self.listing.documents().len() + 1;
        let status = match (progress.errors.is_empty(), uploaded) {
            (true, _) => "success",
            (false, 0) => "failed",
            (false, _) => "partial",
        };
        self.listing.document([json!({
            "status": status, "started_at": self.listing.local_time(self.started_at),
            "finished_at": self.listing.local_time(Timestamp::now()), "attempts": self.bucket.attempts.get(),
            "strict": self.listing.settings.strict, "tos_uri": self.listing.uri, "files_uploaded": uploaded,
            "files_failed": planned - uploaded, "warnings": progress.warnings, "errors": progress.errors,
            "index_updated": progress.index_updated,
        })])
    }

    fn json(&self, document: &Value) -> Vec<u8> {
        redact::scrub_json(&format!("{document:#}\n")).into_bytes()
    }
}
