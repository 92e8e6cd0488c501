//! Cases and comparisons as named tests. `cargo test`, `cargo scenarios` and `brixbench run` all come here.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};
use brixbench_scenario::settings::{Flags, Settings};
use libtest_mimic::{Arguments, FormatSetting, Trial};

use crate::commands::detach;
use crate::console::Console;
use crate::repeat::Repeat;
use crate::selection::{Front, Selection, Test};
use crate::suite::Suite;

const EXAMPLES: &str = "\
Examples:
  brixbench run                                      every scenario in testdata/scenarios, simulated
  brixbench run --scenario nightly.yaml              on the active kubeconfig context
  brixbench run --scenario nightly.yaml --target simulated disaggregated
  brixbench run --scenario nightly.yaml --benchmark.cleanup=false --timeout 2h
  brixbench run --scenario nightly.yaml --keep --set request-rate=8
  brixbench run --resume testdata/logs/20260101-030000-UTC-nightly

`cargo scenarios` takes the same flags. The BENCHMARK_* variables are listed in docs/running.md.";

/// The test library's flags that mean something here. The others are accepted, since cargo and nextest pass them.
const SHOWN_TEST_FLAGS: [(&str, &str); 5] = [
    ("test_threads", "Run up to this many independent cases at once [default: 1]"),
    ("list", "List the tests, and run none"),
    ("exact", "A filter must be a test's whole name, or a case's"),
    ("skip", "Leave out the tests whose names contain this"),
    ("format", "How the tests' results are printed"),
];

/// Run the cases of scenarios as tests
#[derive(clap::Parser)]
#[command(
    after_help = EXAMPLES,
    help_template = "{about}\n\n{usage-heading} {usage}\n\n{all-args}{after-help}",
    long_about = None,
    mut_args = in_our_words
)]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    detached: detach::Args,
    #[command(flatten, next_help_heading = "Tests")]
    tests: Arguments,
    #[arg(value_name = "FILTER")]
    more_filters: Vec<String>,
    #[arg(long)]
    no_capture: bool,
}

fn in_our_words(arg: clap::Arg) -> clap::Arg {
    let arg = arg.long_help(None);
    match SHOWN_TEST_FLAGS.iter().find(|(name, _)| arg.get_id() == name) {
        Some((_, help)) => arg.help(help),
        None if arg.get_id() == "more_filters" => {
            arg.help("Run only the tests whose names, SCENARIO/CASE, contain one of these").help_heading(None)
        }
        None if arg.get_help_heading() == Some("Tests") => arg.hide(true),
        None => arg,
    }
}

/// Go spells long flags with one dash.
pub fn respell(args: impl Iterator<Item = OsString>) -> impl Iterator<Item = OsString> {
    args.map(|arg| {
        let name = arg.to_str().map(|arg| arg.split('=').next().unwrap_or(arg)).unwrap_or_default();
        let is_go = matches!(name, "-scenario" | "-target" | "-timeout" | "-resume") || name.starts_with("-benchmark.");
        if is_go { OsString::from_iter(["-".into(), arg]) } else { arg }
    })
}

pub fn run(args: Args, root: &Path, front: Front) -> Result<ExitCode> {
    let mut settings = Settings::from_env(root, &args.flags)?;
    let filters: Vec<_> = args.tests.filter.iter().chain(&args.more_filters).cloned().collect();
    let selection = Selection::new(&mut settings, &filters, &args.tests, front)?;
    let threads = args.tests.test_threads.unwrap_or(1);
    ensure!(threads > 0, "--test-threads must be at least 1");
    if args.detached.detach && !args.tests.list {
        let names = selection.tests.iter().map(|test| selection.name(test));
        let words = [format!("--test-threads={threads}"), "--exact".into()].into_iter().chain(names);
        let is_all = selection.left_out.is_empty();
        return detach::run(
            args.detached,
            settings,
            &selection,
            words.take(if is_all { 1 } else { usize::MAX }).collect(),
        );
    }
    // With several threads, the library's own only wait for ours, and it then prints each result as a whole line.
    let test_threads = Some(if threads > 1 { selection.tests.len().clamp(2, 64) } else { 1 });
    // The selection is made, so the test library is told by name what to leave out.
    let tests = Arguments { filter: None, exact: true, skip: selection.left_out.clone(), test_threads, ..args.tests };
    let idle = |name: String| Trial::test(name, || Ok(()));
    let left_out = selection.left_out.iter().cloned().map(idle);
    if tests.list || selection.tests.is_empty() {
        let trials = selection.tests.iter().map(|test| idle(selection.name(test))).chain(left_out);
        return Ok(libtest_mimic::run(&tests, trials.collect()).exit_code());
    }

    let console = Console::new(tests.format == Some(FormatSetting::Json));
    let repeat = Repeat { front, filters, exact: args.tests.exact };
    let suite = Arc::new(Suite::open(settings, &selection, console, repeat, None)?);
    let any_failed = std::thread::scope(|scope| {
        let mut outcomes = if threads > 1 { suite.start_lanes(scope, threads) } else { Vec::new() }.into_iter();
        let trial = |(index, test): (usize, &Test)| {
            let (suite, outcome) = (suite.clone(), outcomes.next());
            Trial::ignorable_test(selection.name(test), move || match outcome {
                Some(outcome) => outcome.recv().unwrap_or_else(|_| Err("its thread has panicked".into())),
                None => suite.run(index),
            })
        };
        let trials = selection.tests.iter().enumerate().map(trial).chain(left_out).collect();
        // The test library panics when its output is a closed pipe, and the suite must be closed even then.
        let run_trials = std::panic::AssertUnwindSafe(|| libtest_mimic::run(&tests, trials).has_failed());
        std::panic::catch_unwind(run_trials).unwrap_or(true)
    });
    Ok(suite.close(any_failed))
}
