//! Skips row groups and pages whose statistics rule them out, or say all that is wanted.

use std::ops::Range;

use cupful_column::{Array, Buffer, Pool, Result};
use cupful_files::Input;
use cupful_pipeline::RangeHint;
use parquet::basic::Type;
use parquet::data_type::AsBytes;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::index_reader::{decode_column_index, decode_offset_index};
use parquet::file::statistics::Statistics;

use crate::corrupt;
use crate::plain::Plain;
use crate::schema::Leaf;

fn bound(leaf: &Leaf, bytes: &[u8]) -> Option<Array> {
    let (pool, length) = (Pool::heap(), (bytes.len() as u32).to_le_bytes());
    let plain = [&length[..if leaf.physical == Type::BYTE_ARRAY { 4 } else { 0 }], bytes].concat();
    Plain::new(Buffer::copied(&pool, &plain).ok()?.freeze()).read(&pool, leaf, 1).ok()
}

fn has_order(leaf: &Leaf) -> bool {
    leaf.physical != Type::INT96 && leaf.data_type != cupful_column::DataType::Interval
}

/// The old fields were compared as signed numbers, whatever the type.
fn follows_type(leaf: &Leaf, statistics: &Statistics) -> bool {
    let is_signed = matches!(leaf.physical, Type::INT32 | Type::INT64 | Type::FLOAT | Type::DOUBLE)
        && !leaf.data_type.is_unsigned();
    is_signed || !statistics.is_min_max_deprecated()
}

/// The chunk's least and greatest value, if its statistics have those and not just bounds.
pub(crate) fn extremes(leaf: &Leaf, chunk: &ColumnChunkMetaData) -> Option<[Array; 2]> {
    let known = chunk.statistics().filter(|known| known.min_is_exact() && known.max_is_exact())?;
    if !has_order(leaf) || leaf.data_type.is_float() || !follows_type(leaf, known) {
        return None;
    }
    Some([bound(leaf, known.min_bytes_opt()?)?, bound(leaf, known.max_bytes_opt()?)?])
}

/// Whether any value between the bounds, as statistics store them, could be wanted.
fn may_match(hint: &RangeHint, leaf: &Leaf, least: Option<&[u8]>, most: Option<&[u8]>) -> bool {
    let value = |bytes| bound(leaf, bytes);
    let is_number = |value: &Array| {
        !cupful_column::Value::at(value.cells(), 0).as_f64().is_some_and(f64::is_nan)
    };
    // Statistics leave NaN out, and it is greater than everything.
    let most = most.and_then(value).filter(|_| !leaf.data_type.is_float());
    !has_order(leaf)
        || hint.overlaps(least.and_then(value).filter(is_number).as_ref(), most.as_ref())
}

pub(crate) fn chunk_may_match(hint: &RangeHint, leaf: &Leaf, chunk: &ColumnChunkMetaData) -> bool {
    chunk.statistics().is_none_or(|statistics| {
        let nulls = statistics.null_count_opt();
        hint.admits(nulls != Some(0), nulls != Some(chunk.num_values() as u64), || {
            !follows_type(leaf, statistics)
                || may_match(hint, leaf, statistics.min_bytes_opt(), statistics.max_bytes_opt())
        })
    })
}

/// How many of the chunk's values are not null.
pub(crate) fn count(chunk: &ColumnChunkMetaData) -> Option<u64> {
    u64::try_from(chunk.num_values()).ok()?.checked_sub(chunk.statistics()?.null_count_opt()?)
}

pub(crate) fn spread(chunk: &ColumnChunkMetaData) -> cupful_column::Spread {
    /// A small dictionary has all of a column's values, at about so many bytes each.
    const ENTRY_BYTES: i64 = 12;
    let range = match chunk.statistics() {
        Some(Statistics::Int32(values)) => values
            .min_opt()
            .zip(values.max_opt())
            .map(|(&least, &most)| (least.into(), most.into())),
        Some(Statistics::Int64(values)) => values.min_opt().copied().zip(values.max_opt().copied()),
        _ => None,
    };
    let entries = chunk
        .dictionary_page_offset()
        .map(|offset| chunk.data_page_offset().saturating_sub(offset) / ENTRY_BYTES);
    let entries = entries
        .filter(|&entries| chunk.column_type() == Type::BYTE_ARRAY && (0..1000).contains(&entries));
    cupful_column::Spread { range, distinct: entries.map(|entries| entries as u64) }
}

/// Where a chunk's two page indexes are, if it has them.
pub(crate) fn index_ranges(chunk: &ColumnChunkMetaData) -> Option<[Range<u64>; 2]> {
    Some([chunk.column_index_range()?, chunk.offset_index_range()?])
}

/// The rows of the pages that cannot match.
pub(crate) fn unwanted_rows(
    pool: &Pool,
    input: &Input,
    hint: &RangeHint,
    leaf: &Leaf,
    indexes: &[Range<u64>; 2],
) -> Result<Vec<Range<u64>>> {
    let bytes = indexes.clone().map(|range| (range.end - range.start) as usize);
    if bytes[0] + bytes[1] > pool.max_row_bytes() / 8 {
        return Ok(Vec::new());
    }
    let _charge = pool.charge((bytes[0] + bytes[1]) * 8)?;
    let values = decode_column_index(&input.read(pool, indexes[0].start, bytes[0])?, leaf.physical)
        .map_err(corrupt)?;
    let offsets =
        decode_offset_index(&input.read(pool, indexes[1].start, bytes[1])?).map_err(corrupt)?;
    let pages = offsets.page_locations();
    if values.num_pages() != pages.len() as u64 {
        return Err(corrupt("the page indexes disagree"));
    }
    macro_rules! test {
        ($index:expr, $page:expr) => {
            may_match(
                hint,
                leaf,
                $index.min_value($page).map(AsBytes::as_bytes),
                $index.max_value($page).map(AsBytes::as_bytes),
            )
        };
    }
    let overlaps = |page: usize| match &values {
        ColumnIndexMetaData::INT32(index) => test!(index, page),
        ColumnIndexMetaData::INT64(index) => test!(index, page),
        ColumnIndexMetaData::FLOAT(index) => test!(index, page),
        ColumnIndexMetaData::DOUBLE(index) => test!(index, page),
        ColumnIndexMetaData::BYTE_ARRAY(index)
        | ColumnIndexMetaData::FIXED_LEN_BYTE_ARRAY(index) => test!(index, page),
        _ => true,
    };
    let is_wanted = |page: usize| {
        hint.admits(values.null_count(page) != Some(0), !values.is_null_page(page), || {
            overlaps(page)
        })
    };
    let first_row =
        |page: usize| pages.get(page).map_or(u64::MAX, |page| page.first_row_index as u64);
    Ok((0..pages.len())
        .filter(|&page| !is_wanted(page))
        .map(|page| first_row(page)..first_row(page + 1))
        .collect())
}
