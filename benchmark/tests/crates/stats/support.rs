use std::path::Path;

use brixbench_model::{CaseResult, Failure, FailureClass, Record, RecordsHeader, Status};
use brixbench_stats::verdict::{Arm, Comparison, Gate};
use brixbench_stats::{Analysis, AnalyzeOptions};
use brixbench_store::records_file::Writer;
use serde_json::{Value, json};

pub const MS: i64 = 1_000_000;

/// A success that was sent on time, with one token a chunk. Times are in milliseconds.
pub fn request(sent: i64, ttft: i64, gaps: &[u32]) -> Record {
    let (sent_ns, first) = (sent * MS, (sent + ttft) * MS);
    let end_ns = first + gaps.iter().map(|&gap| i64::from(gap) * MS).sum::<i64>();
    Record {
        scheduled_ns: sent_ns,
        admitted_ns: sent_ns,
        sent_ns,
        first_chunk_ns: Some(first),
        first_token_ns: Some(first),
        first_answer_ns: Some(first),
        last_token_ns: Some(end_ns),
        end_ns,
        itl_us: gaps.iter().map(|gap| gap * 1000).collect(),
        requested_input_tokens: 100,
        input_tokens: 100,
        output_tokens: gaps.len() as u32 + 1,
        ..Record::default()
    }
}

pub fn failed(record: Record, class: FailureClass) -> Record {
    Record { failure: Some(Failure { class, message: "engine died".into() }), ..record }
}

/// `fields` are the header's, such as `options` and `planned`.
pub fn header(mut fields: Value) -> RecordsHeader {
    fields["origin"] = json!("2026-01-01T00:00:00Z");
    fields["options"] = fields.get("options").cloned().unwrap_or(json!({}));
    serde_json::from_value(fields).unwrap()
}

pub fn write_records(path: &Path, header: &RecordsHeader, records: &[Record]) {
    let mut writer = Writer::create(path, header).unwrap();
    records.chunks(4.max(records.len() / 20)).for_each(|batch| writer.append(batch).unwrap());
    writer.finish().unwrap();
}

pub fn analyze(header_fields: Value, records: &[Record]) -> Analysis {
    let file = tempfile::NamedTempFile::new().unwrap();
    write_records(file.path(), &header(header_fields), records);
    brixbench_stats::analyze(file.path(), &AnalyzeOptions::default()).unwrap()
}

/// One pair for each two values of `metric`, under a threshold of 5%.
pub fn comparison(metric: &str, baseline: &[f64], candidate: &[f64]) -> Comparison {
    let arm = |name: &str, values: &[f64]| {
        let run = |value: &f64| CaseResult {
            testcase: name.into(),
            status: Status::Passed,
            metrics: serde_json::from_value(json!({metric: value})).unwrap(),
            ..CaseResult::default()
        };
        Arm { name: name.into(), runs: values.iter().map(run).collect() }
    };
    Comparison::new("gate", arm("old", baseline), arm("new", candidate), vec![Gate::new(metric, 5.0, None).unwrap()])
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected `{part}` in:\n{text}");
}

#[track_caller]
pub fn assert_near(value: Option<f64>, expected: f64, tolerance: f64) {
    assert!(value.is_some_and(|value| (value - expected).abs() <= tolerance), "{value:?} is not {expected}");
}
