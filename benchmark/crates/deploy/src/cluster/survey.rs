//! What a cluster offers and holds, for `brixbench doctor`.

use anyhow::Result;
use serde_json::Value;

use super::Cluster;
use super::objects::ObjectRef;
use super::readiness::condition;

impl Cluster {
    /// One line for each thing looked at. What this user may not see is said so, and is no error.
    pub async fn survey(&self) -> Vec<String> {
        let gateway =
            self.get(&ObjectRef::new("apps/v1", "Deployment", "aibrix-system", "aibrix-gateway-plugins")).await;
        let aibrix = gateway
            .map(|found| if found.is_some() { "installed" } else { "none; only `fullstack: false` needs one" }.into());
        let leftovers = self.leftovers().await.map(|names| match Vec::from_iter(names) {
            names if names.is_empty() => "none".into(),
            names => format!("{}; `brixbench clean` removes what no live run holds", names.join(", ")),
        });
        [("Nodes", self.nodes().await), ("AIBrix control plane", aibrix), ("Namespaces in use or left over", leftovers)]
            .map(|(what, found)| format!("{what}: {}", found.unwrap_or_else(|error| format!("unknown ({error:#})"))))
            .into()
    }

    async fn nodes(&self) -> Result<String> {
        let nodes = self.list("v1", "Node", "", "").await?;
        let ready: Vec<_> = nodes.iter().filter(|node| condition(node, "Ready").is_some()).collect();
        let gpus: u32 = ready.iter().map(|node| gpu_count(&node["status"]["allocatable"])).sum();
        Ok(format!("{} of {} ready, with {gpus} GPUs", ready.len(), nodes.len()))
    }
}

/// Of any vendor, in a map of resource quantities.
pub fn gpu_count(resources: &Value) -> u32 {
    let gpus = resources.as_object().into_iter().flatten().filter(|(name, _)| name.ends_with("/gpu"));
    gpus.filter_map(|(_, count)| count.as_str()?.parse::<u32>().ok()).sum()
}
