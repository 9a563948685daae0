//! A growing array. It copies the text that it is given, so it pins no input buffer.

use std::ops::Range;

use bytemuck::Pod;

use crate::{
    Array, Bitmap, Buffer, Cells, DataType, Error, Pool, Result, Validity, Vector, View, with_width,
};

pub struct Builder {
    data_type: DataType,
    len: usize,
    values: Buffer<u8>,
    /// Empty until the first null. From then on it covers every row, with spare bits set.
    validity: Buffer<u64>,
    heap: Buffer<u8>,
    longest: usize,
}

impl Builder {
    pub fn new(pool: &Pool, data_type: DataType) -> Self {
        let (values, validity, heap) = (Buffer::new(pool), Buffer::new(pool), Buffer::new(pool));
        Self { data_type, len: 0, values, validity, heap, longest: 0 }
    }

    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        self.values.reserve(rows * self.data_type.width())
    }

    pub fn reserve_text(&mut self, heap_bytes: usize) -> Result<()> {
        self.heap.reserve(heap_bytes)
    }

    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.heap.len()
    }

    /// The bytes in use. Up to half as much again may be allocated.
    pub fn used_bytes(&self) -> usize {
        self.values.len() + self.heap.len() + self.validity.len() * 8
    }

    pub fn cells(&self) -> Cells<'_> {
        let Self { data_type, len, longest, .. } = *self;
        let validity = Validity((!self.validity.is_empty()).then_some(&self.validity));
        Cells { data_type, len, values: &self.values, validity, heap: &self.heap, longest }
    }

    pub fn clear(&mut self) {
        self.values.clear();
        self.validity.clear();
        self.heap.clear();
        (self.len, self.longest) = (0, 0);
    }

    pub fn copy_range(&self, rows: Range<usize>) -> Result<Array> {
        let mut copy = Self::new(self.values.pool(), self.data_type);
        copy.append_range(self.cells(), rows)?;
        Ok(copy.finish())
    }

    /// Takes the rows out, leaving the builder empty.
    pub fn finish(&mut self) -> Array {
        let validity =
            (!self.validity.is_empty()).then(|| Bitmap::from_words(self.validity.take()));
        let (values, heap) = (self.values.take().freeze(), self.heap.take().freeze());
        let array = Array::from_parts(self.data_type, values, validity, heap, self.longest);
        self.clear();
        array
    }

    /// Adds `rows` valid rows, and returns their values to be overwritten.
    #[inline(always)]
    fn extend<T: Pod>(&mut self, rows: usize) -> Result<&mut [T]> {
        debug_assert_eq!(size_of::<T>(), self.data_type.width());
        self.len += rows;
        if !self.validity.is_empty() {
            self.validity.resize(self.len.div_ceil(64), u64::MAX)?;
        }
        Ok(bytemuck::cast_slice_mut(self.values.extend_scratch(rows * size_of::<T>())?))
    }

    /// The validity words, made if there were none.
    fn validity_mut(&mut self) -> Result<&mut [u64]> {
        self.validity.resize(self.len.div_ceil(64), u64::MAX)?;
        Ok(&mut self.validity)
    }

    #[inline(always)]
    pub fn push<T: Pod>(&mut self, value: T) -> Result<()> {
        self.extend(1)?[0] = value;
        Ok(())
    }

    pub fn push_nulls(&mut self, rows: usize) -> Result<()> {
        let start = self.len;
        with_width!(self.data_type, T => self.extend::<T>(rows)?.fill(0));
        let words = self.validity_mut()?;
        (start..start + rows).for_each(|row| words[row / 64] &= !(1 << (row % 64)));
        Ok(())
    }

    pub fn push_null(&mut self) -> Result<()> {
        self.push_nulls(1)
    }

    #[inline]
    pub fn push_option<T: Pod>(&mut self, value: Option<T>) -> Result<()> {
        match value {
            Some(value) => self.push(value),
            None => self.push_null(),
        }
    }

    #[inline]
    pub fn push_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        let view = self.store(bytes)?;
        self.push(view)
    }

    /// Pushes a value of `len` bytes, which `write` fills in place.
    #[inline]
    pub fn push_with(&mut self, len: usize, write: impl FnOnce(&mut [u8])) -> Result<()> {
        let start = self.heap.len();
        check_heap_size(start + len)?;
        write(self.heap.extend_scratch(len)?);
        let view = View::new(&self.heap[start..], start);
        self.heap.truncate(start + view.heap_len());
        self.longest = self.longest.max(len);
        self.push(view)
    }

    #[inline]
    fn store(&mut self, bytes: &[u8]) -> Result<View> {
        let view = View::new(bytes, self.heap.len());
        if bytes.len() > View::MAX_INLINE {
            check_heap_size(self.heap.len() + bytes.len())?;
            self.heap.extend_from_slice(bytes)?;
        }
        self.longest = self.longest.max(bytes.len());
        Ok(view)
    }

    /// Overwrites `rows` with rows of `from`. Text that they replace stays in the heap.
    pub fn set_rows(&mut self, rows: &[u32], from: Cells<'_>, from_rows: &[u32]) -> Result<()> {
        let mut pairs =
            rows.iter().zip(from_rows).map(|(&row, &other)| (row as usize, other as usize));
        if self.data_type.is_view() {
            pairs.clone().try_for_each(|(row, other)| {
                let text = if from.validity.get(other) { from.bytes_at(other) } else { &[] };
                self.store(text).map(|view| self.values_mut()[row] = view)
            })?;
        } else {
            with_width!(self.data_type, T => {
                let (own, values) = (self.values_mut::<T>(), from.typed::<T>());
                pairs.clone().for_each(|(row, other)| own[row] = values[other]);
            });
        }
        if !self.validity.is_empty() || pairs.clone().any(|(_, other)| !from.validity.get(other)) {
            let words = self.validity_mut()?;
            for (row, other) in &mut pairs {
                let word = &mut words[row / 64];
                *word =
                    *word & !(1 << (row % 64)) | u64::from(from.validity.get(other)) << (row % 64);
            }
        }
        Ok(())
    }

    fn values_mut<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.values)
    }

    pub fn append(&mut self, vector: &Vector) -> Result<()> {
        match vector {
            Vector::Flat(array) => self.append_range(array.cells(), 0..array.len()),
            Vector::Dictionary(dictionary, codes) => {
                self.append_rows(dictionary.values().cells(), codes.typed())
            }
            Vector::Constant(..) => self.append(&Vector::Flat(vector.flatten(self.values.pool())?)),
        }
    }

    pub fn append_range(&mut self, from: Cells<'_>, rows: Range<usize>) -> Result<()> {
        with_width!(self.data_type, T => self.extend::<T>(rows.len())?.copy_from_slice(&from.typed()[rows.clone()]));
        self.adopt_nulls(
            from.validity.slice(self.values.pool(), rows.start, rows.len())?,
            rows.len(),
        )?;
        self.adopt_text(from, rows.len())
    }

    pub fn append_rows(&mut self, from: Cells<'_>, rows: &[u32]) -> Result<()> {
        with_width!(self.data_type, T => {
            let values = from.typed::<T>();
            for (slot, &row) in self.extend::<T>(rows.len())?.iter_mut().zip(rows) {
                *slot = values[row as usize];
            }
        });
        self.adopt_nulls(from.validity.take(self.values.pool(), rows)?, rows.len())?;
        self.adopt_text(from, rows.len())
    }

    /// Gives the last `rows` rows this validity.
    fn adopt_nulls(&mut self, valid: Option<Bitmap>, rows: usize) -> Result<()> {
        let has_nulls = |valid: &Bitmap| Validity(Some(valid.words())).count_valid(rows) < rows;
        let Some(valid) = valid.filter(has_nulls) else { return Ok(()) };
        let start = self.len - rows;
        clear_nulls(self.validity_mut()?, start, valid.words(), rows);
        Ok(())
    }

    /// Brings over the long text of the last `rows` rows, which came from `from`.
    fn adopt_text(&mut self, from: Cells<'_>, rows: usize) -> Result<()> {
        let start = self.len - rows;
        if from.longest <= View::MAX_INLINE {
            self.longest = self.longest.max(from.longest);
            return Ok(());
        }
        let views = &mut bytemuck::cast_slice_mut::<_, View>(&mut self.values)[start..];
        let offset = self.heap.len();
        let end = offset + views.iter().map(View::heap_len).sum::<usize>();
        check_heap_size(end)?;
        self.heap.resize_scratch(end)?;
        let longest = move_text(views, from.heap, &mut self.heap[offset..], offset);
        self.longest = self.longest.max(longest);
        Ok(())
    }
}

/// Clears the bits, from `start` on, of those of `rows` rows that are not `valid`.
pub(crate) fn clear_nulls(words: &mut [u64], start: usize, valid: &[u64], rows: usize) {
    let words = &mut words[start / 64..];
    for (index, word) in valid[..rows.div_ceil(64)].iter().enumerate() {
        let nulls = !word & u64::MAX >> 64usize.saturating_sub(rows - index * 64);
        let placed = u128::from(nulls) << (start % 64);
        words[index] &= !placed as u64;
        if let Some(next) = words.get_mut(index + 1) {
            *next &= !(placed >> 64) as u64;
        }
    }
}

/// Copies the views' long text to `room`, which is at `offset` in their new heap. Returns the greatest length.
pub(crate) fn move_text(views: &mut [View], from: &[u8], room: &mut [u8], offset: usize) -> usize {
    let (mut used, mut longest) = (0, 0);
    for row in 0..views.len() {
        crate::prefetch_text(views, row, from);
        let view = &mut views[row];
        longest = longest.max(view.len());
        if !view.is_inline() {
            crate::copy_text(&mut room[used..used + view.len()], view.bytes(from));
            *view = view.moved_to(offset + used);
            used += view.len();
        }
    }
    longest
}

/// Views hold 32-bit offsets, and Arrow reads them as signed.
pub(crate) fn check_heap_size(bytes: usize) -> Result<()> {
    if bytes > i32::MAX as usize {
        Err(Error::data("a text value or vector is over 2 GiB"))
    } else {
        Ok(())
    }
}
