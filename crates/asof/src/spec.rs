//! What to match, and the choice between a row's backward and forward candidates.

use cupful_column::{
    Array, Batch, Buffer, DataType, Error, NO_ROW, Native, Physical, Pool, Result, Value, Vector,
    with_integer,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    Backward,
    Forward,
    Nearest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Matching {
    pub direction: Direction,
    pub allows_exact: bool,
    /// The greatest distance, inclusive: a float for floats, otherwise an integer in the time's stored units.
    pub tolerance: Option<Value>,
    /// Whether left rows with no match come out, with nulls.
    pub keeps_unmatched: bool,
}

/// Both sides start with the same keys and then the time. The output is the left columns, then the right.
pub struct AsofSpec {
    pub matching: Matching,
    pub key_count: usize,
    pub left_types: Vec<DataType>,
    pub right_types: Vec<DataType>,
    /// The right columns that are wanted.
    pub right_output: Vec<usize>,
}

/// Evaluates `$body` with `$T` as the type that stores times.
macro_rules! with_time {
    ($array:expr, $T:ident => $body:expr) => {
        cupful_column::with_number!($array.data_type(), $T => $body, _ => return Err(cupful_column::Error::internal("a time is not a number")))
    };
}
pub(crate) use with_time;

/// For each left row, a right row and its time. A null time means that there is none.
pub(crate) struct Candidates {
    pub rows: Buffer<u32>,
    pub times: Array,
}

impl AsofSpec {
    /// Each way to look: whether it is forwards.
    pub(crate) fn ways(&self) -> &'static [bool] {
        match self.matching.direction {
            Direction::Backward => &[false],
            Direction::Forward => &[true],
            Direction::Nearest => &[false, true],
        }
    }

    pub(crate) fn keys(&self) -> Vec<usize> {
        (0..self.key_count).collect()
    }

    pub(crate) fn times(&self, pool: &Pool, batch: &Batch) -> Result<Array> {
        batch.column(self.key_count).flatten(pool)
    }

    pub(crate) fn output_types(&self) -> Vec<DataType> {
        self.left_types
            .iter()
            .copied()
            .chain(self.right_output.iter().map(|&column| self.right_types[column]))
            .collect()
    }

    /// The right rows that can match: those with no null key or time.
    pub(crate) fn matchable(&self, pool: &Pool, batch: Batch) -> Result<Batch> {
        let mut flags = None;
        for column in &batch.columns()[..=self.key_count] {
            flags =
                cupful_column::Bitmap::both(pool, flags.as_ref(), column.bitmap(pool)?.as_ref())?;
        }
        let Some(flags) = flags else { return Ok(batch) };
        let (mut rows, mut count) = (Buffer::scratch(pool, batch.rows())?, 0);
        cupful_column::Validity(Some(flags.words()))
            .for_each_valid(batch.rows(), |row| (rows[count], count) = (row as u32, count + 1));
        batch.select(pool, &rows[..count])
    }

    /// Each left row's match, or `NO_ROW`, from its candidates in each of [`Self::ways`].
    pub(crate) fn choose(&self, times: &Array, mut ways: Vec<Candidates>) -> Result<Buffer<u32>> {
        fn nearest<T: Native, D: PartialOrd + Copy>(
            times: &Array,
            ways: &mut [Candidates],
            limit: Option<D>,
            distance: impl Fn(T, T) -> D,
        ) {
            for (row, &time) in times.values::<T>().iter().enumerate() {
                let found = ways
                    .iter()
                    .filter(|way| way.times.validity().get(row))
                    .map(|way| (way.rows[row], distance(time, way.times.values()[row])));
                let best = found
                    .filter(|&(_, distance)| limit.is_none_or(|limit| distance <= limit))
                    .reduce(|best, next| if next.1 < best.1 { next } else { best });
                ways[0].rows[row] = best.map_or(NO_ROW, |(right, _)| right);
            }
        }
        let tolerance = self.matching.tolerance.as_ref();
        // Equal infinities are no distance apart, and NaN is as far as can be from any number.
        let gap = |left: f64, right: f64| {
            if left.sql_equal(right) { 0.0 } else { (left - right).abs().min(f64::INFINITY) }
        };
        match times.data_type().physical() {
            _ if ways.len() == 1 && tolerance.is_none() => {
                let Candidates { rows, times } = &mut ways[0];
                times.validity().for_each_null(times.len(), |row| rows[row] = NO_ROW);
            }
            Physical::F64 => nearest(times, &mut ways, tolerance.and_then(Value::as_f64), gap),
            Physical::F32 => {
                nearest(times, &mut ways, tolerance.and_then(Value::as_f64), |left: f32, right| {
                    gap(left.into(), right.into())
                })
            }
            _ => with_integer!(times.data_type(), T => {
                nearest(times, &mut ways, tolerance.and_then(Value::stored).map(i128::unsigned_abs), |left: T, right| left.rank().abs_diff(right.rank()));
            }, _ => return Err(Error::internal("a time is not a number"))),
        }
        Ok(ways.swap_remove(0).rows)
    }

    /// The left rows beside their matches. `gather` gives a right column at some rows, with nulls for `NO_ROW`.
    pub(crate) fn pair(
        &self,
        pool: &Pool,
        mut left: Batch,
        mut matches: Buffer<u32>,
        gather: impl Fn(usize, &[u32]) -> Result<Vector>,
    ) -> Result<Batch> {
        if !self.matching.keeps_unmatched && matches.contains(&NO_ROW) {
            let rows = cupful_column::select::rows_where(pool, &matches, |row| row != NO_ROW)?;
            left = left.take(pool, &rows)?;
            matches = Buffer::collect(pool, rows.iter().map(|&row| matches[row as usize]))?;
        }
        self.right_output
            .iter()
            .try_fold(left, |batch, &column| Ok(batch.with_column(gather(column, &matches)?)))
    }
}
