//! Cuts a table into consecutive parts.

use std::ops::Range;

use crate::{ParquetTable, footer};
use cupful_column::Result;
use cupful_files::Storage;

impl ParquetTable {
    pub fn row_groups(&self) -> usize {
        self.groups.iter().map(ExactSizeIterator::len).sum()
    }

    /// Those of these rows that it has. Its row groups must be whole.
    pub fn slice(&self, storage: &Storage, rows: Range<u64>) -> Result<Self> {
        let (mut part, mut end) = (self.without_files(0), 0u64);
        for (file, groups) in self.files.iter().zip(&self.groups) {
            // With no last row to find, the other footers need not be read.
            if rows.end == u64::MAX && end > rows.start {
                part.files.push(file.clone());
                part.groups.push(groups.clone());
                part.rows = self.rows.saturating_sub(rows.start);
                continue;
            }
            let (metadata, _charge) = footer::read(&storage.pool, &storage.open(file)?, false)
                .map_err(|error| error.at(&file.path))?;
            let mut kept = None::<Range<usize>>;
            for (index, group) in
                metadata.row_groups().iter().enumerate().take(groups.end).skip(groups.start)
            {
                let start = end;
                end = start.saturating_add(group.num_rows().max(0) as u64);
                if let count @ 1.. = end.min(rows.end).saturating_sub(start.max(rows.start)) {
                    if part.rows == 0 {
                        part.edge_rows[0] = end - rows.start;
                    }
                    (part.edge_rows[1], part.rows) = (rows.end - start, part.rows + count);
                    kept.get_or_insert(index..index).end = index + 1;
                }
            }
            part.files.extend(kept.is_some().then(|| file.clone()));
            part.groups.extend(kept);
            if end >= rows.end {
                break;
            }
        }
        if part.files.is_empty() {
            part.files.push(self.files[0].clone());
            part.groups.push(0..0);
        }
        Ok(part)
    }

    /// The rows that belong to the table, of a row group that has `all`.
    pub(crate) fn rows_of(&self, file: usize, group: usize, all: u64) -> Range<u64> {
        let is_first = file == 0 && group == self.groups[file].start;
        let is_last = file + 1 == self.files.len() && group + 1 == self.groups[file].end;
        let start = if is_first { all.saturating_sub(self.edge_rows[0]) } else { 0 };
        start..if is_last { all.min(self.edge_rows[1]).max(start) } else { all }
    }

    /// Up to so many rows from the start of its first row group, and from the end of its last.
    pub fn ends(&self, rows: u64) -> Option<[Self; 2]> {
        let files = || self.files.iter().zip(&self.groups).filter(|(_, groups)| !groups.is_empty());
        let (first, last) = (files().next()?, files().next_back()?);
        let ends = [
            (first.0, first.1.start, [u64::MAX, rows]),
            (last.0, last.1.end - 1, [rows, u64::MAX]),
        ];
        Some(ends.map(|(file, group, edge_rows)| Self {
            edge_rows,
            files: vec![file.clone()],
            groups: std::iter::once(group..group + 1).collect(),
            ..self.without_files(rows)
        }))
    }

    fn without_files(&self, rows: u64) -> Self {
        Self {
            files: Vec::new(),
            groups: Vec::new(),
            counts: Vec::new(),
            edge_rows: [u64::MAX; 2],
            rows,
            fields: self.fields.clone(),
            partitioning: self.partitioning.clone(),
            int96_unit: self.int96_unit,
            chunk_bytes: self.chunk_bytes.clone(),
            spreads: self.spreads.clone(),
        }
    }

    /// Up to `count` parts of whole row groups, each with only its own files.
    pub fn parts(&self, count: usize) -> Vec<Self> {
        let total = self.row_groups();
        let count = count.min(total).max(1);
        let (mut parts, mut before) =
            (vec![self.without_files(self.rows / count as u64); count], 0);
        for (file, groups) in self.files.iter().zip(&self.groups) {
            for group in groups.clone() {
                let part = &mut parts[before * count / total];
                match part.groups.last_mut().filter(|_| group > groups.start) {
                    Some(own) => own.end += 1,
                    None => {
                        part.files.push(file.clone());
                        part.groups.push(group..group + 1);
                    }
                }
                before += 1;
            }
        }
        if total == 0 { vec![self.clone()] } else { parts }
    }
}
