//! A pod's logs. They pass through files, since one may be gigabytes.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use backon::Retryable;
use brixbench_store::{files, logs};
use futures::{AsyncBufReadExt, AsyncReadExt};
use kube::api::LogParams;
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use super::{Cluster, Meta, Pod, pod};
use crate::errors::all_ok;
use crate::retry::{RETRY_PAUSE, tries};

/// A node that is gone answers with errors that look like an outage, or not at all.
const SILENCE: Duration = Duration::from_secs(60);
const TAIL_LINES: i64 = 100;
const TAIL_BYTES: i64 = 4 << 20;

impl Cluster {
    /// The end of one container's log.
    pub(crate) async fn log_tail(&self, pod: &Pod, container: &str, previous: bool) -> Result<Vec<u8>> {
        let api = self.pod_api(pod.namespace());
        let params =
            LogParams { tail_lines: Some(TAIL_LINES), limit_bytes: Some(TAIL_BYTES), ..params(container, previous) };
        // As bytes, since a log need not be UTF-8.
        let read = || async {
            let (mut stream, mut log) = (Box::pin(api.log_stream(pod.name(), &params).await?), Vec::new());
            stream.read_to_end(&mut log).await.map_err(kube::Error::ReadEvents)?;
            Ok(log)
        };
        timeout(SILENCE, self.request(read)).await?
    }

    /// Every container's log, and before it that of its last run, under headings where there are several. It is redacted.
    pub(crate) async fn whole_log(&self, pod: &Pod) -> Result<File> {
        let mut parts = Vec::new();
        for container in pod::statuses(pod) {
            let name = &container.name;
            // The node keeps an earlier run's log only for a while.
            if pod::previous_exit(container).is_some()
                && let Ok(log) = self.download_log(pod, name, true).await
            {
                parts.push((format!("{name}, previous run"), log));
            }
            if pod::is_running(container) || pod::exit(container).is_some() {
                parts.push((name.into(), self.download_log(pod, name, false).await?));
            }
        }
        parts.retain(|(_, log)| log.metadata().is_ok_and(|file| file.len() > 0));
        let mut whole = self.scratch_file()?;
        if let [(_, only)] = &parts[..] {
            logs::copy(only, &mut whole)?;
        } else {
            for (heading, log) in parts {
                writeln!(whole, "==> {heading} <==")?;
                logs::copy(log, &mut whole)?;
                writeln!(whole)?;
            }
        }
        whole.rewind()?;
        Ok(whole)
    }

    pub(crate) async fn save_logs(&self, pods: &[Pod], folder: &Path) -> Result<()> {
        // One by one, since redacting one log would look like silence to the download of another.
        let mut results = Vec::new();
        for pod in pods {
            let path = folder.join(format!("{}.log", files::slug(pod.name())));
            let log = self.whole_log(pod).await.with_context(|| format!("no log of pod {}", pod.name()));
            results
                .push(log.and_then(|mut log| files::write_with(&path, |out| std::io::copy(&mut log, out).map(drop))));
        }
        all_ok(results)
    }

    /// Copies a container's log as it is written, since it goes with its pod.
    pub(crate) fn follow_log(&self, pod: &Pod, container: &str) -> Result<FollowedLog> {
        let (api, name) = (self.pod_api(pod.namespace()), pod.name().to_owned());
        let params = LogParams { follow: true, ..params(container, false) };
        let file = Arc::new(Mutex::new(self.scratch_file()?));
        let copy = file.clone();
        let follow = async move {
            loop {
                // A stream that breaks is read again from its start, over the copy.
                if let Ok(stream) = api.log_stream(&name, &params).await {
                    let (mut stream, mut offset) = (Box::pin(stream), 0);
                    while let Ok(part @ [_, ..]) = stream.fill_buf().await {
                        let length = part.len();
                        let _ = copy.lock().write_all_at(part, offset);
                        offset += length as u64;
                        stream.consume_unpin(length);
                    }
                }
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        };
        Ok(FollowedLog { file, task: tokio::spawn(follow).abort_handle() })
    }

    async fn download_log(&self, pod: &Pod, container: &str, previous: bool) -> Result<File> {
        let (api, params) = (self.pod_api(pod.namespace()), params(container, previous));
        let download = || async {
            let stream = timeout(SILENCE, self.request(|| api.log_stream(pod.name(), &params))).await??;
            let (mut stream, mut file) = (Box::pin(stream), self.scratch_file()?);
            loop {
                let part = timeout(SILENCE, stream.fill_buf()).await??;
                let length = part.len();
                if length == 0 {
                    file.rewind()?;
                    return anyhow::Ok(file);
                }
                file.write_all(part)?;
                stream.consume_unpin(length);
            }
        };
        download.retry(tries(3, RETRY_PAUSE)).when(anyhow::Error::is::<std::io::Error>).await
    }

    /// It has no name, so even a kill leaves no unredacted log behind. The system's own folder may be memory.
    fn scratch_file(&self) -> Result<File> {
        let cache = self.settings.cache_dir();
        let in_cache = std::fs::create_dir_all(&cache).and_then(|()| tempfile::tempfile_in(&cache));
        in_cache.or_else(|_| tempfile::tempfile()).context("cannot create a temporary file")
    }
}

fn params(container: &str, previous: bool) -> LogParams {
    LogParams { container: Some(container.into()), previous, ..Default::default() }
}

pub struct FollowedLog {
    file: Arc<Mutex<File>>,
    task: AbortHandle,
}

impl FollowedLog {
    pub fn stop(&self) {
        self.task.abort();
    }

    /// It is redacted.
    pub fn copy(&self, out: &mut impl Write) -> std::io::Result<()> {
        let mut file = self.file.lock();
        file.rewind()?;
        logs::copy(&*file, out)
    }
}

impl Drop for FollowedLog {
    fn drop(&mut self) {
        self.stop();
    }
}
