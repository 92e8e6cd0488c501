use std::fs;
use std::path::Path;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use brixbench_model::{Failure, FailureClass, LoadOptions, Record, RecordsHeader, RequestPhase};
use brixbench_store::records_file::{self, Tail, Writer};
use rstest::rstest;

fn header() -> RecordsHeader {
    let json = serde_json::json!({"origin": "2026-01-01T00:00:00Z", "options": LoadOptions::default(), "planned": 6});
    serde_json::from_value(json).unwrap()
}

fn records() -> Vec<Record> {
    let success = Record {
        id: 1,
        client: 2,
        turn: 3,
        scheduled_ns: 4,
        admitted_ns: 5,
        sent_ns: 6,
        lag_ns: 7,
        first_chunk_ns: Some(8),
        first_token_ns: Some(9),
        first_answer_ns: Some(10),
        last_token_ns: Some(11),
        end_ns: 12,
        itl_us: vec![13, u32::MAX],
        requested_input_tokens: 14,
        input_tokens: 15,
        output_tokens: 16,
        tokens_estimated: true,
        cached_tokens: Some(17),
        http_status: Some(200),
        finish_reason: Some("length".into()),
        headers: vec![("target-pod".into(), "a".into()), ("x".into(), String::new())],
        text: Some("中 \"文\"\n".into()),
        requested_output_tokens: Some(18),
        first_chunk_tokens: Some(19),
        hidden_tokens: Some(20),
        connection: Some(21),
        ..Record::default()
    };
    let failure = Some(Failure { class: FailureClass::Cut, message: "gone".into() });
    vec![success, Record { failure, ..Record::default() }, Record { phase: RequestPhase::Warmup, ..Record::default() }]
}

fn write_two_batches(path: &Path) -> Vec<u8> {
    let mut writer = Writer::create(path, &header()).unwrap();
    writer.append(&records()).unwrap();
    writer.append(&[]).unwrap();
    writer.append(&records()).unwrap();
    writer.finish().unwrap();
    fs::read(path).unwrap()
}

#[test]
fn every_field_comes_back() {
    let file = tempfile::NamedTempFile::new().unwrap();
    write_two_batches(file.path());
    assert_eq!(records_file::read(file.path()).unwrap(), (header(), [records(), records()].concat(), Tail::Complete));
}

#[test]
fn a_large_append_is_split_and_comes_back_whole() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let large: Vec<_> = (0..5).map(|id| Record { id, itl_us: vec![7; 600_000], ..Record::default() }).collect();
    let mut writer = Writer::create(file.path(), &header()).unwrap();
    writer.append(&large).unwrap();
    assert!(records_file::read(file.path()).unwrap().1 == large);
}

#[test]
fn a_cut_anywhere_is_reported_and_keeps_the_whole_batches() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut kept = Vec::new();
    for length in (0..write_two_batches(file.path()).len()).rev().step_by(4) {
        fs::File::options().write(true).open(file.path()).unwrap().set_len(length as u64).unwrap();
        let read = records_file::read(file.path()).ok();
        assert!(read.as_ref().is_none_or(|(_, _, tail)| matches!(tail, Tail::Cut { .. })), "{length}: {read:?}");
        kept.push(read.map(|(_, records, _)| records.len()));
    }
    kept.dedup();
    assert_eq!(kept, [Some(6), Some(3), Some(0), None]);
}

#[test]
fn a_damaged_byte_never_panics_or_costs_an_earlier_batch() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let good = write_two_batches(file.path());
    let last_batch = good.len() - {
        Writer::create(file.path(), &header()).unwrap().finish().unwrap();
        (good.len() - fs::read(file.path()).unwrap().len()) / 2 + 8
    };
    for (at, flip) in (last_batch..good.len()).flat_map(|at| [(at, 0x01), (at, 0xff)]) {
        let mut bytes = good.clone();
        bytes[at] ^= flip;
        fs::write(file.path(), bytes).unwrap();
        assert_eq!(records_file::read(file.path()).unwrap().1[..3], records(), "byte {at}");
    }
}

#[rstest]
#[case(b"", "it is empty")]
#[case(b"{\"completed\": 3}", "not an Arrow IPC stream")]
#[case(b"\xff\xff\xff\xff\xff\xff\xff\x7f", "not an Arrow IPC stream")]
#[case(b"\xff\xff\xff\xff\x40\0\0\0", "ends inside its header")]
fn other_files_are_refused_with_the_cause(#[case] bytes: &[u8], #[case] cause: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(file.path(), bytes).unwrap();
    let error = format!("{:#}", records_file::read(file.path()).unwrap_err());
    assert!(error.contains(cause), "{error}");
}

#[test]
fn a_merge_keeps_what_arrived_and_stays_marked_as_partial() {
    let dir = tempfile::tempdir().unwrap();
    let [whole, cut, empty, out] = ["whole", "cut", "empty", "out"].map(|name| dir.path().join(name));
    let bytes = write_two_batches(&whole);
    fs::write(&cut, &bytes[..bytes.len() - 20]).unwrap();
    fs::write(&empty, "").unwrap();

    assert!(records_file::merge(&[whole.clone(), whole.clone()], Some(5), &out).unwrap().is_empty());
    let (header, records, tail) = records_file::read(&out).unwrap();
    assert_eq!((header.clock_skew_bound_ns, records.len(), tail), (Some(5), 12, Tail::Complete));

    assert_eq!(records_file::merge(&[empty.clone(), cut, whole], None, &out).unwrap().len(), 2);
    let (_, records, tail) = records_file::read(&out).unwrap();
    assert_eq!(records.len(), 9);
    assert_ne!(tail, Tail::Complete);

    assert!(records_file::merge(&[empty], None, &out).is_err());
}

/// Rewrites a file with other columns, as another release or tool might.
fn with_columns(path: &Path, change: impl Fn(&mut Vec<(String, ArrayRef)>)) {
    let batch = StreamReader::try_new(fs::File::open(path).unwrap(), None).unwrap().next().unwrap().unwrap();
    let names = batch.schema_ref().fields().iter().map(|field| field.name().clone());
    let mut columns = names.zip(batch.columns().to_vec()).collect();
    change(&mut columns);
    let mut changed = RecordBatch::try_from_iter(columns).unwrap();
    *changed.schema_metadata_mut() = batch.schema_ref().metadata().clone();
    let mut writer = StreamWriter::try_new(fs::File::create(path).unwrap(), changed.schema_ref()).unwrap();
    writer.write(&changed).unwrap();
    writer.finish().unwrap();
}

#[test]
fn columns_are_found_by_name_whatever_else_there_is() {
    let file = tempfile::NamedTempFile::new().unwrap();
    write_two_batches(file.path());
    with_columns(file.path(), |columns| {
        columns.retain(|(name, _)| name != "connection");
        columns.push(("from_a_later_release".into(), columns[0].1.clone()));
        columns.reverse();
    });
    let expected: Vec<_> = records().into_iter().map(|record| Record { connection: None, ..record }).collect();
    assert_eq!(records_file::read(file.path()).unwrap().1, expected);

    with_columns(file.path(), |columns| columns[0].0 = "connection".into());
    assert!(format!("{:#}", records_file::read(file.path()).unwrap_err()).contains("connection has another type"));
}

#[rstest]
#[case::cut(|bytes: &mut Vec<u8>| bytes.truncate(bytes.len() / 2), false)]
#[case::written_over(|bytes: &mut Vec<u8>| bytes.fill(0xff), false)]
#[case::by_a_longer_run(|bytes: &mut Vec<u8>| {
    let year = bytes.windows(4).position(|it| it == b"2026").unwrap();
    bytes[year + 3] = b'7';
    bytes.extend([0; 8]);
}, false)]
#[case::appended_to(|bytes: &mut Vec<u8>| bytes.extend([0; 8]), true)]
fn a_file_that_changes_while_it_is_read_is_never_taken_for_whole(
    #[case] change: fn(&mut Vec<u8>),
    #[case] is_whole: bool,
) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = Writer::create(file.path(), &header()).unwrap();
    (0..100).for_each(|_| writer.append(&records()).unwrap());
    writer.finish().unwrap();

    let (mut reader, mut bytes) = (records_file::Reader::open(file.path()).unwrap(), fs::read(file.path()).unwrap());
    change(&mut bytes);
    fs::write(file.path(), bytes).unwrap();
    while reader.next_batch().is_some() {}
    assert_eq!(*reader.tail() == Tail::Complete, is_whole, "{}", reader.tail());
}
