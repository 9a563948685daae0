//! What a query asks of a file reader, so that it converts only the columns and rows that are needed.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use cupful_column::compare::comparator;
use cupful_column::select::within;
use cupful_column::{Array, Batch, Buffer, Pool, Result, Value, Vector};

/// Gives the rows of a batch that pass.
pub type Predicate = Box<dyn FnMut(&Batch) -> Result<Buffer<u32>> + Send>;

/// A function of one value, which gives `None` where it fails.
pub type Image = Arc<dyn Fn(&Array) -> Option<Array> + Send + Sync>;

/// Rows whose field is outside all the ranges are not wanted. A reader may skip them or not.
#[derive(Clone)]
pub struct RangeHint {
    pub field: usize,
    /// If present, the ranges are of this function of the field, which turns bounds into bounds.
    pub image: Option<Image>,
    pub ranges: Vec<[Bound<Value>; 2]>,
    pub wants_nulls: bool,
}

impl RangeHint {
    /// Whether a block could have a wanted row. `overlaps` is asked only if it has values.
    pub fn admits(
        &self,
        has_nulls: bool,
        has_values: bool,
        overlaps: impl FnOnce() -> bool,
    ) -> bool {
        self.wants_nulls && has_nulls || has_values && !self.ranges.is_empty() && overlaps()
    }

    /// Whether a wanted value could lie between these, each one value of the field's type if it is known.
    pub fn overlaps(&self, least: Option<&Array>, most: Option<&Array>) -> bool {
        let rules_out = |bound: &Bound<Value>,
                         extreme: Option<&Array>,
                         beyond: std::cmp::Ordering| {
            let (Bound::Included(value) | Bound::Excluded(value), Some(extreme)) = (bound, extreme)
            else {
                return false;
            };
            let order = value
                .to_array(extreme.data_type())
                .map(|value| comparator(value.data_type())(&extreme.cells(), 0, &value.cells(), 0));
            order.is_ok_and(|order| {
                order == beyond || (order.is_eq() && matches!(bound, Bound::Excluded(_)))
            })
        };
        let [least, most] =
            [least, most].map(|end| self.image.as_ref().map_or(end.cloned(), |image| image(end?)));
        self.ranges.iter().any(|[start, end]| {
            !rules_out(end, least.as_ref(), std::cmp::Ordering::Greater)
                && !rules_out(start, most.as_ref(), std::cmp::Ordering::Less)
        })
    }
}

#[derive(Clone)]
pub struct ScanFilter {
    /// The fields that the predicate reads, in the order that it expects.
    pub fields: Vec<usize>,
    /// Makes each thread's predicate.
    pub open: Arc<dyn Fn() -> Result<Predicate> + Send + Sync>,
}

#[derive(Clone, Default)]
pub struct ScanRequest {
    pub fields: Vec<usize>,
    /// The fields of each are read only in the rows that pass those before it.
    pub filters: Vec<ScanFilter>,
    pub hints: Vec<RangeHint>,
    /// Any rows will do whose fields have the same least and greatest values.
    pub only_extremes: bool,
    pub monitor: cupful_spill::Monitor,
}

impl ScanRequest {
    /// Every field that will be read, once each, in order.
    pub fn all_fields(&self) -> Vec<usize> {
        let fields: std::collections::BTreeSet<_> = self
            .fields
            .iter()
            .chain(self.filters.iter().flat_map(|filter| &filter.fields))
            .copied()
            .collect();
        fields.into_iter().collect()
    }

    /// Whether every row is wanted.
    pub fn is_whole(&self) -> bool {
        self.filters.is_empty() && self.hints.is_empty() && !self.only_extremes
    }

    pub fn is_tested(&self, field: usize) -> bool {
        self.filters.iter().any(|filter| filter.fields.contains(&field))
    }

    /// Whether a file is worth reading, given the values of its partition fields, which follow the `stored` ones.
    pub fn may_match_partition(
        &self,
        stored: usize,
        value: impl Fn(usize) -> Result<Vector>,
    ) -> Result<bool> {
        for hint in self.hints.iter().filter(|hint| hint.field >= stored) {
            let value = value(hint.field - stored)?;
            let (value, is_null) = (Some(value.base()), !value.base().validity().get(0));
            if !hint.admits(is_null, !is_null, || hint.overlaps(value, value)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn picker(&self, pool: &Pool) -> Result<Picker> {
        let steps = self.filters.iter().map(|filter| &filter.fields).chain([&self.fields]);
        let uses =
            steps.enumerate().flat_map(|(step, own)| own.iter().map(move |&field| (field, step)));
        let mut last_steps = BTreeMap::new();
        last_steps.extend(uses);
        Ok(Picker {
            last_steps,
            pool: pool.clone(),
            predicates: self.filters.iter().map(|filter| (filter.open)()).collect::<Result<_>>()?,
            request: self.clone(),
        })
    }
}

/// One thread's way of making the requested batch from a source's rows.
pub struct Picker {
    pool: Pool,
    request: ScanRequest,
    predicates: Vec<Predicate>,
    /// For each field, the last filter that reads it. The output counts as one more.
    last_steps: BTreeMap<usize, usize>,
}

impl Picker {
    /// `load` gives one field of the selected rows, or of all `rows`. It is called once for each field.
    pub fn pick(
        &mut self,
        rows: usize,
        mut load: impl FnMut(usize, Option<&[u32]>) -> Result<Vector>,
    ) -> Result<Batch> {
        let (pool, ScanRequest { fields, filters, monitor, .. }) = (&self.pool, &self.request);
        monitor.count_scanned(rows);
        let (mut loaded, mut selected) = (BTreeMap::new(), None::<Buffer<u32>>);
        let mut batch_of =
            |fields: &[usize], loaded: &BTreeMap<usize, Vector>, selected: Option<&[u32]>| {
                let column = |&field: &usize| match loaded.get(&field) {
                    Some(vector) => Ok(vector.clone()),
                    None => load(field, selected),
                };
                fields
                    .iter()
                    .map(column)
                    .collect::<Result<_>>()
                    .map(|columns| Batch::new(columns, selected.map_or(rows, <[u32]>::len)))
            };
        for (index, (filter, predicate)) in filters.iter().zip(&mut self.predicates).enumerate() {
            let tested = batch_of(&filter.fields, &loaded, selected.as_deref())?;
            let passed = (tested.rows() > 0).then(|| predicate(&tested)).transpose()?;
            let passed = passed.filter(|passed| passed.len() < tested.rows());
            for (&field, vector) in filter.fields.iter().zip(tested.into_columns()) {
                match self.last_steps[&field] > index {
                    true => loaded.insert(field, vector),
                    false => loaded.remove(&field),
                };
            }
            let Some(passed) = passed else { continue };
            for vector in loaded.values_mut() {
                *vector = vector.take(pool, &passed)?;
            }
            selected = Some(within(selected, passed));
        }
        batch_of(fields, &loaded, selected.as_deref())
    }
}
