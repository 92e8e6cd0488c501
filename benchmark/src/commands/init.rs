//! `brixbench init`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use brixbench_store::files;

use crate::console::Console;

const STARTER: [(&str, &str); 3] = [
    ("testdata/scenarios/starter.yaml", include_str!("../../starter/scenario.yaml")),
    ("testdata/benchmarks/starter.yaml", include_str!("../../starter/workload.yaml")),
    ("testdata/deployments/starter.yaml", include_str!("../../starter/manifest.yaml")),
];

#[derive(clap::Args)]
#[command(after_help = "Example:\n  brixbench init my-benchmarks && cd my-benchmarks && brixbench run")]
pub struct Args {
    /// Where to write `testdata/`
    #[arg(default_value = ".")]
    dir: PathBuf,
}

pub fn run(Args { dir }: Args) -> Result<ExitCode> {
    if let Some(taken) = STARTER.iter().map(|(path, _)| dir.join(path)).find(|path| path.exists()) {
        bail!("{} exists already; nothing was written", taken.display());
    }
    let console = Console::new(false);
    for (path, text) in STARTER {
        files::write(&dir.join(path), text)?;
        console.say(&format!("Wrote {}", dir.join(path).display()));
    }
    files::write_json(&dir.join("testdata/schema/scenario.json"), &brixbench_scenario::scenario_schema())?;
    files::write_json(&dir.join("testdata/schema/workload.json"), &brixbench_scenario::workload_schema())?;
    console.say(&format!(
        "\nIn {}:\n  brixbench run                  on the simulator\n  brixbench run --scenario {}   on a GPU cluster",
        dir.display(),
        STARTER[0].0
    ));
    Ok(ExitCode::SUCCESS)
}
