//! The GPU exporters' pages, with the names and labels that their sources give them.

use brixbench_model::{Gpu, GpuSample, parse_gpu_page};
use rstest::rstest;

fn page(labels: &[&str], series: &[(&str, f64)]) -> String {
    let line = |(name, value): &(&str, f64), labels: &str| match name.split_once(' ') {
        Some((name, more)) => format!("{name}{{{more},{labels}}} {value}\n"),
        None => format!("# TYPE {name} gauge\n{name}{{{labels}}} {value}\n"),
    };
    series.iter().flat_map(|series| labels.iter().map(|labels| line(series, labels))).collect()
}

const NVIDIA: [(&str, f64); 8] = [
    ("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", 5_439_000.0),
    ("DCGM_FI_DEV_POWER_USAGE", 512.5),
    ("DCGM_FI_DEV_SM_CLOCK", 1980.0),
    ("DCGM_FI_DEV_MEM_CLOCK", 3201.0),
    ("DCGM_FI_DEV_GPU_TEMP", 61.0),
    ("DCGM_FI_DEV_FB_USED", 70_000.0),
    ("DCGM_FI_DEV_FB_FREE", 11_000.0),
    ("DCGM_FI_DEV_GPU_UTIL", 97.0),
];

fn busy() -> GpuSample {
    GpuSample {
        energy_j: Some(5439.0),
        power_w: Some(512.5),
        clock_mhz: Some(1980.0),
        temperature_c: Some(61.0),
        memory_used_mib: Some(70_000.0),
        utilization_pct: Some(97.0),
        ..GpuSample::default()
    }
}

#[rstest]
#[case::today(&[r#"hostname="n",container="c",namespace="ns",pod="p""#], 1)]
#[case::older_labels(&[r#"Hostname="n",container_name="c",pod_namespace="ns",pod_name="p""#], 1)]
#[case::outside_kubernetes(&[r#"hostname="n""#], 0)]
#[case::free(&[r#"container="",namespace="",pod="""#], 0)]
#[case::two_mig_slices(&[r#"GPU_I_ID="1",namespace="ns",pod="p""#, r#"GPU_I_ID="2",namespace="ns",pod="p""#], 2)]
#[case::shared_in_time(&[r#"vgpu="0",namespace="ns",pod="p""#, r#"vgpu="1",namespace="ns",pod="q""#], 2)]
fn dcgm_exporter_shows_one_gpu_however_often_it_repeats_it(#[case] labels: &[&str], #[case] users: usize) {
    let own = r#"gpu="0",UUID="GPU-1",device="nvidia0",modelName="NVIDIA H100",DCGM_FI_DRIVER_VERSION="580.65""#;
    let labels: Vec<_> = labels.iter().map(|more| format!("{own},{more}")).collect();
    let [reading] = &parse_gpu_page(&page(&Vec::from_iter(labels.iter().map(String::as_str)), &NVIDIA))[..] else {
        panic!("not one GPU")
    };
    let (model, driver) = (Some("NVIDIA H100".into()), Some("580.65".into()));
    assert_eq!(reading.gpu, Gpu { id: "GPU-1".into(), model, driver, power_limit_w: None });
    assert_eq!((reading.sample, reading.pods.len()), (busy(), users));
    assert!(reading.pods.iter().all(|pod| pod.namespace == "ns"));
}

#[rstest]
fn the_reasons_for_a_lowered_clock_have_two_names(
    #[values("DCGM_FI_DEV_CLOCKS_EVENT_REASONS", "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS")] name: &str,
) {
    let series = [(name, 68.0), (r#"DCGM_FI_DEV_XID_ERRORS err_code="79",err_msg="Off the bus, lost""#, 79.0)];
    let sample = parse_gpu_page(&page(&[r#"UUID="GPU-1""#], &series))[0].sample;
    assert_eq!((sample.clock_events, sample.last_xid), (Some(0x44), Some(79)));
}

#[rstest]
fn amds_partitions_are_one_gpu_in_joules(#[values("", "amd_")] prefix: &str) {
    let series = [
        ("gpu_energy_consumed", 5_439_000_000.0),
        ("gpu_package_power", 512.5),
        (r#"gpu_clock clock_type="system""#, 1980.0),
        (r#"gpu_clock clock_type="memory""#, 3201.0),
        ("gpu_junction_temperature", 61.0),
        ("gpu_used_vram", 70_000.0),
        ("gpu_gfx_activity", 97.0),
    ];
    let names = series.map(|(name, _)| format!("{prefix}{name}"));
    let partition = |id: u32, has_sensors: bool| {
        let labels = format!(r#"gpu_id="{id}",gpu_partition_id="{id}",serial_number="S1",hostname="n",pod="p{id}""#);
        let values = series.map(|(_, value)| if has_sensors { value } else { 0.0 });
        page(&[&labels], &Vec::from_iter(names.iter().map(String::as_str).zip(values)))
    };
    let readings = parse_gpu_page(&(partition(0, true) + &partition(1, false)));
    assert_eq!(Vec::from_iter(readings.iter().map(|it| (it.sample, it.pods.len()))), [(busy(), 2)]);
}

#[rstest]
fn other_pages_show_no_gpu(#[values("", "<html>{}</html>", "vllm:num_requests_running{engine=\"0\"} 1")] text: &str) {
    assert_eq!(parse_gpu_page(text), []);
}
