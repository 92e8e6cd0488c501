//! The native client in one pod, or in the pods of an Indexed Job. It runs detached while its records are fetched.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use brixbench_model::job::{LoadJob, Progress};
use brixbench_model::redact::Redactor;
use brixbench_model::run::Phase;
use brixbench_model::{files, records_file};
use brixbench_scenario::Workload;
use brixbench_scenario::manifest::Object;
use futures::future::{join_all, try_join_all};
use jiff::{SignedDuration, Timestamp};
use kube::api::DeleteParams;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::agent::{Agent, pause};
use super::{LABEL, SCRATCH, literal, placed, pod_name, pods_called, program, store_evidence, volumes};
use crate::cluster::exec::Refused;
use crate::cluster::objects::ObjectRef;
use crate::cluster::pod_watch::{Crashes, Pods, is_leaving, name_of};
use crate::cluster::readiness::{Check, Trouble, container_statuses, trouble};
use crate::{INTERNAL_COMMAND, Site};

const CONTAINER: &str = "client";
const INDEX: &str = "batch.kubernetes.io/job-completion-index";
/// Begins the log line of a pod that needs the program; the node's architecture follows.
const WAITING: &str = "waiting for the client on ";
/// Lets every pod hear of the common start in time.
const START_LEAD: SignedDuration = SignedDuration::from_secs(1);

pub struct NativePods<'a> {
    site: &'a Site,
    workload: &'a Workload,
    name: String,
    pods: Vec<Value>,
    agents: Vec<Agent>,
}

impl<'a> NativePods<'a> {
    pub fn new(site: &'a Site, workload: &'a Workload, run: &str) -> Self {
        // A Job's pods add an index to the name. The suffix avoids waiting for a namesake to go.
        let name = format!("{}-{:04x}", pod_name("brixbench", run, 48), Timestamp::now().as_microsecond() & 0xffff);
        Self { site, workload, name, pods: Vec::new(), agents: Vec::new() }
    }

    /// Starts the pods once the engine's are on their way, and gets the agent running in each.
    pub async fn start(&mut self) -> Result<()> {
        self.site.engine_applied.wait().await;
        let script = format!(
            "command -v brixbench-client >/dev/null && exec brixbench-client agent {SCRATCH}\n\
             trap exit TERM\n\
             echo \"{WAITING}$(uname -m)\"\n\
             until [ -x {SCRATCH}/client ]; do sleep 0.05 2>/dev/null || sleep 1; done\n\
             exec {SCRATCH}/client agent {SCRATCH}"
        );
        let mut pods = self.create(&["sh", "-c", &script]).await?;
        if pods.iter().any(cannot_start) {
            // The image has no shell, so it has to hold the client.
            self.delete().await?;
            self.name.push('x');
            pods = self.create(&["brixbench-client", "agent", SCRATCH]).await?;
        }
        if pods.iter().any(cannot_start) {
            let image = self.workload.pod.image.as_deref().unwrap_or_default();
            anyhow::bail!("the image {image} has neither the client nor a shell to receive it. {}", program::ADVICE);
        }
        let (cluster, selection) = (&self.site.cluster, [self.selection()]);
        let connect = try_join_all(pods.iter().map(async |pod| {
            self.supply(pod)
                .await
                .map_err(|error| anyhow!("cannot place the client in its pod: {error:#}. {}", program::ADVICE))?;
            Agent::connect(cluster, pod).await
        }));
        self.agents = cluster.watching(&selection, Crashes::Fail, connect).await?;
        self.pods = pods;
        Ok(())
    }

    /// Sends the load, and keeps whatever records arrived, however it ends.
    ///
    /// The job's tokenizer and dataset are uploaded where they are files of this machine.
    pub async fn run(&mut self, job: &LoadJob, folder: &Path, stop: &CancellationToken) -> Result<()> {
        let (cluster, selection, pods) = (&self.site.cluster, [self.selection()], self.pods.clone());
        let mut lost = pin!(cluster.disturbance(&selection, &pods));
        let records = folder.join(files::RECORDS);
        let parts: Vec<PathBuf> = match self.agents.len() {
            1 => vec![records.clone()],
            count => (0..count).map(|index| folder.join(format!("records-{index}.arrow"))).collect(),
        };
        let skew = tokio::select! {
            skew = self.begin(job, &parts) => skew?,
            cause = &mut lost => return Err(cause),
            () = stop.cancelled() => return Ok(()),
        };
        let outcome = tokio::select! {
            outcome = self.follow() => outcome,
            cause = &mut lost => Err(cause),
            () = stop.cancelled() => Ok(()),
        };
        // A lost pod never answers, and the others' last records are still worth having.
        let wind_down = self.agents.iter_mut().filter(|agent| !agent.is_done).map(async |agent| {
            let last_records = async {
                agent.stop().await?;
                while !agent.is_done {
                    agent.poll().await?;
                    sleep(Duration::from_millis(50)).await;
                }
                anyhow::Ok(())
            };
            timeout(Duration::from_secs(if outcome.is_ok() { 20 } else { 4 }), last_records).await
        });
        join_all(wind_down).await;
        if parts.len() > 1 {
            let merged = records_file::merge(&parts, skew, &records);
            if merged.is_ok() {
                parts.iter().for_each(|part| drop(std::fs::remove_file(part)));
            }
            return outcome.and(merged.map(drop));
        }
        outcome
    }

    /// Stores the pods' YAML and logs, and deletes them.
    pub async fn finish(self, folder: &Path, redactor: &mut Redactor) -> Result<()> {
        if self.site.engine_applied.get().is_none() {
            return Ok(());
        }
        let mut pods = self.site.cluster.pods(&[self.selection()]).await?;
        let gone: Vec<_> =
            self.pods.iter().filter(|old| !pods.iter().any(|pod| name_of(pod) == name_of(old))).cloned().collect();
        pods.extend(gone);
        let stored = store_evidence(&self.site.cluster, &pods, folder, redactor).await;
        self.delete().await.and(stored)
    }

    /// Prepares every client and starts them together. With several, gives the bound on their skew in nanoseconds.
    async fn begin(&mut self, job: &LoadJob, parts: &[PathBuf]) -> Result<Option<i64>> {
        let clients = self.agents.len() as u32;
        try_join_all(self.agents.iter_mut().zip(0..).map(async |(agent, client)| {
            let mut job = LoadJob { client, clients, ..job.clone() };
            if let Some(path) = job.options.tokenizer.as_deref().map(Path::new).filter(|path| path.is_file()) {
                job.options.tokenizer = Some(agent.upload(path).await?.to_string_lossy().into());
            }
            if let Some(path) = job.options.dataset_path.as_deref().filter(|path| path.is_file()) {
                job.options.dataset_path = Some(agent.upload(path).await?);
            }
            agent.prepare(&job).await
        }))
        .await?;
        self.site.cluster.ui.phase(Phase::Load);
        if let [only] = &mut self.agents[..] {
            return only.start(None, &parts[0]).await.map(|()| None);
        }
        let clocks = try_join_all(self.agents.iter_mut().map(Agent::clock)).await?;
        let mut errors: Vec<_> = clocks.iter().map(|clock| clock.error).collect();
        errors.sort();
        let skew: SignedDuration = errors.iter().rev().take(2).copied().sum();
        let origin = Timestamp::now() + START_LEAD + skew * 4;
        let starts = self.agents.iter_mut().zip(clocks).zip(parts);
        try_join_all(starts.map(|((agent, clock), part)| agent.start(Some(origin + clock.ahead), part))).await?;
        self.site.cluster.ui.note(&format!("{clients} clients start together; their clocks agree within {skew:#}"));
        Ok(Some(skew.as_nanos().try_into()?))
    }

    async fn follow(&mut self) -> Result<()> {
        let started = Instant::now();
        loop {
            try_join_all(self.agents.iter_mut().filter(|agent| !agent.is_done).map(Agent::poll)).await?;
            self.site.cluster.ui.progress(&Progress::sum(self.agents.iter().map(|agent| agent.progress)));
            if self.agents.iter().all(|agent| agent.is_done) {
                return Ok(());
            }
            sleep(pause(started)).await;
        }
    }

    /// Creates the pods and waits until each runs or has failed to start. They come in the order of their index.
    async fn create(&self, command: &[&str]) -> Result<Vec<Value>> {
        let (cluster, namespace) = (&self.site.cluster, &self.site.stack.namespace);
        self.site.apply(&[self.object(command)?], namespace).await?;
        let started = |pods: &[Value]| {
            let runs = |pod: &&Value| !is_leaving(pod) && (pod["status"]["phase"] == "Running" || cannot_start(pod));
            let crash = pods
                .iter()
                .filter(|pod| !cannot_start(pod))
                .find_map(|pod| trouble(pod, 0).filter(|t| matches!(t, Trouble::Crashed(_))));
            if let Some(Trouble::Crashed(cause)) = crash {
                anyhow::bail!(cause);
            }
            let running: Vec<_> = pods.iter().filter(runs).cloned().collect();
            let wanted = self.workload.clients as usize;
            let is_known = running.len() >= wanted || running.iter().any(cannot_start);
            Ok(if is_known {
                Check::Ready(running)
            } else {
                Check::Waiting(format!("{} of {wanted} pods run", running.len()))
            })
        };
        let (selection, like) = (self.selection(), ObjectRef::new("v1", "Pod", namespace, &self.name));
        let wait = cluster.wait_for_all(&like, &selection.labels, cluster.settings.ready_timeout, started);
        let mut pods = cluster.watching(std::slice::from_ref(&selection), Crashes::Allow, wait).await?;
        pods.sort_by_key(|pod| {
            pod["metadata"]["annotations"][INDEX].as_str().and_then(|index| index.parse::<u32>().ok())
        });
        Ok(pods)
    }

    /// Uploads the program if the pod's log asks for it. So an image that holds it needs no right to exec.
    async fn supply(&self, pod: &Value) -> Result<()> {
        let (cluster, started) = (&self.site.cluster, Instant::now());
        let log = loop {
            match cluster.log(pod, CONTAINER, false).await? {
                log if log.ends_with('\n') || started.elapsed() > Duration::from_secs(60) => break log,
                _ => sleep(pause(started)).await,
            }
        };
        let Some(architecture) = log.lines().find_map(|line| line.strip_prefix(WAITING)) else { return Ok(()) };
        let program = program::find(cluster, architecture.trim()).await?;
        let script = format!(
            "cd {SCRATCH} && head -c {} >part.$$ && chmod +x part.$$ && ./part.$$ --version && mv part.$$ client",
            program.len()
        );
        let mut tries = 0;
        loop {
            tries += 1;
            match cluster.exec(pod, CONTAINER, &["sh", "-c", &script], &program, &mut tokio::io::sink()).await {
                Err(error) if !error.is::<Refused>() && tries < 10 => sleep(Duration::from_secs(2)).await,
                done => return done.with_context(|| format!("pod {} on {architecture}", name_of(pod))),
            }
        }
    }

    fn object(&self, command: &[&str]) -> Result<Object> {
        let (volumes, mounts) = volumes(self.workload);
        let metadata = json!({"name": self.name, "labels": {LABEL: self.name}});
        let env = [&self.workload.pod.env[..], &[json!({"name": INTERNAL_COMMAND, "value": "1"})]].concat();
        let spec = json!({
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 2,
            "automountServiceAccountToken": false,
            "volumes": volumes,
            "containers": [{
                "name": CONTAINER,
                "image": self.workload.pod.image,
                "command": command.iter().map(|word| literal(word)).collect::<Vec<_>>(),
                "env": env,
                "resources": self.workload.pod.resources.clone().unwrap_or(json!({})),
                "volumeMounts": mounts,
            }],
        });
        let spec = placed(&self.workload.pod, spec);
        let ObjectRef { api_version, kind, .. } = self.place();
        let spec = match self.workload.clients {
            1 => spec,
            // A lost pod is not replaced, since its share of the schedule is gone, and does not end the others.
            count => json!({
                "completionMode": "Indexed", "completions": count, "parallelism": count, "backoffLimitPerIndex": 0,
                "template": {"metadata": {"labels": metadata["labels"]}, "spec": spec},
            }),
        };
        Object::new(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}))
    }

    fn place(&self) -> ObjectRef {
        let (api_version, kind) = if self.workload.clients == 1 { ("v1", "Pod") } else { ("batch/v1", "Job") };
        ObjectRef::new(api_version, kind, &self.site.stack.namespace, &self.name)
    }

    fn selection(&self) -> Pods {
        pods_called(&self.site.stack.namespace, &self.name)
    }

    async fn delete(&self) -> Result<()> {
        self.site.cluster.delete(&self.place(), &DeleteParams::background()).await
    }
}

/// The runtime did not find the container's program.
fn cannot_start(pod: &Value) -> bool {
    container_statuses(pod).any(|container| {
        let reasons = [&container["state"]["terminated"]["reason"], &container["state"]["waiting"]["reason"]];
        let message = container["state"]["waiting"]["message"].as_str().unwrap_or_default();
        reasons
            .iter()
            .any(|reason| matches!(reason.as_str(), Some("StartError" | "ContainerCannotRun" | "RunContainerError")))
            || message.contains("executable file")
    })
}
