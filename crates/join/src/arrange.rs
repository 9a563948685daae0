//! Puts a table's rows in order: by the number of their key, and then by the column that is searched.
//!
//! A team cuts the rows at sampled ones, and each member orders a part alone.

use cupful_column::select::rows_where;
use cupful_column::{Array, Buffer, DataType, Pool, Result, Team};
use cupful_sort::{RowOrder, SortKey, group_rows, sorted_rows};

const SAMPLES_PER_PART: usize = 32;
/// A row's part is kept in a byte.
const MAX_PARTS: usize = 256;

pub(crate) struct Arrangement {
    /// Absent if the rows are in order already.
    pub order: Option<Buffer<u32>>,
    /// Where each key's rows start, and the end.
    pub starts: Buffer<u32>,
}

/// `ids` are the numbers of the rows' keys, of which there are `key_count`.
pub(crate) fn arrange(
    pool: &Pool,
    team: Team<'_>,
    (ids, key_count): (&Array, usize),
    searched: Option<&Array>,
) -> Result<Arrangement> {
    let numbers = ids.values::<u32>();
    if searched.is_none() && numbers.is_sorted() {
        let mut starts = Buffer::zeroed(pool, key_count + 1)?;
        numbers.iter().zip(1..).for_each(|(&id, end)| starts[id as usize + 1] = end);
        return Ok(Arrangement { order: None, starts });
    }
    let columns = Vec::from_iter([ids].into_iter().chain(searched).cloned());
    let (order, starts) = match team.shares().min(MAX_PARTS).min(ids.len()) {
        0 | 1 => arrange_alone(pool, &columns, key_count)?,
        parts => arrange_parts(pool, team, &columns, key_count, parts)?,
    };
    Ok(Arrangement { order: Some(order), starts })
}

fn sort_keys(columns: &[Array]) -> Vec<SortKey> {
    (0..columns.len()).map(SortKey::ascending).collect()
}

fn take_all(pool: &Pool, columns: &[Array], rows: &[u32]) -> Result<Vec<Array>> {
    columns.iter().map(|column| column.take(pool, rows)).collect()
}

fn arrange_alone(
    pool: &Pool,
    columns: &[Array],
    key_count: usize,
) -> Result<(Buffer<u32>, Buffer<u32>)> {
    let (mut order, starts) = group_rows(pool, columns[0].values(), key_count)?;
    if columns.len() > 1 {
        order.take();
        order = sorted_rows(pool, columns, columns[0].len(), &sort_keys(columns))?;
    }
    Ok((order, starts))
}

fn arrange_parts(
    pool: &Pool,
    team: Team<'_>,
    columns: &[Array],
    key_count: usize,
    parts: usize,
) -> Result<(Buffer<u32>, Buffer<u32>)> {
    let (ids, rows) = (columns[0].values::<u32>(), columns[0].len());
    let cuts = sampled_cuts(pool, columns, parts)?;
    let row_parts = parts_of_rows(pool, team, columns, &cuts)?;
    let mut members = Vec::from_iter((0..parts).map(|_| Buffer::new(pool)));
    team.share(members.iter_mut().enumerate(), |(part, rows)| {
        rows_where(pool, &row_parts, |own| own == part as u8).map(|found| *rows = found)
    })?;
    let (mut order, mut starts) =
        (Buffer::scratch(pool, rows)?, Buffer::zeroed(pool, key_count + 1)?);
    // The key of a cut may have rows on both sides of it. The part before says where they start.
    let ends = cuts.iter().map(|&row| ids[row as usize] as usize).chain([key_count]);
    let (mut free_order, mut free_starts) = (&mut order[..], &mut starts[1..]);
    let jobs = members.into_iter().zip(ends).map(|(own, last_key)| {
        let (first_row, first_key) = (rows - free_order.len(), key_count - free_starts.len());
        let order = free_order.split_off_mut(..own.len()).unwrap_or_default();
        let starts = free_starts.split_off_mut(..last_key - first_key).unwrap_or_default();
        (own, (first_row as u32, order), (first_key as u32, starts))
    });
    team.share(jobs, |(own, (first_row, order), (first_key, starts))| {
        let numbers = Buffer::collect(pool, own.iter().map(|&row| ids[row as usize] - first_key))?;
        let mut part = vec![Array::new(DataType::UInt32, numbers, None)];
        part.extend(take_all(pool, &columns[1..], &own)?);
        let (own_order, own_starts) = arrange_alone(pool, &part, starts.len() + 1)?;
        order.iter_mut().zip(&*own_order).for_each(|(row, &index)| *row = own[index as usize]);
        starts.iter_mut().zip(&own_starts[1..]).for_each(|(start, own)| *start = first_row + own);
        Ok(())
    })?;
    Ok((order, starts))
}

/// The first row of each part but the first.
fn sampled_cuts(pool: &Pool, columns: &[Array], parts: usize) -> Result<Buffer<u32>> {
    let (rows, count) = (columns[0].len(), parts * SAMPLES_PER_PART);
    let sample = Buffer::collect(pool, (0..count).map(|index| (index * rows / count) as u32))?;
    let order = sorted_rows(pool, &take_all(pool, columns, &sample)?, count, &sort_keys(columns))?;
    Buffer::collect(pool, (1..parts).map(|part| sample[order[part * SAMPLES_PER_PART] as usize]))
}

fn parts_of_rows(
    pool: &Pool,
    team: Team<'_>,
    columns: &[Array],
    cuts: &[u32],
) -> Result<Buffer<u8>> {
    let (ids, searched) = (columns[0].values::<u32>(), &columns[1..]);
    let cells = Vec::from_iter(searched.iter().map(Array::cells));
    let order = RowOrder::new(&sort_keys(searched), |column| searched[column].data_type());
    let cut_ids = Vec::from_iter(cuts.iter().map(|&row| ids[row as usize]));
    team.fill(pool, ids.len(), |first, parts| {
        for ((part, &id), row) in parts.iter_mut().zip(&ids[first..]).zip(first..) {
            let mut passed = cut_ids.partition_point(|&cut| cut < id);
            if cut_ids.get(passed) == Some(&id) {
                passed += cuts[passed..].partition_point(|&cut| {
                    ids[cut as usize] == id
                        && order.compare(&cells, cut as usize, &cells, row).is_le()
                });
            }
            *part = passed as u8;
        }
        Ok(())
    })
}
