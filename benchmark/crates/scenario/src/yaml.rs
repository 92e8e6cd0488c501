//! The reader of scenarios, workloads and manifests. It keeps line numbers and tells `yes` from `"yes"`, which
//! `serde_yaml` cannot, and bounds what a file may expand to.

mod de;
mod json;
mod kubectl;
mod refusal;
mod spot;
mod tree;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use brixbench_store::files;

pub(crate) use self::json::{AsWritten, Fill};
use self::refusal::{Refusal, blame_blanks, check_indentation};
pub use self::spot::Spot;

pub const MAX_BYTES: u64 = 16 * files::MIB;
const NULLS: [&str; 5] = ["", "~", "null", "Null", "NULL"];

/// A parsed file.
pub struct File {
    path: PathBuf,
    documents: Vec<Node>,
}

#[derive(Clone, Debug)]
struct Node {
    line: usize,
    anchored: bool,
    value: Value,
}

#[derive(Clone, Debug)]
enum Value {
    /// Only plain (unquoted) text can be a null.
    Scalar {
        text: String,
        plain: bool,
    },
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
struct Entry {
    key: String,
    line: usize,
    node: Node,
}

impl File {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, &files::read_text(path, MAX_BYTES)?)
    }

    /// `path` only names the text in errors.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let read = || kubectl::read(text).or_else(|refusal| blame_blanks(text, refusal));
        match check_indentation(text).and_then(|()| read()) {
            Ok(documents) => Ok(Self { path: path.into(), documents }),
            Err(Refusal { line, message, .. }) => bail!("{}:{line}: {message}", path.display()),
        }
    }

    /// A `key` with a value from the command line, which is text unless it is in brackets.
    pub(crate) fn of_flag(flag: &Path, key: &str, text: &str) -> Result<Self> {
        let node = |value| Node { line: 1, anchored: false, value };
        let listed = text.starts_with(['[', '{']).then(|| Self::parse(flag, text)).transpose()?;
        let value = listed.and_then(|mut file| file.documents.pop());
        let value = value.unwrap_or_else(|| node(Value::Scalar { text: text.into(), plain: true }));
        Ok(Self {
            path: flag.into(),
            documents: vec![node(Value::Map(vec![Entry { key: key.into(), line: 1, node: value }]))],
        })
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

/// The words for true and false, in YAML and in the environment alike.
pub fn boolean(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "1" | "t" | "true" | "on" | "yes" | "y" => Some(true),
        "0" | "f" | "false" | "off" | "no" | "n" => Some(false),
        _ => None,
    }
}
