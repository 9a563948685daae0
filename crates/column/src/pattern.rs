//! Dates to and from text by a pattern, in DuckDB's spelling of `strftime`, which becomes `chrono`'s.
//!
//! A pattern of only numbers and separators is first tried as a [`NumericPattern`], which is quicker.

use chrono::format::{Fixed, Item, Numeric, Parsed, StrftimeItems};
use chrono::{DateTime, NaiveDateTime};

use crate::calendar::MICROS_PER_DAY;
use crate::numeric_pattern::NumericPattern;
use crate::parse::Moment;
use crate::{Error, Result};

pub struct DatePattern {
    items: Vec<Item<'static>>,
    numeric: Option<NumericPattern>,
}

impl DatePattern {
    pub fn new(pattern: &str, for_reading: bool) -> Result<Self> {
        let (mut translated, mut characters) = (String::new(), pattern.chars());
        while let Some(character) = characters.next() {
            let field = (character == '%').then(|| characters.next()).flatten();
            let same = String::from_iter([character].into_iter().chain(field));
            let spelled = match field {
                // This form reads any number of digits.
                Some('f' | 'g' | 'n') if for_reading && translated.ends_with('.') => {
                    translated.pop();
                    "%.f"
                }
                Some('f') => "%6f",
                Some('g') => "%3f",
                Some('n') => "%9f",
                Some('c') => "%F %T",
                Some('x') => "%F",
                Some('z') => {
                    if for_reading {
                        "%#z"
                    } else {
                        "+00"
                    }
                }
                Some('Z') if for_reading => {
                    return Err(Error::unsupported("%Z in a pattern to read")
                        .with_help("leave the zone's name out, and use AT TIME ZONE"));
                }
                Some('Z') => "UTC",
                _ => &same,
            };
            translated.push_str(spelled);
        }
        StrftimeItems::new(&translated)
            .parse_to_owned()
            .map(|items| Self { numeric: NumericPattern::new(&items), items })
            .map_err(|_| Error::query(format!("'{pattern}' is not a date pattern")))
    }

    pub fn has_offset(&self) -> bool {
        self.items.iter().any(|item| {
            matches!(item, Item::Fixed(Fixed::Internal(_) | Fixed::TimezoneOffsetColon))
        })
    }

    /// Moments within the same multiple of so many microseconds are written alike.
    pub fn grain_micros(&self) -> i64 {
        use Numeric::*;
        let grain = |item: &Item<'_>| match item {
            Item::Literal(_) | Item::OwnedLiteral(_) | Item::Space(_) | Item::OwnedSpace(_) => {
                MICROS_PER_DAY
            }
            Item::Numeric(
                Year | YearMod100 | Quarter | Month | Day | Ordinal | IsoYear | IsoWeek,
                _,
            )
            | Item::Fixed(
                Fixed::ShortMonthName
                | Fixed::LongMonthName
                | Fixed::ShortWeekdayName
                | Fixed::LongWeekdayName,
            ) => MICROS_PER_DAY,
            Item::Numeric(Hour | Hour12, _) | Item::Fixed(Fixed::UpperAmPm) => 3_600_000_000,
            Item::Numeric(Minute, _) => 60_000_000,
            Item::Numeric(Second, _) => 1_000_000,
            _ => 1,
        };
        self.items.iter().map(grain).min().unwrap_or(MICROS_PER_DAY)
    }

    pub fn write(&self, micros: i64, out: &mut String) -> Option<()> {
        if self.numeric.as_ref().and_then(|numeric| numeric.write(micros, out)).is_some() {
            return Some(());
        }
        let moment = DateTime::from_timestamp_micros(micros)?;
        match self.has_offset() {
            true => moment.format_with_items(self.items.iter()).write_to(out),
            false => moment.naive_utc().format_with_items(self.items.iter()).write_to(out),
        }
        .ok()
    }

    /// Microseconds since 1970. Parts that the pattern lacks are those of 1900-01-01 00:00.
    pub fn read(&self, text: &str) -> Option<i64> {
        let quick = self.numeric.as_ref().and_then(|numeric| numeric.read(text.as_bytes()));
        quick.or_else(|| self.read_any(text))
    }

    fn read_any(&self, text: &str) -> Option<i64> {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text.trim(), self.items.iter()).ok()?;
        // Setting a part that was read fails and changes nothing.
        if parsed.timestamp().is_none() {
            if parsed.year().or(parsed.year_mod_100()).or(parsed.isoyear()).is_none() {
                let _ = parsed.set_year(1900);
            }
            if parsed
                .ordinal()
                .or(parsed.isoweek())
                .or(parsed.week_from_mon())
                .or(parsed.week_from_sun())
                .is_none()
            {
                let _ = (parsed.set_month(1), parsed.set_day(1));
            }
            let _ = (parsed.set_ampm(false), parsed.set_hour12(12), parsed.set_minute(0));
        }
        let moment: NaiveDateTime = parsed.to_naive_datetime_with_offset(0).ok()?;
        Some(
            moment.and_utc().timestamp_micros()
                - i64::from(parsed.offset().unwrap_or(0)) * 1_000_000,
        )
    }

    /// Like [`Self::read`]. Midnight counts as a date alone.
    pub fn read_moment(&self, text: &str) -> Option<Moment> {
        let micros = self.read(text)?;
        let nanos_of_day = Some(micros.rem_euclid(MICROS_PER_DAY) * 1000)
            .filter(|&nanos| nanos > 0 || self.has_offset());
        Some(Moment {
            days: micros.div_euclid(MICROS_PER_DAY),
            nanos_of_day,
            offset_seconds: self.has_offset().then_some(0),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    const PIECES: &[&str] =
        &["%Y", "%m", "%-m", "%d", "%-d", "%H", "%-H", "%M", "%S", "%T", "/", "-", " ", "T", "1"];

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(20_000))]

        #[test]
        fn numeric_patterns_agree_with_chrono(
            pieces in vec(select(PIECES), 0..7),
            micros in -(1i64 << 56)..1 << 58,
            slips in vec((0..20usize, select(&b"0123569 -+"[..])), 0..3),
        ) {
            let [quick, mut plain] = [(); 2].map(|()| DatePattern::new(&pieces.concat(), true).unwrap());
            plain.numeric = None;
            let [mut text, mut expected] = [String::new(), String::new()];
            prop_assert_eq!(quick.write(micros, &mut text), plain.write(micros, &mut expected));
            prop_assert_eq!(&text, &expected);
            for (at, byte) in slips {
                let at = at.min(text.len());
                text.replace_range(at..text.len().min(at + 1), &char::from(byte).to_string());
            }
            prop_assert_eq!(quick.read(&text), plain.read(&text), "{}", text);
        }
    }
}
