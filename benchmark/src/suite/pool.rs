//! The deployments of a run, live or kept, and the cluster and locks that they need.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use brixbench_deploy::cluster::{Cluster, Locks};
use brixbench_deploy::{Deployment, Ui, local};
use brixbench_model::{LoadOptions, Phase, Target};
use brixbench_scenario::settings::Settings;
use brixbench_scenario::{Case, Scenario, Serving};

use super::job::{self, ClientSetup};
use crate::stop::Stop;

pub struct Pool {
    settings: Arc<Settings>,
    stop: Stop,
    pub cluster: Option<Cluster>,
    /// The lanes of a run share its locks.
    locks: Option<Arc<Locks>>,
    /// This tells the pools of a run apart.
    lane: usize,
    /// What the present case uses, or the next one will.
    live: Option<(DeploymentKey, Deployment)>,
    /// What is deployed and was meant to stay.
    kept: Vec<Deployment>,
}

/// Cases with equal keys can share a deployment.
#[derive(PartialEq)]
pub struct DeploymentKey {
    scenario: String,
    shares_engines: bool,
    within: String,
}

impl DeploymentKey {
    pub fn of(scenario: &Scenario, case: &Case) -> Self {
        // Cases with `shareEngines` need only the same engines.
        let within = if case.shares_engines { &case.engines_key } else { &case.deployment_key };
        Self { scenario: scenario.name.clone(), shares_engines: case.shares_engines, within: within.clone() }
    }
}

impl Pool {
    /// Connects to a cluster only where some case runs on it.
    pub async fn connect(settings: &Arc<Settings>, cases: &[&Case], stop: &Stop, ui: Ui) -> Result<Self> {
        let needs_cluster = cases.iter().any(|case| job::is_in_pod(case, settings));
        let mut cluster = None;
        if needs_cluster {
            let connected = Cluster::connect(settings.clone(), ui).await?;
            cluster = Some(connected.with_state_in_reach(&job::namespaces(cases)).await?);
        }
        Ok(Self {
            settings: settings.clone(),
            stop: stop.clone(),
            cluster,
            locks: None,
            lane: 0,
            live: None,
            kept: Vec::new(),
        })
    }

    /// Checks the permissions, and then takes all the cases' locks or none.
    pub async fn lock(&mut self, cases: &[&Case], holder: &str) -> Result<()> {
        let Some(cluster) = &self.cluster else { return Ok(()) };
        let mut locks = Locks::new(cluster, holder);
        for namespace in cluster.preflight(cases).await? {
            if let Err(error) = locks.acquire(&namespace).await {
                locks.release().await;
                return Err(error);
            }
        }
        self.locks = Some(locks.into());
        Ok(())
    }

    /// Gives an empty pool for one lane. Lanes count from 1.
    pub fn for_lane(&self, lane: usize) -> Self {
        let (settings, stop, cluster, locks) =
            (self.settings.clone(), self.stop.clone(), self.cluster.clone(), self.locks.clone());
        Self { settings, stop, cluster, locks, lane, live: None, kept: Vec::new() }
    }

    pub fn take_kept_of(&mut self, mut other: Self) {
        self.kept.append(&mut other.kept);
    }

    pub fn target<'a>(&self, mut cases: impl Iterator<Item = &'a Case>) -> Target {
        match &self.cluster {
            Some(cluster) => cluster.target().clone(),
            None if cases.any(|case| job::is_simulated(case, &self.settings)) => Target::Simulated,
            None => Target::OwnServers,
        }
    }

    /// Releases the live deployment, unless it is the one that is wanted and is still whole.
    pub async fn release_other_than(&mut self, wanted: &DeploymentKey, ui: Ui) -> Result<()> {
        match &self.live {
            Some((key, deployment)) if key == wanted && deployment.is_intact().await => Ok(()),
            _ => self.release(ui).await,
        }
    }

    /// The live deployment, or a new one that is not started yet; and whether it has served before.
    pub async fn provide(
        &mut self,
        key: DeploymentKey,
        case: &Case,
        load: &ClientSetup,
        ui: Ui,
    ) -> Result<(&Deployment, bool)> {
        self.stop.unless_stopped(self.verify_locks()).await?;
        // A case in another namespace would otherwise wait for the GPUs of a kept one.
        while let Some(mut kept) = self.kept.pop_if(|_| self.settings.reset) {
            ui.phase(Phase::Reset);
            if let Some(what) = kept.remains() {
                ui.note(&format!("removing {what}"));
            }
            kept.report_to(&ui);
            self.stop.unless_stopped(kept.teardown()).await?;
        }
        let (mut deployment, is_reused) = match self.live.take() {
            Some((_, live)) => live.hand_over(case.serving.stack()),
            None => (self.new_deployment(case, load, &ui)?.for_drill(!case.events.is_empty()), false),
        };
        deployment.report_to(&ui);
        self.stop.set_deployed(self.lane, deployment.remains());
        let (_, deployment) = self.live.insert((key, deployment));
        Ok((deployment, is_reused))
    }

    /// Tears down the live deployment, or keeps it where cleanup is off.
    pub async fn release(&mut self, ui: Ui) -> Result<()> {
        let Some((_, mut deployment)) = self.live.take() else { return Ok(()) };
        if !self.settings.cleanup && !deployment.is_guest() {
            if let Some(what) = deployment.remains() {
                ui.note(&format!("keeping {what}"));
            }
            self.kept.push(deployment);
            return Ok(());
        }
        ui.phase(Phase::Teardown);
        self.verify_locks().await?;
        deployment.report_to(&ui);
        deployment.teardown().await?;
        self.stop.set_deployed(self.lane, None);
        Ok(())
    }

    pub async fn close(&mut self, ui: Ui) -> Result<()> {
        let released = self.release(ui).await;
        if let Some(locks) = self.locks.take().and_then(Arc::into_inner) {
            locks.release().await;
        }
        released
    }

    /// What stays, for people.
    pub fn kept(&self) -> BTreeSet<String> {
        self.kept.iter().filter_map(Deployment::remains).collect()
    }

    async fn verify_locks(&self) -> Result<()> {
        let Some(locks) = &self.locks else { return Ok(()) };
        locks.verify().await
    }

    fn new_deployment(&self, case: &Case, load: &ClientSetup, ui: &Ui) -> Result<Deployment> {
        let settings = &self.settings;
        Ok(match (&case.serving, load.job.simulation) {
            (Serving::Kubernetes(stack), Some(simulation)) if !load.in_pod => {
                let mut topology = job::simulated_topology(stack, &case.workload);
                // Each arm's requests name their own.
                topology.routing.take_if(|_| case.shares_engines);
                Deployment::local(local::simulator(&topology, simulation.speedup)?, settings, ui)
            }
            (Serving::Kubernetes(stack), _) => {
                Deployment::on_cluster(self.cluster.as_ref().context("no cluster")?, stack)
            }
            (Serving::Process(processes), _) => Deployment::local(processes.clone(), settings, ui),
            (Serving::Endpoint(url), _) => {
                let options = LoadOptions { base_url: Some(url.to_string()), ..load.job.options.clone() };
                Deployment::endpoint(&options.server(), settings, ui)
            }
        })
    }
}
