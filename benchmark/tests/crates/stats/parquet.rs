use std::fs::File;

use brixbench_model::{FailureClass, Record};
use parquet::file::reader::{FileReader, SerializedFileReader};
use rstest::rstest;
use serde_json::{Value, json};

use crate::stats::support::{failed, header, request, write_records};

fn export(header_fields: Value, records: &[Record]) -> SerializedFileReader<File> {
    let folder = tempfile::tempdir().unwrap();
    let (input, out) = (folder.path().join("records.arrow"), folder.path().join("records.parquet"));
    write_records(&input, &header(header_fields), records);
    brixbench_stats::export_parquet(&input, &out).unwrap();
    SerializedFileReader::new(File::open(out).unwrap()).unwrap()
}

fn column(file: &SerializedFileReader<File>, name: &str) -> Vec<String> {
    let cell = |row: parquet::record::Row| row.get_column_iter().find(|(it, _)| *it == name).unwrap().1.to_string();
    file.get_row_iter(None).unwrap().map(|row| cell(row.unwrap())).collect()
}

#[rstest]
#[case::success(request(5, 100, &[10, 30]), ["100.0", "20.0", "140.0"])]
#[case::one_token(request(5, 100, &[]), ["100.0", "null", "100.0"])]
#[case::cut_short(failed(request(5, 100, &[10]), FailureClass::Cut), ["null"; 3])]
#[case::no_token(Record { end_ns: 7, ..Record::default() }, ["null"; 3])]
fn a_row_has_the_latencies_that_the_results_count(#[case] record: Record, #[case] expected: [&str; 3]) {
    let file = export(json!({}), &[record]);
    assert_eq!(["ttft_ms", "tpot_ms", "e2el_ms"].map(|name| column(&file, name).remove(0)), expected);
}

#[rstest]
fn every_record_and_field_is_written(#[values(0, 256, 600)] count: u64) {
    let records: Vec<_> = (0..count).map(|id| Record { id, ..request(0, 1, &[2]) }).collect();
    let file = export(json!({}), &records);
    assert_eq!(column(&file, "id"), (0..count).map(|id| id.to_string()).collect::<Vec<_>>());

    let fields = json!(Record::default());
    let mut expected: Vec<_> = fields.as_object().unwrap().keys().map(String::as_str).collect();
    expected.extend(["ttft_ms", "tpot_ms", "e2el_ms", "simulated"]);
    let mut names: Vec<_> = file.metadata().file_metadata().schema().get_fields().iter().map(|it| it.name()).collect();
    expected.sort_unstable();
    names.sort_unstable();
    assert_eq!(names, expected);
}

#[test]
fn the_manual_lists_every_column() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/results.md")).unwrap();
    let listed: String = manual.lines().filter_map(|line| line.split('|').nth(1)).collect();
    let file = export(json!({}), &[]);
    let names = file.metadata().file_metadata().schema().get_fields().iter().map(|field| field.name());
    let missing: Vec<_> = names.filter(|name| !listed.contains(&format!("`{name}`"))).collect();
    assert!(missing.is_empty(), "docs/results.md lacks {missing:?}");
}

#[rstest]
#[case(json!({}), "false")]
#[case(json!({"simulation": {"speedup": 10.0, "requests": 1, "originalRequests": 9}}), "true")]
fn the_label_and_the_header_go_along(#[case] fields: Value, #[case] simulated: &str) {
    let file = export(fields.clone(), &[request(0, 1, &[])]);
    assert_eq!(column(&file, "simulated"), [simulated]);
    let metadata = file.metadata().file_metadata().key_value_metadata().unwrap();
    let stored = metadata.iter().find(|entry| entry.key == "brixbench").unwrap().value.as_ref().unwrap();
    assert_eq!(stored.parse::<Value>().unwrap(), json!(header(fields)));
}
