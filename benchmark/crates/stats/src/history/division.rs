//! The division of a series into segments that each keep one level or drift along a line.
//!
//! Optimal partitioning (Jackson et al., 2005) under a mild penalty proposes the steps and the slopes. Backward
//! elimination then removes those that noise can explain.

use std::ops::Range;

use crate::spread::Spread;

/// This is the chance of a false step or drift in one flat series. It is the same however many series there are, so
/// that every command divides a series in the same way.
const RISK: f64 = 0.002;
/// One run alone is an outlier, and two make a level.
const SHORTEST: usize = 2;
/// Over fewer runs, a drift cannot be told from a step.
const SHORTEST_DRIFT: usize = 8;
/// A smaller step or drift is of no interest, however sure it is.
const LEAST_CHANGE: f64 = 0.01;
/// This keeps a series without noise from dividing by zero.
pub(super) const LEAST_DEVIATION: f64 = 1e-4;
const MOST_AUTOCORRELATION: f64 = 0.8;

#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub start: usize,
    pub end: usize,
    pub drifts: bool,
}

/// Something that a division claims, and that noise may explain.
#[derive(Clone, Copy)]
enum Claim {
    /// There is a step before the segment at this position.
    Step(usize),
    Drift(usize),
}

impl Segment {
    pub fn flat(Range { start, end }: Range<usize>) -> Self {
        Self { start, end, drifts: false }
    }

    fn len(self) -> usize {
        self.end - self.start
    }

    pub fn parameters(self) -> usize {
        1 + usize::from(self.drifts)
    }
}

/// Running sums give any segment's fit at once.
pub(super) struct Sums {
    first: f64,
    values: Vec<f64>,
    squares: Vec<f64>,
    /// Each value is multiplied by its position.
    moments: Vec<f64>,
}

impl Sums {
    pub fn of(logs: &[f64]) -> Self {
        let first = logs.first().copied().unwrap_or(0.0);
        let mut sums = Self { first, values: vec![0.0], squares: vec![0.0], moments: vec![0.0] };
        for (position, log) in logs.iter().enumerate() {
            // Small numbers lose less to rounding.
            let value = log - first;
            sums.values.push(sums.values[position] + value);
            sums.squares.push(sums.squares[position] + value * value);
            sums.moments.push(sums.moments[position] + value * position as f64);
        }
        sums
    }

    /// `deviation` is a rough estimate of the noise.
    pub fn divide(&self, deviation: f64) -> Vec<Segment> {
        let length = self.values.len() - 1;
        let penalty = 2.0 * (length as f64).ln() * deviation.powi(2);
        let mut segments = self.best_division(penalty);
        // Each position could have been a step, up or down.
        let risk = RISK / (2 * length).max(1) as f64;
        while let Some(claim) = self.weakest_claim(&segments, risk) {
            match claim {
                Claim::Drift(position) => segments[position].drifts = false,
                Claim::Step(position) => {
                    let end = segments.remove(position).end;
                    segments[position - 1] = self.best_fit(segments[position - 1].start..end, penalty).0;
                    for step in
                        (position - 1..=position).filter(|step| (1..segments.len()).contains(step)).collect::<Vec<_>>()
                    {
                        self.move_step(&mut segments[step - 1..=step]);
                    }
                }
            }
        }
        segments
    }

    /// Gives the segment's level at one of its positions.
    pub fn level(&self, segment: Segment, position: usize) -> f64 {
        self.first + self.mean(segment) + self.slope(segment) * (position as f64 - middle(segment))
    }

    /// Gives the residual sum of squares around the segment's level or line.
    pub fn residual_squares(&self, segment @ Segment { start, end, .. }: Segment) -> f64 {
        let around_mean = self.squares[end] - self.squares[start] - self.mean(segment).powi(2) * segment.len() as f64;
        (around_mean - self.slope(segment).powi(2) * position_squares(segment)).max(0.0)
    }

    fn mean(&self, segment: Segment) -> f64 {
        (self.values[segment.end] - self.values[segment.start]) / segment.len() as f64
    }

    fn slope(&self, segment @ Segment { start, end, drifts }: Segment) -> f64 {
        if !drifts || segment.len() < 2 {
            return 0.0;
        }
        let centred =
            self.moments[end] - self.moments[start] - middle(segment) * (self.values[end] - self.values[start]);
        centred / position_squares(segment)
    }

    /// Gives the better of a level and a line, with its cost. Each parameter costs `penalty`.
    fn best_fit(&self, range: Range<usize>, penalty: f64) -> (Segment, f64) {
        let with_cost = |it: Segment| (it, self.residual_squares(it) + penalty * it.parameters() as f64);
        let flat = with_cost(Segment::flat(range));
        let line = (flat.0.len() >= SHORTEST_DRIFT).then(|| with_cost(Segment { drifts: true, ..flat.0 }));
        line.filter(|line| line.1 < flat.1).unwrap_or(flat)
    }

    fn best_division(&self, penalty: f64) -> Vec<Segment> {
        let length = self.values.len() - 1;
        // Each end has the least cost up to there, and its last segment.
        let mut best: Vec<_> = (0..=length).map(|end| (f64::INFINITY, Segment::flat(0..end))).collect();
        best[0].0 = 0.0;
        for end in SHORTEST..=length {
            for start in 0..end + 1 - SHORTEST {
                let (segment, cost) = self.best_fit(start..end, penalty);
                if best[start].0 + cost < best[end].0 {
                    best[end] = (best[start].0 + cost, segment);
                }
            }
        }
        let last = |end: usize| (end > 0).then(|| best[end].1);
        let mut segments: Vec<_> = std::iter::successors(last(length), |segment| last(segment.start)).collect();
        segments.reverse();
        segments
    }

    /// Moves the step between two segments to where it fits best.
    fn move_step(&self, pair: &mut [Segment]) {
        let [before, after] = pair else { return };
        let shortest = |segment: &Segment| if segment.drifts { SHORTEST_DRIFT } else { SHORTEST };
        let cost = |step: usize| {
            self.residual_squares(Segment { end: step, ..*before })
                + self.residual_squares(Segment { start: step, ..*after })
        };
        let places = before.start + shortest(before)..=after.end - shortest(after);
        let step = places.min_by(|&a, &b| cost(a).total_cmp(&cost(b))).unwrap_or(before.end);
        (before.end, after.start) = (step, step);
    }

    /// Gives the lag-1 autocorrelation of the runs' distances from their levels, between 0 and 1.
    fn autocorrelation(&self, segments: &[Segment]) -> f64 {
        let (mut shared, mut all) = (0.0, f64::MIN_POSITIVE);
        for &segment in segments {
            let off = |at: usize| self.level(Segment::flat(at..at + 1), at) - self.level(segment, at);
            shared += (segment.start + 1..segment.end).map(|position| off(position) * off(position - 1)).sum::<f64>();
            all += self.residual_squares(segment);
        }
        // Each step and each slope that was fitted has taken some of it out of the distances.
        let fitted = segments.iter().map(|segment| 1 + segment.parameters()).sum::<usize>().saturating_sub(2);
        let (seen, length) = ((shared / all).max(0.0), self.values.len() as f64);
        (seen * (1.0 + 4.0 * fitted as f64 / length)).min(MOST_AUTOCORRELATION)
    }

    fn spread(&self, segments: &[Segment]) -> Spread {
        let squares = segments.iter().map(|segment| self.residual_squares(*segment)).sum();
        Spread::from_squares(squares, segments.iter().map(|it| it.len().saturating_sub(it.parameters())).sum())
    }

    /// Gives the least sure step or drift, unless even that one stands.
    fn weakest_claim(&self, segments: &[Segment], risk: f64) -> Option<Claim> {
        let overall = self.spread(segments);
        // Where luck lasts for several runs, a mean of them is less sure than their number suggests.
        let autocorrelation = self.autocorrelation(segments);
        let inflation = (1.0 + autocorrelation) / (1.0 - autocorrelation);
        // This is the t statistic of what the `claimed` segments explain and the `simpler` one does not.
        let deviations = |claimed: &[Segment], simpler: Segment| {
            let (local, last) = (self.spread(claimed), claimed[claimed.len() - 1]);
            let change = self.level(last, last.end - 1) - self.level(claimed[0], claimed[0].start);
            // Where the runs around a step are noisier than the rest, their noise counts.
            let variance = overall.deviation.max(local.deviation).max(LEAST_DEVIATION).powi(2) * inflation;
            let is_tiny = change.abs() < LEAST_CHANGE && !simpler.drifts;
            if is_tiny { 0.0 } else { ((self.residual_squares(simpler) - local.squares()).max(0.0) / variance).sqrt() }
        };
        let steps = segments.array_windows().zip(1..).map(|(pair @ [before, after], position)| {
            let joined = Segment { start: before.start, end: after.end, drifts: before.drifts || after.drifts };
            (Claim::Step(position), deviations(pair, joined))
        });
        let drifting = segments.iter().enumerate().filter(|(_, segment)| segment.drifts);
        let drifts = drifting
            .map(|(position, it)| (Claim::Drift(position), deviations(&[*it], Segment { drifts: false, ..*it })));
        let (weakest, deviations) = steps.chain(drifts).min_by(|a, b| a.1.total_cmp(&b.1))?;
        (Spread { deviation: 1.0, ..overall }.chance_of(deviations) > risk).then_some(weakest)
    }
}

fn middle(segment: Segment) -> f64 {
    (segment.start + segment.end - 1) as f64 / 2.0
}

/// Gives the sum of the squared distances of the segment's positions from their middle.
fn position_squares(segment: Segment) -> f64 {
    let length = segment.len() as f64;
    length * (length * length - 1.0) / 12.0
}
