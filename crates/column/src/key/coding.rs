//! What the codes in one writer's packed rows stand for.

use std::sync::Arc;

use crate::array::gather;
use crate::{Array, Buffer, Bytes, Dictionary, Pool, Result, Vector};

#[derive(Clone)]
pub struct Coding {
    pub dictionary: Arc<Dictionary>,
    /// If the dictionary is not the writer's own: each code's entry in it, as a `u32`.
    pub translation: Option<Bytes>,
}

impl From<Array> for Coding {
    fn from(entries: Array) -> Self {
        Self { dictionary: Dictionary::new(entries), translation: None }
    }
}

impl Coding {
    /// The value of each code.
    pub fn entries(&self, pool: &Pool) -> Result<Array> {
        let all = self.dictionary.values();
        self.translation.as_ref().map_or_else(|| Ok(all.clone()), |own| all.take(pool, own.typed()))
    }

    pub(super) fn vector(&self, pool: &Pool, codes: Buffer<u32>) -> Result<Vector> {
        let codes = match &self.translation {
            Some(translation) => gather(pool, translation.typed::<u32>(), &codes)?,
            None => codes,
        };
        Ok(Vector::Dictionary(self.dictionary.clone(), codes.freeze()))
    }
}
