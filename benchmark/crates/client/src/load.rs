//! `brixbench load`: the native client alone, in place of `vllm bench serve`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use brixbench_load::Control;
use brixbench_model::{Class, Load, LoadJob, LoadOptions};
use brixbench_stats::AnalyzeOptions;
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};

use crate::classes::Typed;

const EXAMPLES: &str = "\
Examples:
  brixbench load --base-url http://127.0.0.1:8000 --num-prompts 200 --max-concurrency 16
  brixbench load --backend openai-chat --model Qwen/Qwen3-8B --request-rate 8 --duration 60 --save-result
  brixbench load --backend openai-chat --dataset-name sharegpt --dataset-path sharegpt.json --multi-turn
  brixbench load --backend openai-chat --dataset-name agent_trace --num-prompts 32 --max-concurrency 8
  brixbench load --backend openai-embeddings --random-input-len 256 --random-batch-size 16
  brixbench load --dataset-name requests --dataset-path logs/ --window peak:15m --traffic-scale 2
  brixbench load --duration 60 --class chat='--request-rate 8' --class batch='--max-concurrency 32'

OPENAI_API_KEY is sent as a bearer token.
Exit codes: 0 a valid result, 1 an invalid one, 2 bad input, 130 interrupted.";

const INVALID: u8 = 1;
const INTERRUPTED: u8 = 130;
const REDRAW: Duration = Duration::from_millis(200);
/// Between lines of progress where there is no terminal.
const PLAIN_LINE_EVERY: Duration = Duration::from_secs(10);

/// Put a server under load, with the flags of `vllm bench serve`
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct LoadArgs {
    #[command(flatten)]
    options: Typed,
    /// Changes how prompts begin, so that they miss the server's cache [default: random]. With 0, the prompts of
    /// a file are sent as they are written
    #[arg(long, help_heading = "Prompts")]
    salt: Option<u64>,
}

pub fn run(args: LoadArgs) -> Result<ExitCode> {
    let LoadArgs { options: Typed(options), salt } = args;
    let salt = salt.unwrap_or_else(|| jiff::Timestamp::now().as_microsecond().unsigned_abs());
    let job = LoadJob { api_key: std::env::var("OPENAI_API_KEY").ok(), salt, ..LoadJob::new(*options) };

    let control = Control::default();
    let (mut paths, mut scratch) = (None, None);
    let sent = watch(&job.options, &control, || {
        let prepared = brixbench_load::prepare(&job, &control)?;
        let (_, records) = paths.insert(match result_paths(prepared.options())? {
            Some((result, records)) => {
                let replaced = if job.options.append_result { vec![&*records] } else { vec![&*result, &*records] };
                for path in brixbench_store::files::move_aside(&replaced)? {
                    say(&format!("An earlier file of that name is now {}", path.display()));
                }
                (Some(result), records)
            }
            None => (None, scratch.insert(tempfile::tempdir()?).path().join(brixbench_store::files::RECORDS)),
        });
        prepared.run(None, records, &control)
    });
    let Some((result, records)) = paths else {
        return if control.is_stopped() { Ok(INTERRUPTED.into()) } else { sent.map(|()| INVALID.into()) };
    };
    let keeps_records = result.is_some() || control.is_stopped() || sent.is_err();
    if keeps_records && records.is_file() {
        if let Some(folder) = &mut scratch {
            folder.disable_cleanup(true);
        }
        say(&format!("Records: {}", records.display()));
    }
    sent?;

    let analysis = brixbench_stats::analyze(&records, &AnalyzeOptions::default())?;
    // A reader that has gone, as with `| head`, must not cost the result file.
    let _ = writeln!(io::stdout(), "{}", crate::summary(&analysis.metrics).trim_end());
    if let Some(result) = result {
        analysis.write_results(&result)?;
        say(&format!("Result: {}", result.display()));
    }
    if control.is_stopped() {
        return Ok(INTERRUPTED.into());
    }
    Ok(if analysis.metrics.failures().is_empty() { ExitCode::SUCCESS } else { INVALID.into() })
}

fn say(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// The result file under vLLM's name for it, and the records beside it. `None` if no flag asks for a file.
fn result_paths(options: &LoadOptions) -> Result<Option<(PathBuf, PathBuf)>> {
    let is_placed = options.result_dir.is_some() || options.result_filename.is_some();
    if !(options.save_result || options.append_result || options.save_detailed || is_placed) {
        return Ok(None);
    }
    let time = jiff::Zoned::now().strftime("%Y%m%d-%H%M%S").to_string();
    let name = options.result_filename.clone().unwrap_or_else(|| default_name(options, &time).into());
    let result = options.result_dir.as_deref().unwrap_or(Path::new("")).join(name);
    ensure!(!result.is_dir(), "--result-filename: {} is a folder", result.display());
    let records = if options.append_result { format!("{time}.records.arrow") } else { "records.arrow".into() };
    let records = result.with_extension(records);
    Ok(Some((result, records)))
}

fn default_name(options: &LoadOptions, time: &str) -> String {
    fn name_of(value: impl ValueEnum) -> String {
        value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }
    let label = options.label.clone().unwrap_or_else(|| name_of(options.backend));
    let rate = match (options.ramp_up_strategy, options.ramp_up_start_rps, options.ramp_up_end_rps) {
        (Some(strategy), Some(start), Some(end)) => format!("ramp-up-{}-{start}qps-{end}qps", name_of(strategy)),
        _ if !options.classes.is_empty() => "classes".into(),
        _ if !options.rate_schedule.is_empty() => format!("schedule-{:?}qps", Class::of(options).arrivals.peak_rate()),
        _ => format!("{:?}qps", options.request_rate.0),
    };
    let cap = options.max_concurrency.map(|cap| format!("-concurrency{cap}")).unwrap_or_default();
    let model = options.model.as_deref().and_then(|model| model.rsplit('/').next()).unwrap_or_default();
    format!("{label}-{rate}{cap}-{model}-{time}.json").replace(|c: char| c == '/' || c.is_control(), "-")
}

/// Does `work` on another thread, and meanwhile shows its notes and progress and stops it on a signal.
fn watch(options: &LoadOptions, control: &Control, work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (mut interrupt, mut terminate) = {
        let _inside = runtime.enter();
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    let mut display = Display::new(options)?;
    let (finish, mut finished) = tokio::sync::oneshot::channel();
    thread::scope(|scope| {
        scope.spawn(move || finish.send(work()));
        let outcome = runtime.block_on(async {
            loop {
                tokio::select! {
                    outcome = &mut finished => return outcome,
                    () = tokio::time::sleep(REDRAW) => {
                        display.draw(control);
                        continue;
                    }
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
                if control.is_stopped() {
                    std::process::exit(INTERRUPTED.into());
                }
                control.stop();
                display.bar.suspend(|| say("Stopping; interrupt again to leave at once"));
            }
        });
        display.draw(control);
        display.bar.finish_and_clear();
        outcome.context("the client crashed")?
    })
}

struct Display {
    bar: ProgressBar,
    duration: Option<f64>,
    /// `None` where progress is not shown as plain lines.
    last_line: Option<Instant>,
}

impl Display {
    fn new(options: &LoadOptions) -> Result<Self> {
        let bar = if options.disable_tqdm { ProgressBar::hidden() } else { ProgressBar::new(1) };
        bar.set_style(ProgressStyle::with_template("{bar:16} {wide_msg}")?);
        let last_line = (bar.is_hidden() && !options.disable_tqdm).then(Instant::now);
        Ok(Self { bar, duration: Load::of(options).duration_s(), last_line })
    }

    fn draw(&mut self, control: &Control) {
        for note in control.take_notes() {
            self.bar.suspend(|| say(&note.to_string()));
        }
        let progress = control.progress();
        if progress.elapsed_s == 0.0 {
            return self.bar.set_message("preparing");
        }
        let (done, whole, count) = match progress.planned {
            Some(planned) => (progress.finished, planned, format!("{}/{planned}", progress.finished)),
            None => {
                let millis = |seconds: f64| (seconds * 1e3) as u64;
                (millis(progress.elapsed_s), self.duration.map_or(0, millis), progress.finished.to_string())
            }
        };
        let line = format!("{count} in {:.0} s: {progress}", progress.elapsed_s);
        if let Some(last) = self.last_line.as_mut().filter(|last| last.elapsed() >= PLAIN_LINE_EVERY) {
            *last = Instant::now();
            say(&line);
        }
        self.bar.update(|state| {
            state.set_len(whole);
            state.set_pos(done);
        });
        self.bar.set_message(line);
    }
}
