//! Turns one column of a block into a vector. An empty field is null, and so is `""` unless it is text.

use bytemuck::Pod;
use cupful_column::{
    Array, Bitmap, Buffer, Builder, DataType, Error, Pool, TimeUnit, View, parse, with_integer,
};

use crate::block::{Block, unescaped, unquoted};
use crate::numbers;

pub(crate) enum Failure {
    /// The field in this row of the block is not of the type.
    Misfit(usize),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

pub(crate) struct Column<'a> {
    pub pool: &'a Pool,
    pub block: &'a Block,
    pub quote: u8,
    pub index: usize,
    pub rows: Option<&'a [u32]>,
    pub data_type: DataType,
    /// A type that the user gave takes any spelling of a value, even if that loses something.
    pub is_declared: bool,
}

impl Column<'_> {
    fn len(&self) -> usize {
        self.rows.map_or(self.block.rows(), <[u32]>::len)
    }

    fn misfit(&self, index: usize) -> Failure {
        Failure::Misfit(self.rows.map_or(index, |rows| rows[index] as usize))
    }

    /// `is_utf8` says whether the whole block is valid, which spares checking each field.
    pub fn convert(&self, is_utf8: impl FnOnce() -> bool) -> Result<Array, Failure> {
        let (data_type, declared, none) = (self.data_type, self.is_declared, |_: &[u8], _| None);
        match data_type {
            DataType::Text => self.text(is_utf8()),
            DataType::Binary => self.text(true),
            DataType::Int64 if !declared => self.parse(numbers::short_integer, numbers::integer),
            DataType::Float64 if !declared => self.parse(numbers::short_float, numbers::float),
            DataType::Float64 => self.parse(numbers::short_float, parse::float),
            DataType::Float32 => self.parse(|_, _| None, parse::float::<f32>),
            DataType::Boolean | DataType::Null => self.parse(none, |text| {
                parse::boolean(text).filter(|_| declared || text.len() > 3).map(u8::from)
            }),
            DataType::Date => self.parse(
                |_, _| None,
                |text| {
                    parse::moment(text)
                        .filter(|moment| moment.nanos_of_day.is_none())
                        .map(|moment| moment.days as i32)
                },
            ),
            DataType::Time => self.parse(|_, _| None, parse::time),
            DataType::Interval => self.parse(|_, _| None, parse::interval),
            DataType::Timestamp { unit, zoned } => self.parse(
                |_, _| None,
                #[inline(always)]
                |text| {
                    let moment = parse::moment(text)?;
                    let is_exact = unit == TimeUnit::Nanosecond
                        || moment.nanos_of_day.is_none_or(|nanos| nanos % 1000 == 0);
                    moment.ticks(unit).filter(|_| {
                        declared || (is_exact && (zoned || moment.offset_seconds.is_none()))
                    })
                },
            ),
            _ => {
                let beyond = if let DataType::Decimal { precision, .. } = data_type {
                    10u128.pow(precision.into())
                } else {
                    u128::MAX
                };
                let is_exact = |text: &[u8]| {
                    data_type.is_decimal()
                        || text
                            .iter()
                            .skip_while(|&&byte| byte != b'.')
                            .skip(1)
                            .all(|&byte| byte == b'0')
                };
                let digits = |text: &[u8]| {
                    parse::decimal(text, data_type.scale())
                        .filter(|digits| digits.unsigned_abs() < beyond && is_exact(text))
                };
                with_integer!(data_type, T => self.parse(|_, _| None, |text| narrow::<T>(digits(text)?)), _ => Err(self.misfit(0)))
            }
        }
    }

    /// `quick` is tried first, on the bytes from the field's start on, and its length.
    #[inline(never)]
    fn parse<T: Pod>(
        &self,
        quick: impl Fn(&[u8], usize) -> Option<T>,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Array, Failure> {
        let bytes: &[u8] = &self.block.bytes;
        let (mut buffer, mut nulls) = (Buffer::scratch(self.pool, self.len())?, Nulls::new(self)?);
        let values = &mut buffer[..];
        self.block.try_for_each(
            self.index,
            self.rows,
            #[inline(always)]
            |index, range| {
                values[index] = match quick(&bytes[range.start..], range.len()) {
                    Some(value) => value,
                    None => match unquoted(&bytes[range], self.quote).trim_ascii() {
                        [] => {
                            nulls.set(index);
                            T::zeroed()
                        }
                        text => parse(text).ok_or_else(|| self.misfit(index))?,
                    },
                };
                Ok::<_, Failure>(())
            },
        )?;
        Ok(Array::new(self.data_type, buffer, nulls.finish()))
    }

    /// Views point into the block, unless some field has a doubled quote to undo.
    fn text(&self, is_checked: bool) -> Result<Array, Failure> {
        let bytes: &[u8] = &self.block.bytes;
        if !is_checked {
            self.block.try_for_each(self.index, self.rows, |index, range| {
                std::str::from_utf8(&bytes[range]).map(drop).map_err(|_| self.misfit(index))
            })?;
        }
        let (mut buffer, mut nulls, mut longest) =
            (Buffer::scratch(self.pool, self.len())?, Nulls::new(self)?, 0);
        let views = &mut buffer[..];
        let shared = self.block.try_for_each(
            self.index,
            self.rows,
            #[inline(always)]
            |index, mut range| {
                if range.is_empty() {
                    nulls.set(index);
                } else if bytes[range.start] == self.quote {
                    range = range.start + 1..range.end - 1;
                    memchr::memchr(self.quote, &bytes[range.clone()]).map_or(Ok(()), Err)?;
                }
                longest = longest.max(range.len());
                views[index] = View::within(bytes, range.start, range.len());
                Ok::<_, usize>(())
            },
        );
        if shared.is_ok() {
            return Ok(Array::from_parts(
                self.data_type,
                buffer.freeze(),
                nulls.finish(),
                self.block.bytes.clone(),
                longest,
            ));
        }
        let mut copied = Builder::new(self.pool, self.data_type);
        copied.reserve(self.len(), 0)?;
        self.block.try_for_each(self.index, self.rows, |_, range| match &bytes[range] {
            [] => copied.push_null(),
            field
                if field[0] != self.quote || !unquoted(field, self.quote).contains(&self.quote) =>
            {
                copied.push_bytes(unquoted(field, self.quote))
            }
            field => copied.push_with(unescaped(field, self.quote).count(), |out| {
                out.iter_mut()
                    .zip(unescaped(field, self.quote))
                    .for_each(|(slot, byte)| *slot = byte);
            }),
        })?;
        Ok(copied.finish())
    }
}

fn narrow<T: TryFrom<i128>>(wide: i128) -> Option<T> {
    wide.try_into().ok()
}

struct Nulls {
    words: Buffer<u64>,
    any: bool,
}

impl Nulls {
    fn new(column: &Column<'_>) -> Result<Self, Error> {
        Ok(Self {
            words: Buffer::filled(column.pool, column.len().div_ceil(64), u64::MAX)?,
            any: false,
        })
    }

    #[inline(always)]
    fn set(&mut self, index: usize) {
        self.words[index / 64] &= !(1 << (index % 64));
        self.any = true;
    }

    fn finish(self) -> Option<Bitmap> {
        self.any.then(|| Bitmap::from_words(self.words))
    }
}
