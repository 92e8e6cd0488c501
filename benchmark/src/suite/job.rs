//! From a case's workload to what its client is asked to send.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use brixbench_deploy::Proof;
use brixbench_load::tokenizer;
use brixbench_model::{Dataset, LoadJob, LoadOptions, Note, Property, ROUTING_HEADER, Simulation, Topology};
use brixbench_scenario::process::{Process, Processes};
use brixbench_scenario::settings::{Settings, TargetKind};
use brixbench_scenario::{Case, ClientKind, Provider, Scenario, SecretSource, Serving, Stack, Workload};

use super::shrink;

/// In a pod the client's own check is the only one that goes by the Service's address.
const MIN_POD_READY_CHECK_S: u64 = 30;

/// A dead pod may never close its streams, and a drill must not wait ten minutes for them.
const DRILL_STALL_TIMEOUT_S: f64 = 60.0;
/// The `engine.type` that labels a case's results as simulated on any target.
const SIMULATOR: &str = "simulator";

/// Which client sends a case's load, where it runs, and what it is asked.
pub struct ClientSetup {
    pub client: ClientKind,
    pub in_pod: bool,
    pub proof: Proof,
    /// Without the server's address, which is known only after deploying.
    pub job: LoadJob,
    /// The real time for each second of the events' schedule, which a simulation shortens with the load.
    pub event_time_scale: f64,
}

pub fn is_simulated(case: &Case, settings: &Settings) -> bool {
    case.serving.stack().is_some() && settings.target() == TargetKind::Simulated
}

pub fn is_in_pod(case: &Case, settings: &Settings) -> bool {
    case.serving.stack().is_some() && settings.target() == TargetKind::Cluster
}

pub fn namespaces<'a>(cases: &[&'a Case]) -> Vec<&'a str> {
    cases.iter().filter_map(|case| case.serving.stack()).map(|stack| stack.namespace.as_str()).collect()
}

fn client(case: &Case, settings: &Settings) -> ClientKind {
    if is_in_pod(case, settings) { settings.client.unwrap_or(case.workload.kind) } else { ClientKind::Native }
}

/// What a scenario cannot know by itself: whether its load can be sent on this target.
pub fn check(case: &Case, settings: &Settings) -> Result<()> {
    let Workload { not_native, options, path, .. } = &case.workload;
    let (classes, is_native) = (case.workload.load().classes, client(case, settings) == ClientKind::Native);
    if let Some(reason) = not_native.as_ref().filter(|_| is_native) {
        bail!("{reason}");
    }
    ensure!(
        case.events.is_empty() || is_native,
        "a drill needs the native client, which BENCHMARK_CLIENT has replaced"
    );
    let sees_headers = case.expect.headers.is_empty() || is_native;
    ensure!(
        sees_headers,
        "`expect.headers` needs the native client, since `vllm bench serve` keeps no response headers"
    );
    if !is_in_pod(case, settings) {
        let real_tokenizer = options.tokenizer.as_deref().map(Path::new).filter(|_| !is_simulated(case, settings));
        let datasets = classes.iter().filter_map(|class| class.options.dataset_path.as_deref());
        let mut needed = datasets.chain(real_tokenizer.filter(|name| name.is_absolute()));
        if let Some(missing) = needed.find(|file| !file.exists()) {
            bail!("{}: {} does not exist on this machine", path.display(), missing.display());
        }
    } else {
        ensure!(case.workload.pod.image.is_some(), "{} needs an `image` for the client's pod", path.display());
        ensure!(
            !case.shares_engines || is_native,
            "`shareEngines` needs `kind: native`, since `vllm bench serve` would meet its own prompts in the engines' caches"
        );
        for secret in case.serving.stack().iter().flat_map(|stack| &stack.secrets) {
            let SecretSource::Env(variables) = &secret.source else { continue };
            if let Some(unset) = variables.values().find(|name| std::env::var(name).unwrap_or_default().is_empty()) {
                bail!("the Secret `{}` needs the environment variable {unset}, which is not set", secret.name);
            }
        }
        if !is_native {
            case.workload.check_for_vllm()?;
        }
        let written = options.written_value("dataset-path");
        let is_only_here = written.is_some_and(|written| Path::new(written).is_relative())
            && options.dataset_path.as_ref().is_some_and(|found| found.is_file());
        ensure!(
            is_native || !is_only_here,
            "{}: only `kind: native` uploads a dataset; for vllm-bench, put it under `modelHostPath`",
            path.display()
        );
    }
    let enough =
        classes.iter().filter_map(|class| class.options.max_concurrency).all(|cap| cap >= case.workload.clients);
    ensure!(enough, "{}: `concurrency` is less than `clients`", path.display());
    Ok(())
}

/// Reads each dataset that is on this machine, once for each way of reading it, and gives what there is to say of it.
pub fn check_datasets(cases: &[&Case]) -> Result<Vec<(PathBuf, Vec<Note>)>> {
    let (mut seen, mut notes) = (BTreeSet::new(), Vec::new());
    for case in cases {
        for class in case.workload.load().classes {
            let Some(path) = class.options.dataset_path.clone().filter(|path| path.exists()) else { continue };
            let reading =
                class.options.values().filter(|(option, _)| !option.properties.contains(&Property::SamePrompts));
            if seen.insert(reading.map(|(_, value)| value.to_string()).collect::<Vec<_>>()) {
                notes
                    .push((path, brixbench_load::check_dataset(class).with_context(|| format!("case {}", case.name))?));
            }
        }
    }
    notes.dedup();
    Ok(notes)
}

/// For what must differ between runs, so that none meets a prefix cache that another has warmed. It is never 0.
pub fn fresh_salt() -> u64 {
    RandomState::new().hash_one(()) | 1
}

impl ClientSetup {
    pub fn of(scenario: &Scenario, case: &Case, workload: &Workload, settings: &Settings) -> Self {
        let (client, in_pod) = (client(case, settings), is_in_pod(case, settings));
        let (mut job, mut event_time_scale) = (LoadJob::new(LoadOptions::clone(&workload.options)), 1.0);
        if let Some(stack) = case.serving.stack().filter(|_| !in_pod) {
            let speedup = if settings.simulate_whole { 1.0 } else { shrink::speedup(scenario) };
            let (options, simulation, share) = shrink::shrink(workload, &case.events, speedup);
            event_time_scale = share / speedup;
            (job.options, job.simulation) = (options, Some(simulation));
            job.options.tokenizer = Some(tokenizer::BUILTIN.into());
            // The simulator has one model, and no adapters.
            let renaming = workload.model().map(|model| format!("*={model}"));
            job.options.change_all(|options| {
                if options.dataset_name == Dataset::Requests {
                    options.rename_model = Vec::from_iter(renaming.clone());
                }
            });
            // Only AIBrix reads this header, and the simulator would obey it for every stack.
            if !matches!(stack.provider, Provider::Aibrix(_)) {
                job.options.change_all(|options| {
                    options.routing_strategy = None;
                    options.header.retain(|header| !header.trim().to_lowercase().starts_with(ROUTING_HEADER));
                });
            }
            let lacks_header = |options: &LoadOptions| options.header_value(ROUTING_HEADER).is_none();
            if case.shares_engines && lacks_header(&job.options) {
                let routing = simulated_topology(stack, workload).routing;
                job.options.change_all(|options| {
                    if lacks_header(options) {
                        options.routing_strategy = routing.clone();
                    }
                });
            }
        } else if client == ClientKind::Native {
            job.api_key = std::env::var("OPENAI_API_KEY").ok().filter(|key| !key.is_empty());
        }
        let key = workload.pod.key_entry().filter(|_| in_pod);
        if let Some(entry) = key {
            job.api_key = entry["value"].as_str().map(Into::into);
        }
        let can_probe = workload.options.has_known_api() && (key.is_none() || job.api_key.is_some());
        let proof = if can_probe { Proof::Completion } else { Proof::Listing };
        let runs_simulator = match &case.serving {
            Serving::Process(Processes { all, .. }) => all.len() > 1 && all.iter().any(Process::is_simulator),
            _ => false,
        };
        if runs_simulator || case.engine_type.as_deref() == Some(SIMULATOR) {
            let requests = shrink::arrivals(&job.options);
            job.simulation.get_or_insert(Simulation { speedup: 1.0, requests, original_requests: requests });
        }
        if in_pod {
            job.options.ready_check_timeout_sec = job.options.ready_check_timeout_sec.max(MIN_POD_READY_CHECK_S);
        }
        job.never_resends = !case.events.is_empty();
        if job.never_resends && workload.options.written_value("stall-timeout-sec").is_none() {
            job.options
                .change_all(|options| options.stall_timeout_sec = options.stall_timeout_sec.min(DRILL_STALL_TIMEOUT_S));
        }
        job.options.append_result = false;
        job.salt = fresh_salt();
        job.keep_headers = case.expect.headers.iter().map(|(name, _)| name.clone()).collect();
        Self { client, in_pod, proof, job, event_time_scale }
    }

    /// Fetches the tokenizer before anything is deployed. A pod then gets it from here, and needs no network.
    pub async fn fetch_tokenizer(&mut self) -> Result<()> {
        let options = &mut self.job.options;
        let of_model = options.model.clone().filter(|model| model.contains('/'));
        let Some(name) = options.tokenizer.clone().or(of_model) else { return Ok(()) };
        if self.client != ClientKind::Native || name == tokenizer::BUILTIN {
            return Ok(());
        }
        match tokio::task::spawn_blocking(move || tokenizer::locate(&name)).await? {
            Ok(path) if self.in_pod => options.tokenizer = Some(path.to_string_lossy().into()),
            // It may be on the pod's node, or within the pod's reach.
            Err(_) if self.in_pod => {}
            // The client says that it takes the built-in one instead.
            Err(error) if options.tokenizer.is_none() && error.is::<tokenizer::Absent>() => {}
            located => drop(located?),
        }
        Ok(())
    }
}

/// The shape that the simulator starts for a stack.
pub fn simulated_topology(stack: &Stack, workload: &Workload) -> Topology {
    let mut topology = stack.topology.clone();
    topology.model = topology.model.or(workload.model().map(Into::into));
    // Other routers disaggregate whenever they have the roles; their routing only picks among the pods.
    if !matches!(stack.provider, Provider::Aibrix(_)) && topology.is_disaggregated() {
        topology.routing = topology.routing.filter(|routing| routing != "pd").map(|routing| format!("pd+{routing}"));
    }
    topology
}
