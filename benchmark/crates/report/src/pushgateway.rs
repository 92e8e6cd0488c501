//! A case's metrics in a Prometheus Pushgateway.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use backon::Retryable;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use brixbench_model::{CaseResult, Metric, Unit};
use brixbench_store::redact;
use reqwest::{Client, StatusCode};
use url::Url;

use crate::format;

const PAUSES_BETWEEN_TRIES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
const TIMEOUT: Duration = Duration::from_secs(10);
/// All that a failed case exports, so that a crash cannot look like a speed-up on a dashboard.
const COUNTS: [Metric; 3] = [Metric::Completed, Metric::Failed, Metric::ErrorRate];

#[derive(Clone)]
pub struct Pushgateway {
    url: Url,
    job: String,
}

enum PushError {
    ForNow(anyhow::Error),
    Final(anyhow::Error),
}

impl Pushgateway {
    /// Checks the settings without sending anything. The scheme defaults to `http`; credentials are basic auth.
    pub fn new(url: &str, job: &str) -> Result<Self> {
        let url = if url.contains("://") { url.into() } else { format!("http://{url}") };
        let url = Url::parse(&url).context("BENCHMARK_PUSHGATEWAY_URL is not a URL")?;
        ensure!(matches!(url.scheme(), "http" | "https"), "BENCHMARK_PUSHGATEWAY_URL must be http or https");
        ensure!(!job.is_empty(), "BENCHMARK_PUSHGATEWAY_JOB is empty");
        redact::learn(&url);
        Ok(Self { url, job: job.into() })
    }

    /// Replaces the case's group, so that none of an earlier run's metrics stay. Needs a rustls provider installed.
    pub async fn push(&self, scenario: &str, result: &CaseResult) -> Result<()> {
        let mut path = format!("{}/metrics", self.url.path().trim_end_matches('/').trim_end_matches("/metrics"));
        let case = result.testcase.to_string();
        // A simulation has a group of its own, so that it never replaces a measurement.
        let target = result.simulated.then_some(("target", "simulated"));
        for (label, value) in
            [("job", self.job.as_str()), ("scenario", scenario), ("case", &case)].into_iter().chain(target)
        {
            // Only base64 carries a slash through the gateway's router, and it spells an empty value `=`.
            let encoded = if value.is_empty() { "=".into() } else { URL_SAFE.encode(value) };
            path += &format!("/{label}@base64/{encoded}");
        }
        let mut url = self.url.clone();
        url.set_path(&path);
        let gateway = self.url.origin().ascii_serialization();
        put(url, exposition(result)).await.with_context(|| format!("cannot push {} to {gateway}", result.testcase))
    }
}

async fn put(url: Url, body: String) -> Result<()> {
    // Following a redirect, to a login page say, would turn a lost push into a 200.
    let client = Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none()).build()?;
    let attempt = || async {
        let request = client.put(url.clone()).header("content-type", "text/plain; version=0.0.4").body(body.clone());
        let response = request.send().await.map_err(|error| PushError::ForNow(error.without_url().into()))?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let reason = redact::shortened(&response.text().await.unwrap_or_default(), 300);
        let error = anyhow!("{status}: {}", format::one_line(reason.trim()));
        let may_pass = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        Err(if may_pass { PushError::ForNow(error) } else { PushError::Final(error) })
    };
    let pushed = attempt.retry(PAUSES_BETWEEN_TRIES.into_iter()).when(|it| matches!(it, PushError::ForNow(_))).await;
    pushed.map_err(|error| match error {
        PushError::ForNow(error) => error.context(format!("{} tries failed", PAUSES_BETWEEN_TRIES.len() + 1)),
        PushError::Final(error) => error,
    })
}

fn exposition(result: &CaseResult) -> String {
    let version = [&result.version, &result.resolved_commit, &result.commit].into_iter().flatten().next();
    let version = version.map_or("", String::as_str).replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let target = match result.provider.as_str() {
        _ if result.simulated => "simulated",
        outside_a_cluster @ ("process" | "endpoint") => outside_a_cluster,
        _ => "cluster",
    };
    let mut families = BTreeMap::<String, String>::new();
    let mut add = |name: &str, more_labels: &str, value: f64| {
        let family = families.entry(name.into()).or_insert_with(|| format!("# TYPE brixbench_{name} gauge\n"));
        *family += &format!("brixbench_{name}{{version=\"{version}\",target=\"{target}\"{more_labels}}} {value}\n");
    };

    let passed = !result.has_failed();
    add("case_passed", "", f64::from(passed));
    for (metric, value) in result.metrics.all().filter(|(metric, _)| passed || COUNTS.contains(metric)) {
        let Some(value) = value else { continue };
        let value = if metric.unit() == Unit::Milliseconds { value / 1e3 } else { value };
        let label = if let Metric::Latency(statistic, _) = metric { &format!(",stat=\"{statistic}\"") } else { "" };
        add(&prometheus_name(metric), label, value);
    }
    families.into_values().collect()
}

/// The key with its base unit at the end, and without its statistic.
fn prometheus_name(metric: Metric) -> String {
    let stem = metric.row().stem.trim_end_matches("_ms").trim_end_matches("_seconds").replace("_per_s", "");
    let counted = |noun: &str| if stem.contains(noun) { stem.clone() } else { format!("{stem}_{noun}s") };
    match metric.unit() {
        Unit::Milliseconds | Unit::Seconds => format!("{stem}_seconds"),
        Unit::Requests => counted("request"),
        Unit::Sessions => counted("session"),
        Unit::Tokens => counted("token"),
        Unit::RequestsPerSecond => counted("request") + "_per_second",
        Unit::TokensPerSecond => counted("token") + "_per_second",
        Unit::GigabytesPerSecond => format!("{stem}_per_second"),
        Unit::Dollars => format!("{stem}_dollars"),
        Unit::Joules => format!("{}_joules", stem.trim_end_matches("_j")),
        Unit::Watts => format!("{}_watts", stem.trim_end_matches("_w")),
        Unit::Percent => format!("{}_percent", stem.trim_end_matches("_pct")),
        Unit::Count | Unit::JoulesPerToken => stem,
        Unit::Ratio => format!("{stem}_ratio"),
    }
}
