//! The endpoints, as served to one connection.

use std::io::{self, ErrorKind};
use std::rc::Rc;

use brixbench_api::Api;
use brixbench_model::{ReplicaCommand, SIMULATED_GPU_PAGE, SIMULATED_REPLICAS_PATH};
use serde_json::json;
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;

use crate::api::Body;
use crate::completion::{Completion, MAX_MODEL_TOKENS, Refusal};
use crate::http::{JSON, Request, Wire};
use crate::pooling::Pooling;
use crate::server::Server;
use crate::{lifecycle, metrics, power, reply};

const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

pub async fn serve(socket: TcpStream, tls: Option<TlsAcceptor>, server: Rc<Server>) -> io::Result<()> {
    let mut wire = Wire::new(socket, tls).await?;
    loop {
        let request = match wire.read_request().await {
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                return wire.respond(400, JSON, "connection: close\r\n", &reply::error(&error.to_string(), 400)).await;
            }
            request => request?,
        };
        let (closes, _reply) = (request.closes, Rc::clone(&server.replies));
        match answer(&server, request) {
            Ok(Answer::Page { content_type, body }) => wire.respond(200, content_type, "", &body).await?,
            Ok(Answer::Completion(mut completion)) => {
                let sent = completion.send(&mut wire).await;
                if let Some(engine) = completion.leaks_on.filter(|_| sent.is_err()) {
                    server.cluster.borrow_mut().engines[engine].counters.leaked_requests += 1;
                }
                sent?;
            }
            Ok(Answer::Pooling(mut pooling)) => pooling.send(&mut wire).await?,
            Ok(Answer::Replicas(command)) => match lifecycle::obey(&server, command).await {
                Ok(()) => wire.respond(200, JSON, "", "{}").await?,
                Err(error) => wire.respond(400, JSON, "", &reply::error(&error.to_string(), 400)).await?,
            },
            Err(Refusal { status, message }) => {
                let headers = if status == 429 { "retry-after: 1\r\n" } else { "" };
                wire.respond(status, JSON, headers, &reply::error(&message, status)).await?;
            }
        }
        if closes {
            return Ok(());
        }
    }
}

enum Answer {
    Page { content_type: &'static str, body: String },
    Completion(Box<Completion>),
    Pooling(Pooling),
    Replicas(ReplicaCommand),
}

fn answer(server: &Server, request: Request) -> Result<Answer, Refusal> {
    let arrived = Instant::now();
    let model = server.model().unwrap_or("simulated");
    let page = |content_type, body| Ok(Answer::Page { content_type, body });
    let body = || serde_json::from_slice::<Body>(&request.body).map_err(|error| Refusal::new(400, error));
    let (strategy, json) = (request.routing_strategy.as_deref(), || serde_json::from_slice(&request.body));
    let complete = |api: Api| match api.generates() {
        true => Ok(Answer::Completion(Completion::start(server, api, &body()?, strategy, arrived)?.into())),
        false => Pooling::start(server, api, &json().map_err(|error| Refusal::new(400, error))?, strategy, arrived)
            .map(Answer::Pooling),
    };
    match (request.method.as_str(), request.path.as_str()) {
        ("POST", path) if let Some(api) = Api::ALL.into_iter().find(|api| api.path() == path) => complete(api),
        ("POST", SIMULATED_REPLICAS_PATH) if server.args.topology.is_some() => {
            serde_json::from_slice(&request.body).map(Answer::Replicas).map_err(|error| Refusal::new(400, error))
        }
        ("POST", "/tokenize") => {
            let tokens = body()?.tokens();
            let counted = json!({ "count": tokens.len(), "max_model_len": MAX_MODEL_TOKENS, "tokens": tokens });
            page(JSON, counted.to_string())
        }
        ("GET", "/v1/models") => {
            let card = json!({
                "id": model, "object": "model", "owned_by": "brixbench-simulator", "root": model,
                "max_model_len": MAX_MODEL_TOKENS,
            });
            page(JSON, json!({ "object": "list", "data": [card] }).to_string())
        }
        ("GET", "/health") if server.gateways.get() == 0 => Err(Refusal::new(503, "the server has shut down")),
        ("GET", "/health") => page("text/plain", String::new()),
        ("GET", "/metrics") => {
            let is_fixed = server.fixed_timing().is_some();
            let text = metrics::render(&server.cluster.borrow().engines, model, is_fixed, server.started);
            page(PROMETHEUS, text)
        }
        ("GET", SIMULATED_GPU_PAGE) => {
            let (now, mut cluster) = (server.origin.elapsed(), server.cluster.borrow_mut());
            cluster.advance(now);
            page(PROMETHEUS, power::render(&cluster.engines, now))
        }
        (method, path) => Err(Refusal::new(404, format!("the simulator does not serve {method} {path}"))),
    }
}
