//! What really ran, and how the cases differed in it.

use std::collections::{BTreeMap, BTreeSet};

use brixbench_model::{CaseResult, Metadata, PodFacts, Simulation};

use super::Block;
use crate::format;
use crate::grid::{Cell, Grid};
use crate::run::{Case, Run};

/// How a case was set up, by aspect. Names of pods and nodes are left out, since they always differ.
fn setup(result: &CaseResult) -> BTreeMap<String, String> {
    let provenance = &result.provenance;
    let topology = provenance.topology.as_ref();
    let distinct = |values: BTreeSet<String>| Some(Vec::from_iter(values).join(", "));
    let pods = || provenance.pods.iter();
    let gpus: u64 = pods().map(|pod| u64::from(pod.gpus)).sum();
    let simulation =
        |it: Simulation| format!("{} of {} requests, at {}× speed", it.requests, it.original_requests, it.speedup);
    let named = [
        ("provider", Some(result.provider.clone())),
        ("version", result.version.clone()),
        ("commit", result.commit.clone().or_else(|| result.resolved_commit.clone())),
        ("client", result.benchmark_kind.clone()),
        ("model", topology.and_then(|topology| topology.model.clone())),
        ("routing", topology.and_then(|topology| topology.routing.clone())),
        ("GPUs", (gpus > 0).then(|| gpus.to_string())),
        ("GPU type", distinct(pods().filter_map(|pod| pod.gpu_type.clone()).collect())),
        ("images", distinct(pods().flat_map(|pod| pod.images.keys().cloned()).collect())),
        ("workload hash", Some(provenance.workload_hash.clone())),
        ("simulation", result.simulation.map(simulation)),
    ];
    let roles = topology.into_iter().flat_map(|topology| &topology.roles).map(|role| {
        let details = [
            Some(format!("{} × tensor parallel {}", role.replicas, role.tensor_parallel)),
            role.max_batch.map(|batch| format!("batch of up to {batch}")),
            (!role.prefix_caching).then(|| "no prefix caching".into()),
            role.kv_backend.as_ref().map(|backend| format!("KV backend {backend}")),
            (result.simulated && role.simulated_slowdown != 1.0)
                .then(|| format!("slowed {}×", role.simulated_slowdown)),
        ];
        (format!("role {}", role.name), details.into_iter().flatten().collect::<Vec<_>>().join(", "))
    });
    let workload = provenance.workload.iter().filter(|(_, value)| !value.is_null());
    let workload = workload.map(|(key, value)| {
        (format!("workload.{key}"), value.as_str().map_or_else(|| value.to_string(), String::from))
    });
    let named = named.into_iter().filter_map(|(aspect, value)| Some((aspect.to_string(), value?)));
    let engine = provenance.setup.iter().map(|(key, value)| (format!("engine.{key}"), value.clone()));
    let hardware = provenance.hardware.facts().map(|(aspect, value)| (aspect.to_owned(), value));
    let all = named.chain(hardware).chain(roles).chain(workload).chain(engine).chain(provenance.stack.clone());
    all.filter(|(_, value)| !value.is_empty()).collect()
}

pub fn differences(run: &Run) -> Option<Block> {
    let originals = run.cases.iter().map(|case| &case.result).filter(|result| !result.testcase.is_repeat());
    let setups: Vec<_> = originals.map(|result| (result.testcase.to_string(), setup(result))).collect();
    if setups.len() < 2 {
        return None;
    }
    let mut rows = Vec::new();
    for aspect in setups.iter().flat_map(|(_, setup)| setup.keys()).collect::<BTreeSet<_>>() {
        let mut cases_by_value = BTreeMap::<_, Vec<_>>::new();
        for (name, setup) in &setups {
            let value = setup.get(aspect).map(|value| format::natural_key(value));
            cases_by_value.entry(value).or_default().push(name.as_str());
        }
        if cases_by_value.len() > 1 {
            rows.extend(cases_by_value.iter().map(|(value, names)| {
                let value = value.as_ref().map_or("(none recorded)", |(_, value)| value);
                vec![Cell::text(aspect), Cell::text(value), Cell::text(names.join(", "))]
            }));
        }
    }
    let table = Block::table(Grid::new(&["Aspect", "Value", "Cases"], rows));
    table.or_else(|| Some(Block::Text("Nothing that was recorded differs between the cases.".into())))
}

pub fn blocks(run: &Run) -> Vec<Block> {
    let of_run = run.metadata.as_ref().map(|metadata| Block::Table(fact_grid(run_facts(metadata))));
    let of_cases = run.cases_and_steps().filter_map(|Case { result, label, .. }| {
        let pods = result.provenance.pods.iter().map(pod_fact);
        let timings = run.metadata.as_ref().and_then(|metadata| metadata.timings.get(&result.testcase.to_string()));
        let phases: Vec<_> =
            timings.into_iter().flatten().map(|time| format!("{} {:.1} s", time.phase, time.seconds)).collect();
        let facts = setup(result).into_iter().chain(pods).chain([("phases".into(), phases.join(", "))]);
        Block::folded(label, Block::table(fact_grid(facts)))
    });
    of_run.into_iter().chain(of_cases).collect()
}

fn fact_grid(facts: impl IntoIterator<Item = (impl ToString, String)>) -> Grid {
    let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
    Grid::new(&["Fact", "Value"], known.map(|(fact, value)| vec![Cell::text(fact), Cell::text(value)]))
}

fn run_facts(metadata: &Metadata) -> [(&'static str, String); 8] {
    [
        ("run", metadata.run_id.clone()),
        ("scenario file", metadata.scenario_path.display().to_string()),
        ("commit", metadata.origin.as_ref().map(ToString::to_string).unwrap_or_default()),
        ("branch", metadata.origin.as_ref().and_then(|origin| origin.branch.clone()).unwrap_or_default()),
        ("target", metadata.target.to_string()),
        ("started", format::utc(metadata.started_at)),
        ("finished", metadata.finished_at.map(format::utc).unwrap_or_default()),
        ("brixbench", metadata.brixbench_version.clone()),
    ]
}

fn pod_fact(pod: &PodFacts) -> (String, String) {
    let node = pod.node.as_ref().map(|node| format!("node {node}"));
    let gpus = (pod.gpus > 0).then(|| format!("{} × {}", pod.gpus, pod.gpu_type.as_deref().unwrap_or("GPU")));
    let images = pod.images.iter().map(|(image, digest)| format!("{image} = {digest}"));
    let restarts = format::count(pod.restarts as usize, "restart");
    let lines: Vec<_> = node.into_iter().chain(gpus).chain([restarts]).chain(images).collect();
    (format!("pod {}/{}", pod.namespace, pod.name), lines.join("\n"))
}
