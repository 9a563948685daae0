//! What a scan reads.

use std::sync::Arc;

use cupful_column::{DataType, Field};
use cupful_csv::CsvTable;
use cupful_parquet::ParquetTable;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    Csv(Arc<CsvTable>),
    Parquet(Arc<ParquetTable>),
    Range { start: i64, step: i64, rows: u64 },
}

impl Source {
    pub fn fields(&self) -> Vec<Field> {
        match self {
            Self::Csv(table) => [&table.fields[..], &table.partitioning.fields].concat(),
            Self::Parquet(table) => [&table.fields[..], &table.partitioning.fields].concat(),
            Self::Range { .. } => vec![Field::new("range", DataType::Int64)],
        }
    }

    pub fn estimated_rows(&self) -> u64 {
        match self {
            Self::Csv(table) => table.estimated_rows,
            Self::Parquet(table) => table.rows,
            Self::Range { rows, .. } => *rows,
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Csv(table) => table.files[0].0.path.clone(),
            Self::Parquet(table) => table.files[0].path.clone(),
            Self::Range { .. } => "range".into(),
        }
    }
}
