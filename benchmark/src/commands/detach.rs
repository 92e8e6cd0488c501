//! `brixbench run --detach`: the same run, as a Job on the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf, absolute};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use brixbench_deploy::cluster::{Cluster, DETACHED_FILES, DETACHED_RUNS, Detached, Submission};
use brixbench_scenario::settings::{Settings, Submitter, TargetKind};
use brixbench_scenario::{Case, Provider, Scenario, SecretSource, Serving, Source, Step};
use brixbench_store::files::{self, MIB};

use crate::console::Console;
use crate::log::Log;
use crate::repeat::quoted;
use crate::selection::Selection;
use crate::suite;

const USUAL_IMAGE: &str = "busybox:1.37.0";
/// The files are packed in memory.
const MOST_BYTES: u64 = 2048 * MIB;
/// The files that hold secrets have to fit into one Secret.
const MOST_SECRET_BYTES: usize = 900 << 10;
const CA_BUNDLES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];
/// These settings are about this machine, or are given as arguments.
const LOCAL_SETTINGS: [&str; 7] =
    ["SCENARIO", "TARGET", "LOG_DIR", "RESUME", "CLIENT_BINARY", "HARNESS_BINARY", "STATE_NAMESPACE"];

#[derive(clap::Args)]
#[command(next_help_heading = "Detached runs")]
#[group(id = "detached")]
pub struct Args {
    /// Run the harness as a Job on the cluster, and return at once
    #[arg(long)]
    pub detach: bool,
    /// The image of that Job. It needs a shell, and helm and git where the scenario does
    #[arg(long, requires = "detach", default_value = USUAL_IMAGE, value_name = "IMAGE")]
    harness_image: String,
    /// The size of the volume that holds the run's folder
    #[arg(long, requires = "detach", default_value = "10Gi", value_name = "SIZE")]
    volume_size: String,
    /// The storage class of that volume [default: the cluster's]
    #[arg(long, requires = "detach", value_name = "NAME")]
    storage_class: Option<String>,
}

/// `test_arguments` are the filters and the flags of the test library.
pub fn run(args: Args, settings: Settings, selection: &Selection, test_arguments: Vec<String>) -> Result<ExitCode> {
    let scenario = check(&args, &settings, selection)?;
    let (settings, cases, console) = (Arc::new(settings), Vec::from_iter(selection.cases()), Console::new(false));
    cases
        .iter()
        .try_for_each(|case| suite::check_case(case, &settings).with_context(|| format!("case {}", case.name)))?;
    suite::check_datasets(&cases)?;
    let path = scenario.path.canonicalize()?;
    let bundle = CA_BUNDLES.map(PathBuf::from).into_iter().find(|path| path.is_file());
    let named = brixbench_scenario::named_files().into_iter().chain([path.clone()]).chain(bundle.clone());
    let (archive, secret_files) = pack(named.map(absolute).collect::<Result<_, _>>()?)?;
    let words = [arguments(&settings, &path), test_arguments].concat();
    let name = format!("{}-{:04x}", files::slug(&scenario.name).replace(['.', '_'], "-"), suite::fresh_salt() >> 48);

    suite::runtime()?.block_on(async {
        let cluster = Cluster::connect(settings.clone(), Log::new(&console)).await?;
        let cluster = cluster.with_state_in_reach(&suite::namespaces(&cases)).await?;
        console.say(&format!("Target: {}", cluster.target()));
        // A Job adds to its name, and the whole has to fit into a label.
        let name = name[name.len().saturating_sub(40)..].trim_start_matches('-').to_owned();
        let run = format!("{}/{name}", cluster.state_namespace());
        let submitter =
            Submitter { run, target: cluster.target().clone(), origin: suite::origin_of(&scenario.path).await };
        let mut variables = variables(&cases, settings.publish || !scenario.histories.is_empty());
        let own = [
            ("BENCHMARK_SUBMITTER", serde_json::to_string(&submitter)?),
            ("BENCHMARK_LOG_DIR", DETACHED_RUNS.into()),
            ("BENCHMARK_STATE_NAMESPACE", cluster.state_namespace().into()),
            (brixbench_scenario::COPIES, DETACHED_FILES.into()),
        ];
        let bundle = bundle.map(|path| ("SSL_CERT_FILE", copy_of(&path)));
        variables.extend(own.into_iter().chain(bundle).map(|(name, value)| (name.into(), value)));
        let submission = Submission {
            name,
            image: args.harness_image,
            volume_size: args.volume_size,
            storage_class: args.storage_class,
            arguments: words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "),
            folder: copy_of(&absolute(&settings.root)?),
            home: copy_of(&std::env::home_dir().unwrap_or("/".into())),
            variables,
            archive,
            secret_files,
        };
        let run =
            Detached::submit(&cluster, &cases, &submission, |object| console.say(&format!("Created {object}"))).await?;
        console.say(&format!("\nThe run {run} has begun, and no longer needs this machine."));
        for (verb, purpose) in [("attach", "follows it"), ("fetch", "brings its folder here"), ("clean", "stops it")] {
            console.say(&format!("  `brixbench {verb} {run}` {purpose}"));
        }
        Ok(ExitCode::SUCCESS)
    })
}

/// Refuses what works only on this machine.
fn check<'a>(args: &Args, settings: &Settings, selection: &'a Selection) -> Result<&'a Scenario> {
    ensure!(
        settings.target() == TargetKind::Cluster,
        "--detach runs on a cluster; name a scenario, and no other --target"
    );
    ensure!(
        settings.resume.is_none(),
        "--detach cannot continue a run from this machine; it resumes its own by itself"
    );
    let [scenario] = &selection.scenarios[..] else { bail!("--detach runs one scenario; name it with --scenario") };
    for case in selection.cases() {
        let problem = match &case.serving {
            Serving::Process(_) => "starts programs of this machine",
            Serving::Endpoint(_) => continue,
            Serving::Kubernetes(stack) => match &stack.provider {
                Provider::Aibrix(aibrix) if aibrix.fullstack => {
                    "reinstalls a control plane, which takes an administrator's rights"
                }
                Provider::Aibrix(aibrix) if !matches!(aibrix.source, Source::Version(_)) => {
                    "builds an image, which a pod cannot do"
                }
                _ if args.harness_image != USUAL_IMAGE => continue,
                Provider::Dynamo(_) | Provider::Llmd(_) => {
                    "needs helm and git; name an image that has them with --harness-image"
                }
                _ if stack.manifest.is_rendered && !stack.manifest.objects.is_empty() => {
                    "needs helm or kustomize; name an image that has it with --harness-image"
                }
                _ => continue,
            },
        };
        bail!("the case {} cannot be detached, since it {problem}", case.name);
    }
    for test in &selection.tests {
        if let Step::History(index) = test.step {
            let is_in_a_store = scenario.histories[index].from.as_deref().is_some_and(brixbench_publish::is_published);
            ensure!(
                is_in_a_store,
                "{} reads earlier runs from this machine; give it a `from` in a store",
                selection.name(test)
            );
        }
    }
    Ok(scenario)
}

fn copy_of(path: &Path) -> String {
    format!("{DETACHED_FILES}{}", path.display())
}

fn arguments(settings: &Settings, scenario: &Path) -> Vec<String> {
    let mut words = vec![
        format!("--scenario={}", copy_of(scenario)),
        format!("--benchmark.reset={}", settings.reset),
        format!("--benchmark.cleanup={}", settings.cleanup),
        format!("--benchmark.pod-monitoring={}", settings.pod_monitoring),
        format!("--benchmark.publish={}", settings.publish),
        format!("--benchmark.publish-strict={}", settings.publish_strict),
    ];
    words.extend(settings.keep.then(|| "--keep".into()));
    words.extend(settings.timeout.map(|limit| format!("--timeout={}", limit.as_secs_f64())));
    words.extend(settings.set.iter().map(|setting| format!("--set={setting}")));
    words
}

/// Gives the variables of this environment that the run reads.
fn variables(cases: &[&Case], uses_a_store: bool) -> BTreeMap<String, String> {
    let has_llmd =
        cases.iter().filter_map(|case| case.serving.stack()).any(|it| matches!(it.provider, Provider::Llmd(_)));
    let prefixes = [("AWS_", uses_a_store), ("TOS_", uses_a_store), ("LLMD_REGISTRY_", has_llmd)];
    let secrets = cases.iter().filter_map(|case| case.serving.stack()).flat_map(|stack| &stack.secrets);
    let named: BTreeSet<_> = secrets
        .filter_map(
            |secret| if let SecretSource::Env(variables) = &secret.source { Some(variables.values()) } else { None },
        )
        .flatten()
        .collect();
    let is_read = |name: &String| match name.strip_prefix("BENCHMARK_") {
        Some(setting) => !LOCAL_SETTINGS.contains(&setting),
        None => {
            prefixes.iter().any(|(prefix, is_used)| *is_used && name.starts_with(prefix))
                || named.contains(name)
                || ["OPENAI_API_KEY", "HF_TOKEN", "HF_ENDPOINT"].contains(&name.as_str())
        }
    };
    let all =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    all.filter(|(name, _)| is_read(name)).collect()
}

/// Gives a tar archive of the files and folders. A file that holds a secret is given apart, and is a link in the archive.
fn pack(mut waiting: Vec<PathBuf>) -> Result<(Vec<u8>, BTreeMap<String, String>)> {
    let (mut archive, mut secrets, mut seen) = (tar::Builder::new(Vec::new()), BTreeMap::new(), BTreeSet::new());
    while let Some(path) = waiting.pop() {
        let cannot = || format!("cannot pack {}", path.display());
        // A path may go through `..`, which a tar archive cannot hold.
        let folder = path.parent().map(Path::canonicalize).transpose().with_context(cannot)?.unwrap_or_default();
        let name = folder.join(path.file_name().unwrap_or_default());
        let name = name.strip_prefix("/")?;
        if path.is_dir() {
            if seen.insert(path.canonicalize()?) {
                let entries = path.read_dir().with_context(cannot)?.flatten();
                waiting.extend(entries.filter(|entry| entry.file_name() != ".git").map(|entry| entry.path()));
            }
            continue;
        }
        let size = archive.get_ref().len() as u64 + path.metadata().with_context(cannot)?.len();
        ensure!(
            size <= MOST_BYTES,
            "{}: the scenario's files are over the limit of {} MiB",
            path.display(),
            MOST_BYTES / MIB
        );
        let is_yaml =
            path.extension().is_some_and(|it| it.eq_ignore_ascii_case("yaml") || it.eq_ignore_ascii_case("yml"));
        match is_yaml
            .then(|| files::read_text(&path, MOST_BYTES))
            .transpose()?
            .filter(|text| crate::inputs::has_secret(&path, text))
        {
            Some(text) => {
                let (key, mut link) = (format!("file-{}.yaml", secrets.len()), tar::Header::new_gnu());
                link.set_entry_type(tar::EntryType::Symlink);
                link.set_size(0);
                archive.append_link(&mut link, name, Submission::secret_path(&key))?;
                secrets.insert(key, text);
            }
            None => archive.append_path_with_name(&path, name).with_context(cannot)?,
        }
    }
    let secret_bytes: usize = secrets.values().map(String::len).sum();
    ensure!(
        secret_bytes <= MOST_SECRET_BYTES,
        "the files that hold secrets do not fit into a Secret; move those to `secrets`"
    );
    Ok((archive.into_inner()?, secrets))
}
