//! Whether a suspect is really slower than its predecessor, by Wald's sequential test on fresh pairs.

use std::ops::RangeInclusive;

use crate::experiment::Next;
use crate::spread::{Spread, mean};
use crate::verdict::Gate;

/// The pairs decide once they make the step this many times as likely as no step, or the reverse.
const ODDS: f64 = 20.0;
const PAIRS: RangeInclusive<usize> = 2..=6;

pub struct Confirmation {
    /// These are the predecessor and the suspect.
    pub(super) candidates: [usize; 2],
    /// The gate comes with its position among the values of a run.
    pub(super) gate: (usize, Gate),
    /// The search has found this loss, and this noise in one run.
    pub(super) step: f64,
    pub(super) noise: Spread,
    pub(super) losses: [Vec<f64>; 2],
}

impl Confirmation {
    pub fn add(&mut self, candidate: usize, values: &[f64]) {
        let (position, gate) = &self.gate;
        if let Some(side) = self.candidates.iter().position(|it| *it == candidate) {
            self.losses[side].push(gate.loss(values[*position]));
        }
    }

    /// Gives the candidate to measure, or whether the suspect is confirmed.
    pub fn next(&self) -> Next<usize, bool> {
        let [good, bad] = &self.losses;
        let pairs = good.len().min(bad.len());
        if good.len() != bad.len() {
            return Next::Measure(self.candidates[usize::from(good.len() > bad.len())]);
        }
        let rises: Vec<_> = good.iter().zip(bad).map(|(good, bad)| bad - good).collect();
        let variance = Spread::of(&rises).pooled(self.noise.times(std::f64::consts::SQRT_2)).deviation.powi(2);
        let log_odds = pairs as f64 * self.step * (mean(&rises) - self.step / 2.0) / variance;
        // One odd run must not confirm a suspect, so most pairs have to show the step.
        let is_steady = 2 * rises.iter().filter(|rise| **rise > self.step / 2.0).count() > pairs;
        let is_confirmed = log_odds >= ODDS.ln() && is_steady;
        if pairs >= *PAIRS.end() || (pairs >= *PAIRS.start() && (is_confirmed || log_odds <= -ODDS.ln())) {
            return Next::Answer(is_confirmed);
        }
        // Each goes first in turn.
        Next::Measure(self.candidates[pairs % 2])
    }
}
