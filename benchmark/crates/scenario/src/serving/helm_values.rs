//! Files of values for a Helm chart.

use std::path::{Path, PathBuf};

use anyhow::Result;
use brixbench_store::{files, redact};
use serde::Deserialize;
use serde_json::Value;

use crate::locate;
use crate::yaml::{self, Spot};

/// Checks the file now, since Helm reads it only once the cluster has been changed.
pub fn file(spot: &Spot) -> Result<PathBuf> {
    let path = locate::file(spot)?;
    yaml::File::read(&path)?.documents().for_each(|document| redact::learn(&document.to_json()));
    Ok(path)
}

/// The simulator's nearest algorithm to the router's plugins. The files must have passed [`file`], for its limits.
pub fn llmd_routing(files: &[PathBuf], disaggregated: bool) -> Result<&'static str> {
    let values = files.iter().map(|path| read(path)).collect::<Result<Value>>()?.to_string();
    Ok(if disaggregated {
        "pd"
    } else if values.contains("prefix-cache-scorer") || values.contains("prefix-cache-affinity-filter") {
        "prefix-cache"
    } else if values.contains("random-picker") {
        "random"
    } else {
        "least-request"
    })
}

/// What Helm would get from the file, since `serde_yaml` has its grammar. A file that has no such values stays text.
fn read(path: &Path) -> Result<Value> {
    let text = files::read_text(path, yaml::MAX_BYTES)?;
    // After an error the documents never end, so this must stop at the first.
    let documents: Result<Value, _> = serde_yaml::Deserializer::from_str(&text).map(Value::deserialize).collect();
    Ok(documents.unwrap_or(Value::String(text)))
}
