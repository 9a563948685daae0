//! The functions that depend only on where a row stands.

use cupful_column::{Array, DataType, Result};

use crate::Ranking;
use crate::bounds::{Places, Runs};
use crate::evaluation::{Column, Evaluate};

/// `peer_runs` is a cursor of its own, for a ranking that needs peers.
pub(crate) fn evaluator(ranking: Ranking, mut peer_runs: Option<Runs>) -> Evaluate {
    // The last partition that was seen: its start, and the number of its first peers.
    let (mut known_start, mut first_peers) = (0, 0);
    Box::new(move |places, _| {
        let whole = |values| Array::new::<u64>(DataType::Int64, values, None);
        let fraction = |values| Array::new::<f64>(DataType::Float64, values, None);
        let peers = &places.peers;
        Ok(Column::Ready(match ranking {
            Ranking::RowNumber => {
                whole(places.map(|_, position, partition| Ok(position - partition.start + 1))?)
            }
            Ranking::Rank => {
                whole(places.map(|row, _, partition| Ok(peers[row].start - partition.start + 1))?)
            }
            Ranking::DenseRank => whole(places.map(|row, position, partition| {
                if position == partition.start {
                    first_peers = peers[row].number;
                } else if known_start != partition.start
                    && let Some(runs) = &mut peer_runs
                {
                    first_peers = runs.seek(partition.start)?;
                }
                known_start = partition.start;
                Ok(peers[row].number - first_peers + 1)
            })?),
            Ranking::PercentRank => fraction(places.map(|row, _, partition| {
                Ok((peers[row].start - partition.start) as f64
                    / (partition.end - partition.start - 1).max(1) as f64)
            })?),
            Ranking::CumeDist => fraction(places.map(|row, _, partition| {
                Ok((peers[row].end - partition.start) as f64
                    / (partition.end - partition.start) as f64)
            })?),
            Ranking::Ntile(tiles) => whole(ntile(places, tiles)?),
        }))
    })
}

/// The first tiles take the rows that are left over, one each.
fn ntile(places: &Places, tiles: u64) -> Result<cupful_column::Buffer<u64>> {
    places.map(|_, position, partition| {
        let (row, rows) = (position - partition.start, partition.end - partition.start);
        let (size, larger) = (rows / tiles, rows % tiles);
        Ok(1 + if row < larger * (size + 1) { row / (size + 1) } else { (row - larger) / size })
    })
}
