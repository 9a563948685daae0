//! Stores rows as they come for as long as they come in order, since they may need no sorting.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cupful_column::{Array, Batch, DataType, KIB, Result, Vector};
use cupful_pipeline::{InOrder, Sink, Spool, Writer};
use cupful_spill::{Partition, Workspace};
use parking_lot::Mutex;

use crate::{RowOrder, SortKey, leading_words};

/// The ends of many morsels may wait to be compared, so longer keys are not kept.
const MAX_KEY_BYTES: usize = 4 * KIB;

/// The key columns of one row.
type Key = Vec<Array>;

pub(crate) struct Presorted {
    space: Arc<Workspace>,
    /// The key columns, which `keys` and `order` number from zero.
    columns: Vec<usize>,
    keys: Vec<SortKey>,
    order: RowOrder,
    rows: Spool,
    is_broken: AtomicBool,
    /// The first and last key of each morsel that has rows.
    morsels: InOrder<Option<[Key; 2]>>,
    last: Mutex<Option<Key>>,
}

impl Presorted {
    pub fn new(space: &Arc<Workspace>, types: &[DataType], keys: &[SortKey]) -> Self {
        let columns: Vec<_> = keys.iter().map(|key| key.column).collect();
        let keys: Vec<_> =
            keys.iter().zip(0..).map(|(&key, column)| SortKey { column, ..key }).collect();
        Self {
            space: space.clone(),
            order: RowOrder::new(&keys, |key| types[columns[key]]),
            columns,
            keys,
            rows: Spool::in_order(space, types),
            is_broken: false.into(),
            morsels: InOrder::default(),
            last: Mutex::default(),
        }
    }

    pub fn writer(&self) -> Result<PresortedWriter<'_>> {
        Ok(PresortedWriter { shared: self, rows: self.rows.writer(0)?, ends: None })
    }

    pub fn give_up(&self) {
        self.is_broken.store(true, Relaxed);
        self.morsels.abandon();
    }

    /// The rows that were taken, and whether they are all the rows, in order.
    pub fn finish(self) -> Result<(Partition, bool)> {
        Ok((self.rows.into_partitions()?.swap_remove(0), !self.is_broken.into_inner()))
    }

    fn follows(&self, before: Option<&Key>, key: &Key) -> bool {
        before.is_none_or(|before| {
            let [before, key] =
                [before, key].map(|row| Vec::from_iter(row.iter().map(Array::cells)));
            self.order.compare(&before, 0, &key, 0).is_le()
        })
    }

    /// The first and last key, if the rows are in order.
    fn ends(&self, batch: &Batch) -> Result<Option<[Key; 2]>> {
        let (pool, rows) = (&self.space.pool, batch.rows());
        let arrays = Vector::flatten_all(pool, &batch.pick(&self.columns))?;
        let cells: Vec<_> = arrays.iter().map(Array::cells).collect();
        let words = leading_words(pool, self.keys[0], &cells[0])?;
        let rises = |row: usize| {
            words[row - 1] < words[row] || self.order.compare(&cells, row - 1, &cells, row).is_le()
        };
        if arrays.iter().any(|key| key.longest() > MAX_KEY_BYTES) || !(1..words.len()).all(rises) {
            return Ok(None);
        }
        let key = |row: usize| -> Result<Key> {
            let copy = |array: &Array| Vector::Flat(array.slice(pool, row..row + 1)?).copy_to(pool);
            arrays.iter().map(copy).collect()
        };
        Ok(Some([key(0)?, key(rows - 1)?]))
    }
}

pub(crate) struct PresortedWriter<'a> {
    shared: &'a Presorted,
    rows: Box<dyn Writer + 'a>,
    /// Of the current morsel.
    ends: Option<[Key; 2]>,
}

impl PresortedWriter<'_> {
    /// Returns whether it took the rows. If not, it takes no more.
    pub fn offer(&mut self, morsel: u64, batch: &Batch) -> Result<bool> {
        let shared = self.shared;
        let ends = if shared.is_broken.load(Relaxed) { None } else { shared.ends(batch)? };
        let before = self.ends.as_ref().map(|[_, last]| last);
        let Some([first, last]) = ends.filter(|[first, _]| shared.follows(before, first)) else {
            shared.give_up();
            return Ok(false);
        };
        self.ends = Some([self.ends.take().map_or(first, |[first, _]| first), last]);
        self.rows.push(morsel, batch.clone()).map(|()| true)
    }

    pub fn end_morsel(&mut self, morsel: u64) -> Result<()> {
        let shared = self.shared;
        if shared.is_broken.load(Relaxed) {
            return Ok(());
        }
        self.rows.end_morsel(morsel)?;
        let mut follows = true;
        shared.morsels.submit(morsel, self.ends.take(), |ends| {
            if let Some([first, last]) = ends {
                follows &= shared.follows(shared.last.lock().replace(last).as_ref(), &first);
            }
            Ok(())
        })?;
        if !follows {
            shared.give_up();
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        // A morsel that was cut short has not been compared with the others.
        if self.ends.is_some() {
            self.shared.give_up();
        }
        self.rows.finish()
    }
}
