//! The shape of a serving path, as read from its manifest. The simulator starts the same shape.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Topology {
    /// The name that requests must give. `None` where the manifest does not show it.
    pub model: Option<String>,
    pub roles: Vec<Role>,
    /// The router's algorithm, by AIBrix's name. A request's `routing-strategy` header beats it.
    pub routing: Option<String>,
}

/// A group of identical engines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Role {
    pub name: String,
    pub stage: Stage,
    pub replicas: u32,
    pub tensor_parallel: u32,
    /// vLLM's `--max-num-seqs`.
    pub max_batch: Option<u32>,
    pub prefix_caching: bool,
    /// The KV cache's size, where a flag states it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kv_cache_tokens: Option<u64>,
    /// The KV-transfer backend or connector that the manifest names, such as `NixlConnector` or `UCX`.
    pub kv_backend: Option<String>,
    /// Multiplies this role's simulated times.
    pub simulated_slowdown: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Both,
    Prefill,
    Decode,
}

impl Role {
    pub fn new(name: impl Into<String>, stage: Stage, replicas: u32) -> Self {
        Self {
            name: name.into(),
            stage,
            replicas,
            tensor_parallel: 1,
            max_batch: None,
            prefix_caching: true,
            kv_cache_tokens: None,
            kv_backend: None,
            simulated_slowdown: 1.0,
        }
    }
}

impl Topology {
    pub fn replicas(&self, stage: Stage) -> u32 {
        self.roles.iter().filter(|role| role.stage == stage).map(|role| role.replicas).sum()
    }

    pub fn gpus(&self) -> u32 {
        self.roles.iter().map(|role| role.replicas.saturating_mul(role.tensor_parallel)).fold(0, u32::saturating_add)
    }

    pub fn is_disaggregated(&self) -> bool {
        self.replicas(Stage::Prefill) > 0 && self.replicas(Stage::Decode) > 0
    }
}
