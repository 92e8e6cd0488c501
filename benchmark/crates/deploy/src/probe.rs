//! Real completions, because a pod that is ready and a model that is listed may still not serve.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use brixbench_model::job::LoadJob;
use brixbench_model::options::Backend;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HeaderName};
use http::{Method, StatusCode};
use serde_json::json;

use crate::Ui;
use crate::http::{Connection, Request};

#[derive(Clone, Copy)]
pub struct Patience {
    pub in_a_row: u32,
    /// For a server that is starting: no connection, or a 503.
    pub silence: Duration,
    /// For any other error. Some stacks give 404 or 500 for a minute after they list the model.
    pub errors: Duration,
}

pub async fn completions(connection: &mut Connection, job: &LoadJob, patience: Patience, ui: &Ui) -> Result<()> {
    let request = request(job)?;
    let (started, mut first_error, mut said, mut streak) = (Instant::now(), None, String::new(), 0);
    while streak < patience.in_a_row {
        let (status, problem) = match connection.send(&request, Duration::from_secs(120)).await {
            Ok((status, body)) => {
                let body = String::from_utf8_lossy(&body);
                if status == StatusCode::OK && body.contains("\"choices\"") {
                    streak += 1;
                    continue;
                }
                (Some(status), format!("{status}: {}", body.trim().chars().take(300).collect::<String>()))
            }
            Err(error) => (None, format!("{error:#}")),
        };
        streak = 0;
        let is_error = status.is_some_and(|status| status != StatusCode::SERVICE_UNAVAILABLE);
        let errors_persist = is_error && first_error.get_or_insert_with(Instant::now).elapsed() >= patience.errors;
        if errors_persist || started.elapsed() >= patience.silence || status == Some(StatusCode::UNAUTHORIZED) {
            bail!("no completion from {} after {} s: {problem}", request.path, started.elapsed().as_secs());
        }
        if started.elapsed() > Duration::from_secs(3) && problem != said {
            ui.note(&format!("no completion yet: {problem}"));
            said = problem;
        }
        tokio::time::sleep((started.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_secs(2))).await;
    }
    Ok(())
}

/// A small request with the load's own path, model and headers.
fn request(job: &LoadJob) -> Result<Request> {
    let options = &job.options;
    let mut body = json!({"model": options.served_model_name.as_ref().or(options.model.as_ref()), "stream": true});
    if options.backend == Backend::OpenaiChat {
        (body["messages"], body["max_completion_tokens"]) = (json!([{"role": "user", "content": "Hello"}]), 2.into());
    } else {
        (body["prompt"], body["max_tokens"]) = ("Hello".into(), 2.into());
    }
    let mut request = Request::new(Method::POST, &options.endpoint, body.to_string());
    request.headers.insert(CONTENT_TYPE, "application/json".parse()?);
    if let Some(key) = &job.api_key {
        request.headers.insert(AUTHORIZATION, format!("Bearer {key}").parse()?);
    }
    let routing = options.routing_strategy.as_deref().map(|strategy| ("routing-strategy", strategy));
    for (name, value) in options.header.iter().filter_map(|header| header.split_once('=')).chain(routing) {
        request.headers.insert(name.trim().parse::<HeaderName>()?, value.trim().parse()?);
    }
    Ok(request)
}
