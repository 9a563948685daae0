//! Ranged reads. Files are read, never mapped: that adds nothing to RSS, and a file that is cut
//! short meanwhile gives an error, not a signal.

use std::fs::File;

use cupful_column::{Buffer, Error, Pool, Result};
use serde::{Deserialize, Serialize};

/// A file as it was when it was listed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileEntry {
    pub path: String,
    pub bytes: u64,
    /// Changes when the file does.
    pub version: String,
}

impl FileEntry {
    pub fn open(&self) -> Result<Input> {
        let file = File::open(&self.path).map_err(|cause| Error::io(&self.path, cause))?;
        Ok(Input { entry: self.clone(), file })
    }
}

pub struct Input {
    pub entry: FileEntry,
    file: File,
}

impl Input {
    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        cupful_spill::system::read_exact_at(&self.file, bytes, offset).map_err(|cause| match cause
            .kind()
        {
            std::io::ErrorKind::UnexpectedEof => Error::data(format!(
                "{}: the file ends before byte {}",
                self.entry.path,
                offset + bytes.len() as u64
            )),
            _ => Error::io(&self.entry.path, cause),
        })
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
