//! What a search goes through, and the scenario at each of those.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use brixbench_deploy::{Commands, Commit, Repository, scratch};
use brixbench_model::{display, text};
use brixbench_scenario::process::Processes;
use brixbench_scenario::settings::Settings;
use brixbench_scenario::{Aibrix, Case, Overrides, Provider, Scenario, Serving, Source};
use brixbench_store::redact;
use tempfile::TempDir;

use super::Args;
use crate::commands::remark;

const MAX_CANDIDATES: usize = 10_000;

pub struct Candidates {
    /// From the good one to the bad one.
    pub all: Vec<Candidate>,
    kind: Kind,
    case: String,
}

pub struct Candidate {
    /// A commit's whole hash, or a value.
    pub name: String,
    /// Only a commit has a subject.
    subject: Option<String>,
}

enum Kind {
    /// `scenario` and `here` are the scenario and the working folder, within the clone.
    Commits {
        repository: PathBuf,
        clone: TempDir,
        scenario: PathBuf,
        here: PathBuf,
    },
    Gateway {
        repository: String,
    },
    Values {
        variable: String,
    },
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = self.subject.as_ref().map(|subject| format!(" ({})", display::one_line(subject)));
        write!(f, "{}{}", self.short(), subject.unwrap_or_default())
    }
}

impl Candidate {
    pub fn short(&self) -> String {
        if self.subject.is_some() {
            format!("{:.10}", self.name)
        } else {
            redact::scrub(&display::one_line(&self.name))
        }
    }
}

impl Candidates {
    pub async fn of(args: &Args, settings: &Settings) -> Result<Self> {
        let (kind, all) = match (&args.variable, args.good.as_deref().zip(args.bad.as_deref())) {
            (Some(variable), _) => {
                for value in &args.values {
                    let mut settings = settings.clone();
                    settings.set.push(format!("variables.{}={value}", variable.trim_start_matches("variables.")));
                    // Reading the case shows whether the value is filled into a secret. A fault shows at its own turn.
                    let _ = read_case(&settings, &args.case);
                }
                values(variable, &args.values)?
            }
            (None, revisions) => {
                let (kind, commits) =
                    commits(args, revisions.context("name --good and --bad")?.into(), settings).await?;
                (kind, commits.into_iter().map(|it| Candidate { name: it.hash, subject: Some(it.subject) }).collect())
            }
        };
        ensure!(
            all.len() <= MAX_CANDIDATES,
            "a search is limited to {MAX_CANDIDATES} candidates, and these are {}",
            all.len()
        );
        let candidates = Self { all, kind, case: args.case.clone() };
        // A slip shows at both ends before either costs GPU time.
        for end in [candidates.all.len() - 1, 0] {
            let prepared = candidates.prepare(end, &mut settings.clone()).await;
            prepared.with_context(|| format!("at {}", candidates.all[end]))?;
        }
        Ok(candidates)
    }

    /// Such as `values of TAG`.
    pub fn subject(&self) -> String {
        match &self.kind {
            Kind::Commits { .. } => "commits".into(),
            Kind::Gateway { .. } => "commits of AIBrix".into(),
            Kind::Values { variable } => format!("values of {variable}"),
        }
    }

    /// By a value, or by the start of a hash.
    pub fn position(&self, name: &str) -> Result<usize> {
        let is_it = |it: &Candidate| it.name == name || (it.subject.is_some() && it.name.starts_with(name));
        match (self.all.iter().position(is_it), self.all.iter().rposition(is_it)) {
            (Some(first), Some(last)) if first == last => Ok(first),
            _ => bail!("--skip {name} does not name exactly one of the {}", self.subject()),
        }
    }

    /// The scenario at one candidate, with our case alone. It may change the settings.
    pub async fn prepare(&self, position: usize, settings: &mut Settings) -> Result<Scenario> {
        let name = &self.all[position].name;
        match &self.kind {
            Kind::Commits { repository, clone, scenario, here } => {
                let commands = Commands::default();
                let lacking = Repository::existing(&commands, repository).check_out_to(clone.path(), name).await?;
                if !lacking.is_empty() {
                    let files = display::some_of(&Vec::from_iter(lacking.iter().map(|file| file.to_string_lossy())));
                    remark(format!(
                        "warning: at {name:.10}, {files} are only pointers of Git LFS; `git lfs fetch --all` brings their content"
                    ));
                }
                settings.scenario = Some(scenario.clone());
                let mut scenario = read_case(settings, &self.case)?;
                if let Serving::Process(processes) = &mut scenario.cases[0].serving {
                    processes.folder = here.ancestors().find(|folder| folder.is_dir()).unwrap_or(clone.path()).into();
                    link_untracked(processes, &settings.root).await?;
                }
                Ok(scenario)
            }
            Kind::Gateway { repository } => {
                settings.mirrors.aibrix_repository.clone_from(repository);
                let mut scenario = read_case(settings, &self.case)?;
                aibrix(&mut scenario.cases[0])?.source = Source::Commit(name.clone());
                Ok(scenario)
            }
            Kind::Values { variable } => {
                let key = format!("variables.{variable}");
                settings.set.push(format!("{key}={name}"));
                let scenario = read_case(settings, &self.case)?;
                ensure!(
                    scenario.cases[0].setup.contains_key(&key),
                    "the case {} does not use `${{{variable}}}`",
                    self.case
                );
                Ok(scenario)
            }
        }
    }
}

/// Links what a command names and no commit holds, such as a model or a virtual environment, into the clone.
async fn link_untracked(processes: &Processes, working_folder: &Path) -> Result<()> {
    let commands = Commands::default();
    let repository = Repository::existing(&commands, working_folder);
    for name in processes.possible_paths() {
        let is_inside =
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if !is_inside || !working_folder.join(name).exists() {
            continue;
        }
        // The topmost missing folder is linked, since a program may need its neighbours.
        let ancestors = Vec::from_iter(Path::new(name).ancestors());
        for part in ancestors.into_iter().rev().filter(|part| !processes.folder.join(part).exists()) {
            if !repository.tracks(&part.to_string_lossy()).await {
                let link = processes.folder.join(part);
                link.parent().map_or(Ok(()), std::fs::create_dir_all)?;
                std::os::unix::fs::symlink(working_folder.join(part), link)?;
            }
        }
    }
    Ok(())
}

fn values(variable: &str, values: &[String]) -> Result<(Kind, Vec<Candidate>)> {
    ensure!(values.len() > 1, "--values needs at least a good and a bad value, with spaces between them");
    if let Some((_, twice)) = values.iter().enumerate().find(|(position, value)| values[..*position].contains(value)) {
        bail!("--values has {} twice", redact::named(variable, twice));
    }
    redact::learn(&serde_json::json!({variable: values}));
    let all = values.iter().map(|value| Candidate { name: value.clone(), subject: None }).collect();
    Ok((Kind::Values { variable: variable.trim_start_matches("variables.").into() }, all))
}

async fn commits(args: &Args, revisions: [&str; 2], settings: &Settings) -> Result<(Kind, Vec<Commit>)> {
    let commands = Commands::default();
    let path = args.scenario.canonicalize().with_context(|| format!("cannot read {}", args.scenario.display()))?;
    let own = Repository::existing(&commands, path.parent().unwrap_or(&path));
    let found = [own.commit(revisions[0]).await, own.commit(revisions[1]).await];
    let is_aibrix_case = || read_case(settings, &args.case).is_ok_and(|mut it| aibrix(&mut it.cases[0]).is_ok());
    if args.aibrix || (found.iter().all(Result::is_err) && is_aibrix_case()) {
        return of_gateway(&args.case, revisions, settings).await;
    }
    let root =
        own.root().await.with_context(|| format!("{} is in no git repository", path.display()))?.canonicalize()?;
    let [good, bad] = found;
    let lacks = |revision: &str| {
        format!("{} has no revision {revision}; a shallow clone needs `git fetch --unshallow`", root.display())
    };
    let (good, bad) = (good.ok().with_context(|| lacks(revisions[0]))?, bad.ok().with_context(|| lacks(revisions[1]))?);
    let commits = own.commits_between(&good, &bad).await?;
    let clone = scratch(&settings.cache_dir())?;
    Repository::existing(&commands, &root).ensure_whole(&good, &bad).await?;
    let within = |path: &Path| clone.path().join(path.strip_prefix(&root).unwrap_or(Path::new("")));
    let (scenario, here) = (within(&path), within(&settings.root.canonicalize()?));
    Ok((Kind::Commits { repository: root, clone, scenario, here }, commits))
}

async fn of_gateway(case: &str, revisions: [&str; 2], settings: &Settings) -> Result<(Kind, Vec<Commit>)> {
    ensure!(settings.gateway_image.is_none(), "with BENCHMARK_GATEWAY_IMAGE, every commit would run the same gateway");
    let repository = match &aibrix(&mut read_case(settings, case)?.cases[0])?.source {
        Source::LocalPath(checkout) => std::path::absolute(checkout)?.to_string_lossy().into_owned(),
        Source::Version(_) | Source::Commit(_) => settings.mirrors.aibrix_repository.clone(),
    };
    let commands = Commands::default();
    let cache = Repository::cache(&commands, &settings.cache_dir().join("aibrix")).await?;
    let good = cache.fetch_revision(&repository, revisions[0]).await?;
    let bad = cache.fetch_revision(&repository, revisions[1]).await?;
    Ok((Kind::Gateway { repository }, cache.commits_between(&good, &bad).await?))
}

fn aibrix(case: &mut Case) -> Result<&mut Aibrix> {
    if let Serving::Kubernetes(stack) = &mut case.serving
        && let Provider::Aibrix(aibrix) = &mut stack.provider
    {
        return Ok(aibrix);
    }
    bail!("--aibrix needs a case with `provider: aibrix`")
}

fn read_case(settings: &Settings, name: &str) -> Result<Scenario> {
    let (path, set) = (settings.scenario.as_deref().context("name a scenario")?, Overrides::parse(&settings.set)?);
    let scenario = brixbench_scenario::read_with(path, &set)?;
    set.refuse_unused()?;
    let is_it = |case: &&Case| case.name == name || case.sweep.as_ref().is_some_and(|sweep| sweep.case == name);
    let names = |cases: &[&Case]| cases.iter().map(|case| case.name.clone()).collect::<Vec<_>>();
    let mut case = match scenario.cases.iter().filter(is_it).collect::<Vec<_>>()[..] {
        [only] => only.clone(),
        [] => {
            let known: Vec<_> = scenario.cases.iter().map(|case| case.name.as_str()).collect();
            bail!("the scenario has no case `{name}`{}", text::suggestion(name, &known))
        }
        ref points => bail!("`{name}` is a matrix; name one of its points: {}", display::some_of(&names(points))),
    };
    case.shares_engines = false;
    // A slow commit may well break a bound, and must be measured all the same. A search needs its bounds.
    case.expect.bounds.retain(|bound| case.capacity.is_some() && !bound.is_on_capacity());
    Ok(Scenario { cases: vec![case], comparisons: Vec::new(), histories: Vec::new(), ..scenario })
}
