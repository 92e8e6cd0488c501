//! Running a program in a container.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::api::AttachParams;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::{Cluster, Meta, Pod, api_error};

const BUFFER: usize = 256 << 10;
/// A connection that is silent for this long is taken as dropped.
const SILENCE: Duration = Duration::from_secs(120);

/// The program ran and failed, or was refused, so another try is no use.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(String);

impl Cluster {
    /// The program must know how much input to read, since older API servers cannot pass on its end.
    pub(crate) async fn exec(
        &self,
        pod: &Pod,
        container: &str,
        command: &[&str],
        input: &[u8],
        output: &mut (impl AsyncWrite + Unpin),
    ) -> Result<()> {
        let params = AttachParams::default().container(container).stdin(!input.is_empty());
        let params = params.max_stdin_buf_size(BUFFER).max_stdout_buf_size(BUFFER);
        let api = self.pod_api(pod.namespace());
        let mut process = match timeout(SILENCE, api.exec(pod.name(), command.to_vec(), &params)).await? {
            Err(kube::Error::Api(status)) if status.code == 403 => bail!(Refused("exec into pods is forbidden".into())),
            process => process.map_err(api_error)?,
        };
        let (mut stdin, status) = (process.stdin(), process.take_status().context("no status stream")?);
        let (mut stdout, mut stderr) = process.stdout().zip(process.stderr()).context("no output streams")?;
        let write = async {
            let Some(stdin) = &mut stdin else { return Ok(()) };
            for part in input.chunks(BUFFER) {
                timeout(SILENCE, stdin.write_all(part)).await??;
            }
            anyhow::Ok(())
        };
        let read = async {
            let mut buffer = vec![0; BUFFER];
            loop {
                match timeout(SILENCE, stdout.read(&mut buffer)).await?? {
                    0 => return anyhow::Ok(output.flush().await?),
                    count => output.write_all(&buffer[..count]).await?,
                }
            }
        };
        let mut errors = Vec::new();
        let finish = async { tokio::try_join!(read, async { Ok(stderr.read_to_end(&mut errors).await?) }) };
        // A program that fails early stops reading, and its own message says more than the broken pipe.
        let (_, finished) = tokio::join!(write, finish);
        finished?;
        let status = status.await.context("the connection was dropped")?;
        let said = format!("{} {}", String::from_utf8_lossy(&errors).trim(), status.message.unwrap_or_default());
        ensure!(status.status.as_deref() == Some("Success"), Refused(said.trim().into()));
        Ok(())
    }
}
