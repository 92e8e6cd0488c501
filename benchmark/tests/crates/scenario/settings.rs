use brixbench_scenario::settings::{Flags, Settings, TargetKind};
use rstest::rstest;

fn settings(flags: &Flags, variables: &str) -> anyhow::Result<Settings> {
    let pairs = variables.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    Settings::new("/root".as_ref(), flags, pairs.map(|(name, value)| (format!("BENCHMARK_{name}"), value.into())))
}

#[rstest]
#[case("", TargetKind::Simulated)]
#[case("SCENARIO=", TargetKind::Simulated)]
#[case("SCENARIO=a.yaml", TargetKind::Cluster)]
#[case("SCENARIO=a.yaml TARGET=Simulated", TargetKind::Simulated)]
#[case("TARGET=cluster", TargetKind::Cluster)]
fn a_cluster_is_used_only_on_request(#[case] variables: &str, #[case] target: TargetKind) {
    assert_eq!(settings(&Flags::default(), variables).unwrap().target(), target);
}

#[test]
fn the_scenario_flag_beats_its_variable_and_a_switch_variable_its_flag() {
    let flags =
        Flags { scenario: Some("flag.yaml".into()), cleanup: Some(true), reset: Some(false), ..Default::default() };
    let settings = settings(&flags, "SCENARIO=variable.yaml CLEANUP_AFTER_TEST=off").unwrap();
    assert_eq!(
        (settings.scenario.unwrap(), settings.cleanup, settings.reset),
        ("/root/flag.yaml".into(), false, false)
    );
    assert_eq!(settings.warnings, ["BENCHMARK_CLEANUP_AFTER_TEST=false overrides the flag that says true"]);
}

#[rstest]
fn a_bad_value_is_named(
    #[values("TARGET=gpu", "TIMEOUT=soon", "TIMEZONE=Mars/Olympus", "CLIENT=rust", "GATEWAY_COMMIT=abc")]
    variable: &str,
) {
    assert_eq!(settings(&Flags::default(), variable).unwrap_err().to_string(), format!("BENCHMARK_{variable}"));
}

#[rstest]
fn a_slip_in_a_name_is_warned_of(#[values("CLEANUP=false", "CLEANUP_AFTER_TESTS=false")] variable: &str) {
    assert!(
        settings(&Flags::default(), variable).unwrap().warnings[0]
            .ends_with("did you mean BENCHMARK_CLEANUP_AFTER_TEST?")
    );
}
