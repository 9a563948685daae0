//! Recursive nodes: each round is stored, and is the input of the next.

use cupful_column::Result;
use cupful_expr::{ColumnId, Expr};
use cupful_pipeline::{Pipeline, Spool};
use cupful_plan::{Column, Plan};
use cupful_spill::Partition;

use crate::interpreter::{Interpreter, ids_of, positions, types_of};

/// Each stored round has some memory that cannot spill, so the latest are merged once there are so many.
const MAX_PARTS: usize = 32;

impl Interpreter<'_> {
    pub fn recursive(
        &mut self,
        inputs: &[Plan],
        [last, all]: [usize; 2],
        merged: &[(Column, Vec<ColumnId>)],
        limit: Option<u64>,
        wanted: &[Column],
    ) -> Result<Pipeline> {
        let (context, columns) =
            (self.context, merged.iter().map(|(column, _)| *column).collect::<Vec<_>>());
        let (types, layout, mut rounds) =
            (types_of(&columns), ids_of(&columns), Vec::<Partition>::new());
        while rounds.iter().map(Partition::rows).sum::<u64>() < limit.unwrap_or(u64::MAX) {
            let input = usize::from(!rounds.is_empty());
            let exprs: Vec<_> = merged
                .iter()
                .map(|(column, sources)| Expr::column(sources[input], column.data_type))
                .collect();
            let round = Spool::collect(context, self.compute(&inputs[input], &exprs)?, &types)?;
            if round.rows() == 0 {
                break;
            }
            self.shared.insert(last, (vec![round.clone()], layout.clone()));
            rounds.push(round);
            // A part is copied only along with half as many rows again, so no row is copied often.
            if rounds.len() >= MAX_PARTS {
                let mut later = 0;
                let joins = |part: &&Partition| {
                    let is_small = later == 0 || part.rows() <= 2 * later;
                    later += part.rows();
                    is_small
                };
                let count = rounds.iter().rev().take_while(joins).count();
                let last =
                    Pipeline::from_partitions(context, rounds.split_off(rounds.len() - count));
                rounds.push(Spool::collect(context, last, &types)?);
            }
            self.shared.insert(all, (rounds.clone(), layout.clone()));
        }
        self.shared.retain(|id, _| ![last, all].contains(id));
        Ok(Pipeline::from_partitions(context, rounds).pick(positions(&layout, wanted)?))
    }
}
