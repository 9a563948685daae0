//! Aggregates over a moving frame, at a constant cost per row, for any reducer.
//!
//! The frame is two parts. The back is one running state, which rows join. The front has a state for
//! each of its suffixes, so rows can leave it; when it runs out, it is rebuilt from the back. Nothing
//! is ever subtracted, so floats do not drift, and `min` needs no special treatment.

use std::sync::Arc;

use cupful_aggregate::reducer::{
    Reducer, WithReducer, reducer_input, reducer_input_type, with_reducer,
};
use cupful_aggregate::{Function, collect_results};
use cupful_column::{DataType, Result};
use cupful_sort::{Groups, Sequence, Values};
use cupful_spill::{PagedArray, Workspace};

use crate::evaluation::{Column, Evaluate, Start};

pub(crate) fn evaluator(
    space: &Arc<Workspace>,
    groups: &Groups,
    function: &Function,
    args: &[usize],
    argument: DataType,
) -> Result<Start<Evaluate>> {
    struct Make<'a>(&'a Arc<Workspace>, Sequence, DataType);
    impl WithReducer for Make<'_> {
        type Made = Evaluate;
        fn make<R: Reducer>(self, reducer: R) -> Evaluate {
            let Self(space, input, result) = self;
            let suffixes = PagedArray::new(space, space.hold(space.tuning.batch_bytes));
            let mut frame = Sliding {
                reducer,
                joining: input.values(),
                leaving: input.values(),
                suffixes,
                start: 0,
                middle: 0,
                end: 0,
                back: reducer.empty(),
            };
            Box::new(move |places, frames| {
                let mut last = None;
                collect_results(&places.pool, result, frames.len(), |row| {
                    if row == 0 || frames[row] != frames[row - 1] {
                        last = reducer.finish(&frame.move_to(frames[row])?)?;
                    }
                    Ok(last)
                })
                .map(Column::Ready)
            })
        }
    }
    let input = groups.derived_sequence(args, reducer_input_type(function, argument), |batch| {
        reducer_input(&space.pool, function, batch)
    })?;
    let (space, function) = (space.clone(), function.clone());
    Ok(Box::new(move |_| {
        with_reducer(
            &function,
            argument,
            Make(&space, input.clone(), function.result_type(argument)),
        )
    }))
}

struct Sliding<R: Reducer> {
    reducer: R,
    joining: Values<R::Input>,
    leaving: Values<R::Input>,
    /// Entry `i` covers the last `i + 1` rows of the front.
    suffixes: PagedArray<R::State>,
    /// The front is `start..middle`, and the back `middle..end`.
    start: u64,
    middle: u64,
    end: u64,
    back: R::State,
}

impl<R: Reducer> Sliding<R> {
    #[inline(always)]
    fn move_to(&mut self, [start, end]: [u64; 2]) -> Result<R::State> {
        let reducer = self.reducer;
        if (start >= self.end) | (start < self.start) | (end < self.end) {
            (self.middle, self.end, self.back) = (start, start, reducer.empty());
        }
        if start > self.middle {
            self.rebuild_front(start)?;
        }
        self.start = start;
        while self.end < end {
            if let Some(value) = self.joining.get(self.end)? {
                reducer.update(&mut self.back, value);
            }
            self.end += 1;
        }
        if start == self.middle {
            return Ok(self.back);
        }
        let mut state = *self.suffixes.at(self.middle - start - 1)?;
        reducer.merge(&mut state, &self.back);
        Ok(state)
    }

    fn rebuild_front(&mut self, start: u64) -> Result<()> {
        let mut state = self.reducer.empty();
        for (index, position) in (0..).zip((start..self.end).rev()) {
            if let Some(value) = self.leaving.get(position)? {
                self.reducer.update(&mut state, value);
            }
            *self.suffixes.at(index)? = state;
        }
        (self.middle, self.back) = (self.end, self.reducer.empty());
        Ok(())
    }
}
