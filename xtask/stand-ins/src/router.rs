//! A proxy in front of the ready pods with some labels. The simulator's router makes the choice.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use brixbench_model::Stage;
use brixbench_sim::Prompt;
use brixbench_sim::router::{Pod, Router};
use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use crate::api::{self, Cluster, is_ready, name, text};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    port: u16,
    /// A request's `routing-strategy` header beats it
    #[arg(long, env = "ROUTING_ALGORITHM")]
    algorithm: Option<String>,
    /// [default: all]
    #[arg(long)]
    namespace: Option<String>,
    /// What an engine's pod must match
    #[arg(long)]
    label: Vec<String>,
    /// As AIBrix does, take any pod whose label or annotation names the request's model
    #[arg(long)]
    by_model: bool,
}

struct Gateway {
    args: Args,
    /// Lets a test commit a regression.
    is_slow: bool,
    cluster: Cluster,
    router: Mutex<Router>,
    engines: Mutex<Vec<Engine>>,
    /// The pods that have served, for the log.
    used: Mutex<HashSet<String>>,
}

#[derive(Clone)]
struct Engine {
    name: String,
    address: String,
    stage: Stage,
    model: Option<String>,
}

pub async fn serve(cluster: Cluster, args: Args) -> Result<()> {
    let greeting = std::fs::read_to_string("/greeting").unwrap_or_default();
    println!("{greeting}");
    println!("default algorithm: {}", args.algorithm.as_deref().unwrap_or("none"));
    let listener = TcpListener::bind(("0.0.0.0", args.port)).await?;
    let gateway = Arc::new(Gateway {
        args,
        is_slow: greeting.starts_with("slow"),
        cluster,
        router: Mutex::default(),
        engines: Mutex::default(),
        used: Mutex::default(),
    });
    let accept = async {
        loop {
            let (stream, _) = listener.accept().await?;
            stream.set_nodelay(true)?;
            let gateway = gateway.clone();
            let service = service_fn(move |request| gateway.clone().answer(request));
            tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    };
    tokio::select! {
        outcome = accept => outcome,
        outcome = api::repeat(|| gateway.discover()) => outcome,
    }
}

impl Gateway {
    async fn discover(&self) -> Result<()> {
        let pods = self.cluster.list("v1", "Pod", self.args.namespace.as_deref(), &self.args.label.join(",")).await?;
        *self.engines.lock().unwrap() = pods.iter().filter(|pod| is_ready(pod)).map(Engine::of).collect();
        Ok(())
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Either<Incoming, Full<Bytes>>>> {
        if self.is_slow {
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        }
        Ok(match self.proxy(request).await {
            Ok(response) => response.map(Either::Left),
            Err(error) => {
                let body = json!({"error": {"message": format!("{error:#}")}}).to_string();
                Response::builder().status(StatusCode::SERVICE_UNAVAILABLE).body(Either::Right(body.into()))?
            }
        })
    }

    async fn proxy(&self, request: Request<Incoming>) -> Result<Response<Incoming>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let mut engines = self.engines.lock().unwrap().clone();
        if body.is_empty() {
            return engines.first().context("no pod is ready")?.send(&head, body).await;
        }

        let mut json: Value = serde_json::from_slice(&body)?;
        engines.retain(|engine| !self.args.by_model || engine.model.as_deref() == json["model"].as_str());
        let header = head.headers.get("routing-strategy").map(|value| value.to_str()).transpose()?;
        let strategy = match header.or(self.args.algorithm.as_deref()) {
            Some(strategy) => strategy,
            None => self.require_http_route(text(&json["model"])).await.map(|()| "random")?,
        };
        let pods: Vec<_> = engines.iter().map(|e| Pod { name: &e.name, stage: e.stage, in_flight: 0 }).collect();
        let prompt = Prompt::from_request_body(&body)?;
        let route = self.router.lock().unwrap().route(strategy.parse()?, &pods, &prompt)?;

        let prefill = route.prefill.map(|index| &engines[index]);
        if let Some(prefill) = prefill {
            let mut first = json.clone();
            (first["max_tokens"], first["max_completion_tokens"], first["stream"]) = (1.into(), 1.into(), false.into());
            first["kv_transfer_params"] = json!({"do_remote_decode": true, "do_remote_prefill": false});
            let answer = prefill.send(&head, first.to_string().into()).await?.collect().await?.to_bytes();
            // Without it the request goes on, and nothing is transferred.
            json["kv_transfer_params"] = serde_json::from_slice::<Value>(&answer)?["kv_transfer_params"].take();
        }
        let target = &engines[route.target];
        if self.used.lock().unwrap().insert(target.name.clone()) {
            println!("first request for {}", target.name);
        }
        let mut response = target.send(&head, json.to_string().into()).await?;
        response.headers_mut().insert("target-pod", target.name.parse()?);
        if let Some(prefill) = prefill {
            response.headers_mut().insert("prefill-target-pod", prefill.name.parse()?);
        }
        Ok(response)
    }

    /// Without an algorithm, AIBrix leaves the choice to Envoy, which needs a route for the model.
    async fn require_http_route(&self, model: &str) -> Result<()> {
        let routes = self.cluster.list("gateway.networking.k8s.io/v1", "HTTPRoute", Some("aibrix-system"), "").await?;
        let wanted = format!("{model}-router");
        ensure!(
            routes.iter().any(|route| name(route) == wanted),
            "httproutes.gateway.networking.k8s.io {wanted:?} not found"
        );
        Ok(())
    }
}

impl Engine {
    fn of(pod: &Value) -> Self {
        let stage = match text(&pod["metadata"]["labels"]["role-name"]) {
            "prefill" => Stage::Prefill,
            "decode" => Stage::Decode,
            _ => Stage::Both,
        };
        let model =
            ["labels", "annotations"].iter().find_map(|key| pod["metadata"][key]["model.aibrix.ai/name"].as_str());
        let address = format!("{}:8000", text(&pod["status"]["podIP"]));
        Self { name: name(pod).into(), address, stage, model: model.map(Into::into) }
    }

    async fn send(&self, head: &hyper::http::request::Parts, body: Bytes) -> Result<Response<Incoming>> {
        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let mut request = Request::from_parts(head.clone(), Full::new(body));
        request.headers_mut().remove("content-length");
        Ok(sender.send_request(request).await?)
    }
}
