//! Metrics that show where a load was not what was asked. Each key is there only where it has something to say.

use brixbench_model::{Arrivals, Class, Latency, Load, Metric};

use super::Calculation;
use crate::columns::{Clock, ms, quotient, seconds};
use crate::timing;

/// A shorter wait for a slot, as a share of the request's TTFT, hides nothing.
const HELD_SHARE: f64 = 0.1;

impl Calculation<'_> {
    pub(super) fn signs(&mut self) {
        let Self { columns, header, .. } = *self;
        // A sped-up simulator's tokens are bunched by its timer.
        let is_sped_up = header.simulation.is_some_and(|simulation| simulation.speedup > 1.0);
        let may_be_held = (self.is_vllms() || !header.options.acknowledges_at_once()) && !is_sped_up;
        let held = timing::held_for_ack(columns, &self.successes).filter(|_| may_be_held);
        let early = if self.is_vllms() { timing::early_role(columns, &self.successes) } else { None };
        let counts = [
            (Metric::RequestsWithHeldFirstTokens, held.unwrap_or(0) as u64),
            (Metric::RequestsWithEarlyRole, early.unwrap_or(0) as u64),
            (Metric::RequestsWithCountedFirstChunk, self.totals.with_counted_first_chunk),
            (Metric::RequestsHeldByCap, self.held_by_cap()),
            (Metric::TotalHiddenTokens, self.totals.hidden_tokens),
        ];
        for (metric, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
            self.set(metric, count);
        }
        if let Some(drift) = self.output_length_drift() {
            self.set(Metric::OutputLengthDrift, drift);
        }
        if let Some(growth) = self.queue_growth() {
            self.set(Metric::QueueGrowth, growth);
        }
    }

    /// The offered and the achieved rate of vLLM's client, where it fell behind. It records no lateness of its own,
    /// but its last request is due at exactly count / rate.
    pub(super) fn rates_of_a_late_client(&self) -> Option<(f64, f64)> {
        let is_steady = self.is_vllms()
            && !matches!(Class::of(&self.header.options).arrivals, Arrivals::Ramp { .. } | Arrivals::Recorded);
        let offered = self.metrics.named("request_rate").filter(|_| is_steady)?;
        let starts = || self.rows.iter().map(|&row| self.columns.sent_ns[row]);
        let achieved = quotient(self.rows.len() as f64, seconds(starts().max()? - starts().min()?))?;
        (achieved < offered).then_some((offered, achieved))
    }

    /// A ramp is meant to lengthen the queue, and so do the growing prompts of a session.
    fn queue_growth(&self) -> Option<f64> {
        let Load { classes } = Load::of(&self.header.options);
        let is_steady = match &classes[..] {
            [_] if self.is_vllms() => {
                self.metrics.named("request_rate").is_some() && !self.metrics.settings.contains_key("ramp_up_strategy")
            }
            [only] => matches!(only.arrivals, Arrivals::Steady(_)) && !only.counts_sessions(),
            _ => false,
        };
        let clock = if self.slicing.paced { Clock::Scheduled } else { Clock::Sent };
        is_steady.then(|| timing::queue_growth(self.columns, &self.successes, clock))?
    }

    /// A result file of our own client can be imported too.
    fn is_vllms(&self) -> bool {
        self.header.imported.is_some() && self.metrics.number(Latency::ClientLag.p99()).is_none()
    }

    fn held_by_cap(&self) -> u64 {
        let columns = self.columns;
        let was_held = |&&row: &&usize| {
            let waited_ms = ms(columns.details[row].admitted_ns - columns.scheduled_ns[row]);
            waited_ms > HELD_SHARE * columns.wait_ms(row, Clock::Sent)
        };
        let is_capped = self.slicing.paced && self.metrics.named("max_concurrency").is_some();
        if is_capped { self.successes.iter().filter(was_held).count() as u64 } else { 0 }
    }

    /// A reply that was free to end early counts only where it ran over.
    fn output_length_drift(&self) -> Option<f64> {
        let forcing: Vec<_> = Load::of(&self.header.options).classes.iter().map(Class::forces_output_len).collect();
        let (mut asked, mut got) = (0.0, 0.0);
        for &row in &self.successes {
            let (details, tokens) = (&self.columns.details[row], self.columns.output_tokens[row]);
            let Some(limit) = details.requested_output_tokens.filter(|_| !details.tokens_estimated) else { continue };
            let is_forced = forcing.get(usize::from(details.class.unwrap_or(0))).copied().unwrap_or(forcing[0]);
            asked += f64::from(if is_forced { limit } else { limit.min(tokens) });
            got += f64::from(tokens);
        }
        quotient(got - asked, asked)
    }
}
