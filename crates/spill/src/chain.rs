//! A sequence of sealed pages. The older ones are on disk, the newer ones in memory.
//!
//! Each page starts with its own length, so pages on disk need no index. Nothing allocates from
//! the pool while a chain is locked, because allocating may evict, which locks chains.

use std::collections::VecDeque;
use std::sync::Arc;

use cupful_column::{Buffer, Bytes, KIB, Result};
use parking_lot::{Mutex, RwLock};

use crate::{Region, Workspace};

/// A resident page takes at least this much of the pool, which covers its bookkeeping.
const MIN_RESIDENT_BYTES: usize = KIB;

pub(crate) struct Pages {
    region: Arc<RwLock<Region>>,
    on_disk: u64,
    resident: VecDeque<Bytes>,
    enlisted: bool,
}

impl Pages {
    fn write_out(&mut self) -> Result<bool> {
        let any = !self.resident.is_empty();
        while let Some(page) = self.resident.front() {
            self.region.write().append(page)?;
            self.resident.pop_front();
            self.on_disk += 1;
        }
        Ok(any)
    }

    pub fn evict(&mut self) -> Result<bool> {
        self.enlisted = false;
        self.write_out()
    }
}

#[derive(Clone)]
pub struct Chain(Arc<Mutex<Pages>>);

impl Chain {
    /// The bytes at the start of each page that the chain keeps for its length and tag.
    pub const HEADER_BYTES: usize = 16;

    pub fn new(space: &Workspace) -> Self {
        let region = Arc::new(RwLock::new(Region::new(space)));
        Self(Arc::new(Mutex::new(Pages {
            region,
            on_disk: 0,
            resident: VecDeque::new(),
            enlisted: false,
        })))
    }

    /// Appends a page whose first [`Self::HEADER_BYTES`] are free. Readers can see `tag` before
    /// they load the page.
    pub fn push(&self, space: &Workspace, mut page: Buffer<u8>, tag: u64) -> Result<()> {
        let header = [page.len() as u64, tag];
        page[..Self::HEADER_BYTES].copy_from_slice(bytemuck::bytes_of(&header));
        let spill = space.tuning.always_spill || space.pool.is_tight();
        if !spill && (page.len() < page.capacity() / 2 || page.capacity() < MIN_RESIDENT_BYTES) {
            let mut fitted =
                Buffer::with_capacity(&space.pool, page.len().max(MIN_RESIDENT_BYTES))?;
            fitted.extend_from_slice(&page)?;
            page = fitted;
        }
        let mut pages = self.0.lock();
        pages.resident.push_back(page.freeze());
        if spill {
            pages.write_out()?;
        } else if !std::mem::replace(&mut pages.enlisted, true) {
            space.disk.enlist(Arc::downgrade(&self.0));
        }
        Ok(())
    }

    /// Appends a copy of `bytes` as one page.
    pub fn push_bytes(&self, space: &Workspace, bytes: &[u8]) -> Result<()> {
        let mut page = Buffer::scratch(&space.pool, Self::HEADER_BYTES + bytes.len())?;
        page[Self::HEADER_BYTES..].copy_from_slice(bytes);
        self.push(space, page, 0)
    }

    /// Visits each page, without its header.
    pub fn for_each_page(
        &self,
        space: &Workspace,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut cursor = self.cursor();
        while let Some(claim) = cursor.claim()? {
            space.cancel.check()?;
            visit(&claim.load(space)?[Self::HEADER_BYTES..])?;
        }
        Ok(())
    }

    pub(crate) fn cursor(&self) -> ChainCursor {
        ChainCursor { chain: self.clone(), index: 0, offset: 0, header: None }
    }
}

pub(crate) struct ChainCursor {
    chain: Chain,
    index: u64,
    /// Where the next page is, or will be if it is evicted.
    offset: u64,
    header: Option<[u64; 2]>,
}

/// A page that one reader has claimed, and can load while others claim theirs.
pub(crate) enum Claim {
    Resident(Bytes),
    OnDisk { region: Arc<RwLock<Region>>, offset: u64, bytes: usize },
}

impl Claim {
    pub fn load(self, space: &Workspace) -> Result<Bytes> {
        match self {
            Self::Resident(page) => Ok(page),
            Self::OnDisk { region, offset, bytes } => {
                let mut page = Buffer::scratch(&space.pool, bytes)?;
                region.read().read_at(offset, &mut page)?;
                Ok(page.freeze())
            }
        }
    }
}

impl ChainCursor {
    /// The next page's tag, or `None` at the end.
    pub(crate) fn peek(&mut self) -> Result<Option<u64>> {
        if self.header.is_none() {
            let pages = self.chain.0.lock();
            self.header = match self.index.checked_sub(pages.on_disk) {
                Some(at) => pages
                    .resident
                    .get(at as usize)
                    .map(|page| bytemuck::pod_read_unaligned(&page[..Chain::HEADER_BYTES])),
                None => {
                    let mut header = [0; 2];
                    pages
                        .region
                        .read()
                        .read_at(self.offset, bytemuck::bytes_of_mut(&mut header))?;
                    Some(header)
                }
            };
        }
        Ok(self.header.map(|[_, tag]| tag))
    }

    /// Whether the last `peek` found the end.
    pub(crate) fn is_spent(&self) -> bool {
        self.header.is_none()
    }

    pub(crate) fn claim(&mut self) -> Result<Option<Claim>> {
        self.peek()?;
        let Some([bytes, _]) = self.header.take() else { return Ok(None) };
        let pages = self.chain.0.lock();
        let claim = match self.index.checked_sub(pages.on_disk) {
            Some(at) => Claim::Resident(pages.resident[at as usize].clone()),
            None => Claim::OnDisk {
                region: pages.region.clone(),
                offset: self.offset,
                bytes: bytes as usize,
            },
        };
        self.index += 1;
        self.offset += bytes;
        Ok(Some(claim))
    }
}
