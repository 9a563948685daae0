//! Days since 1970 to and from the proleptic Gregorian calendar, over the whole range of a date.
//!
//! Years are counted from March here, so that the leap day is the last of its year.

use crate::Interval;

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub const MICROS_PER_HOUR: i64 = 60 * MICROS_PER_MINUTE;
pub const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;
pub const SECONDS_PER_DAY: i64 = 86_400;

const DAYS_PER_400_YEARS: i64 = 146_097;
/// Added so that the arithmetic is on positive numbers.
const SHIFT_YEARS: i64 = 400 * 4_000_000;
const SHIFT_DAYS: i64 = SHIFT_YEARS / 400 * DAYS_PER_400_YEARS + 719_468;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Civil {
    pub year: i64,
    pub month: u32,
    pub day: u32,
}

impl Civil {
    #[inline]
    pub fn from_days(days: i64) -> Self {
        let quarter_days = 4 * (days + SHIFT_DAYS) as u64 + 3;
        let century = quarter_days / DAYS_PER_400_YEARS as u64;
        let in_century = (quarter_days % DAYS_PER_400_YEARS as u64) as u32 | 3;
        let (year_of_century, day_of_year) = (in_century / 1461, in_century % 1461 / 4);
        let months_from_march = (5 * day_of_year + 2) / 153;
        let next_year = months_from_march >= 10;
        Self {
            year: century as i64 * 100 + i64::from(year_of_century) + i64::from(next_year)
                - SHIFT_YEARS,
            month: if next_year { months_from_march - 9 } else { months_from_march + 3 },
            day: day_of_year - (153 * months_from_march + 2) / 5 + 1,
        }
    }

    /// `None` unless the day exists, in a year that a date can hold.
    #[inline]
    pub fn new(year: i64, month: u32, day: u32) -> Option<Self> {
        let exists = (1..=12).contains(&month)
            && day >= 1
            && (day <= 28 || day <= days_in_month(year, month));
        (exists && year.unsigned_abs() < 5_800_000).then_some(Self { year, month, day })
    }

    #[inline]
    pub fn days(self) -> i64 {
        let early = self.month <= 2;
        let year = (self.year - i64::from(early) + SHIFT_YEARS) as u64;
        let months_from_march = if early { self.month + 9 } else { self.month - 3 };
        let day_of_year = (153 * months_from_march + 2) / 5 + self.day - 1;
        (year * 365 + year / 4 - year / 100 + year / 400) as i64 + i64::from(day_of_year)
            - SHIFT_DAYS
    }

    /// The same day so many months on, or the last day of that month if it is shorter.
    pub fn add_months(self, months: i64) -> Option<Self> {
        let total = self.year * 12 + i64::from(self.month) - 1 + months;
        let (year, month) = (total.div_euclid(12), total.rem_euclid(12) as u32 + 1);
        Self::new(year, month, self.day.min(days_in_month(year, month)))
    }
}

pub fn days_in_month(year: i64, month: u32) -> u32 {
    match month {
        2 => 28 + u32::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// 0 for Monday to 6 for Sunday.
#[inline]
pub fn days_since_monday(days: i64) -> i64 {
    (days + 3).rem_euclid(7)
}

#[inline]
pub fn add_interval(micros: i64, interval: Interval) -> Option<i64> {
    let mut days = i64::from(interval.days);
    if interval.months != 0 {
        let today = micros.div_euclid(MICROS_PER_DAY);
        days += Civil::from_days(today).add_months(interval.months.into())?.days() - today;
    }
    micros.checked_add(days.checked_mul(MICROS_PER_DAY)?)?.checked_add(interval.micros)
}

#[cfg(test)]
mod tests {
    use chrono::{Datelike, NaiveDate};

    use super::*;

    #[test]
    fn agrees_with_chrono() {
        for days in (-1_000_000..1_000_000).step_by(7).chain(10_000..12_000) {
            let date = NaiveDate::from_epoch_days(days).unwrap();
            let civil = Civil::new(date.year().into(), date.month(), date.day()).unwrap();
            assert_eq!(Civil::from_days(days.into()), civil);
            assert_eq!(civil.days(), i64::from(days));
            assert_eq!(
                days_since_monday(days.into()),
                i64::from(date.weekday().num_days_from_monday())
            );
        }
    }
}
