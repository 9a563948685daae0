//! The plan: a tree of operators over columns whose ids are unique in the query.
//!
//! Since a column keeps its id wherever it goes, an expression can move up or down the tree unchanged.

use std::cell::Cell;
use std::collections::BTreeSet;

use cupful_column::{DataType, Value};
use cupful_expr::{ColumnId, Expr};
use cupful_join::JoinKind;
use serde::{Deserialize, Serialize};

use crate::{AggregateCall, Order, Source, WindowCall, WindowKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub data_type: DataType,
}

impl Column {
    pub fn expr(self) -> Expr {
        Expr::column(self.id, self.data_type)
    }
}

/// Hands out one query's ids.
#[derive(Default)]
pub struct Ids(Cell<ColumnId>);

impl Ids {
    /// Ids that the plan uses neither for a column nor for a shared plan.
    pub fn after(plan: &mut Plan) -> Self {
        let mut next = 0;
        plan.for_each(&mut |part| {
            let shared = match part.node {
                Node::With { id } => id,
                Node::Recursive { last, all, .. } => last.max(all),
                _ => 0,
            };
            next = part
                .own_columns()
                .iter()
                .fold(next.max(shared + 1), |next, column| next.max(column.id + 1))
        });
        Self(next.into())
    }

    pub fn next(&self) -> ColumnId {
        self.0.replace(self.0.get() + 1)
    }

    pub fn column(&self, data_type: DataType) -> Column {
        Column { id: self.next(), data_type }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub node: Node,
    pub inputs: Vec<Plan>,
}

/// Columns that are each made of several others in turn.
pub type Merged = Vec<(Column, Vec<ColumnId>)>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Node {
    /// Each column is that of a field of the source.
    Scan {
        source: Source,
        columns: Vec<(Column, usize)>,
        filters: Vec<Expr>,
    },
    Values {
        columns: Vec<Column>,
        rows: Vec<Vec<Value>>,
    },
    Filter(Vec<Expr>),
    Project(Vec<(ColumnId, Expr)>),
    Aggregate {
        keys: Vec<(ColumnId, Expr)>,
        aggregates: Vec<(ColumnId, AggregateCall)>,
    },
    /// Half of an aggregate, between whose halves the `states` pass from one task to another.
    AggregatePhase {
        phase: crate::Phase,
        keys: Vec<(ColumnId, Expr)>,
        aggregates: Vec<(ColumnId, AggregateCall)>,
        states: Vec<Column>,
    },
    /// With a `limit`, only the rows of that rank or better are wanted, though more may come.
    Window {
        key: WindowKey,
        windows: Vec<(ColumnId, WindowCall)>,
        limit: Option<u64>,
    },
    /// `mark` is the column that a mark join adds.
    Join {
        kind: JoinKind,
        conditions: Vec<Expr>,
        mark: Option<ColumnId>,
    },
    /// Pairs of a left and a right value: the keys, then the time.
    Asof {
        pairs: Vec<[Expr; 2]>,
        matching: cupful_asof::Matching,
    },
    /// With a `limit`, only so many rows are wanted, though more may come.
    Sort {
        order: Vec<Order>,
        limit: Option<u64>,
    },
    Limit {
        limit: Option<u64>,
        offset: u64,
    },
    /// The rows of each input in turn. Each column is made of one column of every input.
    Union(Merged),
    /// Several rows for each input row: each column takes each of its sources in turn.
    Interleave(Merged),
    /// Each row so many `times`, counted from zero by the column `index`.
    Repeat {
        times: Expr,
        index: ColumnId,
    },
    /// A union of its first input and of its second, again and again until that has no rows, or `limit` is
    /// reached. The second reads the round before as the shared plan `last`, and all rounds as `all`.
    Recursive {
        last: usize,
        all: usize,
        columns: Merged,
        limit: Option<u64>,
    },
    /// Computes its first input once, for the `Shared` nodes in its second.
    With {
        id: usize,
    },
    /// Each column is a copy of one of the `With` node's.
    Shared {
        id: usize,
        columns: Vec<(Column, ColumnId)>,
        estimated_rows: u64,
    },
}

impl Plan {
    pub fn new(node: Node, inputs: impl Into<Vec<Self>>) -> Self {
        Self { node, inputs: inputs.into() }
    }

    /// One row with no columns.
    pub fn unit() -> Self {
        Self::new(Node::Values { columns: Vec::new(), rows: vec![Vec::new()] }, [])
    }

    pub fn then(self, node: Node) -> Self {
        Self::new(node, [self])
    }

    pub fn filter(self, conditions: Vec<Expr>) -> Self {
        if conditions.is_empty() { self } else { self.then(Node::Filter(conditions)) }
    }

    pub fn join(self, right: Self, kind: JoinKind, conditions: Vec<Expr>) -> Self {
        Self::new(Node::Join { kind, conditions, mark: None }, [self, right])
    }

    /// The rows of parts that all have the same columns.
    pub(crate) fn union_of_alike(parts: Vec<Self>) -> Self {
        let same = |column: Column| (column, vec![column.id; parts.len()]);
        Self::new(Node::Union(parts[0].columns().into_iter().map(same).collect()), parts)
    }

    pub fn below_projections(&self) -> &Self {
        if let Node::Project(_) = self.node { self.inputs[0].below_projections() } else { self }
    }

    /// The scan that gives this plan all its rows, and its column that `expr` is a copy of.
    pub fn scanned_column(&self, expr: &Expr) -> Option<(&Node, Column)> {
        let id = expr.as_column()?;
        match &self.node {
            Node::Project(exprs) => {
                self.inputs[0].scanned_column(&exprs.iter().find(|(own, _)| *own == id)?.1)
            }
            Node::Scan { filters, .. } if !filters.iter().any(Expr::is_volatile) => {
                Some((&self.node, Column { id, data_type: expr.data_type }))
            }
            _ => None,
        }
    }

    /// Keeps all columns, and adds these.
    pub fn with_columns(self, added: Vec<(ColumnId, Expr)>) -> Self {
        let kept = self.columns().into_iter().map(|column| (column.id, column.expr()));
        if added.is_empty() { self } else { self.then(Node::Project(kept.chain(added).collect())) }
    }

    /// Lets this plan read `definition` as the shared plan `id`.
    pub fn with(self, id: usize, definition: Self) -> Self {
        Self::new(Node::With { id }, [definition, self])
    }

    /// What stands in for this plan, with the same columns, once it is shared as `id`.
    pub fn stored_as(&self, id: usize) -> Self {
        let columns = self.columns().into_iter().map(|column| (column, column.id)).collect();
        Self::new(Node::Shared { id, columns, estimated_rows: self.estimated_rows() as u64 }, [])
    }

    /// How often the shared plan `id` is read. What recursion repeats counts double.
    pub fn uses_of(&self, id: usize) -> usize {
        let below: usize = self.inputs.iter().map(|input| input.uses_of(id)).sum();
        match self.node {
            Node::Shared { id: used, .. } => usize::from(used == id),
            Node::Recursive { .. } => below.saturating_mul(2),
            _ => below,
        }
    }

    /// The columns that it uses and does not make: those of an enclosing query.
    pub fn free_columns(&mut self) -> BTreeSet<ColumnId> {
        let mut free: BTreeSet<_> =
            self.node.exprs_mut().into_iter().flat_map(|expr| expr.columns()).collect();
        for input in
            self.inputs.iter().filter(|_| !free.is_empty()).map(Self::columns).collect::<Vec<_>>()
        {
            input.iter().for_each(|column| {
                free.remove(&column.id);
            });
        }
        free.extend(self.inputs.iter_mut().flat_map(Self::free_columns));
        free
    }

    /// Moves the plan out, leaving a trivial one.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::unit())
    }

    pub fn columns(&self) -> Vec<Column> {
        let passed = match &self.node {
            Node::Join { kind: JoinKind::Semi | JoinKind::Anti | JoinKind::Mark, .. } => {
                &self.inputs[..1]
            }
            Node::With { .. } => &self.inputs[1..],
            Node::Project(_)
            | Node::Aggregate { .. }
            | Node::AggregatePhase { .. }
            | Node::Union(_)
            | Node::Interleave(_)
            | Node::Recursive { .. } => &[],
            _ => &self.inputs[..],
        };
        let mut columns = passed
            .iter()
            .map(Self::columns)
            .reduce(|mut all, more| {
                all.extend(more);
                all
            })
            .unwrap_or_default();
        columns.extend(self.own_columns());
        columns
    }

    /// The columns that this node makes, as against those that it passes on.
    fn own_columns(&self) -> Vec<Column> {
        let computed =
            |(id, expr): &(ColumnId, Expr)| Column { id: *id, data_type: expr.data_type };
        match &self.node {
            Node::Scan { columns, .. } | Node::Shared { columns, .. } => {
                columns.iter().map(|(column, _)| *column).collect()
            }
            Node::Values { columns, .. } => columns.clone(),
            Node::Project(exprs) => exprs.iter().map(computed).collect(),
            Node::AggregatePhase { phase: crate::Phase::Partial, keys, states, .. } => {
                keys.iter().map(computed).chain(states.iter().copied()).collect()
            }
            Node::Aggregate { keys, aggregates }
            | Node::AggregatePhase { keys, aggregates, .. } => keys
                .iter()
                .map(computed)
                .chain(
                    aggregates
                        .iter()
                        .map(|(id, call)| Column { id: *id, data_type: call.data_type() }),
                )
                .collect(),
            Node::Window { windows, .. } => windows
                .iter()
                .map(|(id, call)| Column { id: *id, data_type: call.data_type() })
                .collect(),
            Node::Join { mark, .. } => {
                mark.iter().map(|&id| Column { id, data_type: DataType::Boolean }).collect()
            }
            Node::Repeat { index, .. } => vec![Column { id: *index, data_type: DataType::Int64 }],
            Node::Union(columns) | Node::Interleave(columns) | Node::Recursive { columns, .. } => {
                columns.iter().map(|(column, _)| *column).collect()
            }
            Node::Filter(_)
            | Node::Sort { .. }
            | Node::Limit { .. }
            | Node::With { .. }
            | Node::Asof { .. } => Vec::new(),
        }
    }

    pub fn column_ids(&self) -> BTreeSet<ColumnId> {
        self.columns().iter().map(|column| column.id).collect()
    }

    /// Whether the order of the rows is defined, so that it may settle ties.
    pub fn is_ordered(&self) -> bool {
        match self.node {
            Node::Scan { source: Source::Exchange(ref exchange), .. } => exchange.is_ordered,
            Node::Aggregate { .. }
            | Node::AggregatePhase { .. }
            | Node::Join { .. }
            | Node::Asof { .. }
            | Node::Recursive { .. } => false,
            Node::Sort { .. } => true,
            Node::Window { ref key, .. } if !key.partition.is_empty() => false,
            Node::With { .. } => self.inputs[1].is_ordered(),
            _ => self.inputs.iter().all(Self::is_ordered),
        }
    }

    /// Whether another process can run it.
    pub fn is_portable(&self, storage: &cupful_files::Storage) -> bool {
        !self.any(&|node| matches!(node, Node::Scan { source, .. } if !source.is_portable(storage)))
    }

    pub fn any(&self, test: &dyn Fn(&Node) -> bool) -> bool {
        test(&self.node) || self.inputs.iter().any(|input| input.any(test))
    }

    /// Whether two runs on the same data may differ.
    pub fn is_volatile(&mut self) -> bool {
        self.node.exprs_mut().iter().any(|expr| expr.is_volatile())
            || self.inputs.iter_mut().any(Self::is_volatile)
    }

    /// Visits this node and then all below it.
    pub fn for_each(&mut self, visit: &mut impl FnMut(&mut Self)) {
        visit(self);
        self.inputs.iter_mut().for_each(|input| input.for_each(visit));
    }
}

impl Node {
    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Scan { filters: exprs, .. }
            | Self::Filter(exprs)
            | Self::Join { conditions: exprs, .. } => exprs.iter_mut().collect(),
            Self::Project(exprs) => exprs.iter_mut().map(|(_, expr)| expr).collect(),
            Self::Aggregate { keys, aggregates }
            | Self::AggregatePhase { keys, aggregates, .. } => keys
                .iter_mut()
                .map(|(_, expr)| expr)
                .chain(aggregates.iter_mut().flat_map(|(_, call)| call.exprs_mut()))
                .collect(),
            Self::Window { key, windows, .. } => key
                .exprs_mut()
                .chain(windows.iter_mut().flat_map(|(_, call)| call.exprs_mut()))
                .collect(),
            Self::Asof { pairs, .. } => pairs.iter_mut().flatten().collect(),
            Self::Sort { order, .. } => order.iter_mut().map(|order| &mut order.expr).collect(),
            Self::Repeat { times, .. } => vec![times],
            Self::Values { .. }
            | Self::Interleave(_)
            | Self::Recursive { .. }
            | Self::Limit { .. }
            | Self::Union(_)
            | Self::With { .. }
            | Self::Shared { .. } => Vec::new(),
        }
    }

    /// The columns that it computes with, or copies under other ids.
    pub fn columns_read(&mut self) -> Vec<ColumnId> {
        let mut read = Vec::from_iter(self.exprs_mut().iter().flat_map(|expr| expr.columns()));
        match self {
            Self::Union(columns) | Self::Interleave(columns) | Self::Recursive { columns, .. } => {
                read.extend(columns.iter().flat_map(|(_, sources)| sources))
            }
            Self::Shared { columns, .. } => read.extend(columns.iter().map(|(_, source)| source)),
            _ => {}
        }
        read
    }
}
