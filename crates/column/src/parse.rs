//! Values from text, for casts and file readers alike. `None` means that the text is not one.

use crate::calendar::{
    Civil, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, SECONDS_PER_DAY,
};
use crate::{Interval, TimeUnit};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

pub fn boolean(text: &[u8]) -> Option<bool> {
    let is_any =
        |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    let truth = is_any(["true", "t", "yes", "y", "1"]);
    (truth || is_any(["false", "f", "no", "n", "0"])).then_some(truth)
}

pub fn integer<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    std::str::from_utf8(text).ok()?.parse().ok()
}

#[inline]
pub fn float<T: fast_float2::FastFloat>(text: &[u8]) -> Option<T> {
    fast_float2::parse(text).ok()
}

/// The number times `10^scale`, rounded half away from zero.
pub fn decimal(text: &[u8], scale: u8) -> Option<i128> {
    let mut text = Scanner(text);
    let negative = text.sign();
    let whole = text.digits();
    let fraction = if text.eat(b'.') { text.digits() } else { &[] };
    let exponent: i32 =
        if text.eat(b'e') || text.eat(b'E') { integer(std::mem::take(&mut text.0))? } else { 0 };
    if !text.0.is_empty() || whole.len() + fraction.len() == 0 {
        return None;
    }
    if exponent == 0 && fraction.len() <= scale.into() && whole.len() + usize::from(scale) <= 18 {
        let append = |sum: i64, digit: &u8| sum * 10 + i64::from(digit - b'0');
        let digits = fraction.iter().fold(whole.iter().fold(0, append), append);
        let scaled = digits * 10i64.pow(u32::from(scale) - fraction.len() as u32);
        return Some(if negative { -scaled } else { scaled }.into());
    }
    let wanted = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let Ok(wanted) = usize::try_from(wanted) else { return Some(0) };
    let mut digits = whole.iter().chain(fraction).map(|digit| i128::from(digit - b'0'));
    let sign = if negative { -1 } else { 1 };
    let kept = digits
        .by_ref()
        .take(wanted)
        .try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add(sign * digit))?;
    let padding = wanted.saturating_sub(whole.len() + fraction.len());
    let scaled = if kept == 0 {
        0
    } else {
        kept.checked_mul(10i128.checked_pow(padding.try_into().ok()?)?)?
    };
    scaled.checked_add(sign * i128::from(digits.next().is_some_and(|digit| digit >= 5)))
}

/// A date, with a time of day and an offset from UTC if the text has them.
#[derive(Clone, Copy)]
pub struct Moment {
    pub days: i64,
    pub nanos_of_day: Option<i64>,
    pub offset_seconds: Option<i64>,
}

impl Moment {
    /// Whether a timestamp of this type, in microseconds or finer, loses nothing of it.
    #[inline]
    pub fn is_held_by(self, unit: TimeUnit, zoned: bool) -> bool {
        (zoned || self.offset_seconds.is_none())
            && (unit == TimeUnit::Nanosecond
                || self.nanos_of_day.is_none_or(|nanos| nanos % 1000 == 0))
    }
    /// Units since 1970, in UTC if there is an offset.
    #[inline]
    pub fn ticks(self, unit: TimeUnit) -> Option<i64> {
        let seconds = self.days * SECONDS_PER_DAY - self.offset_seconds.unwrap_or(0);
        let nanos = self.nanos_of_day.unwrap_or(0);
        let of_day = match unit {
            TimeUnit::Millisecond => nanos / 1_000_000,
            TimeUnit::Microsecond => nanos / 1_000,
            TimeUnit::Nanosecond => nanos,
        };
        seconds.checked_mul(unit.per_second())?.checked_add(of_day)
    }
}

/// `2024-01-31`, then optionally ` 12:30[:00[.5]]` and an offset. `/` may stand for `-`, `T` for the space.
#[inline]
pub fn moment(text: &[u8]) -> Option<Moment> {
    let plain = match plain_timestamp(text) {
        Some((days, nanos)) => Some((days, Some(nanos))),
        None => plain_date(text).map(|days| (days, None)),
    };
    let moment = |(days, nanos_of_day)| Moment { days, nanos_of_day, offset_seconds: None };
    plain.map(moment).or_else(|| any_moment(text))
}

/// Exactly `2024-01-31 12:30:00`, perhaps with a fraction, as days and nanoseconds of the day.
#[inline(always)]
pub fn plain_timestamp(text: &[u8]) -> Option<(i64, i64)> {
    let (date, rest) = text.split_at_checked(10)?;
    let ([b' ' | b'T', clock @ ..], fraction) = rest.split_first_chunk::<9>()? else { return None };
    let (hour, minute, second) = three_pairs(*clock, b':')?;
    let nanos = match fraction {
        [] => 0,
        [b'.', digits @ ..] => plain_fraction(digits, *text.last_chunk()?)?,
        _ => return None,
    };
    let seconds = i64::from(hour * 3600 + minute * 60 + second);
    ((hour < 24) & (minute < 60) & (second < 60))
        .then_some((plain_date(date)?, seconds * NANOS_PER_SECOND + nanos))
}

/// Exactly `2024-01-31`, as days.
#[inline(always)]
pub fn plain_date(text: &[u8]) -> Option<i64> {
    let [millennium, century, rest @ ..] = *<&[u8; 10]>::try_from(text).ok()?;
    let (year, month, day) = three_pairs(rest, b'-')?;
    let (millennium, century) = (millennium.wrapping_sub(b'0'), century.wrapping_sub(b'0'));
    if (millennium > 9) | (century > 9) {
        return None;
    }
    Some(
        Civil::new(
            i64::from(millennium) * 1000 + i64::from(century) * 100 + i64::from(year),
            month,
            day,
        )?
        .days(),
    )
}

/// Up to nine digits after a point, as nanoseconds. `last` is the eight bytes that end with them.
#[inline(always)]
fn plain_fraction(digits: &[u8], last: [u8; 8]) -> Option<i64> {
    const NANOS_PER_LAST_DIGIT: [i64; 9] =
        [100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1000, 100, 10, 1];
    let unit = NANOS_PER_LAST_DIGIT.get(digits.len().wrapping_sub(1))?;
    let ninth = if digits.len() == 9 { digits[0].wrapping_sub(b'0') } else { 0 };
    let own = u64::MAX << (8 * 8usize.saturating_sub(digits.len()));
    let word = (u64::from_le_bytes(last) ^ u64::from_le_bytes([b'0'; 8])) & own;
    ((non_digits(word) == 0) & (ninth <= 9))
        .then(|| (i64::from(ninth) * 100_000_000 + combine_digits(word)) * unit)
}

/// The top bit of each byte of `word` that is over nine.
#[inline(always)]
pub fn non_digits(word: u64) -> u64 {
    const ONES: u64 = 0x0101_0101_0101_0101;
    (((word & (ONES * 0x7f)) + ONES * 0x76) | word) & (ONES * 0x80)
}

/// The number whose digits are the bytes of `word`, the first in the lowest.
#[inline(always)]
pub fn combine_digits(word: u64) -> i64 {
    let pairs = (word * 10 + (word >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    i64::from(fours.wrapping_mul(10_000).wrapping_add(fours >> 32) as u32)
}

/// Reads `12:34:56` with one word's arithmetic.
#[inline(always)]
fn three_pairs(text: [u8; 8], separator: u8) -> Option<(u32, u32, u32)> {
    let template = [b'0', b'0', separator, b'0', b'0', separator, b'0', b'0'];
    let digits = u64::from_le_bytes(text) ^ u64::from_le_bytes(template);
    // Adding these carries into a byte's top bit if a digit is over 9, or a separator is not 0.
    if (digits.wrapping_add(0x7676_7f76_767f_7676) | digits) & 0x8080_8080_8080_8080 != 0 {
        return None;
    }
    let pairs = digits * 10 + (digits >> 8);
    Some((pairs as u8 as u32, (pairs >> 24) as u8 as u32, (pairs >> 48) as u8 as u32))
}

fn any_moment(text: &[u8]) -> Option<Moment> {
    let mut text = Scanner(text);
    let year = text.number(4, 7)?;
    let separator = *text.0.first().filter(|byte| b"-/".contains(byte))?;
    let mut part = || text.eat(separator).then(|| text.number(1, 2)).flatten();
    let (month, day) = (part()?, part()?);
    let year = if let Some(rest) = text.0.strip_prefix(b" (BC)") {
        (text.0 = rest, 1 - year).1
    } else {
        year
    };
    with_clock(Civil::new(year, month as u32, day as u32)?.days(), text.0)
}

/// Completes a date with what follows it: nothing, or a time of day and perhaps an offset.
pub fn with_clock(days: i64, rest: &[u8]) -> Option<Moment> {
    let mut text = Scanner(rest);
    let mut moment = Moment { days, nanos_of_day: None, offset_seconds: None };
    if text.eat(b' ') || text.eat(b'T') {
        moment.nanos_of_day = Some(text.clock()?);
        text.eat(b' ');
        if text.0 == b"Z" || text.0 == b"UTC" {
            return Some(Moment { offset_seconds: Some(0), ..moment });
        }
        if text.0.first().is_some_and(|sign| b"+-".contains(sign)) {
            let sign = if text.sign() { -1 } else { 1 };
            let hours = text.number(2, 2).filter(|&hours| hours < 24)?;
            let minutes = if text.eat(b':') || !text.0.is_empty() { text.number(2, 2)? } else { 0 };
            moment.offset_seconds = Some(sign * (hours * 3600 + minutes * 60));
        }
    }
    text.0.is_empty().then_some(moment)
}

/// Microseconds since midnight.
pub fn time(text: &[u8]) -> Option<i64> {
    let mut text = Scanner(text);
    text.clock().filter(|_| text.0.is_empty()).map(|nanos| nanos / 1000)
}

/// One of the unit that `name` spells, in the singular or plural.
pub fn interval_unit(name: &str) -> Option<Interval> {
    let (months, days, micros) = match name.to_ascii_lowercase().as_str() {
        "millennium" | "millennia" => (12_000, 0, 0),
        "century" | "centuries" => (1200, 0, 0),
        "decade" | "decades" => (120, 0, 0),
        "year" | "years" | "yr" | "yrs" | "y" => (12, 0, 0),
        "quarter" | "quarters" => (3, 0, 0),
        "month" | "months" | "mon" | "mons" => (1, 0, 0),
        "week" | "weeks" | "w" => (0, 7, 0),
        "day" | "days" | "d" => (0, 1, 0),
        "hour" | "hours" | "hr" | "hrs" | "h" => (0, 0, MICROS_PER_HOUR),
        "minute" | "minutes" | "min" | "mins" | "m" => (0, 0, MICROS_PER_MINUTE),
        "second" | "seconds" | "sec" | "secs" | "s" => (0, 0, MICROS_PER_SECOND),
        "millisecond" | "milliseconds" | "msec" | "ms" => (0, 0, 1000),
        "microsecond" | "microseconds" | "usec" | "us" => (0, 0, 1),
        _ => return None,
    };
    Some(Interval { months, days, micros })
}

/// `1 year 2.5 days -03:00:00`, perhaps followed by `ago`.
pub fn interval(text: &[u8]) -> Option<Interval> {
    let mut text = Scanner(text.trim_ascii());
    let mut total = (!text.0.is_empty()).then(Interval::default)?;
    while !text.0.is_empty() {
        if text.0.eq_ignore_ascii_case(b"ago") {
            return total.checked_mul(-1);
        }
        let sign = if text.sign() { -1 } else { 1 };
        let amount = text.take_while(|byte| byte.is_ascii_digit() || byte == b'.');
        let part = if text.0.starts_with(b":") {
            let hours = integer::<i64>(amount)?.checked_mul(MICROS_PER_HOUR)?;
            Interval { months: 0, days: 0, micros: hours.checked_add(text.minutes_on()? / 1000)? }
        } else {
            text.0 = text.0.trim_ascii_start();
            let name =
                std::str::from_utf8(text.take_while(|byte| byte.is_ascii_alphabetic())).ok()?;
            let unit =
                interval_unit(if name.is_empty() && text.0.is_empty() { "s" } else { name })?;
            scale_interval(unit, decimal(amount, 6)?)?
        };
        total = total.checked_add(part.checked_mul(sign)?)?;
        text.0 = text.0.trim_ascii_start();
    }
    Some(total)
}

/// `unit` times `millionths / 10^6`, with fractions of months and days carried downwards.
pub fn scale_interval(unit: Interval, millionths: i128) -> Option<Interval> {
    const ONE: i128 = 1_000_000;
    let months = millionths.checked_mul(unit.months.into())?;
    let days = millionths.checked_mul(unit.days.into())?.checked_add(months % ONE * 30)?;
    let micros = millionths.checked_mul(unit.micros.into())? / ONE
        + days % ONE * i128::from(SECONDS_PER_DAY);
    Some(Interval {
        months: (months / ONE).try_into().ok()?,
        days: (days / ONE).try_into().ok()?,
        micros: micros.try_into().ok()?,
    })
}

struct Scanner<'a>(&'a [u8]);

impl<'a> Scanner<'a> {
    fn eat(&mut self, byte: u8) -> bool {
        self.0.strip_prefix(&[byte]).inspect(|rest| self.0 = rest).is_some()
    }

    /// Skips a sign, and says whether it was a minus.
    fn sign(&mut self) -> bool {
        !self.eat(b'+') && self.eat(b'-')
    }

    fn take_while(&mut self, accept: impl Fn(u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.iter().take_while(|&&byte| accept(byte)).count());
        taken
    }

    fn digits(&mut self) -> &'a [u8] {
        self.take_while(|byte| byte.is_ascii_digit())
    }

    fn number(&mut self, least_digits: usize, most_digits: usize) -> Option<i64> {
        let count =
            self.0.iter().take(most_digits).take_while(|byte| byte.is_ascii_digit()).count();
        let digits;
        (digits, self.0) = self.0.split_at(count);
        (count >= least_digits)
            .then(|| digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')))
    }

    /// `12:30[:00[.5]]`, perhaps with AM or PM, as nanoseconds.
    fn clock(&mut self) -> Option<i64> {
        let mut hour = self.number(1, 2)?;
        let within_hour = self.minutes_on()?;
        if let Some(([half @ (b'A' | b'P' | b'a' | b'p'), b'M' | b'm'], rest)) =
            self.0.trim_ascii_start().split_first_chunk()
        {
            hour = (1..=12)
                .contains(&hour)
                .then(|| hour % 12 + 12 * i64::from(half.eq_ignore_ascii_case(&b'p')))?;
            self.0 = rest;
        }
        Some(hour * 3600 * NANOS_PER_SECOND + within_hour)
            .filter(|&nanos| nanos <= SECONDS_PER_DAY * NANOS_PER_SECOND)
    }

    /// `:30[:00[.5]]` as nanoseconds.
    fn minutes_on(&mut self) -> Option<i64> {
        let minutes = self.eat(b':').then(|| self.number(1, 2)).flatten()?;
        let seconds = if self.eat(b':') { self.number(1, 2)? } else { 0 };
        let mut nanos = 0;
        if self.eat(b'.') {
            let before = self.0.len();
            nanos = self.number(1, 9)?;
            nanos *= 10i64.pow((9 - (before - self.0.len())) as u32);
            self.digits();
        }
        (minutes < 60 && seconds < 60)
            .then_some((minutes * 60 + seconds) * NANOS_PER_SECOND + nanos)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_round_half_away_from_zero() {
        for (text, expected) in
            [("1.005", Some(101)), ("-1.005", Some(-101)), ("1e2", Some(10_000)), (".5", Some(50))]
        {
            assert_eq!(decimal(text.as_bytes(), 2), expected, "{text}");
        }
        for text in ["", ".", "1e", "1.2.3", "1e400"] {
            assert_eq!(decimal(text.as_bytes(), 2), None, "{text}");
        }
    }

    #[test]
    fn the_quick_reading_of_a_fraction_agrees_with_the_general_one() {
        for digits in 0..=10 {
            let good = format!("1969-12-31 23:59:58.{}", &"9071345682"[..digits]).into_bytes();
            let read = |moment: Option<Moment>| moment.map(|own| (own.days, own.nanos_of_day));
            assert_eq!(plain_timestamp(&good).is_some(), (1..=9).contains(&digits));
            assert_eq!(read(moment(&good)), read(any_moment(&good)));
            for (place, byte) in
                (0..good.len()).flat_map(|place| [(place, b':'), (place, b'/'), (place, 0xb0)])
            {
                let mut bad = good.clone();
                bad[place] = byte;
                assert_eq!(read(moment(&bad)), read(any_moment(&bad)));
            }
        }
    }

    #[test]
    fn spellings_of_one_moment_agree() {
        let micros = |text: &str| moment(text.as_bytes())?.ticks(TimeUnit::Microsecond);
        for text in [
            "2024-02-29 13:05:00",
            "2024/2/29 1:05 PM",
            "2024-02-29T14:05:00.000+01:00",
            "2024-02-29T13:05Z",
        ] {
            assert_eq!(micros(text), Some(1_709_211_900_000_000), "{text}");
        }
        for text in
            ["2023-02-29", "2024-02-29 25:00:00", "2024-02-29 13:05:0x", "2024-02-2:", "24-02-29"]
        {
            assert_eq!(micros(text), None, "{text}");
        }
    }
}
