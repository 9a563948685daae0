//! Partitions rows from many threads.
//!
//! A small input is left as one partition. Past a threshold a router is chosen, and every row,
//! those already written too, goes where it says.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cupful_column::hash::{hash_rows, mix};
use cupful_column::{Batch, Buffer, DataType, KIB, MIB, Result};
use parking_lot::Mutex;

use crate::{Partition, Scatter, Workspace, unite_dictionaries};

/// Fan-out is lowered before pages get smaller than this.
const LEAST_GOOD_PAGE_BYTES: usize = 16 * KIB;

/// How many partitions one writer can feed with `grant_bytes`: a power of two.
pub fn fan_out_for(space: &Workspace, grant_bytes: usize) -> usize {
    (1 << (grant_bytes / LEAST_GOOD_PAGE_BYTES).max(4).ilog2()).min(space.tuning.max_fan_out)
}

/// Wide rows in many partitions would make pages of so few rows that handling each costs more than its rows do.
fn max_fan_out_for_rows(types: &[DataType], grant_bytes: usize) -> usize {
    const LEAST_PAGE_ROWS: usize = 32;
    const LIKELY_TEXT_BYTES: usize = 24;
    let row_bytes: usize = types
        .iter()
        .map(|data_type| {
            data_type.width() + if data_type.is_view() { LIKELY_TEXT_BYTES } else { 0 }
        })
        .sum();
    1 << (grant_bytes / (LEAST_PAGE_ROWS * row_bytes.max(1))).max(16).ilog2()
}

/// The fan-out for so many rows, or the usual one if that is unknown and so zero. It is less for few, since
/// each partition costs a fixed time, and more if each would be over half the grant: small pages cost less than a second pass.
pub fn fan_out_to_fit(
    space: &Workspace,
    grant_bytes: usize,
    types: &[DataType],
    rows: u64,
) -> usize {
    /// Estimates are often several times too low, so this is far less than suits the cache.
    const LEAST_GOOD_PARTITION_BYTES: usize = 128 * KIB;
    const LEAST_FAN_OUT: usize = 32;
    /// With more open pages, writing misses the cache, which only far smaller partitions repay.
    const QUICK_FAN_OUT: usize = 512;
    let usual = fan_out_for(space, grant_bytes);
    let row_bytes: usize = types.iter().map(|data_type| data_type.width()).sum();
    let bytes = (rows.min(1 << 40) as usize).saturating_mul(row_bytes);
    let least = if rows == 0 {
        usual
    } else {
        (bytes / LEAST_GOOD_PARTITION_BYTES).max(LEAST_FAN_OUT).min(usual)
    };
    let most = (3 * grant_bytes / 2 / LEAST_GOOD_PAGE_BYTES).min(4 * usual).max(usual);
    // Partitions that stay in cache are worth smaller pages only if those still hold many rows.
    let cached = (bytes / MIB)
        .min(QUICK_FAN_OUT)
        .max(bytes / (4 * MIB))
        .min(1 << (grant_bytes / (1536 * row_bytes.max(1))).max(1).ilog2());
    let fan_out = (bytes / (grant_bytes / 4).max(1)).max(cached).clamp(least, 1 << most.ilog2());
    fan_out.next_power_of_two().min(max_fan_out_for_rows(types, grant_bytes))
}

pub trait Router: Send + Sync {
    fn fan_out(&self) -> usize;
    /// The partition of each row.
    fn route(&self, space: &Workspace, batch: &Batch) -> Result<Buffer<u32>>;
}

/// Routes by the hash of some columns. Each level draws on fresh bits.
#[derive(Clone)]
pub struct HashRouter {
    pub keys: Vec<usize>,
    pub level: u32,
    pub fan_out: usize,
}

impl Router for HashRouter {
    fn fan_out(&self) -> usize {
        self.fan_out
    }

    fn route(&self, space: &Workspace, batch: &Batch) -> Result<Buffer<u32>> {
        let pool = &space.pool;
        let keys = self
            .keys
            .iter()
            .map(|&key| batch.column(key).canonical(pool))
            .collect::<Result<Vec<_>>>()?;
        let (multiplier, mask) = (mix(u64::from(self.level) + 1) | 1, space.tuning.hash_mask);
        let target = |hash: &u64| {
            ((((hash & mask).wrapping_mul(multiplier) >> 32) * u64::from(self.fan_out as u32))
                >> 32) as u32
        };
        let hashes = hash_rows(pool, &keys, batch.rows())?;
        cupful_column::simd::collect(pool, hashes.iter().map(target))
    }
}

/// Chooses a router, given some of the rows and the fan-out that memory allows.
type ChooseRouter = dyn Fn(&Partition, usize) -> Result<Arc<dyn Router>> + Send + Sync;

pub struct Shuffle {
    space: Arc<Workspace>,
    types: Arc<[DataType]>,
    choose_router: Box<ChooseRouter>,
    threshold_bytes: usize,
    expected_rows: u64,
    unrouted_bytes: AtomicUsize,
    router: Mutex<Option<Arc<dyn Router>>>,
    finished: Mutex<Finished>,
}

struct Finished {
    unrouted: Partition,
    routed: Vec<Partition>,
    grant_bytes: usize,
}

impl Shuffle {
    /// Keeps one partition until its rows pass `threshold_bytes`, counted as flat columns.
    pub fn new(
        space: &Arc<Workspace>,
        types: Arc<[DataType]>,
        threshold_bytes: usize,
        choose_router: impl Fn(&Partition, usize) -> Result<Arc<dyn Router>> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self::unshared(space, types, threshold_bytes, Box::new(choose_router)))
    }

    fn unshared(
        space: &Arc<Workspace>,
        types: Arc<[DataType]>,
        threshold_bytes: usize,
        choose_router: Box<ChooseRouter>,
    ) -> Self {
        Self {
            space: space.clone(),
            finished: Mutex::new(Finished {
                unrouted: Partition::empty(&types),
                routed: Vec::new(),
                grant_bytes: 0,
            }),
            types,
            choose_router,
            threshold_bytes,
            expected_rows: 0,
            unrouted_bytes: AtomicUsize::new(0),
            router: Mutex::new(None),
        }
    }

    /// Like [`Self::new`], by the hash of `keys`. `expected_rows` is a guess, or zero.
    pub fn hashed(
        space: &Arc<Workspace>,
        types: Arc<[DataType]>,
        threshold_bytes: usize,
        keys: Vec<usize>,
        expected_rows: u64,
    ) -> Arc<Self> {
        let by_hash: Box<ChooseRouter> = Box::new(move |_, fan_out| {
            Ok(Arc::new(HashRouter { keys: keys.clone(), level: 0, fan_out }))
        });
        Arc::new(Self { expected_rows, ..Self::unshared(space, types, threshold_bytes, by_hash) })
    }

    /// Routes from the first row.
    pub fn routed(
        space: &Arc<Workspace>,
        types: Arc<[DataType]>,
        router: Arc<dyn Router>,
    ) -> Arc<Self> {
        let chosen = router.clone();
        let shuffle = Self::new(space, types, 0, move |_, _| Ok(chosen.clone()));
        *shuffle.router.lock() = Some(router);
        shuffle
    }

    pub fn writer(self: &Arc<Self>, grant_bytes: usize) -> ShuffleWriter {
        ShuffleWriter { shuffle: self.clone(), grant_bytes, router: None, scatter: None }
    }

    /// Routes the rows of `input` on this thread.
    pub fn split(
        space: &Arc<Workspace>,
        input: &Partition,
        router: Arc<dyn Router>,
        grant_bytes: usize,
    ) -> Result<Vec<Partition>> {
        let shuffle = Self::routed(space, input.types().clone(), router);
        shuffle.write_partition(input, grant_bytes)?;
        shuffle.finish()
    }

    fn write_partition(self: &Arc<Self>, input: &Partition, grant_bytes: usize) -> Result<()> {
        let mut writer = self.writer(grant_bytes);
        input.for_each_batch(&self.space, |batch| writer.push(&batch))?;
        writer.finish()
    }

    /// The partitions, once all writers have finished: one, or as many as the router has.
    pub fn finish(self: &Arc<Self>) -> Result<Vec<Partition>> {
        let mut finished = self.finished.lock();
        let (unrouted, grant_bytes) = (
            std::mem::replace(&mut finished.unrouted, Partition::empty(&self.types)),
            finished.grant_bytes,
        );
        drop(finished);
        let router = self.router.lock().clone();
        let mut partitions = vec![unrouted];
        if let Some(router) = router {
            self.write_partition(&partitions[0], grant_bytes)?;
            partitions = std::mem::take(&mut self.finished.lock().routed);
            partitions.resize(router.fan_out(), Partition::empty(&self.types));
        }
        unite_dictionaries(&partitions).map(|()| partitions)
    }
}

pub struct ShuffleWriter {
    shuffle: Arc<Shuffle>,
    grant_bytes: usize,
    router: Option<Arc<dyn Router>>,
    scatter: Option<Scatter>,
}

impl ShuffleWriter {
    pub fn push(&mut self, batch: &Batch) -> Result<()> {
        let Shuffle { space, types, threshold_bytes, unrouted_bytes, .. } = &*self.shuffle;
        if let Some((router, scatter)) = self.router.as_ref().zip(self.scatter.as_mut()) {
            return scatter.push(batch, &router.route(space, batch)?);
        }
        if *threshold_bytes == 0 && self.shuffle.router.lock().is_some() {
            self.start_routing()?;
            return self.push(batch);
        }
        self.scatter.get_or_insert_with(|| Scatter::single(space, types)).append(batch)?;
        let bytes = batch.flat_bytes().max(batch.rows());
        if unrouted_bytes.fetch_add(bytes, Relaxed) + bytes > *threshold_bytes {
            self.start_routing()
        } else {
            Ok(())
        }
    }

    fn start_routing(&mut self) -> Result<()> {
        let shuffle = self.shuffle.clone();
        let Shuffle { space, types, .. } = &*shuffle;
        let so_far = self
            .scatter
            .take()
            .map_or_else(|| Ok(Partition::empty(types)), Scatter::finish_single)?;
        let router = match &mut *shuffle.router.lock() {
            Some(router) => router.clone(),
            unset => unset
                .insert((shuffle.choose_router)(
                    &so_far,
                    fan_out_to_fit(space, self.grant_bytes, types, shuffle.expected_rows),
                )?)
                .clone(),
        };
        self.scatter = Some(Scatter::new(space, types, router.fan_out(), self.grant_bytes));
        self.router = Some(router);
        so_far.for_each_batch(space, |batch| self.push(&batch))
    }

    pub fn finish(self) -> Result<()> {
        let Some(scatter) = self.scatter else { return Ok(()) };
        let partitions = scatter.finish()?;
        let mut finished = self.shuffle.finished.lock();
        finished.grant_bytes = self.grant_bytes;
        if self.router.is_none() {
            partitions.into_iter().for_each(|partition| finished.unrouted.absorb(partition));
        } else {
            finished.routed.resize(partitions.len(), Partition::empty(&self.shuffle.types));
            finished
                .routed
                .iter_mut()
                .zip(partitions)
                .for_each(|(all, partition)| all.absorb(partition));
        }
        Ok(())
    }
}
