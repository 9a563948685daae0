//! General sources, and the parts that other sources are made of.

use std::sync::Arc;

use cupful_column::{Batch, Result};
use cupful_spill::{Page, PageClaim, Partition, Scan, Workspace};
use parking_lot::Mutex;

use crate::{Needs, Pipeline, Reader, Source};

/// Hands out a batch of any size in pieces of a batch's proper size.
pub struct Slices {
    batch: Option<Batch>,
    next_row: usize,
}

impl Slices {
    pub fn new(batch: Batch) -> Self {
        Self { batch: Some(batch), next_row: 0 }
    }

    pub fn next_batch(&mut self, space: &Workspace) -> Result<Option<Batch>> {
        let Some(batch) = self.batch.as_ref().filter(|batch| self.next_row < batch.rows()) else {
            return Ok(None);
        };
        let start = self.next_row;
        // Twice the usual limits, so that a batch that is a little over is not left with a sliver.
        let (max_rows, usual_bytes) = (2 * space.tuning.batch_rows, space.tuning.batch_bytes);
        let max_bytes = usual_bytes + space.wide_batch_bytes(batch.fixed_row_bytes());
        if start == 0 && batch.rows() <= max_rows && batch.rows_within(0, max_bytes) == batch.rows()
        {
            return Ok(self.batch.take());
        }
        let slice = batch.slice(&space.pool, start..batch.rows().min(start + max_rows / 2))?;
        let rows = slice.rows_within(0, max_bytes / 2);
        self.next_row += rows;
        slice.slice(&space.pool, 0..rows).map(Some)
    }
}

/// Items of work, each handed out once with its morsel number.
type Queue<T> = Mutex<(u64, Option<Box<dyn FnMut() -> Result<Option<T>> + Send>>)>;

/// One thread's way of turning an item of work into batches.
pub trait Morsels<T>: Send {
    /// How many rows an item gives, if that is known beforehand.
    const ROWS: Option<fn(&T) -> u64> = None;
    fn start(&mut self, item: T) -> Result<()>;
    fn next_batch(&mut self) -> Result<Option<Batch>>;
}

struct QueueReader<T, M> {
    queue: Arc<Queue<T>>,
    morsels: M,
    item: Option<T>,
}

impl<T: Send, M: Morsels<T>> Reader for QueueReader<T, M> {
    fn next_morsel(&mut self) -> Result<Option<u64>> {
        let (number, feed) = &mut *self.queue.lock();
        // A feed that has ended or failed is not asked again.
        let Some(mut next) = feed.take() else { return Ok(None) };
        self.item = next()?;
        (*feed, *number) = (self.item.is_some().then_some(next), *number + 1);
        Ok(self.item.is_some().then_some(*number - 1))
    }

    fn morsel_rows(&mut self) -> Result<u64> {
        Ok(M::ROWS.zip(self.item.as_ref()).map_or(0, |(rows, item)| rows(item)))
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        // Started here, since claiming a morsel should be quick.
        self.item.take().map_or(Ok(()), |item| self.morsels.start(item))?;
        self.morsels.next_batch()
    }
}

struct QueueSource<T, F> {
    queue: Arc<Queue<T>>,
    max_readers: usize,
    needs: Needs,
    open: F,
}

impl<T: Send + 'static, M: Morsels<T> + 'static, F: Fn(usize) -> Result<M> + Send + Sync> Source
    for QueueSource<T, F>
{
    fn needs(&self) -> Needs {
        self.needs
    }

    fn max_readers(&self) -> usize {
        self.max_readers
    }

    fn is_counted(&self) -> bool {
        M::ROWS.is_some()
    }

    fn reader(&self, grant_bytes: usize) -> Result<Box<dyn Reader>> {
        Ok(Box::new(QueueReader {
            queue: self.queue.clone(),
            morsels: (self.open)(grant_bytes)?,
            item: None,
        }))
    }
}

impl Pipeline {
    /// A source whose morsels are `items`. `open` makes each thread's worker from its grant.
    pub fn from_items<T: Send + 'static, M: Morsels<T> + 'static>(
        items: Vec<T>,
        needs: Needs,
        open: impl Fn(usize) -> Result<M> + Send + Sync + 'static,
    ) -> Self {
        let mut items = items.into_iter();
        Self::from_feed(items.len(), move || Ok(items.next()), needs, open)
    }

    /// Like [`Self::from_items`], for items that are made one at a time, by whichever thread needs one.
    pub fn from_feed<T: Send + 'static, M: Morsels<T> + 'static>(
        max_readers: usize,
        next: impl FnMut() -> Result<Option<T>> + Send + 'static,
        needs: Needs,
        open: impl Fn(usize) -> Result<M> + Send + Sync + 'static,
    ) -> Self {
        Self::new(QueueSource {
            queue: Arc::new(Mutex::new((0, Some(Box::new(next) as _)))),
            max_readers,
            needs,
            open,
        })
    }

    /// A source of one morsel, which is whatever `next_batch` gives.
    pub fn from_fn(next_batch: impl FnMut() -> Result<Option<Batch>> + Send + 'static) -> Self {
        let mut only = Some(next_batch);
        Self::from_generators(1, move || Ok(only.take()))
    }

    /// A source with a morsel for each such function that `next` gives.
    pub fn from_generators<F: FnMut() -> Result<Option<Batch>> + Send + 'static>(
        max_readers: usize,
        next: impl FnMut() -> Result<Option<F>> + Send + 'static,
    ) -> Self {
        Self::from_feed(max_readers, next, Needs::default(), |_| Ok(Generator(None)))
    }

    pub fn from_batches(batches: Vec<Batch>) -> Self {
        Self::from_items(batches, Needs::default(), |_| Ok(Batches(None)))
    }

    /// The rows of the partitions, one after another.
    pub fn from_partitions(space: &Arc<Workspace>, partitions: Vec<Partition>) -> Self {
        let source = PartitionSource::new(space, partitions);
        let (rows, mut pipeline) = (source.rows, Self::new(source));
        pipeline.expected_rows = rows;
        pipeline
    }
}

struct Generator<F>(Option<F>);

impl<F: FnMut() -> Result<Option<Batch>> + Send> Morsels<F> for Generator<F> {
    fn start(&mut self, next_batch: F) -> Result<()> {
        self.0 = Some(next_batch);
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        self.0.as_mut().map_or(Ok(None), |next_batch| next_batch())
    }
}

/// Morsels that are ready-made batches.
struct Batches(Option<Batch>);

impl Morsels<Batch> for Batches {
    fn start(&mut self, batch: Batch) -> Result<()> {
        self.0 = Some(batch);
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        Ok(self.0.take())
    }
}

/// Reads stored rows, a page to a morsel.
#[derive(Clone)]
struct PartitionSource {
    space: Arc<Workspace>,
    /// The next morsel number, and the scans that are left, last first.
    scans: Arc<Mutex<(u64, Vec<Scan>)>>,
    rows: u64,
}

impl PartitionSource {
    fn new(space: &Arc<Workspace>, partitions: Vec<Partition>) -> Self {
        let scans = partitions.iter().rev().map(|partition| partition.scan(space)).collect();
        Self {
            space: space.clone(),
            scans: Arc::new(Mutex::new((0, scans))),
            rows: partitions.iter().map(Partition::rows).sum(),
        }
    }
}

impl Source for PartitionSource {
    fn max_readers(&self) -> usize {
        self.rows.div_ceil(self.space.tuning.batch_rows as u64) as usize
    }

    fn is_counted(&self) -> bool {
        true
    }

    fn reader(&self, _: usize) -> Result<Box<dyn Reader>> {
        Ok(Box::new(PageReader { source: self.clone(), claim: None, page: None }))
    }
}

struct PageReader {
    source: PartitionSource,
    claim: Option<PageClaim>,
    page: Option<Page>,
}

impl Reader for PageReader {
    fn next_morsel(&mut self) -> Result<Option<u64>> {
        self.page = None;
        let (next, scans) = &mut *self.source.scans.lock();
        while let Some(scan) = scans.last_mut() {
            self.claim = scan.claim()?;
            if self.claim.is_some() {
                return Ok(Some(std::mem::replace(next, *next + 1)));
            }
            scans.pop();
        }
        Ok(None)
    }

    fn morsel_rows(&mut self) -> Result<u64> {
        Ok(self.claim.as_ref().map_or(0, PageClaim::rows))
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        if let Some(claim) = self.claim.take() {
            self.page = Some(claim.load(&self.source.space)?);
        }
        self.page.as_mut().map_or(Ok(None), |page| page.next_batch(&self.source.space))
    }
}
