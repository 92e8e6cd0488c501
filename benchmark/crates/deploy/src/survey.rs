//! What a cluster offers and holds, for `brixbench doctor`.

use anyhow::Result;

use crate::cluster::{Cluster, Node, ObjectRef, gpu_count, to_json, true_condition};

impl Cluster {
    /// One line for each thing looked at. What this user may not see is said so, and is no error.
    pub async fn survey(&self) -> Vec<String> {
        let gateway = ObjectRef::new("apps/v1", "Deployment", "aibrix-system", "aibrix-gateway-plugins");
        let say = |exists| if exists { "installed" } else { "none; only `fullstack: false` needs one" }.into();
        let aibrix = self.exists(&gateway).await.map(say);
        let leftovers = self.leftovers().await.map(|names| match Vec::from_iter(names) {
            names if names.is_empty() => "none".into(),
            names => format!("{}; `brixbench clean` removes what no live run holds", names.join(", ")),
        });
        [("Nodes", self.nodes().await), ("AIBrix control plane", aibrix), ("Namespaces in use or left over", leftovers)]
            .map(|(what, found)| format!("{what}: {}", found.unwrap_or_else(|error| format!("unknown ({error:#})"))))
            .into()
    }

    async fn nodes(&self) -> Result<String> {
        let nodes = self.list::<Node>("", "").await?;
        let ready: Vec<_> = nodes.iter().filter(|node| true_condition(&to_json(node), "Ready").is_some()).collect();
        let gpus: u32 = ready.iter().filter_map(|node| node.status.as_ref()?.allocatable.as_ref()).map(gpu_count).sum();
        Ok(format!("{} of {} ready, with {gpus} GPUs", ready.len(), nodes.len()))
    }
}
