//! Released manifests, downloaded once.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use brixbench_scenario::manifest::Manifest;
use brixbench_store::files::{self, MIB};
use brixbench_store::redact;
use reqwest::StatusCode;

use super::MAX_YAML_BYTES;

const SILENCE: Duration = Duration::from_secs(60);

/// Brings `releases/version/name` to `folder/version/name`, unless it is there. Only a whole and valid manifest
/// reaches the folder.
pub async fn manifest(releases: &str, version: &str, name: &str, folder: &Path) -> Result<PathBuf> {
    let path = folder.join(version).join(name);
    if !path.exists() {
        let url = format!("{releases}/{version}/{name}");
        let checked = async {
            let text = get(&url, version).await?;
            ensure!(!Manifest::parse(Path::new(name), &text)?.objects.is_empty(), "it holds no object");
            Ok(text)
        };
        files::write(&path, checked.await.with_context(|| format!("cannot download {}", redact::text(&url)))?)?;
    }
    Ok(path)
}

async fn get(url: &str, version: &str) -> Result<String> {
    let client = reqwest::Client::builder().connect_timeout(SILENCE).read_timeout(SILENCE).build()?;
    let mut response = client.get(url).send().await.map_err(reqwest::Error::without_url)?;
    match response.status() {
        StatusCode::OK => {}
        StatusCode::NOT_FOUND => bail!("there is no such file (404); is {version} a release?"),
        status => bail!("the server answered {status}"),
    }
    let mut body = Vec::new();
    loop {
        let chunk = response.chunk().await.map_err(reqwest::Error::without_url);
        let Some(chunk) = chunk.with_context(|| format!("the download was cut after {} bytes", body.len()))? else {
            return Ok(String::from_utf8(body)?);
        };
        body.extend_from_slice(&chunk);
        ensure!(body.len() as u64 <= MAX_YAML_BYTES, "it is larger than {} MiB", MAX_YAML_BYTES / MIB);
    }
}
