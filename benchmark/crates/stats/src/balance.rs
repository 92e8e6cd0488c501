//! What one record cannot show alone: replies that were cut short, and counts that cannot be true.

use brixbench_model::{Class, Failure, FailureClass, Load, LoadOptions, Prompts, RequestPhase, Warning};

use crate::columns::Columns;

/// A request that has one of these keys may end early, even under `ignore_eos`.
const STOPPING_KEYS: [&str; 6] =
    ["stop", "stop_token_ids", "stop_sequences", "response_format", "structured_outputs", "tools"];

/// Fails the replies that end before a length that the server otherwise honours. Such a reply can look like a success,
/// as when vLLM shuts down. Where most are short, the server ignores the length, which is another finding.
pub(crate) fn fail_cut_replies(options: &LoadOptions, columns: &mut Columns) {
    for (position, _) in (0..).zip(Load::of(options).classes).filter(|(_, class)| has_fixed_lengths(class)) {
        let mut rows = columns.successes(&columns.rows(Some(RequestPhase::Measured)));
        rows.retain(|&row| columns.details[row].class.unwrap_or(0) == position);
        let replies = rows.len();
        rows.retain(|&row| {
            let details = &columns.details[row];
            let is_short = details.requested_output_tokens.is_some_and(|length| columns.output_tokens[row] < length);
            is_short && !details.tokens_estimated
        });
        if 2 * rows.len() >= replies {
            continue;
        }
        // The server may have stopped at the end of its context.
        rows.retain(|&row| !columns.details[row].has_met_a_limit);
        for row in rows {
            let message = "the reply ended before the length that was forced".into();
            columns.succeeded[row] = false;
            columns.failures.insert(row, Failure { class: FailureClass::Cut, message });
        }
    }
}

fn has_fixed_lengths(class: &Class) -> bool {
    let may_stop = |key: &&str| class.options.extra_body.as_ref().is_some_and(|body| body.contains_key(*key));
    class.forces_output_len()
        && !matches!(class.prompts, Prompts::Requests { .. })
        && !STOPPING_KEYS.iter().any(may_stop)
}

/// A server that reports more cached tokens than a prompt has means something else by them.
pub(crate) fn drop_impossible_cache_counts(columns: &mut Columns) -> Option<Warning> {
    let replies = columns.details.iter().zip(&columns.succeeded);
    let has_excess =
        replies.filter(|(_, succeeded)| **succeeded).any(|(it, _)| it.cached_tokens > Some(it.input_tokens));
    has_excess.then(|| {
        columns.details.iter_mut().for_each(|details| details.cached_tokens = None);
        Warning::CachedExceedsPrompt
    })
}
