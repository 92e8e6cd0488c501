//! The failures are as AIBrix v0.7.0's Envoy made them.

use brixbench_model::record::{Failure, FailureClass, Record, RecordsHeader};
use brixbench_model::records_file::Writer;
use rstest::rstest;

const OVERFLOW: &str = "upstream connect error or disconnect/reset before headers. reset reason: overflow";

#[rstest]
#[case(FailureClass::Cut, 200, 120, "cut", Some("failed after 120 s"))]
#[case(FailureClass::Http, 504, 120, "upstream request timeout", Some("failed after 120 s"))]
#[case(FailureClass::Http, 503, 0, OVERFLOW, Some("admits 1024 at once"))]
#[case(FailureClass::Cut, 200, 60, "cut", None)]
#[case(FailureClass::Http, 400, 0, "the context would overflow", None)]
fn a_failure_that_fits_a_limit_of_aibrix_names_it(
    #[case] class: FailureClass,
    #[case] status: u16,
    #[case] seconds: i64,
    #[case] message: &str,
    #[case] limit: Option<&str>,
) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("records.arrow");
    let header: RecordsHeader = serde_json::from_str(r#"{"origin": "2026-01-01T00:00:00Z", "options": {}}"#).unwrap();
    let mut writer = Writer::create(&path, &header).unwrap();
    let failure = Some(Failure { class, message: message.into() });
    writer
        .append(&[Record { end_ns: seconds * 1_000_000_000, http_status: Some(status), failure, ..Record::default() }])
        .unwrap();
    writer.finish().unwrap();

    let warnings = brixbench_deploy::aibrix_limit_warnings(&path).unwrap();
    assert_eq!(warnings.len(), usize::from(limit.is_some()), "{warnings:?}");
    assert!(warnings.iter().zip(limit).all(|(warning, limit)| warning.contains(limit)), "{warnings:?}");
}
