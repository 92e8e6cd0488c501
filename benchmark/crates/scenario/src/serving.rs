//! A case's `provider`, and the keys that belong to it.

mod aibrix;
mod helm_values;
mod objects;
mod process;
mod rendered;
mod secrets;
mod shell;
mod stack;
mod variables;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use brixbench_store::redact;
use url::Url;

pub use self::rendered::{ChartInput, LastRead, kustomize};
use self::variables::Variables;
use crate::format::{CaseKeys, ProviderName};
use crate::matrix::Point;
use crate::plan::{MetricsPeriod, Serving};
use crate::setup;
use crate::yaml::{Fill, Spot};

pub struct ServingPath {
    pub serving: Serving,
    pub metrics_urls: Vec<Url>,
    pub metrics_period: MetricsPeriod,
    pub gpu_metrics_urls: Vec<Url>,
    pub setup: BTreeMap<String, String>,
}

pub fn read(
    keys: &CaseKeys,
    spot: &Spot,
    point: &Point,
    last_read: &mut LastRead,
    warnings: &mut Vec<String>,
) -> Result<ServingPath> {
    if !spot.key("provider").is_present() {
        return Err(spot.error(
            "the key `provider` is missing; write aibrix, dynamo, llmd, service, process, endpoint, or plain for a manifest alone",
        ));
    }
    refuse_foreign_keys(keys, spot, point)?;
    let (mut variables, engine) = (Variables::read(spot, point)?, spot.key("engine"));
    let serving = match keys.provider {
        Some(ProviderName::Process) => {
            Serving::Process(process::read(&keys.engine, &engine, &mut variables, warnings)?)
        }
        Some(ProviderName::Endpoint) => Serving::Endpoint(url(&engine.key("url"), &mut variables)?),
        _ => Serving::Kubernetes(Box::new(stack::read(keys, spot, point, last_read, &mut variables, warnings)?)),
    };
    let mut urls = |key: &str| -> Result<Vec<_>> {
        engine.key(key).items().iter().map(|spot| url(spot, &mut variables)).collect()
    };
    let (metrics_urls, gpu_metrics_urls) = (urls("metrics")?, urls("gpuMetrics")?);
    let metrics_period = period(keys.engine.metrics_period.as_deref(), &engine.key("metricsPeriod"))?;
    variables.refuse_unused()?;
    redact::learn(&[&metrics_urls, &gpu_metrics_urls]);
    if let Serving::Endpoint(url) = &serving {
        redact::learn(url);
    }
    let mut setup = setup::of(&serving);
    variables.remember_secrets();
    setup.extend(variables.redacted().map(|(name, value)| (format!("variables.{name}"), value)));
    Ok(ServingPath { serving, metrics_urls, metrics_period, gpu_metrics_urls, setup: redact::copy(&setup) })
}

/// A key that the provider would ignore promises something that the case does not do.
fn refuse_foreign_keys(keys: &CaseKeys, spot: &Spot, point: &Point) -> Result<()> {
    use ProviderName::{Aibrix, Dynamo, Endpoint, Llmd, Plain, Process, Service};
    const DEPLOYING: &[ProviderName] = &[Plain, Aibrix, Dynamo, Llmd];
    let engine = spot.key("engine");
    let switch = |key: &str, on: bool| on.then(|| spot.key(key));
    let owners: [(Option<Spot>, &[ProviderName]); 25] = [
        (switch("elastic", keys.elastic), &[Plain, Service, Aibrix, Dynamo, Llmd]),
        (Some(spot.key("events")), &[Plain, Service, Aibrix, Dynamo, Llmd, Process]),
        (switch("allowDisruption", keys.allow_disruption), &[Service]),
        (switch("fullstack", keys.fullstack), &[Aibrix]),
        (switch("vkeDev", keys.vke_dev), &[Aibrix]),
        (Some(spot.key("commit")), &[Aibrix]),
        (Some(spot.key("localPath")), &[Aibrix]),
        (Some(spot.key("gateway")), &[Aibrix]),
        (point.gateway_env().next().map(|(_, spot)| spot), &[Aibrix]),
        (Some(spot.key("version")), &[Aibrix, Dynamo, Llmd]),
        (Some(spot.key("controlplane")), &[Llmd]),
        (Some(spot.key("platform").key("valuesFile")), &[Dynamo, Aibrix]),
        (Some(spot.key("secrets")), &[Plain, Service, Aibrix, Dynamo, Llmd]),
        (Some(spot.key("gpus")), &[Process, Endpoint]),
        (Some(engine.key("manifest")), DEPLOYING),
        (Some(engine.key("helm")), DEPLOYING),
        (Some(engine.key("kustomize")), DEPLOYING),
        (Some(engine.key("namespace")), &[Plain, Service, Aibrix]),
        (Some(engine.key("service")), &[Plain, Service]),
        (Some(engine.key("pods")), &[Service]),
        (Some(engine.key("command")), &[Process]),
        (Some(engine.key("processes")), &[Process]),
        (Some(engine.key("serves")), &[Process]),
        (Some(engine.key("env")), &[Process]),
        (Some(engine.key("url")), &[Endpoint]),
    ];
    for (key, providers) in owners {
        if let Some(key) =
            key.filter(|key| !key.items().is_empty() && !providers.contains(&keys.provider.unwrap_or(Plain)))
        {
            let provider = spot.key("provider").text().unwrap_or("null");
            return Err(key.error(format!("provider {provider} has no use for this key; remove it")));
        }
    }
    Ok(())
}

fn period(text: Option<&str>, spot: &Spot) -> Result<MetricsPeriod> {
    const SHORTEST: Duration = Duration::from_millis(50);
    match text.map(str::trim) {
        None => Ok(MetricsPeriod::Affordable),
        Some(text) if text.eq_ignore_ascii_case("ends") => Ok(MetricsPeriod::Ends),
        Some(text) => {
            let period = humantime::parse_duration(text).ok().filter(|period| *period >= SHORTEST);
            period
                .map(MetricsPeriod::Every)
                .ok_or_else(|| spot.expected("a time of 50ms or more, such as 5s, or `ends`"))
        }
    }
}

fn url(spot: &Spot, variables: &mut Variables) -> Result<Url> {
    let url = spot.text().ok().and_then(|text| Url::parse(variables.fill(text).trim()).ok());
    url.filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host())
        .ok_or_else(|| spot.expected("an address such as http://127.0.0.1:8000"))
}

/// Of a namespace or an object. It becomes part of a request's path.
fn check_name(spot: &Spot, name: &str) -> Result<()> {
    let is_valid = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'));
    if is_valid { Ok(()) } else { Err(spot.error(format!("`{name}` is no name for Kubernetes; use a-z, 0-9 and `-`"))) }
}
