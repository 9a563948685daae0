//! What one query's operators share: the pool, the spill files, and the signal to stop.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use cupful_column::key::KeyTable;
use cupful_column::{Allowance, DataType, Error, ErrorKind, KIB, Pool, Result};

use crate::Profile;
use crate::disk::Disk;

/// Sizes that users never set. Tests shrink them, so that small inputs take the paths of huge ones.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Tuning {
    pub batch_rows: usize,
    pub batch_bytes: usize,
    pub page_bytes: usize,
    pub max_fan_out: usize,
    /// An operator plans to hold no more than this, whatever it is granted.
    pub max_hold_bytes: usize,
    /// ANDed with every hash. Zero makes them all collide.
    pub hash_mask: u64,
    /// Writes every sealed page to disk at once.
    pub always_spill: bool,
    /// Compresses pages however fast the disk is.
    pub always_compress: bool,
    /// Runs plans as they were written.
    pub skips_optimizer: bool,
    /// Fails the spill read or write with this number, counting from zero.
    pub failing_spill_call: Option<u64>,
    /// Likewise for the writes, syncs, renames and removals in a database's folder.
    pub failing_store_call: Option<u64>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            batch_rows: 4096,
            batch_bytes: 256 * KIB,
            page_bytes: 64 * KIB,
            max_fan_out: 256,
            max_hold_bytes: usize::MAX,
            hash_mask: u64::MAX,
            always_spill: false,
            always_compress: false,
            skips_optimizer: false,
            failing_spill_call: None,
            failing_store_call: None,
        }
    }
}

impl Tuning {
    /// Makes a few hundred rows spill through several levels.
    pub fn tiny() -> Self {
        Self {
            batch_rows: 7,
            page_bytes: 256,
            max_fan_out: 4,
            max_hold_bytes: 2 * KIB,
            always_spill: true,
            always_compress: true,
            ..Self::default()
        }
    }
}

/// Where a session spills, and how much it may.
#[derive(Clone, Debug)]
pub struct SpillSettings {
    pub folder: PathBuf,
    pub max_bytes: u64,
    /// What all queries that share these settings have on disk now.
    pub live_bytes: Arc<AtomicU64>,
}

impl Default for SpillSettings {
    fn default() -> Self {
        Self {
            folder: crate::system::default_spill_folder(),
            max_bytes: u64::MAX,
            live_bytes: Arc::default(),
        }
    }
}

/// Stops a query from another thread.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.0.load(Relaxed) {
            Err(Error::new(ErrorKind::Cancelled, "the query was cancelled"))
        } else {
            Ok(())
        }
    }
}

/// Lets another thread follow queries, and stop them. Clones watch the same ones.
#[derive(Clone, Debug, Default)]
pub struct Monitor {
    pub cancel: Cancel,
    scanned_rows: Arc<AtomicU64>,
    skipped_rows: Arc<AtomicU64>,
    spilled_bytes: Arc<AtomicU64>,
    shuffled_bytes: Arc<AtomicU64>,
}

impl Monitor {
    pub fn scanned_rows(&self) -> u64 {
        self.scanned_rows.load(Relaxed)
    }

    pub fn spilled_bytes(&self) -> u64 {
        self.spilled_bytes.load(Relaxed)
    }

    pub fn skipped_rows(&self) -> u64 {
        self.skipped_rows.load(Relaxed)
    }

    pub fn shuffled_bytes(&self) -> u64 {
        self.shuffled_bytes.load(Relaxed)
    }

    /// Adds the work of a task that ran elsewhere.
    #[doc(hidden)]
    pub fn count_task(&self, scanned_rows: u64, spilled_bytes: u64, shuffled_bytes: u64) {
        self.scanned_rows.fetch_add(scanned_rows, Relaxed);
        self.spilled_bytes.fetch_add(spilled_bytes, Relaxed);
        self.shuffled_bytes.fetch_add(shuffled_bytes, Relaxed);
    }

    #[doc(hidden)]
    pub fn count_skipped(&self, rows: u64) {
        self.skipped_rows.fetch_add(rows, Relaxed);
    }

    #[doc(hidden)]
    pub fn count_scanned(&self, rows: usize) {
        self.scanned_rows.fetch_add(rows as u64, Relaxed);
    }
}

pub struct Workspace {
    pub pool: Pool,
    pub tuning: Tuning,
    pub cancel: Cancel,
    pub monitor: Monitor,
    pub(crate) disk: Arc<Disk>,
    /// For the dictionaries of stored rows that stay in memory.
    pub(crate) dictionaries: Allowance,
    /// For what expressions keep from one batch to the next.
    pub caches: Allowance,
}

impl Workspace {
    pub fn new(pool: Pool, tuning: Tuning, settings: SpillSettings, monitor: Monitor) -> Arc<Self> {
        let disk = Disk::new(
            &pool,
            settings,
            monitor.spilled_bytes.clone(),
            tuning.failing_spill_call,
            monitor.cancel.clone(),
        );
        let dictionaries = Allowance::new((pool.limit_bytes() / 10).min(tuning.max_hold_bytes));
        let caches = Allowance::new(pool.limit_bytes() / 5);
        Arc::new(Self {
            pool,
            tuning,
            cancel: monitor.cancel.clone(),
            monitor,
            disk,
            dictionaries,
            caches,
        })
    }

    pub fn start_profile(&self) -> &Profile {
        self.disk.profile.get_or_init(Profile::default)
    }

    pub fn profile(&self) -> Option<&Profile> {
        self.disk.profile.get()
    }

    /// Counts the work as this operator's, if there is one and the query is being profiled.
    #[inline]
    pub fn work_for<T>(&self, operator: Option<usize>, work: impl FnOnce() -> T) -> T {
        let switched = self
            .profile()
            .filter(|_| operator.is_some())
            .map(|profile| (profile, profile.switch(&self.pool, operator)));
        let outcome = work();
        switched.inspect(|(profile, previous)| {
            profile.switch(&self.pool, *previous);
        });
        outcome
    }

    /// How much an operator should hold, given that it could hold `bytes`.
    pub fn hold(&self, bytes: usize) -> usize {
        bytes.min(self.tuning.max_hold_bytes)
    }

    /// How many rows of these types make a batch, long text aside.
    pub fn batch_rows(&self, types: impl IntoIterator<Item = DataType>) -> usize {
        let row_bytes: usize = types.into_iter().map(DataType::width).sum();
        (self.tuning.batch_bytes / row_bytes.max(1)).clamp(1, self.tuning.batch_rows)
    }

    /// Wide rows may make larger batches, since each column of each batch costs a fixed time.
    pub fn wide_batch_bytes(&self, row_bytes: usize) -> usize {
        let wanted = row_bytes * self.tuning.batch_rows / 4;
        wanted.min(self.pool.limit_bytes() / 64).max(self.tuning.batch_bytes)
    }

    /// A table whose dictionaries take a small part of `grant_bytes`.
    pub fn key_table(&self, types: &[DataType], grant_bytes: usize) -> KeyTable {
        KeyTable::new(&self.pool, types, grant_bytes / 6, self.tuning.hash_mask)
    }
}
