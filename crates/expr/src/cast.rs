//! Conversions between types.

use cupful_column::calendar::SECONDS_PER_DAY;
use cupful_column::parse::{self, Moment};
use cupful_column::{
    Array, DataType, Error, Physical, Pool, Result, Vector, format, with_integer, with_number,
};

use crate::kernel::Call;
use crate::number::{Number, divide_rounding, flagged};

pub fn can_cast(from: DataType, to: DataType) -> bool {
    use DataType::*;
    let is_number = |data_type: DataType| data_type.is_numeric() || data_type == Boolean;
    match (from, to) {
        (Null, _) => true,
        (_, Null) => false,
        (Text, _)
        | (_, Text)
        | (Date, Timestamp { .. })
        | (Timestamp { .. }, Date | Time | Timestamp { .. }) => true,
        _ => from == to || (is_number(from) && is_number(to)),
    }
}

/// Converts an array, with an error for any value that does not convert.
pub fn cast(pool: &Pool, input: &Array, to: DataType) -> Result<Array> {
    let (args, failure) = (&[input.clone().into()], &|args: &[Vector], row| failure(args, row, to));
    run(&Call {
        pool,
        caches: &Default::default(),
        args,
        rows: input.len(),
        result: to,
        max_bytes: usize::MAX,
        lenient: false,
        failure,
    })
}

pub(crate) fn failure(args: &[Vector], row: usize, to: DataType) -> Error {
    let value: String = args[0].value(row).to_string().chars().take(100).collect();
    Error::data(format!("the {} \"{value}\" cannot be converted to {to}", args[0].data_type()))
        .with_help("TRY_CAST gives NULL for such values")
}

pub(crate) fn run(call: &Call<'_>) -> Result<Array> {
    use DataType::*;
    let (from, to) = (call.args[0].data_type(), call.result);
    match (from, to) {
        _ if from == to => call.flat(0),
        (Null, _) => Array::nulls(call.pool, to, call.rows),
        (_, Text) => {
            let (format, mut text) = (format::formatter(from), Vec::new());
            call.by_row(true, |row, out| {
                let (cells, index) = row.cell(0);
                text.clear();
                format(cells, index, &mut text);
                out.push_bytes(&text)
            })
        }
        (Text, _) => from_text(call),
        (Date, Timestamp { unit, .. }) => call.try_map(|days: i32| {
            i64::from(days).overflowing_mul(unit.per_second() * SECONDS_PER_DAY)
        }),
        (Timestamp { unit, .. }, _) => from_timestamp(call, unit),
        (_, Boolean) => {
            with_number!(from, T => call.map(|value: T| u8::from(value != T::default())), _ => Err(unknown(call)))
        }
        (_, Float64) if from.scale() == 0 => {
            with_number!(from, T => call.map(T::to_f64), _ => Err(unknown(call)))
        }
        (_, Float64) => {
            let divisor = 10f64.powi(from.scale().into());
            with_integer!(from, T => call.map(|digits: T| digits.to_f64() / divisor), _ => Err(unknown(call)))
        }
        (Float64, Float32) => call
            .try_map(|value: f64| (value as f32, value.is_finite() & (value as f32).is_infinite())),
        (Float32, _) | (_, Float32) => via(call, Float64),
        (Float64, _) => from_double(call),
        _ => between_exact(call),
    }
}

fn unknown(call: &Call<'_>) -> Error {
    Error::internal(format_args!("no cast from {} to {}", call.args[0].data_type(), call.result))
}

/// Converts in two steps, so that each pair of types does not need its own loop.
fn via(call: &Call<'_>, middle: DataType) -> Result<Array> {
    let failure = &|_: &[Vector], row| (call.failure)(call.args, row);
    run(&Call { args: &[run(&Call { result: middle, ..*call })?.into()], failure, ..*call })
}

/// The least and greatest stored value of an integer or decimal type.
pub(crate) fn stored_range(data_type: DataType) -> (i128, i128) {
    match data_type {
        DataType::Decimal { precision, .. } => {
            (1 - 10i128.pow(precision.into()), 10i128.pow(precision.into()) - 1)
        }
        _ => with_integer!(data_type, T => (T::MIN.to_i128(), T::MAX.to_i128()), _ => (0, 0)),
    }
}

fn from_double(call: &Call<'_>) -> Result<Array> {
    let (to, (least, most)) = (call.result, stored_range(call.result));
    // Rounding `most` to a float may move it up, but never past the next integer.
    let (least, beyond) = (least as f64, most as f64 + 1.0);
    let factor = 10f64.powi(to.scale().into());
    match to.physical() {
        _ if to.is_decimal() => with_integer!(to, T => call.try_map(|value: f64| {
            let scaled = (value * factor).round();
            (scaled as T, scaled.is_nan() | (scaled.abs() >= beyond))
        }), _ => Err(unknown(call))),
        _ => with_integer!(to, T => call.try_map(|value: f64| {
            let rounded = value.round_ties_even();
            (rounded as T, !((rounded >= least) & (rounded < beyond)))
        }), _ => Err(unknown(call))),
    }
}

/// Between integers, decimals and booleans.
fn between_exact(call: &Call<'_>) -> Result<Array> {
    let (from, to) = (call.args[0].data_type(), call.result);
    let (least, most) = stored_range(to);
    let factor = 10i128.pow(to.scale().abs_diff(from.scale()).into());
    let is_wide =
        |data_type: DataType| matches!(data_type.physical(), Physical::I128 | Physical::U64);
    if factor == 1 && from.physical() == to.physical() && stored_range(from).1 <= most {
        return Ok(call.flat(0)?.with_type(to));
    }
    match from.physical() {
        Physical::I64 if !is_wide(to) && to.scale() >= from.scale() => {
            let (least, most, factor) =
                ((least / factor) as i64, (most / factor) as i64, factor as i64);
            with_integer!(to, T => call.try_map(|value: i64| {
                (T::from_i128(value.wrapping_mul(factor).into()), (value < least) | (value > most))
            }), _ => Err(unknown(call)))
        }
        Physical::I128 => with_integer!(to, T => call.try_map(|value: i128| {
            let (scaled, overflow) = match to.scale() >= from.scale() {
                true => value.overflowing_mul(factor),
                false => (divide_rounding(value, factor), false),
            };
            (T::from_i128(scaled), overflow | (scaled < least) | (scaled > most))
        }), _ => Err(unknown(call))),
        _ if to == DataType::Int64 && from.is_integer() && !is_wide(from)
            || to == DataType::Int64 && from == DataType::Boolean =>
        {
            with_integer!(from, T => call.map(|value: T| value.to_i128() as i64), _ => Err(unknown(call)))
        }
        _ if factor == 1 && to.physical() == Physical::I128 && stored_range(from).1 <= most => {
            with_integer!(from, T => call.map(T::to_i128), _ => Err(unknown(call)))
        }
        Physical::I64 | Physical::U64 => {
            via(call, DataType::Decimal { precision: 38, scale: from.scale() })
        }
        _ => via(call, DataType::Int64),
    }
}

fn from_timestamp(call: &Call<'_>, from: cupful_column::TimeUnit) -> Result<Array> {
    use cupful_column::TimeUnit::*;
    const MICROS_PER_DAY: i64 = cupful_column::calendar::MICROS_PER_DAY;
    match (from, call.result) {
        (_, DataType::Timestamp { unit, .. }) if unit == from => {
            Ok(call.flat(0)?.with_type(call.result))
        }
        (_, DataType::Timestamp { unit, .. }) if unit > from => {
            call.try_map(|ticks: i64| ticks.overflowing_mul(unit.per_second() / from.per_second()))
        }
        (_, DataType::Timestamp { unit, .. }) => {
            call.map(|ticks: i64| ticks.div_euclid(from.per_second() / unit.per_second()))
        }
        (Microsecond, DataType::Date) => {
            call.map(|micros: i64| micros.div_euclid(MICROS_PER_DAY) as i32)
        }
        (Microsecond, _) => call.map(|micros: i64| micros.rem_euclid(MICROS_PER_DAY)),
        (Millisecond | Nanosecond, _) => via(call, DataType::TIMESTAMP),
    }
}

fn from_text(call: &Call<'_>) -> Result<Array> {
    fn parsed<T: bytemuck::Pod>(
        call: &Call<'_>,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Array> {
        call.by_row(true, |row, out| row.push_or_fail(out, parse(row.bytes(0).trim_ascii())))
    }
    let to = call.result;
    match to {
        DataType::Boolean => parsed(call, |text| parse::boolean(text).map(u8::from)),
        DataType::Float32 => parsed(call, parse::float::<f32>),
        DataType::Float64 => parsed(call, parse::float::<f64>),
        DataType::Date => parsed(call, |text| i32::try_from(parse::moment(text)?.days).ok()),
        DataType::Time => parsed(call, |text| {
            parse::time(text).or_else(|| Some(parse::moment(text)?.nanos_of_day? / 1000))
        }),
        DataType::Interval => parsed(call, parse::interval),
        DataType::Timestamp { unit, zoned } => parsed(call, |text| {
            let moment = parse::moment(text)?;
            Moment { offset_seconds: moment.offset_seconds.filter(|_| zoned), ..moment }.ticks(unit)
        }),
        DataType::Binary => call.by_row(true, |row, out| match unescape_bytes(row.bytes(0)) {
            Some(bytes) => out.push_bytes(&bytes),
            None => row.fail(out),
        }),
        _ => {
            let (least, most) = stored_range(to);
            let digits = |text: &[u8]| {
                parse::decimal(text, to.scale()).filter(|digits| (least..=most).contains(digits))
            };
            with_integer!(to, T => parsed(call, |text| digits(text).map(T::from_i128)), _ => Err(unknown(call)))
        }
    }
}

/// Reads `\xAB` as one byte.
fn unescape_bytes(text: &[u8]) -> Option<Vec<u8>> {
    let mut parts = text.split(|&byte| byte == b'\\');
    let mut bytes = parts.next()?.to_vec();
    for part in parts {
        let [b'x', high, low, rest @ ..] = part else { return None };
        bytes.push((char::from(*high).to_digit(16)? * 16 + char::from(*low).to_digit(16)?) as u8);
        bytes.extend_from_slice(rest);
    }
    Some(bytes)
}

/// `checked` as the pair that kernels return, for results that must fit a narrower type.
pub(crate) fn narrowed<T: TryFrom<i64> + bytemuck::Zeroable>(checked: Option<i64>) -> (T, bool) {
    flagged(checked.and_then(|value| value.try_into().ok()))
}
