//! Finding the GPU exporters, and the engines' GPUs on their pages.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use brixbench_model::{GpuReading, GpuSample, parse_gpu_page};
use futures::future::join_all;

use super::{HOLDS_A_MODEL_MIB, Observation, TIMEOUT};
use crate::cluster::{Cluster, Meta, Pod, Pods, asks_for_gpus, pod};
use crate::http::{Connection, Request};

/// Their charts and operators label them in many ways, so they are known by their images. Each has its usual port.
const EXPORTERS: [(&str, u16); 2] = [("dcgm-exporter", 9400), ("device-metrics-exporter", 5000)];

pub struct GpuExporter {
    connection: Connection,
    path: &'static str,
    /// These are the namespaces and names of the engines' pods. It is empty for engines that are not on a cluster.
    engines: BTreeSet<(String, String)>,
}

impl GpuExporter {
    pub fn new(connection: Connection, path: &'static str, engines: &[Pod]) -> Self {
        let engines = engines.iter().map(|pod| (pod.namespace().into(), pod.name().into())).collect();
        Self { connection, path, engines }
    }

    /// Finds the exporters' pods on the engines' nodes. Their Service would answer for any one node.
    pub async fn on_nodes_of(engines: &[Pod], cluster: &Cluster) -> Vec<Self> {
        let nodes: BTreeSet<_> = engines.iter().filter(|pod| asks_for_gpus(pod)).filter_map(pod::node).collect();
        let on_node = async |node: &str| {
            let running =
                Pods { fields: format!("spec.nodeName={node},status.phase=Running"), ..Pods::labelled("", "") };
            // A user with the rights of one namespace gets no telemetry.
            cluster.pods(&[running]).await.unwrap_or_default()
        };
        let exporter = |pod: &Pod| {
            let connection = cluster.tunnel(pod.namespace(), pod.name(), exporter_port(pod)?);
            Some(Self::new(connection, "/metrics", engines))
        };
        join_all(nodes.into_iter().map(&on_node)).await.iter().flatten().filter_map(exporter).collect()
    }

    pub(super) async fn read(&mut self) -> Result<Vec<Observation>> {
        let (status, body) = self.connection.send(&Request::get(self.path), TIMEOUT).await?;
        ensure!(status.is_success(), "it gives {status}");
        let page = parse_gpu_page(&String::from_utf8_lossy(&body));
        ensure!(!page.is_empty(), "its page shows no GPU");
        let goes_by_pods = !self.engines.is_empty() && page.iter().any(|reading| !reading.pods.is_empty());
        Ok(page.into_iter().filter_map(|reading| self.observe(reading, goes_by_pods)).collect())
    }

    /// Without pods to go by, every GPU that holds a model counts.
    fn observe(&self, GpuReading { gpu, sample, pods }: GpuReading, goes_by_pods: bool) -> Option<Observation> {
        let (own, others): (Vec<_>, Vec<_>) = pods
            .into_iter()
            .partition(|pod| !goes_by_pods || self.engines.contains(&(pod.namespace.clone(), pod.name.clone())));
        let may_hold_a_model = !goes_by_pods && sample.memory_used_mib.is_none_or(|mib| mib >= HOLDS_A_MODEL_MIB);
        (may_hold_a_model || !own.is_empty()).then(|| Observation {
            gpu,
            engines: own.into_iter().map(|pod| pod.name).collect(),
            sample: GpuSample { other_users: goes_by_pods.then_some(others.len() as u32), ..sample },
        })
    }
}

fn exporter_port(pod: &Pod) -> Option<u16> {
    pod::containers(pod).iter().find_map(|container| {
        let (_, usual) =
            EXPORTERS.iter().find(|(name, _)| container.image.as_ref().is_some_and(|it| it.contains(name)))?;
        let declared = container.ports.iter().flatten().find_map(|port| u16::try_from(port.container_port).ok());
        Some(declared.unwrap_or(*usual))
    })
}
