//! `summary.csv`: the Go brixbench's columns, then every metric's key in order.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use brixbench_model::display::csv_cell;
use brixbench_model::{CaseResult, JsonObject, Metric, Metrics, Status, Summary};
use brixbench_store::{Row, Table, migrate};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::Value;

const FIXED_COLUMNS: [&str; 9] = [
    "testcase",
    "benchmark_kind",
    "status",
    "version",
    "commit",
    "resolved_commit",
    "gateway_url",
    "result_path",
    "error",
];
const SIMULATED: &str = "simulated";

pub fn summary_csv(summary: &Summary) -> String {
    let files: Vec<_> = summary.results.iter().map(|result| result.metrics.to_json()).collect();
    let keys = files.iter().flat_map(|file| file.keys().map(String::as_str));
    let keys: BTreeSet<_> = keys.chain([SIMULATED]).filter(|key| !FIXED_COLUMNS.contains(key)).collect();
    let header = FIXED_COLUMNS.iter().chain(&keys).map(|name| csv_cell(name).into_owned()).collect();
    let rows = summary.results.iter().zip(&files).map(|(result, file)| {
        let metrics = keys.iter().map(|&key| match file.get(key) {
            _ if key == SIMULATED => result.simulated.to_string(),
            None | Some(Value::Null) => String::new(),
            Some(Value::Number(number)) => number.as_f64().unwrap_or_default().to_string(),
            Some(Value::String(text)) => csv_cell(text).into_owned(),
            Some(other) => other.to_string(),
        });
        fixed_cells(result).into_iter().chain(metrics).collect::<Vec<_>>()
    });
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in std::iter::once(header).chain(rows) {
        writer.write_record(row).expect("rows are of equal length");
    }
    String::from_utf8(writer.into_inner().expect("memory takes any write")).expect("cells are text")
}

fn fixed_cells(result: &CaseResult) -> [String; 9] {
    let name = result.testcase.to_string();
    let result_path = result.result_path.as_deref().map(Path::to_string_lossy);
    let cells = [
        Some(name.as_str()),
        result.benchmark_kind.as_deref(),
        Some(if result.status == Status::Passed { "passed" } else { "failed" }),
        result.version.as_deref(),
        result.commit.as_deref(),
        result.resolved_commit.as_deref(),
        result.gateway_url.as_deref(),
        result_path.as_deref(),
        result.error.as_deref(),
    ];
    cells.map(|cell| csv_cell(cell.unwrap_or_default()).into_owned())
}

/// Reads what a report can use of the file. Its scenario is unknown, and so is its time unless a client noted it.
pub fn read(path: &Path) -> Result<Summary> {
    let table = Table::read(path, &["testcase", "status"])?;
    let metric_keys: Vec<_> = table.columns().iter().filter(|column| Metric::named(column).is_some()).collect();
    let mut names = BTreeSet::new();
    let mut results = Vec::new();
    for row in table.rows() {
        let name = row.text("testcase");
        ensure!(!name.is_empty(), "{}: the testcase is empty", row.place());
        ensure!(names.insert(name), "{}: the testcase `{name}` appears twice", row.place());
        results.push(read_row(row, &metric_keys)?);
    }
    let generated_at = results.iter().filter_map(|result| result.started_at).min().unwrap_or_default();
    Ok(Summary::new("", results, generated_at))
}

/// Whether a table that was read has the rows and the numbers of a summary.
pub fn agrees(table: &Summary, summary: &Summary) -> bool {
    let numbers = |result: &CaseResult| result.metrics.all().filter(|(_, value)| value.is_some()).collect::<Vec<_>>();
    let is_same = |(row, result): (&CaseResult, &CaseResult)| {
        fixed_cells(row)[..6] == fixed_cells(result)[..6] && numbers(row) == numbers(result)
    };
    table.results.len() == summary.results.len() && table.results.iter().zip(&summary.results).all(is_same)
}

fn read_row(row: Row, metric_keys: &[&String]) -> Result<CaseResult> {
    let optional = |column| Some(row.text(column).to_owned()).filter(|text| !text.is_empty());
    let mut file = JsonObject::new();
    for &key in metric_keys {
        file.extend(row.number(key)?.map(|value| (key.clone(), value.into())));
    }
    // These two say whether the times are those of a sped-up simulation in an earlier format.
    for key in ["simulation", "findings"] {
        file.extend(serde_json::from_str(row.text(key)).map(|value| (key.into(), value)));
    }
    let mut metrics = Metrics::from(file);
    migrate::metrics(&mut metrics);
    Ok(CaseResult {
        testcase: row.text("testcase").into(),
        status: match row.text("status").to_lowercase().as_str() {
            "passed" => Status::Passed,
            "failed" => Status::Failed,
            other => bail!("{}: the status `{other}` is neither passed nor failed", row.place()),
        },
        benchmark_kind: optional("benchmark_kind"),
        version: optional("version"),
        commit: optional("commit"),
        resolved_commit: optional("resolved_commit"),
        error: optional("error"),
        simulated: match row.text(SIMULATED).to_lowercase().as_str() {
            "true" | "yes" | "1" => true,
            "false" | "no" | "0" | "" => false,
            other => bail!("{}: `{other}` in column {SIMULATED} is neither true nor false", row.place()),
        },
        started_at: client_date(row.text("date")),
        metrics,
        ..CaseResult::default()
    })
}

/// The client writes no zone, and pods keep UTC.
fn client_date(text: &str) -> Option<Timestamp> {
    TimeZone::UTC.to_timestamp(DateTime::strptime("%Y%m%d-%H%M%S", text).ok()?).ok()
}
