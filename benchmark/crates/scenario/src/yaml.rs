//! The reader of scenarios, workloads and manifests. It keeps line numbers and tells `yes` from `"yes"`, which
//! `serde_yaml` cannot, and bounds what a file may expand to.

mod de;
mod json;
mod spot;
mod syntax;
mod tree;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use brixbench_store::files;

pub use self::de::boolean;
pub(crate) use self::json::{AsWritten, Fill, TEXT_KEYS};
pub use self::spot::Spot;
use self::tree::{Node, Value};

pub const MAX_BYTES: u64 = 16 * files::MIB;

pub struct File {
    path: PathBuf,
    documents: Vec<Node>,
}

impl File {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, &files::read_text(path, MAX_BYTES)?)
    }

    /// `path` only names the text in errors.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let documents = syntax::read(text).map_err(|(line, cause)| anyhow!("{}:{line}: {cause}", path.display()))?;
        Ok(Self { path: path.into(), documents })
    }

    /// A `key` with a value that no file holds, which is text unless it is in brackets. Errors name `flag` and `line`.
    pub(crate) fn of_flag(flag: &Path, line: usize, key: &str, text: &str) -> Result<Self> {
        let node = |key: &str, value| Node { key: key.into(), line, anchored: false, value };
        let listed = if text.starts_with(['[', '{']) { Self::parse(flag, text)?.documents.pop() } else { None };
        let value = listed.map_or_else(|| Value::Scalar { text: text.into(), plain: true }, |node| node.value);
        Ok(Self { path: flag.into(), documents: vec![node("", Value::Map(vec![node(key, value)]))] })
    }

    /// The documents that hold something.
    pub fn documents(&self) -> impl Iterator<Item = Spot<'_>> {
        self.documents.iter().map(|node| Spot::root(&self.path, node)).filter(|spot| !spot.is_null())
    }

    pub fn only_document(&self) -> Result<Spot<'_>> {
        let mut documents = self.documents();
        match (documents.next(), documents.next()) {
            (Some(only), None) => Ok(only),
            (_, Some(second)) => Err(second.error("expected one YAML document, and a second starts here")),
            (None, _) => bail!("{}:1: the file is empty", self.path.display()),
        }
    }
}
