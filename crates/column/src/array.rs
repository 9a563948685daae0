//! A flat, immutable run of values of one type.
//!
//! The value under a null is arbitrary, except that a view there is still a sound view. Booleans
//! take a byte each, which is 0 or 1 even under a null.

use std::ops::Range;

use bytemuck::Pod;

use crate::{Bitmap, Buffer, Bytes, DataType, Pool, Result, Team, Validity, View, with_width};

/// In a list of rows, stands for "no row": a null, or a key that was not found.
pub const NO_ROW: u32 = u32::MAX;

#[derive(Clone)]
pub struct Array {
    data_type: DataType,
    len: usize,
    values: Bytes,
    validity: Option<Bitmap>,
    heap: Bytes,
    /// No text is longer. It bounds a batch's size without a look at its rows.
    longest: usize,
}

/// Borrowed values, from an [`Array`] or from a [`crate::Builder`] that is still growing.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    pub data_type: DataType,
    pub len: usize,
    pub values: &'a [u8],
    pub validity: Validity<'a>,
    pub heap: &'a [u8],
    pub longest: usize,
}

impl<'a> Cells<'a> {
    #[inline(always)]
    pub fn typed<T: Pod>(&self) -> &'a [T] {
        debug_assert_eq!(size_of::<T>(), self.data_type.width());
        bytemuck::cast_slice(self.values)
    }

    #[inline(always)]
    pub fn bytes_at(&self, row: usize) -> &'a [u8] {
        self.typed::<View>()[row].bytes(self.heap)
    }
}

impl Array {
    pub fn new<T: Pod>(data_type: DataType, values: Buffer<T>, validity: Option<Bitmap>) -> Self {
        debug_assert!(!data_type.is_view() && size_of::<T>() == data_type.width());
        Self::from_parts(data_type, values.freeze(), validity, Bytes::default(), 0)
    }

    /// Codes, row numbers or the like, as a column.
    pub fn of_numbers(numbers: Buffer<u32>) -> Self {
        Self::new(DataType::UInt32, numbers, None)
    }

    /// `longest` must be at least the length of every view.
    pub fn from_parts(
        data_type: DataType,
        values: Bytes,
        validity: Option<Bitmap>,
        heap: Bytes,
        longest: usize,
    ) -> Self {
        let heap = if longest > View::MAX_INLINE { heap } else { Bytes::default() };
        Self { data_type, len: values.len() / data_type.width(), values, validity, heap, longest }
    }

    pub fn from_views(
        data_type: DataType,
        views: Buffer<View>,
        validity: Option<Bitmap>,
        heap: Bytes,
    ) -> Self {
        let longest = views.iter().map(View::len).max().unwrap_or(0);
        Self::from_parts(data_type, views.freeze(), validity, heap, longest)
    }

    pub fn nulls(pool: &Pool, data_type: DataType, len: usize) -> Result<Self> {
        let values = Buffer::<u8>::zeroed(pool, len * data_type.width())?.freeze();
        let validity = Bitmap::from_words(Buffer::zeroed(pool, len.div_ceil(64))?);
        Ok(Self::from_parts(data_type, values, Some(validity), Bytes::default(), 0))
    }

    #[inline]
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn values<T: Pod>(&self) -> &[T] {
        debug_assert_eq!(size_of::<T>(), self.data_type.width());
        self.values.typed()
    }

    pub fn value_bytes(&self) -> &Bytes {
        &self.values
    }

    pub fn heap(&self) -> &Bytes {
        &self.heap
    }

    pub fn longest(&self) -> usize {
        self.longest
    }

    pub fn bitmap(&self) -> Option<&Bitmap> {
        self.validity.as_ref()
    }

    #[inline]
    pub fn validity(&self) -> Validity<'_> {
        Validity(self.validity.as_ref().map(Bitmap::words))
    }

    #[inline]
    pub fn cells(&self) -> Cells<'_> {
        let Self { data_type, len, longest, .. } = *self;
        Cells {
            data_type,
            len,
            values: &self.values,
            validity: self.validity(),
            heap: &self.heap,
            longest,
        }
    }

    pub fn with_validity(self, validity: Option<Bitmap>) -> Self {
        Self { validity, ..self }
    }

    /// The same bits, read as another type of the same width.
    pub fn with_type(self, data_type: DataType) -> Self {
        debug_assert_eq!(data_type.width(), self.data_type.width());
        Self { data_type, ..self }
    }

    /// The memory that this array keeps alive.
    pub fn allocated_bytes(&self) -> usize {
        self.values.allocated_bytes() + self.heap.allocated_bytes() + self.len / 8
    }

    pub fn slice(&self, pool: &Pool, rows: Range<usize>) -> Result<Self> {
        if rows.len() == self.len {
            return Ok(self.clone());
        }
        let width = self.data_type.width();
        let values = self.values.slice(rows.start * width..rows.end * width);
        Ok(self.rearranged(values, self.validity().slice(pool, rows.start, rows.len())?))
    }

    /// Gathers rows. Long text is shared, not copied.
    pub fn take(&self, pool: &Pool, rows: &[u32]) -> Result<Self> {
        let values =
            with_width!(self.data_type, T => gather(pool, self.values::<T>(), rows)?.freeze());
        let validity = match self.validity() {
            Validity(None) => None,
            // As in the dictionaries of files, and in what an outer join looks up.
            valid
                if (1..=8 * rows.len()).contains(&self.len())
                    && valid.count_valid(self.len() - 1) == self.len() - 1 =>
            {
                let null_row = (self.len() - usize::from(!valid.get(self.len() - 1))) as u32;
                Bitmap::from_values(pool, rows, |row| row != null_row)?
            }
            valid => valid.take(pool, rows)?,
        };
        Ok(self.rearranged(values, validity))
    }

    /// Like [`Self::take`], with a null for each [`NO_ROW`].
    pub fn take_or_null(&self, pool: &Pool, rows: &[u32]) -> Result<Self> {
        let Some(found) = Bitmap::from_values(pool, rows, |row| row != NO_ROW)? else {
            return self.take(pool, rows);
        };
        if self.is_empty() {
            return Self::nulls(pool, self.data_type, rows.len());
        }
        let clamped =
            Buffer::collect(pool, rows.iter().map(|&row| if row == NO_ROW { 0 } else { row }))?;
        let taken = self.take(pool, &clamped)?;
        let validity = Bitmap::both(pool, taken.bitmap(), Some(&found))?;
        Ok(taken.with_validity(validity))
    }

    /// Like [`Self::take_or_null`], for rows enough to occupy a team.
    pub fn take_with(&self, pool: &Pool, team: Team<'_>, rows: &[u32]) -> Result<Self> {
        let (width, run) = (self.data_type.width(), team.batch_rows);
        let mut values = Buffer::<u8>::scratch(pool, rows.len() * width)?;
        let mut words = Buffer::<u64>::scratch(pool, rows.len().div_ceil(64))?;
        let targets = values.chunks_mut(run * width).zip(words.chunks_mut(run / 64));
        team.share(rows.chunks(run).zip(targets), |(rows, (values, words))| {
            let taken = self.take_or_null(pool, rows)?;
            values.copy_from_slice(&taken.values);
            match taken.validity() {
                Validity(Some(valid)) => words.copy_from_slice(valid),
                Validity(None) => words.fill(u64::MAX),
            }
            Ok(())
        })?;
        let has_nulls = Validity(Some(&words)).count_valid(rows.len()) < rows.len();
        Ok(self.rearranged(values.freeze(), has_nulls.then(|| Bitmap::from_words(words))))
    }

    /// The first row, `rows` times.
    pub fn repeat_first(&self, pool: &Pool, rows: usize) -> Result<Self> {
        if !self.validity().get(0) {
            return Self::nulls(pool, self.data_type, rows);
        }
        let values = with_width!(self.data_type, T => Buffer::filled(pool, rows, self.values::<T>()[0])?.freeze());
        Ok(self.rearranged(values, None))
    }

    fn rearranged(&self, values: Bytes, validity: Option<Bitmap>) -> Self {
        Self::from_parts(self.data_type, values, validity, self.heap.clone(), self.longest)
    }
}

/// The values at these rows.
pub fn gather<T: Pod>(pool: &Pool, values: &[T], rows: &[u32]) -> Result<Buffer<T>> {
    // One check for all rows leaves a loop with no branch.
    let most = crate::simd::vectorized(
        #[inline(always)]
        || rows.iter().fold(0, |most, &row| most.max(row)),
    );
    assert!(rows.is_empty() || (most as usize) < values.len());
    // SAFETY: no row is past the last.
    Buffer::collect(pool, rows.iter().map(|&row| unsafe { *values.get_unchecked(row as usize) }))
}
