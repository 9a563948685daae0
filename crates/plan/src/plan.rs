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
    Window {
        key: WindowKey,
        windows: Vec<(ColumnId, WindowCall)>,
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
    Union(Vec<(Column, Vec<ColumnId>)>),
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

    /// Moves the plan out, leaving a trivial one.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::unit())
    }

    pub fn columns(&self) -> Vec<Column> {
        let computed =
            |(id, expr): &(ColumnId, Expr)| Column { id: *id, data_type: expr.data_type };
        let input = |index: usize| self.inputs[index].columns().into_iter();
        match &self.node {
            Node::Scan { columns, .. } | Node::Shared { columns, .. } => {
                columns.iter().map(|(column, _)| *column).collect()
            }
            Node::Values { columns, .. } => columns.clone(),
            Node::Filter(_) | Node::Sort { .. } | Node::Limit { .. } => input(0).collect(),
            Node::With { .. } => input(1).collect(),
            Node::Project(exprs) => exprs.iter().map(computed).collect(),
            Node::Aggregate { keys, aggregates } => keys
                .iter()
                .map(computed)
                .chain(
                    aggregates
                        .iter()
                        .map(|(id, call)| Column { id: *id, data_type: call.data_type() }),
                )
                .collect(),
            Node::Window { windows, .. } => input(0)
                .chain(
                    windows
                        .iter()
                        .map(|(id, call)| Column { id: *id, data_type: call.data_type() }),
                )
                .collect(),
            Node::Join { kind: JoinKind::Semi | JoinKind::Anti | JoinKind::Mark, mark, .. } => {
                input(0).chain(mark.map(|id| Column { id, data_type: DataType::Boolean })).collect()
            }
            Node::Join { .. } | Node::Asof { .. } => input(0).chain(input(1)).collect(),
            Node::Union(columns) => columns.iter().map(|(column, _)| *column).collect(),
        }
    }

    pub fn column_ids(&self) -> BTreeSet<ColumnId> {
        self.columns().iter().map(|column| column.id).collect()
    }

    /// Whether the order of the rows is defined, so that it may settle ties.
    pub fn is_ordered(&self) -> bool {
        match self.node {
            Node::Aggregate { .. } | Node::Join { .. } | Node::Asof { .. } => false,
            Node::Sort { .. } => true,
            Node::Window { ref key, .. } if !key.partition.is_empty() => false,
            Node::With { .. } => self.inputs[1].is_ordered(),
            _ => self.inputs.iter().all(Self::is_ordered),
        }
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
            Self::Aggregate { keys, aggregates } => keys
                .iter_mut()
                .map(|(_, expr)| expr)
                .chain(aggregates.iter_mut().flat_map(|(_, call)| call.exprs_mut()))
                .collect(),
            Self::Window { key, windows } => key
                .exprs_mut()
                .chain(windows.iter_mut().flat_map(|(_, call)| call.exprs_mut()))
                .collect(),
            Self::Asof { pairs, .. } => pairs.iter_mut().flatten().collect(),
            Self::Sort { order, .. } => order.iter_mut().map(|order| &mut order.expr).collect(),
            Self::Values { .. }
            | Self::Limit { .. }
            | Self::Union(_)
            | Self::With { .. }
            | Self::Shared { .. } => Vec::new(),
        }
    }
}
