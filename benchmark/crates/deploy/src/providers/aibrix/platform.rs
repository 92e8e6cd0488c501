//! The processor that a gateway is built for.

use std::collections::BTreeSet;

use anyhow::Result;
use brixbench_model::finding::Warning;

use super::gateway;
use crate::Site;
use crate::cluster::pod_watch::name_of;

pub const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";

pub struct Platform {
    /// As Go and image registries name it, such as `arm64`.
    pub architecture: String,
    /// The cluster has nodes of another kind too, which the gateway must be kept off.
    pub is_one_of_several: bool,
}

/// That of the node which the gateway runs on now, or else of any node.
pub async fn of_nodes(site: &Site) -> Result<Platform> {
    let nodes = site.cluster.search("v1", "Node", |_| true).await?.unwrap_or_default();
    let architecture = |name: &str| {
        let node = nodes.iter().find(|node| name_of(node) == name)?;
        node["metadata"]["labels"][ARCHITECTURE_LABEL].as_str()
    };
    let all: BTreeSet<_> = nodes.iter().filter_map(|node| architecture(name_of(node))).collect();
    let pods = match site.cluster.get(&gateway::deployment()).await? {
        Some(found) => site.cluster.pods(&[gateway::pods_of(&found)]).await?,
        None => Vec::new(),
    };
    let current = pods.iter().find_map(|pod| architecture(pod["spec"]["nodeName"].as_str()?));
    let architecture = current.or(all.first().copied()).unwrap_or_else(|| {
        site.cluster
            .ui
            .warn(Warning::Deployment("this user may not list the nodes, so the gateway is built for amd64".into()));
        "amd64"
    });
    Ok(Platform { architecture: architecture.into(), is_one_of_several: all.len() > 1 })
}
