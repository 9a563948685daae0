//! What is resident: the arena's pages, room for memory outside it, and the rest of the process.
//!
//! Together they never exceed the limit. Whichever grows has free pages handed back to the kernel first.

use std::ptr::NonNull;
use std::sync::Arc;

use crate::arena::{Arena, PAGE_BYTES};
use crate::shelf::Shelf;
use crate::size::{KIB, MIB};
use crate::thread::thread_index;

/// Freed blocks up to this size wait in a list per size class.
const MAX_CACHED_BLOCK_BYTES: usize = MIB;
/// Outside charges reserve room in steps, so that most of them never look at the arena.
const OUTSIDE_STEP_BYTES: usize = 256 * KIB;
/// Kept free for what the rest of the process may grow by between two readings, beside a share of the
/// limit for the threads that a larger one allows.
const GAUGE_MARGIN_BYTES: usize = 2 * MIB;
const GAUGE_MARGIN_SHARE: usize = 32;

/// Reads the whole process's RSS, in bytes. If given `true`, it first has the allocator give back what it can.
pub type Gauge = Arc<dyn Fn(bool) -> Option<usize> + Send + Sync>;

/// Rounds up to whole pages, and cached sizes further to 2^n or 1.5 * 2^n so that they are reused.
pub(crate) fn size_class(bytes: usize) -> usize {
    let step = if bytes > MAX_CACHED_BLOCK_BYTES { 0 } else { bytes.next_power_of_two() / 4 };
    bytes.next_multiple_of(step.max(PAGE_BYTES))
}

pub(crate) struct Ledger {
    arena: Arena,
    /// Indexed by size in pages.
    cached: Vec<Shelf>,
    limit_bytes: usize,
    outside_bytes: usize,
    /// The room kept for them. It shrinks only when it must, or pages would keep being handed back and touched again.
    outside_room_bytes: usize,

    /// What the gauge has shown the rest of the process to take, beyond the overhead planned for it.
    pub excess_bytes: usize,
    pub gauge: Option<Gauge>,
}

// SAFETY: the cached pointers are unused parts of the arena, which the ledger owns.
unsafe impl Send for Ledger {}

impl Ledger {
    pub fn new(limit_bytes: usize) -> std::io::Result<Self> {
        Ok(Self {
            arena: Arena::new(limit_bytes)?,
            cached: vec![Shelf::default(); MAX_CACHED_BLOCK_BYTES / PAGE_BYTES + 1],
            limit_bytes,
            outside_bytes: 0,
            outside_room_bytes: 0,
            excess_bytes: 0,
            gauge: None,
        })
    }

    #[cfg(test)]
    pub fn resident_bytes(&self) -> usize {
        self.arena.resident_bytes()
    }

    pub fn has_spare_room(&self) -> bool {
        self.outside_room_bytes > self.outside_bytes + self.limit_bytes / 16
    }

    pub fn give_outside(&mut self, bytes: usize) {
        self.outside_bytes -= bytes;
    }

    pub fn give_pages(&mut self, address: NonNull<u8>, bytes: usize) {
        match self.cached.get_mut(bytes / PAGE_BYTES) {
            Some(shelf) => shelf.put(thread_index(), address),
            None => self.arena.free(address, bytes),
        }
    }

    /// Hands free pages back to the kernel, until at most `target_bytes` are resident.
    pub fn trim(&mut self, target_bytes: usize) {
        if self.arena.resident_bytes() > target_bytes {
            self.flush_cache();
            self.arena.trim(target_bytes);
        }
    }

    fn flush_cache(&mut self) {
        for (pages, shelf) in self.cached.iter_mut().enumerate() {
            while let Some(block) = shelf.take_oldest() {
                self.arena.free(block, pages * PAGE_BYTES);
            }
        }
    }

    fn arena_limit(&self) -> usize {
        self.limit_bytes.saturating_sub(self.excess_bytes + self.outside_room_bytes)
    }

    /// Code, plans and the allocator's spare memory can only be estimated, so they are also measured.
    /// The highest reading stands until memory `is_short`, since pages not yet touched can hide some.
    pub fn read_gauge(&mut self, overhead_bytes: usize, is_short: bool) {
        let Some(rss_bytes) = self.gauge.as_ref().and_then(|gauge| gauge(is_short)) else {
            return;
        };
        self.excess_bytes *= usize::from(!is_short);
        let planned_bytes = self.arena.resident_bytes() + self.outside_bytes + overhead_bytes;
        self.excess_bytes = self.excess_bytes.max(
            (rss_bytes + GAUGE_MARGIN_BYTES + self.limit_bytes / GAUGE_MARGIN_SHARE)
                .saturating_sub(planned_bytes),
        );
        self.trim(self.arena_limit());
    }

    pub fn fit_outside_room(&mut self) {
        self.outside_room_bytes = self.outside_bytes.next_multiple_of(OUTSIDE_STEP_BYTES);
    }

    pub fn take_pages(&mut self, bytes: usize) -> Option<NonNull<u8>> {
        let pages = bytes / PAGE_BYTES;
        if let Some(block) = self.cached.get_mut(pages).and_then(|shelf| shelf.take(thread_index()))
        {
            return Some(block);
        }
        let arena_limit = self.arena_limit();
        let fits = |arena: &Arena, run: &_| {
            arena.resident_bytes() + arena.growth_bytes(run) <= arena_limit
        };
        let find = |arena: &mut Arena| {
            arena
                .first_fit(pages)
                .filter(|run| fits(arena, run))
                .or_else(|| arena.resident_fit(pages))
        };
        let found = find(&mut self.arena);
        if found.is_none()
            && let Some(block) = self.cached.get_mut(pages).and_then(Shelf::take_oldest)
        {
            return Some(block);
        }
        let found = found.or_else(|| {
            self.flush_cache();
            find(&mut self.arena)
        });
        if let Some(run) = found.filter(|run| fits(&self.arena, run)) {
            return Some(self.arena.claim(run));
        }
        let run = self.arena.first_fit(pages)?;
        // Trimming may take pages of the run itself, which makes it grow more: hence the loop.
        while !fits(&self.arena, &run) {
            let before = self.arena.resident_bytes();
            self.arena.trim(arena_limit.checked_sub(self.arena.growth_bytes(&run))?);
            if self.arena.resident_bytes() == before && !fits(&self.arena, &run) {
                return None;
            }
        }
        Some(self.arena.claim(run))
    }

    pub fn take_outside(&mut self, bytes: usize) -> Option<()> {
        let before = self.outside_room_bytes;
        self.outside_bytes += bytes;
        self.outside_room_bytes =
            before.max(self.outside_bytes.next_multiple_of(OUTSIDE_STEP_BYTES));
        self.trim(self.arena_limit());
        if self.arena.resident_bytes() > self.arena_limit() {
            (self.outside_bytes, self.outside_room_bytes) = (self.outside_bytes - bytes, before);
            return None;
        }
        Some(())
    }
}
