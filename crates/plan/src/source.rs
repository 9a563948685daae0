//! What a scan reads.

use std::sync::Arc;

use cupful_column::{DataType, Field, Spread};
use cupful_csv::CsvTable;
use cupful_parquet::ParquetTable;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    Csv(Arc<CsvTable>),
    Parquet(Arc<ParquetTable>),
    Range {
        start: i64,
        step: i64,
        rows: u64,
    },
    Exchange(Arc<crate::Exchange>),
    /// These are handles, so such a plan stays in its process. They come last, which keeps the others' numbers.
    #[serde(skip)]
    Stored(Box<cupful_store::Slice>),
    #[serde(skip)]
    Provided(cupful_pipeline::Provided),
}

impl Source {
    pub fn fields(&self) -> Vec<Field> {
        match self {
            Self::Csv(table) => [&table.fields[..], &table.partitioning.fields].concat(),
            Self::Parquet(table) => [&table.fields[..], &table.partitioning.fields].concat(),
            Self::Stored(slice) => slice.fields(),
            Self::Provided(table) => table.0.fields(),
            Self::Exchange(exchange) => {
                exchange.types.iter().map(|&data_type| Field::new("", data_type)).collect()
            }
            Self::Range { .. } => vec![Field::new("range", DataType::Int64)],
        }
    }

    /// Whether the field comes from a file's path, and so is the same in all its rows.
    pub fn is_partition_field(&self, field: usize) -> bool {
        matches!(self, Self::Parquet(table) if field >= table.fields.len())
    }

    /// Whether another process can read it. Skipped rows are reported to the session, so they are found in it.
    pub fn is_portable(&self, storage: &cupful_files::Storage) -> bool {
        match self {
            Self::Csv(table) => {
                !table.options.ignore_errors
                    && !table.files.iter().any(|file| storage.keeps(&file.entry))
            }
            Self::Parquet(table) => !table.files.iter().any(|file| storage.keeps(file)),
            Self::Range { .. } | Self::Exchange(_) => true,
            Self::Stored(_) | Self::Provided(_) => false,
        }
    }

    pub fn estimated_rows(&self) -> u64 {
        match self {
            Self::Csv(table) => table.estimated_rows,
            Self::Exchange(exchange) => exchange.rows(),
            Self::Parquet(table) => table.rows,
            Self::Stored(slice) => slice.rows.end - slice.rows.start,
            Self::Provided(table) => table.0.estimated_rows(),
            Self::Range { rows, .. } => *rows,
        }
    }

    /// A small part at each end, if the table has statistics and is large beside batches of `batch_rows`.
    pub fn ends(&self, batch_rows: u64) -> Option<[Self; 2]> {
        const LEAST_PARTS: u64 = 8;
        let rows = 8 * batch_rows;
        match self {
            // A column of a row group may be one page, which has to be decompressed whole.
            Self::Parquet(table)
                if table.row_groups() as u64 >= LEAST_PARTS
                    || table.rows >= 4 * rows * LEAST_PARTS =>
            {
                Some(table.ends(rows)?.map(|end| Self::Parquet(end.into())))
            }
            Self::Stored(slice) if self.estimated_rows() >= rows * LEAST_PARTS => {
                let all = &slice.rows;
                Some([all.start..all.start + rows, all.end - rows..all.end].map(|rows| {
                    let mut end = slice.clone();
                    end.rows = rows;
                    Self::Stored(end)
                }))
            }
            _ => None,
        }
    }

    /// How many rows have a value in the field and how many there are, if statistics say so.
    pub(crate) fn counts(&self, field: usize) -> Option<(u64, u64)> {
        let Self::Parquet(table) = self else { return None };
        Some(((*table.counts.get(field)?)?, table.rows))
    }

    pub fn spread(&self, field: usize) -> Spread {
        match self {
            Self::Parquet(table) => table.spreads.get(field).copied().unwrap_or_default(),
            Self::Range { rows, .. } => Spread { range: None, distinct: Some(*rows) },
            Self::Stored(slice) => {
                slice.table.spreads.get(field).copied().flatten().unwrap_or_default()
            }
            Self::Csv(_) | Self::Provided(_) | Self::Exchange(_) => Spread::default(),
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Csv(table) => table.files[0].entry.path.clone(),
            Self::Provided(table) => table.0.name(),
            Self::Parquet(table) => table.files[0].path.clone(),
            Self::Stored(slice) => slice.name.clone(),
            Self::Range { .. } => "range".into(),
            Self::Exchange(exchange) => format!("stage {}", exchange.stage),
        }
    }
}
