//! The check of `cargo xtask e2e --gpu`: brixbench against real vLLM on one GPU, with random weights.

use std::ffi::OsString;
use std::process::Command;

use brixbench_deploy::hardware::nvml::Nvml;
use brixbench_model::Telemetry;
use serde_json::{Value, json};

use crate::support::project::Project;
use crate::support::{Expect, isolated};

const SERVE: &str = "vllm serve model --served-model-name m --load-format dummy --host 127.0.0.1 --port {port} \
                     --max-model-len 2048 --gpu-memory-utilization 0.8";
/// Both clients take these flags. Their arrivals are even, so that the two loads are alike.
const CLIENT_FLAGS: &str = "--backend openai --model m --tokenizer model --dataset-name random --random-input-len 512 \
                            --random-output-len 64 --num-prompts 80 --request-rate 8 --burstiness 1000 --ignore-eos \
                            --save-result";
const ATTAINMENT: f64 = 0.95;

struct Check {
    project: Project,
    environment: Vec<(OsString, OsString)>,
    failures: Vec<String>,
}

/// A model of about one billion parameters, whose words are all those of three letters.
fn write_model(project: &Project) {
    let letters = || 'a'..='z';
    let words = letters().flat_map(|a| letters().flat_map(move |b| letters().map(move |c| format!("{a}{b}{c}"))));
    let tokens = ["<unk>".into(), "<eos>".into()].into_iter().chain(words);
    let vocabulary: serde_json::Map<_, _> = tokens.zip((0..).map(Value::from)).collect();
    let config = json!({
        "architectures": ["LlamaForCausalLM"], "model_type": "llama", "torch_dtype": "float16", "hidden_act": "silu",
        "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_attention_heads": 32,
        "num_key_value_heads": 8, "max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "tie_word_embeddings": false,
        "vocab_size": vocabulary.len(), "bos_token_id": 1, "eos_token_id": 1,
    });
    let tokenizer = json!({
        "version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "unk_token": "<unk>", "vocab": vocabulary},
    });
    let class = json!({"tokenizer_class": "PreTrainedTokenizerFast", "unk_token": "<unk>", "eos_token": "<eos>"});
    for (name, content) in [("config", config), ("tokenizer", tokenizer), ("tokenizer_config", class)] {
        project.write(&format!("model/{name}.json"), &content.to_string());
    }
}

fn number(object: &Value, key: &str) -> f64 {
    object[key].as_f64().unwrap_or(f64::NAN)
}

impl Check {
    fn new(mut environment: Vec<(OsString, OsString)>) -> Self {
        let load = json!({
            "model": "m", "backend": "openai", "tokenizer": "model", "duration": 8, "request-rate": 8, "concurrency": 4096,
            "random-prefix-len": 0, "random-input-len": 512, "random-output-len": 64, "goodput": ["ttft:400", "tpot:60"],
        });
        let workload = json!({"kind": "native", "warmupRequests": 8, "vllmArgs": load});
        let project = Project::with(&[("load.yaml", &workload.to_string())]);
        write_model(&project);
        let offline = ["HF_HUB_OFFLINE", "DO_NOT_TRACK", "VLLM_NO_USAGE_STATS"].map(|name| (name, "1"));
        let on_loopback = [("VLLM_HOST_IP", "127.0.0.1"), ("GLOO_SOCKET_IFNAME", "lo"), ("NCCL_SOCKET_IFNAME", "lo")];
        environment.extend(offline.into_iter().chain(on_loopback).map(|(name, value)| (name.into(), value.into())));
        Self { project, environment, failures: Vec::new() }
    }

    fn command(&self, program: &str, words: &str) -> Command {
        let mut command = isolated(Command::new(program), self.project.path());
        command.args(words.split_whitespace()).envs(self.environment.clone());
        command
    }

    fn brixbench(&self, words: &str) -> Command {
        self.command(env!("CARGO_BIN_EXE_brixbench"), words)
    }

    /// Runs a scenario whose cases are alike but for their names.
    fn scenario(&self, names: &[&str], mut case: Value, mut scenario: Value, flags: &str) -> Command {
        case["provider"] = if case["engine"]["url"].is_null() { "process" } else { "endpoint" }.into();
        case["benchmark"] = "load.yaml".into();
        let named = |name: &&str| {
            case["name"] = (*name).into();
            case.clone()
        };
        (scenario["Scenario"], scenario["Tests"]) = ("gpu".into(), names.iter().map(named).collect());
        self.project.write("scenario.yaml", &scenario.to_string());
        self.brixbench(&format!("run --scenario scenario.yaml {flags}"))
    }

    /// A point that fails does not cost the later ones their GPU time.
    fn record(&mut self, holds: bool, point: String) {
        println!("{:6} {point}", if holds { "ok" } else { "FAILED" });
        self.failures.extend((!holds).then_some(point));
    }

    fn gpu_memory_mib(&self) -> f64 {
        let mut command = Nvml::command();
        command.envs(self.environment.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let devices = runtime.block_on(async { Nvml::start(command).await.unwrap().1 });
        devices.iter().filter_map(|device| device.sample.memory_used_mib).sum()
    }

    fn energy_is_the_integral_of_power(&mut self) {
        let (result, hardware) = (self.project.result("engine"), self.project.json("engine/hardware.json"));
        println!("       on {}", result["provenance"]["hardware"]);
        let telemetry: Telemetry = serde_json::from_value(hardware).unwrap();
        let (joules, end_s) =
            (number(&result["metrics"], "total_gpu_energy_j"), number(&result["metrics"], "duration"));
        let steps = telemetry.gpus.iter().flat_map(|gpu| gpu.samples.array_windows());
        let areas = steps.filter_map(|[a, b]| {
            Some((a.power_w? + b.power_w?) / 2.0 * (b.time_s.clamp(0.0, end_s) - a.time_s.clamp(0.0, end_s)))
        });
        let integral: f64 = areas.sum();
        // NVML's power is a mean over the last second, so it lags behind the counter.
        let holds = telemetry.gpus.len() == 1 && (joules / integral - 1.0).abs() < 0.05;
        self.record(holds, format!("the counter gave {joules:.0} J, and the integral of power {integral:.0} J"));
    }

    fn agrees_with_vllms_client(&mut self, url: &str) {
        let load = |(is_ours, seed): (bool, u32)| {
            let flags = format!("{CLIENT_FLAGS} --base-url {url} --seed {seed} --result-filename {seed}.json");
            match is_ours {
                true => self.brixbench(&format!("load {flags}")).exits(0),
                false => self.command("vllm", &format!("bench serve {flags}")).exits(0),
            };
            brixbench_store::files::read_json::<Value>(&self.project.path().join(format!("{seed}.json"))).unwrap()
        };
        let [a, b, c, d] = [(true, 1), (false, 2), (false, 3), (true, 4)].map(load);
        // vLLM's client spends a few milliseconds of its own on each request.
        let tolerances = [
            ("total_output_tokens", 0.0, 0.0),
            ("output_throughput", 0.05, 0.0),
            ("median_tpot_ms", 0.1, 0.0),
            ("median_ttft_ms", 0.2, 5.0),
        ];
        for (key, share, more) in tolerances {
            let [ours, theirs] = [[&a, &d], [&b, &c]].map(|[x, y]| (number(x, key) + number(y, key)) / 2.0);
            let holds = (ours - theirs).abs() <= share * theirs + more;
            self.record(holds, format!("{key} is {ours:.2}, and {theirs:.2} by `vllm bench serve`"));
        }
    }

    fn equal_arms_are_no_regression(&mut self, url: &str) {
        let compare = json!({"Compare": {"baseline": "a", "candidates": "b", "repeat": 2, "maxRepeat": 6}});
        self.scenario(&["a", "b"], json!({"engine": {"url": url}}), compare, "").output().unwrap();
        let verdict = &self.project.json("comparison.json")["comparisons"][0];
        let holds = verdict["outcome"] == "pass" || verdict["outcome"] == "inconclusive";
        self.record(holds, format!("equal arms gave {} after {} pairs", verdict["outcome"], verdict["pairs"]));
    }

    fn capacity_holds(&mut self, url: &str) {
        let search = json!({"minRate": 4, "maxRate": 1024, "attainment": 100.0 * ATTAINMENT, "precision": 15});
        let case = json!({"engine": {"url": url}, "capacity": search, "vllmArgs": {"duration": 4}});
        self.scenario(&["search"], case, json!({}), "").exits(0);
        let rate = number(&self.project.result("search")["metrics"], "capacity_request_rate");
        let case = json!({"engine": {"url": url}, "vllmArgs": {"duration": 60, "request-rate": rate, "seed": 7}});
        self.scenario(&["held"], case, json!({}), "").output().unwrap();
        let met = number(&self.project.result("held")["metrics"], "slo_attainment");
        // Misses come in bursts, so one run may have twice its share of them.
        let holds = 1.0 - met <= 2.0 * (1.0 - ATTAINMENT);
        self.record(holds, format!("at the capacity of {rate} a second, {:.1}% met the SLO over 60 s", 100.0 * met));
    }

    /// Without CUDA graphs, each step of a small model takes several times as long.
    fn slowdown_is_caught(&mut self, baseline: &std::path::Path, case: &Value) {
        let mut case = case.clone();
        case["engine"]["command"] = format!("{SERVE} --enforce-eager").into();
        self.scenario(&["engine"], case, json!({}), "").exits(0);
        let mut compare = self.brixbench("compare --noise 8 --baseline");
        let output = compare.arg(baseline).arg("--candidate").arg(self.project.run_dir()).output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        self.record(output.status.code() == Some(1), format!("`--enforce-eager` is a regression:\n{said}"));
    }

    fn nothing_is_left(&mut self, memory_before_mib: f64) {
        let folder = self.project.path().canonicalize().unwrap();
        let processes = std::fs::read_dir("/proc").unwrap().flatten();
        let left = processes.filter(|it| it.path().join("cwd").read_link().is_ok_and(|cwd| cwd == folder)).count();
        let mib = self.gpu_memory_mib() - memory_before_mib;
        self.record(left == 0 && mib < 64.0, format!("{left} processes and {mib} MiB of GPU memory are left"));
    }

    fn run(mut self) {
        let memory_before_mib = self.gpu_memory_mib();
        let case = json!({"engine": {"command": SERVE}, "vllmArgs": {"duration": 25}});
        self.scenario(&["engine"], case.clone(), json!({}), "--keep").exits(0);
        let (baseline, result) = (self.project.run_dir(), self.project.result("engine"));
        let url = result["gatewayURL"].as_str().unwrap();
        self.energy_is_the_integral_of_power();
        self.agrees_with_vllms_client(url);
        self.equal_arms_are_no_regression(url);
        self.capacity_holds(url);
        self.brixbench("clean --target simulated").exits(0);
        self.slowdown_is_caught(&baseline, &case);
        self.nothing_is_left(memory_before_mib);
        assert!(self.failures.is_empty(), "{:#?}", self.failures);
    }
}

impl Drop for Check {
    fn drop(&mut self) {
        let _ = self.brixbench("clean --target simulated").output();
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU and vLLM; run by cargo xtask e2e --gpu"]
fn on_a_real_gpu() {
    Check::new(Vec::new()).run();
}

mod full {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::nvml::StandIn;
    use crate::sandbox::part;

    /// The engine is the simulator, and NVML a stand-in. vLLM's client is the real one.
    #[test]
    #[ignore = "needs vLLM's client; run by cargo xtask e2e --full"]
    fn the_check_passes_a_rehearsal() {
        let gpu = StandIn::build();
        let script = format!(
            "#!/bin/sh\n[ $1 = serve ] || exec {} \"$@\"\necho $$ >>$NVML_STAND_IN/pids\n\
             case $* in *--enforce-eager*) speed=0.4 ;; *) speed=1 ;; esac\nuntil [ $1 = --port ]; do shift; done\n\
             exec {} sim --port $2 --speedup $speed",
            part("VLLM_CLIENT").display(),
            env!("CARGO_BIN_EXE_brixbench"),
        );
        gpu.0.write("vllm", &script);
        std::fs::set_permissions(gpu.0.path().join("vllm"), PermissionsExt::from_mode(0o755)).unwrap();
        let path = format!("{}:{}", gpu.0.path().display(), std::env::var("PATH").unwrap());
        let environment = gpu.environment().map(|(name, value)| (name.into(), value.into()));
        Check::new(environment.into_iter().chain([("PATH".into(), path.into())]).collect()).run();
    }
}
