//! Scan nodes: tells a source which fields and rows are wanted.

use std::ops::Range;
use std::sync::Arc;

use cupful_column::{Array, Batch, Buffer, DataType, Pool, Result};
use cupful_expr::{Evaluator, Expr};
use cupful_join::Sieve;
use cupful_pipeline::{Picker, Pipeline, Predicate, Reader, ScanFilter, ScanRequest};
use cupful_plan::{Column, Source};
use cupful_spill::Workspace;

use crate::hints::hint;
use crate::interpreter::{Interpreter, columns_of, entry, ids_of, positions};
use crate::sieves::{Sifter, Target};

/// A sieve that lets less through is applied before any other column is read.
const MAX_OWN_STEP_SHARE: f64 = 0.25;

impl Interpreter<'_> {
    pub fn scan(
        &self,
        source: &Source,
        columns: &[(Column, usize)],
        filters: &[Expr],
        wanted: &[Column],
        only_extremes: bool,
    ) -> Result<Pipeline> {
        let (context, storage) = (self.context, self.storage);
        let field = |column: &Column| {
            entry(columns.iter().map(|(own, field)| (own.id, field)), column).copied()
        };

        let bounds = self
            .bounds
            .iter()
            .filter(|bound| columns.iter().any(|(column, _)| bound.columns().contains(&column.id)));
        let hint_of = |filter: &Expr| {
            let [column] = columns_of([filter])[..] else { return None };
            let field = field(&column).ok()?;
            hint(context, filter, field, source.is_partition_field(field))
        };
        let (mut steps, mut sieves, mut hints) = (
            Vec::new(),
            Vec::new(),
            Vec::from_iter(filters.iter().chain(bounds).filter_map(hint_of)),
        );
        let mut targets = Vec::from_iter(&self.sieves);
        targets.sort_by(|left, right| left.share.total_cmp(&right.share));
        for Target { sieve, column: sifted, share, .. } in targets {
            for &(column, field) in columns.iter().filter(|(column, _)| column.id == *sifted) {
                sieves.push((sieve.clone(), column));
                hints.extend(sieve.hint(field));
                if *share < MAX_OWN_STEP_SHARE {
                    steps.push((Vec::new(), std::mem::take(&mut sieves)));
                }
            }
        }
        let [early, late] = put_text_last(filters);
        steps.extend([(early, sieves), (late, Vec::new())]);
        steps.retain(|(conditions, sieves)| !conditions.is_empty() || !sieves.is_empty());
        let is_filtered = !steps.is_empty();
        let request = ScanRequest {
            monitor: context.monitor.clone(),
            fields: wanted.iter().map(field).collect::<Result<_>>()?,
            filters: steps
                .into_iter()
                .map(|(conditions, sieves)| scan_filter(context, conditions, sieves, field))
                .collect::<Result<_>>()?,
            only_extremes: only_extremes && !is_filtered,
            hints,
        };
        Ok(match *source {
            Source::Csv(ref table) => cupful_csv::scan(context, storage, table.clone(), request)?,
            Source::Provided(ref table) => table.scan(context, request)?,
            Source::Parquet(ref table) => {
                cupful_parquet::scan(context, storage, table.clone(), request, cupful_expr::cast)
            }
            Source::Exchange(ref exchange) => {
                let rows = crate::exchange::scan(context, storage, exchange.clone())
                    .pick(request.all_fields());
                // Rows count as scanned once, where they come from.
                ScanRequest { monitor: Default::default(), ..request }.apply_to(rows, &context.pool)
            }
            Source::Stored(ref slice) => cupful_store::scan(context, (**slice).clone(), request),
            Source::Range { start, step, rows } => Pipeline::new(RangeSource {
                pool: context.pool.clone(),
                start,
                step,
                rows,
                batch_rows: context.tuning.batch_rows as u64,
                next: Arc::default(),
                request,
            }),
        })
    }
}

/// Text costs most to read, so the conditions on it make a second step, with any that they may be guarding.
fn put_text_last(conditions: &[Expr]) -> [Vec<Expr>; 2] {
    let [mut early, mut late] = [Vec::new(), Vec::new()];
    for condition in conditions {
        let reads_text = columns_of([condition]).iter().any(|column| column.data_type.is_view());
        let is_early = !reads_text && (late.is_empty() || condition.cannot_fail());
        if is_early { &mut early } else { &mut late }.push(condition.clone());
    }
    [early, late]
}

fn scan_filter(
    space: &Arc<Workspace>,
    conditions: Vec<Expr>,
    sieves: Vec<(Arc<Sieve>, Column)>,
    field: impl Fn(&Column) -> Result<usize>,
) -> Result<ScanFilter> {
    let keys = Vec::from_iter(sieves.iter().map(|(_, column)| column.expr()));
    let tested = columns_of(conditions.iter().chain(&keys));
    let (space, layout) = (space.clone(), ids_of(&tested));
    let condition =
        (!conditions.is_empty()).then(|| Expr::and(conditions)?.positioned(&layout)).transpose()?;
    let sifter = |(sieve, column)| Ok(Sifter::new(sieve, positions(&layout, &[column])?[0]));
    let sifters = sieves.into_iter().map(sifter).collect::<Result<Vec<_>>>()?;
    let open = move || {
        let (pool, mut sifters) = (space.pool.clone(), sifters.clone());
        let mut evaluator =
            condition.as_ref().map(|condition| Evaluator::new(&space, condition)).transpose()?;
        Ok(Box::new(move |batch: &Batch| {
            let sifted = sifters
                .iter_mut()
                .try_fold(None, |selected, sifter| sifter.narrow(&pool, batch, selected))?;
            match &mut evaluator {
                Some(evaluator) => evaluator.select(batch, sifted.as_deref()),
                None => sifted.map_or_else(|| Buffer::collect(&pool, 0..batch.rows() as u32), Ok),
            }
        }) as Predicate)
    };
    Ok(ScanFilter {
        fields: tested.iter().map(field).collect::<Result<_>>()?,
        open: Arc::new(open),
    })
}

#[derive(Clone)]
struct RangeSource {
    pool: Pool,
    start: i64,
    step: i64,
    rows: u64,
    batch_rows: u64,
    next: Arc<std::sync::atomic::AtomicU64>,
    request: ScanRequest,
}

impl cupful_pipeline::Source for RangeSource {
    fn max_readers(&self) -> usize {
        self.rows.div_ceil(self.batch_rows) as usize
    }

    fn is_counted(&self) -> bool {
        self.request.is_whole()
    }

    fn reader(&self, _: usize) -> Result<Box<dyn Reader>> {
        Ok(Box::new(RangeReader {
            picker: self.request.picker(&self.pool)?,
            source: self.clone(),
            claimed: None,
        }))
    }
}

struct RangeReader {
    source: RangeSource,
    picker: Picker,
    claimed: Option<Range<u64>>,
}

impl Reader for RangeReader {
    fn next_morsel(&mut self) -> Result<Option<u64>> {
        let RangeSource { rows, batch_rows, ref next, .. } = self.source;
        let morsel = next.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        self.claimed = Some(morsel * batch_rows..rows.min((morsel + 1) * batch_rows))
            .filter(|rows| !rows.is_empty());
        Ok(self.claimed.as_ref().map(|_| morsel))
    }

    fn morsel_rows(&mut self) -> Result<u64> {
        Ok(self.claimed.as_ref().map_or(0, |rows| rows.end - rows.start))
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let (Some(claimed), RangeSource { pool, start, step, .. }) =
            (self.claimed.take(), &self.source)
        else {
            return Ok(None);
        };
        let rows = (claimed.end - claimed.start) as usize;
        let value = |row: usize| {
            start.wrapping_add(((claimed.start + row as u64) as i64).wrapping_mul(*step))
        };
        self.picker
            .pick(rows, |_, selected| {
                let values =
                    Array::new(DataType::Int64, Buffer::collect(pool, (0..rows).map(value))?, None);
                Ok(selected
                    .map_or(Ok(values.clone()), |selected| values.take(pool, selected))?
                    .into())
            })
            .map(Some)
    }
}
