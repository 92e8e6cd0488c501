//! The GPUs of local processes, read from a stand-in for NVIDIA's library.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use brixbench_deploy::hardware::nvml::Nvml;
use brixbench_model::GpuSample;
use brixbench_stats::assess::Consumption;
use rstest::rstest;
use serde_json::{Value, json};

use crate::h200;
use crate::support::project::{Project, Running};
use crate::support::{Expect, assert_contains, isolated};

const BRIXBENCH: &str = env!("CARGO_BIN_EXE_brixbench");

/// A folder with the library, and with the files from which it takes its readings.
pub struct StandIn(pub Project);

impl StandIn {
    pub fn build() -> Self {
        let project = Project::with(&[("nvml.c", include_str!("nvml_stand_in.c"))]);
        let words = ["-shared", "-fPIC", "nvml.c", "-o", "libnvidia-ml.so.1"];
        Command::new("cc").args(words).current_dir(project.path()).exits(0);
        Self(project)
    }

    pub fn environment(&self) -> [(&str, &OsStr); 2] {
        ["LD_LIBRARY_PATH", "NVML_STAND_IN"].map(|name| (name, self.0.path().as_os_str()))
    }

    /// Writes a scenario with a case for each name and shell command. The command runs before its server starts.
    fn scenario(&self, cases: &[(&str, &str, u32)], mut scenario: Value) {
        let case = |(name, first, itl_ms): &(&str, &str, u32)| {
            // The process on the GPU is not the one that the harness started, as with vLLM.
            let script = format!("{first}; {BRIXBENCH} sim --port {{port}} --itl-ms {itl_ms} & echo $! >>pids; wait");
            json!({"name": name, "provider": "process", "engine": {"command": ["sh", "-c", script]}, "benchmark": "load.yaml"})
        };
        (scenario["Scenario"], scenario["Tests"]) = ("local".into(), cases.iter().map(case).collect());
        self.0.write("scenario.yaml", &scenario.to_string());
        let load = json!({"model": "m", "num-prompts": 30, "request-rate": 10, "random-input-len": 50, "random-output-len": 10});
        self.0.write("load.yaml", &json!({"kind": "native", "vllmArgs": load}).to_string());
    }

    fn run(&self, binary: &Path) -> Command {
        let mut command = isolated(Command::new(binary), self.0.path());
        command.args(["run", "--scenario", "scenario.yaml"]).envs(self.environment());
        command
    }
}

pub fn check_that_it_reads_the_gpu(binary: &Path) {
    let gpu = StandIn::build();
    gpu.scenario(&[("one", "true", 1)], json!({"Price": {"gpuHour": {"Stand-in": 2}}}));
    gpu.run(binary).exits(0);
    let result = gpu.0.result("one");
    let mut hardware = result["provenance"]["hardware"].clone();
    hardware.as_object_mut().unwrap().remove("cpuModels");
    assert_eq!(
        hardware,
        json!({"gpus": 1, "gpuModels": ["Stand-in GPU"], "drivers": ["580.65"], "powerLimitsW": [700]})
    );
    let number = |key: &str| result["metrics"][key].as_f64().unwrap_or_else(|| panic!("no {key} in {result:#}"));
    assert!((number("joules_per_output_token") * 300.0 / number("duration") / 500.0 - 1.0).abs() < 0.03, "{result:#}");
    assert!(number("cost_per_million_tokens") > 0.0 && number("cpu_steal_share") >= 0.0);
    assert_eq!(gpu.0.json("one/hardware.json")["gpus"][0]["id"], "GPU-2");
}

#[test]
#[ignore = "needs python3; run by cargo xtask e2e"]
fn a_local_server_has_the_energy_and_the_cost_of_the_gpu_that_it_uses() {
    check_that_it_reads_the_gpu(Path::new(BRIXBENCH));
}

#[tokio::test]
#[ignore = "needs python3; run by cargo xtask e2e"]
async fn the_h200s_trace_gives_each_loads_energy_within_3_percent() {
    let (gpu, mut command) = (StandIn::build(), Nvml::command());
    command.envs(gpu.environment());
    let (mut nvml, _) = Nvml::start(command).await.unwrap();
    let mut trace = Vec::new();
    for h200::Reading { time_s, energy_mj, power_mw, clocks_event_reasons: bits } in h200::readings() {
        for (name, value) in [("energy_mj", energy_mj), ("power_mw", power_mw), ("clocks_event_reasons", bits as f64)] {
            std::fs::write(gpu.0.path().join(name), value.to_string()).unwrap();
        }
        let sample = nvml.read(&["GPU-2"]).await.unwrap()[0].sample;
        assert_eq!(
            (sample.power_w, sample.clock_events, sample.temperature_c),
            (Some(power_mw / 1e3), Some(bits), None)
        );
        trace.push(GpuSample { time_s, ..sample });
    }
    for load in h200::loads() {
        let error = Consumption::of(&load.part_of(&trace), load.duration_s).unwrap().joules / load.energy_j - 1.0;
        println!("{:+.2}% in {}", 100.0 * error, load.run);
        assert!(error.abs() < 0.03, "{load:?}");
    }
}

#[rstest]
#[case::heat("echo 64 >clocks_event_reasons", "could have another cause: in b, a GPU was thermally")]
#[case::a_lower_limit("echo 400000 >limit_mw", "hardware.power-limit")]
#[ignore = "needs python3; run by cargo xtask e2e"]
fn a_slower_candidate_on_a_slower_gpu_is_no_regression(#[case] change: &str, #[case] reason: &str) {
    let gpu = StandIn::build();
    let compare = json!({"Compare": {"baseline": "a", "candidates": "b", "metrics": "median_tpot_ms", "repeat": 1}});
    gpu.scenario(&[("a", "true", 2), ("b", change, 20)], compare);
    gpu.run(Path::new(BRIXBENCH)).exits(2);
    assert_contains(&gpu.0.read("comparison.json"), "\"invalid\"");
    assert_contains(&gpu.0.read("comparison.json"), reason);
}

#[test]
#[ignore = "needs python3; run by cargo xtask e2e"]
fn an_xid_error_and_another_process_during_the_load_are_findings() {
    let gpu = StandIn::build();
    gpu.scenario(&[("one", "true", 1)], json!({}));
    gpu.0.edit("load.yaml", ":30", ":80");
    let mut run = Running::start(&mut gpu.run(Path::new(BRIXBENCH)));
    run.until_recorded(&gpu.0, "one/records.arrow");
    gpu.0.write("xid", "79");
    gpu.0.edit("pids", "\n", &format!("\n{}\n", std::process::id()));
    let said = run.exits(Some(0));
    for finding in ["XID error 79", "another process or pod was on a GPU", "no energy metrics"] {
        assert_contains(&said, finding);
    }
}
