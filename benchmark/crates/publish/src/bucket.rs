//! Reads and writes that are tried again, and updates that do not overwrite someone else's.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use backon::{ExponentialBuilder, Retryable};
use brixbench_store::files::MIB;
use bytes::Bytes;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use tokio::time::{sleep, timeout};

/// A store that has just restarted fails for a while: SeaweedFS for 15 s. Jitter spreads out the publishers' tries.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(Duration::from_secs(4))
    .with_jitter()
    .without_max_times()
    .with_total_delay(Some(Duration::from_secs(30)));
/// The limit on failures other than a 429 or a server error, so that a mistyped address is reported soon.
const MAX_OTHER_FAILURES: u32 = 3;
const BASE_TIMEOUT: Duration = Duration::from_secs(30);
/// Adds to the time limit of a large upload.
const SLOWEST_BYTES_PER_S: u64 = 128 << 10;
const MAX_DOWNLOAD_BYTES: u64 = 256 * MIB;
const TOO_MANY_REQUESTS: u16 = 429;
const NOT_IMPLEMENTED: u16 = 501;
const MAX_UPDATE_ROUNDS: u64 = 50;
/// Rounds that a refusal may last before it is blamed on the store or the keys, and no longer on another publisher.
const MAX_FUTILE_ROUNDS: u32 = 4;

pub struct Bucket<'a> {
    pub store: &'a dyn ObjectStore,
    pub writes_unconditionally: bool,
    /// Writes sent so far, repeated ones included.
    pub attempts: Cell<usize>,
}

enum Found {
    /// It comes with its ETag.
    Object(Bytes, Option<String>),
    Nothing,
    /// To keys that may not list the bucket, an absent object looks the same as a forbidden one.
    Denied(Error),
}

impl<'a> Bucket<'a> {
    pub fn new(store: &'a dyn ObjectStore) -> Self {
        Self { store, writes_unconditionally: false, attempts: Cell::new(0) }
    }

    pub async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        match self.find(path).await? {
            Found::Object(bytes, _) => Ok(Some(bytes)),
            Found::Nothing => Ok(None),
            Found::Denied(error) => Err(absent_or_forbidden(path, &error)),
        }
    }

    pub async fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.write(path, bytes, PutMode::Overwrite).await.map_err(|error| explain("write", path, &error))
    }

    /// Replaces a shared object by `change` of it, where an absent one is empty, and returns what it then holds.
    ///
    /// The write is conditional on what was read. It ends only when a read shows that nothing is left to change, which
    /// also settles a write whose reply was lost. So `change` must leave its own result as it is.
    pub async fn update(&self, path: &Path, change: impl Fn(&[u8]) -> Result<Vec<u8>>) -> Result<Bytes> {
        let (mut denied_reads, mut e_tags) = (0, ETags::default());
        for round in 1..=MAX_UPDATE_ROUNDS {
            let (current, mode) = match self.find(path).await? {
                Found::Object(bytes, _) if self.writes_unconditionally => (bytes, PutMode::Overwrite),
                Found::Nothing if self.writes_unconditionally => (Bytes::new(), PutMode::Overwrite),
                Found::Denied(error) if self.writes_unconditionally => return Err(absent_or_forbidden(path, &error)),
                Found::Object(bytes, e_tag) => (bytes, e_tags.condition(path, e_tag)?),
                Found::Nothing => (Bytes::new(), PutMode::Create),
                // Creating it is safe either way, since that fails where it exists.
                Found::Denied(_) if denied_reads < MAX_FUTILE_ROUNDS => {
                    denied_reads += 1;
                    (Bytes::new(), PutMode::Create)
                }
                Found::Denied(error) => {
                    bail!("cannot read {path}: {}; it exists, so the keys lack s3:GetObject", cause(&error))
                }
            };
            let changed = change(&current)?;
            if changed == current {
                return Ok(current);
            }
            match self.write(path, changed.into(), mode).await {
                Ok(()) => continue,
                Err(Error::Precondition { .. }) => e_tags.refuse_last(),
                Err(Error::AlreadyExists { .. }) => {}
                Err(error) if status(&error) == Some(NOT_IMPLEMENTED) && !self.writes_unconditionally => bail!(
                    "cannot write {path}: the store has no conditional writes (501), which keep publishers from \
                     losing each other's rows; if only one publishes at a time, set TOS_S3_UNCONDITIONAL_WRITES=true"
                ),
                Err(error) => return Err(explain("write", path, &error)),
            }
            sleep(Duration::from_millis(rand::random_range(0..50 * round))).await;
        }
        bail!("cannot update {path}: others kept changing it")
    }

    async fn find(&self, path: &Path) -> Result<Found> {
        let object = match with_retries(0, || self.store.get(path)).await {
            Err(Error::NotFound { .. }) => return Ok(Found::Nothing),
            Err(error @ Error::PermissionDenied { .. }) => return Ok(Found::Denied(error)),
            found => found.map_err(|error| explain("read", path, &error))?,
        };
        let (size, e_tag) = (object.meta.size, object.meta.e_tag.clone());
        ensure!(size <= MAX_DOWNLOAD_BYTES, "{path} is over the limit of {} MiB", MAX_DOWNLOAD_BYTES / MIB);
        let bytes = within_limit(size, object.bytes()).await.map_err(|error| explain("read", path, &error))?;
        Ok(Found::Object(bytes, e_tag))
    }

    async fn write(&self, path: &Path, bytes: Bytes, mode: PutMode) -> Result<(), Error> {
        let attempt = || {
            self.attempts.set(self.attempts.get() + 1);
            self.store.put_opts(path, bytes.clone().into(), mode.clone().into())
        };
        with_retries(bytes.len() as u64, attempt).await.map(drop)
    }
}

/// Ceph sends an ETag in quotes, and takes it back only without them.
///
/// Other stores might ignore such a malformed condition, so the spelling changes only once the store has refused an
/// ETag that the object still has.
#[derive(Default)]
struct ETags {
    last: Option<String>,
    refused: Option<String>,
    wrong_refusals: u32,
}

impl ETags {
    fn condition(&mut self, path: &Path, e_tag: Option<String>) -> Result<PutMode> {
        if self.refused.take().is_some_and(|refused| Some(refused) == e_tag) {
            self.wrong_refusals += 1;
        }
        ensure!(
            self.wrong_refusals < MAX_FUTILE_ROUNDS,
            "cannot write {path}: the store refuses the object's own ETag in If-Match (412), with quotes and without"
        );
        let is_unquoted = self.wrong_refusals % 2 == 1;
        let spelled = e_tag.as_deref().map(|e_tag| if is_unquoted { e_tag.trim_matches('"') } else { e_tag }.into());
        self.last = e_tag;
        Ok(PutMode::Update(UpdateVersion { e_tag: spelled, version: None }))
    }

    fn refuse_last(&mut self) {
        self.refused = self.last.take();
    }
}

/// Tries again after a failure of the network or the server. A definite answer, such as a refusal, stands.
async fn with_retries<T, F: Future<Output = Result<T, Error>>>(
    bytes: u64,
    attempt: impl Fn() -> F,
) -> Result<T, Error> {
    let limited = || within_limit(bytes, attempt());
    let mut other_failures = 0;
    let may_pass = |error: &Error| match status(error) {
        Some(NOT_IMPLEMENTED) => false,
        Some(TOO_MANY_REQUESTS | 500..) => true,
        _ => {
            other_failures += 1;
            matches!(error, Error::Generic { .. }) && other_failures < MAX_OTHER_FAILURES
        }
    };
    limited.retry(PAUSES).when(may_pass).await
}

async fn within_limit<T>(bytes: u64, request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let limit = BASE_TIMEOUT + Duration::from_secs(bytes / SLOWEST_BYTES_PER_S);
    let late = |_| Err(Error::Generic { store: "S3", source: format!("no answer within {limit:?}").into() });
    timeout(limit, request).await.unwrap_or_else(late)
}

/// The HTTP status of the store's answer. The client keeps private the type that holds it.
fn status(error: &Error) -> Option<u16> {
    cause(error).split_once("status code: ")?.1.get(..3)?.parse().ok()
}

fn absent_or_forbidden(path: &Path, error: &Error) -> anyhow::Error {
    anyhow!(
        "cannot read {path}: {}; either it is absent and the keys lack s3:ListBucket, or it is forbidden: \
         check the keys, the region and s3:GetObject",
        cause(error)
    )
}

fn explain(verb: &str, path: &Path, error: &Error) -> anyhow::Error {
    let hint = match error {
        Error::PermissionDenied { .. } => "; check the keys, the region and s3:PutObject",
        Error::Unauthenticated { .. } => "; check the keys and the region",
        Error::NotFound { .. } => "; check that the bucket exists",
        _ => "",
    };
    anyhow!("cannot {verb} {path}: {}{hint}", cause(error))
}

/// The client's errors repeat each other down the chain, and only the last has the cause.
fn cause(error: &Error) -> String {
    let cause = anyhow::Chain::new(error).last().map(ToString::to_string).unwrap_or_default();
    let cause: String = cause.replace(char::is_control, " ").chars().take(300).collect();
    cause.trim().into()
}
