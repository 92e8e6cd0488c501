//! A scenario with every file read and checked. Nothing after this point meets bad input.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use brixbench_model::{Bound, Capacity, Searched};
use brixbench_model::{HistoryPlan, Plan, Price, StudyPlan, SweepPoint, Topology};
use regex::Regex;
use serde_json::Value;
use url::Url;

use crate::events::Event;
pub use crate::manifest::ServicePort;
use crate::manifest::{self, Manifest, Object};
use crate::process::Processes;
use crate::workload::Workload;

/// The namespaces that are ours by convention: of plain and AIBrix cases, of Dynamo's and of llm-d's.
pub const OWN_NAMESPACES: [&str; 3] = ["brixbench-adhoc", "brixbench-dynamo", "brixbench-llmd"];

#[derive(Clone, Debug)]
pub struct Scenario {
    pub name: String,
    pub path: PathBuf,
    /// In file order, with each matrix expanded.
    pub cases: Vec<Case>,
    pub comparisons: Vec<Plan>,
    pub histories: Vec<HistoryPlan>,
    pub studies: Vec<StudyPlan>,
}

/// A position among a scenario's cases, comparisons, histories or studies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Case(usize),
    Comparison(usize),
    History(usize),
    Study(usize),
}

#[derive(Clone, Debug)]
pub struct Case {
    pub name: String,
    /// Its entry of `Tests`, as written.
    pub entry: Arc<Value>,
    pub serving: Serving,
    /// The engines' variables, flags and manifest, without secrets.
    pub setup: BTreeMap<String, String>,
    pub engine_type: Option<String>,
    /// Pages to sample instead of those that are found.
    pub metrics_urls: Vec<Url>,
    pub metrics_period: MetricsPeriod,
    /// Pages of GPU exporters to read instead of those that are found.
    pub gpu_metrics_urls: Vec<Url>,
    pub workload: Workload,
    pub expect: Expectations,
    pub capacity: Option<Capacity>,
    /// A case with events is a drill. They are in the order of their times.
    pub events: Vec<Event>,
    pub sweep: Option<SweepPoint>,
    /// The keys that its point of the matrix sets, with their values as they were written.
    pub settings: BTreeMap<String, Value>,
    /// It is a point of a study, and no test.
    pub is_studied: bool,
    /// A search for the fewest replicas has the case for each count, from its `min` on.
    pub sizes: Vec<Case>,
    /// Equal for the points of a matrix that differ only in their load, and so can share a deployment.
    pub deployment_key: String,
    /// Equal for the cases whose engines are the same, whatever their gateway and their load.
    pub engines_key: String,
    /// It is an arm of a comparison with `shareEngines`, or a point of a study.
    pub shares_engines: bool,
    /// As the scenario states them, where they cannot be counted.
    pub gpus: Option<u32>,
    pub price: Option<Price>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Serving {
    Kubernetes(Box<Stack>),
    Process(Processes),
    Endpoint(Url),
}

#[derive(Clone, Debug)]
pub struct Stack {
    pub provider: Provider,
    pub manifest: Manifest,
    /// Of the client, and of the objects that name none.
    pub namespace: String,
    pub topology: Topology,
    /// Its engine pods need not stay the same.
    pub is_elastic: bool,
    pub secrets: Vec<Secret>,
}

#[derive(Clone, Debug)]
pub struct Secret {
    pub name: String,
    pub source: SecretSource,
}

#[derive(Clone, Debug)]
pub enum SecretSource {
    /// Each key with the environment variable that holds its value.
    Env(BTreeMap<String, String>),
    Copy {
        namespace: String,
        name: String,
    },
}

#[derive(Clone, Debug)]
pub enum Provider {
    Plain(ServicePort),
    Service(Running),
    Aibrix(Aibrix),
    Dynamo(Dynamo),
    Llmd(Llmd),
}

/// A Service that someone else has deployed.
#[derive(Clone, Debug)]
pub struct Running {
    pub service: ServicePort,
    /// The label selector of its engines, where they are not the pods that it selects.
    pub pods: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Aibrix {
    pub source: Source,
    pub fullstack: bool,
    pub vke_dev: bool,
    /// `None` unsets.
    pub gateway_env: BTreeMap<String, Option<String>>,
    pub gateway_resources: Vec<GatewayFile>,
    pub base_image: Option<String>,
    pub output_repository: Option<String>,
}

impl Aibrix {
    pub const MODEL_LABEL: &str = manifest::MODEL_LABEL;
    /// The timeout of the released route, which also cuts a reply that is still streaming.
    pub const REQUEST_LIMIT_S: u64 = 120;
    /// Envoy's default circuit breakers, which the release leaves as they are.
    pub const MAX_REQUESTS_AT_ONCE: u64 = 1024;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Version(String),
    Commit(String),
    /// May not exist on this machine.
    LocalPath(PathBuf),
}

#[derive(Clone, Debug)]
pub struct GatewayFile {
    pub path: PathBuf,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug)]
pub enum Change {
    Apply(Object),
    Patch(Patch),
}

#[derive(Clone, Debug)]
pub struct Patch {
    /// In any case, as kubectl takes it.
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
    /// Otherwise a JSON merge patch.
    pub strategic: bool,
    pub body: Value,
}

#[derive(Clone, Debug)]
pub struct Dynamo {
    /// `vX.Y.Z`.
    pub version: String,
    pub values: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct Llmd {
    /// `vX.Y.Z`.
    pub version: String,
    pub values: Vec<PathBuf>,
}

#[derive(Clone, Debug, Default)]
pub struct Expectations {
    pub bounds: Vec<Bound>,
    pub logs: Vec<Regex>,
    pub counters: Vec<String>,
    /// By lower-case name.
    pub headers: Vec<(String, Regex)>,
}

impl Scenario {
    pub fn case(&self, name: &str) -> Option<&Case> {
        self.cases.iter().find(|case| case.name == name)
    }

    pub fn points_of<'a>(&'a self, study: &'a StudyPlan) -> impl Iterator<Item = &'a Case> {
        self.cases
            .iter()
            .filter(|case| case.is_studied && case.sweep.as_ref().is_some_and(|point| point.case == study.case))
    }

    pub fn history_of(&self, case: &str) -> Option<&HistoryPlan> {
        self.histories.iter().find(|plan| plan.case == case)
    }
}

impl Case {
    pub fn has_slo(&self) -> bool {
        !self.expect.bounds.iter().all(Bound::is_on_capacity) || !self.workload.options.goodput.is_empty()
    }

    /// Gives the case that runs at one level of its search.
    pub fn at(&self, over: Searched, level: f64) -> anyhow::Result<Self> {
        match self.capacity.filter(|_| over == Searched::Replicas) {
            Some(search) => Ok(self.sizes[(level - search.min) as usize].clone()),
            None => Ok(Self { workload: self.workload.at(over, level)?, ..self.clone() }),
        }
    }
}

impl Serving {
    pub fn stack(&self) -> Option<&Stack> {
        match self {
            Self::Kubernetes(stack) => Some(stack),
            Self::Process(_) | Self::Endpoint(_) => None,
        }
    }

    pub fn starts_engines(&self) -> bool {
        match self {
            Self::Kubernetes(stack) => !matches!(stack.provider, Provider::Service(_)),
            Self::Process(_) => true,
            Self::Endpoint(_) => false,
        }
    }

    /// As results record it.
    pub fn provider_name(&self) -> &'static str {
        match self {
            Self::Process(_) => "process",
            Self::Endpoint(_) => "endpoint",
            Self::Kubernetes(stack) => match stack.provider {
                Provider::Plain(_) => "vllm",
                Provider::Service(_) => "service",
                Provider::Aibrix(_) => "aibrix",
                Provider::Dynamo(_) => "dynamo",
                Provider::Llmd(_) => "llmd",
            },
        }
    }
}

impl Provider {
    /// The release that the scenario asks for.
    pub fn version(&self) -> Option<&str> {
        match self {
            Self::Aibrix(Aibrix { source: Source::Version(version), .. })
            | Self::Dynamo(Dynamo { version, .. })
            | Self::Llmd(Llmd { version, .. }) => Some(version),
            Self::Aibrix(_) | Self::Plain(_) | Self::Service(_) => None,
        }
    }
}

/// How often the engines' metrics are read during the load.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MetricsPeriod {
    /// As often as the engines can answer without being disturbed.
    Affordable,
    Every(std::time::Duration),
    /// Only before and after the load.
    Ends,
}
