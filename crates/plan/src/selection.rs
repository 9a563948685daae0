//! Turns expressions that contain aggregates, windows and subqueries into plan nodes.
//!
//! Each such part is registered as it is met, and stands in its expression as a new column. So
//! expressions stay purely scalar, and the nodes are stacked in the right order afterwards.

use std::collections::BTreeSet;

use cupful_aggregate::Function;
use cupful_column::{DataType, Error, Result};
use cupful_expr::{ColumnId, Expr};
use cupful_join::JoinKind;

use crate::{AggregateCall, CallOptions, Ids, Named, Node, Plan, WindowCall, WindowKey};

/// A subquery, as the right side of a join that gives each row its result.
pub struct Attachment {
    pub plan: Plan,
    pub kind: JoinKind,
    pub conditions: Vec<Expr>,
    pub mark: Option<ColumnId>,
}

#[derive(Default)]
pub struct Selection {
    aggregates: Vec<(ColumnId, AggregateCall)>,
    windows: Vec<(WindowKey, Vec<(ColumnId, WindowCall)>)>,
    /// Subqueries that have not been joined yet.
    pub attachments: Vec<Attachment>,
}

fn register<T: PartialEq>(ids: &Ids, known: &mut Vec<(ColumnId, T)>, call: T) -> ColumnId {
    known.iter().find(|(_, other)| *other == call).map(|(id, _)| *id).unwrap_or_else(|| {
        known.push((ids.next(), call));
        known[known.len() - 1].0
    })
}

impl Selection {
    pub fn call_aggregate(
        &mut self,
        ids: &Ids,
        name: &str,
        args: Vec<Expr>,
        options: CallOptions,
    ) -> Result<Expr> {
        let call = AggregateCall::bind(name, args, options)?;
        match call.function {
            // The digest is the aggregate, so several percentiles of one column share it.
            Function::Quantile { fraction, .. }
                if name.starts_with("approx") && call.args[0].data_type.is_numeric() =>
            {
                let args = vec![call.args[0].clone().cast(DataType::Float64)?];
                let digest = self.add_aggregate(
                    ids,
                    AggregateCall { function: Function::Digest, args, ..call },
                )?;
                Expr::call("digest_quantile", [digest, Expr::literal(fraction.get())])
            }
            _ => self.add_aggregate(ids, call),
        }
    }

    fn add_aggregate(&mut self, ids: &Ids, mut call: AggregateCall) -> Result<Expr> {
        if call.exprs_mut().any(|expr| self.has_aggregate(expr) || self.has_window(expr)) {
            return Err(Error::query(
                "an aggregate cannot contain an aggregate or a window function",
            ));
        }
        let data_type = call.data_type();
        Ok(Expr::column(register(ids, &mut self.aggregates, call), data_type))
    }

    pub fn add_window(
        &mut self,
        ids: &Ids,
        mut key: WindowKey,
        mut call: WindowCall,
    ) -> Result<Expr> {
        if key.exprs_mut().chain(call.exprs_mut()).any(|expr| self.has_window(expr)) {
            return Err(Error::query("a window function cannot contain another"));
        }
        let index =
            self.windows.iter().position(|(known, _)| *known == key).unwrap_or(self.windows.len());
        self.windows.extend((index == self.windows.len()).then_some((key, Vec::new())));
        let data_type = call.data_type();
        Ok(Expr::column(register(ids, &mut self.windows[index].1, call), data_type))
    }

    pub fn is_aggregating(&self) -> bool {
        !self.aggregates.is_empty()
    }

    pub fn has_aggregate(&self, expr: &Expr) -> bool {
        expr.any(&mut |part| self.aggregates.iter().any(|(id, _)| part.as_column() == Some(*id)))
    }

    pub fn has_window(&self, expr: &Expr) -> bool {
        expr.any(&mut |part| {
            self.windows
                .iter()
                .flat_map(|(_, windows)| windows)
                .any(|(id, _)| part.as_column() == Some(*id))
        })
    }

    /// Fails if `expr`, which is in the named clause, uses an aggregate or a window.
    pub fn require_scalar(&self, expr: &Expr, clause: &str) -> Result<()> {
        match self.has_aggregate(expr) || self.has_window(expr) {
            true => Err(Error::query(format!(
                "{clause} cannot contain an aggregate or a window function"
            ))),
            false => Ok(()),
        }
    }

    /// Joins the waiting subqueries whose results are `wanted`, or all of them.
    pub fn attach(&mut self, input: Plan, wanted: Option<&BTreeSet<ColumnId>>) -> Plan {
        let gives_wanted = |one: &Attachment, wanted: &BTreeSet<_>| {
            one.mark.iter().chain(&one.plan.column_ids()).any(|id| wanted.contains(id))
        };
        // One subquery's condition can use an earlier one's result.
        let count = wanted.map_or(self.attachments.len(), |wanted| {
            self.attachments
                .iter()
                .rposition(|one| gives_wanted(one, wanted))
                .map_or(0, |last| last + 1)
        });
        let mut wanted = wanted.cloned();
        let mut chosen = Vec::new();
        for index in (0..count).rev() {
            if wanted.as_ref().is_none_or(|wanted| gives_wanted(&self.attachments[index], wanted)) {
                let one = self.attachments.remove(index);
                wanted.iter_mut().for_each(|wanted| {
                    wanted.extend(one.conditions.iter().flat_map(Expr::columns))
                });
                chosen.push(one);
            }
        }
        chosen.into_iter().rev().fold(
            input,
            |input, Attachment { plan, kind, conditions, mark }| {
                Plan::new(Node::Join { kind, conditions, mark }, [input, plan])
            },
        )
    }

    /// Groups `input`, and makes `later` expressions, and the waiting windows, use the groups' columns.
    pub fn group(
        &mut self,
        ids: &Ids,
        input: Plan,
        names: &[Named],
        mut keys: Vec<Expr>,
        later: Vec<&mut Expr>,
    ) -> Result<Plan> {
        let mut aggregates = std::mem::take(&mut self.aggregates);
        let used = keys
            .iter_mut()
            .chain(aggregates.iter_mut().flat_map(|(_, call)| call.exprs_mut()))
            .flat_map(|expr| expr.columns())
            .collect();
        let (input, mut grouped) = (self.attach(input, Some(&used)), Vec::new());
        for key in keys {
            register(ids, &mut grouped, key);
        }
        let windows = self.windows.iter_mut().flat_map(|(key, windows)| {
            key.exprs_mut().chain(windows.iter_mut().flat_map(|(_, call)| call.exprs_mut()))
        });
        for expr in later
            .into_iter()
            .chain(windows)
            .chain(self.attachments.iter_mut().flat_map(|one| &mut one.conditions))
        {
            expr.replace(&mut |part| {
                grouped
                    .iter()
                    .find(|(_, key)| key == part && !key.is_constant())
                    .map(|(id, key)| Expr::column(*id, key.data_type))
            });
            if let Some(stray) = expr
                .columns()
                .iter()
                .find_map(|id| names.iter().find(|named| named.column.id == *id))
            {
                return Err(Error::query(format!(
                    "the column \"{}\" must be in GROUP BY, or inside an aggregate",
                    stray.name
                ))
                .with_help(format!(
                    "if any of its values will do, use any_value({})",
                    stray.name
                )));
            }
        }
        Ok(input.then(Node::Aggregate { keys: grouped, aggregates }))
    }

    /// Adds the windows, and all waiting subqueries: first those that the windows use.
    pub fn compute_windows(&mut self, input: Plan) -> Plan {
        let windows =
            std::mem::take(&mut self.windows).into_iter().fold(input, |input, (key, windows)| {
                let mut node = Node::Window { key, windows };
                let used = node.exprs_mut().iter().flat_map(|expr| expr.columns()).collect();
                self.attach(input, Some(&used)).then(node)
            });
        self.attach(windows, None)
    }
}
