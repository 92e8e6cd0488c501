use brixbench_model::Direction::{self, HigherIsBetter, LowerIsBetter};
use brixbench_model::{Latency, Metric, Statistic, direction_by_words};
use rstest::rstest;

#[rstest]
#[case("median_tpot_ms", Some(LowerIsBetter))]
#[case("p99.9_e2el_from_schedule_ms", Some(LowerIsBetter))]
#[case("output_throughput", Some(HigherIsBetter))]
#[case("total_input_tokens", None)]
fn known_metrics_have_their_direction(#[case] name: &str, #[case] direction: Option<Direction>) {
    assert_eq!(name.parse::<Metric>().unwrap().row().direction, direction);
}

#[test]
fn a_latency_key_gives_its_parts() {
    assert_eq!(Metric::named("p99.9_itl_ms"), Some(Metric::Latency(Statistic::Percentile(99.9), Latency::Itl)));
}

#[rstest]
#[case("p95_ttft", "did you mean `p95_ttft_ms`")]
#[case("p99.0_ttft_ms", "did you mean `p99_ttft_ms`")]
#[case("p101_ttft_ms", "unknown metric")]
#[case("output_troughput", "did you mean `output_throughput`")]
#[case("TTFT", "such as `median_ttft_ms`")]
fn an_unknown_metric_gets_a_suggestion(#[case] name: &str, #[case] expected: &str) {
    let error = name.parse::<Metric>().unwrap_err().to_string();
    assert!(error.contains(expected), "{error}");
}

#[rstest]
#[case("SERVER_MEDIAN_TTFT", Some(LowerIsBetter))]
#[case("DISAGG_SERVER_E2EL", Some(LowerIsBetter))]
#[case("THROUGHPUT_TOKENS_PER_SEC", Some(HigherIsBetter))]
#[case("TOKENS_PER_SEC", Some(HigherIsBetter))]
#[case("SEQ_THROUGHPUT", Some(HigherIsBetter))]
#[case("TITLE_SCORE", None)]
#[case("THROUGHPUT_AT_TTFT", None)]
fn other_tools_metrics_are_read_by_their_words(#[case] name: &str, #[case] direction: Option<Direction>) {
    assert_eq!(direction_by_words(name), direction);
}
