//! The page of a GPU exporter: NVIDIA's dcgm-exporter, or AMD's device-metrics-exporter.

use std::collections::{BTreeMap, BTreeSet};

use crate::hardware::{Gpu, GpuSample};
use crate::page::Line;

/// The path at which the simulator plays a GPU exporter.
pub const SIMULATED_GPU_PAGE: &str = "/gpu-metrics";

/// What one page says of one physical GPU.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuReading {
    pub gpu: Gpu,
    pub sample: GpuSample,
    /// It is empty where the GPU is free, or where the exporter does not know of pods.
    pub pods: BTreeSet<PodOnGpu>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodOnGpu {
    pub namespace: String,
    pub name: String,
    /// It tells a pod's slices of one GPU apart.
    pub slice: String,
}

/// Gives each GPU once, although its series are repeated for each of its slices and pods.
pub fn parse_gpu_page(text: &str) -> Vec<GpuReading> {
    let mut gpus = BTreeMap::<String, GpuReading>::new();
    for line in text.lines().filter_map(Line::parse) {
        let label = |names: &[&str]| names.iter().filter_map(|name| line.label(name)).find(|value| !value.is_empty());
        let id = match label(&["UUID", "uuid"]) {
            Some(uuid) if line.name.starts_with("DCGM_") => uuid.to_owned(),
            _ => {
                // The partitions of one of AMD's GPUs have their own ids, and one serial number.
                let Some(id) = label(&["gpu_id"]) else { continue };
                format!("{}/{}", label(&["hostname"]).unwrap_or_default(), label(&["serial_number"]).unwrap_or(id))
            }
        };
        let reading = gpus.entry(id.clone()).or_default();
        let Gpu { model, driver, .. } = &mut reading.gpu;
        *model = model.take().or(label(&["modelName", "card_model"]).map(Into::into));
        *driver = driver.take().or(label(&["DCGM_FI_DRIVER_VERSION", "driver_version"]).map(Into::into));
        reading.gpu.id = id;
        reading.pods.extend(label(&["pod", "pod_name"]).map(|name| PodOnGpu {
            namespace: label(&["namespace", "pod_namespace"]).unwrap_or_default().into(),
            name: name.into(),
            slice: label(&["GPU_I_ID", "vgpu", "gpu_partition_id"]).unwrap_or_default().into(),
        }));
        match line.name.strip_prefix("DCGM_FI_DEV_") {
            Some(field) => reading.add_nvidia(field, line.value),
            None => reading.add_amd(&line),
        }
    }
    gpus.into_values().collect()
}

/// A partition without a sensor of its own reports 0.
fn raise(field: &mut Option<f64>, value: f64) {
    *field = Some(field.map_or(value, |known| known.max(value)));
}

impl GpuReading {
    fn add_nvidia(&mut self, field: &str, value: f64) {
        let sample = &mut self.sample;
        match field {
            "TOTAL_ENERGY_CONSUMPTION" => raise(&mut sample.energy_j, value / 1e3),
            "POWER_USAGE" => raise(&mut sample.power_w, value),
            "SM_CLOCK" => raise(&mut sample.clock_mhz, value),
            "GPU_TEMP" => raise(&mut sample.temperature_c, value),
            "FB_USED" => raise(&mut sample.memory_used_mib, value),
            "GPU_UTIL" => raise(&mut sample.utilization_pct, value),
            "CLOCKS_EVENT_REASONS" | "CLOCK_THROTTLE_REASONS" => sample.clock_events = Some(value as u64),
            "XID_ERRORS" => sample.last_xid = sample.last_xid.max(Some(value as u32)),
            "ENFORCED_POWER_LIMIT" => self.gpu.power_limit_w = Some(value),
            "POWER_MGMT_LIMIT" => _ = self.gpu.power_limit_w.get_or_insert(value),
            _ => {}
        }
    }

    fn add_amd(&mut self, line: &Line) {
        // The operator may put any prefix before the names.
        let Some((_, field)) = line.name.rsplit_once("gpu_") else { return };
        let (sample, value) = (&mut self.sample, line.value);
        match field {
            "energy_consumed" => raise(&mut sample.energy_j, value / 1e6),
            "package_power" | "average_package_power" => raise(&mut sample.power_w, value),
            "clock" if line.label("clock_type") == Some("system") => raise(&mut sample.clock_mhz, value),
            "junction_temperature" => raise(&mut sample.temperature_c, value),
            "used_vram" => raise(&mut sample.memory_used_mib, value),
            "gfx_activity" => raise(&mut sample.utilization_pct, value),
            "violation_current_accumulated_counter" => raise(&mut sample.cycles, value),
            "violation_processor_hot_residency_accumulated"
            | "violation_socket_thermal_residency_accumulated"
            | "violation_vr_thermal_residency_accumulated"
            | "violation_hbm_thermal_residency_accumulated" => *sample.hot_cycles.get_or_insert(0.0) += value,
            _ => {}
        }
    }
}
