//! `provider: null`: the manifest and nothing else.

use anyhow::Result;
use brixbench_scenario::ServicePort;

use crate::Site;
use crate::cluster::route::Route;

pub async fn deploy(site: &Site, service: &ServicePort) -> Result<Route> {
    site.apply_engine().await?;
    site.await_engine(async { Ok(()) }).await?;
    site.cluster.route_to(service).await
}
