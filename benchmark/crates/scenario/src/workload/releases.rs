//! What `vllm bench serve` would refuse, as far as its image's tag tells.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};

use super::load::Flag;

/// Other images may have flags from later releases.
const IMAGE: &str = "vllm/vllm-openai";
const LATER: u32 = u32::MAX;

/// The beginning of a flag, a value or none for any, and the releases 0.N that have it. Only changes since 0.21 are here.
const CHANGES: [(&str, Option<&str>, Range<u32>); 16] = [
    ("dataset-name", Some("custom_audio"), 22..LATER),
    ("dataset-name", Some("custom_image"), 22..LATER),
    ("dataset-name", Some("timed_trace"), 23..LATER),
    ("timed-trace-", None, 23..LATER),
    ("self-timed", None, 23..LATER),
    ("no-self-timed", None, 23..LATER),
    ("chat-template-kwargs", None, 23..LATER),
    ("custom-ensure-client-side-data", None, 23..LATER),
    ("dataset-name", Some("custom_mm"), 0..24),
    ("bfcl-categories", None, 24..LATER),
    ("probe-request-rate", None, 27..LATER),
    ("backend", Some("openai-responses"), 31..LATER),
    ("dataset-name", Some("sonnet"), 0..32),
    ("random-mm-video-encode-fps", None, 35..LATER),
    ("backend", Some("vllm-systemone"), 35..LATER),
    ("backend", Some("openai-decisions"), 35..LATER),
];

pub fn check(path: &Path, image: &str, flags: &[Flag]) -> Result<()> {
    let path = path.display();
    for flag in flags {
        let words = flag.words().join(" ");
        let is_rate = ["ramp-up-start-rps", "ramp-up-end-rps"].contains(&&*flag.name);
        ensure!(
            !is_rate || flag.values.iter().all(|rate| rate.parse::<u64>().is_ok()),
            "{path}: `vllm bench serve` takes only a whole number in `{words}`; `kind: native` takes any"
        );
        ensure!(
            minor_release(image).is_none_or(|release| has(release, flag)),
            "{path}: the client of {image} has no `{words}`; use another release"
        );
    }
    Ok(())
}

fn has(release: u32, flag: &Flag) -> bool {
    CHANGES.iter().all(|(name, value, releases)| {
        let is_this = flag.name.starts_with(name) && value.is_none_or(|value| flag.values == [value]);
        !is_this || releases.contains(&release)
    })
}

/// 21 for `vllm/vllm-openai:v0.21.0`, also from a mirror.
fn minor_release(image: &str) -> Option<u32> {
    let (_, version) = image.split_once(&format!("{IMAGE}:v0."))?;
    version.split('.').next()?.parse().ok()
}
