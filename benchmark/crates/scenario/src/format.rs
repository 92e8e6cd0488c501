//! The keys of scenario and workload files. The comments here become the editor's schema and `docs/reference/keys.md`.
#![expect(dead_code, reason = "some keys have no effect, and some are read where their line numbers are known")]

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub fn scenario_schema() -> Value {
    schemars::schema_for!(ScenarioFile).to_value()
}

pub fn workload_schema() -> Value {
    schemars::schema_for!(WorkloadFile).to_value()
}

/// Text that people also write without quotes, as a number or a boolean.
struct Scalar;

impl JsonSchema for Scalar {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Scalar".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": ["string", "number", "boolean"]})
    }
}

#[derive(JsonSchema)]
#[serde(untagged)]
enum OneOrMore<T> {
    One(T),
    More(Vec<T>),
}

/// A brixbench scenario.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct ScenarioFile {
    /// The scenario's name, which begins the name of each test.
    pub scenario: String,
    /// What a GPU costs, for the cases that name no price of their own.
    pub price: Option<PriceKeys>,
    /// The cases, which run in this order.
    pub tests: Vec<CaseKeys>,
    /// Verdicts on the cases.
    #[serde(default)]
    pub compare: Vec<CompareKeys>,
    /// Verdicts on the cases against their own earlier runs: one entry, or a list of them.
    #[serde(default)]
    #[schemars(with = "OneOrMore<HistoryKeys>")]
    pub history: Vec<HistoryKeys>,
    /// Studies that search a case's matrix for its best point.
    #[serde(default)]
    pub tune: Vec<TuneKeys>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("required" = ["name", "provider", "engine", "benchmark"]))]
pub struct CaseKeys {
    /// The name of the test, and of its folder.
    pub name: String,
    /// What serves the load: plain (or null) for the engine's objects alone, service, aibrix, dynamo, llmd, process or
    /// endpoint.
    pub provider: Option<ProviderName>,
    /// The engines, and where to find them.
    pub engine: EngineKeys,
    /// The workload file.
    pub benchmark: String,
    /// Load options that override those of the workload.
    #[serde(default)]
    pub vllm_args: BTreeMap<String, Value>,
    /// AIBrix: reinstall the whole control plane.
    #[serde(default)]
    pub fullstack: bool,
    /// AIBrix: apply the vke-dev overlays; needs fullstack.
    #[serde(default)]
    pub vke_dev: bool,
    /// A release of the provider.
    pub version: Option<String>,
    /// AIBrix: any git revision.
    #[schemars(with = "Option<Scalar>")]
    pub commit: Option<String>,
    /// AIBrix: a checkout, with its uncommitted edits.
    pub local_path: Option<String>,
    /// llm-d: Helm values of the router, in order.
    #[serde(default)]
    pub controlplane: Vec<String>,
    /// Dynamo: settings of its platform chart.
    pub platform: Option<PlatformKeys>,
    /// AIBrix: changes to the gateway, which are undone after the case.
    pub gateway: Option<GatewayKeys>,
    /// Values for `${NAME}` in the manifest or in the engine's keys. A list stands for several arguments, or for none.
    #[serde(default)]
    pub variables: BTreeMap<String, Value>,
    /// One test for each combination. A key is a load option, `variables.NAME` or `gateway.env.NAME` with a list of
    /// values, or any word with named sets of such keys.
    #[serde(default)]
    pub matrix: BTreeMap<String, Value>,
    /// Secrets to create, each as `KEY: {env: VARIABLE}` or `copyFrom: NAMESPACE/NAME`.
    #[serde(default)]
    pub secrets: BTreeMap<String, Value>,
    /// process, endpoint: how many GPUs serve, for GPU-hours, throughput per GPU and cost.
    pub gpus: Option<u32>,
    /// What this case's GPUs cost. It overrides the scenario's Price.
    pub price: Option<PriceKeys>,
    /// What must hold for the case to pass.
    pub expect: Option<ExpectKeys>,
    /// A search for the highest load, or the fewest replicas, that meet the SLO.
    pub capacity: Option<CapacityKeys>,
    /// Engine pods may come, go and turn unready during the load, as under an autoscaler.
    #[serde(default)]
    pub elastic: bool,
    /// What happens to the serving path during the load. They make the case a drill.
    #[serde(default)]
    pub events: Vec<EventKeys>,
    /// service: consent to events, which kill, restart or scale pods that brixbench did not deploy.
    #[serde(default)]
    pub allow_disruption: bool,
}

/// One event of a drill. A target is a role, a workload, a local process or replica, `engines` or `gateway`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EventKeys {
    /// The time since the start of the load, such as 30s.
    #[schemars(with = "Scalar")]
    pub at: String,
    /// Ends the busiest pod or process of this target without grace. A local process is started again.
    pub kill: Option<String>,
    /// Ends the busiest pod or process of this target with grace. A local process is started again.
    pub stop: Option<String>,
    /// A rolling restart of this target.
    pub restart: Option<String>,
    /// Gives this target the number of `replicas`.
    pub scale: Option<String>,
    /// The number of replicas after `scale`.
    pub replicas: Option<u32>,
    /// A rolling upgrade to what the case would be with these values, as in `{variables.TAG: v2}`.
    pub set: Option<BTreeMap<String, Value>>,
    /// A file of any objects, such as those of Chaos Mesh.
    pub apply: Option<String>,
    /// How long the applied objects stay (default: until the load ends).
    #[schemars(with = "Option<Scalar>")]
    pub r#for: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProviderName {
    Plain,
    Service,
    Aibrix,
    Dynamo,
    Llmd,
    Process,
    Endpoint,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EngineKeys {
    /// The kind of engine, such as vllm. It is recorded, and `simulator` labels the result as simulated.
    pub r#type: Option<String>,
    /// The Kubernetes objects of the engine.
    pub manifest: Option<String>,
    /// Instead of a manifest: a chart to render.
    pub helm: Option<HelmKeys>,
    /// Instead of a manifest: the folder of a kustomization.
    pub kustomize: Option<String>,
    /// Where the client goes, and the objects that name no namespace.
    pub namespace: Option<String>,
    /// The Service to load. plain: NAME or NAME:PORT, unless the objects have only one. service: NAMESPACE/NAME:PORT.
    /// Begin it with https:// for a Service that speaks TLS.
    pub service: Option<String>,
    /// service: the label selector of the engines, where they are not the Service's own pods.
    pub pods: Option<String>,
    /// process: the server's program and arguments, with {port}. No shell reads them.
    #[serde(default)]
    #[schemars(extend("type" = ["array", "string"], "items" = {}))]
    pub command: Vec<String>,
    /// process: several programs, such as a router and its workers.
    #[serde(default)]
    pub processes: Vec<ProcessKeys>,
    /// process: the name of the process that gets the load (default: the last).
    pub serves: Option<String>,
    /// process: variables to add to the environment of each.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Scalar>")]
    pub env: BTreeMap<String, String>,
    /// endpoint: the address of the server.
    pub url: Option<String>,
    /// The URLs of the engines' metrics, to sample instead of those that are found.
    #[serde(default)]
    pub metrics: Vec<String>,
    /// How often the engines' metrics are read, such as 5s; or `ends` for only before and after the load (default: as
    /// often as takes under 0.5% of the engines' time).
    pub metrics_period: Option<String>,
    /// The URLs of the pages of dcgm-exporter or AMD's exporter, to read instead of those that are found.
    #[serde(default)]
    pub gpu_metrics: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HelmKeys {
    /// A folder, an archive, an oci:// address, or a chart of a repository.
    pub chart: String,
    /// The URL of the chart's repository.
    pub repo: Option<String>,
    /// The version of a remote chart.
    #[schemars(with = "Option<Scalar>")]
    pub version: Option<String>,
    /// The release's name, with which most charts begin those of their objects (default: engine).
    pub release: Option<String>,
    /// Files of values; later ones win.
    #[serde(default)]
    pub values: Vec<String>,
    /// Single values, as for `helm --set`. They override the files.
    #[serde(default)]
    pub set: BTreeMap<String, Value>,
    /// What the chart finds in `.Capabilities.APIVersions`, as for `helm template --api-versions`.
    #[serde(default)]
    pub api_versions: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProcessKeys {
    /// Letters, digits, `-` and `_`. Its replicas are called NAME-0, NAME-1 and so on.
    pub name: String,
    /// The program and its arguments, with {port}, {NAME.port}, {NAME.urls} and {dir}. No shell reads them.
    #[schemars(extend("type" = ["array", "string"], "items" = {}))]
    pub command: Vec<String>,
    /// How many to start, up to 64 (default 1).
    #[schemars(with = "Option<Scalar>")]
    pub replicas: Option<String>,
    /// Environment variables that override engine.env.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Scalar>")]
    pub env: BTreeMap<String, String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PlatformKeys {
    /// Dynamo: Helm values of the platform chart.
    pub values_file: Option<String>,
}

/// AIBrix: changes to the gateway, which are undone after the case.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GatewayKeys {
    /// Environment variables for all the gateway's containers. Null unsets one.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Option<Scalar>>")]
    pub env: BTreeMap<String, Option<String>>,
    /// Files of objects to apply, or of patches with a patchTarget.
    #[serde(default)]
    pub resources: Vec<String>,
    /// How a gateway is built from source.
    pub image: Option<GatewayImageKeys>,
}

/// How a gateway is built from source.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GatewayImageKeys {
    /// The image to build on. With `version`, its repository at that version's tag is run.
    pub base_image: Option<String>,
    /// The repository to push the built image to.
    pub output_repository: Option<String>,
}

/// What must hold for the case to pass.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExpectKeys {
    /// Bounds on keys of bench_results.json.
    #[serde(default)]
    pub metrics: BTreeMap<String, BoundKeys>,
    /// Regular expressions that some engine's log must match.
    #[serde(default)]
    pub logs: Vec<String>,
    /// Counters of the engines' /metrics that must rise during the load.
    #[serde(default)]
    pub counters: Vec<String>,
    /// Response headers that every successful request must carry, each with a regular expression or null.
    #[serde(default)]
    pub headers: BTreeMap<String, Option<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BoundKeys {
    /// The lowest value that passes.
    pub min: Option<f64>,
    /// The highest value that passes.
    pub max: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PriceKeys {
    /// Dollars for one GPU and one hour: a number, or one for each GPU type, as in `{H100: 2.50, A100: 1.20}`.
    pub gpu_hour: Value,
}

/// A search for the highest load, or the fewest replicas, that meet expect.metrics and the workload's goodput limits.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CapacityKeys {
    /// The lowest request rate to try.
    pub min_rate: Option<f64>,
    /// The highest request rate to try.
    pub max_rate: Option<f64>,
    /// In place of the rates: the lowest number of requests in flight at all times.
    pub min_concurrency: Option<u32>,
    /// The highest number of requests in flight at all times.
    pub max_concurrency: Option<u32>,
    /// In place of the rates: the lowest multiple of the traffic in a log or a trace.
    pub min_scale: Option<f64>,
    /// The highest multiple of the traffic in a log or a trace.
    pub max_scale: Option<f64>,
    /// In place of the rates: the variable that sets the replicas, as in `variables.REPLICAS`. The search finds the fewest
    /// from `min` to `max` that serve the load.
    pub fewest: Option<String>,
    /// The fewest replicas to try (default 1).
    pub min: Option<u32>,
    /// The most replicas to try.
    pub max: Option<u32>,
    /// Stop when the two bounds are within this many percent, or as near as noise lets them be (default 5).
    pub precision: Option<f64>,
    /// The percentage of requests that must meet the goodput limits (default 99).
    pub attainment: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CompareKeys {
    /// The test's name (default compare-BASELINE).
    pub name: Option<String>,
    /// The case to compare with. Two matrices with the same points are compared point by point.
    pub baseline: String,
    /// The cases to judge.
    pub candidates: Vec<String>,
    /// Keys of bench_results.json (default: the medians and tails of TTFT, TPOT and E2EL, output throughput, SLO
    /// attainment and the error rate).
    #[serde(default)]
    pub metrics: Vec<String>,
    /// How many percent worse is a regression (default 5). The default tails get twice that, and at least 20.
    pub threshold: Option<f64>,
    /// Thresholds of single metrics.
    #[serde(default)]
    pub thresholds: BTreeMap<String, f64>,
    /// How often the baseline and each candidate are run at least (default: until the verdict is decided).
    pub repeat: Option<u32>,
    /// More runs while the verdict is undecided, up to this many and at most 100 (default: `repeat`, or else 8).
    pub max_repeat: Option<u32>,
    /// How many loads each arm gets in one pair (default: 1 with `repeat` or `noise`, or else by their cost and noise).
    pub loads: Option<u32>,
    /// By how many percent the medians of one run vary, if you know. One pair can then decide.
    pub noise: Option<f64>,
    /// Pass where all planned pairs leave it in doubt, and no estimate is over twice its threshold.
    #[serde(default)]
    pub allow_inconclusive: bool,
    /// Run all arms on one set of engines. They may then differ only in the gateway or the load.
    #[serde(default)]
    pub share_engines: bool,
    /// What may differ between the arms: workload, hardware, lengths, client, or single load options.
    #[serde(default)]
    pub differ: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HistoryKeys {
    /// The cases to judge. Each gets a test, history-CASE (default: all).
    #[serde(default)]
    pub cases: Vec<String>,
    /// A folder of runs, or a store such as s3://BUCKET/PREFIX (default: the folder that runs are written to).
    pub from: Option<String>,
    /// How many of the latest runs give the usual level and the noise (default 20).
    pub runs: Option<u32>,
    /// Keys of bench_results.json (default: the medians and tails of TTFT, TPOT and E2EL, output throughput, SLO
    /// attainment and the error rate).
    #[serde(default)]
    pub metrics: Vec<String>,
    /// How many percent worse is a regression (default 5). The default tails get twice that, and at least 20.
    pub threshold: Option<f64>,
    /// Thresholds of single metrics.
    #[serde(default)]
    pub thresholds: BTreeMap<String, f64>,
    /// A run, or a commit. The level from there on is taken as normal, which ends a regression.
    #[schemars(with = "Option<Scalar>")]
    pub accept: Option<String>,
    /// Pass while the history is new, or noise leaves a change of up to twice the threshold in doubt.
    #[serde(default)]
    pub allow_inconclusive: bool,
    /// What an earlier run may differ in and still count: target, scenario, branch, or what a comparison's `differ` takes.
    #[serde(default)]
    pub differ: Vec<String>,
}

/// One test, which searches a case's matrix. The points of that matrix are then no tests.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TuneKeys {
    /// The test's name (default tune-CASE).
    pub name: Option<String>,
    /// The case whose matrix is searched.
    pub case: String,
    /// The key of bench_results.json to improve (default cost_per_million_output_tokens).
    pub goal: Option<String>,
    /// The point to beat, by the keys of the matrix. A key that is left out has its first value.
    #[serde(default)]
    pub baseline: BTreeMap<String, Value>,
    /// The most to spend, with the confirmation (default: a fifth of the runs that the whole matrix would take, and at
    /// least 16, or 48 with `capacity`).
    pub budget: Option<BudgetKeys>,
}

/// Give one of these.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BudgetKeys {
    /// The most runs, from 6 (18 with `capacity`) to 2,000. Each step of a capacity search is a run.
    pub runs: Option<u32>,
    /// The most GPU-hours.
    pub gpu_hours: Option<f64>,
    /// The longest time, such as 2h.
    #[schemars(with = "Option<Scalar>")]
    pub duration: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ClientKind {
    VllmBench,
    Native,
}

impl ClientKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::VllmBench => "vllm-bench",
            Self::Native => "native",
        }
    }
}

/// A brixbench workload.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadFile {
    /// The client: `native` is brixbench's own, and `vllm-bench` runs `vllm bench serve` in a pod.
    pub kind: ClientKind,
    /// The load options: flags of `brixbench load` or `vllm bench serve`, without their dashes. Only `model` is needed.
    pub vllm_args: BTreeMap<String, Value>,
    /// vllm-bench: arguments to pass on unchecked.
    #[serde(default)]
    #[schemars(with = "Vec<Scalar>")]
    pub extra_args: Vec<String>,
    /// native: loads that run at once, by name. Each lays its own flags over `vllmArgs`.
    #[serde(default)]
    pub classes: BTreeMap<String, Option<BTreeMap<String, Value>>>,
    /// The image of the client's pod, which is needed on a cluster.
    pub image: Option<String>,
    /// The `resources` of the client's container.
    pub pod_resources: Option<Value>,
    /// The `env` of the client's container.
    #[serde(default)]
    pub pod_env: Vec<Value>,
    /// Keys of the client pod's spec, such as nodeSelector, tolerations or imagePullSecrets.
    #[serde(default)]
    pub pod_spec: BTreeMap<String, Value>,
    /// Labels for the client's pod, such as `kueue.x-k8s.io/queue-name` or `sidecar.istio.io/inject`.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Scalar>")]
    pub pod_labels: BTreeMap<String, String>,
    /// Annotations for the client's pod.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Scalar>")]
    pub pod_annotations: BTreeMap<String, String>,
    /// native: how many pods share the load, up to 64 (default 1).
    pub clients: Option<u32>,
    /// Unmeasured requests with other prompts, which are sent first (default 0).
    pub warmup_requests: Option<u32>,
    /// The length of a timeslice, such as 250ms; a number is seconds (default 1s).
    #[schemars(with = "Option<Scalar>")]
    pub slice_duration: Option<String>,
    /// A folder of the node, mounted read-only at the same path (default: /data01/models, if a path lies in it).
    pub model_host_path: Option<String>,
    /// A folder of the node, mounted read-only at /root (default: /root, if a path lies in it). Its .cache/huggingface
    /// is writable where the tokenizer is a hub name.
    pub root_host_path: Option<String>,
    /// Names of the files that are written.
    pub artifacts: Option<ArtifactKeys>,
    /// Has no effect.
    pub execution: Option<Execution>,
    /// Has no effect.
    pub namespace: Option<String>,
    /// Has no effect.
    pub pod_name: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Execution {
    Cluster,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ArtifactKeys {
    /// A second name for bench_results.json.
    pub result_filename: Option<String>,
    /// Has no effect.
    pub log_dir: Option<String>,
}
