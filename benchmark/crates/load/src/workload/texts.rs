//! Written prompts: the `sharegpt` and `custom` datasets.

use std::path::Path;

use anyhow::{Result, ensure};
use brixbench_model::{Amount, Arrivals, Class, Prompts, RequestKind, display};
use brixbench_store::rows::{File, Row};
use rayon::prelude::*;
use serde_json::value::RawValue;

use super::requests::body::{Bodies, Body};
use super::selection::shuffle;
use super::sharegpt::{self, Conversation};
use crate::Control;
use crate::session::{Prompt, Turn};
use crate::tokenizer::Tokenizer;

/// Rows are tokenized this many at a time, until there are enough.
const BATCH: usize = 256;

/// Gives at least one conversation, in the order of sending.
pub fn read(path: &Path, class: &Class, tokenizer: &Tokenizer, control: &Control) -> Result<Vec<Vec<Turn>>> {
    let file = File::read(path)?;
    let mut rows = file.rows()?;
    let is_custom = matches!(class.prompts, Prompts::Custom { .. });
    if is_custom {
        // A bad row is reported whatever the seed and the count.
        check(path, &file, class, control)?;
    }
    shuffle(&mut rows, &class.options);
    let wanted = match class.amount {
        Amount::Count(count) => count as usize,
        Amount::Seconds(_) if class.arrivals == Arrivals::Unpaced => usize::MAX,
        Amount::Seconds(_) => crate::schedule::arrivals(class, 0).count().max(1),
    };
    let conversation = |raw: &RawValue, row: Row| -> Result<(Vec<Turn>, usize)> {
        if !is_custom {
            return Conversation::read(row)?.turns(class, tokenizer);
        }
        let mut turn = custom(raw, row, class, &mut Bodies::default())?;
        if let Prompt::Message(said) = &turn.prompt {
            turn.tokens = tokenizer.count(&said.text)?;
        }
        Ok((vec![turn], 0))
    };
    let (mut kept, mut skipped_rows, mut cut_turns) = (Vec::new(), 0, 0);
    for batch in rows.chunks(BATCH) {
        if kept.len() >= wanted || control.is_stopped() && !kept.is_empty() {
            break;
        }
        for read in batch.par_iter().map(|raw| file.parse(raw, |row| conversation(raw, row))).collect::<Vec<_>>() {
            match read? {
                _ if kept.len() >= wanted => break,
                (turns, _) if turns.is_empty() => skipped_rows += 1,
                (turns, left_out) => {
                    kept.push(turns);
                    cut_turns += left_out;
                }
            }
        }
    }

    let (path, bounds) = (path.display(), sharegpt::bounds());
    ensure!(!kept.is_empty(), "{path} holds no conversation with {bounds}");
    if skipped_rows > 0 {
        control.note(format!("Left out: {} without {bounds}", display::count(skipped_rows, "conversation")));
    }
    if cut_turns > 0 {
        let turns = display::count(cut_turns, "later turn");
        control.warn(format!("conversations end at a turn without {bounds}, which leaves out {turns}"));
    }
    if kept.len() < wanted {
        let next =
            if class.options.no_oversample { "so no more are sent" } else { "and repeats can hit a prefix cache" };
        control.warn(format!("{path} holds only {} usable prompts, {next}", kept.len()));
    }
    Ok(kept)
}

/// Checks that every row can be read.
pub fn check(path: &Path, file: &File, class: &Class, control: &Control) -> Result<()> {
    if !matches!(class.prompts, Prompts::Custom { .. }) {
        let error = |raw: &&RawValue| file.parse(raw, |row| Conversation::read(row).map(drop)).err();
        return file.rows()?.par_iter().find_map_first(error).map_or(Ok(()), Err);
    }
    let mut bodies = Bodies::default();
    file.rows()?.iter().try_for_each(|raw| file.parse(raw, |row| custom(raw, row, class, &mut bodies).map(drop)))?;
    bodies.keys.report(path, control);
    Ok(())
}

/// Its tokens are not counted yet.
fn custom(raw: &RawValue, row: Row, class: &Class, bodies: &mut Bodies) -> Result<Turn> {
    let fixed = class.prompts.output();
    if row.find("prompt").is_none()
        && let Some(Body { mut recorded, max_tokens, .. }) = bodies.find(raw, row, class, &[])?
    {
        ensure!(recorded.api == class.api, "this row needs --backend {}", recorded.api.backend());
        (recorded.model, recorded.asked.streams) = (None, class.kind() == RequestKind::Streamed);
        let own = max_tokens.filter(|_| row.find("output_tokens").is_none());
        let max_tokens = class.api.generates().then(|| fixed.or(own).map_or_else(|| row.tokens("output_tokens"), Ok));
        return Ok(Turn::new(Prompt::Recorded(recorded), 0, max_tokens.transpose()?));
    }
    let prompt = row.text("prompt")?;
    ensure!(!prompt.is_empty(), "`prompt` is empty");
    Ok(Turn::said(None, prompt.into(), 0, fixed.map_or_else(|| row.tokens("output_tokens"), Ok)?))
}
