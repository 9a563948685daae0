//! Joins the small batches that a selective scan gives, since each costs every later operator a fixed time.

use std::sync::Arc;

use cupful_column::{Batch, Buffer, Builder, Dictionary, Pool, Result, Vector};
use cupful_spill::Workspace;

use crate::Reader;

/// A batch is small below this share of a full one.
const SMALL: usize = 6;
/// A morsel can be a whole file, and a search for its first few rows should not read on to its end.
const MAX_JOINED_BATCHES: usize = 64;

pub(crate) struct Refill {
    space: Arc<Workspace>,
    reader: Box<dyn Reader>,
    columns: Vec<Column>,
    rows: usize,
    bytes: usize,
    /// What the reader gave after the collected rows, which may be the end of the morsel.
    next: Option<Option<Batch>>,
}

enum Column {
    Coded(Arc<Dictionary>, Buffer<u32>),
    Flat(Builder),
}

impl Column {
    fn like(pool: &Pool, vector: &Vector) -> Self {
        match vector {
            Vector::Dictionary(dictionary, _) => Self::Coded(dictionary.clone(), Buffer::new(pool)),
            _ => Self::Flat(Builder::new(pool, vector.data_type())),
        }
    }

    fn append(&mut self, pool: &Pool, vector: &Vector) -> Result<()> {
        match (&mut *self, vector) {
            (Self::Flat(values), _) => values.append(vector),
            (Self::Coded(own, codes), Vector::Dictionary(other, more))
                if Arc::ptr_eq(own, other) =>
            {
                codes.extend_from_slice(more.typed())
            }
            (Self::Coded(..), _) => {
                let so_far =
                    std::mem::replace(self, Self::Flat(Builder::new(pool, vector.data_type())));
                self.append(pool, &so_far.finish())?;
                self.append(pool, vector)
            }
        }
    }

    fn finish(self) -> Vector {
        match self {
            Self::Coded(dictionary, codes) => Vector::Dictionary(dictionary, codes.freeze()),
            Self::Flat(mut values) => values.finish().into(),
        }
    }
}

impl Refill {
    pub fn new(space: &Arc<Workspace>, reader: Box<dyn Reader>) -> Self {
        Self { space: space.clone(), reader, columns: Vec::new(), rows: 0, bytes: 0, next: None }
    }

    fn is_under(&self, rows: usize, bytes: usize, share: usize) -> bool {
        rows * share <= self.space.tuning.batch_rows
            && bytes * share <= self.space.tuning.batch_bytes
    }

    /// Copies the rows, so that they pin no page of the input.
    fn collect(&mut self, batch: &Batch) -> Result<()> {
        let pool = &self.space.pool;
        if self.rows == 0 {
            self.columns =
                batch.columns().iter().map(|vector| Column::like(pool, vector)).collect();
        }
        (self.rows, self.bytes) = (self.rows + batch.rows(), self.bytes + batch.flat_bytes());
        let mut columns = self.columns.iter_mut().zip(batch.columns());
        columns.try_for_each(|(column, vector)| column.append(pool, vector))
    }
}

impl Reader for Refill {
    fn next_morsel(&mut self) -> Result<Option<u64>> {
        (self.rows, self.bytes, self.next) = (0, 0, None);
        self.reader.next_morsel()
    }

    fn morsel_rows(&mut self) -> Result<u64> {
        self.reader.morsel_rows()
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        if let Some(next) = self.next.take() {
            return Ok(next);
        }
        let mut reads = 0;
        while self.is_under(self.rows, self.bytes, 2) && reads < MAX_JOINED_BATCHES {
            self.space.cancel.check()?;
            reads += 1;
            match self.reader.next_batch()? {
                Some(batch)
                    if batch.rows() == 0 && (self.rows > 0 || reads < MAX_JOINED_BATCHES) => {}
                Some(batch) if batch.rows() == 0 => return Ok(Some(batch)),
                Some(batch)
                    if self.is_under(batch.rows(), 0, SMALL)
                        && self.is_under(0, batch.flat_bytes(), SMALL) =>
                {
                    self.collect(&batch)?
                }
                next if self.rows == 0 => return Ok(next),
                next => {
                    self.next = Some(next);
                    break;
                }
            }
        }
        self.bytes = 0;
        let columns = self.columns.drain(..).map(Column::finish).collect();
        Ok(Some(Batch::new(columns, std::mem::take(&mut self.rows))))
    }
}
