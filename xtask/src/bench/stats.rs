//! The timeslice export of an hour-long run beside numpy. The measured code is in `xtask/stats-bench`.

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::install;
use crate::workspace::{self, Run};

const ROUNDS: usize = 3;

#[derive(Deserialize)]
struct Export {
    records: u64,
    values: u64,
    slices: u64,
    read_s: f64,
    export_s: f64,
    peak_bytes: Option<u64>,
    floor_s: f64,
}

#[derive(Deserialize)]
struct Mask {
    sampled_slices: u64,
    seconds: f64,
}

/// Seconds, by the type of the values.
#[derive(Deserialize)]
struct Numpy {
    version: String,
    float64: f64,
    uint32: f64,
}

struct Round {
    whole: Export,
    tenth: Export,
    all_cores: Export,
    /// What perfect use of two cores would take.
    halved_s: f64,
    numpy: Numpy,
}

struct Bench {
    program: PathBuf,
    python: PathBuf,
}

pub fn run() -> Result<()> {
    let build = ["build", "--release", "--package", "stats-bench"];
    let bench = Bench {
        program: workspace::build(&build, &[])?.executable("stats-bench")?,
        python: install::python_with_numpy()?,
    };
    let scratch = tempfile::tempdir_in(bench.program.parent().unwrap_or(Path::new(".")))?;
    let (whole, tenth) = (scratch.path().join("whole"), scratch.path().join("tenth"));
    eprintln!("generating an hour of records, and a tenth of one");
    Command::new(&bench.program).arg("generate").arg(&whole).arg("1").read()?;
    Command::new(&bench.program).arg("generate").arg(&tenth).arg("10").read()?;

    let (disabled, mut rounds) = (bench.features_to_disable(&tenth)?, Vec::new());
    for round in 1..=ROUNDS {
        eprintln!("round {round} of {ROUNDS}");
        let all_cores = bench.ours("export", &whole, "0")?;
        let on_all_cores = exported(&whole)?;
        let (tenth, one_core) = (bench.ours("export", &tenth, "1")?, bench.ours("export", &whole, "1")?);
        ensure!(exported(&whole)? == on_all_cores, "one core and all cores exported different bytes");
        let halved_s = bench.two_at_once(&whole)? / 2.0;
        rounds.push(Round { whole: one_core, tenth, all_cores, halved_s, numpy: bench.numpy(&whole, disabled)? });
    }
    report(&rounds, &bench.ours("mask", &whole, "1")?);
    Ok(())
}

impl Bench {
    /// 0 threads means all cores.
    fn ours<T: DeserializeOwned>(&self, task: &str, dir: &Path, threads: &str) -> Result<T> {
        // A virtual machine's first touch of a page is dear. The numpy script spares itself that in the same way.
        drop(black_box(vec![1_u8; 1 << 30]));
        Ok(serde_json::from_str(
            &Command::new(&self.program).arg(task).arg(dir).env("RAYON_NUM_THREADS", threads).read()?,
        )?)
    }

    /// The seconds of one export on one thread, while another runs beside it. Cores may share units, caches and memory.
    fn two_at_once(&self, dir: &Path) -> Result<f64> {
        let seconds = || self.ours("export", dir, "1").map(|it: Export| it.read_s + it.export_s);
        let (first, second) = thread::scope(|scope| {
            let beside = scope.spawn(seconds);
            (seconds(), beside.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        Ok(first?.midpoint(second?))
    }

    /// It fails unless numpy's figures equal the exported ones.
    fn numpy(&self, dir: &Path, disabled: &str) -> Result<Numpy> {
        let mut python = Command::new(&self.python);
        python.arg(workspace::root().join("xtask/stats-bench/with_numpy.py")).arg(dir).env("OMP_NUM_THREADS", "1");
        Ok(serde_json::from_str(&python.env("NPY_DISABLE_CPU_FEATURES", disabled).read()?)?)
    }

    /// numpy sorts with AVX-512 where it can, which on AMD's Zen 4 is six times slower than without. That would flatter us.
    fn features_to_disable(&self, dir: &Path) -> Result<&'static str> {
        const AVX_512: &str = "X86_V4 AVX512_ICL AVX512_SPR";
        self.ours::<Export>("export", dir, "0")?;
        let is_slower =
            cfg!(target_arch = "x86_64") && self.numpy(dir, "")?.float64 > self.numpy(dir, AVX_512)?.float64;
        Ok(if is_slower { AVX_512 } else { "" })
    }
}

fn exported(dir: &Path) -> Result<Vec<u8>> {
    Ok([std::fs::read(dir.join("timeslices.json"))?, std::fs::read(dir.join("timeslices.csv"))?].concat())
}

fn report(rounds: &[Round], mask: &Mask) {
    let best = |seconds: fn(&Round) -> f64| rounds.iter().map(seconds).fold(f64::INFINITY, f64::min);
    let Export { records, values, slices, .. } = rounds[0].whole;
    let (export, with_reading) = (best(|r| r.whole.export_s), best(|r| r.whole.read_s + r.whole.export_s));
    let numpy = best(|r| r.numpy.float64);
    let version = &rounds[0].numpy.version;

    println!("\nTimeslice statistics: {records} generated records, {values} values, {slices} slices");
    println!("One core unless stated; the best of {ROUNDS} rounds. numpy's figures equal the exported ones.\n");
    println!("{:<62}{:>9}{:>10}", "", "seconds", "of numpy");
    let row = |label: &str, seconds: f64| println!("{label:<62}{seconds:>9.3}{:>10.2}", seconds / numpy);
    row(&format!("numpy {version}: ITL alone, already grouped, float64"), numpy);
    row("numpy: the same on uint32", best(|r| r.numpy.uint32));
    row("export: columns to the three files", export);
    row("export with reading records.arrow", with_reading);
    let on_all_cores = best(|r| r.all_cores.read_s + r.all_cores.export_s);
    row("export with reading, on all cores", on_all_cores);
    row("floor of two cores: half the time of two exports at once", best(|r| r.halved_s));
    row("floor: one summing pass over the values", best(|r| r.whole.floor_s));
    let scaled = mask.seconds / mask.sampled_slices as f64 * slices as f64;
    row(&format!("mask path: timed on a sample of {} slices, scaled to all", mask.sampled_slices), scaled);

    println!();
    let target = |label: &str, figure: f64, limit: f64| {
        println!("{label:<62}{figure:>9.2}   at most {limit}: {}", if figure <= limit { "met" } else { "MISSED" });
    };
    target("export with reading against numpy", with_reading / numpy, 0.51);
    target("the same on all cores against one", on_all_cores / with_reading, 0.6);
    target("ten times the run length against one", export / best(|r| r.tenth.export_s), 12.0);
    target("  with reading", with_reading / best(|r| r.tenth.read_s + r.tenth.export_s), 12.0);
    match rounds.iter().flat_map(|r| [r.whole.peak_bytes, r.all_cores.peak_bytes]).max().flatten() {
        Some(bytes) => println!("peak memory, with the file: {:.2} bytes a value", bytes as f64 / values as f64),
        None => println!("peak memory is measured on Linux only"),
    }
}
