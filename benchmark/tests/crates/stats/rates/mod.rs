//! How often verdicts are wrong, in seeded simulations. Each test also makes its table of `docs/evidence/error-rates.md`.
//!
//! With `BRIXBENCH_UPDATE_DOCS=1` the tests write those tables, and otherwise they check them.

mod bisection;
mod capacity;
mod losses;
mod nights;
mod noise;
mod pairs;
mod spaces;
mod studies;

use std::fs;
use std::sync::Mutex;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rayon::prelude::*;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/evidence/error-rates.md");

pub type Rng = Xoshiro256PlusPlus;

/// Each trial gets its number, and a generator of its own.
pub fn trials<T: Send>(count: usize, trial: impl Fn(usize, &mut Rng) -> T + Sync) -> Vec<T> {
    (0..count).into_par_iter().map(|number| trial(number, &mut Rng::seed_from_u64(number as u64))).collect()
}

/// In percent.
pub fn rate<T>(items: &[T], holds: impl Fn(&T) -> bool) -> f64 {
    mean(items, |item| 100.0 * f64::from(holds(item)))
}

pub fn mean<T>(items: &[T], value: impl Fn(&T) -> f64) -> f64 {
    items.iter().map(value).sum::<f64>() / items.len() as f64
}

/// It gathers broken requirements, so that one run shows the whole table.
pub struct Table {
    name: &'static str,
    text: String,
    last_row: String,
    broken: Vec<String>,
}

impl Table {
    pub fn new(name: &'static str, labels: &[&str], figures: &[&str]) -> Self {
        let (titles, rules) = ([labels, figures].concat().join(" | "), "---|".repeat(labels.len()));
        let text = format!("| {titles} |\n|{rules}{}\n", "--:|".repeat(figures.len()));
        Self { name, text, last_row: String::new(), broken: Vec::new() }
    }

    /// `rates` are percentages, and `means` plain numbers.
    pub fn row(&mut self, labels: &[&str], rates: &[f64], means: &[f64]) -> &mut Self {
        let cells = labels.iter().map(ToString::to_string).chain(rates.iter().map(|rate| format!("{rate:.1}%")));
        self.last_row = cells.chain(means.iter().map(|mean| format!("{mean:.1}"))).collect::<Vec<_>>().join(" | ");
        self.text += &format!("| {} |\n", self.last_row);
        self
    }

    pub fn require(&mut self, holds: bool) {
        self.broken.extend((!holds).then(|| self.last_row.clone()));
    }

    pub fn finish(self) {
        static WRITING: Mutex<()> = Mutex::new(());
        println!("{}", self.text);
        assert!(self.broken.is_empty(), "these rows miss their requirements: {:#?}", self.broken);

        let _turn = WRITING.lock();
        let (page, marker) = (fs::read_to_string(PAGE).unwrap(), format!("<!-- rates: {} -->\n", self.name));
        let (before, rest) = page.split_once(&marker).unwrap_or_else(|| panic!("{PAGE} lacks {marker}"));
        let length = rest.split_inclusive('\n').take_while(|line| line.starts_with('|')).map(str::len).sum();
        if std::env::var_os("BRIXBENCH_UPDATE_DOCS").is_some() {
            fs::write(PAGE, [before, &marker, &self.text, &rest[length..]].concat()).unwrap();
        } else {
            assert!(rest[..length] == self.text, "{PAGE} has other rates; run this with BRIXBENCH_UPDATE_DOCS=1");
        }
    }
}
