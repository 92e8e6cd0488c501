//! Runs an experiment to its answer. An experiment only decides; the budget, progress and stopping are handled here.
//!
//! Each decision is made from the stored outcomes alone, so resuming needs no code of its own.

use anyhow::Result;
use brixbench_stats::experiment::{Experiment, Next};

use crate::console::Console;
use crate::stop::{Reason, Stop};

/// Where an experiment's trials are measured and stored.
pub trait Bench<Trial, Outcome> {
    /// The outcomes include those from before an interruption.
    fn outcomes(&self) -> Vec<Outcome>;
    fn label(&self, trial: &Trial) -> String;
    /// Adds the trial's outcome to the stored ones, unless the run is stopped meanwhile.
    fn measure(&mut self, trial: Trial) -> Result<()>;
}

pub struct Driver<'a> {
    pub console: &'a Console,
    pub stop: &'a Stop,
    /// The most trials to spend, where the experiment has no limit of its own.
    pub budget: Option<usize>,
}

#[derive(Clone, Copy)]
pub enum End<Answer> {
    Answered(Answer),
    OutOfBudget,
    Stopped(Reason),
}

impl Driver<'_> {
    pub fn run<E: Experiment>(
        &self,
        experiment: &E,
        bench: &mut impl Bench<E::Trial, E::Outcome>,
    ) -> Result<End<E::Answer>> {
        loop {
            let outcomes = bench.outcomes();
            let trial = match experiment.next(&outcomes)? {
                Next::Measure(trial) => trial,
                Next::Answer(answer) => return Ok(End::Answered(answer)),
            };
            let (number, label) = (outcomes.len() + 1, bench.label(&trial));
            match (self.stop.reason(), self.budget) {
                (Some(reason), _) => return Ok(End::Stopped(reason)),
                (None, Some(budget)) if number > budget => return Ok(End::OutOfBudget),
                (None, Some(budget)) => self.console.say(&format!("\nRun {number} of at most {budget}: {label}")),
                (None, None) => self.console.heading(&format!("  {label}")),
            }
            bench.measure(trial)?;
        }
    }
}
