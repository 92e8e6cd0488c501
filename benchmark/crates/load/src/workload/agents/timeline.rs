//! A session's recorded times, with its idle stretches capped and all of it scaled.

use brixbench_model::LoadOptions;

use super::weka::Trace;

pub struct Timeline {
    pub scale: f64,
    /// In order of time.
    cuts: Vec<Cut>,
}

/// A stretch that is taken out.
struct Cut {
    from_s: f64,
    to_s: f64,
    /// The length of those before it.
    earlier_s: f64,
}

impl Timeline {
    pub fn new(trace: &Trace, options: &LoadOptions) -> Self {
        let scopes = std::iter::once(&trace.main).chain(trace.children.iter().map(|child| &child.scope));
        let mut starts: Vec<_> = scopes.flat_map(|scope| &scope.requests).map(|request| request.start_s).collect();
        starts.sort_by(f64::total_cmp);
        let (longest_s, mut cuts, mut earlier_s) = (options.max_idle_sec.unwrap_or(f64::INFINITY), Vec::new(), 0.0);
        for &[last_s, to_s] in starts.array_windows().filter(|[last_s, next_s]| next_s - last_s > longest_s) {
            cuts.push(Cut { from_s: last_s + longest_s, to_s, earlier_s });
            earlier_s += to_s - last_s - longest_s;
        }
        Self { scale: options.time_scale, cuts }
    }

    pub fn time(&self, recorded_s: f64) -> f64 {
        let last = self.cuts[..self.cuts.partition_point(|cut| cut.from_s <= recorded_s)].last();
        last.map_or(recorded_s, |cut| cut.from_s - cut.earlier_s + (recorded_s - cut.to_s).max(0.0)) * self.scale
    }
}
