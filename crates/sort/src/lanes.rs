//! A sort key as a series of unsigned words, which order the rows when compared in turn.

use std::cmp::Ordering;

use cupful_column::compare::{Comparator, comparator};
use cupful_column::{Buffer, Cells, Native, Pool, Result, View, with_native};

/// A word of text holds so many bytes, then how many of them there were, or one more if it goes on.
const TEXT_BYTES: usize = 7;
const MAX_DEPTH: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SortKey {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    pub const fn ascending(column: usize) -> Self {
        Self { column, descending: false, nulls_first: false }
    }

    pub const fn reversed(self) -> Self {
        Self { column: self.column, descending: !self.descending, nulls_first: !self.nulls_first }
    }
}

/// Compares whole rows, for where they are too few to be worth turning into words.
#[derive(Clone)]
pub struct RowOrder(Vec<(SortKey, Comparator)>);

impl RowOrder {
    pub fn new(keys: &[SortKey], type_of: impl Fn(usize) -> cupful_column::DataType) -> Self {
        Self(keys.iter().map(|&key| (key, comparator(type_of(key.column)))).collect())
    }

    #[inline]
    pub fn compare(
        &self,
        left: &[Cells<'_>],
        row: usize,
        right: &[Cells<'_>],
        other: usize,
    ) -> Ordering {
        self.compare_from(0, left, row, right, other)
    }

    #[inline]
    pub(crate) fn compare_from(
        &self,
        first_key: usize,
        left: &[Cells<'_>],
        row: usize,
        right: &[Cells<'_>],
        other: usize,
    ) -> Ordering {
        for (key, compare) in &self.0[first_key..] {
            let (left, right) = (&left[key.column], &right[key.column]);
            let (order, reverse) = match (left.validity.get(row), right.validity.get(other)) {
                (true, true) => (compare(left, row, right, other), key.descending),
                (valid, other_valid) => (other_valid.cmp(&valid), key.nulls_first),
            };
            if order.is_ne() {
                return if reverse { order.reverse() } else { order };
            }
        }
        Ordering::Equal
    }
}

/// A word for each row. Rows whose words differ are in the order of their words.
pub fn leading_words(pool: &Pool, key: SortKey, cells: &Cells<'_>) -> Result<Buffer<u64>> {
    let mut words = Buffer::scratch(pool, cells.len)?;
    if cells.data_type.width() > 8 && !cells.data_type.is_view() {
        // Sums are this wide, yet nearly all fit in their low word. The rest tie at its ends.
        const LEAST: u128 = (1 << 127) - (1 << 63);
        let flip = if key.descending { u64::MAX } else { 0 };
        with_native!(cells.data_type, T => for (word, value) in words.iter_mut().zip(cells.typed::<T>()) {
            *word = value.rank().saturating_sub(LEAST).min(u64::MAX.into()) as u64 ^ flip;
        }, _ => {});
    } else {
        Lane::default().skip_flag_unless(false).load(key, cells, 0..cells.len, &mut words);
    }
    cells
        .validity
        .for_each_null(cells.len, |row| words[row] = if key.nulls_first { 0 } else { u64::MAX });
    Ok(words)
}

/// One word of a key: its null flag at depth zero, then its value.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lane {
    pub key: usize,
    depth: usize,
}

impl Lane {
    /// Whether text has tied for so long that comparing the rest whole is quicker.
    pub fn is_deep(self) -> bool {
        self.depth > MAX_DEPTH
    }

    /// Moves past the null flag if it tells nothing.
    pub fn skip_flag_unless(self, has_nulls: bool) -> Self {
        Self { depth: self.depth.max(usize::from(!has_nulls)), ..self }
    }

    pub fn next(self, key_goes_on: bool) -> Self {
        if key_goes_on {
            Self { depth: self.depth + 1, ..self }
        } else {
            Self { key: self.key + 1, depth: 0 }
        }
    }

    /// Writes this word of each row. Returns whether the key has more words for any of them.
    #[inline(always)]
    pub fn load(
        self,
        key: SortKey,
        cells: &Cells<'_>,
        rows: impl Iterator<Item = usize> + Clone,
        words: &mut [u64],
    ) -> bool {
        let slots = words.iter_mut().zip(rows.clone());
        if self.depth == 0 {
            slots.for_each(|(word, row)| {
                *word = u64::from(cells.validity.get(row) == key.nulls_first)
            });
            return true;
        }
        let flip = if key.descending { u64::MAX } else { 0 };
        let goes_on = with_native!(cells.data_type, T => {
            let (values, is_high) = (cells.typed::<T>(), size_of::<T>() > 8 && self.depth == 1);
            slots.for_each(|(word, row)| *word = (values[row].rank() >> if is_high { 64 } else { 0 }) as u64 ^ flip);
            is_high
        }, _ => {
            let (views, mut goes_on) = (cells.typed::<View>(), false);
            for (word, row) in slots {
                let value = text_word(&views[row], cells.heap, (self.depth - 1) * TEXT_BYTES);
                goes_on |= value as u8 as usize > TEXT_BYTES;
                *word = value ^ flip;
            }
            goes_on
        });
        if !cells.validity.all_valid() {
            words
                .iter_mut()
                .zip(rows)
                .for_each(|(word, row)| *word &= u64::from(cells.validity.get(row)).wrapping_neg());
        }
        goes_on
    }
}

#[inline(always)]
fn text_word(view: &View, heap: &[u8], start: usize) -> u64 {
    let left = view.len().saturating_sub(start);
    let bytes = if left == 0 {
        0
    } else if view.is_inline() {
        (view.inline_rank() >> 32 << 32 << (8 * start) >> 64) as u64
    } else {
        // The last eight bytes can always be read, since the text is longer than that.
        let from = start.min(view.len() - 8);
        u64::from_be_bytes(*view.bytes(heap)[from..].first_chunk().unwrap()) << (8 * (start - from))
    };
    bytes & !0xff | left.min(TEXT_BYTES + 1) as u64
}
