//! Pairs of probe and build rows, as indexes, and the columns that they stand for.
//!
//! Where one row meets many, it becomes a constant beside a slice, so nothing is gathered, and whatever
//! depends on it alone is computed once.

use std::ops::Range;

use cupful_column::{Batch, Buffer, Bytes, Error, Pool, Result, Vector};

use crate::Output;
use crate::table::Table;

/// One side's row in each pair.
pub(crate) enum Rows {
    Listed(Bytes),
    Run(Range<u32>),
    /// One row, so many times.
    Same(u32, usize),
}

impl Rows {
    pub fn listed(rows: Buffer<u32>) -> Self {
        Self::Listed(rows.freeze())
    }

    pub fn all(batch: &Batch) -> Self {
        Self::Run(0..batch.rows() as u32)
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Listed(rows) => rows.typed::<u32>().len(),
            Self::Run(rows) => rows.len(),
            Self::Same(_, count) => *count,
        }
    }

    /// Each row at least once.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        let (listed, run) = match self {
            Self::Listed(rows) => (rows.typed(), 0..0),
            Self::Run(rows) => (&[][..], rows.clone()),
            &Self::Same(row, count) => (&[][..], row..row + u32::from(count > 0)),
        };
        listed.iter().copied().chain(run)
    }

    /// `places` rise.
    fn select(self, pool: &Pool, places: &[u32]) -> Result<Self> {
        Ok(match self {
            _ if places.len() == self.len() => self,
            Self::Listed(rows) => {
                let rows = rows.typed::<u32>();
                Self::listed(Buffer::collect(
                    pool,
                    places.iter().map(|&place| rows[place as usize]),
                )?)
            }
            Self::Run(rows) => {
                Self::listed(Buffer::collect(pool, places.iter().map(|place| rows.start + place))?)
            }
            Self::Same(row, _) => Self::Same(row, places.len()),
        })
    }

    pub fn of(&self, pool: &Pool, column: &Vector) -> Result<Vector> {
        match self {
            Self::Listed(rows) => column.take(pool, rows.typed()),
            Self::Run(rows) => column.slice(pool, rows.start as usize..rows.end as usize),
            &Self::Same(row, count) => {
                let row = column.base_row(row as usize);
                Ok(Vector::Constant(column.base().slice(pool, row..row + 1)?, count))
            }
        }
    }
}

pub(crate) struct Pairs {
    pub probe: Rows,
    pub build: Rows,
}

impl Pairs {
    pub fn select(self, pool: &Pool, places: &[u32]) -> Result<Self> {
        Ok(Self {
            probe: self.probe.select(pool, places)?,
            build: self.build.select(pool, places)?,
        })
    }

    pub fn gather(&self, table: &Table, columns: &[Output], probe: &Batch) -> Result<Batch> {
        let pool = &table.space.pool;
        let column = |output: &Output| match *output {
            Output::Mark => Err(Error::internal("a pair has no mark")),
            Output::Column(side, column) if side == table.side => {
                table.columns[column].gather(pool, &self.build)
            }
            Output::Column(_, column) => self.probe.of(pool, probe.column(column)),
        };
        Ok(Batch::new(columns.iter().map(column).collect::<Result<_>>()?, self.build.len()))
    }
}
