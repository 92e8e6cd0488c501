//! A list of gaps for each record, left in the batches in which they were read.

use std::iter;
use std::sync::atomic::{AtomicU64, Ordering};

use brixbench_store::records_file::Gaps;
use ndarray::Array1;

/// Values can only be reached through methods that count them, so a test can tell how much work an export did.
#[derive(Debug, Default)]
pub(crate) struct Ragged {
    batches: Vec<Gaps>,
    places: Vec<Place>,
    visited: AtomicU64,
}

#[derive(Clone, Copy, Debug)]
struct Place {
    batch: u32,
    start: u32,
    length: u32,
}

impl Ragged {
    pub fn push(&mut self, gaps: Gaps, rows: usize) {
        let batch = self.batches.len() as u32;
        let spans = (0..rows).map(|row| gaps.span(row));
        self.places.extend(spans.map(|span| Place { batch, start: span.start as u32, length: span.len() as u32 }));
        self.batches.push(gaps);
    }

    pub fn append(&mut self, later: Self) {
        let before = self.batches.len() as u32;
        self.places.extend(later.places.iter().map(|place| Place { batch: before + place.batch, ..*place }));
        self.batches.extend(later.batches);
    }

    /// The selection shares the values, and copies none.
    pub fn select(&self, rows: &[usize]) -> Self {
        let places = rows.iter().map(|&row| self.places[row]).collect();
        Self { batches: self.batches.clone(), places, visited: AtomicU64::new(0) }
    }

    pub fn len_of(&self, row: usize) -> usize {
        self.places[row].length as usize
    }

    pub fn count(&self) -> u64 {
        self.places.iter().map(|place| u64::from(place.length)).sum()
    }

    pub fn list(&self, row: usize) -> &[u32] {
        self.head(row, usize::MAX)
    }

    /// The beginning of a list.
    pub fn head(&self, row: usize, most: usize) -> &[u32] {
        let length = self.len_of(row).min(most);
        self.visited.fetch_add(length as u64, Ordering::Relaxed);
        &self.uncounted(row)[..length]
    }

    /// They are counted all at once, since threads that count each list slow each other.
    pub fn lists(&self, rows: impl IntoIterator<Item = usize>) -> Vec<&[u32]> {
        let lists: Vec<_> = rows.into_iter().map(|row| self.uncounted(row)).collect();
        self.visited.fetch_add(lists.iter().map(|list| list.len() as u64).sum(), Ordering::Relaxed);
        lists
    }

    /// The values of the rows in a mask, found by looking at every value.
    pub fn masked(&self, rows: &Array1<bool>) -> Vec<u32> {
        let lists = self.lists(0..self.places.len());
        let value_mask = iter::zip(rows, &lists).flat_map(|(&keep, list)| iter::repeat_n(keep, list.len()));
        iter::zip(lists.iter().copied().flatten(), value_mask)
            .filter_map(|(&value, keep)| keep.then_some(value))
            .collect()
    }

    pub fn visited(&self) -> u64 {
        self.visited.load(Ordering::Relaxed)
    }

    fn uncounted(&self, row: usize) -> &[u32] {
        let Place { batch, start, length } = self.places[row];
        &self.batches[batch as usize].all()[start as usize..][..length as usize]
    }
}
