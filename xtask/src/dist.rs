//! `cargo xtask dist`: the archive of a release.

use std::fs::{self, File};
use std::process::{Command, ExitCode};

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};

use crate::image;
use crate::workspace::{self, Run};

pub fn run() -> Result<ExitCode> {
    let (root, binary) = (workspace::root(), image::static_release("brixbench")?);
    let completions = tempfile::tempdir()?;
    for (shell, file) in [("bash", "brixbench.bash"), ("zsh", "_brixbench"), ("fish", "brixbench.fish")] {
        fs::write(completions.path().join(file), Command::new(&binary).args(["completions", shell]).read()?)?;
    }

    let name = format!("brixbench-{}-{}-linux", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let out = root.join(format!("target/dist/{name}.tar.gz"));
    fs::create_dir_all(root.join("target/dist"))?;
    let mut archive = tar::Builder::new(GzEncoder::new(File::create(&out)?, Compression::default()));
    archive.mode(tar::HeaderMode::Deterministic);
    archive.append_path_with_name(&binary, format!("{name}/brixbench"))?;
    archive.append_path_with_name(root.join("README.md"), format!("{name}/README.md"))?;
    archive.append_dir_all(format!("{name}/docs"), root.join("docs"))?;
    archive.append_dir_all(format!("{name}/completions"), completions.path())?;
    archive.into_inner()?.finish()?;

    println!("{}  {}", hex::encode(Sha256::digest(fs::read(&out)?)), out.display());
    Ok(ExitCode::SUCCESS)
}
