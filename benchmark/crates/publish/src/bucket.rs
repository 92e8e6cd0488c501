//! Reads and writes that are tried again, and updates that do not overwrite someone else's.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use backon::Retryable;
use brixbench_store::files::MIB;
use bytes::Bytes;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use tokio::time::{sleep, timeout};

const PAUSES_BETWEEN_TRIES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
const BASE_TIMEOUT: Duration = Duration::from_secs(30);
/// Adds to the time limit of a large upload.
const SLOWEST_BYTES_PER_S: u64 = 128 << 10;
const MAX_DOWNLOAD_BYTES: u64 = 256 * MIB;
const MAX_UPDATE_ROUNDS: u64 = 50;

pub struct Bucket<'a> {
    store: &'a dyn ObjectStore,
    /// Writes sent so far, repeated ones included.
    pub attempts: Cell<usize>,
}

impl<'a> Bucket<'a> {
    pub fn new(store: &'a dyn ObjectStore) -> Self {
        Self { store, attempts: Cell::new(0) }
    }

    pub async fn get(&self, path: &Path) -> Result<Option<(Bytes, UpdateVersion)>> {
        let object = match with_retries(0, || self.store.get(path)).await {
            Err(Error::NotFound { .. }) => return Ok(None),
            found => found.map_err(|error| explain("read", path, &error))?,
        };
        let (size, version) = (object.meta.size, UpdateVersion { e_tag: object.meta.e_tag.clone(), version: None });
        ensure!(size <= MAX_DOWNLOAD_BYTES, "{path} is over the limit of {} MiB", MAX_DOWNLOAD_BYTES / MIB);
        let bytes = within_limit(size, object.bytes()).await.map_err(|error| explain("read", path, &error))?;
        Ok(Some((bytes, version)))
    }

    pub async fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.write(path, bytes, PutMode::Overwrite).await.map_err(|error| explain("write", path, &error))
    }

    /// Replaces a shared object by `change` of it, where an absent one is empty, and returns what it then holds.
    ///
    /// The write is conditional on what was read. It ends only when a read shows that nothing is left to change, which
    /// also settles a write whose reply was lost. So `change` must leave its own result as it is.
    pub async fn update(&self, path: &Path, change: impl Fn(&[u8]) -> Result<Vec<u8>>) -> Result<Bytes> {
        for round in 1..=MAX_UPDATE_ROUNDS {
            let (current, mode) = match self.get(path).await? {
                Some((bytes, version)) => (bytes, PutMode::Update(version)),
                None => (Bytes::new(), PutMode::Create),
            };
            let changed = change(&current)?;
            if changed == current {
                return Ok(current);
            }
            match self.write(path, changed.into(), mode).await {
                Err(Error::Precondition { .. } | Error::AlreadyExists { .. }) => {
                    sleep(Duration::from_millis(rand::random_range(0..50 * round))).await;
                }
                written => written.map_err(|error| explain("write", path, &error))?,
            }
        }
        bail!("cannot update {path}: others kept changing it")
    }

    async fn write(&self, path: &Path, bytes: Bytes, mode: PutMode) -> Result<(), Error> {
        let attempt = || {
            self.attempts.set(self.attempts.get() + 1);
            self.store.put_opts(path, bytes.clone().into(), mode.clone().into())
        };
        with_retries(bytes.len() as u64, attempt).await.map(drop)
    }
}

/// Tries again after a failure of the network or the server. A definite answer, such as a refusal, stands.
async fn with_retries<T, F: Future<Output = Result<T, Error>>>(
    bytes: u64,
    attempt: impl Fn() -> F,
) -> Result<T, Error> {
    let limited = || within_limit(bytes, attempt());
    limited.retry(PAUSES_BETWEEN_TRIES.into_iter()).when(|error| matches!(error, Error::Generic { .. })).await
}

async fn within_limit<T>(bytes: u64, request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let limit = BASE_TIMEOUT + Duration::from_secs(bytes / SLOWEST_BYTES_PER_S);
    let late = |_| Err(Error::Generic { store: "S3", source: format!("no answer within {limit:?}").into() });
    timeout(limit, request).await.unwrap_or_else(late)
}

/// The client's errors repeat each other down the chain, and only the last has the cause.
fn explain(verb: &str, path: &Path, error: &Error) -> anyhow::Error {
    let cause = anyhow::Chain::new(error).last().map(ToString::to_string).unwrap_or_default();
    let hint = match error {
        Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => "; check the keys and the region",
        Error::NotFound { .. } => "; check that the bucket exists",
        _ => "",
    };
    let cause: String = cause.replace(char::is_control, " ").chars().take(300).collect();
    anyhow!("cannot {verb} {path}: {}{hint}", cause.trim())
}
