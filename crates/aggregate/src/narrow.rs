//! Exact quantiles of one group that is larger than memory, by reading it a few times and never sorting it.
//!
//! A reading counts the values on each side of a range, and samples those inside. The sample suggests a
//! far narrower range for the next, until all of one fits. A wrong guess costs only another reading.

use std::sync::Arc;

use cupful_column::key::{CodeCache, KeyTable};
use cupful_column::select::{flagged, rows_where};
use cupful_column::simd::writing;
use cupful_column::{
    Array, Batch, Buffer, Builder, Error, NO_ROW, Native, Pool, Result, with_native,
};
use cupful_pipeline::{Context, Pipeline, Spool};
use cupful_spill::Partition;

use crate::Fraction;
use crate::quantile::{combine, ranks};

/// Each costs a comparison with every value, so for more a sort is quicker.
pub(crate) const MAX_QUANTILES: usize = 8;
const SAMPLE_SIZES: std::ops::RangeInclusive<usize> = 64..=1 << 18;

/// The group that has most of a partition's rows.
pub(crate) struct Giant<'a> {
    context: &'a Context,
    rows: &'a Partition,
    column: usize,
    /// Has only its key.
    key: Arc<KeyTable>,
    key_count: usize,
    /// The other groups' rows.
    pub others: Partition,
}

impl<'a> Giant<'a> {
    /// The keys are the first columns, and the values are in `column`.
    pub fn find(
        context: &'a Context,
        rows: &'a Partition,
        key_count: usize,
        column: usize,
    ) -> Result<Option<Self>> {
        let Some(first) = rows.reader(context).next_batch()? else { return Ok(None) };
        let mut key = context.key_table(&rows.types()[..key_count], context.tuning.batch_bytes);
        let mut groups = key.insert(&first.columns()[..key_count], first.rows())?;
        let middle = *groups.select_nth_unstable(first.rows() / 2).1 as usize;
        let likely = Batch::from_arrays(key.keys(middle..middle + 1)?, 1);
        key.reset(1)?;
        key.insert(likely.columns(), 1)?;
        let (key, mut others) = (Arc::new(key), Partition::empty(rows.types()));
        if key_count > 0 {
            let (pool, key) = (context.pool.clone(), key.clone());
            let strays = Pipeline::from_partitions(context, vec![rows.clone()]).map(move |batch| {
                let found = key.find(
                    &mut CodeCache::default(),
                    &batch.columns()[..key_count],
                    batch.rows(),
                )?;
                batch.take(&pool, &rows_where(&pool, &found, |id| id == NO_ROW)?)
            });
            others = Spool::divide(context, strays, rows.types(), None, false)?.swap_remove(0);
        }
        let giant = Self { context, rows, column, key, key_count, others };
        Ok(Some(giant).filter(|giant| giant.others.rows() < rows.rows() / 2 + 1))
    }

    /// One row: its key, then each quantile.
    pub fn quantiles(&self, wanted: &[(Fraction, bool)]) -> Result<Batch> {
        let max_bytes = self.context.hold(self.context.working_bytes() / self.context.threads());
        let data_type = self.rows.types()[self.column];
        let samples = max_bytes / (4 * wanted.len() * data_type.width());
        let samples = samples.clamp(*SAMPLE_SIZES.start(), *SAMPLE_SIZES.end());
        let results = with_native!(data_type, T => self.select::<T>(wanted, samples)?, _ => return Err(Error::internal("text needs sorting")));
        Ok(Batch::from_arrays(self.key.keys(0..1)?.into_iter().chain(results), 1))
    }

    fn select<T: Native>(&self, wanted: &[(Fraction, bool)], samples: usize) -> Result<Vec<Array>> {
        let (pool, data_type) = (&self.context.pool, self.rows.types()[self.column]);
        let mut surveys = self.survey::<T>(vec![[None; 2]], samples)?;
        let count = surveys[0].inside;
        let places: Vec<_> = wanted
            .iter()
            .map(|&(fraction, discrete)| ranks(fraction, discrete, count.max(1)))
            .collect();
        let search =
            |rank, aim| Search { rank, aim, known: [None; 2], guess: [None; 2], found: None };
        let mut searches: Vec<_> = places
            .iter()
            .flat_map(|&(low, high, _)| [search(low, low), search(high, low)])
            .collect();
        while count > 0 && !surveys.is_empty() {
            let mut guesses = Vec::new();
            for search in searches.iter_mut().filter(|search| search.found.is_none()) {
                let own = surveys.iter_mut().find(|survey| is_same(survey.range, search.guess));
                search.advance(own.ok_or_else(|| Error::internal("a range was not read"))?);
                if search.found.is_none()
                    && !guesses.iter().any(|&other| is_same(other, search.guess))
                {
                    guesses.push(search.guess);
                }
            }
            surveys.clear();
            surveys = self.survey(guesses, samples)?;
        }
        let array = |search: &Search<T>| {
            let mut value = Builder::new(pool, data_type);
            value.push_option(search.found).map(|()| value.finish())
        };
        let results = wanted.iter().zip(places).zip(searches.chunks(2));
        results
            .map(|((&one, (.., weight)), ends)| {
                combine(pool, one, [array(&ends[0])?, array(&ends[1])?], &[weight])
            })
            .collect()
    }

    fn survey<T: Native>(&self, ranges: Vec<Range<T>>, samples: usize) -> Result<Vec<Survey<T>>> {
        let (context, pool) = (self.context, &self.context.pool);
        let start = || {
            (
                Vec::from_iter(ranges.iter().map(|&range| Survey::new(pool, range))),
                CodeCache::default(),
            )
        };
        let mut all = start().0;
        if ranges.is_empty() {
            return Ok(all);
        }
        let add = |(surveys, cache): &mut (Vec<Survey<T>>, _), batch: Batch| {
            let mut values = batch.column(self.column).flatten(pool)?;
            if self.others.rows() > 0 || !values.validity().all_valid() {
                let mut found =
                    self.key.find(cache, &batch.columns()[..self.key_count], batch.rows())?;
                values.validity().for_each_null(values.len(), |row| found[row] = NO_ROW);
                values = values.take(pool, &rows_where(pool, &found, |id| id != NO_ROW)?)?;
            }
            surveys.iter_mut().try_for_each(|survey| survey.add(values.values(), samples))
        };
        let (rows, bytes) = (
            Pipeline::from_partitions(context, vec![self.rows.clone()]),
            2 * ranges.len() * samples * size_of::<T>(),
        );
        for (own, _) in rows.fold(context, bytes, start, add)? {
            all.iter_mut().zip(own).try_for_each(|(all, own)| all.absorb(own, samples))?;
        }
        Ok(all)
    }
}

/// The values strictly between two, either of which may be absent.
type Range<T> = [Option<T>; 2];

fn is_same<T: Native>(left: Range<T>, right: Range<T>) -> bool {
    left.map(|end| end.map(T::rank)) == right.map(|end| end.map(T::rank))
}

struct Survey<T: Native> {
    range: Range<T>,
    /// How many values are below its start, below or at it, inside it, and below or at its end.
    below: u64,
    before: u64,
    inside: u64,
    through: u64,
    /// One in every `step` of those inside.
    sample: Buffer<T>,
    step: u64,
}

impl<T: Native> Survey<T> {
    fn new(pool: &Pool, range: Range<T>) -> Self {
        Self {
            range,
            below: 0,
            before: 0,
            inside: 0,
            through: 0,
            sample: Buffer::new(pool),
            step: 1,
        }
    }

    fn add(&mut self, values: &[T], samples: usize) -> Result<()> {
        let ([start, end], [has_start, has_end]) =
            (self.range.map(|end| end.unwrap_or(T::zeroed())), self.range.map(|end| end.is_some()));
        let mut flags = Buffer::scratch(self.sample.pool(), values.len())?;
        let [below, before, through] = writing(
            &mut flags,
            #[inline(always)]
            |flags| {
                let [mut below, mut before, mut through] = [0; 3];
                for (flag, &value) in flags.iter_mut().zip(values) {
                    let is_past_start = !has_start | start.sql_less(value);
                    below += u64::from(has_start & value.sql_less(start));
                    before += u64::from(!is_past_start);
                    through += u64::from(!has_end | !end.sql_less(value));
                    *flag = u8::from(is_past_start & (!has_end | value.sql_less(end)));
                }
                [below, before, through]
            },
        );
        let inside = flagged(self.sample.pool(), &flags)?;
        let skipped = (self.inside.next_multiple_of(self.step) - self.inside) as usize;
        let mut sampled = inside.iter().skip(skipped).step_by(self.step as usize);
        sampled.try_for_each(|&row| self.sample.push(values[row as usize]))?;
        (self.below, self.before) = (self.below + below, self.before + before);
        (self.inside, self.through) = (self.inside + inside.len() as u64, self.through + through);
        self.thin_while(|survey| survey.sample.len() > samples);
        Ok(())
    }

    /// Adds the survey of other values.
    fn absorb(&mut self, mut other: Self, samples: usize) -> Result<()> {
        self.thin_while(|own| own.step < other.step);
        other.thin_while(|other| other.step < self.step);
        (self.below, self.before) = (self.below + other.below, self.before + other.before);
        (self.inside, self.through) = (self.inside + other.inside, self.through + other.through);
        self.sample.extend_from_slice(&other.sample)?;
        self.thin_while(|survey| survey.sample.len() > samples);
        Ok(())
    }

    fn thin_while(&mut self, is_too_dense: impl Fn(&Self) -> bool) {
        while is_too_dense(self) {
            let half = self.sample.len().div_ceil(2);
            (0..half).for_each(|index| self.sample[index] = self.sample[2 * index]);
            self.sample.truncate(half);
            self.step *= 2;
        }
    }

    fn sampled(&mut self, rank: u64) -> Option<T> {
        (rank < self.sample.len() as u64)
            .then(|| *self.sample.select_nth_unstable_by_key(rank as usize, |value| value.rank()).1)
    }
}

/// The search for the value at one rank.
struct Search<T> {
    rank: u64,
    /// The rank that guesses are made for. Neighbours have the same, and so share their readings.
    aim: u64,
    known: Range<T>,
    guess: Range<T>,
    found: Option<T>,
}

impl<T: Native> Search<T> {
    /// Takes in the survey of its guess.
    fn advance(&mut self, survey: &mut Survey<T>) {
        let [start, end] = self.guess;
        match self.rank {
            rank if rank < survey.below => self.guess = [self.known[0], start],
            rank if rank < survey.before => self.found = start,
            rank if rank >= survey.through => self.guess = [end, self.known[1]],
            rank if rank >= survey.before + survey.inside => self.found = end,
            rank if survey.step == 1 => self.found = survey.sampled(rank - survey.before),
            _ => {
                // Four deviations of a sampled rank, which leaves at least one end inside the sample.
                let margin = 2 * survey.sample.len().isqrt() as u64;
                let middle = self.aim.saturating_sub(survey.before) / survey.step;
                let low = middle.checked_sub(margin).and_then(|rank| survey.sampled(rank));
                (self.known, self.guess) =
                    (self.guess, [low.or(start), survey.sampled(middle + margin).or(end)]);
                return;
            }
        }
        self.known = self.guess;
    }
}
