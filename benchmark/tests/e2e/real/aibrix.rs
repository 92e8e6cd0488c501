//! AIBrix's controller and gateway plugin, Redis, Envoy Gateway and Envoy.

use rstest::rstest;

use super::{release_aibrix, user};
use crate::providers::User;
use crate::providers::aibrix::{RANDOM, assert_as_found, assert_restored_after_a_kill, gateway, stranger};
use crate::sandbox::kubectl;
use crate::support::{Expect, assert_contains};

/// With this release's control plane in place.
fn user_of(version: &str) -> User {
    let user = user();
    release_aibrix(&user.mirrors);
    let installed = kubectl("get deployments --namespace=aibrix-system --output=wide");
    if !installed.contains(&format!("controller-manager:{version}")) {
        user.run_aibrix(&format!("version: {version}, fullstack: true"), RANDOM).exits(0);
    }
    user
}

#[rstest]
#[ignore = "needs the real images and release files; run by cargo xtask e2e --real DIR"]
fn the_bundled_comparisons_pass(#[values("v0.6.0", "v0.7.0")] version: &str, #[values(true, false)] fullstack: bool) {
    let user = user_of(version);
    let before = gateway();
    let keys = format!("version: {version}\n    fullstack: {fullstack}");
    user.run_bundled("aibrix-batching-comparison", &[("version: v0.6.0", &keys)]).exits(0);
    let disaggregated = user.result("aibrix-v0.6.0-disaggregated");
    assert_eq!(disaggregated.provenance.stack["gateway.image"], format!("aibrix/gateway-plugins:{version}"));
    assert_eq!(user.result("aibrix-v0.6.0-nondisaggregated").provenance.requests_per_pod.len(), 2);

    user.run_bundled("aibrix-routing-comparison", &[("version: v0.6.0", &keys)]).exits(0);
    let [random, prefix_cache] = ["routing-random", "routing-prefix-cache"]
        .map(|case| user.result(case).metrics.named("cached_token_share").unwrap());
    println!("cached share on {version}: random {random:.3}, prefix-cache {prefix_cache:.3}");
    assert!(prefix_cache > random + 0.1, "{prefix_cache} against {random}");
    if fullstack {
        assert_eq!(gateway()["spec"], before["spec"]);
    } else {
        assert_as_found(&before);
    }
}

#[rstest]
#[ignore = "needs the real images and release files; run by cargo xtask e2e --real DIR"]
fn the_gateway_is_restored_after_a_failure_and_after_a_kill(#[values("v0.6.0", "v0.7.0")] version: &str) {
    let (user, keys) = (user_of(version), format!("version: {version}"));
    let before = gateway();
    let changes = "env: {ROUTING_ALGORITHM: prefix-cache, AIBRIX_PREFIX_CACHE_BLOCK_SIZE: null}";
    assert_contains(
        &user.run_aibrix(&format!("{keys}, expect: {{logs: [never logged]}}"), changes).exits(1),
        "never logged",
    );
    assert_as_found(&before);

    assert_restored_after_a_kill(&user, &mut user.run_aibrix(&keys, changes));
}

#[test]
#[ignore = "needs the real images and release files; run by cargo xtask e2e --real DIR"]
fn a_strangers_pod_gets_part_of_the_load_and_makes_the_case_invalid() {
    let user = user_of("v0.7.0");
    let _stranger = stranger();
    let mut run = user.run_aibrix("version: v0.7.0, vllmArgs: {num-prompts: 40}", RANDOM);
    assert_contains(&run.exits(1), "others serve this case's model name: Pod default/stranger");
    let said = run.env("BENCHMARK_SKIP_STORMSERVICE_PREFLIGHT", "true").exits(1);
    assert_contains(&said, "responses came from pod stranger");
}

#[test]
#[ignore = "needs the real images and release files; run by cargo xtask e2e --real DIR"]
fn a_case_without_a_routing_strategy_is_told_so() {
    let said = user_of("v0.7.0").run_aibrix("version: v0.7.0", "").exits(1);
    assert_contains(&said, "AIBrix has no routing strategy and no HTTPRoute");
}

#[rstest]
#[case::timeout("num-prompts: 1, random-output-len: 130", "1 requests failed after 120 s")]
#[case::breaker("num-prompts: 1100, concurrency: 1100, random-output-len: 20", "refused by a full gateway")]
#[ignore = "needs the real images and release files; run by cargo xtask e2e --real DIR"]
fn a_failure_at_a_limit_of_the_gateway_names_it(#[case] load: &str, #[case] limit: &str) {
    let user = user_of("v0.7.0");
    let mut run = user.run_aibrix(&format!("version: v0.7.0, vllmArgs: {{{load}}}"), RANDOM);
    let manifest = std::fs::read_to_string(crate::providers::bundled("deployments/aibrix/replicas.yaml")).unwrap();
    let slow = "[sh, -c, 'exec brixbench-client sim --host 0.0.0.0 --model qwen3-8b --itl-ms 1000']";
    user.write("slow.yaml", &manifest.replace("[vllm, serve, Qwen/Qwen3-8B]", slow));
    user.edit(
        "scenario.yaml",
        &crate::providers::bundled("deployments/aibrix/replicas.yaml").to_string_lossy(),
        "slow.yaml",
    );
    run.exits(1);
    assert_contains(&user.result("case").warnings.join("\n"), limit);
}

#[test]
#[ignore = "needs the real images and release files; run by cargo xtask e2e --real DIR"]
fn a_drill_kills_an_engine_scales_a_role_and_restarts_the_gateway() {
    let (user, load) =
        (user_of("v0.7.0"), "num-prompts: 1000, request-rate: 10, concurrency: false, random-output-len: 600");
    let before = gateway();
    let events = "{at: 8s, kill: engines}, {at: 35s, scale: engines, replicas: 3}, {at: 55s, restart: gateway}";
    let mut run = user.run_aibrix(&format!("version: v0.7.0, vllmArgs: {{{load}}}, events: [{events}]"), RANDOM);
    user.edit("scenario.yaml", "REPLICAS: 1", "REPLICAS: 2");
    run.exits(0);
    let events = user.result("case").metrics.events.unwrap();
    events.iter().for_each(|event| println!("{event} {:?}", event.damage));
    assert_eq!(
        Vec::from_iter(events.iter().map(|it| (it.record.hit.len(), it.record.started.len()))),
        [(1, 1), (0, 1), (1, 1)]
    );
    assert_as_found(&before);
}
