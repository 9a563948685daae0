//! Appends encoded groups to files, starting the next file where one ends.

use std::sync::Arc;

use cupful_column::{Charge, Error, Field, Result};

use cupful_files::{Codec, Folder, Output};
use cupful_parquet::{FileWriter, RowGroup};
use cupful_spill::{Chain, Workspace};

use super::Encoding;

/// File names have five digits, so that they sort in order.
pub(super) const MAX_FILES: u64 = 100_000;
/// What is kept of each file until the end, beside its path, of which the report makes copies.
const FILE_RECORD_BYTES: usize = 400;

/// The name of a file in a folder, or in the partition folder `within` it.
pub(super) fn part_name(within: &str, number: u64, encoding: Encoding) -> Result<String> {
    let extension = match encoding {
        Encoding::Parquet(_) => "parquet",
        Encoding::Text(text) => text.extension(),
    };
    match number {
        ..MAX_FILES => Ok(format!("{within}part-{number:05}.{extension}")),
        _ => Err(Error::query(format!(
            "the output would have more than {MAX_FILES} files in one folder"
        ))),
    }
}

pub(super) enum Destination<'a> {
    Stream(String, &'a mut (dyn FnMut(&[u8]) -> Result<()> + Send)),
    File(String, Output),
    Folder(Folder),
}

impl Destination<'_> {
    /// `file` is the folder's open file.
    pub fn write(&mut self, file: Option<&mut Output>, bytes: &[u8]) -> Result<()> {
        match (self, file) {
            (Self::Stream(_, write), _) => write(bytes),
            (Self::File(_, output), _) | (_, Some(output)) => output.write(bytes),
            (Self::Folder(_), None) => Err(Error::internal("no file is open")),
        }
    }

    /// The compression that the name of a single file asks for.
    pub fn codec(&self) -> Option<Codec> {
        match self {
            Self::Stream(path, _) | Self::File(path, _) => Codec::of_path(path),
            Self::Folder(_) => None,
        }
    }

    /// Makes everything visible. Returns the path of a single file.
    pub fn commit(self) -> Result<String> {
        match self {
            Self::Stream(path, _) => Ok(path),
            Self::File(path, output) => output.commit().map(|()| path),
            Self::Folder(folder) => folder.commit().map(|()| String::new()),
        }
    }
}

pub(super) enum Contents {
    Parquet(RowGroup),
    Text(Chain),
}

pub(super) struct Encoded {
    pub folder: Arc<str>,
    pub contents: Contents,
    pub rows: u64,
    pub ends_file: bool,
}

struct OpenFile {
    output: Option<Output>,
    parquet: Option<FileWriter>,
    bytes: u64,
}

pub(super) struct Files<'a> {
    space: Arc<Workspace>,
    fields: Vec<Field>,
    encoding: Encoding,
    max_bytes: Option<u64>,
    destination: Destination<'a>,
    open: Option<OpenFile>,
    /// The current partition folder, and how many files it has.
    folder: (Arc<str>, u64),
    written: Vec<(String, u64)>,
    charge: Option<Charge>,
}

impl<'a> Files<'a> {
    pub fn new(
        space: &Arc<Workspace>,
        fields: &[Field],
        encoding: Encoding,
        max_bytes: Option<u64>,
        destination: Destination<'a>,
    ) -> Self {
        Self {
            space: space.clone(),
            fields: fields.to_vec(),
            encoding,
            max_bytes,
            destination,
            open: None,
            folder: Default::default(),
            written: Vec::new(),
            charge: None,
        }
    }

    fn start_file(&mut self) -> Result<OpenFile> {
        let (mut path, mut output) = (String::new(), None);
        if let Destination::Folder(folder) = &mut self.destination {
            (path, output) = folder
                .create(&part_name(&self.folder.0, self.folder.1, self.encoding)?)
                .map(|(path, output)| (path, Some(output)))?;
        }
        let charge = self.charge.take().map_or_else(|| self.space.pool.charge(0), Ok)?;
        let bytes = charge.bytes() + FILE_RECORD_BYTES + 3 * path.len();
        self.charge.insert(charge).resize(bytes)?;
        self.folder.1 += 1;
        self.written.push((path, 0));
        let mut write = |bytes: &[u8]| self.destination.write(output.as_mut(), bytes);
        let parquet = match self.encoding {
            Encoding::Parquet(compression) => {
                Some(FileWriter::start(&self.space, &self.fields, compression, &mut write)?)
            }
            Encoding::Text(text) => text.header(&self.fields, &mut write).map(|()| None)?,
        };
        Ok(OpenFile { output, parquet, bytes: 0 })
    }

    fn end_file(&mut self) -> Result<()> {
        let Some(OpenFile { mut output, parquet, .. }) = self.open.take() else { return Ok(()) };
        parquet.map_or(Ok(()), |parquet| {
            parquet.finish(&mut |bytes| self.destination.write(output.as_mut(), bytes))
        })?;
        match (&mut self.destination, output) {
            (Destination::Folder(folder), Some(output)) => folder.close(output),
            _ => Ok(()),
        }
    }

    pub fn append(&mut self, Encoded { folder, contents, rows, ends_file }: Encoded) -> Result<()> {
        if folder != self.folder.0 {
            self.end_file()?;
            self.folder = (folder, 0);
        }
        let mut file = self.open.take().map_or_else(|| self.start_file(), Ok)?;
        let mut write = |bytes: &[u8]| {
            file.bytes += bytes.len() as u64;
            self.destination.write(file.output.as_mut(), bytes)
        };
        match (contents, &mut file.parquet) {
            (Contents::Parquet(group), Some(parquet)) => parquet.append(group, &mut write)?,
            (Contents::Parquet(_), None) => {
                return Err(Error::internal("a row group has no Parquet file"));
            }
            (Contents::Text(chain), _) => chain.for_each_page(&self.space, write)?,
        }
        self.written.iter_mut().rev().take(1).for_each(|(_, total)| *total += rows);
        let is_full = self.max_bytes.is_some_and(|max_bytes| file.bytes >= max_bytes);
        self.open = Some(file);
        if ends_file || is_full { self.end_file() } else { Ok(()) }
    }

    /// Adds empty files until there are `least_files`, and commits. Returns each file and its rows.
    pub fn finish(mut self, least_files: u64) -> Result<Vec<(String, u64)>> {
        self.end_file()?;
        while (self.written.len() as u64) < least_files {
            self.open = Some(self.start_file()?);
            self.end_file()?;
        }
        let single = self.destination.commit()?;
        self.written
            .iter_mut()
            .filter(|(path, _)| path.is_empty())
            .for_each(|(path, _)| path.clone_from(&single));
        Ok(self.written)
    }
}
