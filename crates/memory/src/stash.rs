//! What each thread has just freed, kept for its own next requests.
//!
//! That spares it the pool's lock, and gives it blocks that are still in its own core's cache. To the
//! pool all of it is in use, until the pool runs short and takes it back.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};

use crate::pool::Handle;
use crate::size::KIB;
use crate::thread::{THREAD_INDEXES, thread_index};

const MAX_BYTES: usize = 1024 * KIB;
const MAX_BLOCKS: usize = 48;
const MAX_CREDIT_BYTES: usize = 32 * KIB;
/// After so many bytes a request goes to the pool anyway, so that it reads its gauge.
const CHECK_INTERVAL_BYTES: usize = 4096 * KIB;
/// A request counts as at least so much towards that.
const LEAST_REQUEST_BYTES: usize = 16 * KIB;

/// Aligned so that two never share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Slot(Mutex<Stash>, Mutex<Weak<Handle>>);

pub(crate) struct Stashes(Box<[Slot]>);

#[derive(Default)]
pub(crate) struct Stash {
    /// With their sizes, oldest first.
    blocks: VecDeque<(NonNull<u8>, usize)>,
    block_bytes: usize,
    /// Room for memory outside the pool's pages.
    credit_bytes: usize,
    bytes_until_check: usize,
}

// SAFETY: the blocks are unused parts of the pool's arena, which only this stash knows of.
unsafe impl Send for Stash {}

impl Stashes {
    pub fn new() -> Self {
        Self((0..THREAD_INDEXES).map(|_| Slot::default()).collect())
    }

    pub fn own(&self) -> MutexGuard<'_, Stash> {
        self.0[thread_index()].0.lock()
    }

    pub fn own_handle(&self, make: impl FnOnce() -> Handle) -> Arc<Handle> {
        let mut known = self.0[thread_index()].1.lock();
        known.upgrade().unwrap_or_else(|| {
            let made = Arc::new(make());
            *known = Arc::downgrade(&made);
            made
        })
    }

    pub fn each(&self) -> impl Iterator<Item = MutexGuard<'_, Stash>> {
        self.0.iter().map(|slot| slot.0.lock())
    }
}

impl Stash {
    pub fn bytes(&self) -> usize {
        self.block_bytes + self.credit_bytes
    }

    pub fn is_check_due(&mut self, bytes: usize) -> bool {
        let left = self.bytes_until_check.checked_sub(bytes.max(LEAST_REQUEST_BYTES));
        self.bytes_until_check = left.unwrap_or(CHECK_INTERVAL_BYTES);
        left.is_none()
    }

    pub fn take_block(&mut self, bytes: usize) -> Option<NonNull<u8>> {
        let (address, _) =
            self.blocks.remove(self.blocks.iter().rposition(|&(_, size)| size == bytes)?)?;
        self.block_bytes -= bytes;
        Some(address)
    }

    /// Keeps a block, unless it is so large that it would push out many others.
    pub fn keep_block(&mut self, address: NonNull<u8>, bytes: usize) -> bool {
        let is_kept = bytes <= MAX_BYTES / 4;
        if is_kept {
            self.blocks.push_back((address, bytes));
            self.block_bytes += bytes;
        }
        is_kept
    }

    /// The oldest block, if there are too many or `all` are wanted.
    pub fn surplus_block(&mut self, all: bool) -> Option<(NonNull<u8>, usize)> {
        let is_over = all || self.block_bytes > MAX_BYTES || self.blocks.len() > MAX_BLOCKS;
        is_over.then(|| self.blocks.pop_front())?.inspect(|(_, bytes)| self.block_bytes -= bytes)
    }

    pub fn take_credit(&mut self, bytes: usize) -> Option<()> {
        self.credit_bytes.checked_sub(bytes).map(|left| self.credit_bytes = left)
    }

    /// Adds to the credit, and returns what is too much, or with `all`, the whole of it.
    pub fn settle_credit(&mut self, bytes: usize, all: bool) -> usize {
        let total = self.credit_bytes + bytes;
        self.credit_bytes = if all { 0 } else { total.min(MAX_CREDIT_BYTES) };
        total - self.credit_bytes
    }
}
