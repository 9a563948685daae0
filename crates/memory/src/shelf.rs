//! Freed blocks of one size, each remembered with the thread that freed it.
//!
//! Writing to a block that another core has cached waits for that core, line by line. Threads that
//! read file pages into each other's blocks lose a fifth of their time so.

use std::collections::VecDeque;
use std::ptr::NonNull;

use crate::thread::THREAD_INDEXES;

/// So many of a thread's blocks are left for it, as long as the pool has other room.
const RESERVED_BLOCKS: u8 = 2;
/// Older blocks have left their thread's cache anyway.
const SEARCHED_BLOCKS: usize = 256;

#[derive(Clone, Default)]
pub(crate) struct Shelf {
    /// Oldest first.
    blocks: VecDeque<(usize, NonNull<u8>)>,
}

impl Shelf {
    pub fn put(&mut self, thread: usize, address: NonNull<u8>) {
        self.blocks.push_back((thread, address));
    }

    /// The thread's own newest block, or else one that another thread can spare.
    pub fn take(&mut self, thread: usize) -> Option<NonNull<u8>> {
        let (mut seen, mut spare) = ([0u8; THREAD_INDEXES], None);
        for (at, &(owner, _)) in self.blocks.iter().enumerate().rev().take(SEARCHED_BLOCKS) {
            if owner == thread {
                spare = Some(at);
                break;
            }
            seen[owner] += u8::from(seen[owner] <= RESERVED_BLOCKS);
            if seen[owner] > RESERVED_BLOCKS {
                spare = Some(at);
            }
        }
        self.blocks.remove(spare?).map(|(_, address)| address)
    }

    pub fn take_oldest(&mut self) -> Option<NonNull<u8>> {
        self.blocks.pop_front().map(|(_, address)| address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_gets_its_own_blocks_and_only_the_surplus_of_others() {
        let mut memory = [0u8; 4];
        let blocks = memory.each_mut().map(NonNull::from);
        let mut shelf = Shelf::default();
        [1, 0, 1, 1].into_iter().zip(blocks).for_each(|(thread, block)| shelf.put(thread, block));
        assert_eq!(shelf.take(0), Some(blocks[1]));
        assert_eq!(shelf.take(0), Some(blocks[0]));
        assert_eq!(shelf.take(0), None);
        assert_eq!(shelf.take(1), Some(blocks[3]));
        assert_eq!(shelf.take_oldest(), Some(blocks[2]));
    }
}
