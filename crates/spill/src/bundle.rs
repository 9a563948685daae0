//! The pages of a few neighbouring chains, which go to disk together.
//!
//! The kernel's cost is mostly per call, so pages are written in slabs, and can be small. Their list
//! grows with the input, so it is on disk too, where one read finds the pages of many slabs.
//! Nothing allocates from the pool while a bundle is locked, because allocating may evict.

use std::collections::VecDeque;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use cupful_column::{Bytes, KIB, Result};
use parking_lot::RwLock;

use crate::{Region, Workspace};

/// Unless they are evicted, pages wait in memory until they make a write of this size.
const LEAST_SLAB_BYTES: usize = 256 * KIB;
const MAX_SLAB_PAGES: usize = 64;
const ENTRIES_PER_READ: usize = 128;

/// What is known of a page before it is loaded.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Label {
    pub tag: u64,
    /// If the page is stored in fewer, it is compressed.
    pub plain_bytes: u64,
    pub rows: u64,
}

/// Where a page is on disk, and whose it is.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Place {
    pub label: Label,
    pub offset: u64,
    pub bytes: usize,
    chain: usize,
}

/// What a bundle has on disk.
pub(crate) struct Written {
    pub pages: Region,
    places: Region,
}

impl Written {
    /// Looks through some of the list, from entry `first`, for one chain's pages. Returns the entry to go on from.
    pub fn find(&self, first: u64, chain: usize, found: &mut VecDeque<Place>) -> Result<u64> {
        const ENTRY_BYTES: u64 = size_of::<Place>() as u64;
        let mut list = [Place::zeroed(); ENTRIES_PER_READ];
        let list =
            &mut list[..ENTRIES_PER_READ.min((self.places.len() / ENTRY_BYTES - first) as usize)];
        self.places.read_at(first * ENTRY_BYTES, bytemuck::cast_slice_mut(list))?;
        found.extend(list.iter().filter(|place| place.chain == chain));
        Ok(first + list.len() as u64)
    }
}

/// One chain's pages. The older ones are on disk, the newer ones in memory.
#[derive(Default)]
pub(crate) struct Pages {
    pub on_disk: u64,
    pub resident: VecDeque<(Label, Bytes)>,
}

pub(crate) struct Bundle {
    pub written: Arc<RwLock<Written>>,
    pub chains: Vec<Pages>,
    resident_bytes: usize,
    /// Whether the disk knows that it has pages to evict.
    pub is_enlisted: bool,
}

impl Bundle {
    pub fn new(space: &Workspace, chains: usize) -> Self {
        Self {
            written: Arc::new(RwLock::new(Written {
                pages: Region::new(space),
                places: Region::new(space),
            })),
            chains: (0..chains).map(|_| Pages::default()).collect(),
            resident_bytes: 0,
            is_enlisted: false,
        }
    }

    pub fn push(&mut self, chain: usize, label: Label, page: Bytes) {
        self.resident_bytes += page.len();
        self.chains[chain].resident.push_back((label, page));
    }

    pub fn forget(&mut self, chain: usize) {
        let pages = std::mem::take(&mut self.chains[chain].resident);
        self.resident_bytes -= pages.iter().map(|(_, page)| page.len()).sum::<usize>();
    }

    pub fn fills_a_slab(&self) -> bool {
        self.resident_bytes >= LEAST_SLAB_BYTES
    }

    /// Writes all pages to disk. Returns whether any were in memory.
    pub fn write_out(&mut self) -> Result<bool> {
        let mut any = false;
        while self.write_slab()? {
            any = true;
        }
        Ok(any)
    }

    fn write_slab(&mut self) -> Result<bool> {
        let mut written = self.written.write();
        let (mut list, mut parts, mut offset) = (Vec::new(), Vec::new(), written.pages.len());
        let resident = self.chains.iter().zip(0..).flat_map(|(pages, chain)| {
            pages.resident.iter().map(move |(label, page)| (*label, chain, page))
        });
        for (label, chain, page) in resident.take(MAX_SLAB_PAGES) {
            list.push(Place { label, offset, bytes: page.len(), chain });
            parts.push(&page[..]);
            offset += page.len() as u64;
        }
        if list.is_empty() {
            return Ok(false);
        }
        written.pages.append_all(&parts)?;
        written.places.append(bytemuck::cast_slice(&list))?;
        for place in list {
            let pages = &mut self.chains[place.chain];
            pages.resident.pop_front();
            pages.on_disk += 1;
            self.resident_bytes -= place.bytes;
        }
        Ok(true)
    }
}
