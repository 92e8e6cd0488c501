//! The objects of a detached run, and the scripts that run in its pods. They need only a POSIX shell, as in busybox.

use anyhow::Result;
use brixbench_scenario::ClientPod;
use brixbench_scenario::manifest::Object;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde_json::{Value, json};

use super::Submission;
use crate::client::common::literal;
use crate::client::fit::{self, Fit, Size};
use crate::cluster::{Cluster, Meta, ObjectRef};

/// The volume and the pods have this label, with the run's name.
pub const LABEL: &str = "brixbench.aibrix.ai/run";
pub const CREATED_OBJECTS: &str = "brixbench.aibrix.ai/objects";
pub const SUBMITTED_BY: &str = "brixbench.aibrix.ai/submitted-by";
const IMAGE: &str = "brixbench.aibrix.ai/image";
pub const CONTAINER: &str = "harness";
pub const READER: &str = "reader";

/// The submitter's files lie here, under their own absolute paths.
pub const FILES: &str = "/data/files";
pub const RUNS: &str = "/data/runs";
pub const SECRET_FILES: &str = "/secret-files";

const SIZE: Size = Size { cpu: ["250m", "2"], memory: ["512Mi", "4Gi"] };
/// An evicted harness gets this long to collect its evidence and tear down.
const GRACE_PERIOD_S: u32 = 300;

/// An exit code is written only by a run that has ended by itself, so a pod that is stopped is replaced and resumes.
const HARNESS: &str = r#"
trap 'stopped=yes; kill $harness' TERM
waited=0
until [ -e /data/begun ]; do
  [ -z "$stopped" ] && [ $((waited += 1)) -lt 900 ] || exit 1
  sleep 1
done
[ -e /data/exit-code ] && exit 0
cd "$BRIXBENCH_FOLDER" && eval "set -- $BRIXBENCH_ARGUMENTS" || exit 1
for metadata in /data/runs/*/metadata.json; do
  [ -e "$metadata" ] && set -- "$@" --resume "${metadata%/*}"
done
touch /data/output
tail -n 0 -f /data/output &
/data/brixbench run "$@" >> /data/output 2>&1 &
harness=$!
wait $harness
code=$?
[ -z "$stopped" ] || wait $harness
[ -z "$stopped" ] && [ $code -lt 128 ] || exit 1
echo $code > /data/exit-code.new && mv /data/exit-code.new /data/exit-code
"#;
/// Listing the tests reads every file that the scenario names.
pub const BEGIN: &str =
    r#"cd "$BRIXBENCH_FOLDER"; eval "set -- $BRIXBENCH_ARGUMENTS"; /data/brixbench run --list "$@"; touch /data/begun"#;
pub const SEND_RUN: &str = "set -o pipefail; rm -f /data/pipe; mkfifo /data/pipe; sha256sum < /data/pipe > /data/sum & \
                            mkdir -p /data/runs; tar -c -C /data/runs . | tee /data/pipe; wait";
pub const SHOW_SUM: &str = "cat /data/sum";

pub fn receive_program(bytes: usize) -> String {
    format!("head -c {bytes} > /data/brixbench; chmod +x /data/brixbench")
}

pub fn receive_files(bytes: usize) -> String {
    format!(
        r#"mkdir -p "$BRIXBENCH_FOLDER" "$HOME"; head -c {bytes} > /data/files.tar; tar -x -f /data/files.tar -C {FILES}; rm /data/files.tar"#
    )
}

/// The first line is the exit code, or is empty. It is read first, so the output of an ended run is complete.
pub fn show_output(offset: usize) -> String {
    format!(r#"echo "$(cat /data/exit-code 2> /dev/null)"; tail -c +{} /data/output 2> /dev/null; true"#, offset + 1)
}

/// Gives the name of all the run's objects.
pub fn name(run: &str) -> String {
    format!("brixbench-{run}")
}

pub fn volume(submission: &Submission, created: &[ObjectRef], user: &str) -> Result<Object> {
    let annotations =
        json!({CREATED_OBJECTS: serde_json::to_string(created)?, SUBMITTED_BY: user, IMAGE: submission.image});
    let mut spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": submission.volume_size}}});
    if let Some(class) = &submission.storage_class {
        spec["storageClassName"] = class.as_str().into();
    }
    let metadata =
        json!({"name": name(&submission.name), "labels": {LABEL: submission.name}, "annotations": annotations});
    Object::new(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}))
}

/// Gives the Secret and the Job.
pub async fn of_harness(cluster: &Cluster, submission: &Submission) -> Result<Vec<Object>> {
    let Submission { name: run, image, arguments, folder, home, variables, secret_files, .. } = submission;
    let name = name(run);
    // The arguments may hold a secret too.
    let variables =
        variables.iter().map(|(key, value)| (key.as_str(), value)).chain([("BRIXBENCH_ARGUMENTS", arguments)]);
    let files = secret_files.iter().map(|(key, text)| (key.as_str(), text));
    let data: serde_json::Map<_, _> = variables
        .clone()
        .chain(files)
        .map(|(key, text)| (key.into(), json!(ByteString(text.clone().into()))))
        .collect();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data});

    let from_secret =
        variables.map(|(key, _)| json!({"name": key, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}}));
    let places =
        [("BRIXBENCH_FOLDER", folder), ("HOME", home)].map(|(key, path)| json!({"name": key, "value": literal(path)}));
    let mut spec = pod_spec(cluster, &name, image, HARNESS, from_secret.chain(places).collect()).await?;
    spec["serviceAccountName"] = name.as_str().into();
    (spec["automountServiceAccountToken"], spec["terminationGracePeriodSeconds"]) =
        (true.into(), GRACE_PERIOD_S.into());
    push(&mut spec["volumes"], json!({"name": "secret", "secret": {"secretName": name}}));
    push(
        &mut spec["containers"][0]["volumeMounts"],
        json!({"name": "secret", "mountPath": SECRET_FILES, "readOnly": true}),
    );
    let job = json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name},
        "spec": {
            // An eviction does not count against this limit. With such a rule, a new pod also waits for the old one to go.
            "backoffLimit": 6,
            "podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]},
            "template": {"metadata": {"labels": {LABEL: run}, "annotations": {"sidecar.istio.io/inject": "false"}}, "spec": spec},
        },
    });
    Ok(vec![Object::new(secret)?, Object::new(job)?])
}

/// It ends by itself, in case whoever reads is killed.
pub async fn reader(cluster: &Cluster, volume: &PersistentVolumeClaim, name: &str) -> Result<Object> {
    let cluster = &Cluster { state_namespace: volume.namespace().into(), ..cluster.clone() };
    let script = "trap exit TERM; sleep 3600 & wait";
    let spec =
        pod_spec(cluster, volume.name(), volume.annotation(IMAGE).unwrap_or_default(), script, Vec::new()).await?;
    let metadata = json!({"name": name, "labels": {LABEL: volume.label(LABEL)}});
    Object::new(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
}

/// Gives a spec that meets Pod Security `restricted`, in the first form that the namespace admits.
async fn pod_spec(cluster: &Cluster, volume: &str, image: &str, script: &str, env: Vec<Value>) -> Result<Value> {
    let spec = |fit: Fit| {
        let container = json!({
            "name": CONTAINER, "image": image, "command": ["sh", "-c", literal(script)], "env": env,
            "volumeMounts": [{"name": "data", "mountPath": "/data"}, {"name": "tmp", "mountPath": "/tmp"}],
        });
        let volumes =
            json!([{"name": "data", "persistentVolumeClaim": {"claimName": volume}}, {"name": "tmp", "emptyDir": {}}]);
        let mut spec = fit.pod_spec(
            &ClientPod::default(),
            json!({"containers": [fit.container(container, &SIZE)], "volumes": volumes}),
        );
        spec["securityContext"]["fsGroup"] = spec["securityContext"]["runAsUser"].clone();
        spec
    };
    let pod =
        |fit| Object::new(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": volume}, "spec": spec(fit)}));
    Ok(spec(fit::first_admitted(cluster, &cluster.state_namespace, &Fit::forms(&[true], pod)?).await?))
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().into_iter().for_each(|items| items.push(item.clone()));
}
