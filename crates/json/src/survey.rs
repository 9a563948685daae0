//! Finds the keys of objects, in order of first appearance, and the types that their values allow.

use std::sync::atomic::Ordering::Relaxed;

use cupful_column::{Builder, DataType, KIB, Pool, Result};
use cupful_files::{FileEntry, Storage};
use cupful_pipeline::{AbandonOnDrop, Cancel, InOrder};
use parking_lot::Mutex;

use crate::chunks::{Chunk, Chunks, Problem};
use crate::kinds::TYPES;
use crate::table::Keys;

const SAMPLE_BYTES: usize = 200 * KIB;

#[derive(Default)]
pub(crate) struct Survey {
    pub keys: Keys,
    /// For each key, a bit for each of the types that its values rule out.
    ruled_out: Vec<u8>,
    pub rows: u64,
    pub bytes: usize,
    /// Whether it has seen all rows.
    pub is_whole: bool,
}

impl Survey {
    pub fn of_start(storage: &Storage, files: &[FileEntry]) -> Result<Self> {
        let (mut chunks, mut survey) =
            (Chunks::new(storage, files, 0..files.len()), Self::default());
        while !survey.is_whole && (survey.bytes < SAMPLE_BYTES || survey.ruled_out.is_empty()) {
            match chunks.next()? {
                Some(chunk) => survey.read(&storage.pool, chunk)?,
                None => survey.is_whole = true,
            }
        }
        Ok(survey)
    }

    pub fn of_all(storage: &Storage, files: &[FileEntry], cancel: &Cancel) -> Result<Self> {
        let chunks = || Chunks::new(storage, files, 0..files.len());
        let alone = |_| {
            let (mut chunks, mut survey) = (chunks(), Self::default());
            while let Some(chunk) = cancel.check().and_then(|()| chunks.next())? {
                survey.read(&storage.pool, chunk)?;
            }
            Ok(survey)
        };
        // After a failure one thread tries again: it needs less memory, and names the first bad row.
        let survey = Self::together(storage, chunks(), cancel).or_else(alone)?;
        Ok(Self { is_whole: true, ..survey })
    }

    fn together(storage: &Storage, chunks: Chunks, cancel: &Cancel) -> Result<Self> {
        let (feed, all, parts) =
            (Mutex::new((chunks, 0..)), Mutex::new(Self::default()), InOrder::default());
        let claim = || -> Result<_> {
            let (chunks, numbers) = &mut *feed.lock();
            Ok(chunks.next()?.and_then(|chunk| Some((numbers.next()?, chunk))))
        };
        storage.workers.in_parallel(vec![(); storage.workers.threads], |(), failed| {
            let guard = AbandonOnDrop(|| parts.abandon());
            while !failed.load(Relaxed)
                && let Some((number, chunk)) = claim()?
            {
                let mut part = Self::default();
                cancel.check().and_then(|()| part.read(&storage.pool, chunk))?;
                parts.submit(number, part, |part| all.lock().absorb(part))?;
            }
            std::mem::forget(guard);
            Ok(())
        })?;
        Ok(all.into_inner())
    }

    fn read(&mut self, pool: &Pool, mut chunk: Chunk) -> Result<()> {
        let (mut trials, ruled_out) =
            (TYPES.map(|data_type| Builder::new(pool, data_type)), &mut self.ruled_out);
        chunk.check_text()?;
        let add = |keys: &mut Keys, key: &str| keys.find_or_add(key).map_err(Problem::Here);
        while chunk.next_object(&mut self.keys, add, |field, token| {
            ruled_out.resize(ruled_out.len().max(field + 1), 0);
            let misfits = &mut ruled_out[field];
            for (index, trial) in trials.iter_mut().enumerate().take(TYPES.len() - 1) {
                *misfits |= u8::from(*misfits >> index & 1 == 0 && !token.push(trial)?) << index;
            }
            Ok(())
        })? {
            trials.iter_mut().for_each(Builder::clear);
            self.rows += 1;
        }
        self.bytes += chunk.bytes.len();
        Ok(())
    }

    fn absorb(&mut self, later: Self) -> Result<()> {
        for (key, misfits) in later.keys.names.iter().zip(later.ruled_out) {
            let field = self.keys.find_or_add(key)?;
            self.ruled_out.resize(self.keys.names.len(), 0);
            self.ruled_out[field] |= misfits;
        }
        (self.rows, self.bytes) = (self.rows + later.rows, self.bytes + later.bytes);
        Ok(())
    }

    /// For each key.
    pub fn types(&self) -> impl Iterator<Item = DataType> {
        self.ruled_out.iter().map(|&misfits| match misfits {
            0 => DataType::Text,
            _ => TYPES[misfits.trailing_ones() as usize],
        })
    }
}
