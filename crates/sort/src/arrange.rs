//! Puts rows in order for searching: by the number of their key, and then by some columns.
//!
//! A team cuts the rows at sampled ones, and each member orders a part alone.

use cupful_column::select::rows_where;
use cupful_column::{Array, Buffer, Pool, Result, Team};

use crate::{RowOrder, SortKey, group_rows, sorted_rows};

const SAMPLES_PER_PART: usize = 32;
/// A row's part is kept in a byte.
const MAX_PARTS: usize = 256;

pub struct Arrangement {
    /// Absent if the rows are in order already.
    pub order: Option<Buffer<u32>>,
    /// Each key's positions, without those where the first column is null.
    pub ranges: Buffer<[u32; 2]>,
}

/// `ids` are the numbers of the rows' keys, of which there are `key_count`. Ties keep their order.
pub fn arrange(
    pool: &Pool,
    team: Team<'_>,
    (ids, key_count): (Buffer<u32>, usize),
    sorted_by: Vec<Array>,
) -> Result<Arrangement> {
    let columns = Vec::from_iter([Array::of_numbers(ids)].into_iter().chain(sorted_by));
    let ids = columns[0].values::<u32>();
    if columns.len() == 1 && ids.is_sorted() {
        let mut starts = Buffer::zeroed(pool, key_count + 1)?;
        ids.iter().zip(1..).for_each(|(&id, end)| starts[id as usize + 1] = end);
        return Ok(Arrangement { order: None, ranges: ranges_between(team, &starts)? });
    }
    let (order, starts) = match team.shares().min(MAX_PARTS).min(ids.len()) {
        0 | 1 => arrange_alone(pool, &columns, key_count)?,
        parts => arrange_parts(pool, team, &columns, key_count, parts)?,
    };
    let mut ranges = ranges_between(team, &starts)?;
    if let Some(first) = columns.get(1) {
        first.validity().for_each_null(ids.len(), |row| ranges[ids[row] as usize][1] -= 1);
    }
    Ok(Arrangement { order: Some(order), ranges })
}

fn ranges_between(team: Team<'_>, starts: &Buffer<u32>) -> Result<Buffer<[u32; 2]>> {
    team.fill(starts.pool(), starts.len() - 1, |first, ranges| {
        let pairs = starts[first..].array_windows();
        ranges.iter_mut().zip(pairs).for_each(|(range, pair)| *range = *pair);
        Ok(())
    })
}

fn sort_keys(columns: &[Array]) -> Vec<SortKey> {
    (0..columns.len()).map(SortKey::ascending).collect()
}

fn take_all(pool: &Pool, columns: &[Array], rows: &[u32]) -> Result<Vec<Array>> {
    columns.iter().map(|column| column.take(pool, rows)).collect()
}

/// The order, and where each key's rows start in it, and the end.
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
        let mut part = vec![Array::of_numbers(numbers)];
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
