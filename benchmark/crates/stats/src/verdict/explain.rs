//! Why a candidate differs from its baseline: which latency moved, in which part, and what the cache had to do with it.

mod sentences;
mod split;

use brixbench_model::{
    Arms, CacheUse, CaseResult, Cause, Difference, Explanation, Latency, Metric, MetricVerdict, Outcome, Part, Source,
    samples,
};

use self::split::Parts;
use super::hardware;

const LATENCIES: [Latency; 3] = [Latency::Ttft, Latency::Tpot, Latency::E2el];

/// The cache counts as having changed once its share moves this far.
const LEAST_CACHE_MOVE: f64 = 0.02;
/// It explains time outside prefill only where the tokens left to compute change by this factor, since a longer queue
/// can itself cost some hits.
const LEAST_WORK_FACTOR: f64 = 1.25;

/// The samples of the two arms pair by position.
type Runs<'a> = Arms<&'a [CaseResult]>;

/// `is_established` tells whether a metric without a gate has changed by more than noise can explain.
pub(super) fn explain(
    runs: Runs,
    gates: &[MetricVerdict],
    differences: &[Difference],
    is_established: impl Fn(Metric) -> bool,
) -> Explanation {
    // Cache misses of a minority of the requests leave every median as it was.
    let stands_out = |latency: &Latency| {
        Parts::of(runs, *latency).is_some_and(|parts| parts.has_moved_far()) && is_established(latency.mean())
    };
    let ungated = || LATENCIES.into_iter().find(stands_out);
    let subject =
        moved_gate(runs, gates).map(|(latency, gate)| (latency, Some(gate))).or_else(|| Some((ungated()?, None)));
    let mut latencies = LATENCIES;
    latencies.sort_by_key(|latency| subject.is_some_and(|(subject, _)| subject != *latency));
    let mut explanation = Explanation {
        latencies: latencies.into_iter().filter_map(|latency| Some(Parts::of(runs, latency)?.split())).collect(),
        cache: runs.both(cache_use),
        busiest_pod_share: runs.both(busiest_pod_share).filter(|share| share.baseline.min(share.candidate) < 1.0),
        ..Explanation::default()
    };
    let Some((latency, gate)) = subject else {
        explanation
            .sentences
            .extend((!gates.iter().any(MetricVerdict::has_moved)).then(|| sentences::nothing_moved(gates)));
        return explanation;
    };
    let parts = Parts::of(runs, latency).filter(|parts| gate.is_none_or(|gate| parts.went_the_way_of(gate)));
    let leading = parts.as_ref().and_then(Parts::leading);
    let by_cache = parts
        .as_ref()
        .filter(|parts| parts.is_balanced)
        .and_then(|parts| cache_cause(runs, parts, leading, explanation.cache?));
    explanation.cause = by_cache.or(leading.filter(|part| *part != Part::Unknown).map(Cause::Time));
    explanation.sentences = match (parts, gate) {
        (Some(parts), _) => sentences::of_split(&parts.split(), gate, leading, &explanation, differences),
        (None, Some(gate)) => sentences::of_gate_alone(gate, &explanation, differences),
        (None, None) => vec![sentences::nothing_moved(gates)],
    };
    explanation.sentences.extend(hardware::waits_for_cpu(runs, &explanation));
    explanation
}

/// Picks the gate to explain, and its latency: a regression before a gain, and of TTFT and TPOT the costlier one.
fn moved_gate<'a>(runs: Runs, gates: &'a [MetricVerdict]) -> Option<(Latency, &'a MetricVerdict)> {
    let rise = |latency: Latency| runs.both(|arm| mean(arm, |run| run.metric(latency.mean()))).map_or(0.0, Arms::rise);
    let weight = |(latency, gate): &(Latency, &MetricVerdict)| {
        let ms = match latency {
            Latency::Ttft => rise(Latency::Ttft).abs(),
            Latency::Tpot => (rise(Latency::E2el) - rise(Latency::Ttft)).abs(),
            _ => 0.0,
        };
        (gate.outcome == Outcome::Regression, ms)
    };
    // The parts of a latency say nothing about lost requests or about a cold start.
    let is_of_requests = |gate: &&MetricVerdict| {
        !Metric::of_key(&gate.metric).is_ok_and(|it| matches!(it.row().source, Source::Events | Source::Start))
    };
    let moved = gates
        .iter()
        .filter(|gate| gate.has_moved())
        .filter(is_of_requests)
        .map(|gate| (latency_behind(&gate.metric), gate));
    moved.reduce(|best, next| if weight(&next) > weight(&best) { next } else { best })
}

fn latency_behind(key: &str) -> Latency {
    match Metric::of_key(key) {
        Ok(
            Metric::Latency(_, Latency::Ttft | Latency::TtftFromSchedule | Latency::FirstChunk | Latency::FirstAnswer)
            | Metric::CachedTokenShare
            | Metric::ServerCachedTokenShare
            | Metric::ServerMeanTtftMs
            | Metric::ServerMeanQueueMs
            | Metric::ServerMeanPrefillMs
            | Metric::ServerMeanKvTransferMs,
        ) => Latency::Ttft,
        Ok(Metric::Latency(_, Latency::Tpot | Latency::Itl) | Metric::ServerMeanDecodeMs) => Latency::Tpot,
        _ => Latency::E2el,
    }
}

/// There is no mean unless every run has the metric.
fn mean(runs: &[CaseResult], metric: impl Fn(&CaseResult) -> Option<f64>) -> Option<f64> {
    Some(runs.iter().map(metric).sum::<Option<f64>>()? / runs.len() as f64)
}

/// A real cache may hold more than the prompts alone account for, such as its own replies. So each kind of miss takes
/// at most what the kinds before it have left.
fn cache_use(runs: &[CaseResult]) -> Option<CacheUse> {
    let cached = mean(runs, |run| run.metrics.cached_share())?;
    let share = |metric: Metric| mean(runs, |run| run.metric(metric));
    let unavoidable = share(Metric::CacheMissUnavoidableShare).map(|share| share.min(1.0 - cached));
    let avoidable = unavoidable.map(|unavoidable| 1.0 - cached - unavoidable);
    let wrong_pod = avoidable.zip(share(Metric::CacheMissWrongPodShare)).map(|(left, share)| share.min(left));
    let evicted = avoidable.zip(wrong_pod).map(|(left, wrong_pod)| left - wrong_pod);
    Some(CacheUse { cached, unavoidable, wrong_pod, evicted })
}

fn busiest_pod_share(runs: &[CaseResult]) -> Option<f64> {
    mean(runs, |run| {
        let counts = || run.provenance.requests_per_pod.values();
        Some(*counts().max().filter(|most| **most > 0)? as f64 / counts().sum::<u64>() as f64)
    })
}

/// The cache is the cause where every pair's misses went the latency's way, and the time went where misses cost it.
fn cache_cause(runs: Runs, parts: &Parts, leading: Option<Part>, cache: Arms<CacheUse>) -> Option<Cause> {
    let way = parts.split().change.points.signum();
    let missed = cache.map(|cache| 1.0 - cache.cached);
    let is_steady = samples(runs.baseline).zip(samples(runs.candidate)).all(|(baseline, candidate)| {
        let cached = Arms { baseline, candidate }.both(|loads| mean(loads, |run| run.metrics.cached_share()));
        cached.is_some_and(|cached| way * cached.rise() < 0.0)
    });
    let is_much_work = (missed.candidate / missed.baseline).ln().abs() >= LEAST_WORK_FACTOR.ln();
    let fits = match leading {
        Some(Part::Prefill) => true,
        Some(Part::KvTransfer | Part::Outside) => false,
        _ => is_much_work && parts.points_of(Part::Prefill).is_none_or(|points| way * points > 0.0),
    };
    if !(is_steady && fits && way * missed.rise() >= LEAST_CACHE_MOVE) {
        return None;
    }
    let explains =
        |kind: fn(CacheUse) -> Option<f64>| cache.both(kind).is_some_and(|it| it.rise() / missed.rise() > 0.5);
    Some(match (explains(|cache| cache.wrong_pod), explains(|cache| cache.evicted)) {
        (true, _) => Cause::Routing,
        (_, true) => Cause::Eviction,
        _ => Cause::Cache,
    })
}
