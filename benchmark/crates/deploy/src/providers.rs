//! The serving stacks. A provider only builds: the site's journal undoes whatever it did.

mod aibrix;
mod dynamo;
mod llmd;
mod plain;
mod pod_monitors;
mod shared;

use std::path::Path;

use anyhow::Result;
use brixbench_model::run::Phase;
use brixbench_scenario::settings::Settings;
use brixbench_scenario::{Provider, ServicePort, Stack};

pub use self::aibrix::{limit_warnings as aibrix_limit_warnings, storm_service_readiness};
use crate::cluster::permissions::Permissions;
use crate::cluster::route::Route;
use crate::{HeaderCounts, Site};

/// A provider with what it fetched or built for a case.
pub enum Prepared<'a> {
    Plain(&'a ServicePort),
    Aibrix(Box<aibrix::Prepared<'a>>),
    Dynamo(dynamo::Prepared<'a>),
    Llmd(llmd::Prepared<'a>),
}

/// Checks a case against the settings before any case runs, and adds the rights that it needs beyond the manifest's.
pub fn check(stack: &Stack, settings: &Settings, permissions: &mut Permissions) -> Result<()> {
    match &stack.provider {
        Provider::Plain(_) => Ok(()),
        Provider::Aibrix(case) => aibrix::check(case, settings, permissions),
        Provider::Dynamo(_) => dynamo::check(stack, permissions),
        Provider::Llmd(_) => llmd::registry_login().and(shared::check_release(stack, permissions)),
    }
}

/// The namespaces of a control plane that cases share. They are locked too, and restored before every case.
pub fn shared_namespaces(stack: &Stack) -> &'static [&'static str] {
    match stack.provider {
        Provider::Aibrix(_) => &[aibrix::SYSTEM, aibrix::ENVOY_SYSTEM],
        Provider::Plain(_) | Provider::Dynamo(_) | Provider::Llmd(_) => &[],
    }
}

/// Fetches and builds, before the cluster is touched.
pub async fn prepare(site: &Site) -> Result<Prepared<'_>> {
    if !matches!(site.stack.provider, Provider::Plain(_)) {
        site.cluster.ui.phase(Phase::Source);
    }
    Ok(match &site.stack.provider {
        Provider::Plain(service) => Prepared::Plain(service),
        Provider::Aibrix(case) => Prepared::Aibrix(Box::new(aibrix::prepare(site, case).await?)),
        Provider::Dynamo(case) => Prepared::Dynamo(dynamo::prepare(site, case).await?),
        Provider::Llmd(case) => Prepared::Llmd(llmd::prepare(site, case).await?),
    })
}

/// Looks at the cluster after the reset, before anything is created.
pub async fn preflight(site: &Site) -> Result<()> {
    match site.stack.provider {
        Provider::Aibrix(_) => aibrix::refuse_strangers(site).await,
        Provider::Plain(_) | Provider::Dynamo(_) | Provider::Llmd(_) => Ok(()),
    }
}

/// Builds the serving path and waits until it is ready. The case's namespace exists.
pub async fn deploy(site: &Site, prepared: Prepared<'_>) -> Result<Route> {
    let route = match prepared {
        Prepared::Plain(service) => plain::deploy(site, service).await?,
        Prepared::Aibrix(prepared) => aibrix::deploy(site, *prepared).await?,
        Prepared::Dynamo(prepared) => dynamo::deploy(site, prepared).await?,
        Prepared::Llmd(prepared) => llmd::deploy(site, prepared).await?,
    };
    pod_monitors::create(site).await?;
    Ok(route)
}

/// Before each load: whether a shared control plane still runs what the case set.
pub async fn verify(site: &Site) -> Result<()> {
    match site.stack.provider {
        Provider::Aibrix(ref case) => aibrix::verify_gateway(site, case).await,
        Provider::Plain(_) | Provider::Dynamo(_) | Provider::Llmd(_) => Ok(()),
    }
}

/// After each load: warns of the stack's own limits, and gives the reasons why the figures are not the case's.
pub async fn audit(site: &Site, headers: Option<&HeaderCounts>, failures: Option<&Path>) -> Result<Vec<String>> {
    match site.stack.provider {
        Provider::Aibrix(_) => aibrix::audit(site, headers, failures).await,
        Provider::Plain(_) | Provider::Dynamo(_) | Provider::Llmd(_) => Ok(Vec::new()),
    }
}
