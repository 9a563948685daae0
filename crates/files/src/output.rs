//! A file that appears only when it is complete.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use cupful_column::{Error, Result};
use tempfile::TempPath;

use crate::s3::Upload;
use crate::{Storage, is_remote, open_stream};

/// Dropping it without [`Self::commit`] leaves whatever was at its path untouched.
pub struct Output(pub(crate) Target);

pub(crate) enum Target {
    /// `partial` is hidden, with an ending that no reader takes for data. It is absent for a stream,
    /// or a file of a folder that is itself still hidden.
    Local {
        path: PathBuf,
        file: File,
        partial: Option<TempPath>,
    },
    Remote(Upload),
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A link is followed, so that it is never the link that is replaced.
pub(crate) fn followed(path: &str) -> Result<PathBuf> {
    match std::fs::canonicalize(path) {
        Err(_) if Path::new(path).is_symlink() => {
            Err(Error::query(format!("{path} is a link to a missing or deleted file"))
                .with_help("write to the file's own path"))
        }
        resolved => Ok(resolved.unwrap_or_else(|_| path.into())),
    }
}

pub(crate) fn partial_names() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".cupful-").suffix(".partial");
    builder
}

impl Storage {
    pub fn create(&self, path: &str) -> Result<Output> {
        if is_remote(path) {
            return Ok(Output(Target::Remote(
                self.s3.object(&self.pool, path)?.upload(&self.pool)?,
            )));
        }
        if let Some(file) = open_stream(path)? {
            return Ok(Output(Target::Local { path: path.into(), file, partial: None }));
        }
        let (failed, existing) = (|cause| Error::io(path, cause), std::fs::metadata(path).ok());
        let path = followed(path)?;
        let (file, partial) = partial_names()
            .make_in(folder_of(&path), |partial| File::create_new(partial))
            .map_err(failed)?
            .into_parts();
        existing
            .map_or(Ok(()), |metadata| file.set_permissions(metadata.permissions()))
            .map_err(failed)?;
        Ok(Output(Target::Local { path, file, partial: Some(partial) }))
    }
}

impl Storage {
    /// Copies files into a folder, each appearing whole. Returns their new paths.
    pub fn copy(
        &self,
        pattern: &str,
        folder: &str,
        overwrite: bool,
        space: &cupful_spill::Workspace,
    ) -> Result<Vec<String>> {
        let (files, mut paths) = (self.list(pattern)?, Vec::new());
        for file in &files {
            let path = format!(
                "{}/{}",
                folder.trim_end_matches('/'),
                file.path.rsplit('/').next().unwrap_or_default()
            );
            if paths.contains(&path) {
                return Err(Error::query(format!("two files would both become {path}")));
            }
            if !overwrite && self.list(&path).is_ok() {
                return Err(Error::query(format!("{path} exists")).with_help("allow overwriting"));
            }
            paths.push(path);
        }
        if !is_remote(folder) {
            std::fs::create_dir_all(folder).map_err(|cause| Error::io(folder, cause))?;
        }
        for (file, path) in files.iter().zip(&paths) {
            let (input, mut output) = (self.open(file)?, self.create(path)?);
            input.copy(space, 0..u64::MAX, &mut |bytes| output.write(bytes))?;
            output.commit()?;
        }
        Ok(paths)
    }
}

impl Output {
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        match &mut self.0 {
            Target::Local { path, file, .. } => {
                file.write_all(bytes).map_err(|cause| Error::io(path.display(), cause))
            }
            Target::Remote(upload) => upload.write(bytes),
        }
    }

    pub fn commit(self) -> Result<()> {
        match self.0 {
            Target::Local { path, partial, .. } => partial
                .map_or(Ok(()), |partial| partial.persist(&path))
                .map_err(|cause| Error::io(path.display(), cause.error)),
            Target::Remote(upload) => upload.complete(),
        }
    }
}
