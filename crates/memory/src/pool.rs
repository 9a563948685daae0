//! The pool: resident pages plus outside charges never exceed the limit.
//!
//! A request that does not fit first takes back cached blocks, then has sealed pages evicted, and
//! only then fails. It never waits for another thread to free memory.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use cupful_error::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::ledger::{Gauge, Ledger, size_class};
use crate::size::{KIB, MIB, format_size};
use crate::stash::{Stash, Stashes};
use crate::thread::thread_index;

/// Blocks up to this size would waste most of a page, so they are charged but come from the heap.
const MAX_HEAP_BLOCK_BYTES: usize = 2 * KIB;
const ALIGNMENT: usize = 16;

/// Unlike the pool's pages, every block of the heap may be new memory, so the gauge is read so much more often.
const HEAP_RISK: usize = 48;

/// Something that holds memory which it can give up, by writing it to disk.
pub trait Reclaim: Send + Sync {
    /// Gives up some memory. Returns false if there was none. Must not allocate from the pool.
    fn reclaim(&self) -> Result<bool>;
}

/// The lesson of an error from a full pool: the query may still fit with fewer threads.
pub struct Exhausted;

pub struct Pool(Option<Arc<Handle>>);

/// Every buffer holds its pool. Each thread counts those references apart, or all would fight over one cache line.
#[repr(align(128))]
pub(crate) struct Handle {
    shared: Arc<Shared>,
    thread: usize,
}

impl std::ops::Deref for Handle {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl Clone for Pool {
    #[inline]
    fn clone(&self) -> Self {
        let thread = thread_index();
        Self(self.0.as_ref().map(|handle| {
            if handle.thread == thread {
                handle.clone()
            } else {
                handle.stashes.own_handle(|| Handle { shared: handle.shared.clone(), thread })
            }
        }))
    }
}

/// The fields that are only read come first, a cache line away from those that change.
#[repr(C, align(128))]
pub(crate) struct Shared {
    /// Locked before the ledger, never after.
    stashes: Stashes,
    limit_bytes: usize,
    /// What the host keeps for itself, so that messages can speak of the user's whole budget.
    overhead_bytes: usize,
    _gap: [u8; 128],
    used_bytes: AtomicUsize,
    peak_bytes: AtomicUsize,
    recent_peak_bytes: AtomicUsize,
    /// A copy of the ledger's, to be read without its lock.
    excess_bytes: AtomicUsize,
    ledger: Mutex<Ledger>,
    reclaimers: Mutex<Vec<Weak<dyn Reclaim>>>,
}

impl Shared {
    /// `risk_bytes` is how far the request brings the next reading of the gauge forward.
    #[inline]
    fn acquire<T>(
        &self,
        bytes: usize,
        risk_bytes: usize,
        reuse: impl FnOnce(&mut Stash) -> Option<T>,
        take: impl Fn(&mut Ledger) -> Option<T>,
    ) -> Result<T> {
        let mut stash = self.stashes.own();
        let is_check_due = stash.is_check_due(risk_bytes);
        if !is_check_due && let Some(reused) = reuse(&mut stash) {
            return Ok(reused);
        }
        drop(stash);
        let (mut last_try, mut was_refunded) = (false, false);
        loop {
            {
                let mut ledger = self.ledger.lock();
                // The allocator may have kept what was freed, so room is given up only with a fresh reading.
                let has_spare_room = ledger.has_spare_room();
                if last_try || has_spare_room {
                    ledger.fit_outside_room();
                }
                if is_check_due || last_try || has_spare_room {
                    ledger.read_gauge(self.overhead_bytes, last_try);
                    self.excess_bytes.store(ledger.excess_bytes, Relaxed);
                }
                let used_bytes = self.used_bytes.load(Relaxed).saturating_add(bytes);
                if used_bytes <= self.limit_bytes.saturating_sub(ledger.excess_bytes)
                    && let Some(taken) = take(&mut ledger)
                {
                    self.used_bytes.store(used_bytes, Relaxed);
                    for peak in [&self.peak_bytes, &self.recent_peak_bytes] {
                        peak.store(peak.load(Relaxed).max(used_bytes), Relaxed);
                    }
                    return Ok(taken);
                }
            }
            // Other threads refill their stashes all the time, so emptying them is progress only once.
            let refunded = self.empty_stashes() && !std::mem::replace(&mut was_refunded, true);
            if refunded || self.reclaim()? {
                last_try = false;
            } else if std::mem::replace(&mut last_try, true) {
                return Err(self.shortfall(bytes));
            }
        }
    }

    /// Takes back what the stash has too much of, or `all` of it, and so many more bytes of outside room.
    fn settle(&self, stash: &mut Stash, outside_bytes: usize, all: bool) {
        while let Some((address, bytes)) = stash.surplus_block(all) {
            self.free_pages(address, bytes);
        }
        if let bytes @ 1.. = stash.settle_credit(outside_bytes, all) {
            self.release(bytes, |ledger| ledger.give_outside(bytes));
        }
    }

    /// Returns whether they held anything.
    fn empty_stashes(&self) -> bool {
        let full = self.stashes.each().filter(|stash| stash.bytes() > 0);
        full.map(|mut stash| self.settle(&mut stash, 0, true)).count() > 0
    }

    fn free_pages(&self, address: NonNull<u8>, bytes: usize) {
        self.release(bytes, |ledger| ledger.give_pages(address, bytes));
    }

    fn reclaim(&self) -> Result<bool> {
        let reclaimers: Vec<_> = self.reclaimers.lock().iter().filter_map(Weak::upgrade).collect();
        for reclaimer in reclaimers {
            if reclaimer.reclaim()? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn shortfall(&self, bytes: usize) -> Error {
        let budget = self.limit_bytes + self.overhead_bytes;
        let enough = budget.saturating_add(bytes).saturating_mul(2).div_ceil(MIB);
        let message = format!(
            "the memory budget of {} has no room for {} that cannot be cut smaller",
            format_size(budget as u64),
            format_size(bytes as u64)
        );
        Error::new(ErrorKind::Budget, message)
            .with_help(format!("try a budget of {enough}MiB"))
            .with_lesson(Exhausted)
    }

    fn release(&self, bytes: usize, give: impl FnOnce(&mut Ledger)) {
        let mut ledger = self.ledger.lock();
        give(&mut ledger);
        self.used_bytes.store(self.used_bytes.load(Relaxed) - bytes, Relaxed);
    }
}

impl Pool {
    /// A pool for a budget of `budget_bytes`, of which the host needs `overhead_bytes` itself.
    pub fn new(budget_bytes: usize, overhead_bytes: usize) -> Result<Self> {
        let limit_bytes = budget_bytes.saturating_sub(overhead_bytes);
        let ledger = Ledger::new(limit_bytes)
            .map_err(|cause| Error::io("reserving the memory budget", cause))?;
        let shared = Arc::new(Shared {
            _gap: [0; 128],
            limit_bytes,
            overhead_bytes,
            used_bytes: AtomicUsize::new(0),
            peak_bytes: AtomicUsize::new(0),
            recent_peak_bytes: AtomicUsize::new(0),
            excess_bytes: AtomicUsize::new(0),
            ledger: Mutex::new(ledger),
            stashes: Stashes::new(),
            reclaimers: Mutex::default(),
        });
        Ok(Self(Some(
            shared.stashes.own_handle(|| Handle { shared: shared.clone(), thread: thread_index() }),
        )))
    }

    /// The ordinary heap, with no limit: for literals, and for results that the caller keeps.
    pub const fn heap() -> Self {
        Self(None)
    }

    pub fn limit_bytes(&self) -> usize {
        self.0.as_ref().map_or(usize::MAX, |shared| shared.limit_bytes)
    }

    /// The whole budget, as the user gave it.
    #[inline]
    pub fn budget_bytes(&self) -> usize {
        self.0.as_ref().map_or(usize::MAX, |shared| shared.limit_bytes + shared.overhead_bytes)
    }

    /// The longest row that every query is promised to handle.
    #[inline]
    pub fn max_row_bytes(&self) -> usize {
        (self.budget_bytes() / 16).min(1 << 30)
    }

    pub fn used_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |shared| {
            let stashed: usize = shared.stashes.each().map(|stash| stash.bytes()).sum();
            shared.used_bytes.load(Relaxed).saturating_sub(stashed)
        })
    }

    pub fn peak_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |shared| shared.peak_bytes.load(Relaxed))
    }

    /// The most that was used since this was last called.
    pub fn take_recent_peak(&self) -> usize {
        self.0.as_ref().map_or(0, |shared| {
            shared.recent_peak_bytes.swap(shared.used_bytes.load(Relaxed), Relaxed)
        })
    }

    /// Whether more than this fraction of the limit is taken.
    pub fn is_fuller_than(&self, numerator: usize, denominator: usize) -> bool {
        self.0.as_ref().is_some_and(|shared| {
            shared.used_bytes.load(Relaxed) + self.excess_bytes()
                > shared.limit_bytes / denominator * numerator
        })
    }

    /// How much of the limit the gauge has shown the rest of the process to take.
    pub fn excess_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |shared| shared.excess_bytes.load(Relaxed))
    }

    /// Makes the pool give way whenever the whole process would otherwise pass the budget.
    pub fn follow(&self, gauge: Gauge) {
        self.0.iter().for_each(|shared| shared.ledger.lock().gauge = Some(gauge.clone()));
    }

    /// With a gauge, hands free pages back: what comes next, such as planning, will not read it.
    pub fn make_way(&self) {
        self.0.iter().for_each(|shared| _ = shared.empty_stashes());
        if let Some(mut ledger) = self
            .0
            .as_ref()
            .map(|shared| shared.ledger.lock())
            .filter(|ledger| ledger.gauge.is_some())
        {
            ledger.trim(self.limit_bytes() / 2);
        }
    }

    pub fn register(&self, reclaimer: Weak<dyn Reclaim>) {
        if let Some(shared) = &self.0 {
            let mut reclaimers = shared.reclaimers.lock();
            reclaimers.retain(|known| known.strong_count() > 0);
            reclaimers.push(reclaimer);
        }
    }

    /// Makes room for memory that a library allocates for itself.
    pub fn charge(&self, bytes: usize) -> Result<Charge> {
        self.take_outside(bytes)?;
        Ok(Charge { pool: self.clone(), bytes })
    }

    fn take_outside(&self, bytes: usize) -> Result<()> {
        let Some(shared) = &self.0 else { return Ok(()) };
        shared.acquire(
            bytes,
            bytes.saturating_mul(HEAP_RISK),
            |stash| stash.take_credit(bytes),
            |ledger| ledger.take_outside(bytes),
        )
    }

    fn give_outside(&self, bytes: usize) {
        if let Some(shared) = self.0.as_ref().filter(|_| bytes > 0) {
            shared.settle(&mut shared.stashes.own(), bytes, false);
        }
    }

    pub(crate) fn allocate(&self, bytes: usize) -> Result<Block> {
        if bytes == 0 {
            return Ok(Block::empty(self));
        }
        let (address, bytes) = match &self.0 {
            Some(shared) if bytes > MAX_HEAP_BLOCK_BYTES => {
                let bytes = size_class(bytes.min(isize::MAX as usize));
                (
                    shared.acquire(
                        bytes,
                        bytes,
                        |stash| stash.take_block(bytes),
                        |ledger| ledger.take_pages(bytes),
                    )?,
                    bytes,
                )
            }
            _ => {
                let layout = Layout::from_size_align(bytes, ALIGNMENT).map_err(Error::internal)?;
                self.take_outside(bytes)?;
                // SAFETY: the size is not zero.
                let address = NonNull::new(unsafe { alloc::alloc(layout) });
                // Hidden from the compiler, which would make a `calloc` of it, and that skips glibc's fast path.
                let address = std::hint::black_box(address);
                let address = address.unwrap_or_else(|| alloc::handle_alloc_error(layout));
                // SAFETY: the block has just been allocated, with this size.
                unsafe { address.write_bytes(0, bytes) };
                (address, bytes)
            }
        };
        Ok(Block { address, bytes, pool: self.clone() })
    }
}

/// Room in the budget for memory that lives elsewhere, given back on drop.
pub struct Charge {
    pool: Pool,
    bytes: usize,
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        match bytes.checked_sub(self.bytes) {
            Some(more) => self.pool.take_outside(more)?,
            None => self.pool.give_outside(self.bytes - bytes),
        }
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.pool.give_outside(self.bytes);
    }
}

/// Initialised bytes of arbitrary value, aligned to 16, owned alone and given back on drop.
pub(crate) struct Block {
    pub address: NonNull<u8>,
    pub bytes: usize,
    pub pool: Pool,
}

// SAFETY: a block owns its bytes, like a `Box<[u8]>`.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    pub fn empty(pool: &Pool) -> Self {
        Self { address: NonNull::<u128>::dangling().cast(), bytes: 0, pool: pool.clone() }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        match &self.pool.0 {
            _ if self.bytes == 0 => {}
            Some(shared) if self.bytes > MAX_HEAP_BLOCK_BYTES => {
                let mut stash = shared.stashes.own();
                match stash.keep_block(self.address, self.bytes) {
                    true => shared.settle(&mut stash, 0, false),
                    false => shared.free_pages(self.address, self.bytes),
                }
            }
            _ => {
                // SAFETY: `allocate` made this block from the heap, with this layout.
                unsafe {
                    let layout = Layout::from_size_align_unchecked(self.bytes, ALIGNMENT);
                    alloc::dealloc(self.address.as_ptr(), layout);
                }
                self.pool.give_outside(self.bytes);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Buffer;

    #[test]
    fn fragmentation_does_not_refuse_what_fits() {
        let pool = Pool::new(8 * MIB, 0).unwrap();
        let page = |fill| Buffer::filled(&pool, 64 * KIB, fill).unwrap();
        let mut pages: Vec<_> = (0..128u8).map(page).collect();
        assert_eq!(Buffer::<u8>::zeroed(&pool, 64 * KIB).err().unwrap().kind(), ErrorKind::Budget);
        pages.retain(|page| page[0] % 2 == 0);
        let large = Buffer::filled(&pool, 4 * MIB, 255u8).unwrap();
        assert!(pool.0.as_ref().unwrap().ledger.lock().resident_bytes() <= 8 * MIB);
        for (index, page) in pages.iter().enumerate() {
            assert!(page.iter().all(|&byte| usize::from(byte) == index * 2));
        }
        drop((pages, large));
        assert_eq!(pool.used_bytes(), 0);
    }

    #[test]
    fn the_pool_gives_way_to_what_the_gauge_shows() {
        let pool = Pool::new(8 * MIB, 0).unwrap();
        pool.follow(Arc::new(|_| Some(3 * MIB)));
        assert!(
            Buffer::<u8>::scratch(&pool, 4 * MIB).is_err()
                && Buffer::<u8>::scratch(&pool, 2 * MIB).is_ok()
        );
    }

    #[test]
    fn a_charge_displaces_freed_pages() {
        let pool = Pool::new(8 * MIB, 0).unwrap();
        drop(Buffer::filled(&pool, 7 * MIB, 1u8).unwrap());
        let _charge = pool.charge(6 * MIB).unwrap();
        assert!(pool.0.as_ref().unwrap().ledger.lock().resident_bytes() <= 2 * MIB);
        assert!(pool.charge(3 * MIB).is_err());
    }
}
