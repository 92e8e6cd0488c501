//! Energy and findings, from the readings of GPUs.

use brixbench_model::{Evidence, GpuSample, GpuSeries, GpuTrouble, Metrics, NoEnergy, Telemetry, Warning};
use brixbench_stats::assess::{ClientResults, Consumption, assess};
use rstest::rstest;
use serde_json::json;

use super::support::{analyze, assert_near, request};
use crate::h200;

/// Readings four times a second, from before a load of 100 s to after it.
fn readings(sample: impl Fn(f64) -> GpuSample) -> Vec<GpuSample> {
    (-3..404).map(|tick| f64::from(tick) / 4.0 + 0.1).map(|time_s| GpuSample { time_s, ..sample(time_s) }).collect()
}

fn counter(joules: impl Fn(f64) -> f64) -> Vec<GpuSample> {
    readings(|time_s| GpuSample { energy_j: Some(1e6 + joules(time_s)), ..GpuSample::default() })
}

/// The time of an exporter's latest refresh.
fn refreshed(time_s: f64, first_s: f64, period_s: f64) -> f64 {
    first_s + ((time_s - first_s) / period_s).floor() * period_s
}

/// One request of 100 tokens in and 10 out begins in each second of the first half, and four in each of the second.
fn assessed(gpus: Vec<Vec<GpuSample>>, expected_gpus: u32) -> Metrics {
    let starts = (0..50_000).step_by(1000).chain((50_000..100_000).step_by(250));
    let records: Vec<_> = starts.map(|sent| request(sent, 160, &[10; 9])).collect();
    let gpus = gpus.into_iter().map(|samples| GpuSeries { samples, ..GpuSeries::default() }).collect();
    let hardware = Some(Telemetry { gpus, ..Telemetry::default() });
    let evidence = Evidence { hardware, gpus: expected_gpus, ..Evidence::default() };
    assess(&ClientResults::Records(analyze(json!({}), &records).into()), &evidence).metrics
}

/// It draws 10 J for each output token of that load.
fn proportional(time_s: f64) -> f64 {
    100.0 * time_s + 300.0 * (time_s - 50.0).max(0.0)
}

#[test]
fn the_h200s_trace_gives_the_energy_of_each_of_its_loads_and_its_power_cap_is_no_finding() {
    let sample = |it: h200::Reading| GpuSample {
        time_s: it.time_s,
        energy_j: Some(it.energy_mj / 1e3),
        power_w: Some(it.power_mw / 1e3),
        clock_events: Some(it.clocks_event_reasons),
        ..GpuSample::default()
    };
    let trace: Vec<_> = h200::readings().into_iter().map(sample).collect();
    for load in h200::loads() {
        let used = Consumption::of(&load.part_of(&trace), load.duration_s).unwrap();
        assert!((used.joules / load.energy_j - 1.0).abs() < 0.03, "{used:?} in {load:?}");
    }

    let pairs = h200::Load { duration_s: 100.0, ..h200::loads().remove(0) }.part_of(&trace);
    assert!(pairs.iter().filter(|it| it.clock_events == Some(0x4)).count() > pairs.len() / 2);
    let metrics = assessed(vec![pairs], 1);
    assert_eq!((metrics.named("gpu_throttled_share"), &metrics.findings().warnings[..]), (Some(0.0), &[][..]));
}

#[rstest]
#[case::total("total_gpu_energy_j", 35_000.0)]
#[case::of_one_gpu("avg_power_w", 175.0)]
#[case::of_all_gpus("avg_total_gpu_power_w", 350.0)]
#[case::output("joules_per_output_token", 14.0)]
#[case::all_tokens("joules_per_total_token", 14.0 / 11.0)]
#[case::coverage("energy_coverage", 1.0)]
fn live_counters_cover_the_whole_load(#[case] metric: &str, #[case] value: f64) {
    let gpus = vec![counter(proportional), counter(|time_s| 100.0 * time_s)];
    assert_near(assessed(gpus, 2).named(metric), value, value * 1e-6);
}

#[rstest]
fn a_coarse_counter_is_divided_by_the_tokens_of_its_own_span(#[values(5.0, 17.0, 29.0)] first_s: f64) {
    let metrics = assessed(vec![counter(|time_s| proportional(refreshed(time_s, first_s, 30.0)))], 1);
    assert_near(metrics.named("joules_per_output_token"), 10.0, 0.1);
    assert_near(metrics.named("energy_coverage"), if first_s < 10.0 { 0.9 } else { 0.6 }, 0.01);
}

#[rstest]
#[case::never_moves(|_| 0.0, 1, NoEnergy::TooCoarse)]
#[case::moves_once(|time_s| 100.0 * refreshed(time_s, 40.0, 90.0), 1, NoEnergy::TooCoarse)]
#[case::stops(|time_s: f64| 100.0 * time_s.min(70.0), 1, NoEnergy::Stuck)]
#[case::stops_near_the_end(|time_s: f64| 100.0 * time_s.min(90.0), 1, NoEnergy::Stuck)]
#[case::its_exporter_stops(|time_s: f64| 100.0 * refreshed(time_s.min(40.0), 5.0, 10.0), 1, NoEnergy::Stuck)]
#[case::is_reset(|time_s| 100.0 * (time_s % 60.0), 1, NoEnergy::Reset)]
#[case::a_gpu_is_missing(proportional, 2, NoEnergy::OtherCount { expected: 2, found: 1 })]
fn a_doubtful_counter_gives_no_energy(#[case] joules: fn(f64) -> f64, #[case] gpus: u32, #[case] cause: NoEnergy) {
    let metrics = assessed(vec![counter(joules)], gpus);
    assert_eq!([metrics.named("total_gpu_energy_j"), metrics.named("joules_per_output_token")], [None; 2]);
    assert_eq!(metrics.findings().warnings, [Warning::NoEnergy(cause)]);
}

#[rstest]
#[case::power_cap(json!({"clock_events": 0x4}), None)]
#[case::thermal(json!({"clock_events": 0x48}), Some(GpuTrouble::ThermalThrottling { share: 0.25 }))]
#[case::power_brake(json!({"clock_events": 0x88}), Some(GpuTrouble::HardwareThrottling { share: 0.25 }))]
#[case::an_old_xid(json!({"last_xid": 13}), None)]
#[case::a_new_xid(json!({"last_xid": 79}), Some(GpuTrouble::XidError { code: 79 }))]
#[case::a_neighbor(json!({"other_users": 1}), Some(GpuTrouble::OtherUser { share: 0.25 }))]
fn trouble_in_a_quarter_of_the_load_is_a_finding(#[case] state: serde_json::Value, #[case] found: Option<GpuTrouble>) {
    let usual = GpuSample { clock_events: Some(0), last_xid: Some(13), other_users: Some(0), ..GpuSample::default() };
    let mut samples =
        readings(|it| if it > 50.0 && it < 75.0 { serde_json::from_value(state.clone()).unwrap() } else { usual });
    samples.iter_mut().for_each(|sample| sample.time_s = (sample.time_s * 4.0).floor() / 4.0);
    assert_eq!(assessed(vec![samples], 1).findings().warnings, Vec::from_iter(found.map(Warning::Gpu)));
}

#[test]
fn amd_counts_its_hot_cycles() {
    let sample =
        |time_s: f64| GpuSample { cycles: Some(time_s * 1e3), hot_cycles: Some(time_s * 1e2), ..Default::default() };
    assert_near(assessed(vec![readings(sample)], 1).named("gpu_throttled_share"), 0.1, 1e-9);
}

#[test]
fn a_gpu_that_also_works_for_others_has_no_energy_of_ours() {
    let shared = counter(proportional).into_iter().map(|sample| GpuSample { other_users: Some(1), ..sample });
    let metrics = assessed(vec![shared.collect()], 1);
    assert_eq!(metrics.named("joules_per_output_token"), None);
    assert!(metrics.findings().warnings.contains(&Warning::NoEnergy(NoEnergy::Shared)));
}
