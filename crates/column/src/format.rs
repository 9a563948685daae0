//! Values as text, spelled as DuckDB spells them, for casts and file writers alike.

use std::io::Write;

use crate::calendar::{Civil, MICROS_PER_SECOND, SECONDS_PER_DAY};
use crate::{Cells, DataType, Interval, TimeUnit, append_text, with_integer};

/// Appends the text of a row that is not null. Chosen once per column, called once per row.
pub type Formatter = fn(&Cells<'_>, usize, &mut Vec<u8>);

pub fn formatter(data_type: DataType) -> Formatter {
    match data_type {
        DataType::Boolean => |cells, row, out| {
            append_text(out, if cells.typed::<u8>()[row] == 1 { b"true" } else { b"false" });
        },
        DataType::Float32 => |cells, row, out| float(cells.typed::<f32>()[row], out),
        DataType::Float64 => |cells, row, out| float(cells.typed::<f64>()[row], out),
        DataType::Decimal { .. } if data_type.width() == 8 => {
            |cells, row, out| decimal(cells.typed::<i64>()[row], cells.data_type.scale(), out)
        }
        DataType::Decimal { .. } => {
            |cells, row, out| decimal(cells.typed::<i128>()[row], cells.data_type.scale(), out)
        }
        DataType::Date => |cells, row, out| date(cells.typed::<i32>()[row].into(), out),
        DataType::Time => {
            |cells, row, out| clock(cells.typed::<u64>()[row], MICROS_PER_SECOND as u64, out)
        }
        DataType::Interval => |cells, row, out| interval(cells.typed()[row], out),
        DataType::Timestamp { .. } => |cells, row, out| {
            if let DataType::Timestamp { unit, zoned } = cells.data_type {
                timestamp(cells.typed()[row], unit, zoned, out);
            }
        },
        DataType::Binary => |cells, row, out| binary(cells.bytes_at(row), out),
        _ => with_integer!(data_type,
            T => |cells, row, out| integer(cells.typed::<T>()[row], out),
            _ => |cells, row, out| out.extend_from_slice(cells.bytes_at(row))),
    }
}

pub fn to_string(cells: Cells<'_>, row: usize) -> String {
    let mut out = Vec::new();
    formatter(cells.data_type)(&cells, row, &mut out);
    String::from_utf8_lossy(&out).into_owned()
}

fn integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    append_text(out, itoa::Buffer::new().format(value).as_bytes());
}

fn float<T: zmij::Float + Into<f64> + Copy>(value: T, out: &mut Vec<u8>) {
    let (mut buffer, wide) = (zmij::Buffer::new(), value.into());
    if wide == 0.0 || (1e-4..1e12).contains(&wide.abs()) {
        append_text(out, buffer.format_finite(value).as_bytes());
    } else if wide.is_nan() {
        out.extend_from_slice(b"nan");
    } else {
        respell_exponent(buffer.format(value), out)
    }
}

/// DuckDB writes an exponent, with a sign and two digits or more, just if it is outside `-4..16`.
fn respell_exponent(text: &str, out: &mut Vec<u8>) {
    let size = text.strip_prefix('-').inspect(|_| out.push(b'-')).unwrap_or(text);
    let exponent = match size.rsplit_once('e').and_then(|(d, e)| Some((d, e.parse().ok()?))) {
        Some((digits, exponent @ 0..16)) => {
            let start = out.len();
            out.extend(digits.bytes().filter(u8::is_ascii_digit));
            let point = start + exponent as usize + 1;
            out.resize(out.len().max(point + 1), b'0');
            return out.insert(point, b'.');
        }
        Some((digits, exponent)) => {
            append_text(out, digits.as_bytes());
            exponent
        }
        None if size.starts_with("0.0000") => {
            let (first, rest) = size.trim_start_matches(['0', '.']).as_bytes().split_at(1);
            out.extend(first.iter().copied().chain((!rest.is_empty()).then_some(b'.')));
            append_text(out, rest);
            (rest.len() + 2) as i32 - size.len() as i32
        }
        None => return append_text(out, size.as_bytes()),
    };
    out.extend_from_slice(if exponent < 0 { b"e-" } else { b"e+" });
    out.extend((exponent.abs() < 10).then_some(b'0'));
    integer(exponent.abs(), out)
}

fn decimal(digits: impl itoa::Integer, scale: u8, out: &mut Vec<u8>) {
    let (mut buffer, scale) = (itoa::Buffer::new(), usize::from(scale));
    let text = buffer.format(digits).as_bytes();
    let digits = text.strip_prefix(b"-").inspect(|_| out.push(b'-')).unwrap_or(text);
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    append_text(out, if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        append_text(out, fraction);
    }
}

/// The last two digits.
pub(crate) fn pair(value: u64) -> [u8; 2] {
    [b'0' + (value / 10 % 10) as u8, b'0' + (value % 10) as u8]
}

fn date(days: i64, out: &mut Vec<u8>) {
    let civil = Civil::from_days(days);
    let year = if civil.year > 0 { civil.year } else { 1 - civil.year } as u64;
    if year > 9999 {
        integer(year / 10_000, out);
    }
    let ([a, b], [c, d], [e, f], [g, h]) =
        (pair(year / 100), pair(year), pair(civil.month.into()), pair(civil.day.into()));
    out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
    if civil.year <= 0 {
        out.extend_from_slice(b" (BC)");
    }
}

fn clock(ticks: u64, per_second: u64, out: &mut Vec<u8>) {
    let (seconds, fraction) = (ticks / per_second, ticks % per_second);
    if seconds / 3600 > 99 {
        integer(seconds / 360_000, out);
    }
    let ([a, b], [c, d], [e, f]) =
        (pair(seconds / 3600), pair(seconds / 60 % 60), pair(seconds % 60));
    out.extend_from_slice(&[a, b, b':', c, d, b':', e, f]);
    if fraction > 0 {
        // The added 1 keeps the leading zeros, and then becomes the point.
        let point = out.len();
        integer(per_second + fraction, out);
        out[point] = b'.';
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

fn timestamp(ticks: i64, unit: TimeUnit, zoned: bool, out: &mut Vec<u8>) {
    let per_day = unit.per_second() * SECONDS_PER_DAY;
    date(ticks.div_euclid(per_day), out);
    out.push(b' ');
    clock(ticks.rem_euclid(per_day) as u64, unit.per_second() as u64, out);
    if zoned {
        out.extend_from_slice(b"+00");
    }
}

fn interval(value: Interval, out: &mut Vec<u8>) {
    let start = out.len();
    for (count, unit) in
        [(value.months / 12, "year"), (value.months % 12, "month"), (value.days, "day")]
    {
        if count != 0 {
            let _ =
                write!(out, "{count} {unit}{} ", if count.unsigned_abs() == 1 { "" } else { "s" });
        }
    }
    if value.micros == 0 && out.len() > start {
        out.pop();
    } else {
        out.extend((value.micros < 0).then_some(b'-'));
        clock(value.micros.unsigned_abs(), MICROS_PER_SECOND as u64, out);
    }
}

fn binary(bytes: &[u8], out: &mut Vec<u8>) {
    for &byte in bytes {
        if (b' '..=b'~').contains(&byte) && !b"\\'\"".contains(&byte) {
            out.push(byte);
        } else {
            let _ = write!(out, "\\x{byte:02X}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelled<T: zmij::Float + Into<f64> + Copy>(value: T) -> String {
        let mut out = Vec::new();
        float(value, &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn floats_of_every_size_have_an_exponent_where_duckdb_gives_one() {
        for (digits, exponent) in ["1", "-7", "1.25", "-9.5031"]
            .into_iter()
            .flat_map(|digits| (-307..308).map(move |exponent| (digits, exponent)))
        {
            let scientific = format!("{digits}e{exponent:+03}");
            let value: f64 = scientific.parse().unwrap();
            let expected = if (-4..16).contains(&exponent) {
                format!("{value:?}")
            } else {
                scientific.clone()
            };
            assert_eq!(spelled(value), expected);
            if (-37..38).contains(&exponent) {
                assert_eq!(spelled(scientific.parse::<f32>().unwrap()), expected);
            }
        }
        let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0];
        assert_eq!(special.map(spelled), ["nan", "inf", "-inf", "-0.0"]);
    }
}
