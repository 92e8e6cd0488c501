//! A published run, brought back to be compared.

use std::path::Path;

use anyhow::{Context, Result};
use brixbench_store::files;

use crate::bucket::Bucket;
use crate::endpoint::Endpoint;
use crate::layout::SUMMARY_FOLDER;

fn without_scheme(uri: &str) -> Option<&str> {
    uri.strip_prefix("tos://").or_else(|| uri.strip_prefix("s3://"))
}

pub fn is_published_run(argument: &str) -> bool {
    without_scheme(argument).is_some()
}

/// Makes `folder` a run with the metadata and summary of the one at `uri`. Needs a rustls provider installed.
pub async fn fetch(uri: &str, endpoint: &Endpoint, folder: &Path) -> Result<()> {
    let place = without_scheme(uri).and_then(|rest| rest.trim_end_matches('/').split_once('/'));
    let (bucket, run) = place.with_context(|| format!("{uri} is not of the form tos://BUCKET/PREFIX/runs/RUN"))?;
    let store = endpoint.open(bucket)?;
    for (subfolder, name) in [("", files::METADATA), (SUMMARY_FOLDER, files::SUMMARY_JSON)] {
        let object =
            Bucket::new(&store).get(&object_store::path::Path::parse(format!("{run}/{subfolder}{name}"))?).await?;
        let bytes = object.with_context(|| format!("{uri} is not a published run: it has no {subfolder}{name}"))?;
        files::write(&folder.join(name), bytes)?;
    }
    Ok(())
}
