//! One operator's dictionary for a text column, into which other dictionaries' codes are mapped.

use std::sync::{Arc, Weak};

use super::KeyTable;
use crate::array::gather;
use crate::{Array, Buffer, Cells, DataType, Dictionary, Pool, Result, Vector};

pub(super) const MAX_CODE_BITS: u32 = 16;
/// The entries of a foreign dictionary are added in runs of this, to notice early that they do not fit.
const CHUNK_ENTRIES: usize = 1024;
/// Longer text is rarely a category, and would make the size of coded rows hard to bound.
const MAX_ENTRY_BYTES: usize = 128;
/// A larger dictionary misses the cache so often that its codes cost more than they save.
const MAX_BYTES: usize = 1 << 20;
const MIN_BYTES: usize = 16 << 10;
/// Translations kept per column. Pages from several threads, each with its dictionary, alternate.
const CACHED_DICTIONARIES: usize = 8;

/// Translations from the codes of recently seen dictionaries to an interner's.
#[derive(Default)]
pub struct CodeCache(Vec<Translation>);

struct Translation {
    column: usize,
    dictionary: Weak<Dictionary>,
    rows_seen: usize,
    /// Made once the rows seen have cost about as much as all the entries will.
    codes: Option<Buffer<u32>>,
}

impl CodeCache {
    /// The codes of `vector`, from `look_up`, which sees a reused dictionary's entries only once.
    fn codes(
        &mut self,
        pool: &Pool,
        column: usize,
        vector: &Vector,
        mut look_up: impl FnMut(&Vector) -> Result<Option<Buffer<u32>>>,
    ) -> Result<Option<Buffer<u32>>> {
        let (dictionary, codes) = match vector {
            Vector::Dictionary(dictionary, codes) => (dictionary, codes.typed()),
            Vector::Constant(value, rows) => {
                return look_up(&value.clone().into())?
                    .map(|code| Buffer::filled(pool, *rows, code[0]))
                    .transpose();
            }
            _ => return look_up(vector),
        };
        let is_wanted = |known: &Translation| {
            known.column == column && known.dictionary.as_ptr() == Arc::as_ptr(dictionary)
        };
        let index = self.0.iter().position(is_wanted).unwrap_or_else(|| {
            self.0.retain(|known| known.dictionary.strong_count() > 0);
            if self.0.iter().filter(|known| known.column == column).count() >= CACHED_DICTIONARIES {
                self.0.retain(|known| known.column != column);
            }
            self.0.push(Translation {
                column,
                dictionary: Arc::downgrade(dictionary),
                rows_seen: 0,
                codes: None,
            });
            self.0.len() - 1
        });
        let known = &mut self.0[index];
        known.rows_seen += vector.len();
        if known.rows_seen < dictionary.values().len() / 4 {
            return look_up(vector);
        }
        if known.codes.is_none() {
            known.codes = look_up(&dictionary.values().clone().into())?;
        }
        known.codes.as_ref().map(|translated| gather(pool, translated, codes)).transpose()
    }
}

pub(super) struct Interner {
    pool: Pool,
    table: KeyTable,
    cache: CodeCache,
    max_bytes: usize,
}

impl Interner {
    pub fn new(pool: &Pool, data_type: DataType, max_bytes: usize) -> Self {
        Self {
            pool: pool.clone(),
            table: KeyTable::hashed(pool, &[data_type]),
            cache: CodeCache::default(),
            max_bytes: max_bytes.min(MAX_BYTES),
        }
    }

    /// One for each text column, if `all_bytes` is enough to share among them.
    pub fn for_each_text(pool: &Pool, types: &[DataType], all_bytes: usize) -> Vec<Option<Self>> {
        let share = all_bytes / types.iter().filter(|data_type| data_type.is_view()).count().max(1);
        let interner = |&data_type: &DataType| {
            (data_type.is_view() && share >= MIN_BYTES).then(|| Self::new(pool, data_type, share))
        };
        types.iter().map(interner).collect()
    }

    pub fn entries(&self) -> Cells<'_> {
        self.table.first_cells()
    }

    pub fn used_bytes(&self) -> usize {
        self.table.used_bytes()
    }

    pub fn longest(&self) -> usize {
        self.entries().longest
    }

    /// The code of each row, or `None` if the dictionary has filled.
    pub fn intern(&mut self, vector: &Vector) -> Result<Option<Buffer<u32>>> {
        let Self { pool, table, cache, max_bytes } = self;
        cache.codes(pool, 0, vector, |values| {
            let mut codes = Buffer::with_capacity(pool, values.len().min(1 << MAX_CODE_BITS))?;
            for start in (0..values.len()).step_by(CHUNK_ENTRIES) {
                let chunk = values.slice(pool, start..values.len().min(start + CHUNK_ENTRIES))?;
                let is_full = table.used_bytes() > *max_bytes
                    || table.len() + CHUNK_ENTRIES > 1 << MAX_CODE_BITS;
                if is_full || chunk.base().longest() > MAX_ENTRY_BYTES {
                    return Ok(None);
                }
                codes
                    .extend_from_slice(&table.insert(std::slice::from_ref(&chunk), chunk.len())?)?;
            }
            Ok(Some(codes))
        })
    }

    /// The code of each row, however large the dictionary gets.
    pub fn intern_regardless(&mut self, vector: &Vector) -> Result<Buffer<u32>> {
        self.table.insert(std::slice::from_ref(vector), vector.len())
    }

    /// The code of each row, or `NO_ROW`.
    fn find(&self, cache: &mut CodeCache, column: usize, vector: &Vector) -> Result<Buffer<u32>> {
        let look_up = |values: &Vector| {
            self.table
                .find(&mut CodeCache::default(), std::slice::from_ref(values), values.len())
                .map(Some)
        };
        Ok(cache
            .codes(&self.pool, column, vector, look_up)?
            .unwrap_or_else(|| Buffer::new(&self.pool)))
    }

    pub fn into_values(self) -> Result<Array> {
        Ok(self.table.into_keys()?.remove(0))
    }
}

/// Replaces each key that has an interner with its codes.
pub(super) fn find_codes<'a>(
    interners: impl IntoIterator<Item = &'a Option<Interner>>,
    cache: &mut CodeCache,
    keys: &mut [Vector],
) -> Result<()> {
    for (column, (key, interner)) in keys.iter_mut().zip(interners).enumerate() {
        if let Some(interner) = interner {
            *key = Array::of_numbers(interner.find(cache, column, key)?).into();
        }
    }
    Ok(())
}
