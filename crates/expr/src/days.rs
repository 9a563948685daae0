//! Gives dates a dictionary, so that a function of them is computed once for each day.

use std::ops::Range;
use std::sync::Arc;

use cupful_column::simd::{collect, vectorized};
use cupful_column::{
    Allotment, Allowance, Array, Builder, DataType, Dictionary, Pool, Result, Vector,
};

/// The range grows in such steps, since each change makes the functions start again.
const STEP_DAYS: i64 = 512;
/// This keeps the dictionary, and what is computed from it, near the size of a batch.
const MAX_DAYS_PER_ROW: i64 = 4;

/// Every day of a range, and then a null.
#[derive(Default)]
pub(crate) struct Days(Option<(Range<i64>, Arc<Dictionary>, Allotment)>);

impl Days {
    /// The same dates: as codes, unless they are too far apart.
    pub fn encode(&mut self, pool: &Pool, caches: &Allowance, dates: Vector) -> Result<Vector> {
        let Vector::Flat(array) = &dates else { return Ok(dates) };
        let Some(wanted) = span(array) else { return Ok(dates) };
        if self.0.as_ref().is_none_or(|(own, ..)| wanted.start < own.start || own.end < wanted.end)
        {
            let own = self.0.as_ref().map_or(&wanted, |(own, ..)| own);
            let both = own.start.min(wanted.start)..own.end.max(wanted.end);
            let fits =
                |days: &Range<i64>| days.end - days.start <= MAX_DAYS_PER_ROW * array.len() as i64;
            let Some(days) = [both, wanted].into_iter().find(fits) else { return Ok(dates) };
            self.0 = None;
            let count = (days.end - days.start) as usize + 1;
            let Some(allotment) = caches.take(count * size_of::<i32>()) else { return Ok(dates) };
            let mut entries = Builder::new(pool, DataType::Date);
            entries.reserve(count)?;
            days.clone().try_for_each(|day| entries.push(day as i32))?;
            entries.push_null()?;
            self.0 = Some((days, Dictionary::new(entries.finish()), allotment));
        }
        let Some((days, dictionary, _)) = &self.0 else { return Ok(dates) };
        let (first, null_code) = (days.start as i32, (days.end - days.start) as u32);
        let codes = array.values::<i32>().iter().map(|day| day.wrapping_sub(first) as u32);
        let mut codes = collect(pool, codes)?;
        array.validity().for_each_null(array.len(), |row| codes[row] = null_code);
        Ok(Vector::Dictionary(dictionary.clone(), codes.freeze()))
    }
}

/// Whole steps that cover the dates, if there are any.
fn span(dates: &Array) -> Option<Range<i64>> {
    let (days, mut extremes) = (dates.values::<i32>(), (i32::MAX, i32::MIN));
    let widen = |(least, most): (i32, i32), &day: &i32| (least.min(day), most.max(day));
    match dates.validity() {
        validity if validity.all_valid() => {
            extremes = vectorized(
                #[inline(always)]
                || days.iter().fold(extremes, widen),
            )
        }
        validity => {
            validity.for_each_valid(days.len(), |row| extremes = widen(extremes, &days[row]))
        }
    }
    let step = |day: i32| i64::from(day).div_euclid(STEP_DAYS) * STEP_DAYS;
    (extremes.0 <= extremes.1).then(|| step(extremes.0)..step(extremes.1) + STEP_DAYS)
}
