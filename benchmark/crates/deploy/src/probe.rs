//! Real completions, because a pod that is ready and a model that is listed may still not serve.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use brixbench_api::Api;
use brixbench_model::{Class, Load, LoadJob, Prompts};
use brixbench_store::redact;
use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE, HeaderName};
use http::{HeaderMap, Method, StatusCode};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::Ui;
use crate::http::{Connection, NotHttp, Request};
use crate::retry::growing_pause;

const MODELS: &str = "/v1/models";
/// Some stacks give errors for a minute after they list the model.
const FOR_ERRORS: Duration = Duration::from_secs(180);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
const FOR_KNOWN_FAULTS: Duration = Duration::from_secs(60);
/// A server that is still starting, or a router that is still learning of its engines, may answer only now and then.
const ANSWERS_IN_A_ROW: u32 = 3;
pub const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// What shows that a server is ready for the load.
#[derive(Clone, Copy, PartialEq)]
pub enum Proof {
    Completion,
    /// For an API that only vLLM's client speaks, or a key that only its pod has. The client's own check then follows.
    Listing,
}

/// What an answer that is no completion means. It is the same for every provider.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// Waited out up to the ready timeout.
    Starting,
    Error,
    /// With the likely cause.
    Known(String),
    Final,
}

impl Refusal {
    /// `listed` are the server's models, which tell a wrong name from a model that is still on its way.
    pub fn of(status: StatusCode, body: &str, model: &str, listed: &[String]) -> Self {
        match status {
            StatusCode::UNAUTHORIZED => Self::Final,
            StatusCode::SERVICE_UNAVAILABLE if body.contains("httproutes") && body.contains("not found") => {
                Self::Known(
                    "AIBrix has no routing strategy and no HTTPRoute; set `gateway.env.ROUTING_ALGORITHM`".into(),
                )
            }
            StatusCode::SERVICE_UNAVAILABLE => Self::Starting,
            // Dynamo's frontend answers so until a worker has loaded its model.
            StatusCode::NOT_FOUND if listed.is_empty() => Self::Starting,
            StatusCode::NOT_FOUND if !listed.iter().any(|name| name == model) => {
                Self::Known(format!("the workload asks for `{model}`, and the server lists `{}`", listed.join("`, `")))
            }
            _ => Self::Error,
        }
    }

    fn patience(&self) -> Duration {
        match self {
            Self::Starting => Duration::MAX,
            Self::Error => FOR_ERRORS,
            Self::Known(_) => FOR_KNOWN_FAULTS,
            Self::Final => Duration::ZERO,
        }
    }
}

/// One request that is like some of the load's.
struct Probe {
    api: Api,
    request: Request,
    /// The same with the load's own limit on the reply, for a server that refuses a short one.
    longer: Option<Request>,
}

pub async fn until_served(
    connection: &mut Connection,
    job: &LoadJob,
    proof: Proof,
    limit: Duration,
    ui: &Ui,
) -> Result<()> {
    let probes = match proof {
        Proof::Completion => probes(job)?,
        Proof::Listing => {
            let request = Request { headers: headers(job)?, ..Request::get(MODELS) };
            vec![Probe { api: job.options.backend.api(), request, longer: None }]
        }
    };
    let (started, mut first_error, mut said, mut streak) = (Instant::now(), None, String::new(), 0);
    while streak < ANSWERS_IN_A_ROW {
        let Err((refusal, mut problem)) = attempt(connection, &probes, job, proof).await else {
            streak += 1;
            continue;
        };
        streak = 0;
        if let Refusal::Known(cause) = &refusal {
            problem += &format!("; {cause}");
        }
        let persists = refusal != Refusal::Starting
            && first_error.get_or_insert_with(Instant::now).elapsed() >= refusal.patience();
        if persists || started.elapsed() >= limit {
            bail!(
                "no completion from {} after {} s: {problem}",
                redact::text(&probes[0].request.path),
                started.elapsed().as_secs()
            );
        }
        if started.elapsed() > Duration::from_secs(3) && problem != said {
            ui.note(&format!("no completion yet: {problem}"));
            said = problem;
        }
        sleep(growing_pause(started, LONGEST_PAUSE)).await;
    }
    Ok(())
}

/// Gives the answer to the first probe whose route the server has, or else to the first of all.
async fn answer<'a>(connection: &mut Connection, probes: &'a [Probe]) -> Result<(&'a Probe, StatusCode, Bytes)> {
    let mut first = None;
    for probe in probes {
        let (mut status, mut body) = connection.send(&probe.request, ANSWER_TIMEOUT).await?;
        if let (StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY, Some(longer)) = (status, &probe.longer) {
            (status, body) = connection.send(longer, ANSWER_TIMEOUT).await?;
        }
        if !matches!(status, StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED) {
            return Ok((probe, status, body));
        }
        first.get_or_insert((probe, status, body));
    }
    first.context("the load has no route")
}

async fn attempt(
    connection: &mut Connection,
    probes: &[Probe],
    job: &LoadJob,
    proof: Proof,
) -> Result<(), (Refusal, String)> {
    let answer = answer(connection, probes).await;
    let (Probe { api, request, .. }, status, body) =
        answer.map_err(|error| (Refusal::Starting, format!("{error:#}")))?;
    let is_served = match proof {
        Proof::Completion => status == StatusCode::OK && api.is_reply(&body),
        Proof::Listing if status == StatusCode::OK && model_names(&body).is_empty() => {
            return Err((Refusal::Starting, "it lists no model".into()));
        }
        // One that has no list, or keeps it behind the key, is up all the same.
        Proof::Listing => !status.is_server_error(),
    };
    if is_served {
        return Ok(());
    }
    let body = String::from_utf8_lossy(&body);
    let listed = if status == StatusCode::NOT_FOUND { models(connection, request).await } else { Vec::new() };
    let problem = format!("{status}: {}", redact::shortened(body.trim(), 300));
    Err((Refusal::of(status, &body, model(job), &listed), problem))
}

async fn models(connection: &mut Connection, like: &Request) -> Vec<String> {
    let request = Request { headers: like.headers.clone(), ..Request::get(MODELS) };
    let Ok((_, body)) = connection.send(&request, Duration::from_secs(10)).await else { return Vec::new() };
    model_names(&body)
}

fn model_names(body: &[u8]) -> Vec<String> {
    let list: Value = serde_json::from_slice(body).unwrap_or_default();
    list["data"].as_array().into_iter().flatten().filter_map(|card| card["id"].as_str().map(Into::into)).collect()
}

/// Whether a process behind a router serves. One that has no health page, or speaks no HTTP, only has to answer.
pub async fn health(url: &str) -> Result<()> {
    let answer = Connection::direct(url, false)?.send(&Request::get("/health"), Duration::from_secs(10)).await;
    let (status, body) = match answer {
        Err(error) if error.is::<NotHttp>() => return Ok(()),
        answer => answer?,
    };
    // A Dynamo worker says 503 for good unless a variable tells it which endpoint counts.
    let generates = serde_json::from_slice::<Value>(&body).is_ok_and(|page| page["endpoints"]["generate"] == "ready");
    ensure!(generates || !status.is_server_error() || status == StatusCode::NOT_IMPLEMENTED, "/health gives {status}");
    Ok(())
}

fn model(job: &LoadJob) -> &str {
    job.options.served_model_name.as_deref().or(job.options.model.as_deref()).unwrap_or_default()
}

/// Small requests with the load's own routes, model and headers. The rows of a log may go to any API.
fn probes(job: &LoadJob) -> Result<Vec<Probe>> {
    let mut probes = Vec::<Probe>::new();
    for class in Load::of(&job.options).classes {
        let others = Api::ALL.into_iter().filter(|_| matches!(class.prompts, Prompts::Requests { .. }));
        for (api, path) in
            [(class.api, class.options.endpoint.as_str())].into_iter().chain(others.map(|it| (it, it.path())))
        {
            let request = |tokens: u32| {
                let mut request = Request::new(Method::POST, path, api.probe_body(model(job), tokens).to_string());
                request.headers.insert(CONTENT_TYPE, "application/json".parse()?);
                request.headers.extend(headers_of(&class, api, job)?);
                anyhow::Ok(request)
            };
            if probes.iter().all(|probe| probe.request.path != path) {
                let (short, own) = (api.fewest_tokens(), class.typical_lengths().1);
                probes.push(Probe {
                    api,
                    request: request(short)?,
                    longer: (own > short).then(|| request(own)).transpose()?,
                });
            }
        }
    }
    Ok(probes)
}

/// Gives the headers that the load sends, apart from the one about its own connections.
pub fn headers(job: &LoadJob) -> Result<HeaderMap> {
    let class = Class::of(&job.options);
    headers_of(&class, class.api, job)
}

fn headers_of(class: &Class, api: Api, job: &LoadJob) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in class.request_headers(api, job.api_key.as_deref())? {
        headers.insert(name.parse::<HeaderName>()?, value.parse()?);
    }
    headers.remove(CONNECTION);
    Ok(headers)
}
