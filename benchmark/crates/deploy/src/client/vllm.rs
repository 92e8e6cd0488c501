//! `vllm bench serve` in a pod.
//!
//! Warm-up and measurement are containers of their own, so their arguments stay lists. A third keeps the volume
//! open afterwards, so that the result is fetched as a file and never travels in a log.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use brixbench_api::Api;
use brixbench_model::{Class, Phase, Prompts, Property, ROUTING_HEADER, properties_of};
use brixbench_scenario::manifest::Object;
use brixbench_scenario::{ClientPod, Flag, Workload};
use brixbench_store::{files, redact};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::common::{
    CLIENT_LABEL, SCRATCH, literal, metadata, pod_name, pods_called, store_evidence, volumes, whole_log,
};
use super::fit::{self, Fit, Size};
use crate::Site;
use crate::cluster::pod::{self, Trouble};
use crate::cluster::{Check, Crashes, Meta, ObjectRef, Pod, Refused};
use crate::retry::MAX_OUTAGE;

const CLIENT: &str = "vllm-bench";
const HOLDER: &str = "results";
const RESULT: &str = "result.json";
/// Some images put vLLM on the path only in a login shell, and have no `vllm` command.
/// The client would also send the load through a proxy that its environment names.
const LAUNCH: &str = r#"export no_proxy="$BRIXBENCH_TARGET,${no_proxy:-$NO_PROXY}"
command -v vllm >/dev/null && exec vllm "$@"
exec bash -lc 'exec python3 -m vllm.entrypoints.cli.main "$@"' bash "$@""#;
/// Moves the warm-up's seed far from any that a measured run gets.
const WARMUP_SEED_SHIFT: u64 = 1 << 31;
const NO_DEADLINE: Duration = Duration::from_secs(365 * 86_400);

const FIRST_DIALECT: Dialect = Dialect { endpoint_type: true, header: true };
const CLIENT_SIZE: Size = Size { cpu: ["1", "2"], memory: ["2Gi", "8Gi"] };
const HOLDER_SIZE: Size = Size { cpu: ["10m", "500m"], memory: ["32Mi", "128Mi"] };

/// What a client takes. Releases and vendors' builds differ, and only a refusal tells.
#[derive(Clone, Copy, PartialEq)]
pub struct Dialect {
    /// Old releases choose the API by `--endpoint-type`; new ones refuse that flag.
    pub endpoint_type: bool,
    /// Otherwise `routing-strategy` goes as a flag of its own.
    pub header: bool,
}

/// The arguments after `vllm bench serve`.
pub fn arguments(workload: &Workload, url: &str, seed: u64, dialect: Dialect) -> Vec<String> {
    let (options, class) = (&workload.options, Class::of(&workload.options));
    let is_withheld =
        |property| matches!(property, &(Property::NativeOnly | Property::Emulated | Property::SetByHarness));
    let passes = |name: &str| match name {
        "endpoint-type" => dialect.endpoint_type,
        "routing-strategy" => !dialect.header,
        "header" => false,
        name => !properties_of(name).iter().any(is_withheld),
    };
    let mut flags: Vec<_> = options.written().iter().filter(|flag| passes(&flag.name)).cloned().collect();
    let mut headers = Flag::new("header", "");
    let is_flag = |name: &str| name == ROUTING_HEADER && !dialect.header && options.routing_strategy.is_some();
    let sent = options.headers().into_iter().filter(|(name, _)| !is_flag(name));
    headers.values = sent.map(|(name, value)| format!("{name}={value}")).collect();
    if !headers.values.is_empty() {
        flags.push(headers);
    }
    // The client would render the chat template, and the server then a second time.
    let is_chat = options.has_known_api() && class.api == Api::Chat;
    let skips_template = is_chat && matches!(class.prompts, Prompts::Custom { .. }) && !options.skip_chat_template;
    flags.extend([Flag::new("base-url", url), Flag::new("seed", seed)]);
    flags
        .iter()
        .flat_map(Flag::words)
        .chain(skips_template.then(|| "--skip-chat-template".into()))
        .chain(workload.extra_args.iter().cloned())
        .collect()
}

pub struct VllmPod<'a> {
    site: &'a Site,
    workload: &'a Workload,
    place: ObjectRef,
}

impl<'a> VllmPod<'a> {
    pub fn new(site: &'a Site, workload: &'a Workload, run: &str) -> Self {
        Self { site, workload, place: ObjectRef::of::<Pod>(&site.stack.namespace, &pod_name(CLIENT, run, 63)) }
    }

    /// Has the pod dry-run before any engine is applied.
    pub fn prepare(&self) -> Result<()> {
        let _ = self.site.client_pods.set(self.forms()?);
        Ok(())
    }

    /// It is restricted only where it has to be, since that takes it off the node's network.
    pub(crate) fn forms(&self) -> Result<Vec<(Fit, Object)>> {
        Fit::forms(&[false, true], |fit| self.object("http://localhost", 0, FIRST_DIALECT, fit))
    }

    /// Runs the client to its end, and gives its pod to [`Self::fetch`] from.
    pub async fn run(&self, url: &str, seed: u64) -> Result<Pod> {
        let mut dialect = FIRST_DIALECT;
        loop {
            let (pod, failure) = self.run_once(url, seed, dialect).await?;
            let Some(cause) = failure else { return Ok(pod) };
            let log = whole_log(&self.site.cluster, &pod).await.unwrap_or_default();
            let refused = log.lines().find(|line| line.contains("unrecognized arguments")).unwrap_or_default();
            let older = Dialect {
                endpoint_type: dialect.endpoint_type && !refused.contains("--endpoint-type"),
                header: dialect.header && !refused.contains("--header routing-strategy="),
            };
            if older == dialect {
                return Err(self.site.cluster.explain(&pod, &cause).await);
            }
            self.site.cluster.ui.note(&format!("trying again in this client's spelling, after: {refused}"));
            dialect = older;
        }
    }

    /// Stores the pod's YAML and log, and deletes it.
    pub async fn finish(self, folder: &Path) -> Result<()> {
        let Some(pod) = self.site.cluster.get_json(&self.place).await? else { return Ok(()) };
        let stored = store_evidence(&self.site.cluster, &[pod], folder).await;
        self.site.editor.without_undo().delete(&self.place).await.and(stored)
    }

    /// Gives the pod as it ended, and why it failed if it did.
    async fn run_once(&self, url: &str, seed: u64, dialect: Dialect) -> Result<(Pod, Option<String>)> {
        let (cluster, ObjectRef { namespace, name, .. }) = (&self.site.cluster, &self.place);
        if cluster.get::<Pod>(&self.place).await?.is_some_and(|namesake| namesake.label(CLIENT_LABEL).is_some()) {
            self.site.editor.without_undo().remove(std::slice::from_ref(&self.place)).await?;
        }
        let fit = fit::choose(cluster, namespace, &self.forms()?).await.context("the client's pod is refused")?;
        if fit.is_restricted {
            self.site.fact("client.network", "the pod's, since the namespace does not admit the node's");
        }
        self.site.editor.apply(&[self.object(url, seed, dialect, fit)?]).await?;
        let has_begun = |pod: Option<&Pod>| {
            let is_running = pod.and_then(|pod| pod::status_of(pod, CLIENT)).is_some_and(pod::is_running);
            Ok(Check::ready_if(ending(pod)?.is_some() || is_running, "it is starting or warming up"))
        };
        let advice = format!("follow it with `kubectl logs -f -n {namespace} {name}`");
        let has_ended = |pod: Option<&Pod>| Ok(Check::ready_with(ending(pod)?, &advice));
        let wait = async {
            cluster.wait_for(&self.place, cluster.settings.ready_timeout, has_begun).await?;
            cluster.ui.phase(Phase::Load);
            cluster.wait_for(&self.place, NO_DEADLINE, has_ended).await
        };
        cluster.watching(&[pods_called(namespace, name)], Crashes::Allow, wait).await
    }

    /// Copies by offset until the length is right, then checks the checksum: a transfer can end early without an error.
    pub async fn fetch(&self, pod: &Pod, path: &Path) -> Result<()> {
        let (cluster, remote) = (&self.site.cluster, format!("{SCRATCH}/{RESULT}"));
        let (mut facts, mut bytes, mut progressed) = (Vec::new(), Vec::new(), Instant::now());
        let mut mismatches = 0;
        loop {
            let before = bytes.len();
            let attempt = async {
                facts.clear();
                let describe = ["sh", "-c", "wc -c <\"$0\" && sha256sum \"$0\"", &remote];
                cluster.exec(pod, HOLDER, &describe, &[], &mut facts).await?;
                let read_rest = ["tail", "-c", &format!("+{}", before + 1), &remote];
                cluster.exec(pod, HOLDER, &read_rest, &[], &mut bytes).await?;
                let facts = String::from_utf8_lossy(&facts);
                let mut facts = facts.split_whitespace();
                ensure!(facts.next() == Some(&bytes.len().to_string()), "the transfer ended early");
                Ok(facts.next() == Some(&hex::encode(Sha256::digest(&bytes))))
            };
            match attempt.await {
                // It repeats the metadata and the server's errors.
                Ok(true) => return files::write(path, redact::scrub_json(&String::from_utf8_lossy(&bytes))),
                Ok(false) => {
                    mismatches += 1;
                    ensure!(mismatches < 3, "the client's result does not match its checksum");
                    bytes.clear();
                }
                Err(error) if error.is::<Refused>() || progressed.elapsed() > MAX_OUTAGE => {
                    return Err(error).context("cannot fetch the client's result");
                }
                Err(_) if bytes.len() > before => progressed = Instant::now(),
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    }

    fn object(&self, url: &str, seed: u64, dialect: Dialect, fit: Fit) -> Result<Object> {
        let (pod, options) = (&self.workload.pod, &self.workload.options);
        let (mut volumes, mut mounts) = volumes(self.workload);
        volumes.push(json!({"name": "shared-mem", "emptyDir": {"medium": "Memory"}}));
        mounts.push(json!({"name": "shared-mem", "mountPath": "/dev/shm"}));
        let mut env = pod.env.clone();
        let host = reqwest::Url::parse(url)?.host_str().unwrap_or_default().replace(['[', ']'], "");
        env.push(json!({"name": "BRIXBENCH_TARGET", "value": host}));
        if mounts.iter().any(|mount| mount["name"] == "root") {
            // The node's /root is read-only here, so what would be cached under it goes to the pod's own volume.
            env.push(json!({"name": "HOME", "value": SCRATCH}));
            if !options.tokenizer.as_ref().or(options.model.as_ref()).is_some_and(|name| name.starts_with('/')) {
                // A tokenizer by name comes from the node's hub cache, which needs its lock files.
                let cache = ".cache/huggingface";
                mounts.push(json!({"name": "root", "subPath": cache, "mountPath": format!("{SCRATCH}/{cache}")}));
            }
        }
        let client = |name: &str, seed: u64, more: &[&str]| {
            let arguments = arguments(self.workload, url, seed % (1 << 32), dialect);
            let words =
                ["bench", "serve"].into_iter().chain(arguments.iter().map(String::as_str)).chain(more.iter().copied());
            let container = json!({
                "name": name,
                "image": pod.image,
                "command": ["sh", "-c", literal(LAUNCH), "sh"],
                "args": words.map(literal).collect::<Vec<_>>(),
                "env": env,
                "resources": resources(pod),
                "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}},
                "volumeMounts": mounts,
            });
            fit.container(container, &CLIENT_SIZE)
        };
        // The last of two equal flags wins. vLLM refuses more prefixes than prompts.
        let count = options.num_warmups.to_string();
        let mut fewer = vec!["--num-prompts", &count];
        let most;
        if let Prompts::PrefixRepetition { prefixes, .. } = Class::of(options).prompts {
            most = options.num_warmups.min(prefixes.into()).to_string();
            fewer.extend(["--prefix-repetition-num-prefixes", &most]);
        }
        let warmup = (options.num_warmups > 0).then(|| client("warmup", seed.wrapping_add(WARMUP_SEED_SHIFT), &fewer));
        let saved = ["--save-result", "--save-detailed", "--result-dir", SCRATCH, "--result-filename", RESULT];
        let holder = json!({
            "name": HOLDER,
            "image": pod.image,
            "command": ["sh", "-c", "trap exit TERM; while :; do sleep 3600 & wait; done"],
            "volumeMounts": [mounts[0]],
        });
        Object::new(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata(pod, &self.place.name),
            "spec": fit.pod_spec(pod, json!({
                // As in the Go brixbench, so that the metrics of the two compare.
                "hostNetwork": !fit.is_restricted,
                "dnsPolicy": "ClusterFirstWithHostNet",
                "volumes": volumes,
                "initContainers": Vec::from_iter(warmup),
                "containers": [client(CLIENT, seed, &saved), fit.container(holder, &HOLDER_SIZE)],
            })),
        }))
    }
}

/// The client is one Python thread. Without a core of its own it falls behind, and the server gets the blame.
fn resources(pod: &ClientPod) -> Value {
    match pod.resources.clone().unwrap_or(json!({})) {
        Value::Object(mut resources) if resources.values().all(|amounts| amounts["cpu"].is_null()) => {
            if let Value::Object(requests) = resources.entry("requests").or_insert(json!({})) {
                requests.insert("cpu".into(), "1".into());
            }
            resources.into()
        }
        stated => stated,
    }
}

/// The pod once its client has ended, and why it failed if it did.
fn ending(pod: Option<&Pod>) -> Result<Option<(Pod, Option<String>)>> {
    let pod = pod.filter(|pod| !pod.is_terminating()).context("it was deleted during the load")?;
    if let Some(Trouble::Crashed(cause)) = pod::trouble(pod, 0) {
        return Ok(Some((pod.clone(), Some(cause))));
    }
    let has_exited = pod::status_of(pod, CLIENT).and_then(pod::exit).is_some();
    let has_result = has_exited && pod::status_of(pod, HOLDER).is_some_and(pod::is_running);
    Ok(has_result.then(|| (pod.clone(), None)))
}
