//! Numbers distinct 64-bit words densely, in order of first appearance.
//!
//! Slots hold only a number, so the table can stay sparse enough that nearly every lookup ends at
//! its first slot, with no branch on whether the word is new. That is what a general-purpose map,
//! working a key at a time, cannot offer.

use std::hint::select_unpredictable;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::index::Numbers;
use crate::hash::mix;
use crate::simd::prefetch;
use crate::team::Shareable;
use crate::{Buffer, Pool, Result, Team};

/// Words of up to so many bits are always their own slots.
const DIRECT_BITS: usize = 16;

/// Below this many slots a table is kept very sparse, since it is in cache anyway.
const SPARSE_SLOTS: usize = 1 << 15;
const PREFETCH_DISTANCE: usize = 16;

pub(super) struct WordTable {
    /// A word's number plus one, or zero.
    slots: Buffer<u32>,
    /// Indexed by slot value, so entry zero is a dummy. Unused when `direct`.
    words: Buffer<u64>,
    len: usize,
    /// Words are small enough to be their own slots.
    direct: bool,
}

impl WordTable {
    pub fn new(pool: &Pool) -> Self {
        Self { slots: Buffer::new(pool), words: Buffer::new(pool), len: 0, direct: false }
    }

    /// A table for up to `count` words, which go in between [`Self::open`] and [`Self::close`].
    pub fn with_room(
        pool: &Pool,
        team: Team<'_>,
        direct_bits: Option<usize>,
        count: usize,
    ) -> Result<Self> {
        let slot_count = direct_bits.map_or(slots_for(count), |bits| 1 << bits);
        let slots = team.fill(pool, slot_count, |_, slots| {
            slots.fill(0);
            Ok(())
        })?;
        let direct = direct_bits.is_some();
        Ok(Self {
            slots,
            words: Buffer::scratch(pool, if direct { 0 } else { count + 1 })?,
            len: 0,
            direct,
        })
    }

    pub fn open(&mut self, team: Team<'_>) -> OpenWords<'_> {
        let (slots, words) = (u32::shared(&mut self.slots), u64::shared(&mut self.words));
        OpenWords { slots, words, direct: self.direct, is_contended: team.shares() > 1 }
    }

    pub fn close(&mut self, team: Team<'_>, numbers: &Numbers) -> Result<()> {
        self.len = numbers.len;
        if self.words.len() > self.len + 1 {
            self.words = numbers.compact(self.words.pool(), &self.words, 1)?;
        }
        numbers.renumber(team, &mut self.slots, 1)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_direct(&self) -> bool {
        self.direct
    }

    pub fn allocated_bytes(&self) -> usize {
        self.slots.allocated_bytes() + self.words.allocated_bytes()
    }

    /// Empties the table. With `direct_bits`, all words must from now on fit in so many bits.
    pub fn reset(&mut self, direct_bits: Option<usize>, expected: usize) -> Result<()> {
        (self.len, self.direct) = (0, direct_bits.is_some());
        self.words.clear();
        self.allocate_slots(direct_bits.map_or(slots_for(expected), |bits| 1 << bits))
    }

    fn allocate_slots(&mut self, count: usize) -> Result<()> {
        if count != self.slots.len() {
            // Freed first: the words are enough to fill the new slots.
            self.slots.take();
            self.slots = Buffer::scratch(self.words.pool(), count)?;
        }
        self.slots.fill(0);
        Ok(())
    }

    fn make_room(&mut self, more: usize) -> Result<()> {
        self.words.resize_scratch(self.len + more + 2)?;
        if self.slots.len() < slots_for(self.len).max(2 * (self.len + more)) {
            self.allocate_slots(slots_for(self.len + more))?;
            let (slots, words) = (&mut self.slots[..], &self.words[..]);
            let mask = slots.len() - 1;
            for (entry, &word) in words.iter().enumerate().skip(1).take(self.len) {
                let mut slot = mix(word) as usize & mask;
                while slots[slot] != 0 {
                    slot = (slot + 1) & mask;
                }
                slots[slot] = entry as u32;
            }
        }
        Ok(())
    }

    /// Numbers each word, and lists the rows where a new one first appears.
    pub fn insert(
        &mut self,
        input: &[u64],
        ids: &mut [u32],
        new_rows: &mut Buffer<u32>,
    ) -> Result<()> {
        new_rows.resize_scratch(input.len())?;
        if !self.direct {
            self.make_room(input.len())?;
        }
        let (slots, words, firsts) = (&mut self.slots[..], &mut self.words[..], &mut new_rows[..]);
        let (before, mask) = (self.len, slots.len() - 1);
        let mut len = before;
        let rows = input.iter().zip(ids).enumerate();
        if self.direct {
            for (row, (&word, id)) in rows {
                let slot = &mut slots[word as usize & mask];
                if *slot == 0 {
                    firsts[len - before] = row as u32;
                    len += 1;
                    *slot = len as u32;
                }
                *id = *slot - 1;
            }
        } else {
            for (row, (&word, id)) in rows {
                prefetch_slot(slots, words, input, row);
                let (slot, entry) = probe(slots, words, word);
                let is_new = entry == 0;
                (words[len + 1], firsts[len - before]) = (word, row as u32);
                len += usize::from(is_new);
                let entry = select_unpredictable(is_new, len as u32, entry);
                (slots[slot], *id) = (entry, entry - 1);
            }
        }
        new_rows.truncate(len - before);
        self.len = len;
        Ok(())
    }

    /// The number of each word, or `NO_ROW`.
    pub fn find(&self, input: &[u64], ids: &mut [u32]) {
        let (slots, words) = (&self.slots[..], &self.words[..]);
        let rows = input.iter().zip(ids);
        if self.len == 0 {
            rows.for_each(|(_, id)| *id = crate::NO_ROW);
        } else if self.direct {
            rows.for_each(|(&word, id)| {
                *id = slots[word as usize & (slots.len() - 1)].wrapping_sub(1)
            });
        } else {
            for (row, (&word, id)) in rows.enumerate() {
                prefetch_slot(slots, words, input, row);
                *id = probe(slots, words, word).1.wrapping_sub(1);
            }
        }
    }
}

/// A table that several threads put words in at once, each with numbers of its own to give out.
pub(super) struct OpenWords<'a> {
    slots: &'a [AtomicU32],
    words: &'a [AtomicU64],
    direct: bool,
    is_contended: bool,
}

impl OpenWords<'_> {
    /// Numbers each word, the new ones from `next`, and says how many those were. `offer` is told a
    /// row and the number that it will get if it is new, before another thread can see that.
    #[inline(always)]
    pub fn insert(
        &self,
        input: &[u64],
        next: usize,
        ids: &mut [u32],
        offer: impl Fn(usize, usize),
    ) -> usize {
        let Self { slots, words, direct, is_contended } = *self;
        let mut len = next;
        for (row, (&word, id)) in input.iter().zip(ids).enumerate() {
            let fresh = len as u32 + 1;
            if !direct {
                prefetch_slot(slots, words, input, row);
                words[len + 1].store(word, Relaxed);
                offer(row, len);
            }
            let entry = loop {
                let (slot, entry) = match direct {
                    true => (word as usize, slots[word as usize].read()),
                    false => probe(slots, words, word),
                };
                if !is_contended {
                    slots[slot].store(select_unpredictable(entry == 0, fresh, entry), Relaxed);
                    break entry;
                }
                if entry != 0 || slots[slot].compare_exchange(0, fresh, AcqRel, Relaxed).is_ok() {
                    break entry;
                }
            };
            len += usize::from(entry == 0);
            *id = select_unpredictable(entry == 0, fresh, entry) - 1;
        }
        len - next
    }
}

/// A slot or word, of a table that other threads may or may not be filling.
trait Entry<T> {
    fn read(&self) -> T;
}

impl<T: bytemuck::Pod> Entry<T> for T {
    #[inline(always)]
    fn read(&self) -> T {
        *self
    }
}

impl Entry<u32> for AtomicU32 {
    #[inline(always)]
    fn read(&self) -> u32 {
        self.load(Acquire)
    }
}

impl Entry<u64> for AtomicU64 {
    /// A word is reached only through its slot, which was filled after it.
    #[inline(always)]
    fn read(&self) -> u64 {
        self.load(Relaxed)
    }
}

/// `bits`, if `count` words of that width are dense enough to be their own slots.
pub(super) fn direct_bits(bits: usize, count: usize) -> Option<usize> {
    (bits <= DIRECT_BITS.max((count * 8).max(1).ilog2() as usize)).then_some(bits)
}

fn slots_for(words: usize) -> usize {
    (words * 8).min(SPARSE_SLOTS).max(words * 5 / 2).max(16).next_power_of_two()
}

#[inline(always)]
fn prefetch_slot(slots: &[impl Entry<u32>], words: &[impl Entry<u64>], input: &[u64], row: usize) {
    if slots.len() > SPARSE_SLOTS
        && let Some(&far) = input.get(row + 2 * PREFETCH_DISTANCE)
    {
        let slot = |word| mix(word) as usize & (slots.len() - 1);
        prefetch(slots, slot(far));
        // By now a nearer row's slot has arrived, and says which word it will be compared with.
        if slots.len() > 4 * SPARSE_SLOTS {
            prefetch(words, slots[slot(input[row + PREFETCH_DISTANCE])].read() as usize);
        }
    }
}

/// The slot that holds `word`, or the empty one where it would go, with its contents.
#[inline(always)]
fn probe(slots: &[impl Entry<u32>], words: &[impl Entry<u64>], word: u64) -> (usize, u32) {
    let mask = slots.len() - 1;
    let mut slot = mix(word) as usize & mask;
    loop {
        let entry = slots[slot].read();
        // One test for "empty or equal", because which of the two it is cannot be predicted.
        if u64::from(entry).min(words[entry as usize].read() ^ word) == 0 {
            return (slot, entry);
        }
        slot = (slot + 1) & mask;
    }
}
