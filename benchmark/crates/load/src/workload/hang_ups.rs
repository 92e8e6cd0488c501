//! Which requests disconnect, and when. The seed alone decides, so both arms of a pair cancel the same ones.

use brixbench_model::{Class, RequestKind};
use rand::RngExt;

use crate::clock::{self, MS};
use crate::seed::{self, Purpose};
use crate::session::{Chain, HangUp, Prompt};

/// Hardly any engine has a first token sooner.
const EARLY_NS: i64 = 20 * MS;
/// This stands in for the length of a reply that has no limit.
const USUAL_TOKENS: u32 = 64;

pub fn add(chains: &mut [Chain], class @ Class { options, .. }: &Class, id: u64) {
    let mut rng = seed::rng(Purpose::HangUp, &[options.seed, id]);
    for turn in chains.iter_mut().flat_map(|chain| &mut chain.turns) {
        if !rng.random_bool(options.cancel_rate) {
            continue;
        }
        let streams = match &turn.prompt {
            Prompt::Recorded(recorded) => recorded.asked.streams,
            _ => class.kind() == RequestKind::Streamed,
        };
        let tokens = turn.max_tokens.unwrap_or(USUAL_TOKENS);
        turn.hang_up = Some(match options.cancel_after_ms {
            Some(ms) => HangUp::AfterNs(clock::from_seconds(ms / 1e3)),
            None if streams && tokens > 1 && rng.random() => HangUp::AfterTokens(rng.random_range(1..tokens)),
            None => HangUp::AfterNs(rng.random_range(MS..=EARLY_NS)),
        });
    }
}
