//! The names of a case's runs, of what served them, and of their phases.

use derive_more::Display;
use serde::{Deserialize, Serialize};

pub const REPEAT: &str = ".repeat-";
const LOAD: &str = "-load-";
pub const STEP: &str = ".step-";
pub const TRIAL: &str = ".trial-";

/// One run of a case. Its `Display` is the result's `testcase`, and names its folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(from = "String", into = "String")]
#[display("{case}{kind}")]
pub struct RunKey {
    pub case: String,
    pub kind: RunKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display)]
pub enum RunKind {
    #[default]
    #[display("")]
    First,
    /// Counts from 2.
    #[display("{REPEAT}{_0}")]
    Repeat(u32),
    /// A further load within one pair of a comparison. The repeat counts from 1, and the load from 2.
    #[display("{REPEAT}{repeat}{LOAD}{load}")]
    FurtherLoad { repeat: u32, load: u32 },
    /// Of a capacity search; counts from 1.
    #[display("{STEP}{_0}")]
    Step(u32),
    /// Of the search of a study; counts from 1 over all its points.
    #[display("{TRIAL}{_0}")]
    Trial(u32),
}

impl RunKey {
    /// The case's `number`th run, from 1.
    pub fn nth(case: &str, number: u32) -> Self {
        Self { case: case.into(), kind: if number == 1 { RunKind::First } else { RunKind::Repeat(number) } }
    }

    /// One of the loads of the case's `repeat`th run. Both count from 1.
    pub fn of_load(case: &str, repeat: u32, load: u32) -> Self {
        match load {
            1 => Self::nth(case, repeat),
            _ => Self { case: case.into(), kind: RunKind::FurtherLoad { repeat, load } },
        }
    }

    /// The number of its repeat or its step, from 1.
    pub fn number(&self) -> u32 {
        match self.kind {
            RunKind::First => 1,
            RunKind::Repeat(number)
            | RunKind::Step(number)
            | RunKind::Trial(number)
            | RunKind::FurtherLoad { repeat: number, .. } => number,
        }
    }

    /// Its number among the loads of its repeat, from 1.
    pub fn load(&self) -> u32 {
        if let RunKind::FurtherLoad { load, .. } = self.kind { load } else { 1 }
    }

    /// Each run draws its own arrivals and lengths, so that bounds cover the workload's luck too. The arms of a
    /// comparison draw the same. So do the trials of a study, and its confirmation draws others.
    pub fn seed_offset(&self) -> u64 {
        if self.is_trial() {
            return 999;
        }
        u64::from(self.number() - 1) + 1000 * u64::from(self.load() - 1)
    }

    pub fn is_repeat(&self) -> bool {
        matches!(self.kind, RunKind::Repeat(_) | RunKind::FurtherLoad { .. })
    }

    pub fn is_step(&self) -> bool {
        matches!(self.kind, RunKind::Step(_))
    }

    pub fn is_trial(&self) -> bool {
        matches!(self.kind, RunKind::Trial(_))
    }

    /// The run that it repeats, or else itself.
    pub fn original(&self) -> Self {
        if self.is_repeat() { Self::nth(&self.case, 1) } else { self.clone() }
    }
}

/// No case's own name holds these infixes, since a scenario refuses them.
impl<S: AsRef<str>> From<S> for RunKey {
    fn from(name: S) -> Self {
        let name = name.as_ref();
        let repeat = || {
            let (case, numbers) = name.rsplit_once(REPEAT)?;
            let (repeat, load) = numbers.split_once(LOAD).unwrap_or((numbers, "1"));
            Some(Self::of_load(case, repeat.parse().ok()?, load.parse().ok()?))
        };
        let numbered = |infix: &str, kind: fn(u32) -> RunKind| {
            let (case, number) = name.rsplit_once(infix)?;
            Some(Self { case: case.into(), kind: kind(number.parse().ok()?) })
        };
        let further = repeat().or_else(|| numbered(STEP, RunKind::Step)).or_else(|| numbered(TRIAL, RunKind::Trial));
        let further = further.filter(|key| key.to_string() == name);
        further.unwrap_or_else(|| Self::nth(name, 1))
    }
}

impl From<RunKey> for String {
    fn from(key: RunKey) -> Self {
        key.to_string()
    }
}

/// What served a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    /// The Go brixbench does not say.
    #[default]
    #[display("")]
    Unknown,
    #[display("SIMULATED")]
    Simulated,
    #[display("the servers that the cases name")]
    OwnServers,
    /// `place` is the context and its server.
    #[display("{place}{}", version.as_ref().map(|it| format!(" (Kubernetes {it})")).unwrap_or_default())]
    Cluster { place: String, version: Option<String> },
}

impl Target {
    /// A cluster stays the same through an upgrade.
    pub fn is_same_place(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Cluster { place, .. }, Self::Cluster { place: other, .. }) => place == other,
            _ => self == other,
        }
    }
}

/// A part of a case's life, in the order in which they can begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Phase {
    Source,
    #[serde(rename = "gateway image")]
    #[display("gateway image")]
    GatewayImage,
    Reset,
    Deploy,
    #[serde(rename = "control plane")]
    #[display("control plane")]
    ControlPlane,
    Ready,
    Client,
    Load,
    Analyze,
    Collect,
    Teardown,
    #[serde(rename = "namespace deletion")]
    #[display("namespace deletion")]
    NamespaceDeletion,
    Push,
}
