use brixbench_model::{GpuTime, Phase, PhaseTime, PodLife, Replicas};
use rstest::rstest;

#[rstest]
#[case(false, "2.20 GPU-hours: 1.00 loading, 1.00 measuring, 0.20 waiting")]
#[case(true, "2.30 GPU-hours: 0.00 loading, 1.00 measuring, 1.30 waiting")]
fn gpu_time_is_split_by_phase(#[case] were_running: bool, #[case] expected: &str) {
    let phases = [
        (Phase::Reset, 60.0),
        (Phase::Ready, 600.0),
        (Phase::Client, 60.0),
        (Phase::Load, 600.0),
        (Phase::Teardown, 60.0),
    ];
    assert_eq!(
        GpuTime::of(6, &phases.map(|(phase, seconds)| PhaseTime { phase, seconds }), were_running).to_string(),
        expected
    );
}

#[rstest]
#[case::throughout(-5.0, None, 200.0)]
#[case::joins(40.0, None, 120.0)]
#[case::joins_and_leaves(40.0, Some(50.0), 20.0)]
#[case::leaves_afterwards(0.0, Some(130.0), 200.0)]
#[case::left_in_the_warm_up(-5.0, Some(-1.0), 0.0)]
fn a_pod_costs_its_gpus_while_it_is_there(
    #[case] scheduled_s: f64,
    #[case] left_s: Option<f64>,
    #[case] expected: f64,
) {
    let pod = PodLife { name: "pod".into(), gpus: 2, scheduled_s, left_s, startup_s: None };
    assert_eq!(Replicas { pods: vec![pod], ..Default::default() }.gpu_seconds(100.0), expected);
}
