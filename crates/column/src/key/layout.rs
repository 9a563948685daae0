//! Where each column's bits are in a packed row, and how to get the columns back.
//!
//! A column is up to three lanes: its null flag and two words of value. A lane stores the distance
//! from a base in as few bits as the values so far have needed. Rows are held word by word: all
//! first words, then all second words.

use serde::{Deserialize, Serialize};

use super::Coding;
use crate::simd::{collect, writing};
use crate::{Array, Bitmap, Buffer, Bytes, DataType, Pool, Result, Vector, View, with_width};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Lane {
    pub base: i64,
    pub bits: u32,
    pub offset: u32,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Form {
    Fixed,
    /// Text as a code in the packer's dictionary, where null has a code too.
    Coded,
    /// Text as its view, since all of it has been short.
    Inline,
    /// Text as its length. The bytes are stacked downwards elsewhere, row by row.
    Tail,
}

pub(super) const NULL_LANE: usize = 2;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ColumnLayout {
    pub data_type: DataType,
    pub form: Form,
    pub lanes: [Lane; 3],
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Layout {
    pub(super) columns: Vec<ColumnLayout>,
    bits: usize,
}

impl Lane {
    fn mask(self) -> u64 {
        u64::MAX.checked_shr(64 - self.bits).unwrap_or(0)
    }

    /// ORs the values into `words`. Returns false if any does not fit; other lanes stay intact.
    pub fn deposit(self, values: &[u64], words: &mut [u64]) -> bool {
        let (rows, base, mask) = (values.len(), self.base as u64, self.mask());
        let (word, shift) =
            if self.bits == 0 { (0, 0) } else { (self.offset as usize / 64, self.offset % 64) };
        writing(
            words,
            #[inline(always)]
            |words| {
                let mut seen = 0;
                for (word, value) in words[word * rows..].iter_mut().zip(values) {
                    let distance = value.wrapping_sub(base);
                    seen |= distance;
                    *word |= (distance & mask) << shift;
                }
                if shift + self.bits > 64 {
                    for (word, value) in words[(word + 1) * rows..].iter_mut().zip(values) {
                        *word |= (value.wrapping_sub(base) & mask) >> (64 - shift);
                    }
                }
                seen & !mask == 0
            },
        )
    }

    pub fn holds(self, value: u64) -> bool {
        value.wrapping_sub(self.base as u64) & !self.mask() == 0
    }

    #[inline(always)]
    fn extract<T: bytemuck::Pod>(
        self,
        pool: &Pool,
        words: &[u64],
        rows: usize,
        narrow: impl Fn(u64) -> T,
    ) -> Result<Buffer<T>> {
        let (base, mask) = (self.base as u64, self.mask());
        if self.bits == 0 {
            return Buffer::filled(pool, rows, narrow(base));
        }
        let (low, high) = words[self.offset as usize / 64 * rows..].split_at(rows);
        let shift = self.offset % 64;
        let value = |bits: u64| narrow((bits & mask).wrapping_add(base));
        match shift + self.bits {
            ..=64 => collect(pool, low.iter().map(|low| value(low >> shift))),
            _ => collect(
                pool,
                low.iter().zip(high).map(|(low, high)| value(low >> shift | high << (64 - shift))),
            ),
        }
    }
}

/// A view's first word with its length squeezed into 4 bits.
#[inline(always)]
pub(super) fn squeeze_head(head: u64) -> u64 {
    head >> 28 | head & 15
}

impl Layout {
    pub(super) fn new(columns: Vec<ColumnLayout>) -> Self {
        let mut layout = Self { columns, bits: 0 };
        for lane in layout.columns.iter_mut().flat_map(|column| &mut column.lanes) {
            lane.offset = layout.bits as u32;
            layout.bits += lane.bits as usize;
        }
        layout
    }

    pub fn bits(&self) -> usize {
        self.bits
    }

    /// Words per row: at least one.
    pub fn words(&self) -> usize {
        self.bits.div_ceil(64).max(1)
    }

    pub fn is_coded(&self, column: usize) -> bool {
        self.columns[column].form == Form::Coded
    }

    /// Whether one word says all that there is to a row.
    pub(super) fn is_one_word(&self) -> bool {
        self.bits <= 64 && self.columns.iter().all(|column| column.form != Form::Tail)
    }

    /// Rebuilds the columns of `rows` rows. Their tails are in `stacks` in `tails`: each has so many
    /// rows, and an end, which is moved down past them. `dictionaries` has an entry for each column that is coded.
    pub fn unpack(
        &self,
        pool: &Pool,
        (words, rows): (&[u64], usize),
        codings: &[Option<Coding>],
        (tails, stacks): (&Bytes, &mut [(usize, &mut usize)]),
    ) -> Result<Vec<Vector>> {
        let mut tail_views = self.tail_views(pool, words, rows, tails, stacks)?.into_iter();
        let mut vectors = Vec::with_capacity(self.columns.len());
        for (column, coding) in self.columns.iter().zip(codings) {
            let ColumnLayout { data_type, form, lanes: [low, high, null] } = *column;
            let validity = match null.bits == 0 && null.base == 0 {
                true => None,
                false => {
                    let nulls = null.extract(pool, words, rows, |flag| flag as u8)?;
                    Bitmap::from_values(pool, &nulls, |flag| flag == 0)?
                }
            };
            let wide = || {
                Ok::<_, crate::Error>((
                    low.extract(pool, words, rows, |low| low)?,
                    high.extract(pool, words, rows, |high| high)?,
                ))
            };
            vectors.push(match (form, coding) {
                (Form::Coded, Some(coding)) => coding.vector(pool, low.extract(pool, words, rows, |code| code as u32)?)?,
                (Form::Coded, None) => return Err(crate::Error::internal("a coded column has no dictionary")),
                (Form::Tail, _) => {
                    let views = tail_views.next().unwrap_or_else(|| Buffer::new(pool));
                    Array::from_views(data_type, views, validity, tails.clone()).into()
                }
                (Form::Inline, _) => {
                    let (heads, rests) = wide()?;
                    let view = |(head, &rest): (&u64, &u64)| View { head: head >> 4 << 32 | head & 15, rest };
                    let mut views = Buffer::collect(pool, heads.iter().zip(rests.iter()).map(view))?;
                    // A null holds the lanes' bases, which need not make a sound view.
                    crate::Validity(validity.as_ref().map(Bitmap::words)).for_each_null(rows, |row| views[row] = View::default());
                    Array::from_parts(data_type, views.freeze(), validity, Bytes::default(), View::MAX_INLINE).into()
                }
                (Form::Fixed, _) if data_type.width() == 16 => {
                    let (lows, highs) = wide()?;
                    let values = lows.iter().zip(highs.iter()).map(|(&low, &high)| (i128::from(high as i64) << 64).wrapping_add((low as i64).into()));
                    Array::new(data_type, Buffer::collect(pool, values)?, validity).into()
                }
                (Form::Fixed, _) if data_type == DataType::Boolean => {
                    Array::new(data_type, low.extract(pool, words, rows, |value| value as u8 & 1)?, validity).into()
                }
                (Form::Fixed, _) => with_width!(data_type, T => {
                    Array::new(data_type, low.extract::<T>(pool, words, rows, |value| value as _)?, validity).into()
                }),
            });
        }
        Ok(vectors)
    }

    fn tail_views(
        &self,
        pool: &Pool,
        words: &[u64],
        rows: usize,
        tails: &[u8],
        stacks: &mut [(usize, &mut usize)],
    ) -> Result<Vec<Buffer<View>>> {
        let mut columns = Vec::new();
        for column in self.columns.iter().filter(|column| column.form == Form::Tail) {
            columns.push(
                column.lanes[0].extract(pool, words, rows, |len| View { head: len, rest: 0 })?,
            );
        }
        let mut first = 0;
        for (rows, end) in stacks {
            let (rows, mut start) = (first..first + *rows, **end);
            first = rows.end;
            let mut place = |view: &mut View| {
                start -= view.len();
                *view = View::within(tails, start, view.len());
            };
            match &mut columns[..] {
                [] => {}
                [only] => only[rows].iter_mut().for_each(place),
                several => {
                    rows.for_each(|row| several.iter_mut().for_each(|views| place(&mut views[row])))
                }
            }
            **end = start;
        }
        Ok(columns)
    }
}
