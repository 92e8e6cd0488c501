//! `provider: null`: the manifest and nothing else.

use anyhow::Result;
use async_trait::async_trait;
use brixbench_scenario::ServicePort;

use super::{Build, Provider};
use crate::Site;

#[async_trait(?Send)]
impl Provider for ServicePort {
    async fn prepare<'a>(&'a self, site: &'a Site) -> Result<Build<'a>> {
        Ok(Box::pin(async {
            site.apply_engine().await?;
            site.await_engine(async { Ok(()) }).await?;
            site.cluster.route_to(self).await
        }))
    }
}
