//! A serving path on Kubernetes.

use std::path::PathBuf;

use anyhow::Result;

use super::rendered::LastRead;
use super::variables::Variables;
use super::{aibrix, check_name, helm_values, objects, secrets};
use crate::format::{CaseKeys, ProviderName};
use crate::manifest::{self, Manifest};
use crate::matrix::Point;
use crate::plan::{Dynamo, Llmd, OWN_NAMESPACES, Provider, Running, ServicePort, Stack};
use crate::yaml::{Fill, Spot};

pub fn read(
    keys: &CaseKeys,
    spot: &Spot,
    point: &Point,
    last_read: &mut LastRead,
    variables: &mut Variables,
    warnings: &mut Vec<String>,
) -> Result<Stack> {
    let (engine, secrets, is_elastic) = (spot.key("engine"), secrets::read(&spot.key("secrets"))?, keys.elastic);
    let mut filled = |text: &Option<String>| text.as_ref().map(|text| variables.fill(text).trim().to_owned());
    let (named, service) = (filled(&keys.engine.namespace), filled(&keys.engine.service));
    let has_tls = service.as_ref().is_some_and(|text| text.starts_with("https://"));
    let service = service.map(|text| text.trim_start_matches("https://").trim_start_matches("http://").to_owned());
    named.iter().try_for_each(|name| check_name(&engine.key("namespace"), name))?;
    if keys.provider == Some(ProviderName::Service) {
        let running = Running {
            service: running_service(&engine.key("service"), service, has_tls)?,
            pods: filled(&keys.engine.pods),
        };
        let manifest = Manifest { path: PathBuf::new(), is_rendered: true, chart_input: None, objects: Vec::new() };
        let (namespace, topology) =
            (named.unwrap_or(running.service.namespace.clone()), manifest::topology(&manifest)?);
        return Ok(Stack { provider: Provider::Service(running), manifest, namespace, topology, is_elastic, secrets });
    }
    if keys.engine.r#type.is_none() {
        return Err(engine.error("the key `type` is missing"));
    }

    let [adhoc, dynamo, llmd] = OWN_NAMESPACES;
    let fixed = match keys.provider {
        Some(ProviderName::Dynamo) => Some(dynamo),
        Some(ProviderName::Llmd) => Some(llmd),
        _ => named.as_deref(),
    };
    let (source, manifest) =
        (objects::source(&engine)?, objects::read(&engine, fixed.unwrap_or(adhoc), variables, last_read)?);
    warnings.extend(objects::warnings(&manifest));
    let is_an_object = |name: &str| manifest.of_kind("Secret").any(|object| object.name == name);
    if let Some(twice) = secrets.iter().find(|secret| is_an_object(&secret.name)) {
        return Err(spot.key("secrets").key(&twice.name).error("the engine's objects hold a Secret of this name too"));
    }
    let mut topology = manifest::topology(&manifest).map_err(|error| source.error(error))?;
    let namespace = fixed.or(manifest.workload_namespace()).unwrap_or(adhoc).to_owned();

    let provider = match keys.provider {
        Some(ProviderName::Aibrix) => {
            let aibrix = aibrix::read(keys, spot, point, warnings)?;
            topology.routing = aibrix.gateway_env.get("ROUTING_ALGORITHM").cloned().flatten();
            Provider::Aibrix(aibrix)
        }
        Some(ProviderName::Dynamo) => {
            manifest.check_dynamo_graph(dynamo).map_err(|error| source.error(error))?;
            let values = spot.key("platform").key("valuesFile");
            let values = (!values.is_null()).then(|| helm_values::file(&values)).transpose()?;
            Provider::Dynamo(Dynamo { version: release(&spot.key("version"))?, values })
        }
        Some(ProviderName::Llmd) => {
            let values = spot.key("controlplane").items().iter().map(helm_values::file).collect::<Result<Vec<_>>>()?;
            if values.is_empty() {
                return Err(spot.key("controlplane").error("llm-d needs at least one file of router values"));
            }
            topology.routing = Some(helm_values::llmd_routing(&values, topology.is_disaggregated())?.into());
            Provider::Llmd(Llmd { version: release(&spot.key("version"))?, values })
        }
        _ => {
            let spot = if service.is_some() { engine.key("service") } else { source };
            let service = manifest.service(service.as_deref(), &namespace).map_err(|error| spot.error(error))?;
            Provider::Plain(ServicePort { has_tls, ..service })
        }
    };
    Ok(Stack { provider, namespace, manifest, topology, is_elastic, secrets })
}

fn running_service(spot: &Spot, text: Option<String>, has_tls: bool) -> Result<ServicePort> {
    let parse = |text: String| {
        let (namespace, rest) = text.split_once('/')?;
        let (name, port) = rest.split_once(':')?;
        Some(ServicePort { namespace: namespace.into(), name: name.into(), port: port.parse().ok()?, has_tls })
    };
    let service =
        text.and_then(parse).ok_or_else(|| spot.expected("NAMESPACE/NAME:PORT, such as team-a/router:8000"))?;
    check_name(spot, &service.namespace).and(check_name(spot, &service.name)).map(|()| service)
}

fn release(spot: &Spot) -> Result<String> {
    let number = spot.text().map(|text| text.trim().trim_start_matches(['v', 'V'])).unwrap_or_default();
    let parts: Vec<_> = number.split('.').collect();
    if parts.len() == 3 && parts.iter().all(|part| part.parse::<u32>().is_ok()) {
        return Ok(format!("v{number}"));
    }
    Err(spot.expected("a release such as v1.2.1"))
}
