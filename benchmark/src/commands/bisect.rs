//! `brixbench bisect`: the first commit or value at which a case is slower. Each measurement is an ordinary run.

mod candidates;
mod conclusion;
mod state;

use std::path::{PathBuf, absolute};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use brixbench_model::{DEFAULT_THRESHOLD_PCT, display};
use brixbench_scenario::settings::{self, Flags, Settings, TargetKind};
use brixbench_stats::experiment::bisection::Measurement;
use brixbench_stats::verdict::Gate;
use brixbench_store::redact;
use tokio::runtime::Runtime;

use self::candidates::Candidates;
use self::state::{Question, State};
use crate::console::Console;
use crate::driver::{Bench, Driver, End};
use crate::repeat::Repeat;
use crate::selection::Selection;
use crate::stop::{Reason, Stop};
use crate::suite::{self, Suite};

const EXAMPLES: &str = "\
Examples:
  brixbench bisect --scenario nightly.yaml --case chat --good v1.4 --bad HEAD --out bisect
  brixbench bisect --scenario gateway.yaml --case pd --aibrix --good v0.6.0 --bad v0.7.0 --out bisect
  brixbench bisect --scenario nightly.yaml --case chat --variable TAG --values v0.30 v0.31 v0.32 v0.33 --out bisect

The same command continues a search that was interrupted, or that ran out of its budget.
Exit codes: 0 found, 2 bad input or an end that cannot be measured, 3 not found, 130 interrupted.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("over").required(true).args(["good", "variable"]))]
pub struct Args {
    /// The scenario. When commits are searched, each is measured with its own version of this file
    #[arg(long, value_name = "FILE")]
    scenario: PathBuf,
    /// The case to measure
    #[arg(long, value_name = "NAME")]
    case: String,
    /// A revision at which the case was still fast
    #[arg(long, value_name = "REV", requires = "bad")]
    good: Option<String>,
    /// A later one at which it is slow
    #[arg(long, value_name = "REV", requires = "good")]
    bad: Option<String>,
    /// The revisions are AIBrix's, and its gateway is built from each [default: only if the scenario's repository has
    /// neither]
    #[arg(long, requires = "good")]
    aibrix: bool,
    /// Search the values of this variable of the case, in place of commits
    #[arg(long, value_name = "NAME", requires = "values")]
    variable: Option<String>,
    /// Its values, from the good one to the bad one
    #[arg(long, num_args = 1.., value_name = "VALUE", requires = "variable", allow_negative_numbers = true)]
    values: Vec<String>,
    /// A key of bench_results.json [default: of the default latencies and output throughput, the one in which the ends
    /// differ most clearly]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// About how large a step matters; the verdict on the culprit is judged by it
    #[arg(long, value_name = "PERCENT", value_parser = super::gates::percent, default_value_t = DEFAULT_THRESHOLD_PCT)]
    threshold: f64,
    /// The most runs to spend, with those of earlier starts
    #[arg(long, visible_alias = "max-runs", value_name = "RUNS", default_value_t = 50)]
    budget: usize,
    /// Commits or values not to measure
    #[arg(long, num_args = 1.., value_name = "NAME")]
    skip: Vec<String>,
    /// What the runs may differ in: workload, hardware, lengths, client, or single options such as request-rate
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "ASPECT")]
    differ: Vec<String>,
    /// Where the case runs [default: cluster]
    #[arg(long, value_enum)]
    target: Option<TargetKind>,
    /// Change a load option, or variables.NAME
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Stop, collect and tear down after this long, such as 6h
    #[arg(long, value_parser = settings::duration)]
    timeout: Option<Duration>,
    /// Where to keep bisect.json, the verdict and every run
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

/// Measures each candidate as a run of its own.
struct Checkouts {
    runtime: Runtime,
    settings: Settings,
    candidates: Candidates,
    state: State,
    console: Arc<Console>,
    stop: Stop,
}

pub fn run(args: Args) -> Result<ExitCode> {
    Gate::new(args.metric.as_deref().unwrap_or("median_ttft_ms"), args.threshold, None)?;
    let (out, settings, runtime) = (absolute(&args.out)?, args.settings()?, suite::runtime()?);
    brixbench_store::files::ensure_is_no_run(&out)?;
    let (console, stop) = (Console::new(false), Stop::default());
    let candidates = runtime.block_on(Candidates::of(&args, &settings))?;
    let question = Question {
        scenario: args.scenario.file_name().unwrap_or_default().to_string_lossy().into(),
        case: args.case.clone(),
        metric: args.metric.clone(),
        threshold_pct: args.threshold,
        differ: args.differ.clone(),
        set: settings.shown_set(),
        over: candidates.subject(),
        candidates: candidates.all.iter().map(|candidate| redact::scrub(&candidate.name)).collect(),
    };
    let skipped = args.skip.iter().map(|name| candidates.position(name)).collect::<Result<_>>()?;
    let state = State::open(&out, question, skipped)?;
    stop.listen(&runtime, settings.timeout, console.clone())?;
    console.say(&format!("Searching {} {}", candidates.all.len(), candidates.subject()));

    let (experiment, driver) =
        (state.experiment.clone(), Driver { console: &console, stop: &stop, budget: Some(args.budget) });
    let mut bench = Checkouts { runtime, settings, candidates, state, console: console.clone(), stop: stop.clone() };
    let end = driver.run(&experiment, &mut bench)?;
    let is_named = conclusion::draw(&bench.state, &bench.candidates, end, &console)?;
    Ok(ExitCode::from(match end {
        End::Stopped(Reason::Signal(_)) => 130,
        _ if is_named => 0,
        _ => 3,
    }))
}

impl Args {
    /// The runs are experiments, so they go to no history and no dashboard.
    fn settings(&self) -> Result<Settings> {
        let flags = Flags {
            scenario: Some(self.scenario.clone()),
            target: self.target,
            timeout: self.timeout,
            set: self.set.clone(),
            ..Flags::default()
        };
        let settings = Settings::from_env(&std::env::current_dir()?, &flags)?;
        ensure!(!settings.keep, "a search deploys anew for each run, so BENCHMARK_KEEP must be off");
        Ok(Settings {
            log_dir: absolute(self.out.join(state::RUNS))?,
            resume: None,
            publish: false,
            pushgateway_url: None,
            ..settings
        })
    }
}

impl Bench<usize, Measurement> for Checkouts {
    fn outcomes(&self) -> Vec<Measurement> {
        self.state.measurements().to_vec()
    }

    fn label(&self, position: &usize) -> String {
        self.candidates.all[*position].to_string()
    }

    /// A candidate that cannot be read or deployed is recorded as such. Trouble with the cluster itself ends the search.
    fn measure(&mut self, position: usize) -> Result<()> {
        let candidate = &self.candidates.all[position];
        let mut settings = self.settings.clone();
        let prepared =
            self.runtime.block_on(self.candidates.prepare(position, &mut settings)).and_then(|mut scenario| {
                let case = &mut scenario.cases[0];
                case.report(self.state.question().metric.as_slice())?;
                suite::check_case(case, &settings)?;
                suite::check_datasets(&[case])?;
                Ok(scenario)
            });
        let run = match prepared {
            Ok(scenario) => {
                let repeat = Repeat::of_case(&scenario.cases[0].name);
                let selection = Selection::of_first_case(scenario);
                let suite = Suite::open(settings, &selection, self.console.clone(), repeat, Some(&self.stop));
                let advice = || format!("cannot run {candidate}; the same command continues, and --skip leaves it out");
                Ok(suite.and_then(Suite::run_alone).with_context(advice)?)
            }
            Err(error) => Err(redact::scrub(&format!("{error:#}"))),
        };
        // A run that was cut short says nothing about its candidate.
        if self.stop.reason().is_none() {
            let said = self.state.add(position, run.as_deref().map_err(String::as_str))?;
            self.console.say(&format!("  {}", display::one_line(&said)));
        }
        Ok(())
    }
}
