use brixbench_model::Page;
use rstest::rstest;

#[test]
fn series_are_summed_within_an_engine_and_the_rest_is_skipped() {
    let page = Page::parse(
        "# HELP hits_total {not a sample} 9\n\
         hits_total{engine=\"0\",reason=\"a}\"} 1\n\
         hits_total{reason=\"b\",engine=\"0\"} 2e1 1700000000\n\
         hits_total{engine=\"1\"} NaN\n\
         plain 3\n\
         [{\"iter\": 1} 2\n\
         <html>not metrics</html>",
    );
    assert_eq!(format!("{:?}", page.engines), r#"{"": {"plain": 3.0}, "0": {"hits": 21.0}}"#);
}

#[rstest]
#[case::sglangs_ranks_repeat_one_engine(
    r#"sglang:token_usage{tp_rank="0",pp_rank="0"} 0.6
       sglang:token_usage{tp_rank="1",pp_rank="0"} 0.6
       sglang:token_usage{tp_rank="0",pp_rank="1"} 0.6
       sglang:token_usage{tp_rank="1",pp_rank="1"} 0.6"#,
    &[("", None, Some(0.6))]
)]
#[case::its_data_parallel_ranks_are_engines(
    r#"sglang:token_usage{dp_rank="0",tp_rank="0"} 0.6
       sglang:token_usage{dp_rank="1",tp_rank="2"} 0.2"#,
    &[("0", None, Some(0.6)), ("1", None, Some(0.2))]
)]
#[case::its_empty_priority_is_the_total(
    r#"sglang:num_running_reqs{priority=""} 5
       sglang:num_running_reqs{priority="1"} 2
       sglang:num_running_reqs{priority="2"} 3"#,
    &[("", Some(5.0), None)]
)]
#[case::tensorrt_llm("trtllm_num_requests_running 4\ntrtllm_kv_cache_utilization 0.5", &[("", Some(4.0), Some(0.5))])]
#[case::a_router_is_no_engine("vllm_router_active_workers 2", &[])]
fn each_engine_is_sampled_once(#[case] text: &str, #[case] expected: &[(&str, Option<f64>, Option<f64>)]) {
    let page = Page::parse(text);
    let samples = page.engine_samples().into_iter().map(|(name, sample)| (name, sample.running, sample.kv_cache_usage));
    assert_eq!(samples.collect::<Vec<_>>(), expected);
}

#[test]
fn of_a_dynamo_workers_endpoints_only_one_serves_requests() {
    let page = Page::parse(
        "dynamo_component_requests_total{dynamo_component=\"backend\",dynamo_endpoint=\"generate\"} 156\n\
         dynamo_component_requests_total{dynamo_component=\"backend\",dynamo_endpoint=\"worker_kv_query\"} 1",
    );
    assert_eq!(page.requests(), Some(156.0));
}

#[rstest]
#[case("a_total 5", "a_total 4", Some("a_total fell from 5 to 4"))]
#[case("# TYPE h histogram\nh_count 5", "# TYPE h histogram\nh_count 4", Some("h_count fell from 5 to 4"))]
#[case("process_start_time_seconds 1", "process_start_time_seconds 2", Some("process_start_time_seconds changed"))]
#[case::a_gauge("# TYPE blocks_total gauge\nblocks_total 5", "# TYPE blocks_total gauge\nblocks_total 4", None)]
#[case::llama_cpps_average("# TYPE busy counter\nbusy 2.5", "# TYPE busy counter\nbusy 2.4", None)]
#[case::a_series_that_ended("a_total{lora=\"x\"} 5\na_total{lora=\"y\"} 1", "a_total{lora=\"y\"} 1", None)]
fn two_pages_of_different_processes_are_told(#[case] first: &str, #[case] then: &str, #[case] sign: Option<&str>) {
    assert_eq!(Page::parse(then).contradiction(&Page::parse(first)).as_deref(), sign);
}
