//! One aggregate's states for many groups. They can be updated, merged, exported as columns, and finished.

use std::ops::Range;

use cupful_column::simd::prefetch;
use cupful_column::{Array, Batch, Bitmap, Buffer, DataType, Pool, Result, Vector};

use crate::best::Best;
use crate::reducer::{Reducer, WithReducer, reducer_input, with_reducer};
use crate::{Aggregate, Function};

const FEW_GROUPS: usize = 16;
/// States larger than this are likely to have left the cache since the last batch.
const CACHED_BYTES: usize = 128 << 10;
const PREFETCH_ROWS: usize = 64;

pub(crate) trait Accumulator: Send {
    fn state_types(&self) -> Vec<DataType>;

    fn used_bytes(&self) -> usize;

    /// Adds empty states, or drops all of them if `groups` is zero.
    fn resize(&mut self, groups: usize) -> Result<()>;

    /// `groups` has each row's group, or is `None` if there is only one.
    fn update(&mut self, groups: Option<&[u32]>, input: &Batch) -> Result<()>;

    fn merge(&mut self, groups: &[u32], states: &[Vector]) -> Result<()>;

    fn export(&mut self, groups: Range<usize>) -> Result<Vec<Array>>;

    fn finish(&mut self, groups: Range<usize>) -> Result<Array>;
}

pub(crate) fn accumulator(
    pool: &Pool,
    aggregate: &Aggregate,
    input: &[DataType],
) -> Result<Box<dyn Accumulator>> {
    struct Make<'a>(&'a Pool, &'a Aggregate, DataType);
    impl WithReducer for Make<'_> {
        type Made = Box<dyn Accumulator>;
        fn make<R: Reducer>(self, reducer: R) -> Self::Made {
            let Self(pool, Aggregate { function, args, .. }, result) = self;
            Box::new(States {
                reducer,
                function: function.clone(),
                args: args.clone(),
                result,
                states: Buffer::new(pool),
            })
        }
    }
    let argument = aggregate.args.first().map_or(DataType::Null, |&arg| input[arg]);
    match aggregate.function.has_reducer(argument) {
        true => with_reducer(
            &aggregate.function,
            argument,
            Make(pool, aggregate, aggregate.result_type(input)),
        ),
        false if aggregate.function == Function::Digest => {
            Ok(Box::new(crate::digest::Digests::new(pool, aggregate.args[0])))
        }
        false if aggregate.function == Function::ApproximateDistinct => {
            Ok(Box::new(crate::sketch::Sketches::new(pool, aggregate.args[0])))
        }
        false => Ok(Box::new(Best::new(pool, aggregate, input))),
    }
}

struct States<R: Reducer> {
    reducer: R,
    function: Function,
    args: Vec<usize>,
    result: DataType,
    states: Buffer<R::State>,
}

impl<R: Reducer> States<R> {
    const WORDS: usize = size_of::<R::State>() / 8;

    /// Several running states for each of a few groups, in which neighbouring rows often meet.
    fn fold_few(&mut self, groups: &[u32], values: &[R::Input]) {
        let (reducer, (chunks, rest)) = (self.reducer, values.as_chunks::<4>());
        let (group_chunks, rest_groups) = groups.as_chunks::<4>();
        let mut partial = [[reducer.empty(); FEW_GROUPS]; 4];
        for (groups, chunk) in group_chunks.iter().zip(chunks) {
            (0..4).for_each(|lane| {
                reducer.update(&mut partial[lane][groups[lane] as usize % FEW_GROUPS], chunk[lane])
            });
        }
        rest_groups
            .iter()
            .zip(rest)
            .for_each(|(&group, &value)| reducer.update(&mut partial[0][group as usize], value));
        for lane in &partial {
            self.states.iter_mut().zip(lane).for_each(|(state, other)| reducer.merge(state, other));
        }
    }
}

impl<R: Reducer> Accumulator for States<R> {
    fn state_types(&self) -> Vec<DataType> {
        vec![DataType::Int64; Self::WORDS]
    }

    fn used_bytes(&self) -> usize {
        self.states.len() * size_of::<R::State>()
    }

    fn resize(&mut self, groups: usize) -> Result<()> {
        self.states.resize(groups, self.reducer.empty())
    }

    fn update(&mut self, groups: Option<&[u32]>, input: &Batch) -> Result<()> {
        let input = reducer_input(self.states.pool(), &self.function, &input.project(&self.args))?;
        let (reducer, values, validity, states) =
            (self.reducer, input.values::<R::Input>(), input.validity(), &mut self.states[..]);
        match groups {
            None if validity.all_valid() => reducer.update_all(&mut states[0], values),
            None if self.function == Function::Count => {
                reducer.update_all(&mut states[0], &values[..validity.count_valid(values.len())])
            }
            None => {
                let mut valid = Buffer::scratch(self.states.pool(), values.len())?;
                let (slots, mut count) = (&mut valid[..], 0);
                validity.for_each_valid(values.len(), |row| {
                    slots[count] = values[row];
                    count += 1;
                });
                reducer.update_all(&mut self.states[0], &valid[..count]);
            }
            Some(groups) if validity.all_valid() && has_long_runs(groups) => {
                let mut rest = values;
                for run in groups.chunk_by(u32::eq) {
                    let values = rest.split_off(..run.len()).unwrap_or_default();
                    reducer.update_all(&mut states[run[0] as usize], values);
                }
            }
            Some(groups)
                if validity.all_valid()
                    && states.len() <= FEW_GROUPS
                    && values.len() >= 16 * FEW_GROUPS =>
            {
                self.fold_few(groups, values)
            }
            Some(groups) if validity.all_valid() && size_of_val(states) > CACHED_BYTES => {
                for (row, (&group, &value)) in groups.iter().zip(values).enumerate() {
                    prefetch(
                        states,
                        groups.get(row + PREFETCH_ROWS).map_or(0, |&ahead| ahead as usize),
                    );
                    reducer.update(&mut states[group as usize], value)
                }
            }
            Some(groups) if validity.all_valid() => {
                groups.iter().zip(values).for_each(|(&group, &value)| {
                    reducer.update(&mut states[group as usize], value)
                });
            }
            Some(groups) => validity.for_each_valid(values.len(), |row| {
                reducer.update(&mut states[groups[row] as usize], values[row])
            }),
        }
        Ok(())
    }

    fn merge(&mut self, groups: &[u32], columns: &[Vector]) -> Result<()> {
        let pool = self.states.pool();
        let mut others = Buffer::<R::State>::scratch(pool, groups.len())?;
        for (index, column) in columns.iter().enumerate() {
            let slots = bytemuck::cast_slice_mut::<_, u64>(&mut others)
                .iter_mut()
                .skip(index)
                .step_by(Self::WORDS);
            slots.zip(column.flatten(pool)?.values()).for_each(|(slot, &word)| *slot = word);
        }
        groups.iter().zip(others.iter()).for_each(|(&group, other)| {
            self.reducer.merge(&mut self.states[group as usize], other)
        });
        Ok(())
    }

    fn export(&mut self, groups: Range<usize>) -> Result<Vec<Array>> {
        let words: &[u64] = bytemuck::cast_slice(&self.states[groups]);
        let column = |index| {
            Buffer::collect(
                self.states.pool(),
                words.iter().copied().skip(index).step_by(Self::WORDS),
            )
        };
        (0..Self::WORDS)
            .map(|index| Ok(Array::new(DataType::Int64, column(index)?, None)))
            .collect()
    }

    fn finish(&mut self, groups: Range<usize>) -> Result<Array> {
        let states = &self.states[groups];
        collect_results(self.states.pool(), self.result, states.len(), |index| {
            self.reducer.finish(&states[index])
        })
    }
}

/// As the groups of rows in time order do.
fn has_long_runs(groups: &[u32]) -> bool {
    const LONG: usize = 64;
    let changes = |groups: &[u32]| {
        groups.iter().zip(&groups[1..]).filter(|(left, right)| left != right).count()
    };
    groups.len() >= LONG && changes(&groups[..LONG]) <= 2 && changes(groups) * LONG < groups.len()
}

/// An array of what `result` gives for each row, in order.
#[inline(always)]
pub fn collect_results<T: bytemuck::Pod>(
    pool: &Pool,
    data_type: DataType,
    rows: usize,
    mut result: impl FnMut(usize) -> Result<Option<T>>,
) -> Result<Array> {
    let (mut values, mut valid) = (Buffer::scratch(pool, rows)?, Buffer::scratch(pool, rows)?);
    for (row, (value, valid)) in values.iter_mut().zip(valid.iter_mut()).enumerate() {
        let result = result(row)?;
        (*valid, *value) = (u8::from(result.is_some()), result.unwrap_or(T::zeroed()));
    }
    let validity = if valid.contains(&0) {
        Bitmap::from_values(pool, &valid, |flag| flag == 1)?
    } else {
        None
    };
    Ok(Array::new(data_type, values, validity))
}
