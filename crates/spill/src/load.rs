//! Reads a whole partition into one batch. The caller has checked that it fits.

use std::sync::Arc;

use cupful_column::{
    Array, Assembly, Batch, Buffer, Builder, DataType, Dictionary, Result, Span, Team, Vector,
};

use crate::codec::Codec;
use crate::{PageClaim, Partition, Workspace};

/// Text stays as codes if there are at least so many rows for each dictionary entry.
const LEAST_ROWS_PER_ENTRY: usize = 4;

/// The dictionaries that the writers kept for one column, end to end.
struct Entries {
    values: Array,
    /// Where each writer's begin.
    starts: Vec<u32>,
}

impl Partition {
    /// All the rows, in order and flat.
    pub fn load(&self, space: &Arc<Workspace>) -> Result<Batch> {
        self.assemble(space, Team::ALONE, &[], self.types.iter().map(|_| None).collect())
    }

    /// All the rows, in order. Text that has few values stays a dictionary.
    pub fn load_coded(&self, space: &Arc<Workspace>, team: Team<'_>) -> Result<Batch> {
        let mut writers: Vec<&Codec> = Vec::new();
        for segment in &self.segments {
            if !writers.iter().any(|&known| std::ptr::eq(known, &*segment.codec)) {
                writers.push(&segment.codec);
            }
        }
        let entries = (0..self.types.len()).map(|column| self.entries(space, &writers, column));
        self.assemble(space, team, &writers, entries.collect::<Result<_>>()?)
    }

    fn entries(
        &self,
        space: &Workspace,
        writers: &[&Codec],
        column: usize,
    ) -> Result<Option<Entries>> {
        let counts = writers.iter().map(|writer| writer.entry_count(column));
        let count = counts.sum::<Option<usize>>().unwrap_or(0);
        if count == 0 || count * LEAST_ROWS_PER_ENTRY > self.rows as usize {
            return Ok(None);
        }
        let (mut values, mut starts) = (Builder::new(&space.pool, self.types[column]), Vec::new());
        for writer in writers {
            starts.push(values.len() as u32);
            if let Some(own) = writer.dictionary(column)? {
                values.append(&own.values().clone().into())?;
            }
        }
        Ok(Some(Entries { values: values.finish(), starts }))
    }

    fn assemble(
        &self,
        space: &Arc<Workspace>,
        team: Team<'_>,
        writers: &[&Codec],
        entries: Vec<Option<Entries>>,
    ) -> Result<Batch> {
        let (pool, rows) = (&space.pool, self.rows as usize);
        let stored =
            |(&own, entries): (_, &Option<_>)| entries.as_ref().map_or(own, |_| DataType::UInt32);
        let types = Vec::from_iter(self.types.iter().zip(&entries).map(stored));
        let has_text = types.iter().any(|data_type| data_type.is_view());
        let max_heap_bytes = if has_text { self.heap_bytes as usize } else { 0 };
        let mut scan = self.scan(space);
        let claims = std::iter::from_fn(move || scan.claim().transpose());
        let claims = claims.map(|page| page.map(|page| (page.claim.rows() as usize, page)));
        let append = |claim: PageClaim, span: &mut Span<'_, '_>| {
            let writer = writers.iter().position(|&known| std::ptr::eq(known, &*claim.codec));
            let mut page = claim.load(space)?;
            while let Some(batch) = page.next_batch(space)? {
                let (rows, mut columns) = (batch.rows(), batch.into_columns());
                for (column, entries) in columns.iter_mut().zip(&entries) {
                    if let (Vector::Dictionary(_, codes), Some(entries), Some(writer)) =
                        (&*column, entries, writer)
                    {
                        let start = entries.starts[writer];
                        let codes = codes.typed::<u32>().iter().map(|code| start + code);
                        let codes = Buffer::collect(pool, codes)?;
                        *column = Array::new(DataType::UInt32, codes, None).into();
                    }
                }
                span.append(pool, &columns, rows)?;
            }
            Ok(())
        };
        let assembly = Assembly { pool, types: &types, rows, max_heap_bytes };
        let arrays = assembly.fill(team, claims, append)?;
        let column = |(array, entries): (Array, Option<Entries>)| match entries {
            Some(entries) => {
                Vector::Dictionary(Dictionary::new(entries.values), array.value_bytes().clone())
            }
            None => array.into(),
        };
        Ok(Batch::new(arrays.into_iter().zip(entries).map(column).collect(), rows))
    }
}
