//! The number of attempts in flight, as a step function of time.

use ndarray::{Array1, Axis, Zip, s};

use super::InFlight;

pub(super) struct Concurrency {
    /// Every start and end, ascending, between a first and a last time that no window reaches.
    times: Vec<i64>,
    /// How many are in flight from each time to the next.
    counts: Array1<i32>,
}

impl Concurrency {
    /// Both must be ascending.
    pub fn new(starts: impl Iterator<Item = i64>, ends: impl Iterator<Item = i64>) -> Self {
        let (mut times, mut steps) = (vec![i64::MIN], vec![0]);
        let mut starts = starts.peekable();
        for end in ends.chain([i64::MAX]) {
            // Within one instant the ends come first, so that no count overshoots.
            while let Some(start) = starts.next_if(|&start| start < end) {
                times.push(start);
                steps.push(1);
            }
            times.push(end);
            steps.push(-1);
        }
        let mut counts = Array1::from(steps);
        counts.accumulate_axis_inplace(Axis(0), |before, count| *count += before);
        Self { times, counts }
    }

    pub fn between(&self, from: i64, to: i64) -> InFlight {
        let first = self.times.partition_point(|&time| time <= from) - 1;
        let end = self.times.partition_point(|&time| time < to);
        let counts = self.counts.slice(s![first..end]);
        let spans = Zip::from(counts).and(&self.times[first..end]).and(&self.times[first + 1..=end]);
        InFlight {
            total_ns: spans.fold(0, |sum, &count, &since, &until| {
                sum + i128::from(count) * i128::from(until.min(to) - since.max(from))
            }),
            peak: counts.fold(0, |peak, &count| count.max(peak)) as u64,
        }
    }
}
