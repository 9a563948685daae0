//! Reads a file's footer, with what the `parquet` crate will allocate for it charged beforehand.

use cupful_column::{Charge, Error, KIB, Pool, Result};
use cupful_files::Input;
use parquet::file::metadata::{
    ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};

use crate::{corrupt, thrift};

/// One read of this usually holds the whole footer.
const TAIL_BYTES: usize = 16 * KIB;
/// A column chunk takes about 450 bytes when decoded, and rarely under 50 in the file.
const GROWTH: usize = 9;

pub(crate) fn read(
    pool: &Pool,
    input: &Input,
    with_statistics: bool,
) -> Result<(ParquetMetaData, Charge)> {
    let file_bytes = input.entry.bytes;
    let mut tail = input.read(pool, file_bytes.saturating_sub(TAIL_BYTES as u64), TAIL_BYTES)?;
    let length = match tail.last_chunk::<8>() {
        Some(&[a, b, c, d, b'P', b'A', b'R', b'1']) => u32::from_le_bytes([a, b, c, d]) as usize,
        Some([.., b'P', b'A', b'R', b'E']) => {
            return Err(Error::unsupported("an encrypted Parquet file"));
        }
        _ => return Err(Error::data("this is not a Parquet file, or it is cut short")),
    };
    let start = file_bytes
        .checked_sub(length as u64 + 8)
        .ok_or_else(|| corrupt("the footer is longer than the file"))?;
    if length * (GROWTH + 1) > pool.limit_bytes() / 4 * 3 {
        return Err(Error::needs_budget(
            format_args!("a footer of {length} bytes"),
            pool.budget_bytes() + length * (GROWTH + 1) * 2,
        ));
    }
    let mut charge = pool.charge(length * GROWTH)?;
    if length + 8 > tail.len() {
        tail = input.read(pool, start, length + 8)?;
    }
    let options = ParquetMetaDataOptions::new()
        .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_column_stats_policy(if with_statistics {
            ParquetStatisticsPolicy::KeepAll
        } else {
            ParquetStatisticsPolicy::SkipAll
        });
    let end = tail.len() - 8;
    let footer = &mut tail[end - length..end];
    vet(footer)?;
    let metadata = ParquetMetaDataReader::decode_metadata_with_options(footer, Some(&options))
        .map_err(corrupt)?;
    charge.resize(metadata.memory_size().max(charge.bytes()))?;
    Ok((metadata, charge))
}

/// The crate trusts a list's stated length when it allocates, so lists are first seen to be whole.
/// It also trusts field types, and Dremio has used one number for something else: that field is
/// given a number which nobody knows, so that it is skipped.
fn vet(footer: &mut [u8]) -> Result<()> {
    const BLOOM_FILTER_LENGTH: [u8; 8] = [0, 0, 0, 0, 4, 1, 3, 15];
    let mut misfits = Vec::new();
    thrift::walk(&mut &*footer, &mut |field| {
        if field.path == BLOOM_FILTER_LENGTH && field.kind != thrift::I32 {
            misfits.push(field.from_end);
        }
    })?;
    misfits.into_iter().for_each(|from_end| footer[footer.len() - from_end] |= 0xf0);
    Ok(())
}
