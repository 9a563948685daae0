//! A file that appears only when it is complete.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use cupful_column::{Error, Result};
use tempfile::TempPath;

/// Dropping it without [`Self::commit`] leaves whatever was at its path untouched.
pub struct Output {
    path: PathBuf,
    file: File,
    /// Hidden, and with an ending that no reader takes for data. Absent for a device or pipe.
    partial: Option<TempPath>,
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl Output {
    pub fn create(path: &str) -> Result<Self> {
        let failed = |cause| Error::io(path, cause);
        let existing = std::fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            return Ok(Self {
                path: path.into(),
                file: File::options().write(true).open(path).map_err(failed)?,
                partial: None,
            });
        }
        // A link is followed, so that it is the file that is replaced.
        let path = std::fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let create = |partial: &Path| File::options().write(true).create_new(true).open(partial);
        let partial = tempfile::Builder::new()
            .prefix(".cupful-")
            .suffix(".partial")
            .make_in(folder_of(&path), create);
        let (file, partial) = partial.map_err(failed)?.into_parts();
        existing
            .map_or(Ok(()), |metadata| file.set_permissions(metadata.permissions()))
            .map_err(failed)?;
        Ok(Self { path, file, partial: Some(partial) })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(|cause| Error::io(self.path.display(), cause))
    }

    pub fn commit(self) -> Result<()> {
        self.partial
            .map_or(Ok(()), |partial| partial.persist(&self.path))
            .map_err(|cause| Error::io(self.path.display(), cause.error))
    }
}
