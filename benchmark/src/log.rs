//! The phases and warnings of one piece of work, kept as values and drawn as they come.

use std::sync::Arc;
use std::time::Instant;

use brixbench_deploy::Reporter;
use brixbench_model::{Phase, PhaseTime, Progress, Warning};
use parking_lot::Mutex;

use crate::console::Console;

pub struct Log {
    console: Arc<Console>,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    running: Option<(Phase, Instant)>,
    times: Vec<PhaseTime>,
    warnings: Vec<Warning>,
}

impl Log {
    pub fn new(console: &Arc<Console>) -> Arc<Self> {
        Arc::new(Self { console: console.clone(), entries: Mutex::default() })
    }

    pub fn end_phase(&self) {
        let mut entries = self.entries.lock();
        let Some((phase, began)) = entries.running.take() else { return };
        let seconds = began.elapsed().as_secs_f64();
        self.console.end_phase(phase, seconds);
        entries.times.push(PhaseTime { phase, seconds: (seconds * 1e3).round() / 1e3 });
    }

    pub fn times(&self) -> Vec<PhaseTime> {
        self.entries.lock().times.clone()
    }

    pub fn warnings(&self) -> Vec<Warning> {
        self.entries.lock().warnings.clone()
    }
}

impl Reporter for Log {
    fn phase(&self, phase: Phase) {
        if self.entries.lock().running.is_some_and(|(running, _)| running == phase) {
            return;
        }
        self.end_phase();
        self.console.begin_phase(phase);
        self.entries.lock().running = Some((phase, Instant::now()));
    }

    fn note(&self, text: &str) {
        self.console.note(text);
    }

    fn warn(&self, warning: Warning) {
        let warnings = &mut self.entries.lock().warnings;
        if !warnings.contains(&warning) {
            self.console.note(&format!("warning: {warning}"));
            warnings.push(warning);
        }
    }

    fn progress(&self, progress: &Progress) {
        self.console.progress(progress);
    }
}
