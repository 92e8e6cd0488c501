//! Free ports for local processes, and what their placeholders come to.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use brixbench_scenario::process::{Part, Process, Processes, Template};

/// Below those that the kernel hands out, so that no connection takes one before its server has started. Dynamo also
/// refuses a `DYN_SYSTEM_PORT` over 32,767.
const PORTS: Range<u16> = 10_000..32_768;

/// By label; `None` is the main one.
type Ports = BTreeMap<Option<String>, u16>;

/// The ports of each replica, by the name of its process.
#[derive(Default)]
pub struct Addresses(BTreeMap<String, Vec<Ports>>);

/// One replica's view of them.
pub struct Place<'a> {
    all: &'a Addresses,
    own: &'a Ports,
    shared_folder: &'a Path,
}

fn url(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

/// Ports on 127.0.0.1 for servers that are about to start, from a random place, since other runs are choosing too.
pub fn free_ports() -> impl Iterator<Item = u16> {
    let first = RandomState::new().hash_one(()) as usize % PORTS.len();
    let candidates = PORTS.cycle().skip(first).take(PORTS.len());
    candidates.filter(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok())
}

impl Addresses {
    pub fn choose(processes: &Processes) -> Result<Self> {
        let mut addresses = Self::default();
        processes.all.iter().try_for_each(|process| addresses.make_room(process, process.replicas - 1))?;
        Ok(addresses)
    }

    /// Gives the process's replicas up to `slot` the ports that they lack.
    pub fn make_room(&mut self, process: &Process, slot: u32) -> Result<()> {
        let taken: Vec<_> = self.0.values().flatten().flat_map(|ports| ports.values().copied()).collect();
        let mut free = free_ports().filter(|port| !taken.contains(port));
        let replicas = self.0.entry(process.name.clone()).or_default();
        replicas.resize_with(replicas.len().max(slot as usize + 1), Ports::new);
        for (ports, label) in
            (0..replicas.len()).flat_map(|index| process.ports().into_iter().map(move |label| (index, label)))
        {
            if let Entry::Vacant(port) = replicas[ports].entry(label) {
                port.insert(free.next().context("there is no free port on 127.0.0.1")?);
            }
        }
        Ok(())
    }

    pub fn of<'a>(&'a self, process: &Process, replica: usize, shared_folder: &'a Path) -> Place<'a> {
        Place { all: self, own: &self.0[&process.name][replica], shared_folder }
    }
}

impl Place<'_> {
    pub fn url(&self, label: Option<&str>) -> Option<String> {
        self.own.get(&label.map(Into::into)).copied().map(url)
    }

    /// One text, or one for each replica that it names.
    pub fn fill(&self, template: &Template) -> Result<Vec<String>> {
        let mut filled = vec![String::new()];
        for part in &template.0 {
            let values = self.values(part)?;
            filled = filled.iter().flat_map(|start| values.iter().map(move |end| format!("{start}{end}"))).collect();
        }
        Ok(filled)
    }

    /// The scenario's reader has checked that whatever is named exists.
    fn values(&self, part: &Part) -> Result<Vec<String>> {
        Ok(match part {
            Part::Text(text) => vec![text.clone()],
            Part::Port { process: None, label } => vec![self.own[label].to_string()],
            Part::Port { process: Some(name), label } => vec![self.all.0[name][0][label].to_string()],
            Part::Urls(name) => self.all.0[name].iter().map(|ports| url(ports[&None])).collect(),
            Part::Folder => {
                let folder = std::path::absolute(self.shared_folder)?;
                std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
                vec![folder.to_string_lossy().into()]
            }
        })
    }
}
