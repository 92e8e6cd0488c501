//! What work costs. The numbers are of the right order for an 8B model on one large GPU, and are not measurements.
//!
//! `docs/simulator.md` states them for users.

use std::time::Duration;

use brixbench_model::Role;

pub const PREFILL_TOKENS_PER_STEP: u32 = 8192;
pub const DEFAULT_MAX_BATCH: u32 = 256;
pub const KV_TOKENS_PER_GPU: u64 = 400_000;
pub const KV_BYTES_PER_TOKEN: u64 = 128 << 10;

const STEP_S: f64 = 6e-3;
const PREFILL_TOKEN_S: f64 = 40e-6;
const DECODE_SEQUENCE_S: f64 = 40e-6;
const DECODE_CONTEXT_TOKEN_S: f64 = 40e-9;
/// N GPUs are N to this power times as fast as one.
const TENSOR_PARALLEL_EXPONENT: f64 = 0.8;

// The gap between the two links is invented, so that a comparison of backends has something to find.
const TRANSFER_SETUP_S: f64 = 1e-3;
const LINK_BYTES_PER_S: f64 = 40e9;
const UCX_LINK_BYTES_PER_S: f64 = 2e9;

/// The work of one pass over the model.
#[derive(Clone, Copy, Debug, Default)]
pub struct Batch {
    pub prefill_tokens: u32,
    pub decoding_sequences: u32,
    pub decoding_context_tokens: u64,
}

impl Batch {
    fn seconds(self) -> f64 {
        STEP_S
            + PREFILL_TOKEN_S * f64::from(self.prefill_tokens)
            + DECODE_SEQUENCE_S * f64::from(self.decoding_sequences)
            + DECODE_CONTEXT_TOKEN_S * self.decoding_context_tokens as f64
    }

    /// Gives the share of its time that depends on its tokens. The rest is for reading the weights.
    pub fn computing_share(self) -> f64 {
        1.0 - STEP_S / self.seconds()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Costs {
    time_scale: f64,
    parallel_gain: f64,
    link_bytes_per_s: f64,
}

impl Costs {
    pub fn new(role: &Role, speedup: f64) -> Self {
        let backend = role.kv_backend.as_deref().unwrap_or_default().to_lowercase();
        let is_ucx = backend.contains("ucx") && !backend.contains("nixl");
        Self {
            time_scale: role.simulated_slowdown / speedup,
            parallel_gain: f64::from(role.tensor_parallel).powf(TENSOR_PARALLEL_EXPONENT),
            link_bytes_per_s: if is_ucx { UCX_LINK_BYTES_PER_S } else { LINK_BYTES_PER_S },
        }
    }

    pub fn step(&self, batch: Batch) -> Duration {
        Duration::from_secs_f64(batch.seconds() / self.parallel_gain * self.time_scale)
    }

    pub fn transfer(&self, bytes: u64) -> Duration {
        Duration::from_secs_f64((TRANSFER_SETUP_S + bytes as f64 / self.link_bytes_per_s) * self.time_scale)
    }
}
