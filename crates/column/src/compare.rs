//! Comparing rows of two columns of one type.

use std::cmp::Ordering;

use crate::{Cells, DataType, Native, View, with_native, with_width};

/// Orders two values that are not null. Chosen once per column, called once per pair.
pub type Comparator = fn(&Cells<'_>, usize, &Cells<'_>, usize) -> Ordering;

pub fn comparator(data_type: DataType) -> Comparator {
    with_native!(data_type,
        T => |left, row, right, other| left.typed::<T>()[row].sql_order(right.typed()[other]),
        _ => |left, row, right, other| left.typed::<View>()[row].order(left.heap, &right.typed()[other], right.heap))
}

/// Each comparison would wait for a view and then its text. With no branch on either, many are fetched at once.
fn fetch_texts(cells: Cells<'_>, rows: &[u32]) {
    const CACHED_BYTES: usize = 256 << 10;
    if cells.heap.len() > CACHED_BYTES {
        let views = cells.typed::<View>();
        rows.iter().for_each(|&row| views[row as usize].prefetch(cells.heap));
    }
}

/// Sets `differs[i]` where `left[i]` is not identical to `right[right_rows[i]]`. Nulls are
/// identical to each other, and both sides must be canonical.
pub fn mark_different(left: Cells<'_>, right: Cells<'_>, right_rows: &[u32], differs: &mut [u8]) {
    #[inline(always)]
    fn mark<T: bytemuck::Pod>(
        (left, right): (Cells<'_>, Cells<'_>),
        right_rows: &[u32],
        differs: &mut [u8],
        same: impl Fn(&T, &T) -> bool,
    ) {
        let right_values = right.typed::<T>();
        let rows = left.typed::<T>().iter().zip(right_rows).zip(differs);
        if left.validity.all_valid() && right.validity.all_valid() {
            rows.for_each(|((value, &other), differs)| {
                *differs |= u8::from(!same(value, &right_values[other as usize]))
            });
        } else {
            for (row, ((value, &other), differs)) in rows.enumerate() {
                let (valid, other_valid) =
                    (left.validity.get(row), right.validity.get(other as usize));
                *differs |= u8::from(
                    (valid != other_valid) | (valid & !same(value, &right_values[other as usize])),
                );
            }
        }
    }
    if left.longest > View::MAX_INLINE {
        fetch_texts(right, right_rows);
        mark((left, right), right_rows, differs, |view: &View, other| {
            view.equals(left.heap, other, right.heap)
        });
    } else {
        with_width!(left.data_type, T => mark((left, right), right_rows, differs, T::eq));
    }
}
