use brixbench_model::{Failure, FailureClass, Record, RecordsHeader};
use brixbench_store::records_file::Writer;
use rstest::rstest;

#[rstest]
#[case(FailureClass::Cut, 200, 120, 0, Some("failed after 120 s"))]
#[case(FailureClass::Http, 504, 120, 0, Some("failed after 120 s"))]
#[case(FailureClass::Http, 500, 0, 1024, Some("admits 1024 at once"))]
#[case(FailureClass::Cut, 200, 60, 0, None)]
#[case(FailureClass::Http, 500, 0, 1000, None)]
#[case(FailureClass::Http, 400, 0, 1024, None)]
fn a_failure_that_fits_a_limit_of_aibrix_names_it(
    #[case] class: FailureClass,
    #[case] status: u16,
    #[case] seconds: i64,
    #[case] others_in_flight: usize,
    #[case] limit: Option<&str>,
) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("records.arrow");
    let header: RecordsHeader = serde_json::from_str(r#"{"origin": "2026-01-01T00:00:00Z", "options": {}}"#).unwrap();
    let mut writer = Writer::create(&path, &header).unwrap();
    let failure = Some(Failure { class, message: String::new() });
    writer.append(&vec![Record { end_ns: 1, ..Record::default() }; others_in_flight]).unwrap();
    writer
        .append(&[Record { end_ns: seconds * 1_000_000_000, http_status: Some(status), failure, ..Record::default() }])
        .unwrap();
    writer.finish().unwrap();

    let warnings = brixbench_deploy::aibrix_limit_warnings(&path).unwrap();
    assert_eq!(warnings.len(), usize::from(limit.is_some()), "{warnings:?}");
    assert!(warnings.iter().zip(limit).all(|(warning, limit)| warning.contains(limit)), "{warnings:?}");
}
