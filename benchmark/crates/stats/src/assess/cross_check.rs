//! The client's metrics against what the engines say of themselves.

use std::collections::BTreeMap;

use brixbench_model::{Findings, Invalid, LeftBehind, Metric, Metrics, Tenancy, TokensDisagree, Unmeasured, Warning};

use super::counters::{Counters, Generated};

/// This is a verdict's usual threshold, so a larger disagreement could flip one.
const TOLERANCE: f64 = 0.05;
/// An engine is idle under this share of an even split.
const IDLE_SHARE: f64 = 0.1;
/// With fewer requests for each engine, chance alone leaves one idle.
const MIN_REQUESTS_EACH: u64 = 10;

pub fn against_engines(counters: Counters, metrics: &Metrics, findings: &mut Findings) {
    if let (Some(generated), Some(unmeasured)) = (counters.generated(), counters.0.unmeasured)
        && let Some(disagreement) = tokens(&generated, metrics, unmeasured)
    {
        if generated.is_conclusive {
            findings.invalid.push(Invalid::TokensDisagree(disagreement));
        } else {
            findings.warnings.push(Warning::TokensDisagree(disagreement));
        }
    }
    let is_exclusive = counters.0.tenancy == Tenancy::Exclusive;
    match LeftBehind::on(&counters.0.servers).filter(|_| metrics.number(Metric::Cancelled) > Some(0.0)) {
        Some(left) if is_exclusive => findings.invalid.push(Invalid::LeftBehind(left)),
        left => findings.warnings.extend(left.map(Warning::LeftBehind)),
    }
    let cached_images = metrics.number(Metric::ServerImageCacheHitShare).filter(|share| *share > TOLERANCE);
    let are_all_new = is_exclusive && metrics.has(Metric::TotalGeneratedImages);
    findings.invalid.extend(cached_images.filter(|_| are_all_new).map(|share| Invalid::ImagesCached { share }));
    findings.warnings.extend(idle_engines(&counters.requests_per_pod()));
}

/// Replies may count transferred tokens as cached. Where they disagree with the prefill engines, those are right.
pub fn correct_cached_share(metrics: &mut Metrics) {
    fn forget(metrics: &mut Metrics) {
        for metric in [Metric::TotalCachedTokens, Metric::CachedTokenShare] {
            metrics.set(metric, None::<f64>);
        }
        let turns = metrics.by_turn.iter_mut().flatten().map(|turn| &mut turn.metrics);
        let beside = metrics.beside.iter_mut().flatten().flat_map(|beside| [&mut beside.quiet, &mut beside.busy]);
        turns.chain(beside).for_each(|group| group.cached_token_share = None);
        metrics.classes.iter_mut().for_each(|(_, class)| forget(class));
    }
    let of_engines = metrics.number(Metric::ServerCachedTokenShare);
    let is_wrong = |share: f64| of_engines.is_none_or(|true_share| (share - true_share).abs() > TOLERANCE);
    if metrics.number(Metric::CachedTokenShare).is_some_and(is_wrong) {
        forget(metrics);
        metrics.set(Metric::CachedTokenShare, of_engines);
    }
}

fn tokens(generated: &Generated, metrics: &Metrics, unmeasured: Unmeasured) -> Option<TokensDisagree> {
    let count = |metric| metrics.number(metric).unwrap_or(0.0);
    let (client, completed) = (count(Metric::TotalOutputTokens), count(Metric::Completed));
    if client == 0.0 || count(Metric::RequestsWithEstimatedTokens) > 0.0 {
        return None;
    }
    // The engines also count the warm-up, the ready check and what failed midway.
    let longest = 2.0 * f64::from(unmeasured.typical_output_tokens).max(client / completed);
    let unmeasured = unmeasured.requests as f64 + count(Metric::Failed) + count(Metric::Cancelled);
    // A prefill engine makes one token of each request, and a health check may make one a second.
    // So does each agent of a session that is joined midway, and there are as many of those as are live at once.
    let extra = unmeasured * longest
        + completed
        + count(Metric::TotalInputSequences)
        + count(Metric::MaxConcurrentRequests)
        + count(Metric::Duration) * generated.engines as f64;
    let too_many = generated.tokens > client * (1.0 + TOLERANCE) + extra;
    // Some engines leave out a reply's first or last token.
    let too_few = generated.is_complete && generated.tokens < client * (1.0 - TOLERANCE) - completed;
    (too_many || too_few).then_some(TokensDisagree { engines: generated.tokens, client })
}

fn idle_engines(requests: &BTreeMap<String, u64>) -> Option<Warning> {
    let even_share = requests.values().sum::<u64>().checked_div(requests.len() as u64)?;
    let idle = requests.iter().filter(|(_, count)| (**count as f64) < IDLE_SHARE * even_share as f64);
    let idle: Vec<_> = idle.map(|(name, _)| name.clone()).collect();
    (even_share >= MIN_REQUESTS_EACH && !idle.is_empty()).then_some(Warning::IdleEngines(idle))
}
