//! What the store is told about a run, under the Go brixbench's keys.

use anyhow::Result;
use brixbench_model::{CaseResult, Status};
use brixbench_store::RunFolder;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::settings::Settings;

pub const SCHEMA_VERSION: &str = "1.0";

/// A run under the id that it has in the store.
pub struct Listing<'a> {
    pub run: &'a RunFolder,
    pub settings: &'a Settings,
    pub id: String,
    pub uri: String,
    pub status: Status,
}

impl Listing<'_> {
    pub fn local_time(&self, time: Timestamp) -> String {
        let text = time.to_zoned(self.settings.timezone.clone()).strftime("%Y-%m-%dT%H:%M:%S%:z").to_string();
        text.replace("+00:00", "Z")
    }

    pub fn started_at(&self) -> String {
        self.local_time(self.run.metadata.started_at)
    }

    pub fn finished_at(&self) -> String {
        self.local_time(self.run.metadata.finished_at.unwrap_or(self.run.summary.generated_at))
    }

    pub fn category(&self) -> &'static str {
        let name = self.run.summary.scenario.to_lowercase();
        let categories = [("routing", "routing"), ("kvcache", "kvcache"), ("hello", "smoke"), ("smoke", "smoke")];
        categories.into_iter().find(|(word, _)| name.contains(word)).map_or("other", |(_, category)| category)
    }

    /// The members that every document has, followed by `members`.
    pub fn document(&self, members: impl IntoIterator<Item = Value>) -> Value {
        let common =
            json!({ "schema_version": SCHEMA_VERSION, "run_id": self.id, "simulated": self.run.summary.simulated });
        merged(std::iter::once(common).chain(members))
    }

    /// Each with its file's name.
    pub fn documents(&self) -> [(&'static str, Value); 3] {
        let (summary, settings) = (&self.run.summary, self.settings);
        let cases = |describe: fn(&CaseResult) -> Value| summary.results.iter().map(describe).collect::<Value>();
        let manifest = json!({
            "publish": true, "publish_tier": settings.tier, "publish_strict": settings.strict, "source": "brixbench",
            "timezone": settings.timezone.iana_name(), "cases": cases(|result| json!(result.testcase)),
        });
        let status = json!({
            "status": self.status, "case_count": summary.case_count, "successful": summary.successful,
            "failed": summary.failed, "cases": cases(case_status),
        });
        let brixbench = json!({ "module": "brixbench", "version": self.run.metadata.brixbench_version });
        [
            ("manifest.json", self.document([self.overview(), manifest])),
            ("status.json", self.document([status])),
            ("versions.json", self.document([json!({ "brixbench": brixbench, "cases": cases(case_versions) })])),
        ]
    }

    fn overview(&self) -> Value {
        let results = &self.run.summary.results;
        let lead = results.iter().find(|result| result.version.is_some()).or(results.first());
        json!({
            "started_at": self.started_at(), "finished_at": self.finished_at(), "category": self.category(),
            "scenario": self.run.summary.scenario, "platform": lead.map_or("", |result| &result.provider),
            "version": lead.and_then(|result| result.version.as_deref()).unwrap_or_default(),
            "status": self.status, "tos_uri": self.uri,
        })
    }

    /// `runs.jsonl` with this run's line in place of its earlier one, or else at the end.
    pub fn merge_into_index(&self, index: &[u8], upload_status: &str) -> Result<Vec<u8>> {
        let upload = json!({ "upload_status": upload_status, "simulated": self.run.summary.simulated });
        let own = serde_json::to_vec(&merged([json!({ "run_id": self.id }), self.overview(), upload]))?;
        let is_own =
            |line: &&[u8]| serde_json::from_slice::<Value>(line).is_ok_and(|entry| entry["run_id"] == *self.id);
        let mut lines: Vec<_> = index.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).collect();
        match lines.iter().position(is_own) {
            Some(position) => lines[position] = &own,
            None => lines.push(&own),
        }
        Ok(lines.iter().flat_map(|line| [*line, b"\n"]).collect::<Vec<_>>().concat())
    }
}

fn merged(objects: impl IntoIterator<Item = Value>) -> Value {
    objects.into_iter().flat_map(|object| object.as_object().cloned().unwrap_or_default()).collect()
}

fn case_status(result: &CaseResult) -> Value {
    json!({ "testcase": result.testcase, "status": result.status, "error": result.error.as_deref().unwrap_or_default() })
}

fn case_versions(result: &CaseResult) -> Value {
    json!({
        "testcase": result.testcase, "provider": result.provider, "version": result.version.as_deref().unwrap_or_default(),
        "commit": result.commit, "resolved_commit": result.resolved_commit, "engine_type": result.provenance.engine_type,
        "benchmark_kind": result.benchmark_kind, "benchmark_namespace": result.provenance.namespace,
    })
}
