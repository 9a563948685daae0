//! Turns subqueries in expressions into joins.
//!
//! A subquery may use the enclosing query's columns in its own `WHERE`. Those conditions are lifted
//! out and become the join's.

use std::collections::BTreeSet;

use cupful_column::{DataType, Error, Result};
use cupful_expr::{ColumnId, Expr};
use cupful_plan::{AggregateCall, Attachment, CallOptions, JoinKind, Node, Plan, Relation};
use sqlparser::ast;

use crate::exprs::Scope;

impl Scope<'_> {
    /// The subquery without its conditions on outer columns, and those conditions.
    fn subquery(&self, query: &ast::Query) -> Result<(Relation, Vec<Expr>)> {
        let scopes = [&[self.names], self.outer].concat();
        let mut relation = self.binder.query(query, &scopes)?;
        let outer: BTreeSet<_> =
            scopes.iter().copied().flatten().map(|named| named.column.id).collect();
        let conditions = lift(&mut relation.plan, &outer);
        let mut is_correlated = conditions
            .iter()
            .flat_map(Expr::columns)
            .any(|id| outer.contains(&id) && !self.names.iter().any(|named| named.column.id == id));
        relation.plan.for_each(&mut |plan| {
            is_correlated |=
                plan.node.exprs_mut().iter().any(|expr| !expr.columns().is_disjoint(&outer))
        });
        if is_correlated {
            let help = "it may use the enclosing query's columns only in its WHERE, and must not aggregate or limit; a join can do the rest";
            return Err(Error::unsupported("this correlated subquery").with_help(help));
        }
        Ok((relation, conditions))
    }

    fn single_column(&self, query: &ast::Query) -> Result<(Plan, Expr, Vec<Expr>)> {
        match self.subquery(query)? {
            (Relation { plan, names }, conditions) if names.len() == 1 => {
                Ok((plan, names[0].column.expr(), conditions))
            }
            (Relation { names, .. }, _) => Err(Error::query(format!(
                "this subquery must have one column, not {}",
                names.len()
            ))),
        }
    }

    fn mark(&mut self, plan: Plan, conditions: Vec<Expr>) -> Expr {
        let mark = self.binder.ids.column(DataType::Boolean);
        self.selection.attachments.push(Attachment {
            plan,
            kind: JoinKind::Mark,
            conditions,
            mark: Some(mark.id),
        });
        mark.expr()
    }

    pub fn exists(&mut self, query: &ast::Query) -> Result<Expr> {
        let (relation, conditions) = self.subquery(query)?;
        Ok(self.mark(relation.plan, conditions))
    }

    /// True on a match. Otherwise null if a null on either side could have been one, else false.
    pub fn in_subquery(&mut self, value: &ast::Expr, query: &ast::Query) -> Result<Expr> {
        let value = self.bind(value)?;
        let (plan, item, conditions) = self.single_column(query)?;
        let found =
            self.mark(plan, [conditions, vec![Expr::call("=", [value.clone(), item])?]].concat());
        let (plan, item, conditions) = self.single_column(query)?;
        let is_null = |expr| Expr::call("is_null", [expr]);
        let (plan, item_is_null) = match conditions.is_empty() {
            // Only whether there are nulls and other values matters, which is at most two rows.
            true => {
                let flag = self.binder.ids.column(DataType::Boolean);
                (
                    plan.then(Node::Aggregate {
                        keys: vec![(flag.id, is_null(item)?)],
                        aggregates: Vec::new(),
                    }),
                    flag.expr(),
                )
            }
            false => (plan, is_null(item)?),
        };
        let doubtful = self
            .mark(plan, [conditions, vec![Expr::or([is_null(value)?, item_is_null])?]].concat());
        Expr::or([found, Expr::and([doubtful, Expr::null(DataType::Boolean)])?])
    }

    pub fn scalar_subquery(&mut self, query: &ast::Query) -> Result<Expr> {
        let (plan, value, conditions) = self.single_column(query)?;
        if !conditions.is_empty() {
            return Err(Error::unsupported("a correlated scalar subquery")
                .with_help("a LEFT JOIN can do the same"));
        }
        let calls = [("count", Vec::new()), ("any_value", vec![value])]
            .map(|(name, args)| AggregateCall::bind(name, args, CallOptions::default()));
        let aggregates: Vec<_> = calls
            .into_iter()
            .map(|call| Ok((self.binder.ids.next(), call?)))
            .collect::<Result<_>>()?;
        let checked = Expr::call(
            "only_row",
            aggregates
                .iter()
                .map(|(id, call)| Expr::column(*id, call.data_type()))
                .collect::<Vec<_>>(),
        )?;
        let Relation { plan, names } = Relation::project(
            &self.binder.ids,
            plan.then(Node::Aggregate { keys: Vec::new(), aggregates }),
            vec![(String::new(), checked)],
        );
        self.selection.attachments.push(Attachment {
            plan,
            kind: JoinKind::Inner,
            conditions,
            mark: None,
        });
        Ok(names[0].column.expr())
    }
}

/// Takes out the conditions on `outer` columns that are not under an aggregate, a limit or a join.
fn lift(plan: &mut Plan, outer: &BTreeSet<ColumnId>) -> Vec<Expr> {
    match &mut plan.node {
        Node::Filter(conditions) => {
            conditions.extract_if(.., |condition| !condition.columns().is_disjoint(outer)).collect()
        }
        Node::Sort { limit: None, .. } => lift(&mut plan.inputs[0], outer),
        Node::With { .. } => lift(&mut plan.inputs[1], outer),
        Node::Project(exprs) => {
            let lifted = lift(&mut plan.inputs[0], outer);
            let used: BTreeSet<_> = lifted.iter().flat_map(Expr::columns).collect();
            exprs.extend(
                plan.inputs[0]
                    .columns()
                    .into_iter()
                    .filter(|column| used.contains(&column.id))
                    .map(|column| (column.id, column.expr())),
            );
            lifted
        }
        _ => Vec::new(),
    }
}
