//! One name with several addresses, as a headless Service has, in a network of its own.

use std::process::Command;

use serde_json::Value;

use crate::support::project::Project;
use crate::support::{assert_contains, isolated};

/// The first address swallows every packet, as a lost node does.
const SCRIPT: &str = r#"
ip link set lo up
ip link add void type veth peer name other && ip address add 10.9.0.1/24 dev void
ip link set void up && ip link set other up && ip neighbour add 10.9.0.2 lladdr 02:00:00:00:00:01 dev void
mount --bind hosts /etc/hosts
for host in 21 22; do
  "$0" sim --host 127.0.0.$host --port 8000 --model m --ttft-ms 1 --itl-ms 1 >$host.log &
  trap "kill $! ${first:-}" EXIT
  first=$!
  until [ -s $host.log ]; do sleep 0.05; done
done
"$0" load --base-url http://pods.test:8000 --model m --tokenizer builtin --num-prompts 12 --max-concurrency 1 \
  --input-len 8 --output-len 2 --result-filename r.json 2>said || true
python3 -c "
import urllib.request
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
for host in 21, 22: print(direct.open(f'http://127.0.0.{host}:8000/metrics').read().decode())"
"#;

#[test]
#[ignore = "needs root for namespaces; run by cargo xtask e2e"]
fn requests_take_the_live_addresses_in_turn_and_none_waits_for_a_dead_one() {
    let project = Project::with(&[("hosts", "10.9.0.2 pods.test\n127.0.0.21 pods.test\n127.0.0.22 pods.test\n")]);
    let mut command = isolated(Command::new("unshare"), project.path());
    command.args(["--net", "--mount", "sh", "-ec", SCRIPT, env!("CARGO_BIN_EXE_brixbench")]).env("RESOLV_MULTI", "on");
    let pages = crate::support::Expect::exits(&mut command, 0);
    let served = pages.lines().filter(|line| line.starts_with("vllm:request_success_total"));
    assert_eq!(Vec::from_iter(served.filter_map(|line| line.rsplit(' ').next())), ["6", "6"], "{pages}");
    let read = |name: &str| std::fs::read_to_string(project.path().join(name)).unwrap();
    assert_contains(&read("said"), "10.9.0.2:8000 did not answer");
    assert_eq!(serde_json::from_str::<Value>(&read("r.json")).unwrap()["connections"], 2);
}
