//! A run whose harness is a Job. Its volume holds the program, the scenario's files, the output and the run's folder.

mod objects;
mod rights;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use backon::Retryable;
use brixbench_scenario::Case;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{Api, DeleteParams, PostParams};
use serde_json::Value;
use tokio::io::AsyncWrite;

use self::objects::{CONTAINER, CREATED_OBJECTS, LABEL, READER, SUBMITTED_BY};
pub use self::objects::{FILES, RUNS};
use super::{Check, Cluster, Job, Meta, ObjectRef, Pod, Pods, pod, true_condition};
use crate::client::program;
use crate::errors::all_ok;
use crate::retry::{self, MAX_OUTAGE};

/// All that the harness's pod is given.
pub struct Submission {
    pub name: String,
    pub image: String,
    pub volume_size: String,
    pub storage_class: Option<String>,
    /// The arguments of `brixbench run`, quoted for a shell.
    pub arguments: String,
    /// These are the working folder and the home folder, within [`FILES`].
    pub folder: String,
    pub home: String,
    pub variables: BTreeMap<String, String>,
    /// This is a tar archive of [`FILES`]. A file that holds a secret is a link there, to its key in `secret_files`.
    pub archive: Vec<u8>,
    pub secret_files: BTreeMap<String, String>,
}

/// A detached run, as its volume describes it.
pub struct Detached {
    cluster: Cluster,
    volume: PersistentVolumeClaim,
}

impl std::fmt::Display for Detached {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.volume.namespace(), self.name())
    }
}

impl Submission {
    /// This is where the pod finds a file of `secret_files`.
    pub fn secret_path(key: &str) -> String {
        format!("{}/{key}", objects::SECRET_FILES)
    }
}

impl Cluster {
    pub fn state_namespace(&self) -> &str {
        &self.state_namespace
    }

    /// Gives the name by which the API server knows this user.
    async fn user(&self) -> String {
        let review = Api::all(self.client.clone()).create(&PostParams::default(), &SelfSubjectReview::default()).await;
        review.ok().and_then(|review| review.status?.user_info?.username).unwrap_or_default()
    }
}

impl Detached {
    /// Creates the run and returns once it has begun. `say` gets each object that is created.
    pub async fn submit(
        cluster: &Cluster,
        cases: &[&Case],
        submission: &Submission,
        say: impl Fn(String),
    ) -> Result<Self> {
        let (home, name) = (&cluster.state_namespace, objects::name(&submission.name));
        let (granted, missing) = rights::of(cluster, cases).await?;
        let others =
            [rights::objects(&granted, home, &name)?, objects::of_harness(cluster, submission).await?].concat();
        let places = futures::future::try_join_all(others.iter().map(|object| cluster.place(object, home))).await?;
        let made_for_it = missing.iter().filter(|_| cluster.settings.cleanup).map(|name| ObjectRef::namespace(name));
        let recorded: Vec<_> = made_for_it.chain(places.iter().cloned()).collect();
        let volume = objects::volume(submission, &recorded, &cluster.user().await)?;
        rights::require_to_create(cluster, others.iter().chain([&volume])).await?;
        program::build_harness_ahead(cluster).await?;

        // The volume comes first, since it lists the rest for whoever cleans up.
        let place = cluster.apply(&volume, home).await?;
        let run = Self { cluster: cluster.clone(), volume: cluster.get_existing(&place).await? };
        let start = async {
            say(place.to_string());
            for namespace in &missing {
                cluster.create_namespace(namespace).await?;
                say(ObjectRef::namespace(namespace).to_string());
            }
            for object in &others {
                say(format!("{}{}", cluster.apply(object, home).await?, rights::describe(object)));
            }
            run.upload(submission).await
        };
        if let Err(error) = start.await {
            return all_ok([Err(error), run.remove().await]).map(|()| run);
        }
        Ok(run)
    }

    async fn upload(&self, submission: &Submission) -> Result<()> {
        let pod = self.await_pod(&self.pods()).await?;
        let exec = async |script: &str, input: &[u8]| {
            let mut output = Vec::new();
            self.cluster.exec(&pod, CONTAINER, &["sh", "-ec", script], input, &mut output).await.map(|()| output)
        };
        let architecture = String::from_utf8(exec("uname -m", &[]).await?)?;
        let harness = program::harness(&self.cluster, architecture.trim()).await?;
        exec(&objects::receive_program(harness.len()), &harness).await.context("cannot upload brixbench")?;
        let files = objects::receive_files(submission.archive.len());
        exec(&files, &submission.archive).await.context("cannot upload the scenario's files")?;
        exec(objects::BEGIN, &[]).await.context("the scenario does not work in the harness's pod").map(drop)
    }

    /// `run` is `NAMESPACE/NAME`, or a name in the namespace that runs are submitted to.
    pub async fn find(cluster: &Cluster, run: &str) -> Result<Self> {
        let (namespace, name) = run.split_once('/').unwrap_or((&cluster.state_namespace, run));
        let mut all = Self::all(cluster, namespace).await?;
        let known: Vec<_> = all.iter().map(ToString::to_string).collect();
        let found = all.extract_if(.., |other| other.name() == name).next();
        found.with_context(|| match &known[..] {
            [] => format!(
                "there is no detached run in namespace {namespace}; one that was fetched is gone from the cluster"
            ),
            _ => format!("there is no detached run `{run}`; there are {}", known.join(", ")),
        })
    }

    /// A user who may not list volumes has none.
    pub async fn all(cluster: &Cluster, namespace: &str) -> Result<Vec<Self>> {
        if !cluster.may(namespace, "persistentvolumeclaims", "list").await? {
            return Ok(Vec::new());
        }
        let volumes = cluster.list::<PersistentVolumeClaim>(namespace, LABEL).await?.into_iter();
        Ok(volumes.filter(|it| !it.is_terminating()).map(|volume| Self { cluster: cluster.clone(), volume }).collect())
    }

    pub async fn is_of_this_user(&self) -> bool {
        self.volume.annotation(SUBMITTED_BY) == Some(&self.cluster.user().await)
    }

    fn name(&self) -> &str {
        self.volume.label(LABEL).unwrap_or_default()
    }

    fn job(&self) -> ObjectRef {
        ObjectRef::of::<Job>(self.volume.namespace(), self.volume.name())
    }

    fn pods(&self) -> Pods {
        Pods::labelled(self.volume.namespace(), format!("{LABEL}={}", self.name()))
    }

    fn reader(&self) -> ObjectRef {
        ObjectRef::of::<Pod>(self.volume.namespace(), &format!("{}-{READER}", self.volume.name()))
    }

    /// Tells whether its Job may still add to the volume.
    pub async fn is_running(&self) -> Result<bool> {
        let has_ended = |job: &Value| ["Complete", "Failed"].iter().any(|end| true_condition(job, end).is_some());
        Ok(self.cluster.get_json(&self.job()).await?.is_some_and(|job| !has_ended(&job)))
    }

    async fn await_pod(&self, pods: &Pods) -> Result<Pod> {
        let running = |pods: Vec<Pod>| {
            Check::ready_with(
                pods.into_iter().find(|pod| pod::phase(pod) == "Running" && !pod.is_terminating()),
                "none runs",
            )
        };
        self.cluster.await_pods(pods, &format!("of the run {self}"), running).await
    }

    /// Gives a pod with the volume: the harness's while it runs, and afterwards one that only waits.
    async fn pod(&self) -> Result<Pod> {
        loop {
            let pods = self.cluster.pods(&[self.pods()]).await?;
            if let Some(pod) = pods.iter().find(|pod| pod::phase(pod) == "Running") {
                return Ok(pod.clone());
            }
            if !self.is_running().await? {
                break;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        let reader = self.reader();
        ensure!(self.cluster.exists(&self.place()).await?, Gone(self.to_string()));
        self.cluster.delete(&reader, &DeleteParams::default()).await?;
        self.cluster.await_gone(&reader).await?;
        self.cluster
            .apply(&objects::reader(&self.cluster, &self.volume, &reader.name).await?, &reader.namespace)
            .await?;
        self.await_pod(&Pods { fields: format!("metadata.name={}", reader.name), ..self.pods() }).await
    }

    fn place(&self) -> ObjectRef {
        ObjectRef::of::<PersistentVolumeClaim>(self.volume.namespace(), self.volume.name())
    }

    /// A pod may end at any moment, so a script that only reads is tried again in the next one.
    async fn read(&self, script: &str) -> Result<Vec<u8>> {
        let attempt = || async {
            let mut output = Vec::new();
            self.cluster.exec(&self.pod().await?, CONTAINER, &["sh", "-c", script], &[], &mut output).await?;
            anyhow::Ok(output)
        };
        let may_pass = |error: &anyhow::Error| !error.is::<Gone>() && !error.to_string().contains("forbidden");
        attempt.retry(retry::within(MAX_OUTAGE, Duration::from_secs(2))).when(may_pass).await
    }

    /// Gives the output from `offset` on, and the exit code once the run has ended. One that was stopped has that of 130.
    pub async fn output(&self, offset: usize) -> Result<(Vec<u8>, Option<u8>)> {
        let is_running = self.is_running().await?;
        let said = self.read(&objects::show_output(offset)).await?;
        let line_end = said.iter().position(|byte| *byte == b'\n').context("the run's output cannot be read")?;
        let code = String::from_utf8_lossy(&said[..line_end]).parse().ok().or((!is_running).then_some(130));
        Ok((said[line_end + 1..].into(), code))
    }

    /// Writes a tar archive of the run's folder, and gives its SHA-256 as the pod computed it.
    pub async fn archive(&self, out: &mut (impl AsyncWrite + Unpin)) -> Result<String> {
        let pod = self.pod().await?;
        let (mut sum, exec) = (Vec::new(), |script| ["sh", "-ec", script]);
        self.cluster.exec(&pod, CONTAINER, &exec(objects::SEND_RUN), &[], out).await?;
        self.cluster.exec(&pod, CONTAINER, &exec(objects::SHOW_SUM), &[], &mut sum).await?;
        String::from_utf8(sum)?.split(' ').next().map(Into::into).ok_or_else(|| anyhow!("the pod gave no checksum"))
    }

    /// Ends the harness, which tears down what it has deployed. The volume stays.
    pub async fn stop(&self) -> Result<()> {
        self.cluster.delete(&self.job(), &DeleteParams::foreground()).await?;
        self.cluster.await_gone(&self.job()).await?;
        self.release_reader().await?;
        let created: Vec<ObjectRef> = serde_json::from_str(self.volume.annotation(CREATED_OBJECTS).unwrap_or("[]"))?;
        // Whoever can edit the annotation must not be able to aim this at other objects.
        let is_its_own = |target: &&ObjectRef| target.name == self.volume.name();
        for target in created.iter().rev().filter(is_its_own) {
            self.cluster.delete(target, &DeleteParams::background()).await?;
        }
        for namespace in created.iter().filter(|target| target.kind == "Namespace") {
            if let Err(error) = self.cluster.clean(Some(&namespace.name)).await {
                self.cluster.ui.note(&format!("{namespace} stays: {error:#}"));
            }
        }
        Ok(())
    }

    pub async fn release_reader(&self) -> Result<()> {
        self.cluster.delete(&self.reader(), &DeleteParams::default()).await?;
        self.cluster.await_gone(&self.reader()).await
    }

    /// Also deletes the volume, with the results.
    pub async fn remove(&self) -> Result<()> {
        self.stop().await?;
        self.cluster.delete(&self.place(), &DeleteParams::default()).await?;
        self.cluster.await_gone(&self.place()).await
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the run {0} is gone from the cluster")]
struct Gone(String);
