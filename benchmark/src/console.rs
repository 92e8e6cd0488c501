//! Progress for people: bars on a terminal, plain lines elsewhere, and a copy in the run's log.
//!
//! A failed write is ignored, since a closed terminal must not stop a teardown.

use std::fs::File;
use std::io::{IsTerminal, Write, stderr, stdout};
use std::sync::Arc;
use std::time::{Duration, Instant};

use brixbench_model::{Phase, Progress};
use brixbench_store::redact;
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

const PLAIN_PROGRESS_EVERY: Duration = Duration::from_secs(10);

pub struct Console {
    /// Standard output carries another format.
    leave_stdout: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    meter: Option<Meter>,
    /// The last line on standard error has no end yet.
    line_is_open: bool,
    log: Option<File>,
    /// Beside other tests, only whole lines are written, and each begins with its test's name.
    label: Option<String>,
}

/// Shows that a phase goes on.
struct Meter {
    last_progress: Instant,
    bar: Option<ProgressBar>,
}

impl Console {
    pub fn new(leave_stdout: bool) -> Arc<Self> {
        Arc::new(Self { leave_stdout, state: Mutex::default() })
    }

    /// Gives a console for tests that run beside others.
    pub fn for_lane(&self) -> Arc<Self> {
        Arc::new(Self {
            leave_stdout: self.leave_stdout,
            state: State { label: Some(String::new()), ..State::default() }.into(),
        })
    }

    /// What a run says first and last.
    pub fn say(&self, text: &str) {
        let mut state = self.state.lock();
        state.log(text);
        let text = redact::scrub(text);
        let _ = if self.leave_stdout { writeln!(stderr(), "{text}") } else { writeln!(stdout(), "{text}") };
    }

    /// The test library has begun a line with the test's name.
    pub fn begin_test(&self, name: &str) {
        let mut state = self.state.lock();
        state.log(&format!("test {name}"));
        state.line_is_open = state.label.is_none();
        state
            .label
            .iter_mut()
            .for_each(|label| *label = format!("[{}]", name.split_once('/').map_or(name, |(_, test)| test)));
    }

    pub fn heading(&self, text: &str) {
        self.state.lock().line(text);
    }

    pub fn log_to(&self, file: Option<File>) {
        self.state.lock().log = file;
    }

    pub fn begin_phase(&self, phase: Phase) {
        let mut state = self.state.lock();
        state.close_line();
        state.log(&format!("{phase} ..."));
        let is_alone = state.label.is_none();
        let bar = (is_alone && stderr().is_terminal()).then(|| {
            let bar = ProgressBar::no_length().with_style(style("  {prefix} {spinner} {elapsed} {wide_msg}"));
            bar.set_prefix(phase.to_string());
            bar.enable_steady_tick(Duration::from_millis(100));
            bar
        });
        if bar.is_none() && is_alone {
            let _ = write!(stderr(), "  {phase} ... ");
            state.line_is_open = true;
        }
        state.meter = Some(Meter { last_progress: Instant::now(), bar });
    }

    pub fn end_phase(&self, phase: Phase, seconds: f64) {
        let mut state = self.state.lock();
        if let Some(Meter { bar: Some(bar), .. }) = state.meter.take() {
            bar.finish_and_clear();
        }
        if std::mem::take(&mut state.line_is_open) {
            let _ = writeln!(stderr(), "{seconds:.2} s");
            state.log(&format!("{phase} ... {seconds:.2} s"));
        } else {
            state.line(&format!("  {phase} ... {seconds:.2} s"));
        }
    }

    pub fn note(&self, text: &str) {
        self.state.lock().line(&format!("    {}", text.replace('\n', "\n    ")));
    }

    pub fn progress(&self, progress: &Progress) {
        let mut state = self.state.lock();
        let Some(meter) = &mut state.meter else { return };
        if let Some(bar) = &meter.bar {
            if let Some(planned) = progress.planned.filter(|_| bar.length().is_none()) {
                bar.set_style(style("  {prefix} {bar:24} {pos}/{len} {elapsed} {wide_msg}"));
                bar.set_length(planned);
            }
            bar.set_position(progress.finished);
            bar.set_message(progress.to_string());
        } else if meter.last_progress.elapsed() >= PLAIN_PROGRESS_EVERY {
            meter.last_progress = Instant::now();
            let planned = progress.planned.map(|planned| format!(" of {planned}")).unwrap_or_default();
            state.line(&format!("    {}{planned} requests: {progress}", progress.finished));
        }
    }
}

impl State {
    fn line(&mut self, text: &str) {
        let labelled =
            |label: &String| text.lines().map(|line| format!("{label}{line}")).collect::<Vec<_>>().join("\n");
        let text = &self.label.as_ref().map_or_else(|| text.into(), labelled);
        self.close_line();
        self.log(text.trim_start());
        let text = redact::scrub(text);
        // One write keeps the line whole beside those of other threads.
        let print = || drop(stderr().write_all(format!("{text}\n").as_bytes()));
        match self.meter.as_ref().and_then(|meter| meter.bar.as_ref()) {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }

    fn close_line(&mut self) {
        if std::mem::take(&mut self.line_is_open) {
            let _ = writeln!(stderr());
        }
    }

    fn log(&mut self, text: &str) {
        if let Some(log) = &mut self.log {
            let _ = log.write_all(format!("{:.3} {}\n", jiff::Timestamp::now(), redact::scrub(text)).as_bytes());
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}
