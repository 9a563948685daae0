//! Up to some tens of thousands of rows: a heading for each column, and then its chunks.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use cupful_column::{
    Array, Buffer, Bytes, DataType, Field, Native, Physical, Pool, Result, Spread, Value, Vector,
    View, with_native,
};
use cupful_pipeline::RangeHint;

use crate::chunk::{self, Chunk};
use crate::damaged;
use crate::pack::{Pack, Place};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Heading {
    offset: u32,
    bytes: u32,
    checksum: u32,
    nulls: u32,
    /// No value is less than the first, or greater than the second. Each is laid out as in an array.
    bounds: [[u8; 16]; 2],
}

pub(crate) struct Encoded {
    pub bytes: Buffer<u8>,
    /// Of the headings, which have those of the chunks.
    pub checksum: u32,
    /// `None` for a column of only nulls.
    pub spreads: Vec<Option<Spread>>,
}

pub(crate) fn encode(pool: &Pool, columns: Vec<Array>) -> Result<Encoded> {
    let (mut bytes, mut headings, mut spreads) =
        (Buffer::zeroed(pool, columns.len() * size_of::<Heading>())?, Vec::new(), Vec::new());
    for array in columns {
        let (offset, distinct) = (bytes.len(), chunk::encode(&mut bytes, &array)?);
        let (nulls, bounds) =
            (array.len() - array.validity().count_valid(array.len()), bounds(&array));
        headings.push(Heading {
            offset: offset as u32,
            bytes: (bytes.len() - offset) as u32,
            checksum: crc32fast::hash(&bytes[offset..]),
            nulls: nulls as u32,
            bounds,
        });
        let [least, most] = bounds.map(|bound| {
            let bound = bound_value(array.data_type(), bound)
                .ok()
                .filter(|_| !array.data_type().is_view())?;
            i64::try_from(Value::at(bound.cells(), 0).stored()?).ok()
        });
        spreads.push((nulls < array.len()).then_some(Spread {
            range: least.zip(most),
            distinct: distinct.map(|count| count as u64),
        }));
    }
    let headings: &[u8] = bytemuck::cast_slice(&headings);
    bytes[..headings.len()].copy_from_slice(headings);
    Ok(Encoded { bytes, checksum: crc32fast::hash(headings), spreads })
}

fn bounds(array: &Array) -> [[u8; 16]; 2] {
    fn extremes<T: Pod>(
        array: &Array,
        values: impl Fn(T) -> T,
        is_less: impl Fn(T, T) -> bool,
    ) -> [T; 2] {
        let valid = array
            .values::<T>()
            .iter()
            .enumerate()
            .filter(|&(row, _)| array.validity().get(row))
            .map(|(_, &value)| [values(value); 2]);
        let widen = |[least, most]: [T; 2], [value, _]: [T; 2]| {
            [
                if is_less(value, least) { value } else { least },
                if is_less(most, value) { value } else { most },
            ]
        };
        valid.reduce(widen).unwrap_or([T::zeroed(); 2])
    }
    let padded = |bytes: &[u8]| std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
    with_native!(array.data_type(), T => extremes::<T>(array, |value| value, T::sql_less).map(|value| padded(bytemuck::bytes_of(&value))), _ => {
        // Long text is bounded by its start, which the view has.
        let start = |view: View| if view.is_inline() { view } else { View::new(&view.bytes(array.heap())[..View::MAX_INLINE], 0) };
        extremes(array, start, |left, right| left.inline_rank() < right.inline_rank()).map(bytemuck::cast)
    })
}

fn bound_value(data_type: DataType, bound: [u8; 16]) -> Result<Array> {
    if data_type.is_view() && !bytemuck::pod_read_unaligned::<View>(&bound).is_inline() {
        return Err(damaged("a bound is impossible"));
    }
    let value = Buffer::copied(&Pool::heap(), &bound[..data_type.width()])?;
    Ok(Array::from_parts(data_type, value.freeze(), None, Bytes::default(), View::MAX_INLINE))
}

/// A segment being read. A chunk is read when a row of it is first wanted.
pub(crate) struct Segment {
    pack: Arc<Pack>,
    place: Place,
    headings: Buffer<u8>,
    chunks: Vec<Option<(Chunk, Buffer<u8>)>>,
}

impl Segment {
    pub fn open(pool: &Pool, pack: &Arc<Pack>, place: Place, columns: usize) -> Result<Self> {
        let bytes = (columns * size_of::<Heading>()) as u64;
        let headings = pack.read(pool, place.offset, bytes, place.checksum)?;
        Ok(Self {
            pack: pack.clone(),
            place,
            headings,
            chunks: (0..columns).map(|_| None).collect(),
        })
    }

    fn heading(&self, field: usize) -> Heading {
        bytemuck::cast_slice(&self.headings)[field]
    }

    pub fn may_match(&self, fields: &[Field], hint: &RangeHint) -> Result<bool> {
        let Some(&Field { data_type, .. }) = fields.get(hint.field) else { return Ok(true) };
        let Heading { nulls, bounds: [least, most], .. } = self.heading(hint.field);
        let may_be_cut =
            data_type.physical() == Physical::View && usize::from(most[0]) == View::MAX_INLINE;
        let (least, most) = (bound_value(data_type, least)?, bound_value(data_type, most)?);
        Ok(hint.admits(nulls > 0, nulls < self.place.rows, || {
            hint.overlaps(Some(&least), (!may_be_cut).then_some(&most))
        }))
    }

    pub fn read(
        &mut self,
        pool: &Pool,
        field: usize,
        data_type: DataType,
        rows: Range<usize>,
        selected: Option<&[u32]>,
    ) -> Result<Vector> {
        if selected.is_some_and(<[u32]>::is_empty) {
            return Vector::nulls(data_type, 0);
        }
        let Heading { offset, bytes, checksum, .. } = self.heading(field);
        let (chunk, bytes) = match &mut self.chunks[field] {
            Some(opened) => opened,
            none => {
                let offset = self.place.offset + u64::from(offset);
                let bytes = self.pack.read(pool, offset, bytes.into(), checksum)?;
                none.insert((
                    Chunk::open(pool, data_type, self.place.rows as usize, &bytes)?,
                    bytes,
                ))
            }
        };
        chunk.read(pool, bytes, rows, selected)
    }
}
