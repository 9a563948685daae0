//! Decodes plain values into the engine's types.

use bytemuck::{Pod, pod_read_unaligned};
use cupful_column::calendar::MICROS_PER_DAY;
use cupful_column::{
    Array, Buffer, Builder, Bytes, DataType, Error, Interval, Pool, Result, TimeUnit, View,
    with_integer,
};
use parquet::basic::Type;

use crate::schema::Leaf;
use crate::{NanosecondsFound, corrupt, cut_short};

const JULIAN_DAY_OF_1970: i64 = 2_440_588;

pub(crate) struct Plain {
    bytes: Bytes,
    /// In bytes, or for booleans in bits.
    position: usize,
}

impl Plain {
    pub fn new(bytes: Bytes) -> Self {
        Self { bytes, position: 0 }
    }

    pub fn skip(&mut self, pool: &Pool, leaf: &Leaf, count: usize) -> Result<()> {
        match leaf.physical {
            Type::BYTE_ARRAY => drop(self.byte_arrays(pool, count, false)?),
            Type::BOOLEAN => self.position += count,
            _ => self.position += count * leaf.width,
        }
        Ok(())
    }

    /// The next `count` values, none of them null.
    pub fn read(&mut self, pool: &Pool, leaf: &Leaf, count: usize) -> Result<Array> {
        let (start, to) = (self.position, leaf.data_type);
        if leaf.physical == Type::BYTE_ARRAY {
            return from_bytes(pool, self.byte_arrays(pool, count, to == DataType::Text)?, to);
        }
        self.skip(pool, leaf, count)?;
        if leaf.physical == Type::BOOLEAN {
            let bytes = self.bytes.get(..self.position.div_ceil(8)).ok_or_else(cut_short)?;
            return Ok(Array::new(
                to,
                Buffer::collect(
                    pool,
                    (start..self.position).map(|bit| bytes[bit / 8] >> (bit % 8) & 1),
                )?,
                None,
            ));
        }
        let bytes = self.bytes.get(start..self.position).ok_or_else(cut_short)?;
        match (leaf.physical, to) {
            (Type::INT96, DataType::Timestamp { unit, .. }) => int96(pool, bytes, unit),
            (Type::FIXED_LEN_BYTE_ARRAY, DataType::Float32) => {
                map(pool, bytes, to, |bits: u16| half::f16::from_bits(bits).to_f32())
            }
            (Type::FIXED_LEN_BYTE_ARRAY, DataType::Interval) => {
                map(pool, bytes, to, |[months, days, millis]: [u32; 3]| Interval {
                    months: months as i32,
                    days: days as i32,
                    micros: i64::from(millis) * 1000,
                })
            }
            (Type::FIXED_LEN_BYTE_ARRAY, DataType::Text) => uuids(pool, bytes),
            (Type::FIXED_LEN_BYTE_ARRAY, _) => {
                let views = Buffer::collect(
                    pool,
                    (0..count).map(|index| {
                        View::within(&self.bytes, start + index * leaf.width, leaf.width)
                    }),
                )?;
                from_bytes(
                    pool,
                    Array::from_parts(
                        DataType::Binary,
                        views.freeze(),
                        None,
                        self.bytes.clone(),
                        leaf.width,
                    ),
                    to,
                )
            }
            _ if leaf.width == to.width() => {
                let is_aligned = bytes.as_ptr().addr() % leaf.width == 0;
                let values = if is_aligned {
                    self.bytes.slice(start..self.position)
                } else {
                    Buffer::copied(pool, bytes)?.freeze()
                };
                Ok(Array::from_parts(to, values, None, Bytes::default(), 0))
            }
            (Type::INT32, DataType::Time) => {
                map(pool, bytes, to, |millis: i32| i64::from(millis) * 1000)
            }
            (Type::INT32, _) => {
                with_integer!(to, T => map(pool, bytes, to, |value: i32| -> T { value as _ }), _ => Err(corrupt("a type is impossible")))
            }
            _ => map(pool, bytes, to, |value: i64| i128::from(value)),
        }
    }

    /// Views into the page itself.
    fn byte_arrays(&mut self, pool: &Pool, count: usize, is_text: bool) -> Result<Array> {
        let (bytes, start): (&[u8], _) = (&self.bytes, self.position);
        if count > (bytes.len() - start) / 4 {
            return Err(cut_short());
        }
        let (mut views, mut at, mut longest) = (Buffer::<View>::scratch(pool, count)?, start, 0);
        for view in views.iter_mut() {
            let length =
                u32::from_le_bytes(*bytes[at..].first_chunk().ok_or_else(cut_short)?) as usize;
            if length > bytes.len() - at - 4 {
                return Err(cut_short());
            }
            (*view, longest, at) =
                (View::within(bytes, at + 4, length), longest.max(length), at + 4 + length);
        }
        self.position = at;
        // Short lengths are ASCII, so then the values are valid just if the whole stretch is.
        let is_utf8 = |bytes| simdutf8::basic::from_utf8(bytes).is_ok();
        if is_text
            && !if longest < 0x80 {
                is_utf8(&bytes[start..at])
            } else {
                views.iter().all(|view| is_utf8(view.bytes(bytes)))
            }
        {
            return Err(corrupt("text is not UTF-8"));
        }
        if longest > pool.max_row_bytes() {
            return Err(Error::needs_budget(
                format_args!("a value of {longest} bytes"),
                longest * 16,
            ));
        }
        Ok(Array::from_parts(DataType::Binary, views.freeze(), None, self.bytes.clone(), longest))
    }
}

fn map<A: Pod, R: Pod>(
    pool: &Pool,
    bytes: &[u8],
    to: DataType,
    convert: impl Fn(A) -> R,
) -> Result<Array> {
    Ok(Array::new(
        to,
        Buffer::collect(
            pool,
            bytes.chunks_exact(size_of::<A>()).map(|value| convert(pod_read_unaligned(value))),
        )?,
        None,
    ))
}

/// Decimals are big-endian two's complement, of any length.
fn from_bytes(pool: &Pool, array: Array, to: DataType) -> Result<Array> {
    let cells = array.cells();
    let digits = (0..array.len()).map(|row| {
        let bytes = cells.bytes_at(row);
        bytes.iter().fold(
            -i128::from(bytes.first().is_some_and(|&first| first >= 0x80)),
            |digits, &byte| digits << 8 | i128::from(byte),
        )
    });
    Ok(match to.width() {
        _ if to.is_view() => array.clone().with_type(to),
        8 => Array::new(to, Buffer::collect(pool, digits.map(|digits| digits as i64))?, None),
        _ => Array::new(to, Buffer::collect(pool, digits)?, None),
    })
}

fn uuids(pool: &Pool, bytes: &[u8]) -> Result<Array> {
    let mut out = Builder::new(pool, DataType::Text);
    for &uuid in bytes.as_chunks::<16>().0 {
        let hex = format!("{:032x}", u128::from_be_bytes(uuid));
        out.push_bytes(
            [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-").as_bytes(),
        )?;
    }
    Ok(out.finish())
}

/// Microseconds reach every year that people use as a sentinel, so they are tried first.
fn int96(pool: &Pool, bytes: &[u8], unit: TimeUnit) -> Result<Array> {
    let mut ticks = Buffer::with_capacity(pool, bytes.len() / 12)?;
    for value in bytes.chunks_exact(12) {
        let (nanos, day): (i64, i32) =
            (pod_read_unaligned(&value[..8]), pod_read_unaligned(&value[8..]));
        let nanos =
            i128::from(i64::from(day) - JULIAN_DAY_OF_1970) * i128::from(MICROS_PER_DAY) * 1000
                + i128::from(nanos);
        let divisor = i128::from(TimeUnit::Nanosecond.per_second() / unit.per_second());
        if nanos % divisor != 0 {
            return Err(Error::data("an INT96 timestamp has nanoseconds")
                .with_help("run the query again in this session")
                .with_lesson(NanosecondsFound));
        }
        ticks.push(
            i64::try_from(nanos / divisor)
                .map_err(|_| Error::data("an INT96 timestamp is out of range"))?,
        )?;
    }
    Ok(Array::new(DataType::Timestamp { unit, zoned: false }, ticks, None))
}
