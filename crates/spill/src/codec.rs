//! What is needed to read one writer's pages: its layouts and its dictionaries.
//!
//! Dictionaries stay in memory as far as one allowance for the whole query goes. The rest are
//! stored as rows, which can be evicted, and each scan loads its own copy.

use std::sync::Arc;

use cupful_column::key::{Coding, Layout};
use cupful_column::{Allotment, Array, Batch, Charge, DataType, Dictionary, MIB, Result};
use parking_lot::RwLock;

use crate::{Partition, Scatter, Workspace};

pub(crate) type Layouts = Arc<[Arc<Layout>]>;
pub(crate) type Codings = Arc<[Option<Coding>]>;

/// A chain's own state, its region's first extents, and its place in a partition.
const CHAIN_BYTES: usize = 512;
/// Writers whose dictionaries make more than this have few entries in common.
const MAX_UNITED_BYTES: usize = 2 * MIB;

pub(crate) struct Codec {
    /// For the writer's chains, which live as long as this does.
    _chains: Charge,
    pub layouts: Layouts,
    space: Arc<Workspace>,
    /// By column.
    dictionaries: RwLock<Vec<Option<Kept>>>,
}

#[derive(Clone)]
enum Kept {
    Resident { coding: Coding, _allotment: Arc<Allotment> },
    Stored(Partition),
}

/// Room for these entries, the hashes that they may come to hold, and `more_bytes`.
fn allot(space: &Workspace, entries: &Array, more_bytes: usize) -> Option<Arc<Allotment>> {
    space.dictionaries.take(entries.allocated_bytes() * 3 / 2 + more_bytes).map(Arc::new)
}

impl Kept {
    fn new(space: &Arc<Workspace>, entries: Array) -> Result<Self> {
        if let Some(_allotment) = allot(space, &entries, 0) {
            return Ok(Self::Resident { coding: entries.into(), _allotment });
        }
        let mut scatter = Scatter::without_dictionaries(space, &[entries.data_type()].into());
        let rows = entries.len();
        scatter.append(&Batch::from_arrays([entries], rows))?;
        scatter.finish_single().map(Self::Stored)
    }
}

impl Codec {
    pub fn new(
        space: &Arc<Workspace>,
        layouts: Vec<Arc<Layout>>,
        entries: Vec<Option<Array>>,
        chains: usize,
    ) -> Result<Self> {
        let _chains = space.pool.charge(chains * CHAIN_BYTES)?;
        let keep = |entries: Option<Array>| entries.map(|own| Kept::new(space, own)).transpose();
        let dictionaries = RwLock::new(entries.into_iter().map(keep).collect::<Result<_>>()?);
        Ok(Self { _chains, layouts: layouts.into(), space: space.clone(), dictionaries })
    }

    pub fn codings(&self) -> Result<Codings> {
        let columns = self.dictionaries.read().len();
        (0..columns).map(|column| self.coding(column)).collect()
    }

    pub fn coding(&self, column: usize) -> Result<Option<Coding>> {
        let load = |kept| match kept {
            Kept::Resident { coding, .. } => Ok(coding),
            Kept::Stored(rows) => Ok(rows.load(&self.space)?.column(0).base().clone().into()),
        };
        let kept = self.dictionaries.read()[column].clone();
        kept.map(load).transpose()
    }

    /// The entries and bytes of a column's dictionary, if all its rows are codes.
    pub fn dictionary_size(&self, column: usize) -> Option<(u64, u64)> {
        let size = match self.dictionaries.read()[column].as_ref()? {
            Kept::Resident { coding, .. } => {
                let entries = coding.dictionary.values();
                (entries.len() as u64, entries.allocated_bytes() as u64)
            }
            Kept::Stored(entries) => (entries.rows(), entries.flat_bytes(0)),
        };
        self.layouts.iter().all(|layout| layout.is_coded(column)).then_some(size)
    }

    /// The dictionary of a column, if it is in memory and the same for all these writers.
    pub fn common_dictionary(writers: &[&Self], column: usize) -> Option<Arc<Dictionary>> {
        let mut resident = writers.iter().map(|own| match &own.dictionaries.read()[column] {
            Some(Kept::Resident { coding, .. }) => Some(coding.dictionary.clone()),
            _ => None,
        });
        let first = resident.next()??;
        resident.all(|own| own.is_some_and(|own| Arc::ptr_eq(&own, &first))).then_some(first)
    }

    /// The distinct writers of these partitions.
    pub fn writers(partitions: &[Partition]) -> Vec<&Self> {
        let segments = partitions.iter().flat_map(|partition| &partition.segments);
        let mut writers = Vec::from_iter(segments.map(|segment| &*segment.codec));
        writers.sort_unstable_by_key(|&own| std::ptr::from_ref(own));
        writers.dedup_by_key(|own| std::ptr::from_ref(*own));
        writers
    }

    fn unite(writers: &[&Self], column: usize, data_type: DataType) -> Result<()> {
        let space = &writers[0].space;
        let (mut table, mut translations) = (space.key_table(&[data_type], 0), Vec::new());
        for writer in writers {
            let coding = writer.coding(column)?.filter(|_| table.used_bytes() <= MAX_UNITED_BYTES);
            let Some(coding) = coding else { return Ok(()) };
            let entries = coding.entries(&space.pool)?;
            translations.push(table.insert(&[entries.clone().into()], entries.len())?.freeze());
        }
        // Their room is needed for the one that replaces them.
        writers.iter().for_each(|writer| writer.dictionaries.write()[column] = None);
        let dictionary = Dictionary::new(table.into_keys()?.remove(0));
        let translation_bytes = translations.iter().map(|codes| codes.len()).sum();
        let allotment = allot(space, dictionary.values(), translation_bytes);
        for (writer, translation) in writers.iter().zip(translations) {
            let coding = Coding { dictionary: dictionary.clone(), translation: Some(translation) };
            let kept = match allotment.clone() {
                Some(_allotment) => Kept::Resident { coding, _allotment },
                None => Kept::new(space, coding.entries(&space.pool)?)?,
            };
            writer.dictionaries.write()[column] = Some(kept);
        }
        Ok(())
    }
}

/// Gives all the writers of these partitions, which nobody is reading yet, one dictionary for each coded column.
/// Readers work once on each dictionary that they meet, which would otherwise cost more with every thread.
pub fn unite_dictionaries(partitions: &[Partition]) -> Result<()> {
    let types = partitions.first().map_or(&[][..], |first| &first.types[..]);
    if !types.iter().any(|data_type| data_type.is_view()) {
        return Ok(());
    }
    let writers = Codec::writers(partitions);
    for (column, &data_type) in types.iter().enumerate() {
        if writers.len() > 1 && writers.iter().all(|own| own.dictionary_size(column).is_some()) {
            Codec::unite(&writers, column, data_type)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use cupful_column::{Builder, Pool, Value, Vector};

    use super::*;
    use crate::{Monitor, SpillSettings, Tuning};

    /// What two writers stored, each meeting the values in its own order, and the dictionaries that it comes back with.
    fn round_trip(max_hold_bytes: usize) -> Vec<Arc<Dictionary>> {
        let tuning = Tuning { max_hold_bytes, ..Tuning::default() };
        let pool = Pool::new(16 * MIB, 0).unwrap();
        let space = Workspace::new(pool, tuning, SpillSettings::default(), Monitor::default());
        let (mut all, mut written) = (Partition::empty(&[DataType::Text].into()), Vec::new());
        for texts in [["tea", "", "a long name for coffee"], ["milk", "a long name for coffee", ""]]
        {
            let mut values = Builder::new(&space.pool, DataType::Text);
            for text in texts.repeat(100) {
                if text.is_empty() {
                    values.push_null()
                } else {
                    values.push_bytes(text.as_bytes())
                }
                .unwrap();
            }
            let batch = Batch::from_arrays([values.finish()], 300);
            written.extend((0..300).map(|row| batch.row(row)));
            let mut scatter = Scatter::single(&space, all.types());
            scatter.append(&batch).unwrap();
            all.absorb(scatter.finish_single().unwrap());
        }
        unite_dictionaries(std::slice::from_ref(&all)).unwrap();
        let (mut read, mut dictionaries) = (Vec::<Vec<Value>>::new(), Vec::new());
        let mut visit = |batch: Batch| {
            read.extend((0..batch.rows()).map(|row| batch.row(row)));
            if let Vector::Dictionary(dictionary, _) = batch.column(0) {
                dictionaries.push(dictionary.clone());
            }
            Ok(())
        };
        all.for_each_batch(&space, &mut visit).unwrap();
        visit(all.load_coded(&space, cupful_column::Team::ALONE).unwrap()).unwrap();
        assert_eq!(read, [&written[..], &written[..]].concat());
        dictionaries
    }

    #[test]
    fn all_pages_of_united_writers_have_the_same_dictionary() {
        let dictionaries = round_trip(usize::MAX);
        assert_eq!((dictionaries.len(), dictionaries[0].values().len()), (3, 4));
        assert!(dictionaries.iter().all(|own| Arc::ptr_eq(own, &dictionaries[0])));
    }

    #[test]
    fn writers_keep_their_own_entries_when_there_is_no_room_to_unite_them() {
        let sizes = Vec::from_iter(round_trip(0).iter().map(|own| own.values().len()));
        assert_eq!(sizes, [3, 3, 6]);
    }
}
