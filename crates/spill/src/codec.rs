//! What is needed to read one writer's pages: its layouts and its dictionaries.
//!
//! Dictionaries stay in memory as far as one allowance for the whole query goes. The rest are
//! stored as rows, which can be evicted, and each scan loads its own copy.

use std::sync::Arc;

use cupful_column::key::Layout;
use cupful_column::{Array, Batch, Charge, Dictionary, Result};

use crate::{Partition, Scatter, Workspace};

pub(crate) type Layouts = Arc<[Arc<Layout>]>;
pub(crate) type Dictionaries = Arc<[Option<Arc<Dictionary>>]>;

/// A chain's own state, its region's first extents, and its place in a partition.
const CHAIN_BYTES: usize = 512;

pub(crate) struct Codec {
    /// For the writer's chains, which live as long as this does.
    _chains: Charge,
    pub layouts: Layouts,
    space: Arc<Workspace>,
    dictionaries: Kept,
}

enum Kept {
    Resident { dictionaries: Dictionaries, _allotment: cupful_column::Allotment },
    Stored(Vec<Option<Partition>>),
}

impl Codec {
    pub fn new(
        space: &Arc<Workspace>,
        layouts: Vec<Arc<Layout>>,
        entries: Vec<Option<Array>>,
        chains: usize,
    ) -> Result<Self> {
        let _chains = space.pool.charge(chains * CHAIN_BYTES)?;
        // Half as much again, for the hashes that a dictionary may come to hold.
        let bytes = entries.iter().flatten().map(Array::allocated_bytes).sum::<usize>() * 3 / 2;
        let dictionaries = if let Some(_allotment) = space.dictionaries.take(bytes) {
            let dictionaries =
                entries.into_iter().map(|entries| entries.map(Dictionary::new)).collect();
            Kept::Resident { dictionaries, _allotment }
        } else {
            let store = |entries: Array| {
                let (mut scatter, rows) = (
                    Scatter::without_dictionaries(space, &[entries.data_type()].into()),
                    entries.len(),
                );
                scatter.append(&Batch::from_arrays([entries], rows))?;
                scatter.finish_single()
            };
            Kept::Stored(
                entries
                    .into_iter()
                    .map(|entries| entries.map(store).transpose())
                    .collect::<Result<_>>()?,
            )
        };
        Ok(Self { _chains, layouts: layouts.into(), space: space.clone(), dictionaries })
    }

    /// For each column, its dictionary if it has one.
    pub fn dictionaries(&self) -> Result<Dictionaries> {
        match &self.dictionaries {
            Kept::Resident { dictionaries, .. } => Ok(dictionaries.clone()),
            Kept::Stored(columns) => {
                (0..columns.len()).map(|column| self.dictionary(column)).collect()
            }
        }
    }

    pub fn dictionary(&self, column: usize) -> Result<Option<Arc<Dictionary>>> {
        let load = |stored: &Partition| {
            Ok(Dictionary::new(stored.load(&self.space)?.column(0).base().clone()))
        };
        match &self.dictionaries {
            Kept::Resident { dictionaries, .. } => Ok(dictionaries[column].clone()),
            Kept::Stored(columns) => columns[column].as_ref().map(load).transpose(),
        }
    }

    /// The entries and bytes of a column's dictionary, if all its rows are codes.
    pub fn dictionary_size(&self, column: usize) -> Option<(u64, u64)> {
        let size = match &self.dictionaries {
            Kept::Resident { dictionaries, .. } => {
                let entries = dictionaries[column].as_ref()?.values();
                (entries.len() as u64, entries.allocated_bytes() as u64)
            }
            Kept::Stored(columns) => {
                columns[column].as_ref().map(|entries| (entries.rows(), entries.flat_bytes(0)))?
            }
        };
        self.layouts.iter().all(|layout| layout.is_coded(column)).then_some(size)
    }
}
