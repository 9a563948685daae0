//! One column of any length, in memory or on disk, read by position.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use cupful_column::{
    Array, Bitmap, Buffer, Builder, DataType, NO_ROW, Result, View, copy_text, with_width,
};
use cupful_spill::{Cursor, Tape, TapeWriter, Workspace};

/// In a list of positions, stands for a null.
pub const NO_POSITION: u64 = u64::MAX;
/// Positions so close together are read in one run, with those between them.
const MAX_READ_PER_TAKEN: usize = 4;

#[derive(Clone)]
pub struct Sequence {
    space: Arc<Workspace>,
    data_type: DataType,
    len: u64,
    longest: usize,
    /// The whole column, if it is in memory.
    array: Option<Array>,
    /// On disk, text is stored as the offset where each value ends, in the heap of its piece.
    values: Tape<u8>,
    pieces: Arc<[Piece]>,
    heap: Tape<u8>,
    /// A byte a row. Absent if no row is null.
    valid: Option<Tape<u8>>,
}

/// Rows that had a writer of their own.
#[derive(Clone, Copy, Default)]
struct Piece {
    first_row: u64,
    heap_start: u64,
}

impl Sequence {
    pub fn in_memory(space: &Arc<Workspace>, array: Array) -> Result<Self> {
        let flags = || {
            Buffer::collect(
                &space.pool,
                (0..array.len()).map(|row| u8::from(array.validity().get(row))),
            )
        };
        let valid = array
            .bitmap()
            .map(|_| flags())
            .transpose()?
            .map(|flags| Tape::in_memory(flags.freeze()));
        let (values, heap) =
            (Tape::in_memory(array.value_bytes().clone()), Tape::in_memory(array.heap().clone()));
        let (data_type, len, longest) = (array.data_type(), array.len() as u64, array.longest());
        Ok(Self {
            space: space.clone(),
            data_type,
            len,
            longest,
            array: Some(array),
            pieces: Arc::default(),
            values,
            heap,
            valid,
        })
    }

    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// No text is longer.
    pub fn longest(&self) -> usize {
        self.longest
    }

    pub fn as_array(&self) -> Option<&Array> {
        self.array.as_ref()
    }

    /// The values of a column that has neither text nor nulls.
    pub fn tape<T: Pod>(&self) -> Tape<T> {
        self.values.cast()
    }

    /// A cursor on the values. Those of text must not be read this way, only their nulls.
    pub fn values<T: Pod>(&self) -> Values<T> {
        Values { values: self.tape().cursor(), valid: self.valid.as_ref().map(Tape::cursor) }
    }

    pub fn reader(&self) -> SequenceReader {
        SequenceReader { sequence: self.clone(), values: self.values(), heap: self.heap.cursor() }
    }
}

pub struct Values<T> {
    values: Cursor<T>,
    valid: Option<Cursor<u8>>,
}

impl<T: Pod> Values<T> {
    pub fn has_nulls(&self) -> bool {
        self.valid.is_some()
    }

    #[inline(always)]
    pub fn is_valid(&mut self, position: u64) -> Result<bool> {
        self.valid.as_mut().map_or(Ok(true), |valid| Ok(valid.get(position)? != 0))
    }

    #[inline(always)]
    pub fn get(&mut self, position: u64) -> Result<Option<T>> {
        Ok(if self.is_valid(position)? { Some(self.values.get(position)?) } else { None })
    }

    /// A bit for each of up to 64 rows, the lowest for the first, that is set unless it is null.
    pub fn valid_bits(&mut self, positions: Range<u64>) -> Result<u64> {
        let mut words = [0u64; 8];
        let flags =
            &mut bytemuck::cast_slice_mut(&mut words)[..(positions.end - positions.start) as usize];
        match &mut self.valid {
            Some(valid) => valid.read(positions.start, flags)?,
            None => flags.fill(1),
        }
        // The product has the low bit of each byte in its top byte.
        let gathered =
            |word: u64| (u64::from_le(word).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
        Ok(u64::from_le_bytes(words.map(gathered)))
    }

    pub fn count_valid(&mut self, positions: Range<u64>) -> Result<u64> {
        let Some(valid) = &mut self.valid else { return Ok(positions.end - positions.start) };
        positions.map(|position| valid.get(position).map(u64::from)).sum()
    }
}

pub struct SequenceReader {
    sequence: Sequence,
    values: Values<u8>,
    heap: Cursor<u8>,
}

impl SequenceReader {
    fn read<T: Pod>(&mut self, byte_offset: u64) -> Result<T> {
        let mut value = T::zeroed();
        self.values.values.read(byte_offset, bytemuck::bytes_of_mut(&mut value))?;
        Ok(value)
    }

    /// Where in the heap the texts from `first` on start. The one after the last row starts at the end.
    fn read_starts(&mut self, first: u64, starts: &mut [u64]) -> Result<()> {
        starts[0] = 0;
        let (mut ends, mut row) = (&mut starts[usize::from(first == 0)..], first.saturating_sub(1));
        self.values.values.read(row * 8, bytemuck::cast_slice_mut(ends))?;
        let pieces = &self.sequence.pieces;
        while !ends.is_empty() {
            let next = pieces.partition_point(|piece| piece.first_row <= row);
            let left = pieces.get(next).map_or(u64::MAX, |piece| piece.first_row - row);
            let own;
            (own, ends) = ends.split_at_mut(left.min(ends.len() as u64) as usize);
            own.iter_mut().for_each(|end| *end += pieces[next - 1].heap_start);
            row += own.len() as u64;
        }
        Ok(())
    }

    fn text_range(&mut self, position: u64) -> Result<[u64; 2]> {
        let mut range = [0; 2];
        self.read_starts(position, &mut range).map(|()| range)
    }

    /// How many of these positions can be taken within `max_bytes` of new text: at least one.
    pub fn count_within(&mut self, positions: &[u64], max_bytes: usize) -> Result<usize> {
        if self.sequence.array.is_some() || positions.len() * self.sequence.longest <= max_bytes {
            return Ok(positions.len());
        }
        let mut bytes = 0;
        for (index, &position) in
            positions.iter().enumerate().filter(|&(_, &position)| position != NO_POSITION)
        {
            let [start, end] = self.text_range(position)?;
            bytes += (end - start) as usize;
            if bytes > max_bytes {
                return Ok(index.max(1));
            }
        }
        Ok(positions.len())
    }

    /// The values at these positions, with a null for each [`NO_POSITION`].
    pub fn take(&mut self, positions: &[u64]) -> Result<Array> {
        let (pool, data_type) = (self.sequence.space.pool.clone(), self.sequence.data_type);
        if let Some(array) = &self.sequence.array {
            const { assert!(NO_POSITION as u32 == NO_ROW) };
            return array.take_or_null(
                &pool,
                &Buffer::collect(&pool, positions.iter().map(|&position| position as u32))?,
            );
        }
        // A null's position wraps to zero, and so counts for neither end.
        let (first, end) = positions.iter().fold((NO_POSITION, 0), |(first, end), &position| {
            (first.min(position), end.max(position.wrapping_add(1)))
        });
        let is_run = positions
            .iter()
            .zip(0..)
            .all(|(position, index)| position.wrapping_sub(first) == index);
        let span = end.saturating_sub(first) as usize;
        if span > 0 && is_run && span == positions.len() {
            return self.read_run(first, span);
        }
        if (1..=MAX_READ_PER_TAKEN * positions.len()).contains(&span)
            && span * self.sequence.longest <= self.sequence.space.tuning.batch_bytes
        {
            let row = |&position: &u64| {
                if position == NO_POSITION { NO_ROW } else { (position - first) as u32 }
            };
            let rows = Buffer::collect(&pool, positions.iter().map(row))?;
            return self.read_run(first, span)?.take_or_null(&pool, &rows);
        }
        let mut out = Builder::new(&pool, data_type);
        out.reserve(positions.len())?;
        for &position in positions {
            if position == NO_POSITION || !self.values.is_valid(position)? {
                out.push_null()?;
            } else if data_type.is_view() {
                let ([start, end], mut outcome) = (self.text_range(position)?, Ok(()));
                out.push_with((end - start) as usize, |bytes| {
                    outcome = self.heap.read(start, bytes)
                })?;
                outcome?;
            } else {
                with_width!(data_type, T => out.push(self.read::<T>(position * size_of::<T>() as u64)?)?);
            }
        }
        Ok(out.finish())
    }

    fn read_run(&mut self, first: u64, count: usize) -> Result<Array> {
        let (pool, data_type) = (&self.sequence.space.pool.clone(), self.sequence.data_type);
        let mut validity = None;
        if let Some(valid) = &mut self.values.valid {
            let mut flags = Buffer::scratch(pool, count)?;
            valid.read(first, &mut flags)?;
            validity = Bitmap::from_fn(pool, count, |row| flags[row] != 0)?;
        }
        if data_type.is_view() {
            let mut starts = Buffer::<u64>::scratch(pool, count + 1)?;
            self.read_starts(first, &mut starts)?;
            let mut text = Buffer::scratch(pool, (starts[count] - starts[0]) as usize)?;
            self.heap.read(starts[0], &mut text)?;
            let view = |ends: &[u64]| {
                View::within(&text, (ends[0] - starts[0]) as usize, (ends[1] - ends[0]) as usize)
            };
            let views = Buffer::collect(pool, starts.windows(2).map(view))?;
            return Ok(Array::from_views(data_type, views, validity, text.freeze()));
        }
        let mut values = Buffer::<u8>::scratch(pool, count * data_type.width())?;
        self.values.values.read(first * data_type.width() as u64, &mut values)?;
        Ok(Array::from_parts(data_type, values.freeze(), validity, Default::default(), 0))
    }

    /// The next values from `positions`, as many as make a batch, which are removed from the range.
    pub fn next_array(&mut self, positions: &mut Range<u64>) -> Result<Option<Array>> {
        let space = self.sequence.space.clone();
        let count = (positions.end - positions.start).min(space.tuning.batch_rows as u64) as usize;
        if let Some(array) = self.sequence.array.as_ref().filter(|_| count > 0) {
            let first = positions.start as usize;
            positions.start += count as u64;
            return array.slice(&space.pool, first..first + count).map(Some);
        }
        let wanted =
            Buffer::collect(&space.pool, (0..count).map(|index| positions.start + index as u64))?;
        let count = self.count_within(&wanted, space.tuning.batch_bytes)?;
        positions.start += count as u64;
        (count > 0).then(|| self.take(&wanted[..count])).transpose()
    }
}

pub(crate) struct SequenceWriter {
    space: Arc<Workspace>,
    data_type: DataType,
    values: TapeWriter<u8>,
    heap: TapeWriter<u8>,
    valid: TapeWriter<u8>,
    pieces: Vec<Piece>,
    has_nulls: bool,
    longest: usize,
}

impl SequenceWriter {
    pub fn new(space: &Arc<Workspace>, data_type: DataType) -> Self {
        let [values, heap, valid] = [(); 3].map(|()| TapeWriter::new(space, 0));
        let pieces = vec![Piece::default()];
        Self {
            space: space.clone(),
            data_type,
            values,
            heap,
            valid,
            pieces,
            has_nulls: false,
            longest: 0,
        }
    }

    /// One sequence of the rows of all the writers, none of which may have been joined before.
    pub fn join(
        space: &Arc<Workspace>,
        data_type: DataType,
        writers: Vec<Self>,
    ) -> Result<Sequence> {
        let mut all = Self::new(space, data_type);
        for own in writers {
            all.pieces.push(Piece { first_row: all.valid.len(), heap_start: all.heap.len() });
            all.values.absorb(own.values)?;
            all.heap.absorb(own.heap)?;
            all.valid.absorb(own.valid)?;
            (all.has_nulls, all.longest) =
                (all.has_nulls | own.has_nulls, all.longest.max(own.longest));
        }
        all.finish()
    }

    pub fn append(&mut self, array: &Array) -> Result<()> {
        let validity = array.validity();
        self.has_nulls |= !validity.all_valid();
        let mut flags = Buffer::filled(&self.space.pool, array.len(), 1)?;
        validity.for_each_null(array.len(), |row| flags[row] = 0);
        self.valid.extend(&flags)?;
        if !self.data_type.is_view() {
            return self.values.extend(array.value_bytes());
        }
        let (pool, views) = (&self.space.pool, array.values::<View>());
        self.longest = views.iter().map(View::len).fold(self.longest, usize::max);
        // Rows can share their text, so a batch's may be far more than its heap.
        for views in views.chunks((self.space.tuning.batch_bytes / array.longest().max(1)).max(1)) {
            let mut text = Buffer::scratch(pool, views.iter().map(View::len).sum())?;
            let (mut ends, mut end) = (Buffer::<u64>::scratch(pool, views.len())?, 0);
            for (slot, view) in ends.iter_mut().zip(views) {
                copy_text(&mut text[end..end + view.len()], view.bytes(array.heap()));
                end += view.len();
                *slot = self.heap.len() + end as u64;
            }
            self.heap.extend(&text)?;
            self.values.extend(bytemuck::cast_slice(&ends))?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Sequence> {
        let Self { space, data_type, values, heap, valid, pieces, has_nulls, longest } = self;
        let (len, valid) = (valid.len(), has_nulls.then(|| valid.finish()).transpose()?);
        Ok(Sequence {
            space,
            data_type,
            len,
            longest,
            array: None,
            pieces: pieces.into(),
            values: values.finish()?,
            heap: heap.finish()?,
            valid,
        })
    }
}
