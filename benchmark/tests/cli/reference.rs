//! Generates `docs/reference` from the code. With `BRIXBENCH_UPDATE_DOCS=1` the test writes it, and otherwise checks it.

use std::fs;

use brixbench_model::{Direction, Metric, Source};
use regex::Regex;
use rstest::rstest;
use serde_json::Value;

use crate::support::{Expect, brixbench, workspace};

fn source(file: &str) -> String {
    fs::read_to_string(workspace().join(file)).unwrap()
}

fn one_line(text: &str) -> String {
    text.split_whitespace().filter(|word| !["///", "\\"].contains(word)).collect::<Vec<_>>().join(" ")
}

fn table<const N: usize>(heading: &str, columns: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let line = |row: [String; N]| {
        assert!(!row[N - 1].is_empty(), "{} under `{heading}` has no description", row[0]);
        let cell =
            |text: String| if text.starts_with('`') { text } else { text.replace('<', "&lt;") }.replace('|', "\\|");
        format!("| {} |\n", row.map(cell).join(" | "))
    };
    let rows: String = rows.into_iter().map(line).collect();
    format!("\n## {heading}\n\n| {} |\n|{}\n{rows}", columns.join(" | "), "---|".repeat(N))
}

/// Gives the object of a schema that a key holds, directly or in a list or a map.
fn nested<'a>(root: &'a Value, key: &'a Value) -> Option<&'a Value> {
    if let Some(path) = key["$ref"].as_str() {
        let target = root.pointer(&path[1..]).unwrap();
        return if target["properties"].is_object() { Some(target) } else { nested(root, target) };
    }
    let choices = key["anyOf"].as_array().into_iter().flatten();
    let mut inner = ["items", "additionalProperties"].iter().filter_map(|name| key.get(name)).chain(choices);
    inner.find_map(|inner| nested(root, inner))
}

fn key_tables(root: &Value, object: &Value, heading: &str, path: &str) -> String {
    let keys = object["properties"].as_object().unwrap();
    let row = |(name, key): (&String, &Value)| {
        let is_required = object["required"].as_array().is_some_and(|names| names.contains(&name.as_str().into()));
        [
            format!("`{name}`{}", if is_required { " (required)" } else { "" }),
            one_line(key["description"].as_str().unwrap_or_default()),
        ]
    };
    let below = keys.iter().filter_map(|(name, key)| {
        Some(key_tables(root, nested(root, key)?, &format!("`{path}{name}`"), &format!("{path}{name}.")))
    });
    table(heading, ["Key", "Meaning"], keys.iter().map(row)) + &below.collect::<String>()
}

fn keys() -> String {
    let files = [
        ("A scenario file", brixbench_scenario::scenario_schema()),
        ("A workload file", brixbench_scenario::workload_schema()),
    ];
    let tables = files.map(|(heading, schema)| key_tables(&schema, &schema, heading, ""));
    format!(
        "# Keys\n\nThese are the keys of [scenarios](../scenarios.md) and [workloads](../workloads.md).\n{}",
        tables.concat()
    )
}

fn flags() -> String {
    let help = |words: &[&str]| brixbench(&workspace()).args(words).arg("-h").exits(0);
    let command = Regex::new(r"(?m)^  ([a-z-]+)  ").unwrap();
    let flag = Regex::new(r"(?m)^ {2,6}(?:-\w, )?((?:--|<|\[)\S+(?: \S+)*)((?:.*)(?:\n {10}.*)*)").unwrap();
    let mut page =
        "# Commands and flags\n\nThe flags of `brixbench load` are also the keys of a workload's `vllmArgs`.\n"
            .to_owned();
    for name in command.captures_iter(&help(&[])).filter(|name| &name[1] != "help") {
        let text = help(&[&name[1]]);
        let rows = flag
            .captures_iter(&text)
            .filter(|it| &it[1] != "--help")
            .map(|it| [format!("`{}`", &it[1]), one_line(&it[2])]);
        let heading = format!("`brixbench {}`\n\n{}.", &name[1], text.lines().next().unwrap());
        page += &table(&heading, ["Flag", "Meaning"], rows);
    }
    page
}

fn metrics() -> String {
    let code = source("benchmark/crates/model/src/metric.rs");
    let row = Regex::new(r#"((?: +///.*\n)+) +\w+: "(\w+)","#).unwrap();
    let all: Vec<_> =
        row.captures_iter(&code).map(|it| (Metric::named(&it[2]), format!("`{}`", &it[2]), one_line(&it[1]))).collect();
    let mut page =
        "# Metrics\n\nThese are the keys of `bench_results.json`. A metric without samples is null, and never 0.\n"
            .to_owned();
    let latencies =
        all.iter().filter(|(metric, ..)| metric.is_none()).map(|(_, name, meaning)| [name.clone(), meaning.clone()]);
    let heading = "Latencies\n\nEach is reported as `mean_NAME_ms`, `median_NAME_ms`, `std_NAME_ms` and `pN_NAME_ms`, over the successful requests.";
    page += &table(heading, ["Name", "Meaning"], latencies);
    for (wanted, heading) in [
        (Source::Records, "From the records"),
        (Source::Limits, "Under the goodput limits"),
        (Source::Search, "From a capacity search"),
        (Source::Events, "From a drill"),
        (Source::Start, "Cold start"),
        (Source::Hardware, "GPUs, cost and energy"),
        (Source::Engines, "From the engines' counters"),
    ] {
        let rows = all.iter().filter_map(|(metric, name, meaning)| {
            let row = Some(metric.as_ref()?.row()).filter(|row| row.source == wanted)?;
            let better = row.direction.map_or("", |it| if it == Direction::LowerIsBetter { "lower" } else { "higher" });
            Some([name.clone(), row.unit.symbol().into(), better.into(), meaning.clone()])
        });
        page += &table(heading, ["Key", "Unit", "Better", "Meaning"], rows);
    }
    page
}

fn warnings() -> String {
    let variant =
        Regex::new(r#"(?m)^((?:    ///.*\n)*)(?:    #\[display\(\s*"((?s:[^"]*))"(?s:.*?)\)\]\n)?    ([A-Z]\w+)"#)
            .unwrap();
    let (value, capital) = (Regex::new(r"\{[^}]*\}").unwrap(), Regex::new(r"\B[A-Z]").unwrap());
    let of = |heading: &str, file: &str, name: &str| {
        let code = source(&format!("benchmark/crates/model/src/{file}"));
        let body = code.split_once(&format!("pub enum {name} {{\n")).unwrap().1.split_once("\n}\n").unwrap().0;
        let rows = variant.captures_iter(body).map(|it| {
            let message = value.replace_all(&one_line(it.get(2).map_or("", |it| it.as_str())), "…").into_owned();
            [format!("`{}`", capital.replace_all(&it[3], "_$0").to_lowercase()), message, one_line(&it[1])]
        });
        table(heading, ["Name", "Message", "When"], rows)
    };
    let tables = [
        of("Invalid results", "finding.rs", "Invalid"),
        of("Invalid drills", "drill.rs", "DrillFlaw"),
        of("Warnings", "finding.rs", "Warning"),
    ];
    let opening = "A result stores these under `findings`. [Checks](../checks.md) says what they do to a verdict.";
    format!("# Warnings and invalid results\n\n{opening}\n{}", tables.concat())
}

#[rstest]
#[case::keys("keys", keys)]
#[case::flags("flags", flags)]
#[case::metrics("metrics", metrics)]
#[case::warnings("warnings", warnings)]
fn the_reference_is_current(#[case] name: &str, #[case] generate: fn() -> String) {
    let (file, page) = (
        format!("docs/reference/{name}.md"),
        format!("<!-- Generated by benchmark/tests/cli/reference.rs. -->\n{}", generate()),
    );
    if std::env::var_os("BRIXBENCH_UPDATE_DOCS").is_some() {
        brixbench_store::files::write(&workspace().join(&file), &page).unwrap();
    }
    assert!(source(&file) == page, "{file} is out of date; run this test with BRIXBENCH_UPDATE_DOCS=1");
}
