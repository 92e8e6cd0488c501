//! Secrets stay on this machine. Our runs are stored redacted, but those of the Go brixbench are not.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use brixbench_store::files::{self, MIB};
use brixbench_store::{RunFolder, logs, redact};
use serde::Deserialize;
use serde_json::Value;

use crate::endpoint::Keys;
use crate::layout::File;

const MAX_YAML_BYTES: u64 = 64 * MIB;
const MAX_FILE_BYTES: u64 = 2048 * MIB;
/// Of a longer log, its start and its end are published.
const MAX_LOG_BYTES: u64 = 16 * MIB;

/// It exists only once the run's secrets are remembered.
pub struct Censor(());

enum Kind {
    Yaml,
    /// Written by brixbench from what it had redacted. Searching it for assignments could break its syntax.
    Generated,
    /// It is generated too, and its keys or its header must stay as they are.
    Json,
    Csv,
    Binary,
    Log,
}

fn kind(path: &Path) -> Kind {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("yaml" | "yml") => Kind::Yaml,
        Some("json") => Kind::Json,
        Some("csv") => Kind::Csv,
        Some("html" | "svg" | "xml" | "md") => Kind::Generated,
        Some("png" | "arrow") => Kind::Binary,
        _ => Kind::Log,
    }
}

impl Censor {
    /// Learns the secrets in all manifests, published or not, since a log or an error may repeat them bare.
    pub fn new(run: &RunFolder, files: &[File], keys: &Keys) -> Self {
        let cases = run.summary.results.iter().map(|result| &result.testcase.case);
        cases.chain([&run.metadata.scenario, &run.metadata.run_id]).for_each(|name| redact::protect(name));
        for key in [&keys.secret].into_iter().chain(&keys.session_token) {
            redact::remember(key);
        }
        for file in files.iter().filter(|file| matches!(kind(&file.source), Kind::Yaml)) {
            // A file that cannot be read is reported when its turn comes.
            let _ = redacted_yaml(&file.source);
        }
        Self(())
    }

    pub fn scrub(&self, text: &str) -> String {
        redact::scrub(text)
    }

    /// What may be published of a file.
    pub fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let bytes = || {
            let size = path.metadata().with_context(|| format!("cannot read {}", path.display()))?.len();
            ensure!(size <= MAX_FILE_BYTES, "{} is over the limit of {} MiB", path.display(), MAX_FILE_BYTES / MIB);
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let text = match kind(path) {
            Kind::Binary => return bytes(),
            Kind::Yaml => redacted_yaml(path)?,
            Kind::Generated => String::from_utf8_lossy(&bytes()?).into_owned(),
            Kind::Json => return Ok(redact::scrub_json(&String::from_utf8_lossy(&bytes()?)).into_bytes()),
            Kind::Csv => {
                let text = String::from_utf8_lossy(&bytes()?).into_owned();
                let (header, rows) = text.split_at(text.find('\n').unwrap_or(0));
                return Ok([header, &self.scrub(rows)].concat().into_bytes());
            }
            Kind::Log => log(path).with_context(|| format!("cannot read {}", path.display()))?,
        };
        Ok(self.scrub(&text).into_bytes())
    }
}

fn log(path: &Path) -> io::Result<String> {
    if path.metadata()?.len() <= MAX_LOG_BYTES {
        return Ok(logs::text(&std::fs::read(path)?));
    }
    let mut start = Vec::new();
    std::fs::File::open(path)?.take(MAX_LOG_BYTES / 2).read_to_end(&mut start)?;
    start.truncate(start.iter().rposition(|byte| *byte == b'\n').unwrap_or(0));
    let gap =
        format!("[the log is over the limit of {} MiB; its middle is only in the run's folder]", MAX_LOG_BYTES / MIB);
    Ok(format!("{}\n{gap}\n{}", logs::text(&start), logs::text(&logs::tail(path, MAX_LOG_BYTES / 2)?)))
}

fn redacted_yaml(path: &Path) -> Result<String> {
    let text = files::read_text(path, MAX_YAML_BYTES)?;
    let mut documents = Vec::new();
    for document in serde_yaml::Deserializer::from_str(&text) {
        let withheld = || format!("{} is withheld, since only valid YAML can be redacted", path.display());
        let mut value = Value::deserialize(document).with_context(withheld)?;
        if !value.is_null() {
            redact::value(&mut value);
            documents.push(serde_yaml::to_string(&value)?);
        }
    }
    Ok(documents.join("---\n"))
}
