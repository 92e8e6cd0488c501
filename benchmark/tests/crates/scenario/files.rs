//! Files as people save them.

use brixbench_scenario::Scenario;
use brixbench_scenario::manifest::Manifest;
use rstest::rstest;
use serde_json::{Value, json};

use crate::scenario::{Edits, read, read_saved};

fn meaning(scenario: Scenario) -> String {
    let (case, stack) = (&scenario.cases[0], scenario.cases[0].serving.stack().unwrap());
    let objects: Vec<_> = stack.manifest.objects.iter().map(|object| &object.body).collect();
    format!("{} {} {:?} {objects:?} {:?}", scenario.name, case.name, stack.provider, case.workload.options)
}

#[rstest]
#[case::bom(|text: String| format!("\u{feff}{text}").into_bytes())]
#[case::crlf(|text: String| text.replace('\n', "\r\n").into_bytes())]
#[case::utf16_le(|text: String| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect())]
#[case::utf16_be(|text: String| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect())]
#[case::markers(|text: String| format!("---\n{text}---\n# the end\n").into_bytes())]
#[case::loose(|text: String| text.replace('\n', "  \n\n").trim_end().into())]
fn every_encoding_reads_like_a_clean_file(#[case] save: fn(String) -> Vec<u8>) {
    assert_eq!(meaning(read_saved(&[], save).unwrap()), meaning(read(&[]).unwrap()));
}

#[rstest]
#[case::key_case(&[("Scenario", "scenario"), ("Tests", "TESTS"), ("provider: aibrix", "Provider: AIBrix"), ("vllmArgs", "vllm_args")])]
#[case::flag_spelling(&[("concurrency", "Max_Concurrency"), ("ignore-eos", "ignoreEos")])]
#[case::quoted(&[("4", "'4'"), ("Requests: 2", "Requests: \"2\""), ("false", "'false'"), ("true", "\"True\"")])]
#[case::yes_no(&[("false", "no"), ("true", "yes")])]
#[case::bare_switch(&[("ignore-eos: true", "ignore-eos:")])]
#[case::goodput_line(&[("[ttft:500, tpot:50]", "ttft:500 tpot:50")])]
#[case::goodput_map(&[("[ttft:500, tpot:50]", "{ttft: 500, tpot: 50}")])]
#[case::merge_key(&[("Tests:", "common: &common {version: v0.6.0, name: other}\nTests:"), ("    version: v0.6.0", "    <<: *common")])]
#[case::empty_blocks(&[("fullstack: false", "gateway:\n    controlplane: []")])]
#[case::backslash(&[("engine.yaml", ".\\engine.yaml")])]
fn every_spelling_of_keys_and_values_means_the_same(#[case] edits: Edits) {
    assert_eq!(meaning(read(edits).unwrap()), meaning(read(&[]).unwrap()));
}

#[rstest]
#[case("0644", json!(420))]
#[case("0o644", json!(420))]
#[case("'0644'", json!("0644"))]
#[case("!!str 12", json!("12"))]
#[case("0", json!(0))]
#[case("-1_000", json!(-1000))]
#[case("0.5", json!(0.5))]
#[case("1.2.1", json!("1.2.1"))]
#[case("16Gi", json!("16Gi"))]
#[case("yes", json!(true))]
#[case("'no'", json!("no"))]
#[case("-inf", json!("-inf"))]
#[case("{a: 1, a: 2}", json!({"a": 2}))]
#[case::bracket_under_its_key("\n  args: [\n    a\n  ]", json!({"args": ["a"]}))]
#[case::comment_without_a_space("[a]# why", json!(["a"]))]
#[case::block_under_its_key("\n|\n  a\n", json!("a\n"))]
#[case::lone_dash_in_brackets("[cat, -, -]", json!(["cat", "-", "-"]))]
#[case::redirection_in_brackets("[a, |, b, >c]", json!(["a", "|", "b", ">c"]))]
#[case::raw_escape("|\n  \x1b[1m\x7f # \x1b\n", json!("\x1b[1m\x7f # \x1b\n"))]
#[case::private_plane_stays("[\u{10003e}]# why", json!(["\u{10003e}"]))]
#[case::unicode_separators("a\u{85}b\u{2028}c", json!("a\u{85}b\u{2028}c"))]
#[case::colon_on_the_next_line("{a\n  : 1}", json!({"a": 1}))]
#[case::tabs_in_brackets("\n  a: [\n\tyes,\n\t'no'\n\t]\n  b: |\n    \tc\n", json!({"a": [true, "no"], "b": "\tc\n"}))]
fn a_manifest_is_typed_as_kubectl_types_it(#[case] text: &str, #[case] expected: Value) {
    let manifest =
        Manifest::parse("m".as_ref(), &format!("apiVersion: v1\nkind: X\nmetadata: {{name: x}}\nvalue: {text}"));
    assert_eq!(manifest.unwrap().objects[0].body["value"], expected);
}

#[rstest]
#[case::anchor_from_an_earlier_document("---\napiVersion: v1\nkind: *kind\nmetadata: {name: b}\n")]
#[case::joined_with_its_byte_order_mark("\u{feff}---\napiVersion: v1\nkind: X\nmetadata: {name: b}\n")]
fn a_second_document_is_read(#[case] second: &str) {
    let text = format!("apiVersion: v1\nkind: &kind X\nmetadata: {{name: a}}\n{second}");
    assert_eq!(Manifest::parse("m".as_ref(), &text).unwrap().of_kind("X").count(), 2);
}

#[rstest]
#[case::latin_1(|text: String| [text.as_bytes(), b"# caf\xe9"].concat(), "demo.yaml: this is not UTF-8 text")]
#[case::cut_utf16(|_| b"\xff\xfea\0b".into(), "demo.yaml: this is not UTF-16LE text")]
#[case::utf16_without_a_mark(|text: String| text.encode_utf16().flat_map(u16::to_le_bytes).collect(), "demo.yaml:1: invalid YAML")]
fn bad_bytes_are_refused_with_the_name_of_the_file(#[case] save: fn(String) -> Vec<u8>, #[case] expected: &str) {
    let error = read_saved(&[], save).unwrap_err();
    assert!(error.starts_with(expected), "{error}");
}
