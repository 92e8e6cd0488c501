//! Written prompts: the `sharegpt` and `custom` datasets.

use std::path::Path;

use anyhow::{Result, ensure};
use brixbench_model::{Amount, Arrivals, Class, Prompts, display};
use brixbench_store::rows::{File, Row};
use rayon::prelude::*;
use serde_json::value::RawValue;

use super::requests::body;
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
        check(&file, class)?;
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
        let mut turn = custom(raw, row, class)?;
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
pub fn check(file: &File, class: &Class) -> Result<()> {
    let read = |raw: &RawValue, row: Row| match class.prompts {
        Prompts::Custom { .. } => custom(raw, row, class).map(drop),
        _ => Conversation::read(row).map(drop),
    };
    file.rows()?.par_iter().find_map_first(|raw| file.parse(raw, |row| read(raw, row)).err()).map_or(Ok(()), Err)
}

/// Its tokens are not counted yet.
fn custom(raw: &RawValue, row: Row, class: &Class) -> Result<Turn> {
    let fixed = class.prompts.output();
    if row.find("prompt").is_none()
        && let Some((recorded, limit)) = body::find(raw, row, class.api)?
    {
        ensure!(recorded.api == class.api, "this row needs --backend {}", recorded.api.backend());
        let own = limit.filter(|_| row.find("output_tokens").is_none());
        let max_tokens = fixed.or(own).map_or_else(|| row.tokens("output_tokens"), Ok)?;
        return Ok(Turn::new(Prompt::Recorded(recorded), 0, Some(max_tokens)));
    }
    let prompt = row.text("prompt")?;
    ensure!(!prompt.is_empty(), "`prompt` is empty");
    Ok(Turn::said(None, prompt.into(), 0, fixed.map_or_else(|| row.tokens("output_tokens"), Ok)?))
}
