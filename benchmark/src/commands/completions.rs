//! `brixbench completions`.

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  brixbench completions bash > ~/.local/share/bash-completion/completions/brixbench")]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args, mut command: clap::Command) -> Result<ExitCode> {
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "brixbench", &mut script);
    super::show(String::from_utf8_lossy(&script));
    Ok(ExitCode::SUCCESS)
}
