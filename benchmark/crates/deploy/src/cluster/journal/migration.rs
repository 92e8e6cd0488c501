//! Brings the steps of a journal of version 1 into the current form.

use anyhow::Result;
use serde_json::{Value, json};

use crate::cluster::change::Change;
use crate::cluster::{Cluster, decode, items};

/// In version 1, a step that restores an object holds the whole earlier object, and at first held no `change`.
pub async fn from_version_1(cluster: &Cluster, step: &mut Value) -> Result<()> {
    let Some(restore) = step.get_mut("restore").filter(|restore| restore["saved"]["metadata"].is_object()) else {
        return Ok(());
    };
    let mut saved = restore["saved"].take();
    restore["uid"] = saved["metadata"]["uid"].as_str().unwrap_or_default().into();
    if restore["change"].is_null() {
        // All that differs by now counts as the change. What others have set is later told by its field managers.
        let current = cluster.get_json(&decode(&restore["target"])?).await?.unwrap_or_else(|| saved.clone());
        let managers = items(&current["metadata"]["managedFields"]).iter();
        saved["metadata"]["managedFields"] = managers.filter(|it| it["operation"] == "Apply").cloned().collect();
        restore["change"] = json!(Change::between(&saved, &current));
    }
    Ok(())
}
