//! A query's spill files, and regions of them.
//!
//! The files have no names, so nothing outlives the process. Each thread writes to its own, since
//! the kernel serialises writes to one file. A region's extents grow geometrically, so its index
//! is logarithmic in its size; the files are sparse, so the unwritten end of an extent is free.

use std::collections::VecDeque;
use std::fs::File;
use std::io::IoSlice;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread::ThreadId;

use cupful_column::{Error, ErrorKind, Pool, Result};
use cupful_memory::{Reclaim, format_size};
use parking_lot::Mutex;

use crate::bundle::Bundle;
use crate::{Cancel, SpillSettings, Workspace, system};

const FIRST_EXTENT_BYTES: u64 = 1 << 20;
const EXTENTS_PER_DOUBLING: u64 = 4;
/// So much freed space is kept for reuse, which is cheaper than fresh space. The rest is given back.
const KEPT_FREE_BYTES: u64 = 64 << 20;

pub(crate) struct Disk {
    settings: SpillSettings,
    cancel: Cancel,
    files: Mutex<Files>,
    /// Bundles with pages in memory, oldest first, and the thread that wrote each.
    resident: Mutex<VecDeque<(ThreadId, Weak<Mutex<Bundle>>)>>,
    written_bytes: Arc<AtomicU64>,
    pub profile: std::sync::OnceLock<crate::Profile>,
    pub squeezer: crate::squeeze::Squeezer,
    calls: AtomicU64,
    failing_call: Option<u64>,
}

#[derive(Default)]
struct Files {
    open: Vec<(ThreadId, Arc<File>, u64)>,
    free: Vec<Extent>,
    free_bytes: u64,
}

#[derive(Clone)]
struct Extent {
    file: Arc<File>,
    offset: u64,
    bytes: u64,
}

impl Disk {
    pub fn new(
        pool: &Pool,
        settings: SpillSettings,
        written_bytes: Arc<AtomicU64>,
        failing_call: Option<u64>,
        cancel: Cancel,
    ) -> Arc<Self> {
        let (files, resident, calls, profile, squeezer) = Default::default();
        let disk = Arc::new(Self {
            settings,
            cancel,
            files,
            resident,
            written_bytes,
            profile,
            squeezer,
            calls,
            failing_call,
        });
        pool.register(Arc::downgrade(&disk) as Weak<dyn Reclaim>);
        disk
    }

    pub fn enlist(&self, bundle: Weak<Mutex<Bundle>>) {
        let mut resident = self.resident.lock();
        if resident.len() == resident.capacity() {
            resident.retain(|(_, bundle)| bundle.strong_count() > 0);
            let live = resident.len();
            resident.reserve(live);
        }
        resident.push_back((std::thread::current().id(), bundle));
    }

    /// One of the oldest, and this thread's if it can be: another's would be written to the file that its owner is writing.
    fn next_to_evict(&self) -> Option<Weak<Mutex<Bundle>>> {
        const CANDIDATES: usize = 256;
        let (thread, mut resident) = (std::thread::current().id(), self.resident.lock());
        let own = resident.iter().take(CANDIDATES).position(|(owner, _)| *owner == thread);
        resident.remove(own.unwrap_or(0)).map(|(_, bundle)| bundle)
    }

    fn error(&self, cause: std::io::Error) -> Error {
        Error::io(format_args!("spilling to {}", self.settings.folder.display()), cause)
            .with_help("make room there, or choose another folder with --temp-dir")
    }

    fn call(&self, io: impl FnOnce() -> std::io::Result<()>) -> Result<()> {
        if self.failing_call.is_some_and(|failing| self.calls.fetch_add(1, Relaxed) == failing) {
            return Err(self.error(std::io::Error::other("injected failure")));
        }
        io().map_err(|cause| self.error(cause))
    }

    fn allocate(&self, bytes: u64) -> Result<Extent> {
        let thread = std::thread::current().id();
        let mut files = self.files.lock();
        let index = match files.open.iter().position(|(owner, ..)| *owner == thread) {
            Some(index) => index,
            None => {
                let file = tempfile::tempfile_in(&self.settings.folder)
                    .map_err(|cause| self.error(cause))?;
                files.open.push((thread, Arc::new(file), 0));
                files.open.len() - 1
            }
        };
        let file = files.open[index].1.clone();
        if let Some(free) = files
            .free
            .iter()
            .rposition(|free| free.bytes == bytes && Arc::ptr_eq(&free.file, &file))
        {
            files.free_bytes -= bytes;
            return Ok(files.free.swap_remove(free));
        }
        let end = &mut files.open[index].2;
        *end += bytes;
        Ok(Extent { file, offset: *end - bytes, bytes })
    }

    fn free(&self, extent: Extent) {
        let mut files = self.files.lock();
        // Under a cap, space that is no longer counted must really be free.
        if files.free_bytes + extent.bytes <= KEPT_FREE_BYTES && self.settings.max_bytes == u64::MAX
        {
            files.free_bytes += extent.bytes;
            files.free.push(extent);
        } else if self.cancel.check().is_ok() {
            drop(files);
            system::punch_hole(&extent.file, extent.offset, extent.bytes);
        }
    }
}

impl Drop for Disk {
    /// The kernel can take a second to free large files. Whoever cancelled does not wait for that, and
    /// otherwise each is freed on a thread of its own. If none can be started, this one does it.
    fn drop(&mut self) {
        let Files { open, free, .. } = std::mem::take(self.files.get_mut());
        drop(free);
        if self.cancel.check().is_err() && !open.is_empty() {
            return drop(std::thread::Builder::new().spawn(move || drop(open)));
        }
        std::thread::scope(|scope| {
            let mut files = open.into_iter();
            let own = files.next();
            files.for_each(|file| {
                drop(std::thread::Builder::new().spawn_scoped(scope, || drop(file)))
            });
            drop(own);
        })
    }
}

impl Reclaim for Disk {
    fn reclaim(&self) -> Result<bool> {
        loop {
            let Some(bundle) = self.next_to_evict() else { return Ok(false) };
            let Some(bundle) = bundle.upgrade() else { continue };
            let mut bundle = bundle.lock();
            bundle.is_enlisted = false;
            if bundle.write_out()? {
                return Ok(true);
            }
        }
    }
}

/// A private, growing range of bytes on disk.
pub struct Region {
    disk: Arc<Disk>,
    /// Each extent, with the part of the region that it holds from its start on.
    extents: Vec<(Range<u64>, Extent)>,
    len: u64,
}

impl Region {
    pub fn new(space: &Workspace) -> Self {
        Self { disk: space.disk.clone(), extents: Vec::new(), len: 0 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_at(self.len, bytes)
    }

    /// Appends the bytes of another region, where they lie.
    pub(crate) fn absorb(&mut self, mut other: Self) {
        let shift = self.len;
        self.extents
            .iter_mut()
            .for_each(|(held, _)| *held = held.start.min(shift)..held.end.min(shift));
        let moved = other
            .extents
            .drain(..)
            .map(|(held, extent)| (held.start + shift..held.end + shift, extent));
        self.extents.extend(moved);
        self.len += std::mem::take(&mut other.len);
    }

    pub(crate) fn append_all(&mut self, parts: &[&[u8]]) -> Result<()> {
        let (started, before) = (std::time::Instant::now(), self.len);
        self.write_all_at(before, parts)?;
        self.disk.squeezer.count_write(started.elapsed(), (self.len - before) as usize);
        Ok(())
    }

    pub fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.write_all_at(offset, &[bytes])
    }

    fn write_all_at(&mut self, offset: u64, parts: &[&[u8]]) -> Result<()> {
        let (bytes, before) = (parts.iter().map(|part| part.len()).sum(), self.len);
        let written = self.grow_to(offset + bytes as u64).and_then(|()| {
            self.for_each_part(offset, bytes, |file, at, range| {
                system::write_gathered_at(file, &mut cut(parts, range), at)
            })
        });
        match written {
            Ok(()) => {
                self.disk.written_bytes.fetch_add(bytes as u64, Relaxed);
                self.disk.profile.get().inspect(|profile| profile.count_spill(bytes));
            }
            // The pages may be another query's, which must find its region as it left it.
            Err(_) => self.shrink_to(before),
        }
        written
    }

    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.for_each_part(offset, bytes.len(), |file, at, part| {
            system::read_exact_at(file, &mut bytes[part], at)
        })
    }

    fn shrink_to(&mut self, len: u64) {
        self.disk.settings.live_bytes.fetch_sub(self.len - len, Relaxed);
        self.len = len;
    }

    fn grow_to(&mut self, len: u64) -> Result<()> {
        let (settings, growth) = (&self.disk.settings, len.saturating_sub(self.len));
        self.len += growth;
        if settings.live_bytes.fetch_add(growth, Relaxed) + growth > settings.max_bytes {
            let message = format!(
                "the query needs more than the spill limit of {}",
                format_size(settings.max_bytes)
            );
            return Err(
                Error::new(ErrorKind::Budget, message).with_help("raise --max-spill or --memory")
            );
        }
        loop {
            let capacity = self.extents.last().map_or(0, |(held, _)| held.end);
            if capacity >= len {
                return Ok(());
            }
            let bytes = 1 << (capacity / EXTENTS_PER_DOUBLING + FIRST_EXTENT_BYTES).ilog2();
            self.extents.push((capacity..capacity + bytes, self.disk.allocate(bytes)?));
        }
    }

    fn for_each_part(
        &self,
        offset: u64,
        len: usize,
        mut io: impl FnMut(&File, u64, Range<usize>) -> std::io::Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        while done < len {
            let position = offset + done as u64;
            let (held, extent) =
                &self.extents[self.extents.partition_point(|(held, _)| held.end <= position)];
            let part = (len - done).min((held.end - position) as usize);
            self.disk.call(|| {
                io(&extent.file, extent.offset + position - held.start, done..done + part)
            })?;
            done += part;
        }
        Ok(())
    }
}

/// So much of the parts, laid end to end.
fn cut<'a>(parts: &[&'a [u8]], range: Range<usize>) -> Vec<IoSlice<'a>> {
    let mut start = 0;
    let within = parts.iter().map(|part| {
        let [from, to] =
            [range.start, range.end].map(|at| at.saturating_sub(start).min(part.len()));
        start += part.len();
        IoSlice::new(&part[from..to])
    });
    within.filter(|part| !part.is_empty()).collect()
}

impl Drop for Region {
    fn drop(&mut self) {
        self.shrink_to(0);
        self.extents.drain(..).for_each(|(_, extent)| self.disk.free(extent));
    }
}
