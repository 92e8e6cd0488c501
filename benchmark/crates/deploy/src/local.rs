//! A serving path of local processes: the simulator, or a case's `engine.command` or `engine.processes`.

mod addresses;
mod registry;
mod server;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use brixbench_model::{ServerRole, Topology};
use brixbench_scenario::process::{Part, Process, Processes};
use brixbench_scenario::settings::Settings;
use brixbench_store::files;
use futures::future::{join_all, try_join_all};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::process::Command;
use which::which;

use self::addresses::Addresses;
pub use self::addresses::free_ports;
pub use self::registry::stop_leftovers;
use self::registry::{Entry, Kept};
use self::server::Server;
use crate::errors::all_ok;
use crate::hardware::Source;
use crate::hardware::nvml::{self, Device, LocalGpus, Nvml};
use crate::metrics::Exporter;
use crate::{INTERNAL_COMMAND, Ui};

/// A kept simulator ends by itself after this long without a request.
const IDLE_EXIT: &str = "30m";

/// The running executable, started again as the simulator.
pub fn simulator(topology: &Topology, speedup: f64) -> Result<Processes> {
    let (topology, speedup) = (serde_json::to_string(topology)?, speedup.to_string());
    let words = ["sim", "--port", "{port}", "--topology", &topology, "--speedup", &speedup, "--idle-exit", IDLE_EXIT];
    let command: Vec<_> = std::iter::once(this_program()?).chain(words.map(String::from)).collect();
    Ok(Processes::lone(&command, &BTreeMap::new()))
}

fn this_program() -> Result<String> {
    Ok(std::env::current_exe().context("cannot find the running executable")?.to_string_lossy().into())
}

pub(crate) struct Servers {
    processes: Processes,
    running: Mutex<Vec<Arc<Server>>>,
    /// A drill has stopped these, or is stopping them.
    departed: Mutex<Vec<Arc<Server>>>,
    addresses: Mutex<Addresses>,
    /// This is the folder of `{dir}`.
    shared_folder: OnceLock<PathBuf>,
    /// These are the hashes of the files that the commands name, from before they were started.
    files_at_start: OnceLock<BTreeMap<String, String>>,
    /// The GPUs as they were before that. They are read only where their processes cannot be told by their ids.
    gpus_at_start: OnceLock<Vec<Device>>,
    gpus: OnceLock<LocalGpus>,
}

impl Servers {
    pub fn new(processes: Processes) -> Self {
        Self {
            processes,
            running: Mutex::default(),
            departed: Mutex::default(),
            addresses: Mutex::default(),
            shared_folder: OnceLock::new(),
            files_at_start: OnceLock::new(),
            gpus_at_start: OnceLock::new(),
            gpus: OnceLock::new(),
        }
    }

    /// Starts them all at once. After an error, [`Self::stop`] ends those that did start.
    pub fn start(&self, settings: &Settings) -> Result<()> {
        self.files_at_start.get_or_init(|| self.processes.file_hashes(&settings.root));
        *self.addresses.lock() = Addresses::choose(&self.processes)?;
        for process in &self.processes.all {
            for slot in 0..process.replicas {
                self.spawn(process, slot, process.replica_name(slot), settings)?;
            }
        }
        Ok(())
    }

    /// Starts one more replica for a drill, and waits until it serves.
    pub async fn start_replica(
        &self,
        process: &Process,
        slot: u32,
        name: &str,
        settings: &Settings,
        ui: &Ui,
    ) -> Result<()> {
        self.addresses.lock().make_room(process, slot)?;
        self.spawn(process, slot, name.into(), settings)?.await_serving(settings.ready_timeout, ui).await
    }

    /// Ends a replica for a drill, which [`Self::death`] then does not report.
    pub async fn stop_replica(&self, name: &str, is_graceful: bool) -> Result<()> {
        let server = self.running.lock().extract_if(.., |server| server.name == name).next();
        let server = server.with_context(|| format!("process {name} does not run"))?;
        self.departed.lock().push(server.clone());
        server.end_as_a_pod(is_graceful).await;
        Ok(())
    }

    /// Call it before [`Self::start`].
    pub async fn note_gpus(&self) {
        if !nvml::sees_our_process_ids()
            && let Ok((_, devices)) = Nvml::start(Nvml::command()).await
        {
            let _ = self.gpus_at_start.set(devices);
        }
    }

    /// There is no source if the servers use no GPU. Their GPUs are found once, when they first serve.
    pub async fn gpu_source(&self) -> Result<Option<Source>> {
        let (nvml, devices) = Nvml::start(Nvml::command()).await?;
        let supervisors = self.all().iter().filter_map(|it| Some((it.entry.supervisor()?, it.name.clone()))).collect();
        let before = self.gpus_at_start.get().map(Vec::as_slice);
        let gpus =
            self.gpus.get_or_init(|| LocalGpus::find(&devices, before, |pid| nvml::server_of(pid, &supervisors)));
        Ok((!gpus.0.is_empty()).then(|| Source::Nvml { nvml: nvml.into(), gpus: gpus.clone(), supervisors }))
    }

    /// Takes over those that an earlier run kept, if they are the same and all still run.
    pub fn adopt(&self, settings: &Settings) {
        let (identity, files) = (self.identity(), self.processes.file_hashes(&settings.root));
        let is_same = |kept: &Kept| {
            kept.identity == identity && kept.files.iter().all(|(name, hash)| files.get(name) == Some(hash))
        };
        let same = registry::leftovers(settings).into_iter().filter_map(|(entry, _)| {
            let kept = entry.kept().filter(|kept| is_same(kept) && entry.is_alive())?;
            Some(Server::adopt(entry, kept.contact))
        });
        let mut same: Vec<_> = same.collect();
        let names: Vec<_> = self.processes.all.iter().flat_map(Process::replica_names).collect();
        same.sort_by_key(|server| names.iter().position(|name| *name == server.name));
        if same.iter().map(|server| &server.name).eq(&names) {
            *self.running.lock() = same.into_iter().map(Arc::new).collect();
        }
    }

    /// Whether an earlier run started them.
    pub fn are_adopted(&self) -> bool {
        self.all().iter().any(|server| server.child.is_none())
    }

    /// Notes that they are ready, for a later run.
    pub fn declare(&self, settings: &Settings) -> Result<()> {
        // Adopted servers have been declared by the run that started them.
        let Some(at_start) = self.files_at_start.get() else { return Ok(()) };
        let files = self.processes.unchanged_files(&settings.root, at_start.clone());
        let kept =
            |server: &Server| Kept { identity: self.identity(), files: files.clone(), contact: server.contact.clone() };
        self.all().iter().try_for_each(|server| server.entry.declare(&kept(server)))
    }

    pub fn id(&self) -> Option<String> {
        Some(self.front()?.entry.id())
    }

    fn identity(&self) -> String {
        hex::encode(Sha256::digest(format!("{:?}", self.processes)))
    }

    fn spawn(&self, process: &Process, slot: u32, name: String, settings: &Settings) -> Result<Arc<Server>> {
        let ((entry, lifeline, log), addresses) = (Entry::create(settings)?, self.addresses.lock());
        let place = addresses.of(process, slot as usize, self.shared_folder.get_or_init(|| entry.shared_folder()));
        let mut command = command(process, &place, &entry, settings).inspect_err(|_| entry.remove())?;
        command.current_dir(settings.root.join(&self.processes.folder));
        let server = Arc::new(Server::start(name, command, &place, (entry, lifeline, log))?);
        self.running.lock().push(server.clone());
        Ok(server)
    }

    fn all(&self) -> Vec<Arc<Server>> {
        self.running.lock().clone()
    }

    fn is_front(&self, server: &Server) -> bool {
        server.name == self.processes.all[self.processes.serves].name
    }

    /// Whether it gets the load, or is given workers to pass requests to.
    fn routes(&self, server: &Server) -> bool {
        let mut routers =
            self.processes.all.iter().filter(|process| process.parts().any(|part| matches!(part, Part::Urls(_))));
        self.is_front(server) || routers.any(|router| router.replica_names().contains(&server.name))
    }

    fn front(&self) -> Option<Arc<Server>> {
        self.all().into_iter().find(|server| self.is_front(server))
    }

    /// Where the load goes.
    pub fn url(&self) -> Option<String> {
        self.front()?.url.clone()
    }

    pub fn has_router(&self) -> bool {
        self.processes.all.len() > 1
    }

    /// Waits for those behind the one that gets the load, since a router answers as soon as it has one worker.
    pub async fn await_workers(&self, limit: Duration, ui: &Ui) -> Result<()> {
        let all = self.all();
        let workers = all.iter().filter(|server| !self.is_front(server));
        try_join_all(workers.map(|worker| worker.await_serving(limit, ui))).await.map(drop)
    }

    /// Returns when one ends, which none should do by itself.
    pub async fn death(&self) -> anyhow::Error {
        loop {
            if let Some(ending) = self.all().iter().find_map(|server| server.ending()) {
                return ending;
            }
            tokio::time::sleep(server::POLL).await;
        }
    }

    pub fn are_running(&self) -> bool {
        self.all().iter().all(|server| server.ending().is_none())
    }

    /// The end of each log, to stand under an error.
    pub fn last_lines(&self) -> String {
        let part = |server: &Arc<Server>| match server.last_lines() {
            lines if lines.is_empty() => format!("\n{server} has written nothing"),
            lines => format!("\n{server} last wrote:{lines}"),
        };
        self.all().iter().map(part).collect()
    }

    pub fn metrics_sources(&self) -> Result<Vec<Exporter>> {
        let mut exporters = Vec::new();
        for server in &self.all() {
            let Some(address) = server.metrics_url.as_ref().or(server.url.as_ref()) else { continue };
            let name = if self.has_router() { server.name.as_str() } else { "" };
            let role = if self.has_router() && self.routes(server) { ServerRole::Router } else { ServerRole::Engine };
            let mut exporter = Exporter::of_server(name, role, address, false)?;
            exporter.url = server.url.clone();
            exporters.push(exporter);
        }
        Ok(exporters)
    }

    pub fn save_logs(&self, folder: &Path) -> Result<()> {
        let departed =
            (1..).zip(self.departed.lock().clone()).map(|(number, server)| (format!(".left-{number}"), server));
        let all = self.all().into_iter().map(|server| (String::new(), server)).chain(departed);
        all_ok(all.map(|(suffix, server)| {
            files::write_with(&folder.join(format!("{}{suffix}.log", files::slug(&server.name))), |out| {
                server.copy_log(out)
            })
        }))
    }

    pub async fn stop(&self, limit: Duration) -> Result<()> {
        let all = [self.all(), self.departed.lock().clone()].concat();
        all_ok(join_all(all.iter().map(|server| server.stop(limit))).await)?;
        // Only now, since one's folder holds what they share.
        all.iter().for_each(|server| server.entry.remove());
        Ok(())
    }

    pub fn describe(&self) -> String {
        match (self.front(), self.url()) {
            (Some(front), Some(url)) => {
                let others = if self.has_router() { " with the processes behind it" } else { "" };
                format!("the server at {url}{others} (log: {})", front.entry.log_path().display())
            }
            _ => "a local server".into(),
        }
    }
}

/// The server runs under a supervisor, which is the running executable again.
fn command(process: &Process, place: &addresses::Place, entry: &Entry, settings: &Settings) -> Result<Command> {
    let mut words = Vec::new();
    for word in &process.command {
        words.extend(place.fill(word)?);
    }
    let program = words.first_mut().context("the command is empty")?;
    // Under `cargo test` it is on nobody's path.
    if process.is_simulator() && program == "brixbench" && which(&program).is_err() {
        *program = this_program()?;
    }
    let mut command = Command::new(this_program()?);
    command.env(INTERNAL_COMMAND, "1").arg("supervise");
    command.arg(format!("--grace={}", registry::grace(settings.teardown_timeout).as_secs_f64()));
    if settings.cleanup {
        command.arg("--owner").arg(std::path::absolute(entry.owner_path())?);
    }
    if *program != this_program()? {
        command.args(["--unset", INTERNAL_COMMAND]);
    }
    command.arg("--").args(words);
    for (name, value) in &process.env {
        command.env(name, place.fill(value)?.join(","));
    }
    Ok(command)
}
