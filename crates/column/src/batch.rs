//! Rows of several columns, the unit that moves between operators.

use std::ops::Range;

use crate::{Array, Builder, DataType, Pool, Result, Value, Vector, View};

#[derive(Clone)]
pub struct Batch {
    columns: Vec<Vector>,
    rows: usize,
}

impl Batch {
    pub fn new(columns: Vec<Vector>, rows: usize) -> Self {
        debug_assert!(columns.iter().all(|column| column.len() == rows));
        Self { columns, rows }
    }

    pub fn from_arrays(arrays: impl IntoIterator<Item = Array>, rows: usize) -> Self {
        Self::new(arrays.into_iter().map(Vector::Flat).collect(), rows)
    }

    pub fn from_rows(pool: &Pool, types: &[DataType], rows: &[Vec<Value>]) -> Result<Self> {
        let mut builder = BatchBuilder::new(pool, types);
        for row in rows {
            row.iter()
                .zip(&mut builder.columns)
                .try_for_each(|(value, column)| value.push_to(column))?;
        }
        builder.rows = rows.len();
        Ok(builder.finish())
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn columns(&self) -> &[Vector] {
        &self.columns
    }

    pub fn column(&self, index: usize) -> &Vector {
        &self.columns[index]
    }

    pub fn into_columns(self) -> Vec<Vector> {
        self.columns
    }

    pub fn row(&self, row: usize) -> Vec<Value> {
        self.columns.iter().map(|column| column.value(row)).collect()
    }

    pub fn pick(&self, columns: &[usize]) -> Vec<Vector> {
        columns.iter().map(|&index| self.columns[index].clone()).collect()
    }

    pub fn project(&self, columns: &[usize]) -> Self {
        Self { columns: self.pick(columns), rows: self.rows }
    }

    pub fn with_column(mut self, column: Vector) -> Self {
        debug_assert_eq!(column.len(), self.rows);
        self.columns.push(column);
        self
    }

    fn map(&self, rows: usize, change: impl Fn(&Vector) -> Result<Vector>) -> Result<Self> {
        Ok(Self { columns: self.columns.iter().map(change).collect::<Result<_>>()?, rows })
    }

    pub fn take(&self, pool: &Pool, rows: &[u32]) -> Result<Self> {
        self.map(rows.len(), |column| column.take(pool, rows))
    }

    /// Like [`Self::take`] for increasing rows, and free when they are all the rows.
    pub fn select(&self, pool: &Pool, rows: &[u32]) -> Result<Self> {
        if rows.len() == self.rows { Ok(self.clone()) } else { self.take(pool, rows) }
    }

    pub fn slice(&self, pool: &Pool, rows: Range<usize>) -> Result<Self> {
        self.map(rows.len(), |column| column.slice(pool, rows.clone()))
    }

    /// A flat copy that shares nothing with this batch.
    pub fn copy_to(&self, pool: &Pool) -> Result<Self> {
        self.map(self.rows, |column| column.copy_to(pool).map(Vector::Flat))
    }

    /// The width of a row, without long text.
    pub fn fixed_row_bytes(&self) -> usize {
        self.columns.iter().map(|column| column.data_type().width()).sum()
    }

    /// The bytes that a flat copy would take.
    pub fn flat_bytes(&self) -> usize {
        self.rows * self.fixed_row_bytes()
            + self.columns.iter().map(Vector::heap_bytes).sum::<usize>()
    }

    /// How many rows from `start` a flat copy of `max_bytes` holds. At least one, if any are left.
    pub fn rows_within(&self, start: usize, max_bytes: usize) -> usize {
        let left = self.rows - start;
        let fixed_bytes = self.fixed_row_bytes();
        let long =
            || self.columns.iter().filter(|column| column.base().longest() > View::MAX_INLINE);
        let longest: usize = long().map(|column| column.base().longest()).sum();
        if longest == 0 || left * (fixed_bytes + longest) <= max_bytes {
            return left.min((max_bytes / fixed_bytes.max(1)).max(1));
        }
        let bytes_of = |rows: Range<usize>| {
            rows.len() * fixed_bytes
                + long().map(|column| column.heap_bytes_of(rows.clone())).sum::<usize>()
        };
        let (mut end, mut room) = (start, max_bytes);
        for step in [256, 16, 1] {
            while let next = self.rows.min(end + step)
                && next > end
                && let Some(rest) = room.checked_sub(bytes_of(end..next))
            {
                (end, room) = (next, rest);
            }
        }
        (end - start).max(1).min(left)
    }
}

/// Collects batches into one.
pub struct BatchBuilder {
    columns: Vec<Builder>,
    rows: usize,
}

impl BatchBuilder {
    pub fn new(pool: &Pool, types: &[DataType]) -> Self {
        Self {
            columns: types.iter().map(|&data_type| Builder::new(pool, data_type)).collect(),
            rows: 0,
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn used_bytes(&self) -> usize {
        self.columns.iter().map(Builder::used_bytes).sum()
    }

    pub fn append(&mut self, batch: &Batch) -> Result<()> {
        self.rows += batch.rows;
        self.columns
            .iter_mut()
            .zip(&batch.columns)
            .try_for_each(|(column, vector)| column.append(vector))
    }

    /// Takes the rows out as flat columns, leaving the builder empty.
    pub fn finish(&mut self) -> Batch {
        Batch::from_arrays(
            self.columns.iter_mut().map(Builder::finish),
            std::mem::take(&mut self.rows),
        )
    }
}
