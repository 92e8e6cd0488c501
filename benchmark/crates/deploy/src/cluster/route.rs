//! The address that the load goes to.

use anyhow::{Result, bail};
use brixbench_scenario::ServicePort;
use serde_json::Value;

use super::Cluster;
use super::objects::ObjectRef;
use super::readiness::Check;
use crate::http::Connection;

pub struct Route {
    /// As a pod reaches it.
    pub url: String,
    /// To a pod behind it, for the harness's own requests. `None` leaves the check to the client.
    pub(crate) tunnel: Option<Connection>,
}

impl Cluster {
    /// Waits until a Service has a ready endpoint.
    pub(crate) async fn route_to(&self, service: &ServicePort) -> Result<Route> {
        let ServicePort { namespace, name, port } = service;
        let target = ObjectRef::new("v1", "Service", namespace, name);
        let Some(found) = self.get(&target).await? else { bail!("{target} does not exist") };
        let host = match found["spec"]["clusterIP"].as_str().filter(|ip| !matches!(*ip, "" | "None")) {
            Some(ip) if ip.contains(':') => format!("[{ip}]"),
            Some(ip) => ip.into(),
            None => format!("{name}.{namespace}.svc"),
        };
        if found["spec"]["selector"].is_null() {
            return Ok(Route { url: format!("http://{host}:{port}"), tunnel: None });
        }
        let ports = found["spec"]["ports"].as_array().into_iter().flatten();
        let port_name =
            ports.filter(|entry| entry["port"] == *port).find_map(|entry| entry["name"].as_str()).unwrap_or_default();
        let slices = ObjectRef::new("discovery.k8s.io/v1", "EndpointSlice", namespace, name);
        let labels = format!("kubernetes.io/service-name={name}");
        // The pods are ready by now, so only a wrong selector or port takes long.
        let limit = self.settings.ready_timeout.min(std::time::Duration::from_secs(60));
        let ready = |slices: &[Value]| {
            let found = slices.iter().find_map(|slice| ready_pod(slice, port_name));
            Ok(found.map_or(
                Check::Waiting(format!("no ready pod matches the selector and port of {target}")),
                Check::Ready,
            ))
        };
        let (pod, pod_port) = self.wait_for_all(&slices, &labels, limit, ready).await?;
        // Nothing maps the ports of a headless Service.
        let port = if found["spec"]["clusterIP"] == "None" { pod_port } else { *port };
        Ok(Route {
            url: format!("http://{host}:{port}"),
            tunnel: Some(Connection::to_pod(self, namespace, &pod, pod_port)),
        })
    }
}

fn ready_pod(slice: &Value, port_name: &str) -> Option<(String, u16)> {
    let port = slice["ports"].as_array()?.iter().find(|port| port["name"].as_str().unwrap_or_default() == port_name)?;
    let endpoint = slice["endpoints"].as_array()?.iter().find(|endpoint| endpoint["conditions"]["ready"] == true)?;
    Some((endpoint["targetRef"]["name"].as_str()?.into(), port["port"].as_u64()?.try_into().ok()?))
}
