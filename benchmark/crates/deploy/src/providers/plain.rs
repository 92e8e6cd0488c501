//! `provider: null`: the manifest and nothing else.

use anyhow::Result;
use async_trait::async_trait;
use brixbench_scenario::ServicePort;

use super::{Build, Provider};
use crate::Site;
use crate::cluster::Crashes;

#[async_trait(?Send)]
impl Provider for ServicePort {
    async fn prepare<'a>(&'a self, site: &'a Site) -> Result<Build<'a>> {
        Ok(Box::pin(async {
            site.apply_engine().await?;
            site.await_engine(async { Ok(()) }).await?;
            if site.stack.manifest.of_kind("Service").any(|service| service.name == self.name) {
                return site.cluster.route_to(self).await;
            }
            let route = site.cluster.route_within(self, site.cluster.settings.ready_timeout);
            site.cluster.watching(&site.serving_pods(), Crashes::Fail, route).await
        }))
    }
}
