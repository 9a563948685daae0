//! Arrow arrays as our vectors, copied into the pool. A value that we could not hold is an error.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float16Type, IntervalDayTimeType, IntervalMonthDayNanoType};
use arrow_array::{RecordBatch, downcast_dictionary_array};
use arrow_buffer::ArrowNativeType;
use arrow_schema::{DataType as Arrow, IntervalUnit, Schema, TimeUnit as ArrowUnit};
use bytemuck::Pod;
use cupful_column::{
    Array, Batch, Bitmap, Buffer, Builder, DataType, Error, Field, Interval, NO_ROW, Namer, Pool,
    Result, TimeUnit,
};

fn to_type(arrow: &Arrow) -> Option<DataType> {
    Some(match *arrow {
        Arrow::Null => DataType::Null,
        Arrow::Boolean => DataType::Boolean,
        Arrow::Int8 => DataType::Int8,
        Arrow::Int16 => DataType::Int16,
        Arrow::Int32 => DataType::Int32,
        Arrow::Int64 => DataType::Int64,
        Arrow::UInt8 => DataType::UInt8,
        Arrow::UInt16 => DataType::UInt16,
        Arrow::UInt32 => DataType::UInt32,
        Arrow::UInt64 => DataType::UInt64,
        Arrow::Float16 | Arrow::Float32 => DataType::Float32,
        Arrow::Float64 => DataType::Float64,
        Arrow::Decimal32(precision @ 1..=9, scale @ 0..)
        | Arrow::Decimal64(precision @ 1..=18, scale @ 0..)
        | Arrow::Decimal128(precision @ 1..=38, scale @ 0..)
            if scale as u8 <= precision =>
        {
            DataType::Decimal { precision, scale: scale as u8 }
        }
        Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => DataType::Text,
        Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => {
            DataType::Binary
        }
        Arrow::Date32 | Arrow::Date64 => DataType::Date,
        Arrow::Time32(_) | Arrow::Time64(_) => DataType::Time,
        Arrow::Duration(_) | Arrow::Interval(_) => DataType::Interval,
        Arrow::Timestamp(unit, ref zone) => {
            let unit = match unit {
                ArrowUnit::Nanosecond => TimeUnit::Nanosecond,
                ArrowUnit::Microsecond => TimeUnit::Microsecond,
                _ => TimeUnit::Millisecond,
            };
            DataType::Timestamp { unit, zoned: zone.as_ref().is_some_and(|zone| !zone.is_empty()) }
        }
        Arrow::Dictionary(_, ref values) => to_type(values)?,
        _ => return None,
    })
}

/// A column of a type that we lack is listed as binary, and refused if a query reads it.
pub fn to_fields(schema: &Schema) -> Vec<Field> {
    let mut namer = Namer::default();
    schema
        .fields()
        .iter()
        .map(|field| {
            Field::new(
                namer.distinct(field.name()),
                to_type(field.data_type()).unwrap_or(DataType::Binary),
            )
        })
        .collect()
}

/// As many rows from `start` as make one of our batches, and at least one.
pub fn from_record_batch(
    pool: &Pool,
    batch: &RecordBatch,
    start: usize,
    max_rows: usize,
) -> Result<Batch> {
    let mut rows = max_rows
        .min(batch.num_rows() - start)
        .min((2 << 20) / 16 / batch.num_columns().max(1))
        .max(1);
    loop {
        let mut room = if rows == 1 { pool.max_row_bytes() } else { 1 << 20 };
        let convert = |(column, field): (&arrow_array::ArrayRef, &arrow_schema::FieldRef)| {
            from_array(pool, &column.slice(start, rows), &mut room)
                .map_err(|error| error.at(format_args!("column \"{}\"", field.name())))
                .transpose()
        };
        match batch
            .columns()
            .iter()
            .zip(batch.schema_ref().fields())
            .map(convert)
            .collect::<Option<Result<Vec<_>>>>()
        {
            Some(arrays) => return Ok(Batch::from_arrays(arrays?, rows)),
            None if rows == 1 => {
                return Err(Error::needs_budget("a row of Arrow data", 2 * pool.budget_bytes()));
            }
            None => rows = rows.div_ceil(4),
        }
    }
}

/// `None` if its text takes more than `room`.
fn from_array(
    pool: &Pool,
    array: &dyn arrow_array::Array,
    room: &mut usize,
) -> Result<Option<Array>> {
    let data_type = to_type(array.data_type()).ok_or_else(|| {
        Error::unsupported(format_args!("the Arrow type {}", array.data_type()))
            .with_help("select the other columns")
    })?;
    let (mut places, mut values) = (None, array);
    downcast_dictionary_array! {
        array => {
            places = Some(Buffer::collect(pool, array.keys().iter().map(|key| key.map_or(NO_ROW, |key| key.as_usize() as u32)))?);
            values = array.values();
        }
        _ => {}
    }
    let place = |row: usize| {
        places.as_ref().map_or(Some(row), |places| {
            Some(places[row]).filter(|&place| place != NO_ROW).map(|place| place as usize)
        })
    };
    let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
    let valid_place =
        |row| place(row).filter(|_| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
    if data_type.is_view() {
        let mut builder = Builder::new(pool, data_type);
        builder.reserve(array.len())?;
        macro_rules! copy {
            ($values:expr) => {{
                let values = $values;
                for row in 0..array.len() {
                    let Some(bytes) =
                        valid_place(row).map(|place| AsRef::<[u8]>::as_ref(values.value(place)))
                    else {
                        builder.push_null()?;
                        continue;
                    };
                    let Some(left) = room.checked_sub(bytes.len()) else { return Ok(None) };
                    *room = left;
                    builder.push_bytes(bytes)?;
                }
            }};
        }
        match values.data_type() {
            Arrow::Utf8 => copy!(values.as_string::<i32>()),
            Arrow::LargeUtf8 => copy!(values.as_string::<i64>()),
            Arrow::Utf8View => copy!(values.as_string_view()),
            Arrow::Binary => copy!(values.as_binary::<i32>()),
            Arrow::LargeBinary => copy!(values.as_binary::<i64>()),
            Arrow::BinaryView => copy!(values.as_binary_view()),
            Arrow::FixedSizeBinary(_) => copy!(values.as_fixed_size_binary()),
            other => return Err(Error::unsupported(format_args!("a dictionary of {other}"))),
        }
        return Ok(Some(builder.finish()));
    }
    let fixed = Fixed {
        pool,
        data_type,
        rows: array.len(),
        place: &valid_place,
        is_direct: places.is_none() && nulls.is_none(),
    };
    let validity = nulls
        .as_ref()
        .map(|nulls| {
            Buffer::collect(
                pool,
                nulls
                    .inner()
                    .bit_chunks()
                    .iter_padded()
                    .take(array.len().div_ceil(64))
                    .collect::<Vec<_>>()
                    .into_iter(),
            )
        })
        .transpose()?;
    Ok(Some(fixed.convert(values)?.with_validity(validity.map(Bitmap::from_words))))
}

/// A conversion of values that have a fixed width.
struct Fixed<'a> {
    pool: &'a Pool,
    data_type: DataType,
    rows: usize,
    /// Where a row's value is, unless it is null.
    place: &'a dyn Fn(usize) -> Option<usize>,
    is_direct: bool,
}

impl Fixed<'_> {
    fn map<T: Pod>(&self, value: impl Fn(usize) -> Option<T>) -> Result<Array> {
        let (mut values, mut fits) = (Buffer::scratch(self.pool, self.rows)?, true);
        for (row, slot) in values.iter_mut().enumerate() {
            let converted = if self.is_direct {
                value(row)
            } else {
                (self.place)(row).map_or(Some(T::zeroed()), &value)
            };
            fits &= converted.is_some();
            *slot = converted.unwrap_or(T::zeroed());
        }
        let misfit = || {
            Error::data(format!(
                "a value is out of the range of {}, or finer than it",
                self.data_type
            ))
        };
        fits.then(|| Array::new(self.data_type, values, None)).ok_or_else(misfit)
    }

    fn convert(&self, array: &dyn arrow_array::Array) -> Result<Array> {
        let data = array.to_data();
        macro_rules! each {
            ($type:ty, $convert:expr) => {{
                let values = data.buffer::<$type>(0);
                self.map(|place| $convert(values[place]))
            }};
        }
        let micros = |ticks: i64, unit| match unit {
            ArrowUnit::Second => ticks.checked_mul(1_000_000),
            ArrowUnit::Millisecond => ticks.checked_mul(1000),
            ArrowUnit::Microsecond => Some(ticks),
            ArrowUnit::Nanosecond => (ticks % 1000 == 0).then_some(ticks / 1000),
        };
        let time = |ticks, unit| {
            micros(ticks, unit).filter(|micros| (0..=86_400_000_000).contains(micros))
        };
        let interval =
            |months, days, micros: Option<i64>| Some(Interval { months, days, micros: micros? });
        match *array.data_type() {
            Arrow::Null => Array::nulls(self.pool, self.data_type, self.rows),
            Arrow::Boolean => {
                let flags = array.as_boolean();
                self.map(|place| Some(u8::from(flags.value(place))))
            }
            Arrow::Float16 => {
                self.map(|place| Some(array.as_primitive::<Float16Type>().value(place).to_f32()))
            }
            Arrow::Decimal32(..) => each!(i32, |digits| Some(i64::from(digits))),
            Arrow::Decimal128(..=DataType::MAX_NARROW_PRECISION, _) => {
                each!(i128, |digits| i64::try_from(digits).ok())
            }
            Arrow::Date64 => {
                each!(i64, |millis: i64| i32::try_from(millis.div_euclid(86_400_000)).ok())
            }
            Arrow::Time32(unit) => each!(i32, |ticks| time(i64::from(ticks), unit)),
            Arrow::Time64(unit) => each!(i64, |ticks| time(ticks, unit)),
            Arrow::Timestamp(ArrowUnit::Second, _) => {
                each!(i64, |seconds: i64| seconds.checked_mul(1000))
            }
            Arrow::Duration(unit) => each!(i64, |ticks| interval(0, 0, micros(ticks, unit))),
            Arrow::Interval(IntervalUnit::YearMonth) => {
                each!(i32, |months| interval(months, 0, Some(0)))
            }
            Arrow::Interval(IntervalUnit::DayTime) => self.map(|place| {
                let span = array.as_primitive::<IntervalDayTimeType>().value(place);
                interval(0, span.days, micros(span.milliseconds.into(), ArrowUnit::Millisecond))
            }),
            Arrow::Interval(IntervalUnit::MonthDayNano) => self.map(|place| {
                let span = array.as_primitive::<IntervalMonthDayNanoType>().value(place);
                interval(span.months, span.days, micros(span.nanoseconds, ArrowUnit::Nanosecond))
            }),
            Arrow::Dictionary(..) => Err(Error::unsupported("a dictionary of dictionaries")),
            _ => match self.data_type.width() {
                1 => each!(u8, Some),
                2 => each!(u16, Some),
                4 => each!(u32, Some),
                8 => each!(u64, Some),
                _ => each!(i128, Some),
            },
        }
    }
}
