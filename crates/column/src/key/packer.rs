//! Packs rows into as few bits as the values seen so far allow, widening when one does not fit.
//!
//! A lane only ever grows, by a bit or more, so the layout changes a bounded number of times.

use std::sync::Arc;

use super::interner::{Interner, MAX_CODE_BITS};
use super::layout::{ColumnLayout, Form, Lane, Layout, NULL_LANE, squeeze_head};
use crate::simd::writing;
use crate::{Array, Buffer, DataType, Pool, Result, Vector, View, with_integer, with_width};

/// After so many layouts, rows are packed at full width, so that the layouts kept stay few.
const MAX_ROW_LAYOUTS: usize = 24;
/// Such keys are too wide to be their own slots, and far from filling a word, so spare bits cost nothing.
const ROOMY_KEY_BITS: std::ops::Range<usize> = 25..44;

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// Every bit counts, since it may decide whether the key is its own slot.
    Keys,
    /// Lanes get spare bits, since each change of layout ends the pages being filled.
    Rows,
}

pub struct Packed {
    pub words: Buffer<u64>,
    /// The columns whose bytes the caller must store, nulls included.
    pub tails: Vec<Array>,
}

pub struct Packer {
    pool: Pool,
    purpose: Purpose,
    layout: Arc<Layout>,
    /// For each lane, whether its range comes from any value yet.
    fitted: Vec<[bool; 3]>,
    interners: Vec<Option<Interner>>,
    changes: usize,
}

impl Packer {
    /// The dictionaries of all text columns together stay near `dictionary_bytes`.
    pub fn for_rows(pool: &Pool, types: &[DataType], dictionary_bytes: usize) -> Self {
        let interners = Interner::for_each_text(pool, types, dictionary_bytes);
        let column = |(&data_type, interner): (&DataType, &Option<_>)| {
            let form = match data_type.is_view() {
                true if interner.is_some() => Form::Coded,
                true => Form::Inline,
                false => Form::Fixed,
            };
            ColumnLayout { data_type, form, lanes: Default::default() }
        };
        Self {
            pool: pool.clone(),
            purpose: Purpose::Rows,
            layout: Arc::new(Layout::new(types.iter().zip(&interners).map(column).collect())),
            fitted: vec![[false; 3]; types.len()],
            interners,
            changes: 0,
        }
    }

    /// It has no dictionaries: a table codes its own text.
    pub(super) fn for_keys(pool: &Pool, types: &[DataType]) -> Self {
        Self { purpose: Purpose::Keys, ..Self::for_rows(pool, types, 0) }
    }

    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    /// No row's coded columns stand for more long text than this.
    pub fn coded_heap_bytes(&self) -> usize {
        let coded = self
            .layout
            .columns
            .iter()
            .zip(&self.interners)
            .filter(|(column, _)| column.form == Form::Coded);
        coded
            .filter_map(|(_, interner)| Some(interner.as_ref()?.longest()))
            .filter(|&len| len > View::MAX_INLINE)
            .sum()
    }

    /// The dictionaries that coded columns refer to, in any layout so far.
    pub fn into_dictionaries(self) -> Result<Vec<Option<Array>>> {
        let used = |interner: Option<Interner>| interner.filter(|own| own.entries().len > 0);
        self.interners
            .into_iter()
            .map(|own| used(own).map(Interner::into_values).transpose())
            .collect()
    }

    /// Packs the rows. Or, if they do not fit, changes the layout and returns `None`.
    pub fn try_pack(&mut self, columns: &[Vector], rows: usize) -> Result<Option<Packed>> {
        let layout = self.layout.clone();
        let mut packed =
            Packed { words: Buffer::zeroed(&self.pool, rows * layout.words())?, tails: Vec::new() };
        let mut scratch = Buffer::scratch(&self.pool, rows)?;
        let mut changed: Option<Vec<ColumnLayout>> =
            (self.changes == 0).then(|| layout.columns.clone());
        for (index, (vector, column)) in columns.iter().zip(&layout.columns).enumerate() {
            let input = match (column.form, &mut self.interners[index]) {
                (Form::Coded, Some(interner)) => interner.intern(vector)?.map(Input::Codes),
                _ => Input::plain(&self.pool, column.form, vector)?,
            };
            let Some(input) = input else {
                let form = if column.form == Form::Coded { Form::Inline } else { Form::Tail };
                changed.get_or_insert_with(|| layout.columns.clone())[index] =
                    ColumnLayout { form, lanes: Default::default(), ..*column };
                self.fitted[index] = [false; 3];
                continue;
            };
            let is_roomy = ROOMY_KEY_BITS.contains(&layout.bits()) && columns.len() <= 4;
            let spare_bits = u32::from(self.purpose == Purpose::Rows || is_roomy);
            input.for_each_lane(column, self.fitted[index], &mut scratch, |which, values| {
                let (lane, fitted) = (column.lanes[which], &mut self.fitted[index][which]);
                if !lane.deposit(values, &mut packed.words) {
                    let lanes =
                        &mut changed.get_or_insert_with(|| layout.columns.clone())[index].lanes;
                    lanes[which] = match (which, column.form) {
                        (NULL_LANE, _) => Lane { base: 0, bits: 1, offset: 0 },
                        (_, Form::Coded) => widen_codes(values),
                        _ => widen(fitted.then_some(lane), values, spare_bits, most_bits(column)),
                    };
                    *fitted = true;
                } else {
                    *fitted |= !input.is_all_null();
                }
            });
            if let (Form::Tail, Input::Values(array)) = (column.form, input) {
                packed.tails.push(array);
            }
        }
        let Some(mut columns) = changed else { return Ok(Some(packed)) };
        self.changes += 1;
        if self.purpose == Purpose::Rows && self.changes >= MAX_ROW_LAYOUTS {
            columns.iter_mut().for_each(widen_fully);
        }
        self.layout = Arc::new(Layout::new(columns));
        Ok(None)
    }

    /// Whether the layout can express these keys, and every later one will.
    pub(super) fn holds(&self, keys: &[Vector], rows: usize) -> Result<bool> {
        Ok(self.fitted.iter().all(|lanes| lanes[0]) && self.pack_known(keys, rows)?.1.is_none())
    }

    /// Packs keys with the layout as it is, and flags the rows that it cannot express, if any.
    pub(super) fn pack_known(
        &self,
        keys: &[Vector],
        rows: usize,
    ) -> Result<(Buffer<u64>, Option<Buffer<u8>>)> {
        let pool = &self.pool;
        let (mut words, mut scratch) = (Buffer::zeroed(pool, rows)?, Buffer::scratch(pool, rows)?);
        let (mut outside, mut any_outside) = (Buffer::<u8>::zeroed(pool, rows)?, false);
        for (key, column) in keys.iter().zip(&self.layout.columns) {
            let array = key.flatten(pool)?;
            if array.longest() > View::MAX_INLINE {
                let views = array.values::<View>();
                array
                    .validity()
                    .for_each_valid(rows, |row| outside[row] |= u8::from(!views[row].is_inline()));
                any_outside = true;
            }
            Input::Values(array).for_each_lane(column, [true; 3], &mut scratch, |which, values| {
                let lane = column.lanes[which];
                if !lane.deposit(values, &mut words) {
                    any_outside = true;
                    writing(
                        &mut outside,
                        #[inline(always)]
                        |outside| {
                            outside
                                .iter_mut()
                                .zip(values)
                                .for_each(|(flag, &value)| *flag |= u8::from(!lane.holds(value)))
                        },
                    );
                }
            });
        }
        Ok((words, any_outside.then_some(outside)))
    }
}

enum Input {
    Codes(Buffer<u32>),
    Values(Array),
}

impl Input {
    /// `None` if text is too long for its form.
    fn plain(pool: &Pool, form: Form, vector: &Vector) -> Result<Option<Self>> {
        let array = vector.flatten(pool)?;
        let too_long = form == Form::Inline && Vector::Flat(array.clone()).heap_bytes() > 0;
        Ok((!too_long).then_some(Self::Values(array)))
    }

    fn is_all_null(&self) -> bool {
        matches!(self, Self::Values(array) if array.validity().count_valid(array.len()) == 0)
    }

    /// Calls `visit` with each lane's index and values. A null has its lane's base, so that all
    /// nulls pack alike, or any valid value if the lane will have to change anyway.
    fn for_each_lane(
        &self,
        column: &ColumnLayout,
        fitted: [bool; 3],
        scratch: &mut [u64],
        mut visit: impl FnMut(usize, &[u64]),
    ) {
        let array = match self {
            Self::Codes(codes) => return visit(0, load(codes, scratch, |&code| code.into())),
            Self::Values(array) => array,
        };
        let (validity, rows) = (array.validity(), array.len());
        let mut emit = |which: usize, values: &mut [u64]| {
            if !validity.all_valid() && column.form != Form::Tail {
                let lane = column.lanes[which];
                let mut filler = lane.base as u64;
                validity.for_each_null(rows, |row| values[row] = filler);
                if !fitted[which]
                    && let Some(&misfit) = values.iter().find(|&&value| !lane.holds(value))
                {
                    filler = misfit;
                    validity.for_each_null(rows, |row| values[row] = filler);
                }
            }
            visit(which, values);
        };
        let data_type = array.data_type();
        match column.form {
            Form::Tail => emit(0, load(array.values(), scratch, |view: &View| view.len() as u64)),
            Form::Inline | Form::Coded => {
                emit(0, load(array.values(), scratch, |view: &View| squeeze_head(view.head)));
                emit(1, load(array.values(), scratch, |view: &View| view.rest));
            }
            Form::Fixed if data_type.width() == 16 => {
                // The low word counts as signed, so that small negative values leave the high one zero.
                emit(0, load(array.values(), scratch, |&value: &i128| value as u64));
                emit(
                    1,
                    load(array.values(), scratch, |&value: &i128| {
                        (value.wrapping_sub((value as i64).into()) >> 64) as u64
                    }),
                );
            }
            Form::Fixed if data_type.width() == 8 && validity.all_valid() => {
                visit(0, array.values())
            }
            Form::Fixed => with_integer!(data_type,
                T => emit(0, load(array.values(), scratch, |&value: &T| value as _)),
                _ => with_width!(data_type, T => emit(0, load(array.values(), scratch, |&value: &T| value as _)))),
        }
        if !validity.all_valid() {
            scratch.fill(0);
            validity.for_each_null(rows, |row| scratch[row] = 1);
            visit(NULL_LANE, scratch);
        }
    }
}

#[inline(always)]
fn load<'a, T>(values: &[T], scratch: &'a mut [u64], widen: impl Fn(&T) -> u64) -> &'a mut [u64] {
    writing(
        scratch,
        #[inline(always)]
        |scratch| scratch.iter_mut().zip(values).for_each(|(slot, value)| *slot = widen(value)),
    );
    scratch
}

/// A lane with at least this many bits can hold any value of the column.
fn most_bits(column: &ColumnLayout) -> u32 {
    (column.data_type.width() as u32 * 8 + 1).min(64)
}

fn whole_lane(bits: u32) -> Lane {
    Lane { base: if bits == 64 { 0 } else { -1 << (bits - 1) }, bits, offset: 0 }
}

fn widen_codes(codes: &[u64]) -> Lane {
    let needed = 64 - codes.iter().fold(0, |all, code| all | code).leading_zeros();
    Lane { base: 0, bits: (needed + 2).min(MAX_CODE_BITS), offset: 0 }
}

/// A lane that holds `values` and all that `old` did, with its slack where the values are heading.
fn widen(old: Option<Lane>, values: &[u64], spare_bits: u32, most_bits: u32) -> Lane {
    let signed = || values.iter().map(|&value| i128::from(value as i64));
    let (mut low, mut high) = (signed().min().unwrap_or(0), signed().max().unwrap_or(0));
    let descending = old.is_some_and(|old| low < old.base.into());
    if let Some(old) = old {
        (low, high) =
            (low.min(old.base.into()), high.max(i128::from(old.base) + (1 << old.bits) - 1));
    }
    let needed = 128 - (high - low).leading_zeros();
    let bits = needed + if old.is_some() { 2 * spare_bits } else { spare_bits.min(needed) };
    if bits >= most_bits {
        return whole_lane(most_bits);
    }
    let slack = (1 << bits) - 1 - (high - low);
    let below = if descending {
        slack
    } else if old.is_some() {
        0
    } else {
        slack / 2
    };
    let floor = if low >= 0 { 0 } else { i64::MIN.into() };
    Lane { base: (low - below).max(floor) as i64, bits, offset: 0 }
}

fn widen_fully(column: &mut ColumnLayout) {
    let (low, high) = match column.form {
        Form::Fixed => (most_bits(column), if column.data_type.width() == 16 { 64 } else { 0 }),
        Form::Coded => (MAX_CODE_BITS + 1, 0),
        Form::Inline => (64, 64),
        Form::Tail => (33, 0),
    };
    let high = if high == 0 { Lane::default() } else { whole_lane(high) };
    column.lanes = [whole_lane(low), high, Lane { base: 0, bits: 1, offset: 0 }];
}
