//! A sequence of sealed pages, each of which may be in memory or on disk.

use std::collections::VecDeque;
use std::sync::Arc;

use cupful_column::{Buffer, Bytes, KIB, Result};
use cupful_memory::Reclaim;
use parking_lot::{Mutex, RwLock};

use crate::Workspace;
use crate::bundle::{Bundle, Label, Place, Written};
use crate::squeeze::decompress;

/// A resident page takes at least this much of the pool, which covers its bookkeeping.
const MIN_RESIDENT_BYTES: usize = KIB;
/// Disk space is given back a bundle at a time, so a writer's chains are spread over so many.
const BUNDLES: usize = 8;
/// With more, a reader would look through a long list for each of its pages.
const MAX_BUNDLE_CHAINS: usize = 32;

#[derive(Clone)]
pub struct Chain(Arc<Member>);

struct Member {
    bundle: Arc<Mutex<Bundle>>,
    index: usize,
}

impl Drop for Member {
    fn drop(&mut self) {
        self.bundle.lock().forget(self.index);
    }
}

impl Chain {
    pub fn new(space: &Workspace) -> Self {
        Self::several(space, 1).swap_remove(0)
    }

    /// Chains that are written side by side, and will be read in about this order.
    pub(crate) fn several(space: &Workspace, count: usize) -> Vec<Self> {
        let size = count.div_ceil(BUNDLES.min(space.tuning.max_fan_out / 2)).min(MAX_BUNDLE_CHAINS);
        let members = |_| {
            let bundle = Arc::new(Mutex::new(Bundle::new(space, size)));
            (0..size).map(move |index| Self(Arc::new(Member { bundle: bundle.clone(), index })))
        };
        (0..).flat_map(members).take(count).collect()
    }

    pub fn push(&self, space: &Workspace, page: Buffer<u8>) -> Result<()> {
        self.push_rows(space, page, 0, 0)
    }

    /// Appends a page of so many rows. Readers can see that, and `tag`, before they load it.
    pub(crate) fn push_rows(
        &self,
        space: &Workspace,
        mut page: Buffer<u8>,
        rows: u64,
        tag: u64,
    ) -> Result<()> {
        let (label, squeezer) =
            (Label { tag, plain_bytes: page.len() as u64, rows }, &space.disk.squeezer);
        // An outsize page holds a long row, for which there may be no room twice.
        if page.len() <= space.tuning.batch_bytes
            && (space.tuning.always_compress || squeezer.is_worth_trying())
        {
            page = squeezer.compress(&space.pool, &page)?.unwrap_or(page);
        }
        if page.len() < page.capacity() / 2 || page.capacity() < MIN_RESIDENT_BYTES {
            let mut fitted =
                Buffer::with_capacity(&space.pool, page.len().max(MIN_RESIDENT_BYTES))?;
            fitted.extend_from_slice(&page)?;
            page = fitted;
        }
        // A pool that is kept full finds no run of pages for anything large, and has to remap.
        while space.pool.is_fuller_than(7, 8) && space.disk.reclaim()? {}
        let is_tight = space.pool.is_fuller_than(3, 4);
        let mut bundle = self.0.bundle.lock();
        bundle.push(self.0.index, label, page.freeze());
        if space.tuning.always_spill || is_tight && bundle.fills_a_slab() {
            bundle.write_out()?;
        } else if !std::mem::replace(&mut bundle.is_enlisted, true) {
            space.disk.enlist(Arc::downgrade(&self.0.bundle));
        }
        Ok(())
    }

    /// Appends a copy of `bytes` as one page.
    pub fn push_bytes(&self, space: &Workspace, bytes: &[u8]) -> Result<()> {
        self.push(space, Buffer::copied(&space.pool, bytes)?)
    }

    /// Visits all the bytes, in pieces that end where pages do.
    pub fn for_each_page(
        &self,
        space: &Workspace,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut cursor = self.cursor();
        while let Some(claim) = cursor.claim(space.tuning.batch_bytes)? {
            space.cancel.check()?;
            visit(&claim.load(space)?)?;
        }
        Ok(())
    }

    pub(crate) fn cursor(&self) -> ChainCursor {
        ChainCursor {
            chain: self.clone(),
            written: self.0.bundle.lock().written.clone(),
            index: 0,
            next_entry: 0,
            places: VecDeque::new(),
            first_place: 0,
            is_spent: false,
        }
    }
}

#[derive(Clone)]
pub(crate) struct ChainCursor {
    chain: Chain,
    written: Arc<RwLock<Written>>,
    /// The number of the next page.
    index: u64,
    next_entry: u64,
    /// The pages last found in the bundle's list, and the number of the first of them.
    places: VecDeque<Place>,
    first_place: u64,
    is_spent: bool,
}

enum Stored {
    Resident(Bytes),
    OnDisk(Place),
}

impl Stored {
    fn len(&self) -> usize {
        match self {
            Self::Resident(page) => page.len(),
            Self::OnDisk(place) => place.bytes,
        }
    }
}

/// Pages that one reader has claimed, and can load while others claim theirs.
pub(crate) struct Claim {
    written: Arc<RwLock<Written>>,
    pages: Vec<(Label, Stored)>,
}

impl Claim {
    pub fn rows(&self) -> u64 {
        self.pages.iter().map(|(label, _)| label.rows).sum()
    }

    pub fn page_lengths(&self) -> impl Iterator<Item = usize> {
        self.pages.iter().map(|(label, _)| label.plain_bytes as usize)
    }

    /// Where each page is in what [`Self::load`] gives.
    pub fn page_ranges(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.page_lengths()
            .scan(0, |start, bytes| Some(std::mem::replace(start, *start + bytes)..*start))
    }

    /// The pages, end to end.
    pub fn load(&self, space: &Workspace) -> Result<Bytes> {
        let (stored, plain_bytes) = (self.load_stored(space)?, self.page_lengths().sum());
        if stored.len() == plain_bytes {
            return Ok(stored);
        }
        let (mut all, mut start) = (Buffer::with_capacity(&space.pool, plain_bytes)?, 0);
        for ((_, page), bytes) in self.pages.iter().zip(self.page_lengths()) {
            match &stored[start..start + page.len()] {
                plain if plain.len() == bytes => all.extend_from_slice(plain)?,
                packed => decompress(packed, all.extend_scratch(bytes)?)?,
            }
            start += page.len();
        }
        Ok(all.freeze())
    }

    fn load_stored(&self, space: &Workspace) -> Result<Bytes> {
        if let [(_, Stored::Resident(page))] = &self.pages[..] {
            return Ok(page.clone());
        }
        let bytes = |pages: &[(Label, Stored)]| pages.iter().map(|(_, page)| page.len()).sum();
        let mut all = Buffer::with_capacity(&space.pool, bytes(&self.pages))?;
        let adjoin = |(_, first): &(Label, Stored), (_, second): &(Label, Stored)| {
            matches!((first, second), (Stored::OnDisk(first), Stored::OnDisk(second))
                if first.offset + first.bytes as u64 == second.offset)
        };
        for run in self.pages.chunk_by(adjoin) {
            let room = all.extend_scratch(bytes(run))?;
            match &run[0].1 {
                Stored::Resident(page) => room.copy_from_slice(page),
                Stored::OnDisk(first) => self.written.read().pages.read_at(first.offset, room)?,
            }
        }
        Ok(all.freeze())
    }
}

impl ChainCursor {
    /// The next page.
    fn locate(&mut self) -> Result<Option<(Label, Stored)>> {
        let Member { bundle, index: own } = &*self.chain.0;
        loop {
            // Pages that were read from memory may have been written out since.
            let passed = (self.index - self.first_place).min(self.places.len() as u64);
            self.places.drain(..passed as usize);
            self.first_place += passed;
            if let Some(&place) = self.places.front() {
                return Ok(Some((place.label, Stored::OnDisk(place))));
            }
            let bundle = bundle.lock();
            let pages = &bundle.chains[*own];
            if let Some(at) = self.index.checked_sub(pages.on_disk) {
                let page = pages.resident.get(at as usize);
                return Ok(page.map(|(label, page)| (*label, Stored::Resident(page.clone()))));
            }
            drop(bundle);
            self.next_entry = self.written.read().find(self.next_entry, *own, &mut self.places)?;
        }
    }

    /// The next page's tag, or `None` at the end.
    pub(crate) fn peek(&mut self) -> Result<Option<u64>> {
        let tag = self.locate()?.map(|(label, _)| label.tag);
        self.is_spent = tag.is_none();
        Ok(tag)
    }

    /// Whether the last `peek` found the end.
    pub(crate) fn is_spent(&self) -> bool {
        self.is_spent
    }

    /// The next page, and those after it with the same tag, as far as all fit in `max_bytes`.
    pub(crate) fn claim(&mut self, max_bytes: usize) -> Result<Option<Claim>> {
        let Some(first @ (Label { tag, plain_bytes: mut bytes, .. }, _)) = self.locate()? else {
            return Ok(None);
        };
        let mut pages = vec![first];
        self.index += 1;
        while bytes < max_bytes as u64
            && let Some(page @ (label, _)) = self.locate()?
            && label.tag == tag
            && bytes + label.plain_bytes <= max_bytes as u64
        {
            bytes += label.plain_bytes;
            pages.push(page);
            self.index += 1;
        }
        Ok(Some(Claim { written: self.written.clone(), pages }))
    }
}
