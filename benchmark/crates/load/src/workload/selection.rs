//! Which items of a dataset are sent, and in what order.

use brixbench_model::{Amount, Class, LoadOptions};
use rand::RngExt;
use rand::seq::SliceRandom;

use crate::Control;
use crate::seed::{self, Purpose};

/// Chooses an item for an arrival that comes after the dataset's end.
pub fn draw(options: &LoadOptions, id: u64, among: u64) -> u64 {
    if among == 1 { 0 } else { seed::rng(Purpose::Order, &[options.seed, id]).random_range(0..among) }
}

pub fn shuffle<T>(items: &mut [T], options: &LoadOptions) {
    if !options.disable_shuffle {
        items.shuffle(&mut seed::rng(Purpose::Order, &[options.seed]));
    }
}

/// Warns where only the default of `--num-prompts` keeps a part of a file from being sent.
pub fn warn_of_default_count(class: &Class, held: usize, what: &str, control: &Control) {
    let count = LoadOptions::default().num_prompts;
    if class.amount == Amount::Count(count) && count < held as u64 {
        control.warn(format!("only {count} of the trace's {held} {what} are sent; raise --num-prompts"));
    }
}
