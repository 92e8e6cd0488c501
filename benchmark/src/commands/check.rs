//! `brixbench check`.

mod estimate;

use std::fmt::Write as _;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use brixbench_model::{Amount, Arrivals, Class, Metric, Searched, Threshold};
use brixbench_scenario::process::{Process, Processes};
use brixbench_scenario::settings::{Flags, Settings, TargetKind};
use brixbench_scenario::{Aibrix, Case, ClientKind, Provider, Running, Scenario, Serving, Source};
use brixbench_store::redact;

use self::estimate::Luck;
use crate::selection::SCENARIO_FOLDER;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  brixbench check nightly.yaml\n  brixbench check testdata/scenarios")]
pub struct Args {
    /// Scenario files, or folders of them
    #[arg(value_name = "SCENARIO", default_value = SCENARIO_FOLDER)]
    paths: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut code = ExitCode::SUCCESS;
    let flags = Flags { target: Some(TargetKind::Cluster), ..Default::default() };
    let on_cluster = Settings::from_env(&std::env::current_dir()?, &flags)?;
    for path in args.paths {
        let files = if path.is_dir() { brixbench_scenario::scenario_files(&path)? } else { vec![path.clone()] };
        ensure!(!files.is_empty(), "there is no *.yaml in {}", path.display());
        for file in files {
            let read = brixbench_scenario::read(&file)
                .and_then(|scenario| Ok((crate::suite::check_datasets(&Vec::from_iter(&scenario.cases))?, scenario)));
            match read {
                Ok((datasets, scenario)) => {
                    let mut text = plan(&scenario, &on_cluster)?;
                    for (path, notes) in datasets.iter().filter(|(_, notes)| !notes.is_empty()) {
                        writeln!(text, "  {}", path.display())?;
                        notes.iter().try_for_each(|note| writeln!(text, "    {note}"))?;
                    }
                    super::show(redact::scrub(&text));
                }
                Err(error) => code = brixbench_client::exit_code(Err(error)),
            }
        }
    }
    Ok(code)
}

fn plan(scenario: &Scenario, on_cluster: &Settings) -> Result<String> {
    let mut text = format!("{} ({})\n", scenario.name, scenario.path.display());
    // The baseline stands for the points of a study.
    let study_of = |case: &Case| scenario.studies.iter().find(|study| study.points[study.baseline].case == case.name);
    for case in scenario.cases.iter().filter(|case| !case.is_studied || study_of(case).is_some()) {
        let name = study_of(case).map_or(&case.name, |study| &study.name);
        writeln!(text, "  {}\n    serving: {}\n    load:    {}", name, serving(case), load(case))?;
        if case.serving.stack().is_some_and(|stack| matches!(stack.provider, Provider::Aibrix(_))) {
            let (seconds, requests) = (Aibrix::REQUEST_LIMIT_S, Aibrix::MAX_REQUESTS_AT_ONCE);
            writeln!(
                text,
                "    limits:  as released, AIBrix cuts a request at {seconds} s, and admits {requests} at once"
            )?;
        }
        case.events.iter().try_for_each(|event| writeln!(text, "    event:   {event}"))?;
        if let Some(capacity) = case.capacity {
            writeln!(text, "    search:  from {} to {}", capacity.min, capacity.over.show(capacity.max))?;
        }
        if let Some(study) = study_of(case) {
            let (points, baseline) = (study.points.len(), study.describe(study.baseline));
            writeln!(text, "    tune:    {} over {points} points, against {baseline}", study.goal)?;
            writeln!(text, "    budget:  {}", estimate::purchase(study, case))?;
        }
        if let Err(error) = crate::suite::check_case(case, on_cluster) {
            let place = if case.serving.stack().is_some() { " on a cluster" } else { "" };
            writeln!(text, "    warning: a run{place} would stop here: {error:#}")?;
        }
        case.warnings.iter().try_for_each(|warning| writeln!(text, "    warning: {warning}"))?;
    }
    for comparison in &scenario.comparisons {
        let (candidates, most) = (comparison.candidates.join(", "), comparison.max_repeat);
        let least = estimate::least_pairs(comparison);
        let mut runs = if most > least { format!("{least} to {most}") } else { least.to_string() };
        match comparison.loads {
            Some(1) => {}
            Some(loads) => write!(runs, ", with {loads} loads in each")?,
            None => runs += ", each of which may load its engines several times where that saves starts",
        }
        writeln!(
            text,
            "  {}\n    compare: {candidates} against {}; runs of each: {runs}",
            comparison.name, comparison.baseline
        )?;
        writeln!(text, "    gates:   {}", gates(&comparison.thresholds))?;
        if most == 1 && comparison.stated_noise_pct.is_none() && scenario.history_of(&comparison.baseline).is_none() {
            writeln!(
                text,
                "    warning: one pair cannot pass without a `History` or a stated `noise`; remove `repeat`"
            )?;
        }
        if scenario.could_share(comparison)
            && least > 1
            && comparison.arms().filter_map(|arm| scenario.case(arm)).all(|arm| arm.workload.kind == ClientKind::Native)
        {
            let starts = least as usize * comparison.arms().count();
            writeln!(
                text,
                "    hint:    the arms have the same engines; `shareEngines: true` starts them once, not {starts} times"
            )?;
        }
    }
    for plan in &scenario.histories {
        let from = plan.from.clone().unwrap_or_else(|| on_cluster.log_dir.display().to_string());
        writeln!(text, "  {}\n    history: {} against its last {} runs in {from}", plan.name, plan.case, plan.runs)?;
        writeln!(text, "    gates:   {}", gates(&plan.thresholds))?;
    }
    if scenario.cases.iter().any(|case| !case.is_studied) {
        let [least, most] = [Luck::Best, Luck::Worst].map(|luck| estimate::of(scenario, luck));
        let besides = if scenario.studies.is_empty() { "" } else { ", besides the budgets of the studies" };
        writeln!(text, "  in all: at least {least}\n          at most {most}{besides}")?;
    }
    Ok(text)
}

fn gates(thresholds: &[Threshold]) -> String {
    let show =
        |it: &Threshold| match it.is_default && Metric::of_key(&it.metric).is_ok_and(Metric::is_share_of_requests) {
            // Its threshold in points depends on the baseline.
            true => it.metric.clone(),
            false => format!("{} {}%", it.metric, it.percent),
        };
    thresholds.iter().map(show).collect::<Vec<_>>().join(", ")
}

fn serving(case: &Case) -> String {
    let stack = match &case.serving {
        Serving::Process(processes) => return local(processes),
        Serving::Endpoint(url) => return format!("endpoint {}", redact::text(url.as_str())),
        Serving::Kubernetes(stack) => stack,
    };
    let source = match &stack.provider {
        Provider::Plain(service) => format!("behind Service {}:{}", service.name, service.port),
        Provider::Service(Running { service, .. }) => {
            return format!(
                "the running Service {}/{}:{}, from a client in {}",
                service.namespace, service.name, service.port, stack.namespace
            );
        }
        Provider::Aibrix(aibrix) => {
            let source = match &aibrix.source {
                Source::Version(name) | Source::Commit(name) => name.clone(),
                Source::LocalPath(path) => path.display().to_string(),
            };
            let control_plane = if aibrix.fullstack { "reinstalls the control plane" } else { "shared control plane" };
            format!("{source} ({control_plane})")
        }
        other => other.version().unwrap_or_default().into(),
    };
    let roles: Vec<_> = stack.topology.roles.iter().map(|role| format!("{} x {}", role.replicas, role.name)).collect();
    let header = case.workload.routing_strategy().filter(|_| matches!(stack.provider, Provider::Aibrix(_)));
    let routing = header.or(stack.topology.routing.clone()).map(|name| format!(", routing {name}")).unwrap_or_default();
    format!("{} {source} in {}: {}{routing}", case.serving.provider_name(), stack.namespace, roles.join(" + "))
}

fn local(Processes { all, serves, .. }: &Processes) -> String {
    let command = |process: &Process| redact::copy(&process.words()).join(" ");
    if let [lone] = &all[..] {
        return format!("process `{}`", command(lone));
    }
    let lines =
        all.iter().map(|process| format!("\n      {} x {}: `{}`", process.replicas, process.name, command(process)));
    format!("processes behind {}{}", all[*serves].name, lines.collect::<String>())
}

fn load(Case { workload, capacity, .. }: &Case) -> String {
    let describe = |class: &Class| describe(class, capacity.is_some_and(|search| search.over == Searched::Rate));
    let line = |class: &Class| match &class.name {
        Some(name) => format!("\n      {name}: {}", describe(class)),
        None => format!(" {}", describe(class)),
    };
    let lines: String = workload.load().classes.iter().map(line).collect();
    format!("{}, {}:{lines}", workload.kind.name(), workload.model().unwrap_or_default())
}

fn describe(class @ Class { options, .. }: &Class, is_rate_searched: bool) -> String {
    let (input, output) = class.typical_lengths();
    let amount = match class.amount {
        Amount::Seconds(seconds) => format!("{seconds} s"),
        Amount::Count(count) if class.prompts.are_agents() && options.no_oversample => {
            format!("up to {count} sessions")
        }
        Amount::Count(_) if let Some(window) = options.window => format!("the window {window}"),
        Amount::Count(count) if class.counts_sessions() => format!("{count} sessions"),
        Amount::Count(count) => format!("{count} requests"),
    };
    let prompts = match &options.dataset_path {
        Some(path) => format!("from {}", path.display()),
        None if class.counts_sessions() => format!("of {} requests of about {input} + {output} tokens", class.turns()),
        None if !class.api.generates() => format!("for {} of {input} tokens", class.kind()),
        None => format!("of {input} + {output} tokens"),
    };
    let pace = match class.arrivals {
        _ if is_rate_searched => "at the rates of its search".into(),
        Arrivals::Ramp { start, end, .. } => format!("from {start} to {end}/s"),
        Arrivals::Recorded => "at the trace's times".into(),
        Arrivals::Curve(_) => format!("on a curve of up to {}/s", class.arrivals.peak_rate()),
        Arrivals::Steady(_) | Arrivals::Unpaced => format!("at {}/s", class.arrivals.peak_rate()),
    };
    let cap = options.max_concurrency.map(|cap| format!(", at most {cap} at once")).unwrap_or_default();
    format!("{amount} {prompts} {pace}{cap}")
}
