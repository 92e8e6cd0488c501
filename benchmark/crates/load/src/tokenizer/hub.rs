//! A tokenizer from the Hugging Face hub, under the variables that its own clients read.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use backon::Retryable;
use brixbench_store::{files, redact};
use reqwest::StatusCode;
use reqwest::header::HeaderMap;

use crate::tls::{self, Trust};

pub const FILE: &str = "tokenizer.json";
pub const MAX_BYTES: u64 = 256 * files::MIB;

/// There is no such tokenizer to be had, and another try would find none either.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Absent(pub(super) String);

#[derive(Debug, thiserror::Error)]
#[error("429 Too Many Requests: the hub asks to wait {} s; a token in HF_TOKEN raises its limit", .0.as_secs())]
struct RateLimited(Duration);

/// The hub counts requests in windows of this length.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// The hub limits its rate, and has its outages.
const PAUSES: [Duration; 4] =
    [Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(4)];

/// `name` or `owner/name`, which is also safe in a path and a URL.
pub fn is_repository(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split('/').count() <= 2 && name.split('/').all(is_part) && !name.ends_with(".json")
}

pub fn fetch(repository: &str) -> Result<PathBuf> {
    let caches = variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let caches = caches.unwrap_or_else(env::temp_dir);
    let home = variable("HF_HOME").map_or_else(|| caches.join("huggingface"), PathBuf::from);
    let folder = format!("models--{}", repository.replace('/', "--"));

    let in_hub_cache = variable("HF_HUB_CACHE").map_or_else(|| home.join("hub"), PathBuf::from).join(&folder);
    let revision = std::fs::read_to_string(in_hub_cache.join("refs/main")).unwrap_or_default();
    let theirs = in_hub_cache.join("snapshots").join(revision.trim()).join(FILE);
    // The hub's cache has a layout and locks of its own, so it is read and never written.
    let ours = caches.join("brixbench/tokenizers").join(&folder).join(FILE);
    if let Some(cached) = [&theirs, &ours].into_iter().find(|path| path.is_file()) {
        return Ok(cached.clone());
    }

    let offline =
        variable("HF_HUB_OFFLINE").is_some_and(|on| ["1", "on", "yes", "true"].contains(&&*on.to_lowercase()));
    ensure!(!offline, Absent("it is not cached, and HF_HUB_OFFLINE is set".into()));
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
    let url = format!("{}/{repository}/resolve/main/{FILE}", endpoint.trim_end_matches('/'));
    let token_path = variable("HF_TOKEN_PATH").map_or_else(|| home.join("token"), PathBuf::from);
    let token = variable("HF_TOKEN")
        .or_else(|| variable("HUGGING_FACE_HUB_TOKEN"))
        .or_else(|| std::fs::read_to_string(token_path).ok());
    token.iter().for_each(|token| redact::remember(token));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let attempt = || download(&url, token.as_deref().map(str::trim));
    let as_asked = |error: &anyhow::Error, pause: Option<Duration>| match error.downcast_ref() {
        Some(RateLimited(asked)) => pause.filter(|_| *asked <= LONGEST_WAIT).map(|pause| pause.max(*asked)),
        None => pause,
    };
    let body = runtime.block_on(attempt.retry(PAUSES.into_iter()).when(|error| !error.is::<Absent>()).adjust(as_asked));
    // A lookup that hangs must not hold up the caller.
    runtime.shutdown_background();
    files::write(&ours, body?)?;
    Ok(ours)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Reads `RateLimit: "resolvers";r=0;t=55`, or else `Retry-After: 55`.
fn asked_wait(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let reset = header("ratelimit").and_then(|limit| limit.split(';').find_map(|part| part.trim().strip_prefix("t=")));
    reset.or(header("retry-after"))?.trim().parse().ok().map(Duration::from_secs)
}

async fn download(url: &str, token: Option<&str>) -> Result<Vec<u8>> {
    let tls = match tls::config(Trust::System) {
        Err(_) if url.starts_with("http:") => tls::config(Trust::Nobody)?,
        tls => tls?,
    };
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .connect_timeout(Duration::from_secs(10))
        .read_timeout(Duration::from_secs(60))
        .build()?;
    let request = token.into_iter().fold(client.get(url), reqwest::RequestBuilder::bearer_auth);
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    match response.status() {
        StatusCode::OK => {}
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            bail!(Absent(format!("{status}: the name is wrong, or the model is private or gated and needs HF_TOKEN")))
        }
        StatusCode::NOT_FOUND => bail!(Absent(format!(
            "there is no such model, or it has no {FILE}; without one, use `--tokenizer builtin`"
        ))),
        StatusCode::TOO_MANY_REQUESTS if let Some(wait) = asked_wait(response.headers()) => bail!(RateLimited(wait)),
        status => bail!("{status}"),
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() as u64 <= MAX_BYTES, "the file is over the limit of {} MiB", MAX_BYTES >> 20);
    }
    // A proxy's login page must not be cached.
    serde_json::from_slice::<serde::de::IgnoredAny>(&body).context("the answer is not JSON")?;
    Ok(body)
}
