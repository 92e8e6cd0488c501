//! Local processes, and the placeholders by which they find each other.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use derive_more::Display;
use sha2::{Digest, Sha256};

pub(crate) const MAX_REPLICAS: u32 = 64;
/// Of a larger file, such as a model, only this much is hashed, with its size.
const HASHED_BYTES: u64 = 4 << 20;

/// What `provider: process` starts.
#[derive(Clone, Debug)]
pub struct Processes {
    pub all: Vec<Process>,
    /// The position of the one that gets the load. It has one replica, and a port.
    pub serves: usize,
    /// They run in this folder, which is relative to the project's.
    pub folder: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Process {
    pub name: String,
    pub replicas: u32,
    pub command: Vec<Template>,
    pub env: BTreeMap<String, Template>,
}

/// One argument, or the value of one variable.
#[derive(Clone, Debug, Display)]
#[display("{}", _0.iter().map(Part::to_string).collect::<String>())]
pub struct Template(pub Vec<Part>);

#[derive(Clone, Debug, PartialEq, Display)]
pub enum Part {
    Text(String),
    /// Without a process it is the replica's own, and without a label the main one.
    #[display("{{{}}}", port_name(process, label))]
    Port {
        process: Option<String>,
        label: Option<String>,
    },
    /// The address of each replica of a process.
    #[display("{{{_0}.urls}}")]
    Urls(String),
    /// An empty folder that the processes share.
    #[display("{{dir}}")]
    Folder,
}

impl Processes {
    /// The name of the process of `engine.command`.
    pub const LONE: &str = "server";

    /// One server, in whose words only `{port}` stands for something.
    pub fn lone(command: &[String], env: &BTreeMap<String, String>) -> Self {
        let process = Process {
            name: Self::LONE.into(),
            replicas: 1,
            command: command.iter().map(|word| Template::with_port(word)).collect(),
            env: env.iter().map(|(name, value)| (name.clone(), Template::with_port(value))).collect(),
        };
        Self { all: vec![process], serves: 0, folder: PathBuf::new() }
    }

    /// Among several processes, the one that gets the load and those that are given workers are routers.
    pub fn is_engine(&self, index: usize) -> bool {
        let has_workers = self.all[index].parts().any(|part| matches!(part, Part::Urls(_)));
        self.all.len() == 1 || !(index == self.serves || has_workers)
    }

    /// Gives all that could be a path in the commands, such as `serve.sh` in `sh -c "exec ./serve.sh --config=a.yaml"`.
    pub fn possible_paths(&self) -> BTreeSet<&str> {
        let texts = self.all.iter().flat_map(Process::parts).filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            _ => None,
        });
        let pieces = texts.flat_map(|text| text.split([' ', '\n', '=', ';', '"', '\'']).chain([text]));
        pieces.filter(|piece| !piece.is_empty()).collect()
    }

    /// Hashes each file that the commands name, so that an edited script is not taken for the same server.
    pub fn file_hashes(&self, root: &Path) -> BTreeMap<String, String> {
        let hash = |name: &str| {
            let path = Some(root.join(&self.folder).join(name)).filter(|path| path.is_file())?;
            let file = std::fs::File::open(path).ok()?;
            let mut hash = Sha256::new_with_prefix(file.metadata().ok()?.len().to_le_bytes());
            std::io::copy(&mut file.take(HASHED_BYTES), &mut hash).ok()?;
            Some((name.to_owned(), format!("SHA-256 {}", hex::encode(&hash.finalize()[..6]))))
        };
        self.possible_paths().into_iter().filter_map(hash).collect()
    }

    /// Gives those of the `earlier` hashes that still hold. The rest are of files that the server writes, such as a log.
    pub fn unchanged_files(&self, root: &Path, mut earlier: BTreeMap<String, String>) -> BTreeMap<String, String> {
        let now = self.file_hashes(root);
        earlier.retain(|name, hash| now.get(name) == Some(hash));
        earlier
    }
}

impl Process {
    /// Such as `router`, or `worker-0` and `worker-1`.
    pub fn replica_names(&self) -> Vec<String> {
        (0..self.replicas).map(|index| self.replica_name(index)).collect()
    }

    /// A drill may add replicas beyond those that the process starts with.
    pub fn replica_name(&self, index: u32) -> String {
        if self.replicas == 1 && index == 0 { self.name.clone() } else { format!("{}-{index}", self.name) }
    }

    /// The labels of the ports that it is told to listen on. `None` is the main one.
    pub fn ports(&self) -> BTreeSet<Option<String>> {
        let own = self.parts().filter_map(|part| match part {
            Part::Port { process: None, label } => Some(label.clone()),
            _ => None,
        });
        own.collect()
    }

    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.command.iter().chain(self.env.values()).flat_map(|template| &template.0)
    }

    /// The command with its placeholders.
    pub fn words(&self) -> Vec<String> {
        self.command.iter().map(Template::to_string).collect()
    }

    pub fn is_simulator(&self) -> bool {
        let is_ours = |program: &str| Path::new(program).file_name().is_some_and(|name| name == "brixbench");
        matches!(&self.words()[..], [program, verb, ..] if is_ours(program) && verb == "sim")
    }
}

impl Template {
    fn with_port(text: &str) -> Self {
        let port = Part::Port { process: None, label: None };
        Self(text.split("{port}").flat_map(|piece| [port.clone(), Part::Text(piece.into())]).skip(1).collect())
    }
}

fn port_name(process: &Option<String>, label: &Option<String>) -> String {
    [process.as_deref(), Some("port"), label.as_deref()].into_iter().flatten().collect::<Vec<_>>().join(".")
}
