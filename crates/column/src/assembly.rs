//! Columns of a known length, which a team fills, each member in its own rows.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::builder::{check_heap_size, clear_nulls, move_text};
use crate::{Array, Bitmap, Buffer, DataType, Error, Pool, Result, Team, Validity, Vector, View};

/// The shape of the columns. All their long text goes in one heap.
pub struct Assembly<'a> {
    pub pool: &'a Pool,
    pub types: &'a [DataType],
    pub rows: usize,
    pub max_heap_bytes: usize,
}

/// The rows that one job has yet to fill.
pub struct Span<'a, 'b> {
    common: &'b Common<'a>,
    next_row: usize,
    values: Vec<&'a mut [u8]>,
}

struct Common<'a> {
    rows: usize,
    /// For each column, empty until its first null.
    validity: Vec<Mutex<Buffer<u64>>>,
    longest: Vec<AtomicUsize>,
    /// How much of the heap is taken, and the rest.
    heap: Mutex<(usize, &'a mut [u8])>,
}

impl Assembly<'_> {
    /// Each job comes with how many rows `work` will append for it. They follow those of the job before.
    pub fn fill<J>(
        self,
        team: Team<'_>,
        jobs: impl Iterator<Item = Result<(usize, J)>> + Send,
        work: impl Fn(J, &mut Span<'_, '_>) -> Result<()> + Sync,
    ) -> Result<Vec<Array>> {
        let Self { pool, types, rows, max_heap_bytes } = self;
        check_heap_size(max_heap_bytes)?;
        let mut heap = Buffer::scratch(pool, max_heap_bytes)?;
        let column = |data_type: &DataType| Buffer::scratch(pool, rows * data_type.width());
        let mut values = types.iter().map(column).collect::<Result<Vec<_>>>()?;
        let common = Common {
            rows,
            validity: types.iter().map(|_| Buffer::new(pool).into()).collect(),
            longest: types.iter().map(|_| 0.into()).collect(),
            heap: Mutex::new((0, &mut heap)),
        };
        let (mut free, mut next_row) = (Vec::from_iter(values.iter_mut().map(|all| &mut **all)), 0);
        let spans = jobs.map(|job| {
            let (rows, job) = job?;
            let cut = |(free, data_type): (_, &DataType)| split_off(free, rows * data_type.width());
            let values = free.iter_mut().zip(types).map(cut).collect::<Result<_>>()?;
            let span = Span { common: &common, next_row, values };
            next_row += rows;
            Ok((job, span))
        });
        team.share(spans, |job: Result<_>| job.and_then(|(job, mut span)| work(job, &mut span)))?;
        let Common { validity, longest, heap: used, .. } = common;
        let used = used.into_inner().0;
        heap.truncate(used);
        let heap = heap.freeze();
        let parts = types.iter().zip(values).zip(validity.into_iter().zip(longest));
        let arrays = parts.map(|((&data_type, values), (validity, longest))| {
            let validity = Some(validity.into_inner()).filter(|words| !words.is_empty());
            let (validity, longest) = (validity.map(Bitmap::from_words), longest.into_inner());
            Array::from_parts(data_type, values.freeze(), validity, heap.clone(), longest)
        });
        Ok(arrays.collect())
    }
}

impl Span<'_, '_> {
    pub fn append(&mut self, pool: &Pool, columns: &[Vector], rows: usize) -> Result<()> {
        let common = self.common;
        for (index, (free, column)) in self.values.iter_mut().zip(columns).enumerate() {
            let array = column.flatten(pool)?;
            let values = split_off(free, array.value_bytes().len())?;
            values.copy_from_slice(array.value_bytes());
            if let Validity(Some(valid)) = array.validity()
                && array.validity().count_valid(rows) < rows
            {
                let mut words = common.validity[index].lock();
                words.resize(common.rows.div_ceil(64), u64::MAX)?;
                clear_nulls(&mut words, self.next_row, valid, rows);
            }
            let mut longest = array.longest();
            if longest > View::MAX_INLINE {
                let views: &mut [View] = bytemuck::cast_slice_mut(values);
                let (offset, heap) = common.take_heap(views.iter().map(View::heap_len).sum())?;
                longest = move_text(views, array.heap(), heap, offset);
            }
            common.longest[index].fetch_max(longest, Relaxed);
        }
        self.next_row += rows;
        Ok(())
    }
}

impl<'a> Common<'a> {
    fn take_heap(&self, bytes: usize) -> Result<(usize, &'a mut [u8])> {
        let (used, free) = &mut *self.heap.lock();
        *used += bytes;
        Ok((*used - bytes, split_off(free, bytes)?))
    }
}

fn split_off<'a>(free: &mut &'a mut [u8], bytes: usize) -> Result<&'a mut [u8]> {
    free.split_off_mut(..bytes).ok_or_else(|| Error::internal("rows are larger than announced"))
}
