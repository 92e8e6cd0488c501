//! Published runs, brought back to be compared. Each needs a rustls provider installed.

use std::path::Path;

use anyhow::{Context, Result};
use brixbench_store::files;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use serde::Deserialize;

use crate::bucket::Bucket;
use crate::endpoint::Endpoint;
use crate::layout::{INDEX, SUMMARY_FOLDER};

/// Of a store's latest runs, this many make a history.
const MAX_HISTORY: usize = 1000;
const RUNS_AT_ONCE: usize = 16;

/// A line of the index.
#[derive(Deserialize)]
struct Listed {
    run_id: String,
    scenario: String,
}

pub(crate) fn without_scheme(uri: &str) -> Option<&str> {
    uri.strip_prefix("tos://").or_else(|| uri.strip_prefix("s3://")).map(|rest| rest.trim_end_matches('/'))
}

/// Whether it is the address of a store, or of something in one.
pub fn is_published(argument: &str) -> bool {
    without_scheme(argument).is_some()
}

pub fn is_published_run(argument: &str) -> bool {
    without_scheme(argument).is_some_and(|rest| rest.rsplit('/').nth(1) == Some("runs"))
}

/// Makes `folder` a run with the metadata and summary of the one at `uri`.
pub async fn fetch(uri: &str, endpoint: &Endpoint, folder: &Path) -> Result<()> {
    let place = without_scheme(uri).and_then(|rest| rest.split_once('/'));
    let (bucket, run) = place.with_context(|| format!("{uri} is not of the form tos://BUCKET/PREFIX/runs/RUN"))?;
    match copy_run(&Bucket::new(&endpoint.open(bucket)?), run, folder).await? {
        Some(missing) => anyhow::bail!("{uri} is not a published run: it has no {missing}"),
        None => Ok(()),
    }
}

/// Fills `folder` with the latest runs of the store at `uri`, or of one scenario in it. A new store has none.
pub async fn fetch_history(uri: &str, scenario: Option<&str>, endpoint: &Endpoint, folder: &Path) -> Result<()> {
    let place = without_scheme(uri).and_then(|rest| rest.split_once('/'));
    let (bucket, prefix) = place.with_context(|| format!("{uri} is not of the form s3://BUCKET/PREFIX"))?;
    let store = endpoint.open(bucket)?;
    let bucket = Bucket::new(&store);
    let index = bucket.get(&Key::parse(format!("{prefix}/{INDEX}"))?).await?.unwrap_or_default();
    let listed = index.rsplit(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Listed>(line).ok());
    // An id becomes the name of a folder.
    let is_plain = |id: &str| !id.is_empty() && !id.starts_with('.') && !id.contains('/');
    let wanted = listed.filter(|run| is_plain(&run.run_id) && scenario.is_none_or(|name| name == run.scenario));
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    // One whose upload was cut short lacks a file, and so is not taken for a run.
    let copy = async |Listed { run_id, .. }| {
        copy_run(&bucket, &format!("{prefix}/runs/{run_id}"), &folder.join(&run_id)).await.map(drop)
    };
    stream::iter(wanted.take(MAX_HISTORY)).map(copy).buffer_unordered(RUNS_AT_ONCE).try_collect().await
}

/// Gives the name of a file that the store lacks.
async fn copy_run(bucket: &Bucket<'_>, run: &str, folder: &Path) -> Result<Option<String>> {
    for (subfolder, name) in [("", files::METADATA), (SUMMARY_FOLDER, files::SUMMARY_JSON)] {
        match bucket.get(&Key::parse(format!("{run}/{subfolder}{name}"))?).await? {
            Some(bytes) => files::write(&folder.join(name), bytes)?,
            None => return Ok(Some(format!("{subfolder}{name}"))),
        }
    }
    Ok(None)
}
