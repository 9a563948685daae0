//! A quick way through date patterns that are only numbers and separators, as most are.
//!
//! It gives `None` for whatever is unusual, and otherwise the same as `chrono`.

use chrono::format::{Item, Numeric, Pad};

use crate::calendar::{Civil, MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::format::pair;

const PARTS: [Numeric; 6] =
    [Numeric::Year, Numeric::Month, Numeric::Day, Numeric::Hour, Numeric::Minute, Numeric::Second];

#[derive(Clone, Copy)]
enum Step {
    Byte(u8),
    /// The index is into [`PARTS`].
    Number {
        part: usize,
        digits: usize,
        is_padded: bool,
    },
}

pub(crate) struct NumericPattern(Vec<Step>);

impl NumericPattern {
    pub fn new(items: &[Item<'_>]) -> Option<Self> {
        let (mut steps, mut is_seen) = (Vec::new(), [false; PARTS.len()]);
        for item in items {
            match item {
                Item::OwnedLiteral(text) | Item::OwnedSpace(text) if text.is_ascii() => {
                    steps.extend(text.bytes().map(Step::Byte))
                }
                Item::Numeric(numeric, pad @ (Pad::Zero | Pad::None)) => {
                    let part = PARTS.iter().position(|part| part == numeric)?;
                    if std::mem::replace(&mut is_seen[part], true) {
                        return None;
                    }
                    let digits = if part == 0 { 4 } else { 2 };
                    steps.push(Step::Number { part, digits, is_padded: *pad == Pad::Zero })
                }
                _ => return None,
            }
        }
        Some(Self(steps))
    }

    pub fn write(&self, micros: i64, out: &mut String) -> Option<()> {
        let Civil { year, month, day } = Civil::from_days(micros.div_euclid(MICROS_PER_DAY));
        let year = u32::try_from(year).ok().filter(|year| (1000..=9999).contains(year))?;
        let seconds = (micros.rem_euclid(MICROS_PER_DAY) / MICROS_PER_SECOND) as u32;
        let parts = [year, month, day, seconds / 3600, seconds / 60 % 60, seconds % 60];
        for &step in &self.0 {
            match step {
                Step::Byte(byte) => out.push(byte.into()),
                Step::Number { part, digits, is_padded } => {
                    let value = u64::from(parts[part]);
                    if digits == 4 {
                        pair(value / 100).into_iter().for_each(|digit| out.push(digit.into()));
                    }
                    let [tens, ones] = pair(value);
                    if is_padded || value >= 10 {
                        out.push(tens.into());
                    }
                    out.push(ones.into());
                }
            }
        }
        Some(())
    }

    pub fn read(&self, mut text: &[u8]) -> Option<i64> {
        let mut parts = [1900, 1, 1, 0, 0, 0];
        for &step in &self.0 {
            match step {
                Step::Byte(byte) => text = text.strip_prefix(&[byte])?,
                Step::Number { part, digits, .. } => {
                    let found = text.iter().take(digits).take_while(|byte| byte.is_ascii_digit());
                    let (len, value) = found.fold((0, 0), |(len, value), digit| {
                        (len + 1, value * 10 + u32::from(digit - b'0'))
                    });
                    (parts[part], text) = (value, text.get(len..).filter(|_| len > 0)?);
                }
            }
        }
        let [year, month, day, hour, minute, second] = parts;
        let days = Civil::new(year.into(), month, day)?.days();
        (text.is_empty() && hour < 24 && minute < 60 && second < 60).then(|| {
            days * MICROS_PER_DAY
                + i64::from(hour * 3600 + minute * 60 + second) * MICROS_PER_SECOND
        })
    }
}
