//! Which GPUs local servers use, and what the kernel says of their CPU.

use brixbench_deploy::hardware::CpuReading;
use brixbench_deploy::hardware::nvml::{Device, LocalGpus};
use brixbench_model::Host;
use rstest::rstest;
use serde_json::json;

/// Each GPU has its memory in use and its processes.
type Machine<'a> = &'a [(u32, &'a [u32])];

fn devices(machine: Machine) -> Vec<Device> {
    let device = |(index, (mib, pids)): (usize, &(u32, &[u32]))| {
        let device = json!({"gpu": {"id": index.to_string()}, "sample": {"memory_used_mib": mib}, "pids": pids});
        serde_json::from_value(device).unwrap()
    };
    machine.iter().enumerate().map(device).collect()
}

#[rstest]
#[case::by_process(None, &[(9000, &[7][..]), (9000, &[1][..]), (0, &[][..])], &["1"])]
#[case::a_server_without_a_gpu(None, &[(9000, &[7][..])], &[])]
#[case::by_memory_in_a_container(Some(&[(9000, &[7][..]), (600, &[][..])][..]), &[(9100, &[7][..]), (9000, &[8][..])], &["1"])]
#[case::processes_beat_memory(Some(&[(0, &[][..]), (0, &[][..])][..]), &[(9000, &[1][..]), (9000, &[8][..])], &["0"])]
fn only_the_servers_gpus_count(#[case] before: Option<Machine>, #[case] now: Machine, #[case] ids: &[&str]) {
    let before = before.map(devices);
    let gpus = LocalGpus::find(&devices(now), before.as_deref(), |pid| (pid == 1).then(|| "server".into()));
    assert_eq!(Vec::from_iter(gpus.0.keys()), ids);
}

fn reading(periods: u32, throttled: u32, user: u32, stolen: u32) -> CpuReading {
    CpuReading(format!(
        "usage_usec 5\nnr_periods {periods}\nnr_throttled {throttled}\nthrottled_usec 9\n\
         cpu  {user} 0 0 100 0 0 0 {stolen} {user} 0\ncpu0 1 1 1 1 1 1 1 1 1 1\nmodel name\t: AMD EPYC 9654\n"
    ))
}

#[rstest]
#[case::throttled_and_stolen(reading(300, 60, 1900, 110), Some(0.25), Some(0.1))]
#[case::without_a_cpu_limit(reading(100, 10, 2000, 10), None, Some(0.0))]
#[case::a_new_container(reading(5, 0, 2000, 10), None, Some(0.0))]
#[case::unreadable(CpuReading::default(), None, None)]
fn the_cpus_shares_are_those_of_the_load(
    #[case] last: CpuReading,
    #[case] throttled_share: Option<f64>,
    #[case] steal_share: Option<f64>,
) {
    let expected = Host { name: "pod".into(), cpu_model: Some("AMD EPYC 9654".into()), throttled_share, steal_share };
    assert_eq!(last.since(&reading(100, 10, 1000, 10), "pod"), expected);
}
