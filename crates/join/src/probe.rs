//! Probes a table with one batch at a time, and hands on the result in bounded pieces.
//!
//! Pairs are first only indexes. Conditions see just the columns they need, and output columns are
//! gathered for the pairs that pass.

use std::ops::Range;
use std::sync::Arc;

use cupful_column::key::CodeCache;
use cupful_column::select::rows_where;
use cupful_column::{Batch, Buffer, Dictionary, NO_ROW, Result, Vector};
use cupful_expr::{Evaluator, Expr};
use cupful_pipeline::{Operator, Stage};

use crate::pairs::{Pairs, Rows};
use crate::spec::Alone;
use crate::table::Table;
use crate::{Output, Side};

/// Short runs of indexes are written in whole groups of this many, to avoid a branch on their length.
const GROUP: usize = 16;

pub(crate) struct ProbeStage(pub Arc<Table>);

impl Stage for ProbeStage {
    fn shared_bytes(&self) -> usize {
        self.0.used_bytes()
    }

    fn operator(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Prober::new(self.0.clone())?))
    }
}

pub(crate) struct Prober {
    table: Arc<Table>,
    cache: CodeCache,
    /// The condition on pairs, and the columns that it reads.
    residual: Option<(Evaluator, Vec<Output>)>,
    max_pairs: usize,
    ready: Option<Batch>,
    current: Option<Current>,
}

struct Current {
    batch: Batch,
    /// The build rows that the whole batch has yet to be paired with, one after another.
    crossed: Range<u32>,
    /// Otherwise, those that each probe row has yet to be paired with.
    candidates: Buffer<[u32; 2]>,
    matched: Buffer<u8>,
    next_row: usize,
    /// How many candidates a row tries in this round, when one match is all it needs.
    quota: u32,
}

impl Prober {
    pub fn new(table: Arc<Table>) -> Result<Self> {
        let (spec, left_count) = (&table.spec, table.spec.types[0].len());
        let mut terms = Vec::from_iter(spec.residual.clone());
        for inequality in &table.unsearched {
            let [left, right] = inequality.columns;
            let name = [[">", ">="], ["<", "<="]][usize::from(inequality.order.is_lt())]
                [usize::from(inequality.or_equal)];
            terms.push(Expr::call(
                name,
                [
                    Expr::column(left, spec.types[0][left]),
                    Expr::column(left_count + right, spec.types[1][right]),
                ],
            )?);
        }
        let (mut residual, mut types) = (None, spec.output_types());
        if !terms.is_empty() {
            let condition = Expr::and(terms)?;
            let columns = Vec::from_iter(condition.columns());
            types.extend(columns.iter().map(|&column| {
                *spec.types.iter().flatten().nth(column).unwrap_or(&cupful_column::DataType::Null)
            }));
            let source = |&column: &usize| {
                column.checked_sub(left_count).map_or(Output::Column(Side::Left, column), |right| {
                    Output::Column(Side::Right, right)
                })
            };
            residual = Some((
                Evaluator::new(&table.space, &condition.positioned(&columns)?)?,
                columns.iter().map(source).collect(),
            ));
        }
        Ok(Self {
            max_pairs: table.space.batch_rows(types),
            table,
            cache: CodeCache::default(),
            residual,
            ready: None,
            current: None,
        })
    }

    fn probe_alone(&self) -> Alone {
        *self.table.side.other().of(&self.table.emit.alone)
    }

    /// Starts on a batch. `matched` flags the rows that have matched in other tables.
    pub fn start(&mut self, batch: Batch, mut matched: Buffer<u8>) -> Result<()> {
        let (table, pool) = (&*self.table, &self.table.space.pool);
        let (mut candidates, is_exhaustive) =
            (Buffer::new(pool), self.residual.is_some() || table.emit.pairs);
        let quota = if table.emit.pairs || table.tracks_matches() { u32::MAX } else { 1 };
        if table.is_crossed() && is_exhaustive && table.rows <= batch.rows() {
            let crossed = 0..table.rows as u32;
            self.current =
                Some(Current { batch, crossed, candidates, matched, next_row: 0, quota });
            return Ok(());
        }
        let ids = table.find(&mut self.cache, &batch)?;
        if self.residual.is_none() && table.is_unique() {
            matched
                .iter_mut()
                .zip(ids.iter())
                .for_each(|(matched, &id)| *matched |= u8::from(id != NO_ROW));
            table.mark(ids.iter().copied().take_while(|_| table.tracks_matches()));
            if table.emit.pairs {
                let rows = rows_where(pool, &ids, |id| id != NO_ROW)?;
                let pairs = Pairs { probe: Rows::all(&batch), build: Rows::listed(ids) };
                let pairs = pairs.select(pool, &rows)?;
                self.ready = Some(pairs.gather(table, &table.spec.output, &batch)?);
            }
        } else {
            candidates = table.candidates(&ids, &batch)?;
        }
        if self.residual.is_none() {
            matched
                .iter_mut()
                .zip(candidates.iter())
                .for_each(|(matched, [start, end])| *matched |= u8::from(start < end));
            candidates
                .iter()
                .take_while(|_| table.tracks_matches())
                .for_each(|&range| table.mark_range(range));
            candidates.truncate(if table.emit.pairs { usize::MAX } else { 0 });
        }
        let pairs: u64 = candidates.iter().map(|[start, end]| u64::from(end - start)).sum();
        let batch =
            if pairs > 2 * batch.rows() as u64 { with_dictionaries(pool, batch)? } else { batch };
        self.current =
            Some(Current { batch, crossed: 0..0, candidates, matched, next_row: 0, quota });
        Ok(())
    }

    /// The next pairs of the current batch.
    pub fn next_pairs(&mut self) -> Result<Option<Batch>> {
        let (table, pool) = (&*self.table, &self.table.space.pool);
        let flags_rows = self.probe_alone() != Alone::None || !table.emit.pairs;
        let Some(current) = self.current.as_mut().filter(|_| self.ready.is_none()) else {
            return Ok(self.ready.take());
        };
        while let Some(mut pairs) = current.next_candidates(table, self.max_pairs)? {
            table.space.cancel.check()?;
            if let Some((condition, columns)) = &mut self.residual {
                let passed =
                    condition.select(&pairs.gather(table, columns, &current.batch)?, None)?;
                pairs = pairs.select(pool, &passed)?;
            }
            if self.residual.is_some() || current.candidates.is_empty() {
                let matched = &mut current.matched[..];
                pairs
                    .probe
                    .iter()
                    .take(if flags_rows { usize::MAX } else { 0 })
                    .for_each(|row| matched[row as usize] = 1);
                table.mark(pairs.build.iter().take_while(|_| table.tracks_matches()));
            }
            if table.emit.pairs && pairs.build.len() > 0 {
                return pairs.gather(table, &table.spec.output, &current.batch).map(Some);
            }
        }
        Ok(None)
    }

    /// Ends the batch, once its pairs have run out, and gives it back with its flags.
    pub fn finish_batch(&mut self) -> Option<(Batch, Buffer<u8>)> {
        self.current.take().map(|current| (current.batch, current.matched))
    }
}

impl Operator for Prober {
    fn push(&mut self, batch: Batch) -> Result<()> {
        let table = &*self.table;
        // A lookup: every probe row comes out exactly once, so its columns need no gathering.
        if table.emit.pairs
            && self.probe_alone() == Alone::Unmatched
            && self.residual.is_none()
            && table.is_unique()
        {
            let mut rows = table.find(&mut self.cache, &batch)?;
            table.mark(rows.iter().copied().take_while(|_| table.tracks_matches()));
            rows.iter_mut().for_each(|row| *row = (*row).min(table.rows as u32));
            let pairs = Pairs { probe: Rows::all(&batch), build: Rows::listed(rows) };
            self.ready = Some(pairs.gather(table, &table.spec.output, &batch)?);
            return Ok(());
        }
        let matched = Buffer::zeroed(&table.space.pool, batch.rows())?;
        self.start(batch, matched)
    }

    fn pull(&mut self) -> Result<Option<Batch>> {
        if let Some(pairs) = self.next_pairs()? {
            return Ok(Some(pairs));
        }
        let finished = self.finish_batch().filter(|_| self.probe_alone() != Alone::None);
        finished
            .map(|(batch, matched)| self.table.alone(self.table.side.other(), &batch, matched))
            .transpose()
    }
}

/// One row's pairs make a batch of their own if they fill a quarter of one.
fn is_long_run(pairs: u32, max_pairs: usize) -> bool {
    pairs as usize * 4 >= max_pairs
}

impl Current {
    /// One build row, with the probe rows that still need it.
    fn next_crossing(&mut self, pool: &cupful_column::Pool) -> Result<Option<Pairs>> {
        let Some(row) = self.crossed.next() else { return Ok(None) };
        let mut probe = Rows::all(&self.batch);
        if self.quota < u32::MAX && self.matched.contains(&1) {
            probe = Rows::listed(rows_where(pool, &self.matched, |flag| flag == 0)?);
        }
        Ok((probe.len() > 0).then(|| Pairs { build: Rows::Same(row, probe.len()), probe }))
    }

    /// One probe row, with many of its candidates, if it has many.
    fn next_long_run(&mut self, max_pairs: usize) -> Option<Pairs> {
        let (row, wants_all) = (self.next_row, self.quota == u32::MAX);
        let [start, end] =
            self.candidates.get_mut(row).filter(|_| wants_all || self.matched[row] == 0)?;
        let taken = (*end - *start).min(self.quota).min(max_pairs as u32);
        if !is_long_run(taken, max_pairs) {
            return None;
        }
        *start += taken;
        self.next_row += usize::from(start == end || !wants_all);
        Some(Pairs {
            probe: Rows::Same(row as u32, taken as usize),
            build: Rows::Run(*start - taken..*start),
        })
    }

    /// Some more pairs of probe and build rows: no more than `max_pairs`, or than the batch has rows.
    fn next_candidates(&mut self, table: &Table, max_pairs: usize) -> Result<Option<Pairs>> {
        let pool = &table.space.pool;
        if self.candidates.is_empty() {
            return self.next_crossing(pool);
        }
        if table.extremes.is_none()
            && let Some(pairs) = self.next_long_run(max_pairs)
        {
            return Ok(Some(pairs));
        }
        let (mut probe_rows, mut build_rows) =
            (Buffer::scratch(pool, max_pairs + GROUP)?, Buffer::scratch(pool, max_pairs + GROUP)?);
        let pruning = match &table.extremes {
            Some(extremes) => {
                let column = |side: Side| *side.of(&extremes.inequality.columns);
                Some((
                    extremes,
                    table.columns[column(table.side)].values().base().cells(),
                    self.batch.column(column(table.side.other())).flatten(pool)?,
                ))
            }
            None => None,
        };
        let pruning =
            pruning.as_ref().map(|(extremes, build, probe)| (extremes, build, probe.cells()));
        let (wants_all, mut count) = (self.quota == u32::MAX, 0);
        while count < max_pairs {
            let row = self.next_row;
            let Some(range) = self.candidates.get_mut(row) else {
                let is_open =
                    |(&[start, end], &matched): (&[u32; 2], &u8)| start < end && matched == 0;
                if count > 0
                    || wants_all
                    || !self.candidates.iter().zip(self.matched.iter()).any(is_open)
                {
                    break;
                }
                (self.next_row, self.quota) = (0, (self.quota * 4).min(1 << 20));
                continue;
            };
            if !wants_all && self.matched[row] == 1 {
                range[0] = range[1];
            }
            let [start, end] = pruning.as_ref().map_or(*range, |(extremes, build, probe)| {
                extremes.next_run(build, probe, row, *range)
            });
            let taken = ((end - start).min(self.quota) as usize).min(max_pairs - count);
            if count > 0
                && pruning.is_none()
                && is_long_run((end - start).min(self.quota), max_pairs)
            {
                break;
            }
            for offset in (0..taken.max(1)).step_by(GROUP) {
                let at = count + offset;
                probe_rows[at..at + GROUP].fill(row as u32);
                build_rows[at..at + GROUP]
                    .iter_mut()
                    .zip(0..)
                    .for_each(|(slot, step)| *slot = start + offset as u32 + step);
            }
            count += taken;
            range[0] = start + taken as u32;
            self.next_row += usize::from(range[0] == range[1] || !wants_all);
        }
        probe_rows.truncate(count);
        build_rows.truncate(count);
        Ok((count > 0)
            .then(|| Pairs { probe: Rows::listed(probe_rows), build: Rows::listed(build_rows) }))
    }
}

/// The batch with its text as dictionaries, so that repeating a row repeats only a code.
fn with_dictionaries(pool: &cupful_column::Pool, batch: Batch) -> Result<Batch> {
    let (rows, codes) = (batch.rows(), Buffer::collect(pool, 0..batch.rows() as u32)?.freeze());
    let wrap = |column| match column {
        Vector::Flat(array) if array.data_type().is_view() => {
            Vector::Dictionary(Dictionary::new(array), codes.clone())
        }
        other => other,
    };
    Ok(Batch::new(batch.into_columns().into_iter().map(wrap).collect(), rows))
}
