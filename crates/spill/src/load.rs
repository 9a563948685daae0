//! Reads a whole partition into one batch. The caller has checked that it fits.

use std::sync::Arc;

use cupful_column::{
    Array, Assembly, Batch, Buffer, Builder, DataType, Dictionary, Result, Span, Team, Vector,
};

use crate::codec::Codec;
use crate::{PageClaim, Partition, Workspace};

/// Text stays as codes if there are at least so many rows for each dictionary entry.
const LEAST_ROWS_PER_ENTRY: u64 = 4;

/// The dictionary that the writers share for one column, or their own end to end.
struct Entries {
    dictionary: Arc<Dictionary>,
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
        let writers = self.writers();
        let entries = (0..self.types.len()).map(|column| self.entries(space, &writers, column));
        self.assemble(space, team, &writers, entries.collect::<Result<_>>()?)
    }

    /// Like [`Self::flat_bytes`], for what [`Self::load_coded`] gives.
    pub fn coded_bytes(&self, extra_row_bytes: usize) -> u64 {
        let (writers, mut has_flat_text) = (self.writers(), false);
        let mut bytes = self.rows * extra_row_bytes as u64;
        for (column, data_type) in self.types.iter().enumerate() {
            let entry_bytes = self.entry_bytes(&writers, column);
            has_flat_text |= data_type.is_view() && entry_bytes.is_none();
            let width = entry_bytes.map_or(data_type.width(), |_| size_of::<u32>());
            bytes += self.rows * width as u64 + entry_bytes.unwrap_or(0);
        }
        bytes + if has_flat_text { self.heap_bytes } else { 0 }
    }

    fn writers(&self) -> Vec<&Codec> {
        Codec::writers(std::slice::from_ref(self))
    }

    /// The size of a column's dictionaries, if it stays coded.
    fn entry_bytes(&self, writers: &[&Codec], column: usize) -> Option<u64> {
        let is_common = Codec::common_dictionary(writers, column).is_some();
        let (count, bytes) = writers.iter().try_fold((0, 0), |(count, bytes), writer| {
            writer
                .dictionary_size(column)
                .map(|own| if is_common { own } else { (count + own.0, bytes + own.1) })
        })?;
        (1..=self.rows / LEAST_ROWS_PER_ENTRY).contains(&count).then_some(bytes)
    }

    fn entries(
        &self,
        space: &Workspace,
        writers: &[&Codec],
        column: usize,
    ) -> Result<Option<Entries>> {
        if self.entry_bytes(writers, column).is_none() {
            return Ok(None);
        }
        if let Some(dictionary) = Codec::common_dictionary(writers, column) {
            return Ok(Some(Entries { dictionary, starts: vec![0; writers.len()] }));
        }
        let (mut values, mut starts) = (Builder::new(&space.pool, self.types[column]), Vec::new());
        for writer in writers {
            starts.push(values.len() as u32);
            if let Some(own) = writer.coding(column)? {
                values.append(&own.dictionary.values().clone().into())?;
            }
        }
        Ok(Some(Entries { dictionary: Dictionary::new(values.finish()), starts }))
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
                        *column = Array::of_numbers(codes).into();
                    }
                }
                span.append(pool, &columns, rows)?;
            }
            Ok(())
        };
        let assembly = Assembly { pool, types: &types, rows, max_heap_bytes };
        let arrays = assembly.fill(team, claims, append)?;
        let column = |(array, entries): (Array, Option<Entries>)| match entries {
            Some(entries) => Vector::Dictionary(entries.dictionary, array.value_bytes().clone()),
            None => array.into(),
        };
        Ok(Batch::new(arrays.into_iter().zip(entries).map(column).collect(), rows))
    }
}
