//! Whether two sets of runs measured the same thing. Verdicts, histories, bisections and the report all ask here.

use brixbench_model::{Arms, CaseResult, Difference, Metric, Simulation};

use super::differences;

pub struct Likeness {
    /// All that is recorded and differs, whether it bars a comparison or not.
    pub differences: Vec<Difference>,
    mismatch: Option<Mismatch>,
}

enum Mismatch {
    OneIsSimulated { is_baseline: bool },
    Speeds,
}

impl Likeness {
    /// The runs pair by position. They may differ in the `announced` aspects.
    pub fn of(Arms { baseline, candidate }: Arms<&[CaseResult]>, announced: &[String]) -> Self {
        let runs = || baseline.iter().chain(candidate);
        // Each search reports the step at its own best load, so two of them differ in that load without saying so.
        let implied: &[&str] = match runs().find_map(|run| run.metrics.searched()) {
            Some(Metric::CapacityConcurrency) => &["max-concurrency", "num-prompts"],
            Some(Metric::CapacityTrafficScale) => &["traffic-scale"],
            Some(_) => &["request-rate", "num-prompts"],
            None => &[],
        };
        let announced: Vec<_> = announced.iter().cloned().chain(implied.iter().map(ToString::to_string)).collect();

        let speedup = |run: &CaseResult| Simulation::speedup_of(run.simulation);
        let mismatch = if runs().any(|run| run.simulated) && runs().any(|run| !run.simulated) {
            Some(Mismatch::OneIsSimulated { is_baseline: baseline.iter().any(|run| run.simulated) })
        } else {
            // A simulator's timer blurs its results more at a higher speed.
            baseline.iter().zip(candidate).any(|(a, b)| speedup(a) != speedup(b)).then_some(Mismatch::Speeds)
        };
        Self { differences: differences::between(baseline, candidate, &announced), mismatch }
    }

    /// Compares the first runs alone.
    pub fn of_first(baseline: &[CaseResult], candidate: &[CaseResult], announced: &[String]) -> Self {
        Self::of(Arms { baseline, candidate }.map(|runs| &runs[..runs.len().min(1)]), announced)
    }

    pub fn is_comparable(&self) -> bool {
        self.mismatch.is_none() && self.barring().next().is_none()
    }

    /// Says why the runs cannot be the arms of a verdict.
    pub fn obstacles(&self) -> impl Iterator<Item = String> {
        let mismatch = self.mismatch.as_ref().map(|mismatch| match mismatch {
            Mismatch::OneIsSimulated { .. } => "simulated results are never compared with real ones".into(),
            Mismatch::Speeds => "the arms were simulated at different speeds".into(),
        });
        let barring: Vec<_> =
            self.barring().map(|d| format!("{} ({} against {})", d.aspect, d.baseline, d.candidate)).collect();
        let unannounced = format!("not comparable: the arms differ unannounced in {}", barring.join(", "));
        mismatch.into_iter().chain((!barring.is_empty()).then_some(unannounced))
    }

    /// Says why the baseline, an earlier run, is left out.
    pub fn why_left_out(&self) -> Option<String> {
        match self.mismatch {
            Some(Mismatch::OneIsSimulated { is_baseline: true }) => Some("it is simulated".into()),
            Some(Mismatch::OneIsSimulated { is_baseline: false }) => Some("it is not simulated".into()),
            Some(Mismatch::Speeds) => Some("it was simulated at another speed".into()),
            None => {
                self.barring().next().map(|d| format!("its {} was {}, and not {}", d.aspect, d.baseline, d.candidate))
            }
        }
    }

    fn barring(&self) -> impl Iterator<Item = &Difference> {
        self.differences.iter().filter(|difference| difference.invalidates)
    }
}
