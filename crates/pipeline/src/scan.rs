//! What a query asks of a file reader, so that it converts only the columns and rows that are needed.

use std::ops::Bound;
use std::sync::Arc;

use cupful_column::{Batch, Buffer, Pool, Result, Value, Vector};

/// Gives the rows of a batch that pass.
pub type Predicate = Box<dyn FnMut(&Batch) -> Result<Buffer<u32>> + Send>;

/// Rows whose field is null or outside the bounds are not wanted. A reader may skip them or not.
#[derive(Clone, Debug)]
pub struct RangeHint {
    pub field: usize,
    pub least: Bound<Value>,
    pub most: Bound<Value>,
}

#[derive(Clone, Default)]
pub struct ScanRequest {
    pub fields: Vec<usize>,
    /// The fields that the predicate reads, in the order that it expects.
    pub filter_fields: Vec<usize>,
    /// Makes each thread's predicate.
    pub filter: Option<Arc<dyn Fn() -> Result<Predicate> + Send + Sync>>,
    pub hints: Vec<RangeHint>,
}

impl ScanRequest {
    /// Every field that will be read, once each, in order.
    pub fn all_fields(&self) -> Vec<usize> {
        let fields: std::collections::BTreeSet<_> =
            self.fields.iter().chain(&self.filter_fields).copied().collect();
        fields.into_iter().collect()
    }

    pub fn picker(&self, pool: &Pool) -> Result<Picker> {
        Ok(Picker {
            pool: pool.clone(),
            predicate: self.filter.as_ref().map(|open| open()).transpose()?,
            request: self.clone(),
        })
    }
}

/// One thread's way of making the requested batch from a source's rows.
pub struct Picker {
    pool: Pool,
    request: ScanRequest,
    predicate: Option<Predicate>,
}

impl Picker {
    /// `load` gives one field of the selected rows, or of all `rows`. It is called once for each field.
    pub fn pick(
        &mut self,
        rows: usize,
        mut load: impl FnMut(usize, Option<&[u32]>) -> Result<Vector>,
    ) -> Result<Batch> {
        let ScanRequest { fields, filter_fields, .. } = &self.request;
        let tested = Batch::new(
            filter_fields.iter().map(|&field| load(field, None)).collect::<Result<_>>()?,
            rows,
        );
        let selected = self.predicate.as_mut().map(|predicate| predicate(&tested)).transpose()?;
        let selected = selected.as_deref().filter(|selected| selected.len() < rows);
        let column = |field: &usize| match (
            filter_fields.iter().position(|tested| tested == field),
            selected,
        ) {
            (Some(index), Some(selected)) => tested.column(index).take(&self.pool, selected),
            (Some(index), None) => Ok(tested.column(index).clone()),
            (None, _) => load(*field, selected),
        };
        Ok(Batch::new(
            fields.iter().map(column).collect::<Result<_>>()?,
            selected.map_or(rows, <[u32]>::len),
        ))
    }
}
