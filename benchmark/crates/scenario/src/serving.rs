//! A case's `provider`, and the keys that belong to it.

mod aibrix;
mod helm_values;
mod process;
mod shell;
mod variables;

use std::collections::BTreeMap;

use anyhow::Result;
use brixbench_store::redact;
use url::Url;

use self::variables::Variables;
use crate::format::{CaseKeys, ProviderName};
use crate::manifest::{self, Manifest};
use crate::matrix::Point;
use crate::plan::{Dynamo, Llmd, OWN_NAMESPACES, Provider, Serving, Stack};
use crate::yaml::Spot;
use crate::{locate, setup, yaml};

pub struct ServingPath {
    pub serving: Serving,
    pub metrics_urls: Vec<Url>,
    pub setup: BTreeMap<String, String>,
}

/// `manifest_file` is parsed once for all the points of a matrix.
pub fn read(
    keys: &CaseKeys,
    spot: &Spot,
    point: &Point,
    manifest_file: &mut Option<yaml::File>,
    warnings: &mut Vec<String>,
) -> Result<ServingPath> {
    if !spot.key("provider").is_present() {
        return Err(spot.error(
            "the key `provider` is missing; write aibrix, dynamo, llmd, process, endpoint, or null for a plain manifest",
        ));
    }
    refuse_foreign_keys(keys, spot, point)?;
    let (mut variables, engine) = (Variables::read(spot, point)?, spot.key("engine"));
    let serving = match keys.provider {
        Some(ProviderName::Process) => {
            Serving::Process(process::read(&keys.engine, &engine, &mut variables, warnings)?)
        }
        Some(ProviderName::Endpoint) => Serving::Endpoint(url(&engine.key("url"), &mut variables)?),
        _ => Serving::Kubernetes(Box::new(stack(keys, spot, point, manifest_file, &mut variables, warnings)?)),
    };
    let metrics_urls: Vec<_> =
        engine.key("metrics").items().iter().map(|spot| url(spot, &mut variables)).collect::<Result<_>>()?;
    variables.refuse_unused()?;
    redact::learn(&metrics_urls);
    if let Serving::Endpoint(url) = &serving {
        redact::learn(url);
    }
    let mut setup = setup::of(&serving);
    variables.remember_secrets();
    setup.extend(variables.redacted().map(|(name, value)| (format!("variables.{name}"), value)));
    Ok(ServingPath { serving, metrics_urls, setup: redact::copy(&setup) })
}

/// A key that the provider would ignore promises something that the case does not do.
fn refuse_foreign_keys(keys: &CaseKeys, spot: &Spot, point: &Point) -> Result<()> {
    use ProviderName::{Aibrix, Dynamo, Endpoint, Llmd, Process};
    let engine = spot.key("engine");
    let switch = |key: &str, on: bool| on.then(|| spot.key(key));
    let set = |spot: Spot<'_>| !spot.items().is_empty();
    let owners: [(Option<Spot>, &[Option<ProviderName>]); 17] = [
        (switch("elastic", keys.elastic), &[None, Some(Aibrix), Some(Dynamo), Some(Llmd)]),
        (switch("fullstack", keys.fullstack), &[Some(Aibrix)]),
        (switch("vkeDev", keys.vke_dev), &[Some(Aibrix)]),
        (Some(spot.key("commit")), &[Some(Aibrix)]),
        (Some(spot.key("localPath")), &[Some(Aibrix)]),
        (Some(spot.key("gateway")), &[Some(Aibrix)]),
        (point.gateway_env().next().map(|(_, spot)| spot), &[Some(Aibrix)]),
        (Some(spot.key("version")), &[Some(Aibrix), Some(Dynamo), Some(Llmd)]),
        (Some(spot.key("controlplane")), &[Some(Llmd)]),
        (Some(spot.key("platform").key("valuesFile")), &[Some(Dynamo), Some(Aibrix)]),
        (Some(engine.key("manifest")), &[None, Some(Aibrix), Some(Dynamo), Some(Llmd)]),
        (Some(engine.key("service")), &[None]),
        (Some(engine.key("command")), &[Some(Process)]),
        (Some(engine.key("processes")), &[Some(Process)]),
        (Some(engine.key("serves")), &[Some(Process)]),
        (Some(engine.key("env")), &[Some(Process)]),
        (Some(engine.key("url")), &[Some(Endpoint)]),
    ];
    for (key, providers) in owners {
        if let Some(key) = key.filter(|key| set(key.clone()) && !providers.contains(&keys.provider)) {
            let provider = spot.key("provider").text().unwrap_or("null");
            return Err(key.error(format!("provider {provider} has no use for this key; remove it")));
        }
    }
    Ok(())
}

fn url(spot: &Spot, variables: &mut Variables) -> Result<Url> {
    let url = spot.text().ok().and_then(|text| Url::parse(variables.fill(text).trim()).ok());
    url.filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host())
        .ok_or_else(|| spot.expected("an address such as http://127.0.0.1:8000"))
}

fn stack(
    keys: &CaseKeys,
    spot: &Spot,
    point: &Point,
    manifest_file: &mut Option<yaml::File>,
    variables: &mut Variables,
    warnings: &mut Vec<String>,
) -> Result<Stack> {
    let engine = spot.key("engine");
    if let Some(missing) = ["type", "manifest"].into_iter().find(|key| engine.key(key).is_null()) {
        return Err(engine.error(format!("the key `{missing}` is missing")));
    }
    let manifest_spot = engine.key("manifest");
    let path = locate::file(&manifest_spot)?;
    let file = match manifest_file {
        Some(file) => file,
        None => manifest_file.insert(yaml::File::read(&path)?),
    };
    let manifest = Manifest::filled(&path, file, &mut |text| Some(variables.fill(text)))?;
    let mut topology = manifest::topology(&manifest).map_err(|error| manifest_spot.error(error))?;
    let [adhoc, dynamo, llmd] = OWN_NAMESPACES;
    let chosen = manifest.workload_namespace().unwrap_or(adhoc);
    let (provider, namespace) = match keys.provider {
        Some(ProviderName::Aibrix) => {
            let aibrix = aibrix::read(keys, spot, point, warnings)?;
            topology.routing = aibrix.gateway_env.get("ROUTING_ALGORITHM").cloned().flatten();
            (Provider::Aibrix(aibrix), chosen)
        }
        Some(ProviderName::Dynamo) => {
            manifest.check_dynamo_graph(dynamo).map_err(|error| manifest_spot.error(error))?;
            let values = spot.key("platform").key("valuesFile");
            let values = (!values.is_null()).then(|| helm_values::file(&values)).transpose()?;
            (Provider::Dynamo(Dynamo { version: release(&spot.key("version"))?, values }), dynamo)
        }
        Some(ProviderName::Llmd) => {
            let values = spot.key("controlplane").items().iter().map(helm_values::file).collect::<Result<Vec<_>>>()?;
            if values.is_empty() {
                return Err(spot.key("controlplane").error("llm-d needs at least one file of router values"));
            }
            topology.routing = Some(helm_values::llmd_routing(&values, topology.is_disaggregated())?.into());
            (Provider::Llmd(Llmd { version: release(&spot.key("version"))?, values }), llmd)
        }
        _ => {
            let spot = if keys.engine.service.is_some() { engine.key("service") } else { manifest_spot };
            let service =
                manifest.service(keys.engine.service.as_deref(), chosen).map_err(|error| spot.error(error))?;
            (Provider::Plain(service), chosen)
        }
    };
    Ok(Stack { provider, namespace: namespace.into(), manifest, topology, is_elastic: keys.elastic })
}

fn release(spot: &Spot) -> Result<String> {
    let number = spot.text().map(|text| text.trim().trim_start_matches(['v', 'V'])).unwrap_or_default();
    let parts: Vec<_> = number.split('.').collect();
    if parts.len() == 3 && parts.iter().all(|part| part.parse::<u32>().is_ok()) {
        return Ok(format!("v{number}"));
    }
    Err(spot.expected("a release such as v1.2.1"))
}
