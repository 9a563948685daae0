//! The pages of a few neighbouring chains, which go to disk together.
//!
//! The kernel's cost is mostly per write, so pages are written in slabs, and can be small. A slab
//! starts with a list of its pages, and the next one follows it, so no index grows with the input.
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

/// What is known of a page before it is loaded.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Label {
    pub tag: u64,
    /// If the page is stored in fewer, it is compressed.
    pub plain_bytes: u64,
    pub rows: u64,
}

/// A page in a slab's list. The list's first entry has the number of pages as its `bytes`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    label: Label,
    chain: u64,
    bytes: u64,
}

/// Where a page is on disk.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub label: Label,
    pub offset: u64,
    pub bytes: usize,
}

/// One chain's pages. The older ones are on disk, the newer ones in memory.
#[derive(Default)]
pub(crate) struct Pages {
    pub on_disk: u64,
    pub resident: VecDeque<(Label, Bytes)>,
}

pub(crate) struct Bundle {
    pub region: Arc<RwLock<Region>>,
    pub chains: Vec<Pages>,
    resident_bytes: usize,
    /// Whether the disk knows that it has pages to evict.
    pub is_enlisted: bool,
}

impl Bundle {
    pub fn new(space: &Workspace, chains: usize) -> Self {
        Self {
            region: Arc::new(RwLock::new(Region::new(space))),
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
        let (mut list, mut parts) = (vec![Entry::zeroed()], vec![&[][..]]);
        let resident = self.chains.iter().zip(0..).flat_map(|(pages, chain)| {
            pages.resident.iter().map(move |(label, page)| (*label, chain, page))
        });
        for (label, chain, page) in resident.take(MAX_SLAB_PAGES) {
            list.push(Entry { label, chain, bytes: page.len() as u64 });
            parts.push(page);
        }
        if list.len() == 1 {
            return Ok(false);
        }
        list[0].bytes = list.len() as u64 - 1;
        parts[0] = bytemuck::cast_slice(&list);
        self.region.write().append_all(&parts)?;
        for entry in &list[1..] {
            let pages = &mut self.chains[entry.chain as usize];
            pages.resident.pop_front();
            pages.on_disk += 1;
            self.resident_bytes -= entry.bytes as usize;
        }
        Ok(true)
    }
}

/// Adds one chain's pages in the slab at `offset` to `places`. Returns where the next slab starts.
pub(crate) fn read_slab(
    region: &Region,
    offset: u64,
    chain: usize,
    places: &mut VecDeque<Place>,
) -> Result<u64> {
    let mut list = [Entry::zeroed(); MAX_SLAB_PAGES + 1];
    let readable = size_of_val(&list).min((region.len() - offset) as usize);
    region.read_at(offset, &mut bytemuck::cast_slice_mut(&mut list)[..readable])?;
    let list = &list[..=list[0].bytes as usize];
    let mut offset = offset + size_of_val(list) as u64;
    for &Entry { label, chain: owner, bytes } in &list[1..] {
        if owner == chain as u64 {
            places.push_back(Place { label, offset, bytes: bytes as usize });
        }
        offset += bytes;
    }
    Ok(offset)
}
