//! The loops that turn a function of values into a function of vectors.
//!
//! Fixed-width kernels run over null rows too, and never branch on failure: they only note that
//! some row failed, and a second pass finds out whether it was one that counts.

use bytemuck::Pod;
use cupful_column::simd::writing;
use cupful_column::{
    Allowance, Array, Bitmap, Buffer, Builder, Cells, DataType, Error, Pool, Result, Validity,
    Vector, View,
};

use crate::signature::Binding;

pub(crate) type Kernel = Box<dyn FnMut(&Call<'_>) -> Result<Array> + Send>;

/// The lesson of an error from a batch whose result is too large: fewer rows at a time would do.
pub(crate) struct TooManyRows;

pub(crate) struct Call<'a> {
    pub pool: &'a Pool,
    /// For what a kernel keeps from one call to the next, and could do without.
    pub caches: &'a Allowance,
    /// Flat or constant.
    pub args: &'a [Vector],
    pub rows: usize,
    pub result: DataType,
    /// The most text that a result of several rows may hold.
    pub max_bytes: usize,
    /// A failing row becomes null.
    pub lenient: bool,
    pub failure: &'a dyn Fn(&[Vector], usize) -> Error,
}

pub(crate) fn kernel(
    result: DataType,
    run: impl FnMut(&Call<'_>) -> Result<Array> + Send + 'static,
) -> Result<Binding> {
    Ok(Binding::Kernel(result, Box::new(run)))
}

/// A kernel that is called for each row where no argument is null, and pushes one value.
pub(crate) fn by_row(
    result: DataType,
    mut run: impl FnMut(&Row<'_>, &mut Builder) -> Result<()> + Send + 'static,
) -> Result<Binding> {
    kernel(result, move |call| call.by_row(true, &mut run))
}

impl<'a> Call<'a> {
    /// Valid where every argument is.
    pub fn validity(&self) -> Result<Option<Bitmap>> {
        self.args.iter().try_fold(None, |all, arg| {
            Bitmap::both(self.pool, all.as_ref(), arg.bitmap(self.pool)?.as_ref())
        })
    }

    /// An argument's bytes, if they are the same in every row.
    pub fn constant_bytes(&self, index: usize) -> Option<&'a [u8]> {
        match &self.args[index] {
            Vector::Constant(value, _) if value.validity().get(0) => {
                Some(value.cells().bytes_at(0))
            }
            _ => None,
        }
    }

    pub fn flat(&self, index: usize) -> Result<Array> {
        self.args[index].flatten(self.pool)
    }

    pub fn array<R: Pod>(&self, values: Buffer<R>) -> Result<Array> {
        Ok(Array::new(self.result, values, self.validity()?))
    }

    pub fn map<A: Pod, R: Pod>(&self, apply: impl Fn(A) -> R) -> Result<Array> {
        self.try_map(|value| (apply(value), false))
    }

    /// Maps the last argument. `apply` flags the values on which it fails.
    pub fn try_map<A: Pod, R: Pod>(&self, apply: impl Fn(A) -> (R, bool)) -> Result<Array> {
        let input = self.flat(self.args.len() - 1)?;
        let values = input.values::<A>();
        let mut results = Buffer::scratch(self.pool, self.rows)?;
        let failed = fill(&mut results, values.iter().map(|&value| apply(value)));
        self.settle(results, failed, &|row| apply(values[row]).1)
    }

    pub fn zip<A: Pod, B: Pod, R: Pod>(&self, apply: impl Fn(A, B) -> R) -> Result<Array> {
        self.try_zip(|left, right| (apply(left, right), false))
    }

    /// Combines the last two arguments. `apply` flags the pairs on which it fails.
    pub fn try_zip<A: Pod, B: Pod, R: Pod>(
        &self,
        apply: impl Fn(A, B) -> (R, bool),
    ) -> Result<Array> {
        let first = self.args.len() - 2;
        let (left, right) = (self.flat(first)?, &self.args[first + 1]);
        let (lefts, rights) = (left.values::<A>(), right.base().values::<B>());
        let mut results = Buffer::scratch(self.pool, self.rows)?;
        let failed = match (right, rights) {
            (Vector::Constant(..), &[right]) => {
                fill(&mut results, lefts.iter().map(|&left| apply(left, right)))
            }
            _ => fill(
                &mut results,
                lefts.iter().zip(rights).map(|(&left, &right)| apply(left, right)),
            ),
        };
        self.settle(results, failed, &|row| apply(lefts[row], rights[right.base_row(row)]).1)
    }

    fn settle<R: Pod>(
        &self,
        results: Buffer<R>,
        any_failed: bool,
        fails: &dyn Fn(usize) -> bool,
    ) -> Result<Array> {
        let array = self.array(results)?;
        if any_failed { self.without_failures(array, fails) } else { Ok(array) }
    }

    #[cold]
    fn without_failures(&self, array: Array, fails: &dyn Fn(usize) -> bool) -> Result<Array> {
        let validity = array.validity();
        match (0..self.rows).find(|&row| validity.get(row) && fails(row)) {
            Some(row) if !self.lenient => Err((self.failure)(self.args, row)),
            _ => {
                let validity =
                    Bitmap::from_fn(self.pool, self.rows, |row| validity.get(row) && !fails(row))?;
                Ok(array.with_validity(validity))
            }
        }
    }

    /// Tests the bytes of the first argument.
    pub fn test_bytes(&self, mut test: impl FnMut(&[u8]) -> bool) -> Result<Array> {
        let input = self.flat(0)?;
        let heap: &[u8] = input.heap();
        let views = input.values::<View>().iter();
        self.array(Buffer::collect(self.pool, views.map(|view| u8::from(test(view.bytes(heap)))))?)
    }

    fn columns(&self) -> Vec<Argument<'_>> {
        self.args.iter().map(Argument::new).collect()
    }

    /// What `value` gives for each row where no argument is null.
    #[inline(always)]
    pub fn map_rows<R: Pod>(
        &self,
        mut value: impl FnMut(&Row<'_>) -> R,
    ) -> Result<(Buffer<R>, Option<Bitmap>)> {
        let (columns, bitmap) = (self.columns(), self.validity()?);
        let validity = Validity(bitmap.as_ref().map(Bitmap::words));
        let mut values = Buffer::scratch(self.pool, self.rows)?;
        writing(
            &mut values,
            #[inline(always)]
            |values| {
                for (index, slot) in values.iter_mut().enumerate() {
                    *slot = match validity.get(index) {
                        true => value(&Row { call: self, columns: &columns, index }),
                        false => R::zeroed(),
                    };
                }
            },
        );
        Ok((values, bitmap))
    }

    /// The text that `write` appends for each row where no argument is null.
    #[inline(always)]
    pub fn write_rows(
        &self,
        mut write: impl FnMut(&Row<'_>, &mut Buffer<u8>) -> Result<()>,
    ) -> Result<Array> {
        let (columns, bitmap) = (self.columns(), self.validity()?);
        let validity = Validity(bitmap.as_ref().map(Bitmap::words));
        let mut text = Buffer::with_capacity(self.pool, (32 * self.rows).min(self.max_bytes))?;
        let mut ends = Buffer::scratch(self.pool, self.rows)?;
        for (index, end) in ends.iter_mut().enumerate() {
            if validity.get(index) {
                write(&Row { call: self, columns: &columns, index }, &mut text)?;
            }
            *end = text.len();
            self.check_total(text.len())?;
        }
        Ok(self.cut_text(text, &ends)?.with_validity(bitmap))
    }

    /// The values that lie end to end in `text`.
    pub fn cut_text(&self, text: Buffer<u8>, ends: &[usize]) -> Result<Array> {
        let (mut start, mut longest) = (0, 0);
        let view = |&end: &usize| {
            let start = std::mem::replace(&mut start, end);
            longest = longest.max(end - start);
            View::within(&text, start, end - start)
        };
        let views = Buffer::collect(self.pool, ends.iter().map(view))?;
        self.check_length(longest)?;
        Ok(Array::from_parts(self.result, views.freeze(), None, text.freeze(), longest))
    }

    /// Calls `run` to push each row's value. With `skip_nulls`, a null argument gives a null.
    pub fn by_row(
        &self,
        skip_nulls: bool,
        mut run: impl FnMut(&Row<'_>, &mut Builder) -> Result<()>,
    ) -> Result<Array> {
        let columns = self.columns();
        let bitmap = if skip_nulls { self.validity()? } else { None };
        let validity = Validity(bitmap.as_ref().map(Bitmap::words));
        let mut out = Builder::new(self.pool, self.result);
        out.reserve(self.rows)?;
        for index in 0..self.rows {
            if validity.get(index) {
                run(&Row { call: self, columns: &columns, index }, &mut out)?
            } else {
                out.push_null()?
            }
            self.check_total(out.heap_bytes())?;
        }
        Ok(out.finish())
    }

    /// Asks for fewer rows at a time if their text is too much.
    #[inline]
    pub fn check_total(&self, bytes: usize) -> Result<()> {
        match bytes > self.max_bytes && self.rows > 1 {
            true => {
                Err(Error::internal("an expression made too much text").with_lesson(TooManyRows))
            }
            false => Ok(()),
        }
    }

    /// Refuses, before it is built, a value longer than a row may be.
    pub fn check_length(&self, bytes: usize) -> Result<()> {
        match bytes > self.pool.max_row_bytes().min(self.max_bytes.saturating_mul(1024)) {
            true => Err(Error::needs_budget(
                format_args!("a text of {bytes} bytes"),
                bytes.saturating_mul(16),
            )),
            false => Ok(()),
        }
    }
}

#[inline(always)]
pub(crate) fn is_ascii(text: &[u8]) -> bool {
    !cupful_column::has_byte(text, |bytes| bytes.simd_gt(0x7f))
}

#[inline(always)]
fn fill<R>(results: &mut [R], values: impl Iterator<Item = (R, bool)>) -> bool {
    writing(
        results,
        #[inline(always)]
        |results| {
            let mut failed = false;
            for (slot, (value, fails)) in results.iter_mut().zip(values) {
                *slot = value;
                failed |= fails;
            }
            failed
        },
    )
}

/// An argument, made ready to be read a row at a time.
pub(crate) struct Argument<'a> {
    pub cells: Cells<'a>,
    /// Empty unless it is text or binary.
    pub views: &'a [View],
    /// The step between its rows, which is zero for a constant.
    pub step: usize,
}

impl<'a> Argument<'a> {
    pub fn new(arg: &'a Vector) -> Self {
        let cells = arg.base().cells();
        let views = if cells.data_type.is_view() { cells.typed() } else { &[] };
        Self { cells, views, step: usize::from(matches!(arg, Vector::Flat(_))) }
    }
}

/// One row of a call's arguments.
pub(crate) struct Row<'a> {
    call: &'a Call<'a>,
    columns: &'a [Argument<'a>],
    index: usize,
}

impl<'a> Row<'a> {
    pub fn len(&self) -> usize {
        self.columns.len()
    }

    #[inline]
    pub fn cell(&self, arg: usize) -> (&Cells<'a>, usize) {
        let Argument { cells, step, .. } = &self.columns[arg];
        (cells, self.index * step)
    }

    pub fn is_valid(&self, arg: usize) -> bool {
        let (cells, row) = self.cell(arg);
        cells.validity.get(row)
    }

    #[inline]
    pub fn get<T: Pod>(&self, arg: usize) -> T {
        let (cells, row) = self.cell(arg);
        cells.typed()[row]
    }

    /// An argument that may have been left out.
    pub fn optional<T: Pod>(&self, arg: usize) -> Option<T> {
        (arg < self.len()).then(|| self.get(arg))
    }

    #[inline(always)]
    pub fn bytes(&self, arg: usize) -> &'a [u8] {
        let Argument { cells, views, step } = &self.columns[arg];
        views[self.index * step].bytes(cells.heap)
    }

    /// Text is checked where it enters the engine.
    #[inline]
    pub fn text(&self, arg: usize) -> &'a str {
        match self.bytes(arg) {
            // SAFETY: ASCII is UTF-8.
            ascii if is_ascii(ascii) => unsafe { std::str::from_utf8_unchecked(ascii) },
            other => std::str::from_utf8(other).unwrap_or_default(),
        }
    }

    /// Pushes the value, or fails the row if there is none.
    #[inline]
    pub fn push_or_fail<T: Pod>(&self, out: &mut Builder, value: Option<T>) -> Result<()> {
        match value {
            Some(value) => out.push(value),
            None => self.fail(out),
        }
    }

    pub fn fail(&self, out: &mut Builder) -> Result<()> {
        if self.call.lenient {
            out.push_null()
        } else {
            Err((self.call.failure)(self.call.args, self.index))
        }
    }

    pub fn check_length(&self, bytes: usize) -> Result<()> {
        self.call.check_length(bytes)
    }
}
