//! A list for each record, stored as one run of values and the offsets between the lists.

use std::iter;
use std::sync::atomic::{AtomicU64, Ordering};

use ndarray::{Array1, ArrayView1, Axis, s};

/// Values can only be reached through methods that count them, so a test can tell how much work an export did.
#[derive(Debug)]
pub(crate) struct Ragged {
    values: Array1<u32>,
    /// List `i` is `values[offsets[i]..offsets[i + 1]]`.
    offsets: Array1<usize>,
    visited: AtomicU64,
}

impl Ragged {
    pub fn new(values: Vec<u32>, lengths: impl Iterator<Item = usize>) -> Self {
        let mut offsets: Array1<usize> = iter::once(0).chain(lengths).collect();
        offsets.accumulate_axis_inplace(Axis(0), |before, offset| *offset += before);
        Self { values: values.into(), offsets, visited: AtomicU64::new(0) }
    }

    pub fn len_of(&self, row: usize) -> usize {
        self.offsets[row + 1] - self.offsets[row]
    }

    pub fn list(&self, row: usize) -> &[u32] {
        self.head(row, usize::MAX)
    }

    /// The beginning of a list.
    pub fn head(&self, row: usize, most: usize) -> &[u32] {
        let length = self.len_of(row).min(most);
        self.visited.fetch_add(length as u64, Ordering::Relaxed);
        let values = self.values.as_slice().expect("an array made from a vector is contiguous");
        &values[self.offsets[row]..][..length]
    }

    pub fn values(&self) -> ArrayView1<'_, u32> {
        self.visited.fetch_add(self.values.len() as u64, Ordering::Relaxed);
        self.values.view()
    }

    /// The values of the rows in a mask, found by looking at every value.
    pub fn masked(&self, rows: &Array1<bool>) -> Vec<u32> {
        let lengths = &self.offsets.slice(s![1..]) - &self.offsets.slice(s![..-1]);
        let value_mask = iter::zip(rows, lengths).flat_map(|(&keep, length)| iter::repeat_n(keep, length));
        iter::zip(self.values(), value_mask).filter_map(|(&value, keep)| keep.then_some(value)).collect()
    }

    pub fn visited(&self) -> u64 {
        self.visited.load(Ordering::Relaxed)
    }
}

/// An empty vector for up to this many values, on huge pages where there are any. Page faults otherwise take a third
/// of the time to read a long run.
pub(crate) fn room_for(values: usize) -> Vec<u32> {
    let mut room = Vec::<u32>::new();
    // Without the room the vector grows as usual.
    let _ = room.try_reserve_exact(values);
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let skipped = room.as_ptr().align_offset(HUGE_PAGE);
        if let Some(aligned) = room.spare_capacity_mut().get_mut(skipped..) {
            // SAFETY: the range lies within the vector's own allocation, and this advice changes no contents.
            unsafe { libc::madvise(aligned.as_mut_ptr().cast(), size_of_val(aligned), libc::MADV_HUGEPAGE) };
        }
    }
    room
}
