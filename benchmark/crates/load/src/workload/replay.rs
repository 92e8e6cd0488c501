//! When the arrivals of a recording are sent, and how often each.

use anyhow::{Result, ensure};
use brixbench_model::{Arrivals, Class, MAX_REQUESTS, display};
use rand::RngExt;

use crate::seed::{self, Purpose};

/// A copy comes at most this long after its original, so that bursts and quiet stretches stay where they were.
const MOST_SHIFT_S: f64 = 1.0;

pub struct Replayed {
    pub time_s: f64,
    /// The position of its request or session in the recording.
    pub item: u32,
    /// The original is copy 0.
    pub copy: u32,
}

/// Applies `--traffic-scale` to the sorted times of a recording's arrivals. A larger scale keeps those of a smaller one.
pub fn arrivals(times: &[f64], Class { options, .. }: &Class) -> Result<Vec<Replayed>> {
    let (scale, mut all) = (options.traffic_scale, Vec::new());
    ensure!(
        times.len() as f64 * scale <= MAX_REQUESTS as f64,
        "--traffic-scale would make over {MAX_REQUESTS} requests"
    );
    // These steps spread the chosen arrivals evenly, so that their number is what the scale says.
    let (step, start) =
        (std::f64::consts::GOLDEN_RATIO.fract(), seed::rng(Purpose::Copies, &[options.seed]).random::<f64>());
    for (item, &time_s) in (0_u32..).zip(times) {
        let mut rng = seed::rng(Purpose::Copies, &[options.seed, item.into()]);
        let copies = scale as u32 + u32::from((start + step * f64::from(item)).fract() < scale.fract());
        let gap_s = times.get(item as usize + 1).map_or(0.0, |next_s| next_s - time_s);
        let room_s = gap_s.min(MOST_SHIFT_S * options.time_scale);
        let shift_s = |copy: u32| if copy == 0 { 0.0 } else { room_s };
        all.extend((0..copies).map(|copy| Replayed {
            time_s: time_s + shift_s(copy) * rng.random::<f64>(),
            item,
            copy,
        }));
    }
    ensure!(!all.is_empty(), "--traffic-scale leaves no request to send");
    all.sort_by(|a, b| a.time_s.total_cmp(&b.time_s));
    Ok(all)
}

/// Gives the words that tell how long these requests last, and at what rates they come.
pub fn describe(mut times: Vec<f64>, class: &Class) -> Result<String> {
    times.sort_by(f64::total_cmp);
    let Some(&span_s) = times.last().filter(|_| class.arrivals == Arrivals::Recorded) else { return Ok(String::new()) };
    class.options.check_span(span_s)?;
    let in_a_second =
        |(position, time_s): (usize, &f64)| times.partition_point(|later_s| *later_s < time_s + 1.0) - position;
    let peak = times.iter().enumerate().map(in_a_second).max().unwrap_or(0);
    let mean = display::number(times.len() as f64 / span_s);
    let scale = Some(class.options.traffic_scale).filter(|scale| *scale != 1.0);
    let scaled = scale.map(|scale| format!("; sent {scale} times over")).unwrap_or_default();
    if span_s < 1.0 {
        return Ok(format!(", within one second{scaled}"));
    }
    Ok(format!(", over {span_s:.1} s, at a mean rate of {mean} a second and a peak of {peak}{scaled}"))
}
