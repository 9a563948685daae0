//! A plan that a rewrite reads several times: scanned again where that is cheap, and otherwise stored.

use std::collections::HashMap;

use cupful_expr::{ColumnId, Expr};

use crate::{Column, Ids, Node, Plan, Source};

pub(crate) struct Reused {
    plan: Plan,
    shared_as: Option<usize>,
}

impl Reused {
    pub fn new(ids: &Ids, mut plan: Plan) -> Self {
        let is_costly = |node: &Node| {
            !matches!(
                node,
                Node::Project(_)
                    | Node::Filter(_)
                    | Node::Scan {
                        source: Source::Parquet(_) | Source::Stored(_) | Source::Range { .. },
                        ..
                    }
            )
        };
        Self { shared_as: (plan.any(&is_costly) || plan.is_volatile()).then(|| ids.next()), plan }
    }

    pub fn columns(&self) -> Vec<Column> {
        self.plan.columns()
    }

    /// One reading, which has the columns of the plan.
    pub fn read(&self, ids: &Ids) -> Plan {
        if let Some(id) = self.shared_as {
            return self.plan.stored_as(id);
        }
        // Each scan has columns of its own, or what a join learns of one would filter the others too.
        let (mut copy, mut names) = (self.plan.clone(), HashMap::new());
        let mut renamed = |id: ColumnId| *names.entry(id).or_insert_with(|| ids.next());
        copy.for_each(&mut |part| {
            for expr in part.node.exprs_mut() {
                expr.replace(&mut |old| {
                    Some(Expr::column(renamed(old.as_column()?), old.data_type))
                });
            }
            match &mut part.node {
                Node::Scan { columns, .. } => {
                    columns.iter_mut().for_each(|(column, _)| column.id = renamed(column.id))
                }
                Node::Project(exprs) => exprs.iter_mut().for_each(|(id, _)| *id = renamed(*id)),
                _ => {}
            }
        });
        let originals = self.plan.columns().into_iter().zip(copy.columns());
        copy.then(Node::Project(
            originals.map(|(original, own)| (original.id, own.expr())).collect(),
        ))
    }

    /// Completes the plan that has all the readings.
    pub fn used_by(self, user: Plan) -> Plan {
        match self.shared_as {
            Some(id) => user.with(id, self.plan),
            None => user,
        }
    }
}
