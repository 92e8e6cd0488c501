//! What the events of a drill cost the requests, and whether the events are proven.

mod episodes;

use brixbench_model::{
    Class, Damage, DrillFlaw, EventKind, EventOutcome, EventRecord, FailureClass, Findings, Invalid, Load, Metric,
    Metrics, RequestPhase, Simulation, Startup, Warning,
};

use self::episodes::{Course, Sign, Stretch};
use crate::Analysis;
use crate::columns::{Clock, Columns, seconds};
use crate::spread::median;

/// The earlier level rests on at least this many requests.
const LEAST_EARLIER_REQUESTS: usize = 10;
/// A request is slow once it takes this many times the earlier p90, and these milliseconds more: for TTFT, then TPOT.
const SLOW_FACTOR: f64 = 1.2;
const SLOW_MARGINS_MS: [f64; 2] = [5.0, 1.0];
/// The cache is followed only where it served this share of the prompts before the first event.
const LEAST_CACHED_SHARE: f64 = 0.1;
/// The service has to stay well for this many times its earlier median E2EL.
const HOLD_REPLY_TIMES: f64 = 3.0;

/// A measured request, with its times on the axis of the events.
struct Request {
    row: usize,
    class: usize,
    sent_s: f64,
    ended_s: f64,
    has_failed: bool,
}

pub fn add_startup(startup: Startup, metrics: &mut Metrics) {
    let parts = [
        (Metric::StartupS, startup.startup_s),
        (Metric::StartupSchedulingS, startup.scheduling_s),
        (Metric::StartupImagePullS, startup.image_pull_s),
        (Metric::StartupModelLoadS, startup.model_load_s),
        (Metric::StartupReadinessS, startup.readiness_s),
    ];
    parts.into_iter().filter(|(_, value)| value.is_some()).for_each(|(metric, value)| metrics.set(metric, value));
}

pub fn add(events: &[EventRecord], analysis: &Analysis, metrics: &mut Metrics, findings: &mut Findings) {
    let (columns, classes) = (&analysis.columns, Load::of(&analysis.header.options).classes);
    let requests = requests(columns);
    let mut outcomes: Vec<_> =
        events.iter().map(|record| EventOutcome { record: record.clone(), damage: None }).collect();
    let mut felt: Vec<_> = outcomes.iter_mut().filter_map(|outcome| Some((outcome.record.at_s?, outcome))).collect();
    felt.sort_by(|a, b| a.0.total_cmp(&b.0));
    let first_s = felt.first().map_or(f64::INFINITY, |(at_s, _)| *at_s);
    let earlier: Vec<_> = requests.iter().filter(|request| request.ended_s < first_s && !request.has_failed).collect();
    let mut flaws = Vec::new();
    if earlier.len() < LEAST_EARLIER_REQUESTS {
        flaws.push(DrillFlaw::NoEarlierLevel { succeeded: earlier.len(), needed: LEAST_EARLIER_REQUESTS });
    } else if !felt.is_empty() {
        let speedup = Simulation::speedup_of(metrics.simulation);
        let reply_s = median(&Vec::from_iter(earlier.iter().map(|request| request.ended_s - request.sent_s)));
        let course = |sign, is_bad: &dyn Fn(&Request) -> Option<bool>| {
            let marks = requests.iter().filter_map(|request| Some((request.sent_s, request.ended_s, is_bad(request)?)));
            Course::new(sign, marks, first_s, HOLD_REPLY_TIMES * reply_s, speedup)
        };
        let is_slow = slowness(columns, &classes, &earlier, speedup);
        let failures = course(Sign::Failure, &|request| Some(request.has_failed));
        let latency = course(Sign::Slowness, &|request| (!request.has_failed).then(|| is_slow(request)));
        let cache = coldness(columns, &earlier).map(|is_cold| course(Sign::ColdCache, &is_cold));
        let stretch = |(at_s, outcome): &(f64, &mut EventOutcome)| Stretch {
            from_s: *at_s,
            settled_s: outcome.record.ended_s.unwrap_or(f64::INFINITY),
        };
        let stretches: Vec<_> = felt.iter().map(stretch).collect();
        let [errors_end, slowness_end] = [failures, latency].map(|course| course.recoveries(&stretches));
        let cache_end = cache.map(|course| course.recoveries(&stretches));
        let mut outside: Vec<_> = requests.iter().collect();
        // A request that two events could have harmed counts for the later one.
        for (index, (at_s, outcome)) in felt.iter_mut().enumerate().rev() {
            let recovered_s = errors_end[index].zip(slowness_end[index]).map(|(a, b)| a.max(b));
            let is_within =
                |it: &mut &Request| it.ended_s >= *at_s && it.sent_s <= recovered_s.unwrap_or(f64::INFINITY);
            let aftermath: Vec<_> = outside.extract_if(.., is_within).collect();
            outcome.damage = Some(Damage {
                requests: requests.len() as u64,
                recovery_s: recovered_s.map(|time_s| time_s - *at_s),
                cache_recovery_s: cache_end.as_ref().and_then(|ends| Some(ends[index]? - *at_s)),
                ..losses(columns, &aftermath)
            });
        }
        add_totals(
            &Vec::from_iter(felt.iter().filter_map(|(_, it)| it.damage)),
            cache_end.is_some(),
            metrics,
            findings,
        );
        apply_error_budget(columns, &classes, &outside, findings);
    }
    flaws.extend(outcomes.iter().filter_map(flaw));
    flaws.extend(events.iter().all(|event| event.is_skipped).then_some(DrillFlaw::NothingSimulated));
    flaws.extend(metrics.number(Metric::RequestsHeldByCap).filter(|held| *held > 0.0).map(DrillFlaw::ClosedLoop));
    findings.invalid.extend(flaws.into_iter().map(Invalid::Drill));
    findings.warnings.extend(events.iter().filter(|it| it.is_skipped).map(|it| Warning::EventSkipped(it.label())));
    metrics.events = Some(outcomes);
}

/// They are in the order of their sending. A request that the client hung up on is neither lost nor served.
fn requests(columns: &Columns) -> Vec<Request> {
    let (zero_ns, _) = columns.measured_span();
    let rows = columns.rows(Some(RequestPhase::Measured)).into_iter().filter(|&row| !columns.details[row].is_cancelled);
    let request = |row: usize| Request {
        row,
        class: columns.details[row].class.unwrap_or(0).into(),
        sent_s: seconds(columns.sent_ns[row] - zero_ns),
        ended_s: seconds(columns.end_ns[row] - zero_ns),
        has_failed: !columns.succeeded[row],
    };
    let mut requests: Vec<_> = rows.map(request).collect();
    requests.sort_by(|a, b| a.sent_s.total_cmp(&b.sent_s));
    requests
}

/// A request is slow where it is above its class's earlier level, and also misses the goodput limits if there are any.
fn slowness(columns: &Columns, classes: &[Class], earlier: &[&Request], speedup: f64) -> impl Fn(&Request) -> bool {
    let latencies = |row: usize| [Some(columns.wait_ms(row, Clock::Sent)), columns.tpot_ms(row)];
    let limits_of = |class: usize| {
        [0, 1].map(|latency| {
            let own = earlier.iter().filter(|request| request.class == class);
            let mut values: Vec<_> = own.filter_map(|request| latencies(request.row)[latency]).collect();
            values.sort_by(f64::total_cmp);
            values.get(values.len() * 9 / 10).map(|p90| SLOW_FACTOR * p90 + SLOW_MARGINS_MS[latency] * speedup)
        })
    };
    let limits: Vec<_> = (0..classes.len()).map(limits_of).collect();
    move |&Request { row, class, .. }| {
        let goodput = &classes[class].options.goodput;
        let is_over =
            |(value, limit): (Option<f64>, Option<f64>)| value.zip(limit).is_some_and(|(value, limit)| value > limit);
        latencies(row).into_iter().zip(limits[class]).any(is_over)
            && (goodput.is_empty() || !columns.meets(row, goodput, Clock::Sent))
    }
}

/// A request is cold where the cache served under half of the share that it served shortly before the first event.
fn coldness(columns: &Columns, earlier: &[&Request]) -> Option<impl Fn(&Request) -> Option<bool>> {
    let share = |request: &Request| {
        let details = &columns.details[request.row];
        Some(f64::from(details.cached_tokens.filter(|_| !request.has_failed)?) / f64::from(details.input_tokens.max(1)))
    };
    let shares: Vec<_> = earlier[earlier.len() / 2..].iter().filter_map(|request| share(request)).collect();
    let usual = Some(crate::spread::mean(&shares)).filter(|usual| *usual >= LEAST_CACHED_SHARE)?;
    Some(move |request: &Request| Some(share(request)? < usual / 2.0))
}

fn losses(columns: &Columns, aftermath: &[&Request]) -> Damage {
    let mut damage = Damage::default();
    for &&Request { row, has_failed, .. } in aftermath {
        if has_failed {
            let has_begun = columns.output_tokens[row] > 0 || columns.first_token_ns[row] < columns.end_ns[row];
            damage.requests_lost += 1;
            *match columns.failures.get(&row).map(|failure| failure.class) {
                Some(FailureClass::Timeout) => &mut damage.requests_stalled,
                _ if has_begun => &mut damage.requests_cut,
                _ => &mut damage.requests_refused,
            } += 1;
        }
    }
    let served = || aftermath.iter().filter(|request| !request.has_failed).map(|request| request.row);
    damage.worst_ttft_ms = served().filter_map(|row| columns.ttft_ms(row, Clock::Sent)).reduce(f64::max);
    damage.worst_e2el_ms = served().map(|row| columns.e2el_ms(row, Clock::Sent)).reduce(f64::max);
    damage
}

fn add_totals(damages: &[Damage], follows_cache: bool, metrics: &mut Metrics, findings: &mut Findings) {
    let sum = |count: fn(&Damage) -> u64| damages.iter().map(count).sum::<u64>();
    metrics.set(Metric::RequestsLost, sum(|it| it.requests_lost));
    metrics.set(Metric::RequestsRefused, sum(|it| it.requests_refused));
    metrics.set(Metric::RequestsCut, sum(|it| it.requests_cut));
    metrics.set(Metric::RequestsStalled, sum(|it| it.requests_stalled));
    metrics.set(Metric::WorstTtftMs, damages.iter().filter_map(|it| it.worst_ttft_ms).reduce(f64::max));
    metrics.set(Metric::WorstE2elMs, damages.iter().filter_map(|it| it.worst_e2el_ms).reduce(f64::max));
    let longest =
        |time: fn(&Damage) -> Option<f64>| damages.iter().try_fold(0.0, |most: f64, it| Some(most.max(time(it)?)));
    metrics.set(Metric::RecoveryS, longest(|it| it.recovery_s));
    if follows_cache {
        metrics.set(Metric::CacheRecoveryS, longest(|it| it.cache_recovery_s));
    }
    findings.warnings.extend(metrics.number(Metric::RecoveryS).is_none().then_some(Warning::NoRecovery));
}

/// The failures of the aftermath are the drill's result, so the budget counts only the requests `outside` it.
fn apply_error_budget(columns: &Columns, classes: &[Class], outside: &[&Request], findings: &mut Findings) {
    findings.invalid.retain(|reason| !reason.is_about_failed_requests());
    for (index, class) in classes.iter().enumerate() {
        let own = || outside.iter().filter(|request| request.class == index);
        let (attempts, failed) = (own().count() as f64, own().filter(|request| request.has_failed).count() as f64);
        if failed > class.options.max_error_rate * attempts {
            let commonest = own().find_map(|request| columns.failures.get(&request.row)).map(|it| it.message.clone());
            let reason = Invalid::too_many_errors(failed, attempts, class.options.max_error_rate, commonest);
            let reason = Invalid::OutsideAftermath(reason.into());
            findings
                .invalid
                .push(class.name.clone().map_or(reason.clone(), |name| Invalid::OfClass(name, reason.into())));
        }
    }
}

fn flaw(EventOutcome { record, damage }: &EventOutcome) -> Option<DrillFlaw> {
    let (label, hit) = (record.label(), &record.hit);
    let is_harmless = damage.is_some_and(|damage| damage.requests_lost == 0 && damage.recovery_s == Some(0.0));
    let has_a_victim = matches!(record.kind, EventKind::Kill | EventKind::Stop);
    let all_are = |serving: Option<bool>| !hit.is_empty() && hit.iter().all(|it| it.was_serving == serving);
    Some(match (record.at_s, record.ended_s) {
        _ if record.is_skipped => return None,
        (None, Some(_)) => DrillFlaw::HitNothing(label),
        (None, None) => DrillFlaw::NeverTookEffect(label),
        _ if all_are(Some(false)) => {
            DrillFlaw::HitIdle { event: label, idle: hit.iter().map(|it| it.name.clone()).collect() }
        }
        _ if has_a_victim && record.replicas > 1 && all_are(None) && is_harmless => DrillFlaw::Unproven(label),
        // The survivors of a kill may carry the load for longer than it lasts, and objects may stay to its end.
        (_, None) if !has_a_victim && record.kind != EventKind::Apply => DrillFlaw::Unfinished(label),
        _ => return None,
    })
}
