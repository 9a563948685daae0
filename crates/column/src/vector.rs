//! One column of a batch: flat, one repeated value, or codes into a shared dictionary.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::array::gather;
use crate::{
    Array, Bitmap, Buffer, Builder, Bytes, DataType, NO_ROW, Native, Physical, Pool, Result, Team,
    Value, View,
};

#[derive(Clone)]
pub enum Vector {
    Flat(Array),
    /// The array's only row, so many times.
    Constant(Array, usize),
    /// `u32` codes. A null row is a code for a null entry. Entries may repeat, or go unused.
    Dictionary(Arc<Dictionary>, Bytes),
}

pub struct Dictionary {
    values: Array,
    rows_seen: AtomicUsize,
    pub(crate) hashes: OnceLock<Bytes>,
}

impl Dictionary {
    pub fn new(values: Array) -> Arc<Self> {
        Arc::new(Self { values, rows_seen: AtomicUsize::new(0), hashes: OnceLock::new() })
    }

    pub fn values(&self) -> &Array {
        &self.values
    }

    /// Whether working on every entry, once, now beats working on `rows` more rows. It does when
    /// the rows so far have cost about as much, so a wrong choice at most doubles the work.
    pub fn repays(&self, rows: usize) -> bool {
        let entries = self.values.len() / 2;
        self.rows_seen.load(Relaxed) >= entries
            || self.rows_seen.fetch_add(rows, Relaxed) + rows >= entries
    }
}

impl From<Array> for Vector {
    fn from(array: Array) -> Self {
        Self::Flat(array)
    }
}

impl Vector {
    pub fn nulls(data_type: DataType, rows: usize) -> Result<Self> {
        Ok(Self::Constant(Array::nulls(&Pool::heap(), data_type, 1)?, rows))
    }

    /// The array that the rows are drawn from.
    pub fn base(&self) -> &Array {
        match self {
            Self::Flat(array) | Self::Constant(array, _) => array,
            Self::Dictionary(dictionary, _) => &dictionary.values,
        }
    }

    /// Where `row` is in [`Self::base`].
    #[inline]
    pub fn base_row(&self, row: usize) -> usize {
        match self {
            Self::Flat(_) => row,
            Self::Constant(..) => 0,
            Self::Dictionary(_, codes) => codes.typed::<u32>()[row] as usize,
        }
    }

    pub fn data_type(&self) -> DataType {
        self.base().data_type()
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Flat(array) => array.len(),
            Self::Constant(_, rows) => *rows,
            Self::Dictionary(_, codes) => codes.len() / 4,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn value(&self, row: usize) -> Value {
        Value::at(self.base().cells(), self.base_row(row))
    }

    pub fn flatten(&self, pool: &Pool) -> Result<Array> {
        match self {
            Self::Flat(array) => Ok(array.clone()),
            Self::Constant(array, rows) => array.repeat_first(pool, *rows),
            Self::Dictionary(dictionary, codes) => dictionary.values.take(pool, codes.typed()),
        }
    }

    /// Like [`Self::flatten`], for rows enough to occupy a team.
    pub fn flatten_with(&self, pool: &Pool, team: Team<'_>) -> Result<Array> {
        match self {
            Self::Dictionary(dictionary, codes) => {
                dictionary.values.take_with(pool, team, codes.typed())
            }
            _ => self.flatten(pool),
        }
    }

    pub fn flatten_all(pool: &Pool, vectors: &[Self]) -> Result<Vec<Array>> {
        vectors.iter().map(|vector| vector.flatten(pool)).collect()
    }

    /// A flat copy that shares nothing with this vector.
    pub fn copy_to(&self, pool: &Pool) -> Result<Array> {
        let mut builder = Builder::new(pool, self.data_type());
        builder.append(self)?;
        Ok(builder.finish())
    }

    /// Which rows are not null.
    pub fn bitmap(&self, pool: &Pool) -> Result<Option<Bitmap>> {
        let validity = self.base().validity();
        match self {
            _ if validity.all_valid() => Ok(None),
            Self::Flat(array) => Ok(array.bitmap().cloned()),
            _ => Bitmap::from_fn(pool, self.len(), |row| validity.get(self.base_row(row))),
        }
    }

    pub fn take(&self, pool: &Pool, rows: &[u32]) -> Result<Self> {
        Ok(match self {
            Self::Flat(array) => Self::Flat(array.take(pool, rows)?),
            Self::Constant(array, _) => Self::Constant(array.clone(), rows.len()),
            Self::Dictionary(dictionary, codes) => Self::Dictionary(
                dictionary.clone(),
                gather(pool, codes.typed::<u32>(), rows)?.freeze(),
            ),
        })
    }

    /// Like [`Self::take`], with a null for each [`NO_ROW`]. The result is flat.
    pub fn take_or_null(&self, pool: &Pool, rows: &[u32]) -> Result<Array> {
        if let Self::Flat(array) = self {
            return array.take_or_null(pool, rows);
        }
        let entry =
            |&row: &u32| if row == NO_ROW { row } else { self.base_row(row as usize) as u32 };
        self.base().take_or_null(pool, &Buffer::collect(pool, rows.iter().map(entry))?)
    }

    pub fn slice(&self, pool: &Pool, rows: Range<usize>) -> Result<Self> {
        Ok(match self {
            Self::Flat(array) => Self::Flat(array.slice(pool, rows)?),
            Self::Constant(array, _) => Self::Constant(array.clone(), rows.len()),
            Self::Dictionary(dictionary, codes) => {
                Self::Dictionary(dictionary.clone(), codes.slice(rows.start * 4..rows.end * 4))
            }
        })
    }

    /// The heap bytes that a flat copy would take.
    pub fn heap_bytes(&self) -> usize {
        self.heap_bytes_of(0..self.len())
    }

    pub(crate) fn heap_bytes_of(&self, rows: Range<usize>) -> usize {
        if self.base().longest() <= View::MAX_INLINE {
            return 0;
        }
        let views = self.base().values::<View>();
        match self {
            Self::Flat(_) => views[rows].iter().map(View::heap_len).sum(),
            Self::Constant(..) => views[0].heap_len() * rows.len(),
            Self::Dictionary(_, codes) => {
                codes.typed::<u32>()[rows].iter().map(|&code| views[code as usize].heap_len()).sum()
            }
        }
    }

    /// The vector with equal values given equal bits, as keys need.
    pub fn canonical(&self, pool: &Pool) -> Result<Self> {
        fn map<T: Native>(pool: &Pool, array: Array) -> Result<Vector> {
            let values =
                Buffer::collect(pool, array.values::<T>().iter().map(|value| value.canonical()))?;
            Ok(Array::new(array.data_type(), values, array.bitmap().cloned()).into())
        }
        match self.data_type().physical() {
            Physical::F32 => map::<f32>(pool, self.flatten(pool)?),
            Physical::F64 => map::<f64>(pool, self.flatten(pool)?),
            Physical::Interval => map::<crate::Interval>(pool, self.flatten(pool)?),
            _ => Ok(self.clone()),
        }
    }
}
