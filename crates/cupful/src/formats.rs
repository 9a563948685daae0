//! The file formats, and how a path names one.

use std::str::FromStr;

use cupful_column::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    Csv,
    Tsv,
    Parquet,
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "csv" => Ok(Self::Csv),
            "tsv" | "tab" => Ok(Self::Tsv),
            "parquet" | "parq" | "pq" => Ok(Self::Parquet),
            _ => Err(Error::unsupported(format_args!("the format \"{name}\""))
                .with_help("the formats are csv, tsv and parquet")),
        }
    }
}

impl Format {
    /// The format that the path's extension names. With no extension, or `.txt`, it is CSV.
    pub fn of_path(path: &str) -> Result<Self> {
        match std::path::Path::new(path)
            .extension()
            .map(|extension| extension.to_string_lossy())
            .as_deref()
        {
            None | Some("txt" | "dat" | "psv") => Ok(Self::Csv),
            Some(extension) => extension.parse().map_err(|error: Error| error.at(path)),
        }
    }
}
