//! Streams the left side past a right side that fits in memory. The left rows keep their order.

use std::sync::Arc;

use cupful_column::key::CodeCache;
use cupful_column::{Batch, Buffer, NO_ROW, Result, Vector};
use cupful_pipeline::{Context, Operator, Stage};
use cupful_spill::Partition;

use crate::AsofSpec;
use crate::spec::Candidates;
use crate::timeline::{ROW_BYTES, Timeline};

#[derive(Clone)]
pub(crate) struct Lookup(Arc<(Arc<AsofSpec>, Batch, Timeline)>);

impl Lookup {
    /// The last column of `right` is its row number.
    pub fn new(context: &Context, spec: &Arc<AsofSpec>, right: &Partition) -> Result<Self> {
        let team = context.team(right.rows());
        let right = right.load_coded(context, team)?;
        let timeline = Timeline::new(context, team, spec, &right, Some(spec.right_types.len()))?;
        Ok(Self(Arc::new((spec.clone(), right, timeline))))
    }
}

impl Stage for Lookup {
    fn shared_bytes(&self) -> usize {
        self.0.1.flat_bytes() + self.0.1.rows() * ROW_BYTES
    }

    fn operator(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Prober { lookup: self.clone(), cache: CodeCache::default(), output: None }))
    }
}

struct Prober {
    lookup: Lookup,
    cache: CodeCache,
    output: Option<Batch>,
}

impl Operator for Prober {
    fn push(&mut self, left: Batch) -> Result<()> {
        let (spec, right, timeline) = &*self.lookup.0;
        let pool = timeline.rows.pool();
        let candidates = |&forward: &bool| {
            let positions = timeline.neighbours(spec, &mut self.cache, &left, forward)?;
            let rows = Buffer::collect(
                pool,
                positions.iter().map(|&position| {
                    timeline.rows.get(position as usize).copied().unwrap_or(NO_ROW)
                }),
            )?;
            Ok(Candidates { rows, times: timeline.times.take_or_null(pool, &positions)? })
        };
        let matches = spec.choose(
            &spec.times(pool, &left)?,
            spec.ways().iter().map(candidates).collect::<Result<_>>()?,
        )?;
        let take =
            |column, rows: &[u32]| right.column(column).take_or_null(pool, rows).map(Vector::from);
        self.output = Some(spec.pair(pool, left, matches, take)?);
        Ok(())
    }

    fn pull(&mut self) -> Result<Option<Batch>> {
        Ok(self.output.take())
    }
}
