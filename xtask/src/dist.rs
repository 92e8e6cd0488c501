//! `cargo xtask dist`: the files of a release. All three hold the same static program.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};

use crate::image::{self, Image};
use crate::install;
use crate::workspace::{self, Run};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn run() -> Result<ExitCode> {
    let out = workspace::root().join("target/dist");
    fs::create_dir_all(&out)?;
    let (binary, name) =
        (image::static_release("brixbench")?, format!("brixbench-{VERSION}-{}-linux", std::env::consts::ARCH));
    for file in [archive(&binary, &name, &out)?, oci_image(&binary, &name, &out)?, wheel(&out)?] {
        println!("{}  {}", hex::encode(Sha256::digest(fs::read(&file)?)), file.display());
    }
    Ok(ExitCode::SUCCESS)
}

fn archive(binary: &Path, name: &str, out: &Path) -> Result<PathBuf> {
    let (root, completions) = (workspace::root(), tempfile::tempdir()?);
    for (shell, file) in [("bash", "brixbench.bash"), ("zsh", "_brixbench"), ("fish", "brixbench.fish")] {
        fs::write(completions.path().join(file), Command::new(binary).args(["completions", shell]).read()?)?;
    }
    let file = out.join(format!("{name}.tar.gz"));
    let mut archive = tar::Builder::new(GzEncoder::new(File::create(&file)?, Compression::default()));
    archive.mode(tar::HeaderMode::Deterministic);
    archive.append_path_with_name(binary, format!("{name}/brixbench"))?;
    archive.append_path_with_name(root.join("README.md"), format!("{name}/README.md"))?;
    archive.append_dir_all(format!("{name}/docs"), root.join("docs"))?;
    archive.append_dir_all(format!("{name}/completions"), completions.path())?;
    archive.into_inner()?.finish()?;
    Ok(file)
}

fn oci_image(binary: &Path, name: &str, out: &Path) -> Result<PathBuf> {
    let (tag, layer) = (format!("brixbench.local/brixbench:{VERSION}"), image::harness_layer(binary)?);
    let image = Image { tags: vec![&tag], layers: vec![&layer], entrypoint: &["brixbench"], command: &["--help"] };
    let file = out.join(format!("{name}.oci.tar"));
    fs::write(&file, image.archive()?)?;
    Ok(file)
}

/// maturin runs cargo with the arguments of the static build, and so finds that build done.
fn wheel(out: &Path) -> Result<PathBuf> {
    let scratch = tempfile::tempdir_in(out)?;
    let mut maturin = workspace::build_tool(install::packaging()?.join("maturin"));
    maturin.args(["build", "--release", "--locked", "--bindings=bin", "--manifest-path=benchmark/Cargo.toml"]);
    // A static program asks nothing of the system's C library.
    maturin.args(["--compatibility=manylinux2014", "--auditwheel=skip", "--target-dir=target/client", "--out"]);
    maturin.arg(scratch.path()).arg("--").args(image::STATIC).read()?;
    let built = scratch.path().read_dir()?.next().context("maturin wrote no wheel")??;
    let file = out.join(built.file_name());
    fs::rename(built.path(), &file)?;
    Ok(file)
}
