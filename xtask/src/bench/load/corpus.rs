//! A generated corpus in the Weka format, with sessions of the size of AgentX's.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

const BLOCK_TOKENS: u32 = 64;
const MAIN_TURNS: u32 = 130;
const CHILD_TURNS: u32 = 20;
pub const SESSION_REQUESTS: u32 = MAIN_TURNS + 2 * CHILD_TURNS;
/// What each request is said to have taken.
const REQUEST_S: f64 = 0.001;

/// Writes one file for each session, and gives the number of hash ids.
pub fn write(folder: &Path, sessions: u32, think_s: f64) -> Result<u64> {
    let mut ids = 0;
    for number in 0..sessions {
        // Sessions of one pace would send in step.
        let mut session =
            Session { gap_s: REQUEST_S + think_s * (0.8 + f64::from(number % 41) / 100.0), time_s: 0.0, ids: 0 };
        let text = json!({
            "id": format!("session-{number}"), "models": ["simulated"], "block_size": BLOCK_TOKENS,
            "hash_id_scope": "local", "tool_tokens": 8000, "system_tokens": 4000, "requests": session.entries(),
        });
        let mut file = BufWriter::new(File::create(folder.join(format!("{number:03}.json")))?);
        serde_json::to_writer(&mut file, &text)?;
        file.flush()?;
        ids += session.ids;
    }
    Ok(ids)
}

struct Session {
    gap_s: f64,
    time_s: f64,
    ids: u64,
}

impl Session {
    /// The main agent grows from 20,000 to 215,000 tokens. One child is declared, and the other is hidden.
    fn entries(&mut self) -> Vec<Value> {
        let mut entries = Vec::new();
        for turn in 0..MAIN_TURNS {
            entries.push(self.request(0..313 + turn * 47 / 2));
            if turn == 40 {
                let (t, requests) = (self.time_s, self.child(10_000));
                entries.push(json!({
                    "t": t, "type": "subagent", "agent_id": "child", "subagent_type": "Explore", "status": "completed",
                    "models": ["simulated"], "requests": requests,
                }));
            } else if turn == 80 {
                entries.extend(self.child(20_000));
            }
        }
        entries
    }

    fn child(&mut self, first_id: u32) -> Vec<Value> {
        (0..CHILD_TURNS).map(|turn| self.request(first_id..first_id + 306 + turn * 50)).collect()
    }

    fn request(&mut self, ids: Range<u32>) -> Value {
        let (t, blocks) = (self.time_s, ids.len() as u32);
        self.time_s += self.gap_s;
        self.ids += u64::from(blocks);
        json!({
            "t": t, "type": "s", "model": "simulated", "in": blocks * BLOCK_TOKENS + 17, "out": 8,
            "hash_ids": Vec::from_iter(ids), "api_time": REQUEST_S,
        })
    }
}
