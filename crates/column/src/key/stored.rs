//! One column of the keys in a table, by key number. Text is kept as codes while it has few values.
//!
//! When the dictionary fills, the codes are turned back into text if that takes little room. Otherwise
//! the dictionary goes on growing, and counts as part of the table, until the table is next emptied.

use std::ops::Range;
use std::sync::Arc;

use super::interner::Interner;
use crate::{Array, Builder, DataType, Dictionary, Pool, Result, Vector, View};

pub(super) struct StoredKey {
    /// Codes, if there is an interner.
    pub values: Builder,
    pub interner: Option<Interner>,
    is_overfull: bool,
    /// A copy of the interner's entries, for batches to refer to.
    dictionary: Option<Arc<Dictionary>>,
}

impl StoredKey {
    pub fn new(pool: &Pool, data_type: DataType, interner: Option<Interner>) -> Self {
        let values = Builder::new(pool, interner.as_ref().map_or(data_type, |_| DataType::UInt32));
        Self { values, interner, is_overfull: false, dictionary: None }
    }

    pub fn used_bytes(&self) -> usize {
        let excess = self.interner.as_ref().filter(|_| self.is_overfull);
        self.values.used_bytes() + excess.map_or(0, Interner::used_bytes)
    }

    /// The most that a key takes as text, beyond what it takes here.
    pub fn unstored_bytes(&self) -> usize {
        self.interner.as_ref().map_or(0, |interner| size_of::<View>() + interner.longest())
    }

    /// Returns true if the column stops being coded.
    pub fn clear(&mut self, pool: &Pool) -> Result<bool> {
        self.values.clear();
        if self.is_overfull { self.decode(pool).map(|()| true) } else { Ok(false) }
    }

    /// Turns `key` into what is stored. Returns true if the column stops being coded.
    pub fn encode(&mut self, pool: &Pool, key: &mut Vector) -> Result<bool> {
        let Some(interner) = &mut self.interner else { return Ok(false) };
        let codes = if self.is_overfull { None } else { interner.intern(key)? };
        if codes.is_none() && !self.is_overfull {
            let entries = interner.entries().typed::<View>();
            let own = self.values.cells().typed::<u32>().iter();
            let bytes = own.map(|&code| size_of::<View>() + entries[code as usize].heap_len());
            if bytes.sum::<usize>() <= 2 * interner.used_bytes() {
                return self.decode(pool).map(|()| true);
            }
            self.is_overfull = true;
        }
        let codes = codes.map_or_else(|| interner.intern_regardless(key), Ok)?;
        *key = Array::of_numbers(codes).into();
        Ok(false)
    }

    fn decode(&mut self, pool: &Pool) -> Result<()> {
        let values = self.gather(pool, 0..self.values.len())?;
        *self = Self { values, interner: None, is_overfull: false, dictionary: None };
        Ok(())
    }

    fn gather(&self, pool: &Pool, ids: Range<usize>) -> Result<Builder> {
        let own = self.values.cells();
        let entries = self.interner.as_ref().map(Interner::entries);
        let mut copy = Builder::new(pool, entries.unwrap_or(own).data_type);
        match entries {
            Some(entries) => copy.append_rows(entries, &own.typed()[ids])?,
            None => copy.append_range(own, ids)?,
        }
        Ok(copy)
    }

    pub fn array(&self, pool: &Pool, ids: Range<usize>) -> Result<Array> {
        Ok(self.gather(pool, ids)?.finish())
    }

    /// Like [`Self::array`], but as codes where the keys repeat their text enough to repay a dictionary.
    pub fn vector(&mut self, pool: &Pool, ids: Range<usize>) -> Result<Vector> {
        if let Some(entries) = self.interner.as_ref().map(Interner::entries) {
            self.dictionary.take_if(|known| known.values().len() < entries.len);
            if self.dictionary.is_none() && !self.is_overfull && self.values.len() > 2 * entries.len
            {
                let mut copy = Builder::new(pool, entries.data_type);
                copy.append_range(entries, 0..entries.len)?;
                self.dictionary = Some(Dictionary::new(copy.finish()));
            }
        }
        let Some(dictionary) = self.dictionary.clone() else {
            return self.array(pool, ids).map(Vector::from);
        };
        Ok(Vector::Dictionary(dictionary, self.values.copy_range(ids)?.value_bytes().clone()))
    }
}
