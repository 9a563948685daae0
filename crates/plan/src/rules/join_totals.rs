//! Makes aggregates of whole window partitions a `GROUP BY` and a join, if the partitions are known to be few.
//!
//! The rows then pass a small table, and are neither partitioned nor sorted.

use cupful_column::Result;
use cupful_expr::{ColumnId, Expr};
use cupful_join::JoinKind;

use crate::reuse::Reused;
use crate::{AggregateCall, Ids, Node, Plan, WindowCall, WindowKey};

/// The table of more partitions would miss the cache.
const MAX_PARTITIONS: f64 = 50_000.0;
const LEAST_PARTITION_ROWS: f64 = 16.0;

pub fn apply(ids: &Ids, plan: &mut Plan) -> Result<()> {
    plan.inputs.iter_mut().try_for_each(|input| apply(ids, input))?;
    let Node::Window { key, windows, .. } = &plan.node else { return Ok(()) };
    let totals = windows.iter().map(|(id, call)| Some((*id, as_total(key, call)?)));
    let Some(aggregates) = totals.collect::<Option<Vec<_>>>() else { return Ok(()) };
    let input = plan.inputs[0].estimate();
    let most = MAX_PARTITIONS.min(input.rows / LEAST_PARTITION_ROWS);
    if key.partition.is_empty()
        || key.partition.iter().any(Expr::is_volatile)
        || input.combinations(&key.partition).is_none_or(|count| count > most)
    {
        return Ok(());
    }
    let keys: Vec<_> = key.partition.iter().map(|key| (ids.next(), key.clone())).collect();
    let matches = |(id, key): &(ColumnId, Expr)| {
        Expr::call("<=>", [key.clone(), Expr::column(*id, key.data_type)])
    };
    let conditions = keys.iter().map(matches).collect::<Result<_>>()?;
    let rows = Reused::new(ids, plan.inputs[0].take());
    let totals = rows.read(ids).then(Node::Aggregate { keys, aggregates });
    let joined = rows.read(ids).join(totals, JoinKind::Left, conditions);
    *plan = rows.used_by(joined);
    Ok(())
}

fn as_total(key: &WindowKey, call: &WindowCall) -> Option<AggregateCall> {
    let (function, distinct) = call.function.as_total(&call.frame, !key.order.is_empty())?;
    Some(AggregateCall { function, args: call.args.clone(), distinct, order: Vec::new() })
}
