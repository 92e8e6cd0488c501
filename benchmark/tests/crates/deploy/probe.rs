use brixbench_deploy::Refusal;
use rstest::rstest;

#[rstest]
#[case::dynamo_without_a_worker(404, "", &[], "Starting")]
#[case::loading(503, "Loading model", &[], "Starting")]
#[case::wrong_name(404, "", &["other"], "the workload asks for `m`, and the server lists `other`")]
#[case::listed_and_not_served(404, "", &["m"], "Error")]
#[case::aibrix_without_a_strategy(503, "httproutes.gateway.networking.k8s.io \"m-router\" not found", &[], "ROUTING_ALGORITHM")]
#[case::broken(500, "", &[], "Error")]
#[case::no_key(401, "", &[], "Final")]
fn an_answer_is_waited_out_only_where_the_server_may_be_starting(
    #[case] status: u16,
    #[case] body: &str,
    #[case] listed: &[&str],
    #[case] expected: &str,
) {
    let listed: Vec<_> = listed.iter().map(ToString::to_string).collect();
    let refusal = format!("{:?}", Refusal::of(status.try_into().unwrap(), body, "m", &listed));
    assert!(refusal.contains(expected), "{refusal}");
}
