//! The `BENCHMARK_*` variables and the flags that go with them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use brixbench_model::{Origin, Target};
use brixbench_store::redact;
use clap::ValueEnum;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::format::ClientKind;
use crate::yaml::boolean;

const PREFIX: &str = "BENCHMARK_";
const LLMD_CHART: &str = "oci://ghcr.io/llm-d/charts/llm-d-router-standalone";
const LLMD_CRD_PROJECT: &str = "kubernetes-sigs/gateway-api-inference-extension";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum TargetKind {
    /// The active kubeconfig context
    Cluster,
    /// A simulator on this machine, with each case's replicas and routing
    Simulated,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Benchmark")]
pub struct Flags {
    /// The scenario to run. Naming one also makes the cluster the target [default: all in testdata/scenarios]
    #[arg(long, value_name = "FILE")]
    pub scenario: Option<PathBuf>,
    /// Where the cases run [default: cluster with --scenario, and otherwise simulated]
    #[arg(long, value_enum)]
    pub target: Option<TargetKind>,
    /// Stop, collect and tear down after this long, such as 30m
    #[arg(long, value_parser = duration)]
    pub timeout: Option<Duration>,
    /// Continue a run with the cases that did not finish
    #[arg(long, value_name = "RUN")]
    pub resume: Option<PathBuf>,
    /// Reuse the deployment that an earlier --keep left, if it is unchanged, and leave it running
    #[arg(long)]
    pub keep: bool,
    /// Change a load option, or variables.NAME, in every case
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Remove what earlier cases left, before each case [default: true]
    #[arg(long = "benchmark.reset", value_name = "BOOL", value_parser = switch, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub reset: Option<bool>,
    /// Tear down after each case [default: true]
    #[arg(long = "benchmark.cleanup", value_name = "BOOL", value_parser = switch, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub cleanup: Option<bool>,
    /// Create PodMonitors, so that a Prometheus operator scrapes the pods [default: true]
    #[arg(long = "benchmark.pod-monitoring", value_name = "BOOL", value_parser = switch, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub pod_monitoring: Option<bool>,
    /// Publish the run to object storage [default: false]
    #[arg(long = "benchmark.publish", value_name = "BOOL", value_parser = switch, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub publish: Option<bool>,
    /// Fail the run when publishing fails [default: false]
    #[arg(long = "benchmark.publish-strict", value_name = "BOOL", value_parser = switch, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub publish_strict: Option<bool>,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// Where `testdata/` and `.tmp/` are, and where relative settings count from.
    pub root: PathBuf,
    pub scenario: Option<PathBuf>,
    /// As asked for; see [`Self::target`].
    pub chosen_target: Option<TargetKind>,
    pub resume: Option<PathBuf>,
    pub timeout: Option<Duration>,
    pub log_dir: PathBuf,
    pub timezone: TimeZone,
    pub reset: bool,
    pub cleanup: bool,
    /// Reuse an unchanged deployment. `cleanup` is then off.
    pub keep: bool,
    /// Each as `KEY=VALUE`.
    pub set: Vec<String>,
    pub client: Option<ClientKind>,
    pub client_binary: Option<PathBuf>,
    pub harness_binary: Option<PathBuf>,
    pub simulate_whole: bool,

    pub ready_timeout: Duration,
    pub pending_timeout: Duration,
    pub teardown_timeout: Duration,
    /// The cluster removes what a run deployed once it has been gone for this long.
    pub release_after: Option<Duration>,
    /// The harness runs in a pod, for a user who has submitted it.
    pub submitter: Option<Submitter>,
    pub restart_budget: u32,
    pub strip_finalizers: bool,
    /// Holds the locks and the undo journals. Without it, the user's rights decide.
    pub state_namespace: Option<String>,
    pub pod_monitoring: bool,
    pub pod_monitoring_strict: bool,

    pub skip_stormservice_preflight: bool,
    pub gateway_endpoint: Option<String>,
    pub gateway_image: Option<String>,
    pub gateway_commit: Option<String>,
    /// A program with Docker's `build`, `push` and `manifest inspect`.
    pub image_builder: String,
    pub mirrors: Mirrors,

    pub pushgateway_url: Option<String>,
    pub pushgateway_job: String,
    pub publish: bool,
    pub publish_strict: bool,

    pub warnings: Vec<String>,
}

/// What a detached run records as the attached run of its submitter would have.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submitter {
    /// The run's name, as `NAMESPACE/NAME`.
    pub run: String,
    pub target: Target,
    pub origin: Option<Origin>,
}

/// Where providers get their sources. A release's files are at `<releases>/<version>/<file>`.
#[derive(Clone, Debug)]
pub struct Mirrors {
    pub aibrix_repository: String,
    pub aibrix_releases: String,
    pub dynamo_repository: String,
    pub llmd_repository: String,
    pub llmd_chart: String,
    pub llmd_crd_releases: String,
}

impl Mirrors {
    fn new(root: &Path, env: &mut Env) -> Result<Self> {
        // Git runs in another folder, so a local repository needs its whole path.
        let whole =
            |text: String| if root.join(&text).exists() { root.join(text).to_string_lossy().into() } else { text };
        let repository =
            |text: Option<String>, name: &str| text.map_or(format!("https://github.com/{name}.git"), whole);
        let releases =
            |url: Option<String>, name: &str| url.unwrap_or(format!("https://github.com/{name}/releases/download"));
        Ok(Self {
            aibrix_repository: repository(env.text("AIBRIX_REPOSITORY"), "vllm-project/aibrix"),
            aibrix_releases: releases(env.parsed("AIBRIX_RELEASES", http_url)?, "vllm-project/aibrix"),
            dynamo_repository: repository(env.text("DYNAMO_REPOSITORY"), "ai-dynamo/dynamo"),
            llmd_repository: repository(env.text("LLMD_REPOSITORY"), "llm-d/llm-d"),
            llmd_chart: env.text("LLMD_CHART").map_or(LLMD_CHART.into(), whole),
            llmd_crd_releases: releases(env.parsed("LLMD_CRD_RELEASES", http_url)?, LLMD_CRD_PROJECT),
        })
    }
}

impl Settings {
    pub fn from_env(root: &Path, flags: &Flags) -> Result<Self> {
        let variables = std::env::vars_os().map(|(k, v)| (k.to_string_lossy().into(), v.to_string_lossy().into()));
        Self::new(root, flags, variables)
    }

    pub fn new(root: &Path, flags: &Flags, variables: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let mut env = Env::new(variables);
        let minutes = |count: u64| Duration::from_secs(60 * count);
        let path = |flag: &Option<PathBuf>, variable: Option<String>| {
            Some(root.join(flag.clone().or(variable.map(Into::into))?))
        };
        let keep = env.switch("KEEP", flags.keep.then_some(true))?.unwrap_or(false);
        let mut settings = Self {
            root: root.into(),
            scenario: path(&flags.scenario, env.text("SCENARIO")),
            chosen_target: flags.target.or(env.parsed("TARGET", |text| {
                TargetKind::from_str(text, true).map_err(|_| anyhow!("expected cluster or simulated"))
            })?),
            resume: path(&flags.resume, env.text("RESUME")),
            // As in Go, 0 means no limit.
            timeout: flags.timeout.or(env.parsed("TIMEOUT", duration)?).filter(|limit| !limit.is_zero()),
            log_dir: root.join(env.text("LOG_DIR").unwrap_or("testdata/logs".into())),
            timezone: env.parsed("TIMEZONE", |name| Ok(TimeZone::get(name)?))?.unwrap_or(TimeZone::UTC),
            reset: env.switch("RESET_BEFORE_TEST", flags.reset)?.unwrap_or(true),
            cleanup: env.switch("CLEANUP_AFTER_TEST", flags.cleanup)?.unwrap_or(true) && !keep,
            keep,
            set: flags.set.clone(),
            client: env.parsed("CLIENT", |text| match text.to_lowercase().as_str() {
                "native" => Ok(ClientKind::Native),
                _ => bail!("expected native"),
            })?,
            client_binary: path(&None, env.text("CLIENT_BINARY")),
            harness_binary: path(&None, env.text("HARNESS_BINARY")),
            simulate_whole: env.switch("SIMULATE_WHOLE", None)?.unwrap_or(false),

            ready_timeout: env.parsed("READY_TIMEOUT", duration)?.unwrap_or(minutes(30)),
            pending_timeout: env.parsed("PENDING_TIMEOUT", duration)?.unwrap_or(minutes(10)),
            teardown_timeout: env.parsed("TEARDOWN_TIMEOUT", duration)?.unwrap_or(minutes(10)),
            release_after: Some(env.parsed("RELEASE_AFTER", release_time)?.unwrap_or(minutes(30)))
                .filter(|it| !it.is_zero()),
            submitter: env.parsed("SUBMITTER", |text| Ok(serde_json::from_str(text)?))?,
            restart_budget: env.parsed("RESTART_BUDGET", |text| Ok(text.parse()?))?.unwrap_or(2),
            strip_finalizers: env.switch("STRIP_FINALIZERS", None)?.unwrap_or(false),
            state_namespace: env.text("STATE_NAMESPACE"),
            pod_monitoring: env.switch("POD_MONITORING", flags.pod_monitoring)?.unwrap_or(true),
            pod_monitoring_strict: env.switch("POD_MONITORING_STRICT", None)?.unwrap_or(false),

            skip_stormservice_preflight: env.switch("SKIP_STORMSERVICE_PREFLIGHT", None)?.unwrap_or(false),
            gateway_endpoint: env.parsed("GATEWAY_ENDPOINT", http_url)?,
            gateway_image: env.text("GATEWAY_IMAGE"),
            gateway_commit: env.parsed("GATEWAY_COMMIT", |text| {
                ensure!(text.len() == 40 && hex::decode(text).is_ok(), "expected 40 hex digits");
                Ok(text.to_lowercase())
            })?,
            image_builder: env.text("IMAGE_BUILDER").unwrap_or("docker".into()),
            mirrors: Mirrors::new(root, &mut env)?,

            pushgateway_url: env.parsed("PUSHGATEWAY_URL", http_url)?,
            pushgateway_job: env.text("PUSHGATEWAY_JOB").unwrap_or("benchmark-suite".into()),
            publish: env.switch("PUBLISH_RESULTS", flags.publish)?.unwrap_or(false),
            publish_strict: env.switch("PUBLISH_STRICT", flags.publish_strict)?.unwrap_or(false),
            warnings: Vec::new(),
        };
        if settings.gateway_commit.is_some() && settings.gateway_image.is_none() {
            bail!("{PREFIX}GATEWAY_COMMIT says what {PREFIX}GATEWAY_IMAGE was built from, and that is not set");
        }
        settings.warnings = env.finish();
        Ok(settings)
    }

    /// A cluster is touched only on request: by name, or by naming a scenario.
    pub fn target(&self) -> TargetKind {
        self.chosen_target.unwrap_or(if self.scenario.is_some() { TargetKind::Cluster } else { TargetKind::Simulated })
    }

    /// `set` as it may be stored.
    pub fn shown_set(&self) -> Vec<String> {
        self.set.iter().map(|setting| redact::text(setting)).collect()
    }

    /// For downloads, checkouts and what `clean` needs to find.
    pub fn cache_dir(&self) -> PathBuf {
        self.root.join(".tmp")
    }
}

/// Such as `90s` or `1h30m`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration> {
    const TEN_YEARS: Duration = Duration::from_secs(10 * 365 * 86_400);
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    (seconds.or_else(|| humantime::parse_duration(text.trim()).ok()))
        .map(|duration| duration.min(TEN_YEARS))
        .context("expected a duration such as 250ms, 90s or 1h30m")
}

/// 0 means never.
fn release_time(text: &str) -> Result<Duration> {
    let time = duration(text)?;
    ensure!(time.is_zero() || time >= Duration::from_secs(10), "expected at least 10s, or 0 for never");
    Ok(time)
}

fn switch(text: &str) -> Result<bool> {
    boolean(text).context("expected true or false")
}

fn http_url(text: &str) -> Result<String> {
    let text = if text.contains("://") { text.into() } else { format!("http://{text}") };
    ensure!(matches!(url::Url::parse(&text)?.scheme(), "http" | "https"), "expected an http or https address");
    Ok(text.trim_end_matches('/').into())
}

/// The variables by their names without the prefix. It remembers which were asked for, to spot slips in the rest.
struct Env {
    unread: BTreeMap<String, String>,
    known: Vec<&'static str>,
    warnings: Vec<String>,
}

impl Env {
    fn new(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let ours = variables.into_iter().filter_map(|(name, value)| Some((name.strip_prefix(PREFIX)?.into(), value)));
        Self { unread: ours.collect(), known: Vec::new(), warnings: Vec::new() }
    }

    fn text(&mut self, name: &'static str) -> Option<String> {
        self.known.push(name);
        self.unread.remove(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn parsed<T>(&mut self, name: &'static str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        let shown = |text: &str| format!("{PREFIX}{name}={}", redact::text(text));
        self.text(name).map(|text| parse(&text).with_context(|| shown(&text))).transpose()
    }

    /// As in the Go brixbench, the variable beats its flag.
    fn switch(&mut self, name: &'static str, flag: Option<bool>) -> Result<Option<bool>> {
        let variable = self.parsed(name, switch)?;
        if let (Some(variable), Some(flag)) = (variable, flag)
            && variable != flag
        {
            self.warnings.push(format!("{PREFIX}{name}={variable} overrides the flag that says {flag}"));
        }
        Ok(variable.or(flag))
    }

    fn finish(mut self) -> Vec<String> {
        for name in self.unread.keys() {
            let is_slip =
                |known: &&&str| strsim::damerau_levenshtein(name, known) <= 2 || known.starts_with(&format!("{name}_"));
            if let Some(known) = self.known.iter().find(is_slip) {
                self.warnings.push(format!("{PREFIX}{name} is not a setting; did you mean {PREFIX}{known}?"));
            }
        }
        self.warnings
    }
}
