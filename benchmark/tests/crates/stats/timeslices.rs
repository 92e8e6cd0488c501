use brixbench_model::{FailureClass, Record, RequestPhase};
use brixbench_stats::Columns;
use brixbench_stats::timeslices::{Method, Slicing, Timeslices, Window};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rstest::rstest;

use crate::stats::support::{MS, assert_contains, assert_near, failed, request};

fn slicing(seconds: f64, phase: Option<RequestPhase>) -> Slicing {
    let limits = vec!["ttft:300".parse().unwrap(), "tpot:60".parse().unwrap()];
    Slicing { phase, slice_duration_s: seconds, percentiles: vec![99.9], limits, paced: true, ..Slicing::default() }
}

fn slices(records: &[Record], slicing: &Slicing, method: Method) -> Timeslices {
    Timeslices::new(&Columns::from_records(records.to_vec()).unwrap(), slicing, method).unwrap()
}

/// The JSON and the CSV.
fn export(slices: &Timeslices) -> (String, String) {
    let (mut json, mut csv) = (Vec::new(), Vec::new());
    slices.write_json(&mut json).unwrap();
    slices.write_csv(&mut csv).unwrap();
    (String::from_utf8(json).unwrap(), String::from_utf8(csv).unwrap())
}

fn column<T>(slices: &Timeslices, get: fn(&Window) -> T) -> Vec<T> {
    slices.timeslices.iter().map(get).collect()
}

/// Starts in shuffled order, 20 ms apart and so on every slice's edge, with a pause of 2 s after the first 300. Every
/// seventh list is empty, some gaps last seconds, a few requests fail, and the first 50 are warm-up.
fn shuffled(count: u32) -> Vec<Record> {
    let record = |position: u32| {
        let n = position * 173 % count;
        let length = if n.is_multiple_of(7) { 0 } else { n * 13 % 41 };
        let gap = |at: u32| if (n + at * 5).is_multiple_of(1009) { 2500 } else { 10 + (n * 31 + at * at * 7) % 90 };
        let sent = i64::from(n) * 20 + if n < 300 { 0 } else { 2000 };
        let mut record = request(sent, i64::from(50 + n * 37 % 400), &(0..length).map(gap).collect::<Vec<_>>());
        record.scheduled_ns -= i64::from(n % 5) * 30 * MS;
        record.output_tokens += n % 3 * length / 2;
        record.phase = if n < 50 { RequestPhase::Warmup } else { RequestPhase::Measured };
        if n % 29 == 3 { failed(record, FailureClass::Cut) } else { record }
    };
    (0..count).map(record).collect()
}

#[rstest]
#[case("unscoped", None)]
#[case("measured", Some(RequestPhase::Measured))]
fn both_paths_export_the_snapshot(#[case] name: &str, #[case] phase: Option<RequestPhase>) {
    let [mask, indexed] =
        [Method::Mask, Method::Indexed].map(|method| export(&slices(&shuffled(400), &slicing(1.0, phase), method)));
    assert_eq!(mask, indexed);
    insta::assert_snapshot!(name, format!("{}\n{}", indexed.0, indexed.1));
}

#[test]
fn neither_threads_nor_the_order_of_records_change_a_byte() {
    // Enough records for the passes over the whole run to be split.
    let mut records = shuffled(15_000);
    let slicing = slicing(30.0, Some(RequestPhase::Measured));
    let expected = export(&slices(&records, &slicing, Method::Mask));
    for threads in [1, 2, 7] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        assert!(pool.install(|| export(&slices(&records, &slicing, Method::Indexed))) == expected, "{threads} threads");
        records.rotate_left(4321);
    }
}

#[rstest]
fn each_value_is_visited_a_few_times_however_many_slices_there_are(#[values(400, 800, 4000)] count: u32) {
    let visits_per_value = |method| {
        let records = shuffled(count);
        let values: usize = records.iter().map(|record| record.itl_us.len()).sum();
        let columns = Columns::from_records(records).unwrap();
        let slices = Timeslices::new(&columns, &slicing(0.25, None), method).unwrap().timeslices.len();
        (columns.values_visited() as f64 / values as f64, slices as f64)
    };
    // Latencies and arrivals, for each of the slices, the steady state and the whole run.
    let (indexed, _) = visits_per_value(Method::Indexed);
    assert!((1.0..=6.0).contains(&indexed), "{indexed}");
    if count == 400 {
        let (mask, slices) = visits_per_value(Method::Mask);
        assert!(mask >= slices, "the count must show a scan per slice: {mask} for {slices} slices");
    }
}

fn any_record() -> impl Strategy<Value = Record> {
    let gap = prop_oneof![20 => 0..3000u32, 10 => Just(1000), 1 => 0..200_000u32];
    let gaps = prop_oneof![3 => Just(Vec::new()), 5 => prop::collection::vec(gap.clone(), 1..8), 2 => prop::collection::vec(gap, 100..400)];
    let times = (-5..40i64, 0..4i64, -900..900i64, 0..2i64);
    (times, gaps, 0..900u32, 0..10u8).prop_map(|((start, ttft, rounding_ns, tail), itl_us, output_tokens, kind)| {
        let record = request(start * 25, ttft * 25, &[]);
        let decode_ns =
            itl_us.iter().map(|&gap| i64::from(gap) * 1000).sum::<i64>() + rounding_ns * i64::from(kind % 2);
        let last = record.end_ns + decode_ns.max(0);
        let phase = if start < 0 { RequestPhase::Warmup } else { RequestPhase::Measured };
        let record =
            Record { last_token_ns: Some(last), end_ns: last + tail * 25 * MS, itl_us, output_tokens, phase, ..record };
        if kind == 0 { failed(record, FailureClass::Server) } else { record }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn both_paths_agree_and_the_slices_add_up(
        records in prop::collection::vec(any_record(), 0..60),
        seconds in prop::sample::select(vec![0.025, 0.1, 0.333, 1.0, 1e12]),
        phase in prop::option::of(Just(RequestPhase::Measured)),
    ) {
        let indexed = slices(&records, &slicing(seconds, phase), Method::Indexed);
        prop_assert_eq!(export(&indexed), export(&slices(&records, &slicing(seconds, phase), Method::Mask)));

        let in_scope = || records.iter().filter(|record| phase.is_none_or(|phase| record.phase == phase));
        let successes = || in_scope().filter(|record| record.failure.is_none());
        let total = |get| column(&indexed, get).iter().sum::<usize>();
        prop_assert_eq!(total(|slice| slice.request_count), in_scope().count());
        prop_assert_eq!(total(|slice| slice.completed_count), successes().count());
        prop_assert_eq!(total(|slice| slice.metrics.itl_ms.count), successes().map(|record| record.itl_us.len()).sum::<usize>());
        prop_assert_eq!(total(|slice| slice.output_tokens as usize), successes().map(|record| record.output_tokens as usize).sum::<usize>());
    }
}

#[test]
fn latencies_go_by_start_and_tokens_by_arrival() {
    let records = [request(500, 400, &[600, 1000, 100]), request(1500, 100, &[]), request(4500, 200, &[50])];
    let slices = slices(&records, &slicing(1.0, None), Method::Indexed);
    assert_eq!(column(&slices, |slice| slice.request_count), [1, 1, 0, 0, 1]);
    assert_eq!(column(&slices, |slice| slice.metrics.itl_ms.count), [3, 0, 0, 0, 1]);
    assert_eq!(column(&slices, |slice| slice.metrics.ttft_ms.avg), [Some(400.0), Some(100.0), None, None, Some(200.0)]);
    assert_eq!(column(&slices, |slice| slice.output_tokens), [1, 2, 2, 0, 2]);
    assert_eq!(column(&slices, |slice| slice.output_throughput), [1.0, 2.0, 2.0, 0.0, 8.0]);
    assert_eq!(column(&slices, |slice| slice.avg_concurrency), [1.0, 1.1, 0.1, 0.0, 1.0]);
    assert_eq!(column(&slices, |slice| slice.max_concurrency), [1, 2, 1, 0, 1]);
    assert_eq!(column(&slices, |slice| slice.goodput), [0.0, 1.0, 0.0, 0.0, 4.0].map(Some));
    assert_eq!(column(&slices, |slice| slice.is_complete), [true, true, true, true, false]);
    assert_eq!(slices.timeslices[4].end_s, 4.25);
}

#[test]
fn the_steady_state_leaves_out_ramp_and_drain() {
    // Ten requests a second of two seconds each, with 20 tokens.
    let records: Vec<_> = (0..50).map(|n| request(n * 100, 100, &[100; 19])).collect();
    let Timeslices { overall, steady_state, .. } = slices(&records, &slicing(1.0, None), Method::Indexed);
    let steady = steady_state.unwrap();
    assert_eq!((steady.start_s, steady.end_s, steady.avg_concurrency), (2.0, 4.9, 20.0));
    assert_near(Some(steady.output_throughput), 200.0, 1e-9);
    assert_near(Some(overall.output_throughput), 1000.0 / 6.9, 1e-9);
    assert_eq!(slices(&records[..10], &slicing(1.0, None), Method::Indexed).steady_state, None);
}

#[rstest]
fn a_gap_of_an_hour_does_not_wrap(
    #[values(Method::Mask, Method::Indexed)] method: Method,
    #[values(1, 100_000)] short: usize,
) {
    let gaps = [vec![1; short], vec![3_600_000; 2]].concat();
    let itl = slices(&[request(0, 1, &gaps)], &slicing(3600.0, None), method).overall.metrics.itl_ms;
    assert_eq!((itl.min, itl.max, itl.sum), (Some(1.0), Some(3_600_000.0), Some(7_200_000.0 + short as f64)));
    let share = 2.0 / (2.0 + short as f64);
    assert_near(itl.std, 3_599_999.0 * (share * (1.0 - share)).sqrt(), 1e-6);
}

#[rstest]
#[case(0.0, "over 0")]
#[case(-1.0, "over 0")]
#[case(f64::NAN, "over 0")]
#[case(1e-6, "into 10000000 slices, and the limit is 500000; use 0.001 s or more")]
#[case(1e-300, "the limit is 500000")]
fn a_senseless_slice_duration_is_refused(#[case] seconds: f64, #[case] message: &str) {
    let columns = Columns::from_records([request(0, 10_000, &[])]).unwrap();
    assert_contains(
        &Timeslices::new(&columns, &slicing(seconds, None), Method::Indexed).unwrap_err().to_string(),
        message,
    );
}

#[test]
fn the_json_reads_back() {
    let slices = slices(&shuffled(400), &slicing(1.0, None), Method::Indexed);
    assert_eq!(serde_json::from_str::<Timeslices>(&export(&slices).0).unwrap(), slices);
}
