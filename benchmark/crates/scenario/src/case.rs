//! One entry of `Tests`, to the cases that it stands for.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use brixbench_model::{Arrivals, Class, Metric, Source, SweepPoint};
use serde_json::json;

use crate::format::{CaseKeys, ClientKind};
use crate::manifest::Object;
use crate::plan::{Aibrix, Bound, Case, Expectations, Provider, Searched, Serving, Stack};
use crate::serving::{LastRead, ServingPath};
use crate::workload::{self, Workload};
use crate::yaml::Spot;
use crate::{Overrides, Price, events, expect, locate, matrix, no_effect, price, serving, sharing, sizing};

pub fn read(
    keys: &CaseKeys,
    spot: &Spot,
    set: &Overrides,
    usual_price: Option<&Price>,
    is_studied: bool,
) -> Result<Vec<Case>> {
    let workload_path = locate::file(&spot.key("benchmark"))?;
    let (mut last_read, mut shared_objects) = (LastRead::default(), HashSet::new());
    let price = price::read(keys.price.as_ref(), &spot.key("price"))?.or(usual_price.cloned());
    let mut entry = spot.to_json();
    // So that a resumed run does not mix two prices.
    if let (None, Some(price)) = (&keys.price, usual_price) {
        entry["usualPrice"] = json!(price);
    }
    let entry = Arc::new(entry);
    let mut case_at = |point: &matrix::Point| {
        let mut warnings = Vec::new();
        let ServingPath { mut serving, metrics_urls, metrics_period, gpu_metrics_urls, setup } =
            serving::read(keys, spot, point, &mut last_read, &mut warnings)?;
        let mut overrides = spot.key("vllmArgs").entries()?;
        overrides.extend(point.load());
        let is_open_loop = keys.capacity.is_some() || !keys.events.is_empty();
        let workload = workload::read(&workload_path, &overrides, is_open_loop)?;
        let mut events = Vec::new();
        if !keys.events.is_empty() {
            let (point, serving, last_read) = (point.clone(), serving.clone(), &mut last_read);
            events = events::Reader { keys, case: spot, point, serving, last_read }.read(&workload)?;
        }
        set.note_heeded(&workload);
        warnings.extend(contradictions(&serving, &workload).into_iter().map(|warning| spot.say(warning)));
        let expect = expect::read(keys.expect.as_ref(), &spot.key("expect"), &serving, &workload)?;
        let capacity =
            keys.capacity.as_ref().map(|keys| expect::capacity(keys, &spot.key("capacity"), &expect, &workload));
        let capacity = capacity.transpose()?;
        check_search(capacity.map(|search| search.over), &expect, point, spot)?;
        check_drill_bounds(&expect, &events, spot)?;
        let mut entry = entry.clone();
        if !point.named_settings().is_empty() {
            Arc::make_mut(&mut entry)["namedSettings"] = json!(point.named_settings());
        }
        let engines_key = sharing::engines_key(&serving);
        if let Serving::Kubernetes(stack) = &mut serving {
            stack.manifest.objects.iter_mut().for_each(|object| object.body.pack(&mut shared_objects));
        }
        Ok(Case {
            name: format!("{}{}", keys.name, point.suffix()),
            deployment_key: format!("{}\n{}", keys.name, point.deployment_key()),
            sweep: Some(SweepPoint { case: keys.name.clone(), values: point.values() })
                .filter(|s| !s.values.is_empty()),
            engine_type: keys.engine.r#type.clone(),
            capacity,
            events,
            entry,
            engines_key,
            // A study starts its engines only where they differ, which needs the salt of the native client.
            shares_engines: is_studied && workload.kind == ClientKind::Native && keys.events.is_empty(),
            is_studied,
            settings: point.written(),
            sizes: Vec::new(),
            gpus: keys.gpus,
            price: price.clone(),
            serving,
            setup,
            metrics_urls,
            metrics_period,
            gpu_metrics_urls,
            workload,
            expect,
            warnings,
        })
    };
    let counts = sizing::Counts::read(keys.capacity.as_ref(), &spot.key("capacity"), set)?;
    let mut cases = Vec::new();
    for point in
        matrix::points(&spot.key("matrix"), set, if is_studied { matrix::MAX_STUDIED } else { matrix::MAX_TESTS })?
    {
        cases.push(match &counts {
            Some(counts) => counts.case(&keys.name, &point, &spot.key("capacity"), &mut case_at)?,
            None => case_at(&point)?,
        });
    }
    no_effect::check_matrix(&cases, &spot.key("matrix"))?;
    Ok(cases)
}

fn check_search(over: Option<Searched>, expect: &Expectations, point: &matrix::Point, spot: &Spot) -> Result<()> {
    match over.filter(|over| point.sets(over.flag())) {
        Some(Searched::Rate) => return Err(spot.key("matrix").error("a capacity search chooses its own rates")),
        Some(Searched::Concurrency) => return Err(spot.key("matrix").error("this search chooses its own concurrency")),
        Some(Searched::Scale) => return Err(spot.key("matrix").error("this search chooses its own `traffic-scale`")),
        Some(Searched::Replicas) | None => {}
    }
    let is_unfound = |bound: &&Bound| over.is_none_or(|over| bound.metric != over.metric().to_string());
    let Some(Bound { metric, .. }) = expect.bounds.iter().filter(|bound| bound.is_on_capacity()).find(is_unfound)
    else {
        return Ok(());
    };
    Err(spot.key("expect").error(match over {
        Some(over) => format!("this search finds a {}, and no {metric}", over.metric()),
        None => format!("only a case with `capacity` has a {metric}"),
    }))
}

fn check_drill_bounds(expect: &Expectations, events: &[events::Event], spot: &Spot) -> Result<()> {
    let is_of_drills = |bound: &&Bound| Metric::of_key(&bound.metric).is_ok_and(|it| it.row().source == Source::Events);
    match expect.bounds.iter().find(is_of_drills).filter(|_| events.is_empty()) {
        Some(bound) => Err(spot.key("expect").error(format!("only a case with `events` has a {}", bound.metric))),
        None => Ok(()),
    }
}

/// Settings that are valid one by one, and would measure something else than they seem to.
fn contradictions(serving: &Serving, workload: &Workload) -> Vec<String> {
    let Some(stack) = serving.stack() else { return Vec::new() };
    let (options, path, mut found) = (&workload.options, stack.manifest.path.display(), Vec::new());
    let is_theirs = matches!(stack.provider, Provider::Service(_));
    if !is_theirs && !stack.manifest.objects.iter().any(Object::is_workload) {
        found.push(format!("{path} has no workload of a known kind, so the simulator takes it as one engine"));
    }
    if let (Some(served), Some(asked)) = (&stack.topology.model, workload.model())
        && served != asked
        && options.lora_modules.is_empty()
    {
        found.push(format!("the workload asks for the model `{asked}`, and the manifest serves `{served}`"));
    }
    if workload.kind == ClientKind::VllmBench && options.num_warmups > 0 && options.dataset_name.is_file() {
        found
            .push("`vllm bench serve` warms up with prompts of the same file, which may prime the prefix cache".into());
    }
    let Provider::Aibrix(aibrix) = &stack.provider else {
        let ignored = |routing| format!("only AIBrix reads the routing strategy `{routing}`, so it does nothing here");
        found.extend(workload.routing_strategy().filter(|_| !is_theirs).map(ignored));
        return found;
    };
    let algorithm = aibrix.gateway_env.get("ROUTING_ALGORITHM").cloned().flatten();
    let header = workload.routing_strategy();
    if let (Some(header), Some(algorithm)) = (&header, &algorithm)
        && header != algorithm
    {
        found.push(format!(
            "the workload's routing-strategy `{header}` contradicts ROUTING_ALGORITHM `{algorithm}`; the header wins"
        ));
    }
    if header.is_none() && algorithm.is_none() && !may_route_by_itself(aibrix, stack) {
        found.push(
            "it names no routing strategy, so AIBrix answers 503 unless the installed gateway has one; \
             set `gateway.env.ROUTING_ALGORITHM`"
                .into(),
        );
    }
    let at_once_of = |Class { arrivals, options, .. }: &Class| {
        let burst = (*arrivals == Arrivals::Unpaced).then_some(options.num_prompts);
        options.max_concurrency.map(u64::from).map(|cap| cap.min(options.num_prompts)).or(burst)
    };
    let at_once = workload.load().classes.iter().filter_map(at_once_of).reduce(u64::saturating_add);
    if let Some(at_once) = at_once.filter(|at_once| *at_once > Aibrix::MAX_REQUESTS_AT_ONCE) {
        let most = Aibrix::MAX_REQUESTS_AT_ONCE;
        found.push(format!("up to {at_once} requests may be in flight, and AIBrix's Envoy as released admits {most}"));
    }
    if header.or(algorithm).as_deref() == Some("pd") && !stack.topology.is_disaggregated() {
        found.push(format!("routing `pd` needs prefill and decode roles, which {path} lacks"));
    }
    found
}

/// Without a strategy the gateway needs one from a pod's profile, or an HTTPRoute for the model. AIBrix makes that
/// route for other kinds of workload, and never for a StormService.
fn may_route_by_itself(aibrix: &Aibrix, stack: &Stack) -> bool {
    let brings_route = |object: &Object| {
        let is_labelled = object.body["metadata"]["labels"][Aibrix::MODEL_LABEL].is_string();
        object.kind == "HTTPRoute"
            || (is_labelled && !matches!(object.kind.as_str(), "StormService" | "Service" | "Pod"))
            || object.body.to_string().contains("routingStrategy")
    };
    !aibrix.gateway_resources.is_empty() || stack.manifest.objects.iter().any(brings_route)
}
