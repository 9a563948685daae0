//! A folder of files that is written as one.
//!
//! A local folder is built under a hidden name and then swapped in. S3 has no folders, so there
//! every upload is left open, and all are completed at the end.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use cupful_column::{Error, Result};
use tempfile::TempDir;

use crate::output::{Target, folder_of, partial_names};
use crate::s3::Upload;
use crate::{Output, Storage, is_remote};

pub struct Folder {
    storage: Storage,
    path: String,
    place: Place,
}

enum Place {
    Local {
        target: PathBuf,
        partial: TempDir,
        replaces: bool,
    },
    /// `copies` are from one object of the bucket to another.
    Remote {
        uploads: Vec<Upload>,
        copies: Vec<[String; 2]>,
        stale: HashSet<String>,
    },
}

impl Storage {
    /// With `overwrite`, the folder's data files are replaced. It must hold nothing else.
    pub fn create_folder(&self, path: &str, overwrite: bool) -> Result<Folder> {
        let (path, failed) = (path.trim_end_matches('/'), |cause| Error::io(path, cause));
        let existing = match is_remote(path) {
            true => self
                .s3
                .object(&self.pool, path)?
                .list()?
                .into_iter()
                .map(|entry| entry.path)
                .collect(),
            false if Path::new(path).exists() => all_files(Path::new(path)).map_err(failed)?,
            false => Vec::new(),
        };
        if !existing.is_empty() && !overwrite {
            return Err(Error::query(format!("{path} is not empty"))
                .with_help("add OVERWRITE to replace its files"));
        }
        let is_data = |file: &&String| {
            [".parquet", ".csv", ".tsv", "_SUCCESS", ".crc", ".DS_Store"]
                .iter()
                .any(|ending| file.ends_with(ending))
        };
        if let Some(other) = existing.iter().find(|file| !is_data(file)) {
            return Err(Error::query(format!(
                "OVERWRITE would delete {other}, which is not a data file"
            ))
            .with_help("write to a folder of its own"));
        }
        let place = if is_remote(path) {
            Place::Remote {
                uploads: Vec::new(),
                copies: Vec::new(),
                stale: existing.into_iter().collect(),
            }
        } else {
            let target = crate::output::followed(path)?;
            let partial = partial_names().tempdir_in(folder_of(&target)).map_err(failed)?;
            // Inside another, so that it has ordinary permissions, which a temporary folder has not.
            std::fs::create_dir(partial.path().join("new")).map_err(failed)?;
            Place::Local { replaces: target.exists(), partial, target }
        };
        Ok(Folder { storage: self.clone(), path: path.into(), place })
    }
}

fn all_files(folder: &Path) -> std::io::Result<Vec<String>> {
    let mut files = Vec::new();
    for child in folder.read_dir()? {
        let child = child?;
        if child.file_type()?.is_dir() {
            files.extend(all_files(&child.path())?)
        } else {
            files.push(child.path().to_string_lossy().into())
        }
    }
    Ok(files)
}

impl Folder {
    /// The path that the file called `name` will have, and a way to write it.
    pub fn create(&mut self, name: &str) -> Result<(String, Output)> {
        let path = format!("{}/{name}", self.path);
        let output = match &mut self.place {
            Place::Remote { stale, .. } => {
                self.storage.create(&path).inspect(|_| _ = stale.remove(&path))?
            }
            Place::Local { partial, .. } => {
                let hidden = partial.path().join("new").join(name);
                let file = std::fs::create_dir_all(folder_of(&hidden))
                    .and_then(|()| File::create_new(&hidden));
                Output(Target::Local {
                    file: file.map_err(|cause| Error::io(&path, cause))?,
                    path: path.clone().into(),
                    partial: None,
                })
            }
        };
        Ok((path, output))
    }

    /// Takes in a finished file, without reading it if it is on the same file system or bucket. Returns its new path.
    pub fn adopt(
        &mut self,
        space: &cupful_spill::Workspace,
        name: &str,
        file: &crate::FileEntry,
    ) -> Result<String> {
        /// The most that S3 copies in one call.
        const MAX_COPY_BYTES: u64 = 5_000_000_000;
        let (path, bucket) = (format!("{}/{name}", self.path), |path: &str| {
            path.split('/').take(3).collect::<String>()
        });
        if let Place::Remote { copies, stale, .. } = &mut self.place
            && bucket(&file.path) == bucket(&path)
            && file.bytes <= MAX_COPY_BYTES
        {
            stale.remove(&path);
            copies.push([file.path.clone(), path.clone()]);
            return Ok(path);
        }
        let (path, mut output) = self.create(name)?;
        let is_moved = match &self.place {
            Place::Local { partial, .. } if !is_remote(&file.path) => {
                std::fs::rename(&file.path, partial.path().join("new").join(name)).is_ok()
            }
            _ => false,
        };
        if !is_moved {
            self.storage.open(file)?.copy(space, 0..u64::MAX, &mut |bytes| output.write(bytes))?;
        }
        self.close(output).map(|()| path)
    }

    /// Takes back a file that is fully written.
    pub fn close(&mut self, output: Output) -> Result<()> {
        match (&mut self.place, output.0) {
            (Place::Remote { uploads, .. }, Target::Remote(mut upload)) => {
                upload.flush().map(|()| uploads.push(upload))
            }
            _ => Ok(()),
        }
    }

    pub fn commit(self) -> Result<()> {
        let Self { storage, path, place } = self;
        match place {
            Place::Local { target, partial, replaces: true } => {
                exchange(&partial.path().join("new"), &target)
                    .map_err(|cause| Error::io(path, cause))
            }
            Place::Local { target, partial, .. } => {
                std::fs::rename(partial.path().join("new"), target)
                    .map_err(|cause| Error::io(path, cause))
            }
            Place::Remote { uploads, copies, stale } => {
                let object = |url| storage.s3.object(&storage.pool, url);
                copies.iter().try_for_each(|[from, to]| object(from)?.copy_to(&object(to)?))?;
                uploads.into_iter().try_for_each(Upload::complete)?;
                stale.iter().try_for_each(|old| object(old)?.delete())
            }
        }
    }
}

/// Puts `new` in the place of `old`, and `old` in or beside `new`'s: in one step where the system can.
fn exchange(new: &Path, old: &Path) -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        let text = |path: &Path| std::ffi::CString::new(path.as_os_str().as_encoded_bytes());
        let (from, to) = (text(new)?, text(old)?);
        // SAFETY: both strings end in a zero and outlive the call.
        if unsafe {
            libc::renameat2(
                libc::AT_FDCWD,
                from.as_ptr(),
                libc::AT_FDCWD,
                to.as_ptr(),
                libc::RENAME_EXCHANGE,
            )
        } == 0
        {
            return Ok(());
        }
    }
    let aside = new.with_file_name("old");
    std::fs::rename(old, &aside)?;
    std::fs::rename(new, old).inspect_err(|_| _ = std::fs::rename(&aside, old))
}
