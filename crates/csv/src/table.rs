//! A CSV table as plain data: its files, how they are written, and what their columns hold.

use cupful_column::{DataType, Field};
use cupful_files::FileEntry;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dialect {
    pub delimiter: u8,
    pub quote: u8,
}

impl Default for Dialect {
    fn default() -> Self {
        Self { delimiter: b',', quote: b'"' }
    }
}

/// What the user says about a file. The rest is inferred.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CsvOptions {
    pub delimiter: Option<u8>,
    pub header: Option<bool>,
    pub types: Vec<Field>,
    pub all_text: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CsvTable {
    /// Each file, with the offset of its first row of data.
    pub files: Vec<(FileEntry, u64)>,
    pub dialect: Dialect,
    pub fields: Vec<Field>,
    /// The fields whose types the user gave, which are never widened.
    pub declared: Vec<bool>,
    pub partitioning: cupful_files::hive::Partitioning,
    pub estimated_rows: u64,
}

/// The lesson of a value that did not fit its column's inferred type: one that would hold it too.
#[derive(Debug)]
pub struct LateType {
    pub file: FileEntry,
    pub field: usize,
    pub from: DataType,
    pub to: DataType,
}

impl CsvTable {
    /// Widens a column, if the lesson is about this table. Returns whether it was.
    pub fn learn(&mut self, lesson: &LateType) -> bool {
        let applies = self.files.iter().any(|(file, _)| *file == lesson.file)
            && self.fields.get(lesson.field).is_some_and(|field| field.data_type == lesson.from)
            && !self.declared[lesson.field];
        if applies {
            self.fields[lesson.field].data_type = lesson.to;
        }
        applies
    }
}
