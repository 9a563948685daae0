//! A t-digest for each group, all in one buffer of the pool.
//!
//! A group's slot holds its centroids and then its newest values. Slots start tiny and grow, so
//! that millions of small groups stay small; only a full-sized slot is ever compressed in place.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use cupful_column::{Array, Batch, Buffer, Builder, DataType, Error, Pool, Result, Vector};
use cupful_tdigest::{Centroid, MAX_CENTROIDS, Outliers, Summary, absorb, compress, sort_values};

use crate::accumulator::Accumulator;

/// In words. The last leaves room for values beside the most centroids that there can be.
const SLOT_SIZES: [usize; 4] = [4, 16, 64, 2 * MAX_CENTROIDS + 44];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Slot {
    /// Centroids are in `start..values`, values in `values..next`, and the slot ends at `end`.
    start: usize,
    values: usize,
    next: usize,
    end: usize,
    outliers: Outliers,
}

pub(crate) struct Digests {
    column: usize,
    slots: Buffer<Slot>,
    words: Buffer<f64>,
    scratch: Box<[Centroid; MAX_CENTROIDS]>,
}

impl Digests {
    pub fn new(pool: &Pool, column: usize) -> Self {
        Self {
            column,
            slots: Buffer::new(pool),
            words: Buffer::new(pool),
            scratch: Box::new([Centroid::of(0.0); MAX_CENTROIDS]),
        }
    }

    /// Moves the group to a slot of at least `words` words.
    fn grow(&mut self, group: usize, words: usize) -> Result<()> {
        let (slot, start) = (&mut self.slots[group], self.words.len());
        self.words
            .extend_scratch(SLOT_SIZES.into_iter().find(|&size| size >= words).unwrap_or(words))?;
        self.words.copy_within(slot.start..slot.next, start);
        *slot = Slot {
            start,
            values: start + slot.values - slot.start,
            next: start + slot.next - slot.start,
            end: self.words.len(),
            ..*slot
        };
        Ok(())
    }

    #[cold]
    fn make_room(&mut self, group: usize) -> Result<()> {
        let Slot { start, values, end, .. } = self.slots[group];
        if end - start < SLOT_SIZES[3] {
            return self.grow(group, end - start + 1);
        }
        let (own, waiting) = self.words[start..end].split_at_mut(values - start);
        let left = absorb(bytemuck::cast_slice_mut(own), waiting);
        self.slots[group].next = values + left;
        if left > (end - values) / 3 { self.take_in(group, None) } else { Ok(()) }
    }

    /// Compresses the group's centroids with `others`, or if there are none, with its waiting values.
    fn take_in(&mut self, group: usize, others: Option<&[Centroid]>) -> Result<()> {
        let Slot { start, values, next, end, .. } = self.slots[group];
        if others.is_none() && values == next {
            return Ok(());
        }
        let (own, waiting) = self.words[start..next].split_at_mut(values - start);
        sort_values(waiting);
        let words = 2 * match others {
            Some(others) => {
                compress(bytemuck::cast_slice(own), others, |&centroid| centroid, &mut self.scratch)
                    .len()
            }
            None => compress(
                bytemuck::cast_slice(own),
                waiting,
                |&value| Centroid::of(value),
                &mut self.scratch,
            )
            .len(),
        };
        if words > end - start {
            self.grow(group, words)?;
        }
        let slot = &mut self.slots[group];
        (slot.values, slot.next) = (slot.start + words, slot.start + words);
        bytemuck::cast_slice_mut(&mut self.words[slot.start..slot.next])
            .copy_from_slice(&self.scratch[..words / 2]);
        Ok(())
    }
}

impl Accumulator for Digests {
    fn state_types(&self) -> Vec<DataType> {
        vec![DataType::Binary]
    }

    fn used_bytes(&self) -> usize {
        self.slots.len() * size_of::<Slot>() + self.words.len() * 8
    }

    fn resize(&mut self, groups: usize) -> Result<()> {
        self.words.truncate(if groups == 0 { 0 } else { usize::MAX });
        self.slots.resize(groups, Slot { outliers: Outliers::default(), ..Slot::zeroed() })
    }

    fn update(&mut self, groups: Option<&[u32]>, input: &Batch) -> Result<()> {
        let input = input.column(self.column).flatten(self.words.pool())?;
        let validity = input.validity();
        for (row, &value) in
            input.values::<f64>().iter().enumerate().filter(|&(row, _)| validity.get(row))
        {
            let group = groups.map_or(0, |groups| groups[row] as usize);
            if self.slots[group].next == self.slots[group].end {
                self.make_room(group)?;
            }
            let slot = &mut self.slots[group];
            self.words[slot.next] = value;
            slot.next += usize::from(slot.outliers.observe(value));
        }
        Ok(())
    }

    fn merge(&mut self, groups: &[u32], states: &[Vector]) -> Result<()> {
        let states = states[0].flatten(self.words.pool())?;
        for (row, group) in groups.iter().map(|&group| group as usize).enumerate() {
            let other = Summary::load(states.cells().bytes_at(row))
                .ok_or_else(|| Error::internal("a stored digest is damaged"))?;
            self.slots[group].outliers.merge(&other.outliers);
            self.take_in(group, None)?;
            self.take_in(group, Some(other.centroids))?;
        }
        Ok(())
    }

    fn export(&mut self, groups: Range<usize>) -> Result<Vec<Array>> {
        self.finish(groups).map(|digests| vec![digests])
    }

    fn finish(&mut self, groups: Range<usize>) -> Result<Array> {
        let mut out = Builder::new(self.words.pool(), DataType::Binary);
        for Slot { start, values, next, outliers, .. } in groups.map(|group| self.slots[group]) {
            let (own, waiting) = self.words[start..next].split_at_mut(values - start);
            sort_values(waiting);
            let summary = Summary {
                outliers,
                centroids: compress(
                    bytemuck::cast_slice(own),
                    waiting,
                    |&value| Centroid::of(value),
                    &mut self.scratch,
                ),
            };
            out.push_with(summary.stored_bytes(), |bytes| summary.store(bytes))?;
        }
        Ok(out.finish())
    }
}
