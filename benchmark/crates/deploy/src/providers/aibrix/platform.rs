//! The processor that a gateway is built for.

use std::collections::BTreeSet;

use anyhow::Result;

use super::layout::{gateway, pods_of};
use crate::Site;
use crate::cluster::{Meta, Node, pod};

pub const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";

pub struct Platform {
    /// As Go and image registries name it, such as `arm64`.
    pub architecture: String,
    /// The cluster has nodes of another kind too, which the gateway must be kept off.
    pub is_one_of_several: bool,
}

/// That of the node which the gateway runs on now, or else of any node.
pub async fn of_nodes(site: &Site) -> Result<Platform> {
    let nodes = site.cluster.search::<Node>(|_| true).await?.unwrap_or_default();
    let architecture = |name: &str| nodes.iter().find(|node| node.name() == name)?.label(ARCHITECTURE_LABEL);
    let all: BTreeSet<_> = nodes.iter().filter_map(|node| node.label(ARCHITECTURE_LABEL)).collect();
    let installed = site.cluster.get(&gateway()).await?;
    let pods = site.cluster.pods(installed.as_ref().map(pods_of).as_slice()).await?;
    let current = pods.iter().find_map(|pod| architecture(pod::node(pod)?));
    let architecture = current.or(all.first().copied()).unwrap_or_else(|| {
        site.cluster.warn("this user may not list the nodes, so the gateway is built for amd64");
        "amd64"
    });
    Ok(Platform { architecture: architecture.into(), is_one_of_several: all.len() > 1 })
}
