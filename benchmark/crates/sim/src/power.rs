//! A power model for the simulated GPUs, and its page in dcgm-exporter's format. The numbers are not measurements.
//!
//! `docs/simulator.md` states them for users.

use std::fmt::Write;
use std::time::Duration;

use crate::costs::KV_BYTES_PER_TOKEN;
use crate::engine::Engine;

const IDLE_W: f64 = 100.0;
/// A step draws this much while it reads the weights, and the limit while it computes tokens.
const READING_W: f64 = 400.0;
const LIMIT_W: f64 = 700.0;
const IDLE_MHZ: f64 = 345.0;
const BUSY_MHZ: f64 = 1980.0;
const WEIGHTS_MIB: f64 = 16_000.0;

/// The energy counter of each of one engine's GPUs.
#[derive(Clone, Copy, Default)]
pub struct Meter {
    /// The power has been the same since this time, when the counter had this value.
    since: Duration,
    joules: f64,
    /// The share of the current step that computes tokens. An idle engine has none.
    computing_share: Option<f64>,
}

impl Meter {
    pub fn switch(&mut self, now: Duration, computing_share: Option<f64>) {
        *self = Self { since: now, joules: self.joules_at(now), computing_share };
    }

    fn watts(self) -> f64 {
        self.computing_share.map_or(IDLE_W, |share| READING_W + share * (LIMIT_W - READING_W))
    }

    fn joules_at(self, now: Duration) -> f64 {
        self.joules + self.watts() * now.saturating_sub(self.since).as_secs_f64()
    }
}

/// The cluster must have been advanced to `now`.
pub fn render(engines: &[Engine], now: Duration) -> String {
    let mut page = String::from("# Simulated by brixbench.\n");
    let mut family = |field: &str, kind: &str, value: &dyn Fn(&Engine) -> f64| {
        let _ = writeln!(page, "# TYPE DCGM_FI_DEV_{field} {kind}");
        for (engine, gpu) in engines.iter().flat_map(|engine| (0..engine.gpus).map(move |gpu| (engine, gpu))) {
            let labels = format!(r#"UUID="simulated-{0}-{gpu}",modelName="Simulated GPU",pod="{0}""#, engine.name);
            let _ = writeln!(page, "DCGM_FI_DEV_{field}{{{labels}}} {}", value(engine));
        }
    };
    let memory_mib = |engine: &Engine| {
        let cache_bytes = engine.kv_cache_usage() * engine.kv_capacity_tokens as f64 * KV_BYTES_PER_TOKEN as f64;
        ((WEIGHTS_MIB + cache_bytes / f64::from(1 << 20)) / f64::from(engine.gpus)).round()
    };
    family("TOTAL_ENERGY_CONSUMPTION", "counter", &|engine| (1e3 * engine.meter.joules_at(now)).round());
    family("POWER_USAGE", "gauge", &|engine| engine.meter.watts().round());
    family("SM_CLOCK", "gauge", &|engine| if engine.busy_until.is_some() { BUSY_MHZ } else { IDLE_MHZ });
    family("FB_USED", "gauge", &memory_mib);
    page
}
