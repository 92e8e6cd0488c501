//! The serving stacks. A provider only builds: the site's journal undoes whatever it did.

mod plain;

use anyhow::{Result, bail};
use brixbench_scenario::settings::Settings;
use brixbench_scenario::{Provider, Stack};

use crate::Site;
use crate::cluster::permissions::Permissions;
use crate::cluster::route::Route;

/// What a provider fetched or built for a case.
pub struct Prepared;

/// Checks a case against the settings before any case runs, and adds the rights that it needs beyond the manifest's.
pub fn check(stack: &Stack, _settings: &Settings, _permissions: &mut Permissions) -> Result<()> {
    match stack.provider {
        Provider::Plain(_) => Ok(()),
        _ => bail!("this provider runs on the simulated target only"),
    }
}

/// The namespaces of a control plane that cases share. They are locked too, and restored before every case.
pub fn shared_namespaces(stack: &Stack) -> &'static [&'static str] {
    match stack.provider {
        Provider::Aibrix(_) => &["aibrix-system"],
        Provider::Plain(_) | Provider::Dynamo(_) | Provider::Llmd(_) => &[],
    }
}

/// Fetches and builds, before the cluster is touched.
pub async fn prepare(_site: &Site) -> Result<Prepared> {
    Ok(Prepared)
}

/// Looks at the cluster after the reset, before anything is created.
pub async fn preflight(_site: &Site) -> Result<()> {
    Ok(())
}

/// Builds the serving path and waits until it is ready. The case's namespace exists.
pub async fn deploy(site: &Site, _prepared: Prepared) -> Result<Route> {
    match &site.stack.provider {
        Provider::Plain(service) => plain::deploy(site, service).await,
        _ => bail!("this provider runs on the simulated target only"),
    }
}
