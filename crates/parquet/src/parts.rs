//! Cuts a table into consecutive parts, of whole row groups.

use crate::ParquetTable;
use crate::table::End;

impl ParquetTable {
    pub fn row_groups(&self) -> usize {
        self.groups.iter().map(ExactSizeIterator::len).sum()
    }

    /// Up to so many rows from the start of its first row group, and from the end of its last.
    pub fn ends(&self, rows: u64) -> Option<[Self; 2]> {
        let files = || self.files.iter().zip(&self.groups).filter(|(_, groups)| !groups.is_empty());
        let (first, last) = (files().next()?, files().next_back()?);
        let ends =
            [(first.0, first.1.start, End::First(rows)), (last.0, last.1.end - 1, End::Last(rows))];
        Some(ends.map(|(file, group, end)| Self {
            end: Some(end),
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
            end: self.end,
            rows,
            fields: self.fields.clone(),
            partitioning: self.partitioning.clone(),
            int96_unit: self.int96_unit,
            chunk_bytes: self.chunk_bytes.clone(),
            spreads: self.spreads.clone(),
        }
    }

    /// Up to `count` parts, each with only its own files.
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
