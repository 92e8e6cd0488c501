//! `provider: service`: a Service that already runs. Only the client is deployed.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use brixbench_model::Phase;
use brixbench_scenario::settings::Settings;
use brixbench_scenario::{Running, ServicePort, Stack};

use super::pod_monitors::Monitor;
use super::{Build, Provider};
use crate::Site;
use crate::cluster::{ObjectRef, Permissions, Pods, Service, ports};

#[async_trait(?Send)]
impl Provider for Running {
    fn check(&self, _: &Stack, _: &Settings, permissions: &mut Permissions) -> Result<()> {
        permissions.need_to_observe(&self.service.namespace);
        Ok(())
    }

    async fn prepare<'a>(&'a self, site: &'a Site) -> Result<Build<'a>> {
        let engines = engines(site, self).await?;
        site.engine_selection.get_or_init(|| engines);
        Ok(Box::pin(async {
            site.apply_engine().await?;
            site.cluster.ui.phase(Phase::Ready);
            site.cluster.route_to(&self.service).await
        }))
    }

    fn monitors(&self, _: &Stack) -> Vec<Monitor> {
        Vec::new()
    }
}

async fn engines(site: &Site, running: &Running) -> Result<Vec<Pods>> {
    let ServicePort { namespace, name, port, .. } = &running.service;
    let target = ObjectRef::of::<Service>(namespace, name);
    let service: Service = site.cluster.get_existing(&target).await?;
    let offered: Vec<_> = ports(&service).iter().map(|entry| entry.port).collect();
    ensure!(offered.is_empty() || offered.contains(&i32::from(*port)), "{target} has no port {port}, only {offered:?}");
    site.keep_yaml("resource-yaml/service.yaml", target.clone());

    let selector = service.spec.as_ref().and_then(|spec| spec.selector.as_ref());
    let selected = selector.map(|labels| Pods::matching(namespace, Some(labels)));
    let Some(labels) = &running.pods else { return Ok(Vec::from_iter(selected)) };
    let engines = vec![Pods::labelled(namespace, labels)];
    ensure!(
        !site.cluster.pods(&engines).await?.is_empty(),
        "no pod in {namespace} has the labels `{labels}` of `engine.pods`"
    );
    selected.into_iter().for_each(|router| site.include("gateway", router));
    Ok(engines)
}
