//! Ranged reads. Files are read, never mapped: that adds nothing to RSS, and a file that is cut
//! short meanwhile gives an error, not a signal.

use std::fs::File;

use cupful_column::{Buffer, Error, Pool, Result};
use serde::{Deserialize, Serialize};

use crate::{Storage, is_remote};

/// A file as it was when it was listed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileEntry {
    pub path: String,
    pub bytes: u64,
    /// Changes when the file does.
    pub version: String,
}

impl Storage {
    pub fn open(&self, entry: &FileEntry) -> Result<Input> {
        let place = match is_remote(&entry.path) {
            true => Place::Remote(self.s3.object(&self.pool, &entry.path)?),
            false => Place::Local(
                File::open(&entry.path).map_err(|cause| Error::io(&entry.path, cause))?,
            ),
        };
        Ok(Input { entry: entry.clone(), place })
    }
}

pub struct Input {
    pub entry: FileEntry,
    place: Place,
}

enum Place {
    Local(File),
    Remote(crate::s3::Object),
}

impl Input {
    pub fn is_remote(&self) -> bool {
        matches!(self.place, Place::Remote(_))
    }

    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        match &self.place {
            Place::Remote(object) => object.read_at(&self.entry, offset, bytes),
            Place::Local(file) => cupful_spill::system::read_exact_at(file, bytes, offset).map_err(
                |cause| match cause.kind() {
                    std::io::ErrorKind::UnexpectedEof => Error::data(format!(
                        "{}: the file was cut short while it was being read",
                        self.entry.path
                    )),
                    _ => Error::io(&self.entry.path, cause),
                },
            ),
        }
    }

    /// Up to `max_bytes` from `offset`: fewer only at the end of the file.
    pub fn read(&self, pool: &Pool, offset: u64, max_bytes: usize) -> Result<Buffer<u8>> {
        let mut bytes = Buffer::scratch(
            pool,
            self.entry.bytes.saturating_sub(offset).min(max_bytes as u64) as usize,
        )?;
        self.read_at(offset, &mut bytes)?;
        Ok(bytes)
    }
}
