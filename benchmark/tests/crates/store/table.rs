use std::path::Path;

use anyhow::Result;
use brixbench_store::Table;
use rstest::rstest;

fn read(text: &str) -> Result<Vec<(String, Option<f64>)>> {
    let table = Table::parse(Path::new("t.csv"), text, &["test_name", "value"])?;
    table.rows().map(|row| Ok((row.text("test_name").to_owned(), row.number("value")?))).collect()
}

#[rstest]
#[case::clean("test_name,value\na,1234.5\n-b,\n")]
#[case::crlf_and_header_case("Test Name , VALUE\r\na, 1234.5\r\n-b,\r\n")]
#[case::reordered_with_extras("value,x,test_name,\n1234.5,1,a,\n,2,-b,\n")]
#[case::semicolons("sep=;\ntest_name;value\na;1.234,5\n-b;n/a\n")]
#[case::tabs("test_name\tvalue\na\t1 234,5\n-b\t\n")]
#[case::title_and_empty_rows("Results, March\n\n,\ntest_name,value\n\na,\"1,234.5\"\n,\n# note\n-b,\n")]
#[case::fenced("```csv\ntest_name,value\na,1234.5\n-b,\n```\n")]
#[case::appended("test_name,value\na,1.2345e+03\ntest_name,value\n'-b,\n")]
fn reads_like_the_clean_file(#[case] text: &str) {
    assert_eq!(read(text).unwrap(), [("a".into(), Some(1234.5)), ("-b".into(), None)]);
}

#[rstest]
#[case("1.234", "0.5", 1.234)]
#[case("1.234", "0,5", 1234.0)]
#[case("1,234", "0,5", 1.234)]
#[case("1,234", "0.5", 1234.0)]
#[case("0,234", "7", 0.234)]
#[case("-8e+06", "0,5", -8e6)]
#[case("inf", "7", f64::INFINITY)]
fn other_cells_settle_a_separator(#[case] cell: &str, #[case] other: &str, #[case] expected: f64) {
    assert_eq!(read(&format!("test_name;value\na;{cell}\nb;{other}")).unwrap()[0].1, Some(expected));
}

#[rstest]
#[case::commas("test_name,value\na,1.250\nb,980\n")]
#[case::three_decimals_throughout("test_name\tvalue\na\t1.250\nb\t980.000\n")]
fn a_point_is_a_decimal_mark_where_a_program_wrote_it(#[case] text: &str) {
    assert_eq!(read(text).unwrap(), [("a".into(), Some(1.25)), ("b".into(), Some(980.0))]);
}

#[rstest]
#[case("", "t.csv: the file is empty")]
#[case("test_name,price\n", "t.csv: missing the column value")]
#[case("test_name,value,Value\n", "value appears twice")]
#[case("test_name,value\r\n\r\na,1,5\r\n", "t.csv:3: the row has 3 cells and the header has 2")]
#[case("test_name,value\na,1\nb", "t.csv:3: the row has 1 cells")]
#[case("test_name,value\na,\"1\nb,2\n", "t.csv:2: a quote is never closed")]
#[case("test_name,value\na,fast\n", "t.csv:2: `fast` in column value is not a number")]
#[case("test_name;value\na;1,234\n", "t.csv:2: `1,234` in column value could hold")]
#[case("test_name;value\na;1.250\nb;980\n", "t.csv:2: `1.250` in column value could hold")]
#[case("test_name;value\na;1.250\nb;1.100\n", "t.csv:2: `1.250` in column value could hold")]
#[case("test_name\tvalue\na\t980\nb\t1.250\n", "t.csv:3: `1.250` in column value could hold")]
fn refuses(#[case] text: &str, #[case] expected: &str) {
    let message = format!("{:#}", read(text).unwrap_err());
    assert!(message.contains(expected), "{message}");
}
