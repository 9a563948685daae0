//! Groups by a number in place of text from a small joined table, and looks the text up afterwards.
//!
//! Rows of that table with equal keys get equal numbers, so the groups are the same. The many joined
//! rows then carry a few bits, and the text is compared once for each row of the small table.

use cupful_column::{DataType, Result};
use cupful_expr::{ColumnId, Expr};
use cupful_join::JoinKind;
use cupful_window::{Frame, Ranking, WindowFunction};

use crate::{Column, Ids, Node, Order, Plan, WindowCall, WindowKey};

/// Numbering a row, and looking it up, costs about as much as grouping by so many texts.
const LEAST_USES_PER_ROW: f64 = 64.0;
/// Text with fewer values than this is packed as dictionary codes anyway,
const LEAST_VALUES: f64 = 1000.0;
/// and so is this much if it is the only text.
const LEAST_LONE_VALUES: f64 = 30_000.0;

/// A key of the aggregate, and the column that it is a copy of further down.
type Traced = (ColumnId, Expr);

struct Numbered {
    keys: Vec<Traced>,
    /// Null where all the keys are, as in the rows that an outer join adds.
    number: Column,
    /// Whether a row is the first with its number.
    is_first: Expr,
    shared_as: usize,
    table: Plan,
}

pub fn apply(ids: &Ids, plan: &mut Plan) -> Result<()> {
    plan.inputs.iter_mut().try_for_each(|input| apply(ids, input))?;
    replace_keys(ids, plan)
}

fn replace_keys(ids: &Ids, plan: &mut Plan) -> Result<()> {
    let (Node::Aggregate { keys, .. }, [input]) = (&mut plan.node, &mut plan.inputs[..]) else {
        return Ok(());
    };
    // A subquery may let very few rows through, whatever the estimate.
    let is_doubtful = |node: &Node| {
        matches!(
            node,
            Node::Aggregate { .. } | Node::Join { kind: JoinKind::Semi | JoinKind::Anti, .. }
        )
    };
    if !keys.iter().any(|(_, key)| key.data_type.is_view()) || input.any(&is_doubtful) {
        return Ok(());
    }
    let most_rows = input.estimated_rows() / LEAST_USES_PER_ROW;
    let Some(found) = number_a_table(ids, input, keys, most_rows)? else { return Ok(()) };
    let [grouped, listed] = [(); 2].map(|()| ids.column(DataType::Int64));
    keys.retain(|(id, _)| found.keys.iter().all(|(replaced, _)| replaced != id));
    keys.push((grouped.id, found.number.expr()));
    replace_keys(ids, plan)?;
    let columns = found.keys.into_iter().chain([(listed.id, found.number.expr())]).collect();
    let list = found
        .table
        .stored_as(found.shared_as)
        .filter(vec![found.is_first])
        .then(Node::Project(columns));
    let matches = vec![Expr::call("=", [grouped.expr(), listed.expr()])?];
    *plan = plan.take().join(list, JoinKind::Left, matches).with(found.shared_as, found.table);
    Ok(())
}

/// Finds a table in `plan` that is worth it, and gives the plan that table's numbers as one more column.
fn number_a_table(
    ids: &Ids,
    plan: &mut Plan,
    keys: &[Traced],
    most_rows: f64,
) -> Result<Option<Numbered>> {
    let sources = match &plan.node {
        Node::Scan { .. } => return number(ids, plan, keys, most_rows),
        Node::Project(exprs) => {
            let source = |(id, key): &Traced| {
                Some((*id, exprs.iter().find(|(own, _)| key.as_column() == Some(*own))?.1.clone()))
            };
            keys.iter().filter_map(source).collect()
        }
        Node::Filter(_) | Node::Join { .. } => keys.to_vec(),
        _ => return Ok(None),
    };
    for input in &mut plan.inputs {
        if let Some(found) = number_a_table(ids, input, &sources, most_rows)? {
            if let Node::Project(exprs) = &mut plan.node {
                exprs.push((found.number.id, found.number.expr()));
            }
            return Ok(Some(found));
        }
    }
    Ok(None)
}

fn number(ids: &Ids, scan: &mut Plan, keys: &[Traced], most_rows: f64) -> Result<Option<Numbered>> {
    let (own, estimate) = (scan.column_ids(), scan.estimate());
    let keys = Vec::from_iter(
        keys.iter().filter(|(_, key)| key.as_column().is_some_and(|id| own.contains(&id))).cloned(),
    );
    let texts = || keys.iter().map(|(_, key)| key).filter(|key| key.data_type.is_view());
    let values = texts()
        .map(|key| estimate.combinations([key]).unwrap_or(estimate.rows))
        .fold(0.0, f64::max);
    let least_values = if texts().count() > 1 { LEAST_VALUES } else { LEAST_LONE_VALUES };
    if values < least_values || estimate.rows > most_rows * texts().count() as f64 {
        return Ok(None);
    }
    let rankings = [Ranking::DenseRank, Ranking::Rank, Ranking::RowNumber];
    let columns = rankings.map(|_| ids.column(DataType::Int64));
    let call = |ranking| WindowCall {
        function: WindowFunction::Ranking(ranking),
        args: Vec::new(),
        frame: Frame::default(),
    };
    let window = Node::Window {
        key: WindowKey {
            partition: Vec::new(),
            order: keys.iter().map(|(_, key)| Order::ascending(key.clone())).collect(),
        },
        windows: columns.iter().map(|column| column.id).zip(rankings.map(call)).collect(),
        limit: None,
    };
    let [dense_rank, rank, row_number] = columns.map(Column::expr);
    let known = keys.iter().map(|(_, key)| Expr::call("is_not_null", [key.clone()]));
    let (number, is_first) = (ids.column(DataType::Int64), ids.column(DataType::Boolean));
    let table = scan.take().then(window).with_columns(vec![
        (number.id, dense_rank.only_if(Expr::or(known.collect::<Result<Vec<_>>>()?)?)?),
        (is_first.id, Expr::call("=", [rank, row_number])?),
    ]);
    let shared_as = ids.next();
    *scan = table.stored_as(shared_as);
    Ok(Some(Numbered { keys, number, is_first: is_first.expr(), shared_as, table }))
}
