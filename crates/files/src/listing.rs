//! The files that a path, folder or glob stands for.

use std::path::Path;

use cupful_column::{Error, Result};

use crate::FileEntry;

/// The files, in order of their paths. In a folder, names that start with `.` or `_` are not data.
pub fn list(pattern: &str) -> Result<Vec<FileEntry>> {
    let mut entries = Vec::new();
    if Path::new(pattern).exists() || !is_glob(pattern) {
        add(Path::new(pattern), &mut entries)?;
    } else {
        let options =
            glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
        for path in glob::glob_with(pattern, options)
            .map_err(|cause| Error::query(format!("{pattern}: {cause}")))?
        {
            let path = path.map_err(|cause| Error::io(pattern, cause.into()))?;
            if path.is_file() {
                add(&path, &mut entries)?;
            }
        }
    }
    entries.sort_by(|left, right| left.path.cmp(&right.path));
    if entries.is_empty() {
        Err(Error::data(format!("{pattern}: no files were found")))
    } else {
        Ok(entries)
    }
}

pub(crate) fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?', '['])
}

pub(crate) fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

fn add(path: &Path, entries: &mut Vec<FileEntry>) -> Result<()> {
    let failed = |cause| Error::io(path.display(), cause);
    let metadata = path.metadata().map_err(failed)?;
    if metadata.is_dir() {
        for child in path.read_dir().map_err(failed)? {
            let child = child.map_err(failed)?;
            if !is_hidden(&child.file_name().to_string_lossy()) {
                add(&child.path(), entries)?;
            }
        }
        return Ok(());
    }
    if !metadata.is_file() {
        return Err(Error::unsupported(format_args!(
            "{}: reading a pipe or device",
            path.display()
        )));
    }
    let path = path
        .to_str()
        .ok_or_else(|| Error::data(format!("{}: the name is not UTF-8", path.display())))?;
    entries.push(FileEntry {
        path: path.into(),
        bytes: metadata.len(),
        version: format!("{:?}", metadata.modified().ok()),
    });
    Ok(())
}
