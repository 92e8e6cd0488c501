//! The native client in one pod, or in the pods of an Indexed Job. It runs detached while its records are fetched.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use backon::Retryable;
use brixbench_model::{LoadJob, Phase, Progress};
use brixbench_scenario::Workload;
use brixbench_scenario::manifest::Object;
use brixbench_store::{files, logs, records_file};
use futures::future::{join_all, try_join_all};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::agent::{Agent, LONGEST_PAUSE};
use super::common::{SCRATCH, literal, metadata, pod_name, pods_called, store_evidence, volumes};
use super::fit::{self, Fit, Size};
use super::program;
use crate::cluster::pod::{self, Trouble};
use crate::cluster::{Check, Crashes, Job, Leeway, Meta, ObjectRef, Pod, Pods, Refused, Roster, decode, to_json};
use crate::retry::{growing_pause, tries};
use crate::{INTERNAL_COMMAND, Site};

const CONTAINER: &str = "client";
const INDEX: &str = "batch.kubernetes.io/job-completion-index";
/// Begins the log line of a pod that needs the program; the node's architecture follows.
const WAITING: &str = "waiting for the client on ";
/// Lets every pod hear of the common start in time.
const START_LEAD: SignedDuration = SignedDuration::from_secs(1);

const SIZE: Size = Size { cpu: ["500m", "2"], memory: ["512Mi", "2Gi"] };

pub struct NativePods<'a> {
    site: &'a Site,
    workload: &'a Workload,
    name: String,
    fit: Fit,
    /// As they started, each also as JSON: the evidence of one that is lost.
    pods: Vec<(Pod, Value)>,
    agents: Vec<Agent>,
    /// The clock of the records is this far ahead of ours.
    pub clock_ahead: SignedDuration,
}

impl<'a> NativePods<'a> {
    pub fn new(site: &'a Site, workload: &'a Workload, run: &str) -> Self {
        // A Job's pods add an index to the name. The suffix avoids waiting for a namesake to go.
        let name = format!("{}-{:04x}", pod_name("brixbench", run, 48), Timestamp::now().as_microsecond() & 0xffff);
        Self {
            site,
            workload,
            name,
            fit: Fit::default(),
            pods: Vec::new(),
            agents: Vec::new(),
            clock_ahead: SignedDuration::ZERO,
        }
    }

    /// What can fail or take minutes, before any engine holds a GPU.
    pub async fn prepare(&self) -> Result<()> {
        let _ = self.site.client_pods.set(self.forms()?);
        program::build_ahead(&self.site.cluster, self.workload.pod.image.as_deref().unwrap_or_default()).await;
        Ok(())
    }

    /// Admission judges a Job's pods only when they are made, so a lone pod stands for them.
    pub(crate) fn forms(&self) -> Result<Vec<(Fit, Object)>> {
        // A node's folder may be for root alone, and `restricted` allows none anyway.
        let reads_node = volumes(self.workload).0.len() > 1;
        Fit::forms(if reads_node { &[false] } else { &[true, false] }, |fit| self.object(&["sh"], 1, fit))
    }

    /// Starts the pods once the engine's are on their way, and gets the agent running in each.
    pub async fn start(&mut self) -> Result<()> {
        self.site.applied.wait().await;
        let fit = fit::choose(&self.site.cluster, &self.site.stack.namespace, &self.forms()?).await;
        self.fit = fit.context("the client's pod is refused")?;
        let script = format!(
            "command -v brixbench-client >/dev/null && exec brixbench-client agent {SCRATCH}\n\
             trap exit TERM\n\
             echo \"{WAITING}$(uname -m)\"\n\
             until [ -x {SCRATCH}/client ]; do sleep 0.05 2>/dev/null || sleep 1; done\n\
             exec {SCRATCH}/client agent {SCRATCH}"
        );
        let mut pods = self.create(&["sh", "-c", &script]).await?;
        if pods.iter().any(|(pod, _)| cannot_start(pod)) {
            // The image has no shell, so it has to hold the client.
            self.delete().await?;
            self.name.push('x');
            pods = self.create(&["brixbench-client", "agent", SCRATCH]).await?;
        }
        if pods.iter().any(|(pod, _)| cannot_start(pod)) {
            let image = self.workload.pod.image.as_deref().unwrap_or_default();
            anyhow::bail!("the image {image} has neither the client nor a shell to receive it. {}", program::ADVICE);
        }
        let (cluster, selection) = (&self.site.cluster, [self.selection()]);
        let connect = try_join_all(pods.iter().map(async |(pod, _)| {
            let supplied = self.supply(pod).await;
            supplied.map_err(|error| anyhow!("cannot place the client in its pod: {error:#}. {}", program::ADVICE))?;
            Agent::connect(cluster, pod).await
        }));
        self.agents = cluster.watching(&selection, Crashes::Fail, connect).await?;
        self.pods = pods;
        Ok(())
    }

    /// Sends the load, and keeps whatever records arrived, however it ends.
    ///
    /// The job's tokenizer and dataset are uploaded where they are files of this machine.
    /// `once_warm` runs between the warm-up and the measured load.
    pub async fn run(
        &mut self,
        job: &LoadJob,
        folder: &Path,
        stop: &CancellationToken,
        once_warm: impl Future<Output = ()>,
    ) -> Result<()> {
        let (cluster, pods) = (&self.site.cluster, self.pods.iter().map(|(pod, _)| pod.clone()).collect());
        let roster = [Roster::new(&self.selection(), pods, Leeway::Growth)];
        let mut lost = pin!(cluster.disturbance(&roster));
        let records = folder.join(files::RECORDS);
        let parts: Vec<PathBuf> = match self.agents.len() {
            1 => vec![records.clone()],
            count => (0..count).map(|index| folder.join(format!("records-{index}.arrow"))).collect(),
        };
        let skew = tokio::select! {
            skew = self.begin(job, &parts, once_warm) => skew?,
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
    pub async fn finish(self, folder: &Path) -> Result<()> {
        if self.site.applied.get().is_none() {
            return Ok(());
        }
        let current = self.site.cluster.pods(&[self.selection()]).await?;
        let gone = self.pods.iter().filter(|(old, _)| !current.iter().any(|pod| pod.name() == old.name()));
        let pods: Vec<_> = current.iter().map(to_json).chain(gone.map(|(_, json)| json.clone())).collect();
        let stored = store_evidence(&self.site.cluster, &pods, folder).await;
        self.delete().await.and(stored)
    }

    /// Prepares every client and starts them together. With several, gives the bound on their skew in nanoseconds.
    async fn begin(
        &mut self,
        job: &LoadJob,
        parts: &[PathBuf],
        once_warm: impl Future<Output = ()>,
    ) -> Result<Option<i64>> {
        let clients = self.agents.len() as u32;
        let shares = (0..).map(|client| LoadJob { client, clients, ..job.clone() });
        try_join_all(self.agents.iter_mut().zip(shares).map(|(agent, share)| agent.prepare(share))).await?;
        let clocks = try_join_all(self.agents.iter_mut().map(Agent::clock)).await?;
        // Clocks that agree within the error of the measurement are most likely synchronised.
        self.clock_ahead =
            Some(&clocks[0]).filter(|it| it.ahead.abs() > it.error).map_or(SignedDuration::ZERO, |it| it.ahead);
        once_warm.await;
        self.site.cluster.ui.phase(Phase::Load);
        if let [only] = &mut self.agents[..] {
            return only.start(None, &parts[0]).await.map(|()| None);
        }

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
            sleep(growing_pause(started, LONGEST_PAUSE)).await;
        }
    }

    /// Creates the pods and waits until each runs or has failed to start. They come in the order of their index.
    async fn create(&self, command: &[&str]) -> Result<Vec<(Pod, Value)>> {
        let (cluster, namespace) = (&self.site.cluster, &self.site.stack.namespace);
        self.site.editor.apply(&[self.object(command, self.workload.clients, self.fit)?]).await?;
        let started = |found: &[Value]| {
            let mut running = Vec::new();
            for json in found {
                let pod: Pod = decode(json)?;
                if let Some(Trouble::Crashed(cause)) = pod::trouble(&pod, 0).filter(|_| !cannot_start(&pod)) {
                    anyhow::bail!(cause);
                }
                if !pod.is_terminating() && (pod::phase(&pod) == "Running" || cannot_start(&pod)) {
                    running.push((pod, json.clone()));
                }
            }
            let wanted = self.workload.clients as usize;
            if running.len() >= wanted || running.iter().any(|(pod, _)| cannot_start(pod)) {
                return Ok(Check::Ready(running));
            }
            Ok(Check::Waiting(format!("{} of {wanted} pods run", running.len())))
        };
        let (selection, like) = (self.selection(), ObjectRef::of::<Pod>(namespace, &self.name));
        let wait = cluster.wait_for_all(&like, &selection.labels, cluster.settings.ready_timeout, started);
        let mut pods = cluster.watching(std::slice::from_ref(&selection), Crashes::Allow, wait).await?;
        pods.sort_by_key(|(pod, _)| pod.annotation(INDEX).and_then(|index| index.parse::<u32>().ok()));
        Ok(pods)
    }

    /// Uploads the program if the pod's log asks for it. So an image that holds it needs no right to exec.
    async fn supply(&self, pod: &Pod) -> Result<()> {
        let (cluster, started) = (&self.site.cluster, Instant::now());
        let mut log = logs::text(&cluster.log_tail(pod, CONTAINER, false).await?);
        while !log.ends_with('\n') && started.elapsed() <= Duration::from_secs(60) {
            sleep(growing_pause(started, LONGEST_PAUSE)).await;
            log = logs::text(&cluster.log_tail(pod, CONTAINER, false).await?);
        }
        let Some(architecture) = log.lines().find_map(|line| line.strip_prefix(WAITING)) else { return Ok(()) };
        let program = program::find(cluster, architecture.trim()).await?;
        let script = format!(
            "cd {SCRATCH} && head -c {} >part.$$ && chmod +x part.$$ && ./part.$$ --version && mv part.$$ client",
            program.len()
        );
        let command = ["sh", "-c", &script];
        let upload = || async { cluster.exec(pod, CONTAINER, &command, &program, &mut tokio::io::sink()).await };
        let uploaded = upload.retry(tries(10, Duration::from_secs(2))).when(|error| !error.is::<Refused>()).await;
        uploaded.with_context(|| format!("pod {} on {architecture}", pod.name()))
    }

    fn object(&self, command: &[&str], clients: u32, fit: Fit) -> Result<Object> {
        let (volumes, mounts) = volumes(self.workload);
        let metadata = metadata(&self.workload.pod, &self.name);
        let env = [&self.workload.pod.env[..], &[json!({"name": INTERNAL_COMMAND, "value": "1"})]].concat();
        let container = json!({
            "name": CONTAINER,
            "image": self.workload.pod.image,
            "command": command.iter().map(|word| literal(word)).collect::<Vec<_>>(),
            "env": env,
            "resources": self.workload.pod.resources.clone().unwrap_or(json!({})),
            "volumeMounts": mounts,
        });
        let spec = fit
            .pod_spec(&self.workload.pod, json!({"volumes": volumes, "containers": [fit.container(container, &SIZE)]}));
        let ObjectRef { api_version, kind, .. } = self.place(clients);
        let spec = match clients {
            1 => spec,
            // A lost pod is not replaced, since its share of the schedule is gone, and does not end the others.
            count => json!({
                "completionMode": "Indexed", "completions": count, "parallelism": count, "backoffLimitPerIndex": 0,
                "template": {"metadata": {"labels": metadata["labels"], "annotations": self.workload.pod.annotations}, "spec": spec},
            }),
        };
        Object::new(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}))
    }

    fn place(&self, clients: u32) -> ObjectRef {
        let place = if clients == 1 { ObjectRef::of::<Pod> } else { ObjectRef::of::<Job> };
        place(&self.site.stack.namespace, &self.name)
    }

    fn selection(&self) -> Pods {
        pods_called(&self.site.stack.namespace, &self.name)
    }

    async fn delete(&self) -> Result<()> {
        self.site.editor.without_undo().delete(&self.place(self.workload.clients)).await
    }
}

/// The runtime did not find the container's program.
fn cannot_start(pod: &Pod) -> bool {
    pod::statuses(pod).any(|container| {
        let waiting = pod::waiting(container).cloned().unwrap_or_default();
        let reason = pod::exit(container).map_or(&waiting.reason, |exit| &exit.reason);
        matches!(reason.as_deref(), Some("StartError" | "ContainerCannotRun" | "RunContainerError"))
            || waiting.message.is_some_and(|message| message.contains("executable file"))
    })
}
