use std::fs;

use rstest::rstest;
use tempfile::TempDir;

use crate::support::{Expect, assert_contains, brixbench};

const HEADER: &str = "network_name,test_name,perf_metric,state,metric_type\n";

/// Each row is `BACKEND VALUE [METRIC [CASE]]`, where `_` is an empty value.
fn csv(rows: &[&str]) -> String {
    let line = |row: &&str| {
        let words: Vec<_> = row.split(' ').collect();
        let (metric, case) = (words.get(2).unwrap_or(&"SERVER_MEDIAN_TTFT"), words.get(3).unwrap_or(&"disagg_perf_r1"));
        let id = format!("{case}_ccb-{}", words[0]);
        format!("{id},test_benchmark[{id}]_con:8,{},valid,{metric}\n", words[1].replace('_', ""))
    };
    HEADER.to_owned() + &rows.iter().map(line).collect::<String>()
}

fn gate(contents: impl AsRef<[u8]>, flags: &str, code: i32) -> (String, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("in.csv"), contents).unwrap();
    let mut command = brixbench(dir.path());
    (command.args(["compare-backends", "--csv-path", "in.csv"]).args(flags.split_whitespace()).exits(code), dir)
}

#[rstest]
#[case(&["NIXL 105", "UCX 100"], "", 0, "1 pair, 0 skipped, 1 passed, 0 failed")]
#[case(&["NIXL 107", "UCX 100"], "--threshold 7", 0, "1 passed")]
#[case(&["NIXL 105.1", "UCX 100"], "", 1, "SERVER_MEDIAN_TTFT +5.10%")]
#[case(&["NIXL 50", "UCX 100"], "", 0, "1 passed")]
#[case(&["DEFAULT 110", "UCX 100"], "", 1, "1 failed")]
#[case(&["nixl 110", "ucx 100"], "", 1, "1 failed")]
#[case(&["Default 110", "NIXL 100", "UCX 1"], "--default-backend mooncake --baseline-backend NIXL", 1, "other backends: UCX")]
#[case(&["NIXL 1", "UCX 0"], "", 1, "0 stands against a real one")]
#[case(&["NIXL 0", "UCX 100"], "", 1, "0 stands against a real one")]
#[case(&["NIXL 0", "UCX 0"], "", 0, "every value is 0")]
#[case(&["NIXL _", "UCX 100"], "", 1, "line 2 has no value")]
#[case(&["NIXL 1", "UCX inf"], "", 1, "line 3 has the value inf")]
#[case(&["NIXL NaN", "UCX 100"], "", 1, "has the value NaN")]
#[case(&["NIXL -1", "UCX 100"], "", 1, "has the value -1")]
#[case(&["NIXL 100", "UCX 100", "NIXL 120"], "", 1, "+10.00% (the mean of 2 repeated rows, on lines 2, 4)")]
#[case(&["NIXL 200", "UCX 100", "NIXL 0"], "", 1, "0 stands against a real one")]
#[case(&["NIXL 50 TOKENS_PER_SEC", "UCX 100 TOKENS_PER_SEC"], "", 1, "-50.00%")]
#[case(&["NIXL 200 SEQ_THROUGHPUT", "UCX 100 SEQ_THROUGHPUT"], "", 0, "1 passed")]
#[case(&["NIXL 50 SCORE", "UCX 100 SCORE"], "", 1, "give --direction SCORE=lower or higher")]
#[case(&["NIXL 50 SCORE", "UCX 100 SCORE"], "--direction SCORE=lower", 0, "1 passed")]
#[case(&[], "", 0, "has no rows")]
#[case(&[], "--strict", 2, "--strict")]
#[case(&["NIXL-cpp 200", "UCX 100"], "", 2, "rows of both NIXL and UCX, but no two of them pair")]
#[case(&["DEFAULT 1 TTFT", "UCX 1 E2EL"], "", 2, "0 pairs, 2 skipped")]
#[case(&["NIXL 1", "UCX 1"], "--backend-pattern kv=(\\w+)", 2, "no two of them pair")]
#[case(&["UCX 1", "UCX 1 E2EL"], "", 0, "nothing was compared")]
#[case(&["NIXL-cpp 200", "UCX 100"], "--backend-pattern ccb-([\\w-]+) --default-backend NIXL-cpp", 1, "1 failed")]
#[case(&["NIXL 1", "UCX 1", "UCX 1 E2EL"], "", 0, "E2EL: only UCX")]
#[case(&["NIXL 1", "UCX 1", "UCX 1 E2EL"], "--strict", 2, "1 pair, 1 skipped")]
#[case(&["NIXL 2 TTFT wideep_perf_r1", "UCX 1 TTFT wideep_perf_r1"], "", 2, "left out 2 rows without `disagg_perf_`")]
#[case(&["NIXL 2 TTFT wideep_perf_r1", "UCX 1 TTFT wideep_perf_r1"], "--name-filter wideep", 1, "1 failed")]
#[case(&["NIXL fast", "UCX 1"], "", 2, "in.csv:2: `fast` in column perf_metric is not a number")]
#[case(&["UCX 1"], "--default-backend ucx", 2, "both UCX")]
#[case(&[], "--threshold -1", 2, "0 or more")]
#[case(&[], "--backend-pattern ccb", 2, "needs a group")]
#[case(&[], "--output in.csv", 2, "would be replaced")]
fn exit_codes(#[case] rows: &[&str], #[case] flags: &str, #[case] code: i32, #[case] message: &str) {
    assert_contains(&gate(csv(rows), flags, code).0, message);
}

/// Each row is `NUMBER BATCH BACKEND VALUE`.
#[rstest]
#[case::paired(&["001 8 NIXL 127", "005 8 UCX 100"], 1, "+27.00%")]
#[case::each_with_its_own(&["001 8 NIXL 100", "002 16 NIXL 300", "003 16 UCX 300", "004 8 UCX 100"], 0, "2 passed")]
#[case::other_settings(&["001 8 NIXL 100", "002 16 UCX 100"], 2, "no two of them pair")]
#[case::two_partners(&["001 8 NIXL 1", "002 8 UCX 1", "003 8 UCX 9"], 2, "in.csv:4: this test_name and that of line 3")]
#[case::twins_without_a_partner(&["001 8 NIXL 1", "002 8 UCX 1", "003 4 UCX 1", "004 4 UCX 9"], 0, "1 pair, 1 skipped")]
fn names_pair_across_their_running_numbers(#[case] rows: &[&str], #[case] code: i32, #[case] message: &str) {
    let line = |row: &&str| {
        let [number, batch, backend, value] = row.split(' ').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let name =
            format!("test_benchmark[disagg_perf_file:m_405_b_{number}_8k1k_bs:{batch}_ccbackend:{backend}]_con:2");
        format!("{name},{name},{value},valid,DISAGG_SERVER_E2EL\n")
    };
    assert_contains(&gate(HEADER.to_owned() + &rows.iter().map(line).collect::<String>(), "", code).0, message);
}

#[test]
fn a_number_that_reads_two_ways_is_bad_input() {
    let semicolons = csv(&["NIXL 1.250", "UCX 980"]).replace(',', ";");
    assert_contains(&gate(semicolons, "", 2).0, "in.csv:2: `1.250` in column perf_metric could hold");
}

#[test]
fn a_missing_file_or_column_is_bad_input() {
    let (message, dir) = gate("test_name,metric_type\n", "", 2);
    assert_contains(&message, "missing the columns network_name, perf_metric");
    let missing = |flags: &[&str], code| {
        brixbench(dir.path()).args(["compare-backends", "--csv-path", "gone.csv"]).args(flags).exits(code)
    };
    assert_contains(&missing(&[], 2), "cannot read gone.csv");
    assert_contains(&missing(&["--allow-missing"], 0), "gone.csv does not exist");
    missing(&["--allow-missing", "--strict"], 2);
}

#[test]
fn the_outputs_are_sorted_and_keep_names_as_text() {
    let rows = csv(&[
        "UCX 200 TTFT disagg_perf_b",
        "NIXL 250 TTFT disagg_perf_b",
        "NIXL 90.5 TTFT =<i>disagg_perf_a",
        "UCX 100 TTFT =<i>disagg_perf_a",
        "DEFAULT 3 E2EL disagg_perf_b",
        "UCX 0 E2EL disagg_perf_b",
        "UCX 7 E2EL disagg_perf_c",
    ]);
    let (_, dir) = gate(&rows, "--output out/pairs.csv", 1);
    let written = fs::read_to_string(dir.path().join("out/pairs.csv")).unwrap();
    let (printed, _) = gate(&rows, "", 1);
    insta::assert_snapshot!(format!("{printed}\n{written}"));

    let from_a_spreadsheet =
        format!("\u{feff}Nightly;;\r\n\r\n{}", rows.replace(',', ";").replace('.', ",").replace('\n', "\r\n"));
    assert_eq!(gate(from_a_spreadsheet, "", 1).0, printed);
}
