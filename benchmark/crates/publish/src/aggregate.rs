//! `benchmark_metrics.csv`: a row for each case of every published run. What was not recorded stays empty.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use brixbench_model::display::csv_cell;
use brixbench_model::{CaseResult, Latency, Metric, Stage, Statistic};
use brixbench_store::files;
use csv::{ByteRecord, ReaderBuilder, WriterBuilder};
use jiff::Timestamp;
use regex::Regex;
use serde_json::{Value, json};

use crate::documents::{Listing, SCHEMA_VERSION};
use crate::layout;

/// Only vLLM's own image is tagged with vLLM's version; Dynamo's and llm-d's carry theirs.
static VLLM_IMAGE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"vllm-openai:v?(\d+\.\d+\.\d+)").expect("a valid pattern"));
static SHAPE_IN_NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\d+p\d+d").expect("a valid pattern"));

/// The Go brixbench's 47 columns, in its order.
pub type Row = Vec<(&'static str, String)>;

/// `uploaded` tells whether a file, by its place under the run, is in the store.
pub fn row(listing: &Listing, result: &CaseResult, uploaded: impl Fn(&str) -> bool) -> Row {
    let provenance = &result.provenance;
    let setting = |key: &str| result.metrics.settings.get(key).cloned().unwrap_or_default();
    // vLLM's client writes latencies without samples as zeros.
    let is_void = |metric: Metric| matches!(metric, Metric::Latency(..)) && result.nothing_succeeded();
    let metric = |metric: Metric| json!(result.metric(metric).filter(|_| !is_void(metric)));
    let ttft_at = |percent: f64| metric(Metric::Latency(Statistic::Percentile(percent), Latency::Ttft));
    let option = |flag: &str| provenance.workload.get(flag).cloned().unwrap_or_default();
    let either = |first: Value, second: Value| if first.is_null() { second } else { first };
    let build = Build::of(result);
    let results_file =
        format!("{}results/{}", layout::case_folder(&result.testcase, listing.run), files::BENCH_RESULTS);
    let note: Vec<_> = result.simulated.then_some("SIMULATED").into_iter().chain(result.error.as_deref()).collect();
    let cells = [
        ("schema_version", json!(SCHEMA_VERSION)),
        ("row_id", json!(format!("{}:{}", listing.id, result.testcase))),
        ("run_id", json!(listing.id)),
        ("testcase", json!(result.testcase)),
        ("category", json!(listing.category())),
        ("status", json!(result.status)),
        ("started_at", json!(listing.started_at())),
        ("run_date", json!(listing.started_at().split('T').next())),
        ("finished_at", json!(listing.finished_at())),
        ("row_updated_at", json!(listing.local_time(Timestamp::now()))),
        ("platform", json!(result.provider)),
        ("platform_version", json!(build.version)),
        ("platform_commit", json!(build.commit)),
        ("engine", json!(build.engine("-"))),
        ("engine_version", json!(build.engine_version)),
        ("topology", json!(shape(result))),
        ("router", json!(router(result))),
        ("model", either(setting("model_id"), json!(provenance.topology.as_ref().and_then(|it| it.model.as_ref())))),
        ("workload", option("dataset-name")),
        ("scenario", json!(listing.run.summary.scenario)),
        ("benchmark_kind", json!(result.benchmark_kind)),
        ("rate", setting("request_rate")),
        ("concurrency", setting("max_concurrency")),
        ("num_prefixes", option("prefix-repetition-num-prefixes")),
        ("prefix_len", option("prefix-repetition-prefix-len")),
        ("suffix_len", option("prefix-repetition-suffix-len")),
        ("output_len", option("prefix-repetition-output-len")),
        ("num_prompts", setting("num_prompts")),
        ("series_label", json!(build.series_label())),
        ("sort_key", json!(build.sort_key())),
        ("completed", metric(Metric::Completed)),
        ("failed", metric(Metric::Failed)),
        ("duration_s", metric(Metric::Duration)),
        ("ttft_mean_ms", metric(Latency::Ttft.mean())),
        ("ttft_p50_ms", either(ttft_at(50.0), metric(Latency::Ttft.median()))),
        ("ttft_p90_ms", ttft_at(90.0)),
        ("ttft_p99_ms", metric(Latency::Ttft.p99())),
        ("tpot_mean_ms", metric(Latency::Tpot.mean())),
        ("tpot_p99_ms", metric(Latency::Tpot.p99())),
        ("itl_mean_ms", metric(Latency::Itl.mean())),
        ("e2el_mean_ms", metric(Latency::E2el.mean())),
        ("e2el_p99_ms", metric(Latency::E2el.p99())),
        ("request_throughput", metric(Metric::RequestThroughput)),
        ("goodput", metric(Metric::RequestGoodput)),
        ("output_throughput", metric(Metric::OutputThroughput)),
        ("source_tos_uri", json!(uploaded(&results_file).then(|| format!("{}{results_file}", listing.uri)))),
        ("note", json!(note.join(": "))),
    ];
    let text = |(column, value): (&'static str, Value)| match value {
        Value::String(text) => (column, csv_cell(&text).into_owned()),
        value => (column, value.as_f64().map(|it| it.to_string()).unwrap_or_default()),
    };
    cells.map(text).into()
}

/// The versions of what ran.
struct Build<'a> {
    result: &'a CaseResult,
    version: Option<&'a str>,
    commit: Option<&'a str>,
    engine_version: Option<&'a str>,
}

impl<'a> Build<'a> {
    /// Existing dashboards know a build from source as `main`, with its commit.
    const FROM_SOURCE: &'static str = "main";

    fn of(result: &'a CaseResult) -> Self {
        let commit = result.resolved_commit.as_deref().or(result.commit.as_deref());
        let commit = commit.map(|it| it.get(..7).filter(|_| it.bytes().all(|c| c.is_ascii_hexdigit())).unwrap_or(it));
        let images = result.provenance.pods.iter().flat_map(|pod| pod.images.keys());
        let versions: BTreeSet<_> =
            images.filter_map(|image| Some(VLLM_IMAGE.captures(image)?.get(1)?.as_str())).collect();
        let engine_version = versions.first().copied().filter(|_| versions.len() == 1);
        let version = result.version.as_deref().or(commit.map(|_| Self::FROM_SOURCE));
        Self { result, version, commit, engine_version }
    }

    fn engine(&self, separator: &str) -> Option<String> {
        let name = self.result.provenance.engine_type.as_deref()?;
        Some(self.engine_version.map_or(name.into(), |version| format!("{name}{separator}{version}")))
    }

    fn series_label(&self) -> String {
        let mut platform = self.result.provider.clone();
        if let Some(initial) = platform.get_mut(..1) {
            initial.make_ascii_uppercase();
        }
        let version = match (self.version, self.commit) {
            (Some(Self::FROM_SOURCE), Some(commit)) => format!("{}@{commit}", Self::FROM_SOURCE),
            (version, _) => version.unwrap_or_default().into(),
        };
        let parts =
            [format!("{platform} {version}").trim().into(), self.engine(" ").unwrap_or_default(), router(self.result)];
        let label = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" + ");
        if self.result.simulated { format!("SIMULATED {label}") } else { label }
    }

    fn sort_key(&self) -> String {
        let base = match self.result.provider.as_str() {
            "aibrix" => 300,
            "dynamo" => 200,
            "llmd" => 100,
            _ => 10,
        };
        let digits: String = self.version.unwrap_or_default().chars().filter(char::is_ascii_digit).take(4).collect();
        format!("{:04}", base + digits.parse().unwrap_or(0))
    }
}

/// Such as `4p4d-singlenode`. A run of the Go brixbench tells it only by the case's name.
fn shape(result: &CaseResult) -> Option<String> {
    let name = result.testcase.to_string().to_lowercase();
    let size = match &result.provenance.topology {
        Some(topology) if !topology.is_disaggregated() => return None,
        Some(topology) => format!("{}p{}d", topology.replicas(Stage::Prefill), topology.replicas(Stage::Decode)),
        None => SHAPE_IN_NAME.find(&name)?.as_str().into(),
    };
    let placement = ["multinode", "singlenode"].into_iter().find(|word| name.contains(word));
    Some(placement.map_or(size.clone(), |placement| format!("{size}-{placement}")))
}

fn router(result: &CaseResult) -> String {
    let words = format!("-{}-", result.testcase.to_string().to_lowercase().replace('_', "-"));
    let router = match &result.provenance.topology {
        Some(topology) => topology.routing.as_deref().map(|routing| routing.trim_start_matches("pd+")),
        None => ["round-robin", "kv", "pd"].into_iter().find(|router| words.contains(&format!("-{router}-"))),
    };
    router.unwrap_or("unknown").into()
}

/// The file with `rows` in place of earlier ones of the same id, or else at the end. Other rows and columns stay.
pub fn merge(existing: &[u8], rows: &[Row]) -> Result<Vec<u8>> {
    let mut reader = ReaderBuilder::new().flexible(true).from_reader(existing);
    let mut header = reader.byte_headers()?.clone();
    let position = |header: &ByteRecord, name: &str| header.iter().position(|column| column == name.as_bytes());
    let id_column = if header.is_empty() { Some(1) } else { position(&header, "row_id") };
    let id_column = id_column.context("the aggregate in the store has no row_id column, so it was left as it is")?;
    for (column, _) in rows.iter().take(1).flatten() {
        if position(&header, column).is_none() {
            header.push_field(column.as_bytes());
        }
    }
    let mut records = reader.byte_records().collect::<Result<Vec<_>, _>>()?;
    for row in rows {
        let cell = |column: &[u8]| row.iter().find(|(name, _)| name.as_bytes() == column).map_or("", |(_, cell)| cell);
        let record: ByteRecord = header.iter().map(cell).collect();
        match records.iter().position(|earlier| earlier.get(id_column) == record.get(id_column)) {
            Some(earlier) => records[earlier] = record,
            None => records.push(record),
        }
    }
    let mut writer = WriterBuilder::new().flexible(true).from_writer(Vec::new());
    for record in std::iter::once(&header).chain(&records) {
        writer.write_byte_record(record)?;
    }
    Ok(writer.into_inner()?)
}
