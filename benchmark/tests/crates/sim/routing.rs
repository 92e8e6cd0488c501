use brixbench_model::Stage::{self, Both, Decode, Prefill};
use brixbench_sim::Prompt;
use brixbench_sim::router::{Pod, Route, Router};
use rstest::rstest;

fn pods(loads: &[(Stage, usize)]) -> Vec<Pod<'static>> {
    let named = loads.iter().zip(["a", "b", "c", "d"]);
    named.map(|(&(stage, in_flight), name)| Pod { name, stage, in_flight }).collect()
}

/// Each letter stands for a prompt of several blocks.
fn routes(router: &mut Router, strategy: &str, pods: &[Pod], prompts: &str) -> Vec<Route> {
    let prompts = prompts.chars().map(|letter| super::prompt(&format!("{letter} ").repeat(100)));
    prompts.map(|prompt| router.route(strategy.parse().unwrap(), pods, &prompt).unwrap()).collect()
}

#[rstest]
#[case("round-robin", [5, 0, 0], "xxxx", [0, 1, 2, 0])]
#[case("least-request", [2, 1, 3], "xyzx", [1, 1, 1, 1])]
#[case("least-kv-cache", [0, 0, 0], "xxxx", [0, 1, 2, 0])]
#[case("prefix-cache", [0, 0, 0], "xyyx", [0, 1, 1, 0])]
fn picks(#[case] strategy: &str, #[case] loads: [usize; 3], #[case] prompts: &str, #[case] expected: [usize; 4]) {
    let routes = routes(&mut Router::default(), strategy, &pods(&loads.map(|load| (Both, load))), prompts);
    assert_eq!(routes, expected.map(|target| Route { target, prefill: None }));
}

#[test]
fn random_reaches_every_pod() {
    let routes = routes(&mut Router::default(), "random", &pods(&[(Both, 0); 3]), &"x".repeat(300));
    for pod in 0..3 {
        assert!((70..130).contains(&routes.iter().filter(|route| route.target == pod).count()));
    }
}

#[rstest]
#[case(8, 0)]
#[case(9, 1)]
fn a_cached_prefix_yields_to_imbalance(#[case] load: usize, #[case] expected: usize) {
    let mut router = Router::default();
    routes(&mut router, "prefix-cache", &pods(&[(Both, 0); 2]), "x");
    assert_eq!(routes(&mut router, "prefix-cache", &pods(&[(Both, load), (Both, 0)]), "x")[0].target, expected);
}

#[rstest]
#[case("pd", [0, 0])]
#[case("pd+round-robin", [0, 1])]
fn pd_pairs_a_prefill_pod_with_the_idlest_decode_pod(#[case] strategy: &str, #[case] expected: [usize; 2]) {
    let pods = pods(&[(Prefill, 0), (Prefill, 0), (Decode, 4), (Decode, 1)]);
    let routes = routes(&mut Router::default(), strategy, &pods, "xx");
    assert_eq!(routes, expected.map(|prefill| Route { target: 3, prefill: Some(prefill) }));
}

#[rstest]
#[case("pd", &[(Prefill, 0), (Both, 0)], "needs prefill and decode")]
#[case("random", &[], "no pod")]
#[case("prefix-cach", &[(Both, 0)], "did you mean `prefix-cache`")]
fn refuses(#[case] strategy: &str, #[case] loads: &[(Stage, usize)], #[case] expected: &str) {
    let route =
        strategy.parse().and_then(|strategy| Router::default().route(strategy, &pods(loads), &Prompt::default()));
    assert!(route.unwrap_err().to_string().contains(expected));
}
