//! The address that the load goes to.

use std::time::Duration;

use anyhow::Result;
use brixbench_scenario::ServicePort;
use k8s_openapi::api::core::v1::ServicePort as Port;
use k8s_openapi::api::discovery::v1::EndpointSlice;

use super::{Check, Cluster, Meta, ObjectRef, Pod, Service, pod};
use crate::http::Connection;

pub struct Route {
    /// As a pod reaches it.
    pub url: String,
    /// To a pod behind it, for the harness's own requests. `None` leaves the check to the client.
    pub(crate) tunnel: Option<Connection>,
}

impl Cluster {
    /// Waits until a Service has a ready endpoint. The pods are ready by now, so only a wrong name, selector or port
    /// takes long.
    pub(crate) async fn route_to(&self, service: &ServicePort) -> Result<Route> {
        self.route_within(service, self.settings.ready_timeout.min(Duration::from_secs(60))).await
    }

    /// A controller may make the Service only once the model is loaded, as KubeRay does, which needs a longer `limit`.
    pub async fn route_within(&self, service: &ServicePort, limit: Duration) -> Result<Route> {
        let ServicePort { namespace, name, port, has_tls } = service;
        let target = ObjectRef::of::<Service>(namespace, name);
        let exists = |found: Option<&Service>| Ok(Check::ready_with(found.cloned(), "it does not exist"));
        let found = self.wait_for(&target, limit, exists).await?;
        let spec = found.spec.unwrap_or_default();
        let scheme = if *has_tls { "https" } else { "http" };
        // A certificate is made out to the Service's name.
        let host = match spec.cluster_ip.as_deref().filter(|ip| !matches!(*ip, "" | "None") && !has_tls) {
            Some(ip) if ip.contains(':') => format!("[{ip}]"),
            Some(ip) => ip.into(),
            None => format!("{name}.{namespace}.svc"),
        };
        if spec.selector.is_none() {
            return Ok(Route { url: format!("{scheme}://{host}:{port}"), tunnel: None });
        }
        let entries = spec.ports.iter().flatten().filter(|entry| entry.port == i32::from(*port));
        let port_name = entries.filter_map(|entry| entry.name.as_deref()).next().unwrap_or_default();
        let slices = ObjectRef::of::<EndpointSlice>(namespace, name);
        let labels = format!("kubernetes.io/service-name={name}");

        let ready = |slices: &[EndpointSlice]| {
            let found = slices.iter().find_map(|slice| ready_pod(slice, port_name));
            Ok(Check::ready_with(found, format!("no ready pod matches the selector and port of {target}")))
        };
        let (pod, pod_port) = self.wait_for_all(&slices, &labels, limit, ready).await?;
        // Nothing maps the ports of a headless Service.
        let port = if spec.cluster_ip.as_deref() == Some("None") { pod_port } else { *port };
        let found = self.get::<Pod>(&ObjectRef::of::<Pod>(namespace, &pod)).await?;
        let is_reachable = !has_tls && !found.is_some_and(|pod| pod::listens_on_its_own_address(&pod));
        let tunnel = is_reachable.then(|| self.tunnel(namespace, &pod, pod_port));
        Ok(Route { url: format!("{scheme}://{host}:{port}"), tunnel })
    }

    /// To a pod's port, through the API server.
    pub(crate) fn tunnel(&self, namespace: &str, pod: &str, port: u16) -> Connection {
        Connection::to_pod(self.pod_api(namespace), pod, port)
    }
}

pub fn ports(service: &Service) -> &[Port] {
    service.spec.as_ref().and_then(|spec| spec.ports.as_deref()).unwrap_or_default()
}

pub type PortTest = fn(&Port) -> bool;

/// A Service's port that passes the earliest of the tests, or else its only port.
pub fn port_of(service: &Service, tests: &[PortTest]) -> Option<ServicePort> {
    let ports = ports(service);
    let preferred = tests.iter().find_map(|test| ports.iter().find(|port| test(port)));
    let port = preferred.or(ports.first().filter(|_| ports.len() == 1))?.port.try_into().ok()?;
    Some(ServicePort { namespace: service.namespace().into(), name: service.name().into(), port, has_tls: false })
}

fn ready_pod(slice: &EndpointSlice, port_name: &str) -> Option<(String, u16)> {
    let port = slice.ports.iter().flatten().find(|port| port.name.as_deref().unwrap_or_default() == port_name)?;
    let mut endpoints = slice.endpoints.iter();
    let ready = endpoints.find(|endpoint| endpoint.conditions.as_ref().is_some_and(|is| is.ready == Some(true)))?;
    Some((ready.target_ref.as_ref()?.name.clone()?, port.port?.try_into().ok()?))
}
