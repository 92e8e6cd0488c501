//! A scripted API server behind the real kube client. It needs no socket, so tests can run on tokio's paused clock.
//!
//! Discovery is answered without a script, and a watch that is not in the script stays silent. Any other request that
//! the script does not expect fails the test, and so does a step that is never asked for.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use brixbench_deploy::Reporter;
use brixbench_deploy::cluster::Cluster;
use brixbench_model::{Phase, Progress, Target, Warning};
use brixbench_scenario::settings::{Flags, Settings};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use serde_json::{Value, json};

pub const STATE: &str = "state";

/// The path of a group's version, a kind and its plural.
const KINDS: [(&str, &str, &str); 10] = [
    ("/apis/resource.k8s.io/v1", "ResourceClaim", "resourceclaims"),
    ("/api/v1", "ConfigMap", "configmaps"),
    ("/api/v1", "Namespace", "namespaces"),
    ("/api/v1", "Pod", "pods"),
    ("/api/v1", "Secret", "secrets"),
    ("/api/v1", "Service", "services"),
    ("/api/v1", "ServiceAccount", "serviceaccounts"),
    ("/apis/apps/v1", "Deployment", "deployments"),
    ("/apis/batch/v1", "Job", "jobs"),
    ("/apis/orchestration.aibrix.ai/v1alpha1", "StormService", "stormservices"),
];

type Response = http::Response<StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>>;

#[derive(Clone)]
pub enum Reply {
    Body(u16, String),
    /// The request's own body, as after a write that changes nothing else.
    Echo,
    /// A watch's events, five seconds apart. It then stays open.
    Events(Vec<Value>),
    /// A watch whose connection breaks.
    Cut,
    ConnectionRefused,
    Silence,
}

pub fn ok(object: &Value) -> Reply {
    Reply::Body(200, object.to_string())
}

pub fn list(items: &[Value]) -> Reply {
    ok(&json!({"metadata": {"resourceVersion": "1"}, "items": items}))
}

pub fn failure(code: u16, reason: &str, message: &str) -> Reply {
    let status = json!({
        "kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason, "message": message,
    });
    Reply::Body(code, status.to_string())
}

pub fn not_found() -> Reply {
    failure(404, "NotFound", "not found")
}

pub fn conflict() -> Reply {
    failure(409, "Conflict", "the object has been modified")
}

pub fn deleted() -> Reply {
    ok(&json!({"kind": "Status", "apiVersion": "v1", "status": "Success"}))
}

pub fn event(kind: &str, object: &Value) -> Value {
    let mut object = object.clone();
    object["metadata"]["resourceVersion"] = "2".into();
    json!({"type": kind, "object": object})
}

#[derive(Clone)]
pub struct Step {
    request: String,
    reply: Reply,
    repeats: bool,
    was_asked: bool,
}

/// Besides HTTP's methods, the verb may be `WATCH` or `DRY-RUN`.
pub fn step(verb: &str, path: &str, reply: Reply) -> Step {
    Step { request: format!("{verb} {path}"), reply, repeats: false, was_asked: false }
}

impl Step {
    /// Once or more.
    pub fn repeated(self) -> Self {
        Self { repeats: true, ..self }
    }
}

#[derive(Default)]
struct State {
    script: Vec<Step>,
    is_ordered: bool,
    received: Vec<(String, Value)>,
    unexpected: Vec<String>,
    said: Vec<String>,
}

#[derive(Clone)]
pub struct ApiServer(Arc<Mutex<State>>);

impl ApiServer {
    pub fn in_order(script: impl IntoIterator<Item = Step>) -> Self {
        Self(Arc::new(Mutex::new(State { script: Vec::from_iter(script), is_ordered: true, ..State::default() })))
    }

    /// For work that is concurrent. Equal requests still get their replies in the script's order.
    pub fn in_any_order(script: impl IntoIterator<Item = Step>) -> Self {
        Self(Arc::new(Mutex::new(State { script: Vec::from_iter(script), ..State::default() })))
    }

    pub fn cluster(&self) -> Cluster {
        self.cluster_with(|_| {})
    }

    pub fn cluster_with(&self, adjust: impl FnOnce(&mut Settings)) -> Cluster {
        let mut settings = Settings::new(Path::new("."), &Flags::default(), []).unwrap();
        settings.state_namespace = Some(STATE.into());
        adjust(&mut settings);
        let server = self.clone();
        let client = kube::Client::new(tower::service_fn(move |request| server.clone().answer(request)), "default");
        Cluster::new(client, Target::Unknown, Arc::new(settings), Arc::new(self.clone()))
    }

    /// The bodies of the requests with this verb and path.
    pub fn bodies(&self, verb: &str, path: &str) -> Vec<Value> {
        let (state, wanted) = (self.0.lock().unwrap(), format!("{verb} {path}"));
        state.received.iter().filter(|(request, _)| *request == wanted).map(|(_, body)| body.clone()).collect()
    }

    /// The notes and warnings, each after its kind.
    pub fn said(&self) -> Vec<String> {
        self.0.lock().unwrap().said.clone()
    }

    #[track_caller]
    pub fn assert_done(&self) {
        let state = self.0.lock().unwrap();
        let missing: Vec<_> = state.script.iter().filter(|step| !step.was_asked).map(|step| &step.request).collect();
        let unexpected = &state.unexpected;
        assert!(unexpected.is_empty() && missing.is_empty(), "unexpected: {unexpected:#?}\nmissing: {missing:#?}");
    }

    async fn answer(self, request: http::Request<kube::client::Body>) -> io::Result<Response> {
        let (head, body) = request.into_parts();
        let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
        let verb = match head.method.as_str() {
            _ if query.contains("watch=true") => "WATCH",
            _ if query.contains("dryRun=All") => "DRY-RUN",
            method => method,
        };
        let body: Value = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
        let whole = |text: String| stream::iter([Ok(text)]).boxed();
        let (code, chunks) = match discovery(path).unwrap_or_else(|| self.reply_to(verb, path, &body)) {
            Reply::Body(code, text) => (code, whole(text)),
            Reply::Echo => (200, whole(body.to_string())),
            Reply::Events(events) => {
                let lines = stream::iter(events).then(|event| async move {
                    tokio::time::sleep(Duration::from_secs(5)).await;
                    Ok(format!("{event}\n"))
                });
                (200, lines.chain(stream::pending()).boxed())
            }
            Reply::Cut => (200, stream::iter([Err(io::ErrorKind::ConnectionReset.into())]).boxed()),
            Reply::ConnectionRefused => return Err(io::ErrorKind::ConnectionRefused.into()),
            Reply::Silence => std::future::pending().await,
        };
        let frames = chunks.map(|chunk: io::Result<String>| Ok(Frame::data(Bytes::from(chunk?)))).boxed();
        Ok(http::Response::builder().status(code).body(StreamBody::new(frames)).unwrap())
    }

    fn reply_to(&self, verb: &str, path: &str, body: &Value) -> Reply {
        let (mut state, request) = (self.0.lock().unwrap(), format!("{verb} {path}"));
        state.received.push((request.clone(), body.clone()));
        let is_ordered = state.is_ordered;
        for step in state.script.iter_mut().filter(|step| step.repeats || !step.was_asked) {
            if step.request == request {
                step.was_asked = true;
                return step.reply.clone();
            }
            if is_ordered && !step.was_asked {
                break;
            }
        }
        if verb == "WATCH" {
            return Reply::Events(Vec::new());
        }
        state.unexpected.push(request.clone());
        failure(400, "BadRequest", &format!("the script does not expect {request}"))
    }
}

fn discovery(path: &str) -> Option<Reply> {
    let resource = |(_, kind, plural): &(&str, &str, &str)| {
        let namespaced = *kind != "Namespace";
        json!({"name": plural, "singularName": "", "kind": kind, "namespaced": namespaced, "verbs": ["get", "list"]})
    };
    let resources: Vec<_> = KINDS.iter().filter(|(group, ..)| *group == path).map(resource).collect();
    let version = path.trim_start_matches("/apis/").trim_start_matches("/api/");
    (!resources.is_empty()).then(|| ok(&json!({"groupVersion": version, "resources": resources})))
}

impl Reporter for ApiServer {
    fn phase(&self, _: Phase) {}

    fn note(&self, text: &str) {
        self.0.lock().unwrap().said.push(format!("note: {text}"));
    }

    fn warn(&self, warning: Warning) {
        self.0.lock().unwrap().said.push(format!("warning: {warning}"));
    }

    fn progress(&self, _: &Progress) {}
}

/// The error with its causes, as people see it.
#[track_caller]
pub fn error_of<T>(result: anyhow::Result<T>) -> String {
    format!("{:#}", result.err().expect("an error"))
}
