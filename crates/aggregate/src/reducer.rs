//! Aggregates with a small, fixed state. Each is written once, and serves groups and windows alike.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use cupful_column::{
    Array, Batch, Bitmap, Buffer, DataType, Error, Interval, Native, Physical, Pool, Result,
    with_native,
};

use cupful_column::simd::vectorized;

use crate::Function;
use crate::statistics::{Pairs, Shape, Variance};

pub trait Reducer: Copy + Send + 'static {
    type Input: Pod + Send;
    /// A whole number of 64-bit words, which is how states are exported.
    type State: Pod + Send;
    type Output: Pod + Send;

    fn empty(self) -> Self::State {
        Self::State::zeroed()
    }

    fn update(self, state: &mut Self::State, value: Self::Input);

    /// Keeps several running states, so that each update need not wait for the one before.
    fn update_all(self, state: &mut Self::State, values: &[Self::Input]) {
        let (chunks, rest) = values.as_chunks::<4>();
        let mut partial = [self.empty(); 4];
        for chunk in chunks {
            partial.iter_mut().zip(chunk).for_each(|(state, &value)| self.update(state, value));
        }
        rest.iter().for_each(|&value| self.update(&mut partial[0], value));
        partial.iter().for_each(|other| self.merge(state, other));
    }

    fn merge(self, state: &mut Self::State, other: &Self::State);

    fn finish(self, state: &Self::State) -> Result<Option<Self::Output>>;
}

/// Something to be made for whichever reducer a function turns out to use.
pub trait WithReducer {
    type Made;
    fn make<R: Reducer>(self, reducer: R) -> Self::Made;
}

pub fn with_reducer<W: WithReducer>(
    function: &Function,
    argument: DataType,
    with: W,
) -> Result<W::Made> {
    let divisor = 10f64.powi(argument.scale().into());
    let missing = || Error::internal(format_args!("{function:?} of {argument} has no reducer"));
    Ok(match (function, argument.physical()) {
        (Function::Count, _) => with.make(Count),
        (Function::Sum, Physical::I32) => with.make(NarrowSum::<i32>(PhantomData)),
        (Function::Sum, Physical::I64) => with.make(NarrowSum::<i64>(PhantomData)),
        (Function::Sum, Physical::I128) => with.make(WideSum::<i128, _>::new(move |sum, _| {
            Some(sum).filter(|sum| !argument.is_decimal() || sum.unsigned_abs() < 10u128.pow(38))
        })),
        (Function::Sum, Physical::F64) => with.make(FloatSum),
        (Function::Sum | Function::Average, Physical::Interval) => {
            with.make(IntervalSum { average: *function == Function::Average })
        }
        (Function::Average, Physical::F64) => with.make(FloatAverage),
        (Function::Average, _) if !argument.is_numeric() => {
            with.make(WideSum::<i64, _>::new(|sum: i128, count| {
                Some((2 * sum + i128::from(count)).div_euclid(2 * i128::from(count)) as i64)
            }))
        }
        (Function::Average, physical) => {
            let mean = move |sum: i128, count: u64| Some(sum as f64 / (count as f64 * divisor));
            match physical {
                Physical::I32 => with.make(WideSum::<i32, _>::new(mean)),
                Physical::I64 => with.make(WideSum::<i64, _>::new(mean)),
                _ => with.make(WideSum::<i128, _>::new(mean)),
            }
        }
        (Function::Product, _) => with.make(Product),
        (Function::Min, _) => {
            with_native!(argument, T => with.make(Extreme::<T, false>(PhantomData)), _ => return Err(missing()))
        }
        (Function::Max, _) => {
            with_native!(argument, T => with.make(Extreme::<T, true>(PhantomData)), _ => return Err(missing()))
        }
        (&Function::Variance { sample, root }, _) => with.make(Variance { sample, root }),
        (&Function::Shape { kurtosis }, _) => with.make(Shape { kurtosis }),
        (&Function::Pairs(statistic), _) => with.make(Pairs(statistic)),
        _ => return Err(missing()),
    })
}

/// The type of the column that [`reducer_input`] makes. Only its width means anything.
pub fn reducer_input_type(function: &Function, argument: DataType) -> DataType {
    match function {
        Function::Count => DataType::UInt8,
        Function::Pairs(_) => DataType::Int128,
        _ => argument,
    }
}

/// A function's arguments as the one column that its reducer reads, null where any of them is.
pub fn reducer_input(pool: &Pool, function: &Function, args: &Batch) -> Result<Array> {
    let data_type = reducer_input_type(function, DataType::Null);
    match function {
        Function::Count => Ok(Array::new(
            data_type,
            Buffer::<u8>::scratch(pool, args.rows())?,
            all_valid(pool, args)?,
        )),
        Function::Pairs(_) => {
            let (ys, xs) = (args.column(0).flatten(pool)?, args.column(1).flatten(pool)?);
            let pairs = ys.values::<f64>().iter().zip(xs.values::<f64>()).map(|(&y, &x)| [y, x]);
            Ok(Array::new(data_type, Buffer::collect(pool, pairs)?, all_valid(pool, args)?))
        }
        _ => args.column(0).flatten(pool),
    }
}

pub(crate) fn all_valid(pool: &Pool, args: &Batch) -> Result<Option<Bitmap>> {
    args.columns()
        .iter()
        .try_fold(None, |all, arg| Bitmap::both(pool, all.as_ref(), arg.bitmap(pool)?.as_ref()))
}

#[derive(Clone, Copy)]
struct Count;

impl Reducer for Count {
    type Input = u8;
    type State = i64;
    type Output = i64;

    #[inline(always)]
    fn update(self, count: &mut i64, _: u8) {
        *count += 1;
    }

    fn update_all(self, count: &mut i64, rows: &[u8]) {
        *count += rows.len() as i64;
    }

    #[inline]
    fn merge(self, count: &mut i64, other: &i64) {
        *count += other;
    }

    #[inline]
    fn finish(self, count: &i64) -> Result<Option<i64>> {
        Ok(Some(*count))
    }
}

/// Of a batch of values of up to 64 bits. Their halves are summed apart, in lanes that cannot overflow.
fn narrow_sum<T: Copy + Into<i128>>(values: &[T]) -> i128 {
    let add = |(high, low): (i64, u64), &value: &T| {
        let value = value.into() as i64;
        (high + (value >> 32), low + u64::from(value as u32))
    };
    let (high, low) = vectorized(
        #[inline(always)]
        || values.iter().fold((0, 0), add),
    );
    (i128::from(high) << 32) + i128::from(low)
}

/// The state is twice the sum, plus one once there has been a value. It cannot overflow.
#[derive(Clone, Copy)]
struct NarrowSum<T>(PhantomData<T>);

impl<T: Native + Into<i128>> Reducer for NarrowSum<T> {
    type Input = T;
    type State = i128;
    type Output = i128;

    #[inline(always)]
    fn update(self, state: &mut i128, value: T) {
        *state = state.wrapping_add(value.into() << 1) | 1;
    }

    fn update_all(self, state: &mut i128, values: &[T]) {
        self.merge(state, &(narrow_sum(values) << 1 | i128::from(!values.is_empty())));
    }

    #[inline]
    fn merge(self, state: &mut i128, other: &i128) {
        *state = (*state + (other & !1)) | other & 1;
    }

    #[inline]
    fn finish(self, state: &i128) -> Result<Option<i128>> {
        Ok((state & 1 == 1).then_some(state >> 1))
    }
}

/// An exact sum and a count, from which `finish` makes the result, unless it is out of range.
#[derive(Clone, Copy)]
struct WideSum<T, F> {
    finish: F,
    input: PhantomData<T>,
}

impl<T, F> WideSum<T, F> {
    fn new<O>(finish: F) -> Self
    where
        F: Fn(i128, u64) -> Option<O>,
    {
        Self { finish, input: PhantomData }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Total {
    sum: i128,
    /// How often the sum has wrapped, so that the order of the terms cannot matter.
    wraps: i64,
    count: u64,
}

impl<T: Native + Into<i128>, O: Pod + Send, F: Fn(i128, u64) -> Option<O> + Copy + Send + 'static>
    Reducer for WideSum<T, F>
{
    type Input = T;
    type State = Total;
    type Output = O;

    #[inline(always)]
    fn update(self, total: &mut Total, value: T) {
        if size_of::<T>() == 16 {
            return self.merge(total, &Total { sum: value.into(), wraps: 0, count: 1 });
        }
        total.sum = total.sum.wrapping_add(value.into());
        total.count += 1;
    }

    fn update_all(self, total: &mut Total, values: &[T]) {
        if size_of::<T>() == 16 {
            return values.iter().for_each(|&value| self.update(total, value));
        }
        self.merge(total, &Total { sum: narrow_sum(values), wraps: 0, count: values.len() as u64 });
    }

    #[inline(always)]
    fn merge(self, total: &mut Total, other: &Total) {
        let (sum, wrapped) = total.sum.overflowing_add(other.sum);
        let wraps = total.wraps + other.wraps + if wrapped { other.sum.signum() as i64 } else { 0 };
        *total = Total { sum, wraps, count: total.count + other.count };
    }

    #[inline]
    fn finish(self, total: &Total) -> Result<Option<O>> {
        let result = || {
            (self.finish)(total.sum, total.count).filter(|_| total.wraps == 0).ok_or_else(too_large)
        };
        (total.count > 0).then(result).transpose()
    }
}

fn too_large() -> Error {
    Error::data("a sum is out of range for its type").with_help("cast the values to DOUBLE")
}

/// The empty state is -0.0, which no sum reaches once 0.0 has been added to its terms.
#[derive(Clone, Copy)]
struct FloatSum;

impl Reducer for FloatSum {
    type Input = f64;
    type State = f64;
    type Output = f64;

    fn empty(self) -> f64 {
        -0.0
    }

    #[inline(always)]
    fn update(self, sum: &mut f64, value: f64) {
        *sum += value + 0.0;
    }

    #[inline]
    fn merge(self, sum: &mut f64, other: &f64) {
        *sum += other;
    }

    #[inline]
    fn finish(self, sum: &f64) -> Result<Option<f64>> {
        Ok((sum.to_bits() != self.empty().to_bits()).then_some(*sum))
    }
}

#[derive(Clone, Copy)]
struct FloatAverage;

impl Reducer for FloatAverage {
    type Input = f64;
    type State = [f64; 2];
    type Output = f64;

    #[inline(always)]
    fn update(self, state: &mut [f64; 2], value: f64) {
        self.merge(state, &[value, 1.0]);
    }

    #[inline(always)]
    fn merge(self, state: &mut [f64; 2], [sum, count]: &[f64; 2]) {
        *state = [state[0] + sum, state[1] + count];
    }

    fn finish(self, &[sum, count]: &[f64; 2]) -> Result<Option<f64>> {
        Ok((count > 0.0).then(|| sum / count))
    }
}

#[derive(Clone, Copy)]
struct Product;

impl Reducer for Product {
    type Input = f64;
    type State = [f64; 2];
    type Output = f64;

    fn empty(self) -> [f64; 2] {
        [1.0, 0.0]
    }

    fn update(self, state: &mut [f64; 2], value: f64) {
        self.merge(state, &[value, 1.0]);
    }

    fn merge(self, state: &mut [f64; 2], [product, count]: &[f64; 2]) {
        *state = [state[0] * product, state[1] + count];
    }

    fn finish(self, &[product, count]: &[f64; 2]) -> Result<Option<f64>> {
        Ok((count > 0.0).then_some(product))
    }
}

/// The state is the months, days, microseconds and count.
#[derive(Clone, Copy)]
struct IntervalSum {
    average: bool,
}

impl Reducer for IntervalSum {
    type Input = Interval;
    type State = [i128; 4];
    type Output = Interval;

    fn update(self, state: &mut [i128; 4], value: Interval) {
        self.merge(state, &[value.months.into(), value.days.into(), value.micros.into(), 1]);
    }

    fn merge(self, state: &mut [i128; 4], other: &[i128; 4]) {
        state.iter_mut().zip(other).for_each(|(part, other)| *part += other);
    }

    fn finish(self, &[months, days, micros, count]: &[i128; 4]) -> Result<Option<Interval>> {
        let divisor = if self.average { count.max(1) } else { 1 };
        let days = days + months % divisor * 30;
        let micros = micros + days % divisor * i128::from(cupful_column::calendar::MICROS_PER_DAY);
        let result = || {
            Some(Interval {
                months: (months / divisor).try_into().ok()?,
                days: (days / divisor).try_into().ok()?,
                micros: (micros / divisor).try_into().ok()?,
            })
        };
        (count > 0).then(|| result().ok_or_else(too_large)).transpose()
    }
}

#[derive(Clone, Copy)]
struct Extreme<T, const MAX: bool>(PhantomData<T>);

/// A value that is meaningful only if `seen`, padded to whole words.
trait Slot: Native {
    type Words: Pod + Send;
}

macro_rules! slots {
    ($words:literal: $($native:ty),*) => {$(
        impl Slot for $native {
            type Words = [u64; $words];
        }
    )*};
}
slots!(1: i8, i16, i32, u8, u16, u32, f32);
slots!(2: i64, u64, f64);
slots!(3: i128, Interval);

#[inline(always)]
fn read_slot<T: Slot>(words: &T::Words) -> (T, bool) {
    let bytes = bytemuck::bytes_of(words);
    (bytemuck::pod_read_unaligned(&bytes[..size_of::<T>()]), bytes[size_of::<T>()] != 0)
}

impl<T: Slot, const MAX: bool> Reducer for Extreme<T, MAX> {
    type Input = T;
    type State = T::Words;
    type Output = T;

    #[inline(always)]
    fn update(self, state: &mut T::Words, value: T) {
        let (best, seen) = read_slot::<T>(state);
        let is_better = if MAX { best.sql_less(value) } else { value.sql_less(best) };
        let best = std::hint::select_unpredictable(is_better | !seen, value, best);
        let bytes = bytemuck::bytes_of_mut(state);
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&best));
        bytes[size_of::<T>()] = 1;
    }

    fn update_all(self, state: &mut T::Words, values: &[T]) {
        let (best, seen) = read_slot::<T>(state);
        let is_better = |value: T| if MAX { best.sql_less(value) } else { value.sql_less(best) };
        // Soon most batches have no better value, which is quick to see.
        if !seen
            || vectorized(
                #[inline(always)]
                || values.iter().fold(false, |any, &value| any | is_better(value)),
            )
        {
            let better = |best: T, value: T| {
                let is_better = if MAX { best.sql_less(value) } else { value.sql_less(best) };
                if is_better { value } else { best }
            };
            values
                .iter()
                .copied()
                .reduce(better)
                .into_iter()
                .for_each(|best| self.update(state, best));
        }
    }

    #[inline(always)]
    fn merge(self, state: &mut T::Words, other: &T::Words) {
        if let (value, true) = read_slot::<T>(other) {
            self.update(state, value);
        }
    }

    #[inline]
    fn finish(self, state: &T::Words) -> Result<Option<T>> {
        let (best, seen) = read_slot::<T>(state);
        Ok(seen.then_some(best))
    }
}
