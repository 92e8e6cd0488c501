//! A few metrics of some successes, such as those of one turn or one session.

use brixbench_model::GroupMetrics;

use crate::columns::{Clock, Columns, Details, quotient};
use crate::distribution::Distribution;

pub(crate) fn metrics(columns: &Columns, successes: &[usize]) -> GroupMetrics {
    let details = || successes.iter().map(|&row| &columns.details[row]);
    let total = |count: fn(&Details) -> u32| details().map(|details| f64::from(count(details))).sum::<f64>();
    let (count, input_tokens) = (successes.len() as f64, total(|details| details.input_tokens));
    let reports_cache = details().any(|details| details.cached_tokens.is_some());
    let ttft = Distribution::of(successes.iter().filter_map(|&row| columns.ttft_ms(row, Clock::Sent)), &[50.0, 99.0]);
    let tpot = Distribution::of(successes.iter().filter_map(|&row| columns.tpot_ms(row)), &[50.0]);
    GroupMetrics {
        completed: successes.len(),
        mean_input_tokens: quotient(input_tokens, count),
        mean_output_tokens: quotient(successes.iter().map(|&row| f64::from(columns.output_tokens[row])).sum(), count),
        cached_token_share: quotient(total(|it| it.cached_tokens.unwrap_or(0)), input_tokens).filter(|_| reports_cache),
        ideal_cached_token_share: quotient(total(|it| it.ideal_cached_tokens), total(|it| it.hashed_tokens)),
        median_ttft_ms: ttft.percentile(50.0),
        p99_ttft_ms: ttft.percentile(99.0),
        median_tpot_ms: tpot.percentile(50.0),
    }
}
