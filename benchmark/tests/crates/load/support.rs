//! Running the client, and its parser alone.

use brixbench_api::Api;
use serde_json::{Value, json};
use std::path::Path;
use tempfile::NamedTempFile;

use anyhow::Result;
use brixbench_load::Control;
use brixbench_load::response::{Response, Texts};
use brixbench_model::{Class, FailureClass, LoadJob, LoadOptions, Record, RecordsHeader, RequestPhase};
use brixbench_store::records_file::{self, Tail};
use clap::Parser;

use crate::load::mock::{self, Mock, Request};

/// `flags` are split at spaces.
pub fn options(flags: &str) -> LoadOptions {
    LoadOptions::parse_from(["load"].into_iter().chain(flags.split_whitespace()))
}

/// One small request, unless `flags` say otherwise.
pub fn job(mock: &Mock, flags: &str) -> LoadJob {
    let usual = "--model m --tokenizer builtin --num-prompts 1 --random-input-len 8 --random-output-len 2";
    LoadJob::new(options(&format!("--port {} {usual} {flags}", mock.port)))
}

pub struct Run {
    pub header: RecordsHeader,
    /// In the order of the schedule.
    pub measured: Vec<Record>,
    pub warmup: Vec<Record>,
    pub notes: String,
}

pub fn try_run(job: &LoadJob, control: &Control) -> Result<Run> {
    let dir = tempfile::tempdir()?;
    let path = dir.path().join("records.arrow");
    brixbench_load::prepare(job, control)?.run(None, &path, control)?;
    Ok(read(&path, control))
}

pub fn read(path: &Path, control: &Control) -> Run {
    let (header, mut records, tail) = records_file::read(path).unwrap();
    assert_eq!(tail, Tail::Complete);
    records.sort_by_key(|record| (record.class.clone(), record.id, record.chain, record.turn));
    let (measured, warmup) = records.into_iter().partition(|record| record.phase == RequestPhase::Measured);
    Run {
        header,
        measured,
        warmup,
        notes: control.take_notes().iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"),
    }
}

pub fn run(job: &LoadJob) -> Run {
    try_run(job, &Control::default()).unwrap()
}

pub fn error(job: &LoadJob) -> String {
    format!("{:#}", try_run(job, &Control::default()).err().expect("it should fail"))
}

/// What a proper server gets from a job that sends one request at a time.
pub fn sent(flags: &str, change: impl FnOnce(&mut LoadJob)) -> (Vec<Request>, Run) {
    let mock = Mock::start(mock::reply);
    let mut job = job(&mock, &format!("--max-concurrency 1 {flags}"));
    change(&mut job);
    let run = run(&job);
    (mock.requests(), run)
}

pub fn file(ending: &str, contents: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::with_suffix(ending).unwrap();
    std::fs::write(&file, contents).unwrap();
    file
}

pub fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

/// What a proper server gets from a dataset.
pub fn send(ending: &str, contents: impl AsRef<[u8]>, flags: &str, salt: u64) -> (Vec<Request>, Run) {
    let (file, mock) = (file(ending, contents), Mock::start(mock::reply));
    let mut job = job(&mock, &format!("--num-prompts 999 --dataset-path {} {flags}", file.path().display()));
    job.salt = salt;
    let run = run(&job);
    (mock.requests(), run)
}

pub fn send_rows(rows: &[Value], flags: &str) -> (Vec<Request>, Run) {
    send(".jsonl", lines(rows), &format!("--dataset-name requests {flags}"), 0)
}

/// What `check` says of a dataset, or its error.
pub fn check(path: &Path, flags: &str) -> Result<String, String> {
    let class = Class::of(&options(&format!("--model m --dataset-path {} {flags}", path.display())));
    let notes = brixbench_load::check_dataset(class).map_err(|error| format!("{error:#}"))?;
    Ok(notes.iter().map(|note| format!("{note}\n")).collect())
}

/// A row of a log with one message, and these other keys.
pub fn said(text: &str, mut others: Value) -> Value {
    others["messages"] = json!([{"role": "user", "content": text}]);
    others
}

pub fn prompts(requests: &[Request]) -> Vec<Vec<&str>> {
    requests.iter().map(|request| request.body["prompt"].as_str().unwrap().split(' ').collect()).collect()
}

pub fn class(record: &Record) -> Option<FailureClass> {
    record.failure.as_ref().map(|failure| failure.class)
}

/// Feeds each piece at its time in milliseconds, and then closes the connection.
pub fn parse<'a>(pieces: impl IntoIterator<Item = (i64, &'a [u8])>) -> (Record, Texts) {
    parse_as(Api::Chat, pieces)
}

pub fn parse_as<'a>(api: Api, pieces: impl IntoIterator<Item = (i64, &'a [u8])>) -> (Record, Texts) {
    let mut response = Response::new(api, ["target-pod".to_owned()].into());
    for (ms, bytes) in pieces {
        response.feed(bytes, ms * 1_000_000);
    }
    response.close();
    let mut record = Record::default();
    let texts = response.finish(&mut record);
    (record, texts)
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected `{part}` in:\n{text}");
}
