//! When the requests after an event are well again. Each request is good or bad, and Page's CUSUM test finds the
//! episodes in which more are bad than before the first event.

/// An episode that begins while its event is under way needs a likelihood ratio of about 100, and a later relapse one
/// of about 160,000, since there are many more chances for it. These are their logarithms.
const EXPECTED_EVIDENCE: f64 = 4.6;
const RELAPSE_EVIDENCE: f64 = 12.0;
/// A later relapse in latency lasts at least this many real seconds, which a hiccup of the machine does not.
const SHORTEST_RELAPSE_S: f64 = 1.0;
/// A router may try a dead replica again until a lease or a probe gives up on it, however short the replies are.
/// Kubernetes' default readiness probe takes this many seconds: three failures, 10 s apart.
const DETECTION_S: f64 = 30.0;
/// A recovery is followed by at least this many good requests, and by this many times the usual gap between the bad ones.
const HOLD_REQUESTS: f64 = 10.0;
const HOLD_GAPS: f64 = 5.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Sign {
    Failure,
    Slowness,
    ColdCache,
}

/// The time of one event.
pub struct Stretch {
    pub from_s: f64,
    /// The replicas stopped changing then.
    pub settled_s: f64,
}

#[derive(Clone, Copy)]
struct Mark {
    sent_s: f64,
    ended_s: f64,
    is_bad: bool,
}

/// A run of requests in which bad ones are common. It ends with its last bad request.
#[derive(Clone, Copy)]
struct Episode {
    first: usize,
    last: usize,
    evidence: f64,
}

/// One sign of trouble, through a whole load.
pub struct Course {
    sign: Sign,
    marks: Vec<Mark>,
    /// What a good and a bad request add to the evidence.
    scores: [f64; 2],
    /// The strongest episode before the first event shows what chance alone can do.
    earlier_evidence: f64,
    hold_s: f64,
    shortest_relapse_s: f64,
}

impl Course {
    /// `marks` gives when each request was sent and when it ended, and whether it was bad, in the order of sending.
    pub fn new(
        sign: Sign,
        marks: impl Iterator<Item = (f64, f64, bool)>,
        first_event_s: f64,
        hold_s: f64,
        speedup: f64,
    ) -> Self {
        let marks: Vec<_> = marks.map(|(sent_s, ended_s, is_bad)| Mark { sent_s, ended_s, is_bad }).collect();
        let mut earlier: Vec<_> = marks.iter().copied().filter(|mark| mark.ended_s < first_event_s).collect();
        if sign == Sign::ColdCache {
            // Every load begins with a cold cache.
            earlier.drain(..earlier.len() / 2);
        }
        let usual = (earlier.iter().filter(|mark| mark.is_bad).count() as f64 + 0.5) / (earlier.len() as f64 + 1.0);
        let (usual, least_raised) = if sign == Sign::Failure { (usual, 0.1) } else { (usual.max(0.02), 0.5) };
        let raised = (2.0 * usual).min(f64::midpoint(usual, 1.0)).max(least_raised);
        let scores = [((1.0 - raised) / (1.0 - usual)).ln(), (raised / usual).ln()];
        let earlier_evidence = episodes(&earlier, scores).iter().map(|it| it.evidence).fold(0.0, f64::max);
        let shortest_relapse_s = if sign == Sign::Failure { 0.0 } else { hold_s.max(SHORTEST_RELAPSE_S * speedup) };
        Self { sign, marks, scores, earlier_evidence, hold_s, shortest_relapse_s }
    }

    /// Gives for each event the time from which requests were well for good. There is none where they never were.
    ///
    /// An event whose aftermath runs into the next event ends with that one's.
    pub fn recoveries(&self, events: &[Stretch]) -> Vec<Option<f64>> {
        let mut recoveries = vec![None; events.len()];
        for (index, event) in events.iter().enumerate().rev() {
            let next_s = events.get(index + 1).map(|next| next.from_s);
            let is_own =
                |mark: &Mark| mark.ended_s >= event.from_s && next_s.is_none_or(|next_s| mark.ended_s < next_s);
            let marks: Vec<_> = self.marks.iter().copied().filter(is_own).collect();
            recoveries[index] = match (self.last_episode(&marks, event), next_s) {
                (Some(episode), _) if self.holds(&marks, episode) => Some(marks[episode.last].sent_s.max(event.from_s)),
                (Some(_), Some(_)) => recoveries[index + 1],
                (Some(_), None) => None,
                (None, Some(_)) => Some(event.from_s),
                (None, None) => self.has_a_tail(&marks, event.from_s, HOLD_REQUESTS).then_some(event.from_s),
            };
        }
        recoveries
    }

    fn last_episode(&self, marks: &[Mark], event: &Stretch) -> Option<Episode> {
        let expected_s = if self.sign == Sign::Failure { self.hold_s.max(DETECTION_S) } else { self.hold_s };
        episodes(marks, self.scores).into_iter().rfind(|episode| {
            let (began_s, ended_s) = (marks[episode.first].sent_s, marks[episode.last].sent_s);
            let exceeds = |least: f64| episode.evidence >= least.max(2.0 * self.earlier_evidence);
            if began_s <= event.settled_s + expected_s {
                // Where no request failed before, each failure during an event is the event's.
                exceeds(EXPECTED_EVIDENCE) || (self.sign == Sign::Failure && self.earlier_evidence == 0.0)
            } else {
                exceeds(RELAPSE_EVIDENCE) && ended_s - began_s >= self.shortest_relapse_s
            }
        })
    }

    fn holds(&self, marks: &[Mark], Episode { first, last, .. }: Episode) -> bool {
        let bad = marks[first..=last].iter().filter(|mark| mark.is_bad).count();
        let gap = (last - first + 1) as f64 / bad as f64;
        self.has_a_tail(&marks[last + 1..], marks[last].sent_s, HOLD_REQUESTS.max(HOLD_GAPS * gap))
    }

    fn has_a_tail(&self, tail: &[Mark], from_s: f64, requests: f64) -> bool {
        tail.len() as f64 >= requests && tail.last().is_some_and(|last| last.sent_s - from_s >= self.hold_s)
    }
}

/// The running sum is capped, or a long episode would hide a smaller one that follows it.
fn episodes(marks: &[Mark], scores: [f64; 2]) -> Vec<Episode> {
    let (mut episodes, mut sum, mut peak) = (Vec::<Episode>::new(), 0.0, 0.0);
    for (index, mark) in marks.iter().enumerate() {
        let score = scores[usize::from(mark.is_bad)];
        if sum <= 0.0 && mark.is_bad {
            episodes.push(Episode { first: index, last: index, evidence: 0.0 });
            (sum, peak) = (0.0, 0.0);
        }
        sum += score;
        if let Some(episode) = episodes.last_mut().filter(|_| mark.is_bad) {
            (episode.last, episode.evidence) = (index, episode.evidence + (sum - peak).max(0.0));
            sum = sum.min(EXPECTED_EVIDENCE);
            peak = sum.max(peak);
        }
    }
    episodes
}
