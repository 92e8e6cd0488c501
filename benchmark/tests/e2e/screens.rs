//! The pages on a phone and on a laptop, in light and in dark.

use std::path::PathBuf;

use rstest::rstest;
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::support::project::Project;
use crate::support::{Expect, assert_contains};

/// What a reader would trip over, with every fold open.
const FLAWS: &str = r##"(() => {
  for (const fold of document.querySelectorAll("details")) fold.open = true;
  const shown = (selector) => [...document.querySelectorAll(selector)].filter((it) => it.checkVisibility());
  const box = (it) => it.getBoundingClientRect();
  const light = (colour) => colour.match(/[\d.]+/g).slice(0, 3).map((it) => (it / 255) ** 2.2)
    .reduce((sum, it, channel) => sum + it * [0.2126, 0.7152, 0.0722][channel], 0.05);
  const contrast = (it) => light(getComputedStyle(it).color) / light(getComputedStyle(it).backgroundColor);
  const isCut = (text) => box(text).right > box(text.closest("svg")).right + 1 || box(text).left < box(text.closest("svg")).left - 1;
  return {
    isDark: light(getComputedStyle(document.body).backgroundColor) < 0.2,
    isTooWide: document.documentElement.scrollWidth > innerWidth,
    hidesTheAnswer: box(document.querySelector("#verdict h2")).bottom + scrollY > innerHeight / 2,
    scrolls: shown(".table, figure").filter((it) => it.scrollWidth > it.clientWidth + 1).map((it) => it.innerText.slice(0, 40)),
    tiny: shown("svg text").filter((it) => it.getScreenCTM().a * it.getAttribute("font-size") < 10).length,
    cut: shown("svg text").filter(isCut).map((it) => it.textContent),
    faint: shown("body, .good, .unsure, .bad").filter((it) => Math.max(contrast(it), 1 / contrast(it)) < 4.5).length,
  };
})()"##;

fn report(project: &Project) -> PathBuf {
    project.command("init").exits(0);
    project.edit("testdata/scenarios/starter.yaml", "baseline: caching-off", "baseline: caching-on");
    project.edit("testdata/scenarios/starter.yaml", "[caching-on]", "[caching-off]");
    project.command("run").exits(1);
    project.run_dir().join("report.html")
}

fn history(project: &Project) -> PathBuf {
    let mut command = project.command("history --out history --metric median_ttft_ms --");
    for night in 0..30 {
        let ttft = if night < 26 { 100.0 } else { 130.0 } + f64::from(night % 3);
        let result = json!({"backend": "vllm", "completed": 100, "duration": 10, "median_ttft_ms": ttft});
        project.write(&format!("night-{night:02}.json"), &result.to_string());
        command.arg(format!("night-{night:02}.json"));
    }
    command.exits(0);
    project.path().join("history/history.html")
}

fn many_cases(project: &Project) -> PathBuf {
    let row = |number: u32| match number {
        150 => "a-case-with-a-rather-long-name-150,failed,,\n".into(),
        _ => format!("a-case-with-a-rather-long-name-{number},passed,{number},{}\n", 900 - number),
    };
    let rows: String = (1..=200).map(row).collect();
    project.write("summary.csv", &format!("testcase,status,request_throughput,mean_ttft_ms\n{rows}"));
    project.command("plot summary.csv").exits(0);
    project.path().join("report.html")
}

#[rstest]
#[case::report(report, "Regression")]
#[case::history(history, "A regression stands since")]
#[case::many_cases(many_cases, "Failed: 1 of 200 cases")]
#[ignore = "needs chromium; run by cargo xtask e2e"]
fn a_page_leads_with_its_answer_and_fits_each_screen(#[case] page: fn(&Project) -> PathBuf, #[case] answer: &str) {
    let project = Project::with(&[]);
    let mut browser = Browser::open(&page(&project));
    assert_contains(&browser.texts("#verdict")[0], answer);
    for (width, height) in [(390, 844), (1280, 800)] {
        for scheme in ["light", "dark"] {
            browser.set_screen(width, height, scheme);
            let sound = json!({
                "isDark": scheme == "dark", "isTooWide": false, "hidesTheAnswer": false, "scrolls": [], "tiny": 0, "cut": [], "faint": 0,
            });
            assert_eq!(browser.evaluate(FLAWS), sound, "at {width} px in {scheme}");
        }
    }
    assert!(browser.complaints().is_empty(), "{:#?}", browser.complaints());
}

#[test]
#[ignore = "needs chromium; run by cargo xtask e2e"]
fn a_long_table_shows_its_first_rows_and_its_failures_until_all_are_asked_for() {
    let project = Project::with(&[]);
    let mut browser = Browser::open(&many_cases(&project));
    let count = "[...document.querySelectorAll('#cases tbody tr')].filter(it => it.checkVisibility()).length";
    assert_eq!(browser.evaluate(count), Value::from(13));
    browser.click("#cases label");
    assert_eq!(browser.evaluate(count), Value::from(200));
}
