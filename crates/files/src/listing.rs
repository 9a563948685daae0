//! The files that a path, folder or glob stands for.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use cupful_column::{Error, Result};

use crate::{FileEntry, Storage, is_remote};

const GLOB_CHARACTERS: [char; 3] = ['*', '?', '['];
const GLOB_OPTIONS: glob::MatchOptions = glob::MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

impl Storage {
    /// The files, in order of their paths. In a folder, names that start with `.` or `_` are not data.
    /// `-` is standard input.
    pub fn list(&self, pattern: &str) -> Result<Vec<FileEntry>> {
        if pattern == "-" {
            return Ok(vec![self.keep_pipe("standard input", || Ok(Box::new(std::io::stdin())))?]);
        }
        if std::fs::metadata(pattern)
            .is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
        {
            return Ok(vec![
                self.keep_pipe(pattern, || Ok(Box::new(std::fs::File::open(pattern)?)))?,
            ]);
        }
        let mut entries =
            if is_remote(pattern) { self.list_remote(pattern)? } else { self.list_local(pattern)? };
        entries.sort_by(|left, right| left.path.cmp(&right.path));
        if entries.is_empty() {
            Err(Error::data(format!("{pattern}: no files were found")))
        } else {
            Ok(entries)
        }
    }

    /// The file with exactly this name, which is no pattern.
    pub fn entry(&self, path: &str) -> Result<FileEntry> {
        let mut found = Vec::new();
        match is_remote(path) {
            true => found.extend(self.s3.object(&self.pool, path)?.entry()?),
            false => add(Path::new(path), &mut found)?,
        }
        found.pop().ok_or_else(|| Error::io(path, std::io::ErrorKind::NotFound.into()))
    }

    /// Threads share what the folder holds, or what the pattern's first wildcard matches.
    fn list_local(&self, pattern: &str) -> Result<Vec<FileEntry>> {
        let path = Path::new(pattern);
        let wildcard = pattern.find(GLOB_CHARACTERS).filter(|_| !path.exists());
        let Some(wildcard) = wildcard else {
            return self
                .list_each(&if path.is_dir() { children(path)? } else { vec![path.into()] }, add);
        };
        let end = pattern[wildcard..].find('/').map_or(pattern.len(), |slash| wildcard + slash);
        // `**` also stands for no folder at all, so it cannot be matched apart from what follows.
        let (head, rest) =
            pattern.split_at(if pattern[..end].ends_with("**") { pattern.len() } else { end });
        glob::Pattern::new(pattern).map_err(|cause| bad_glob(pattern, &cause))?;
        self.list_each(&matches(head)?, |start, entries| {
            let paths = match rest {
                "" => vec![start.into()],
                _ => matches(&(glob::Pattern::escape(name_of(start)?) + rest))?,
            };
            for path in paths {
                if let Some(metadata) = path.metadata().ok().filter(Metadata::is_file) {
                    entries.push(entry_of(&path, &metadata)?);
                }
            }
            Ok(())
        })
    }

    fn list_each(
        &self,
        paths: &[PathBuf],
        add: impl Fn(&Path, &mut Vec<FileEntry>) -> Result<()> + Sync,
    ) -> Result<Vec<FileEntry>> {
        let parts = self.workers.in_parts(paths, |paths| {
            let mut entries = Vec::new();
            paths.iter().try_for_each(|path| add(path, &mut entries)).map(|()| entries)
        })?;
        Ok(parts.into_iter().flatten().collect())
    }

    fn list_remote(&self, pattern: &str) -> Result<Vec<FileEntry>> {
        let Some(wildcard) = pattern.find(GLOB_CHARACTERS) else {
            let object = self.s3.object(&self.pool, pattern)?;
            let is_data = |entry: &FileEntry| {
                !entry.path.get(pattern.len()..).unwrap_or_default().split('/').any(is_hidden)
            };
            let as_folder = || Ok(object.list()?.into_iter().filter(is_data).collect::<Vec<_>>());
            let as_file = || Ok(Vec::from_iter(object.entry()?));
            // The likelier is tried first, since a key may be readable by someone who may not list.
            return match pattern["s3://".len()..].rsplit_once('/').map_or("", |(_, name)| name) {
                "" => as_folder(),
                name if name.contains('.') => as_file()
                    .and_then(|found| if found.is_empty() { as_folder() } else { Ok(found) }),
                _ => as_folder()
                    .and_then(|found| if found.is_empty() { as_file() } else { Ok(found) }),
            };
        };
        let (glob, folder) = (
            glob::Pattern::new(pattern).map_err(|cause| bad_glob(pattern, &cause))?,
            &pattern[..=pattern[..wildcard].rfind('/').unwrap_or(0)],
        );
        Ok(self
            .s3
            .object(&self.pool, folder)?
            .list()?
            .into_iter()
            .filter(|entry| glob.matches_with(&entry.path, GLOB_OPTIONS))
            .collect())
    }
}

fn bad_glob(pattern: &str, cause: &glob::PatternError) -> Error {
    Error::query(format!("{pattern}: {cause}"))
}

fn matches(pattern: &str) -> Result<Vec<PathBuf>> {
    let paths =
        glob::glob_with(pattern, GLOB_OPTIONS).map_err(|cause| bad_glob(pattern, &cause))?;
    paths.map(|path| path.map_err(|cause| Error::io(pattern, cause.into()))).collect()
}

fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut all: Vec<_> = folder
        .read_dir()
        .and_then(Iterator::collect)
        .map_err(|cause| Error::io(folder.display(), cause))?;
    all.retain(|child: &std::fs::DirEntry| !is_hidden(&child.file_name().to_string_lossy()));
    Ok(all.iter().map(|child| child.path()).collect())
}

fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

fn add(path: &Path, entries: &mut Vec<FileEntry>) -> Result<()> {
    let metadata = path.metadata().map_err(|cause| Error::io(path.display(), cause))?;
    if metadata.is_dir() {
        return children(path)?.iter().try_for_each(|child| add(child, entries));
    }
    if !metadata.is_file() {
        return Err(Error::unsupported(format_args!(
            "{}: a pipe or device inside a folder",
            path.display()
        )));
    }
    entries.push(entry_of(path, &metadata)?);
    Ok(())
}

fn name_of(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| Error::data(format!("{}: the name is not UTF-8", path.display())))
}

fn entry_of(path: &Path, metadata: &Metadata) -> Result<FileEntry> {
    Ok(FileEntry {
        path: name_of(path)?.into(),
        bytes: metadata.len(),
        version: format!("{:?}", metadata.modified().ok()),
    })
}
