//! Turns one column of a block into a vector. An empty field is null, and so is `""` unless it is text.

use bytemuck::Pod;
use cupful_column::calendar::MICROS_PER_DAY;
use cupful_column::parse::Moment;
use cupful_column::pattern::DatePattern;
use cupful_column::{
    Array, Bitmap, Buffer, Builder, DataType, Error, Pool, View, parse, with_integer,
};

use crate::block::{Block, unescaped, unquoted};
use crate::readings::{Reading, Spelling};
use crate::{CsvOptions, dates, nulls, numbers};

/// What the options say of values.
pub(crate) struct Rules {
    nulls: Option<Vec<Vec<u8>>>,
    /// For dates, and for timestamps.
    patterns: [Option<DatePattern>; 2],
    quoted_is_text: bool,
}

impl Rules {
    pub fn new(options: &CsvOptions) -> Result<Self, Error> {
        let [date, timestamp] = [&options.date_format, &options.timestamp_format].map(|pattern| {
            pattern.as_ref().map(|pattern| DatePattern::new(pattern, true)).transpose()
        });
        let nulls = options
            .nulls
            .as_ref()
            .map(|words| words.iter().map(|word| word.clone().into_bytes()).collect());
        Ok(Self { nulls, patterns: [date?, timestamp?], quoted_is_text: options.quoted_is_text })
    }
}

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

#[derive(Clone, Copy)]
pub(crate) struct Column<'a> {
    pub pool: &'a Pool,
    pub block: &'a Block,
    pub quote: u8,
    pub index: usize,
    pub rows: Option<&'a [u32]>,
    pub reading: Reading,
    pub is_declared: bool,
    /// Whether the whole block is known to be UTF-8, which spares checking each field.
    pub is_checked: bool,
    pub rules: &'a Rules,
    /// Whether one of the usual words for null means that in this table's text.
    pub is_null_word: &'a dyn Fn(usize) -> Result<bool, Error>,
}

impl<'a> Column<'a> {
    /// All rows of a column, as text.
    pub fn new(
        pool: &'a Pool,
        block: &'a Block,
        quote: u8,
        index: usize,
        rules: &'a Rules,
    ) -> Self {
        let reading = Reading { data_type: DataType::Text, spelling: Spelling::Plain };
        Self {
            pool,
            block,
            quote,
            index,
            rows: None,
            reading,
            is_declared: false,
            is_checked: false,
            rules,
            is_null_word: &|_| Ok(false),
        }
    }

    #[inline(always)]
    fn moment(&self, text: &[u8]) -> Option<Moment> {
        let is_timestamp = self.reading.data_type.is_timestamp();
        match self.reading.spelling {
            Spelling::Pattern => {
                let patterns =
                    self.rules.patterns.iter().take(1 + usize::from(is_timestamp)).rev().flatten();
                patterns
                    .into_iter()
                    .find_map(|pattern| pattern.read_moment(std::str::from_utf8(text).ok()?))
            }
            Spelling::Plain => parse::moment(text).or_else(|| dates::with_month_name(text)),
            order => {
                dates::year_last(text, order == Spelling::DayFirst).or_else(|| parse::moment(text))
            }
        }
    }

    /// Like [`Self::parse`], for a number that may have marks of its own.
    #[inline(always)]
    fn number<T: Pod>(
        &self,
        quick: impl Fn(&[u8], usize) -> Option<T>,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Array, Failure> {
        match self.reading.spelling {
            Spelling::Marks { decimal, thousands } => self.parse(
                |_, _| None,
                &(|text: &[u8]| {
                    parse(numbers::without_marks(text, decimal, thousands, &mut [0; 64])?)
                }) as &dyn Fn(&[u8]) -> Option<T>,
            ),
            _ => self.parse(quick, parse),
        }
    }
    fn len(&self) -> usize {
        self.rows.map_or(self.block.rows(), <[u32]>::len)
    }

    fn misfit(&self, index: usize) -> Failure {
        Failure::Misfit(self.rows.map_or(index, |rows| rows[index] as usize))
    }

    #[expect(clippy::redundant_closure, reason = "a function passed by name is not inlined")]
    pub fn convert(&self) -> Result<Array, Failure> {
        let (data_type, declared, none) =
            (self.reading.data_type, self.is_declared, |_: &[u8], _| None);
        let is_plain = self.reading.spelling == Spelling::Plain;
        match data_type {
            DataType::Text | DataType::Binary => self
                .without_null_words(self.text(self.is_checked || data_type == DataType::Binary)?),
            DataType::Int64 if !declared => self.number(
                #[inline(always)]
                |bytes, len| numbers::short_integer(bytes, len),
                numbers::integer,
            ),
            DataType::Float64 => self.number(
                #[inline(always)]
                |bytes, len| numbers::short_float(bytes, len),
                |text| if declared { parse::float(text) } else { numbers::float(text) },
            ),
            DataType::Float32 => self.number(|_, _| None, parse::float::<f32>),
            DataType::Boolean | DataType::Null => self.parse(none, |text| {
                parse::boolean(text).filter(|_| declared || text.len() > 3).map(u8::from)
            }),
            DataType::Date => self.parse(
                #[inline(always)]
                |bytes, len| Some(parse::plain_date(&bytes[..len]).filter(|_| is_plain)? as i32),
                |text| {
                    self.moment(text)
                        .filter(|moment| moment.nanos_of_day.is_none())
                        .map(|moment| moment.days as i32)
                },
            ),
            DataType::Time => self.parse(|_, _| None, parse::time),
            DataType::Interval => self.parse(|_, _| None, parse::interval),
            DataType::Timestamp { unit, zoned } => self.parse(
                #[inline(always)]
                |bytes, len| {
                    let is_quick = is_plain && unit == cupful_column::TimeUnit::Microsecond;
                    let (days, nanos) = parse::plain_timestamp(is_quick.then(|| &bytes[..len])?)?;
                    (nanos % 1000 == 0).then_some(days * MICROS_PER_DAY + nanos / 1000)
                },
                #[inline(always)]
                |text| {
                    let moment = self.moment(text)?;

                    moment.ticks(unit).filter(|_| declared || moment.is_held_by(unit, zoned))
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
                with_integer!(data_type, T => self.number(|_, _| None, |text| narrow::<T>(digits(text)?)), _ => Err(self.misfit(0)))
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
        let (values, given) = (&mut buffer[..], self.rules.nulls.as_deref());
        // A word that the user gave may itself look like a value, as -999 does.
        let is_quick = given.is_none_or(|words| words.iter().all(|word| parse(word).is_none()));
        let is_null = |text: &[u8]| {
            given.map_or_else(
                || nulls::WORDS.contains(&text),
                |words| words.iter().any(|word| word == text),
            )
        };
        self.block.try_for_each(
            self.index,
            self.rows,
            #[inline(always)]
            |index, range| {
                values[index] = match quick(&bytes[range.start..], range.len()).filter(|_| is_quick)
                {
                    Some(value) => value,
                    None => {
                        let may_be_typed =
                            !(self.rules.quoted_is_text && bytes[range.start] == self.quote);
                        let text = unquoted(&bytes[range], self.quote).trim_ascii();
                        match (may_be_typed && !text.is_empty() && (is_quick || !is_null(text)))
                            .then(
                                #[inline(always)]
                                || parse(text),
                            )
                            .flatten()
                        {
                            Some(value) => value,
                            None if text.is_empty() || is_null(text) => {
                                nulls.set(index);
                                T::zeroed()
                            }
                            None => return Err(self.misfit(index)),
                        }
                    }
                };
                Ok::<_, Failure>(())
            },
        )?;
        Ok(Array::new(self.reading.data_type, buffer, nulls.finish()))
    }

    fn without_null_words(&self, array: Array) -> Result<Array, Failure> {
        let (cells, heads, views) = (array.cells(), nulls::heads(), array.values::<View>());
        let validity = if let Some(given) = &self.rules.nulls {
            // `""` is never null, and an empty field only if it is among the words.
            let is_null = |index: usize| {
                given.iter().any(|word| {
                    word == cells.bytes_at(index) && !(word.is_empty() && cells.validity.get(index))
                })
            };
            Bitmap::from_fn(self.pool, views.len(), |index| !is_null(index))?
        } else if cupful_column::simd::vectorized(
            #[inline(always)]
            || {
                views.iter().fold(false, |any, view| {
                    heads.iter().fold(any, |any, &head| any | (head == view.head))
                })
            },
        ) {
            let mut flags = Buffer::<u8>::zeroed(self.pool, views.len())?;
            self.block.try_for_each(self.index, self.rows, |index, range| {
                let word = heads
                    .iter()
                    .position(|&head| head == views[index].head)
                    .filter(|_| self.block.bytes[range.start] != self.quote);
                word.map_or(Ok(false), self.is_null_word)
                    .map(|is_null| flags[index] = is_null.into())
            })?;
            Bitmap::from_fn(self.pool, views.len(), |index| {
                cells.validity.get(index) && flags[index] == 0
            })?
        } else {
            return Ok(array);
        };
        Ok(array.with_validity(validity))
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
                self.reading.data_type,
                buffer.freeze(),
                nulls.finish(),
                self.block.bytes.clone(),
                longest,
            ));
        }
        let mut copied = Builder::new(self.pool, self.reading.data_type);
        copied.reserve(self.len())?;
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
