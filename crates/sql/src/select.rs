//! Binds one `SELECT`, in the order that SQL evaluates its clauses.

use cupful_column::{Error, Result, Value};
use cupful_expr::Expr;
use cupful_plan::{Named, Node, Order, Relation, WindowKey};
use sqlparser::ast::{self, SelectItem};

use crate::binder::Binder;
use crate::exprs::Scope;
use crate::pivot::arguments_of;
use crate::{refuse, rewrite};

impl Binder<'_> {
    pub fn select(
        &self,
        select: &ast::Select,
        order_by: Option<&ast::OrderBy>,
        outer: &[&[Named]],
    ) -> Result<Relation> {
        let ast::Select {
            select_token: _,
            optimizer_hints: _,
            distinct,
            select_modifiers,
            top,
            top_before_distinct: _,
            projection,
            exclude,
            into,
            from,
            lateral_views,
            prewhere,
            selection,
            connect_by,
            group_by,
            cluster_by,
            distribute_by,
            sort_by,
            having,
            named_window,
            qualify,
            window_before_qualify: _,
            value_table_mode,
            flavor,
        } = select;
        refuse([
            (top.is_some(), "TOP"),
            (into.is_some(), "SELECT INTO"),
            (
                select_modifiers.is_some() || exclude.is_some() || value_table_mode.is_some(),
                "this modifier of SELECT",
            ),
            (!lateral_views.is_empty(), "LATERAL VIEW"),
            (prewhere.is_some(), "PREWHERE"),
            (!connect_by.is_empty(), "CONNECT BY"),
            (
                !cluster_by.is_empty() || !distribute_by.is_empty() || !sort_by.is_empty(),
                "CLUSTER BY, DISTRIBUTE BY or SORT BY",
            ),
        ])?;
        let Relation { mut plan, names } = self.from(from, outer)?;
        let mut scope = Scope { windows: named_window, ..Scope::new(self, &names, outer) };
        if *flavor == ast::SelectFlavor::FromFirstNoSelect {
            scope.expand(None, &ast::WildcardAdditionalOptions::default())?;
        }
        projection.iter().try_for_each(|item| scope.item(item))?;
        if let Some(on) =
            selection.as_ref().and_then(|marker| arguments_of(marker, rewrite::PIVOT_ON))
        {
            let (keys, is_named) = (
                scope.grouping_sets(group_by)?.map(|sets| sets.concat()),
                matches!(projection[..], [SelectItem::ExprWithAlias { .. }]),
            );
            return self.order(
                scope.pivot_on(Relation { plan, names: names.clone() }, on, keys, is_named)?,
                order_by,
            );
        }
        let condition = scope.condition(selection)?;
        condition
            .iter()
            .try_for_each(|condition| scope.selection.require_scalar(condition, "WHERE"))?;
        plan = scope.selection.filter(&self.ids, plan, condition)?;
        let keys = scope.grouping_sets(group_by)?;
        scope.prefers_items = keys.is_some() || scope.selection.is_aggregating();
        let mut having = scope.condition(having)?;
        scope.prefers_items = false;
        let (mut qualify, mut order) = (scope.condition(qualify)?, scope.order_by(order_by)?);
        if let Some(ast::Distinct::On(exprs)) = distinct {
            let key = WindowKey {
                partition: exprs
                    .iter()
                    .map(|expr| scope.item_or_expr(expr))
                    .collect::<Result<_>>()?,
                order: order.clone(),
            };
            refuse([(qualify.is_some(), "DISTINCT ON with QUALIFY")])?;
            let number = scope.selection.row_number(&self.ids, key)?;
            qualify = Some(Expr::call("=", [number, Expr::literal(1)])?);
        }
        let Scope { mut selection, mut items, .. } = scope;
        if having.as_ref().is_some_and(|having| selection.has_window(having)) {
            return Err(
                Error::query("HAVING cannot contain a window function").with_help("use QUALIFY")
            );
        }
        if keys.is_some() || having.is_some() || selection.is_aggregating() {
            let later = items
                .iter_mut()
                .map(|(_, expr)| expr)
                .chain(&mut having)
                .chain(&mut qualify)
                .chain(order.iter_mut().map(|order| &mut order.expr));
            plan = selection.group(
                &self.ids,
                plan,
                &names,
                keys.unwrap_or(vec![Vec::new()]),
                later.collect(),
            )?;
        }
        plan = selection.filter(&self.ids, plan, having)?;
        plan = selection
            .compute_windows(&self.ids, plan)?
            .filter(qualify.into_iter().flat_map(Expr::into_conjuncts).collect());
        self.project(plan, items, order, *distinct == Some(ast::Distinct::Distinct))
    }

    /// Sort keys that are not selected ride along as extra columns, without names.
    fn project(
        &self,
        plan: cupful_plan::Plan,
        mut items: Vec<(String, Expr)>,
        mut order: Vec<Order>,
        distinct: bool,
    ) -> Result<Relation> {
        let (selected, mut places) = (items.len(), Vec::new());
        for Order { expr, .. } in &order {
            places.push(items.iter().position(|(_, item)| item == expr).unwrap_or(items.len()));
            items.extend(
                (places.last() == Some(&items.len())).then(|| (String::new(), expr.clone())),
            );
        }
        let is_selected = |part: &Expr| items[..selected].iter().any(|(_, item)| item == part);
        if distinct
            && !items[selected..].iter().all(|(_, expr)| depends_only_on(expr, &is_selected))
        {
            return Err(Error::query(
                "with SELECT DISTINCT, ORDER BY can only use what is selected",
            ));
        }
        let mut relation = Relation::project(&self.ids, plan, items);
        relation = if distinct { relation.distinct(&self.ids) } else { relation };
        order
            .iter_mut()
            .zip(places)
            .for_each(|(order, place)| order.expr = relation.names[place].column.expr());
        relation.names.truncate(selected);
        Ok(if order.is_empty() {
            relation
        } else {
            relation.map_plan(|plan| plan.then(Node::Sort { order, limit: None }))
        })
    }

    /// `ORDER BY` on the result of a set operation.
    pub fn order(&self, input: Relation, order_by: Option<&ast::OrderBy>) -> Result<Relation> {
        if order_by.is_none() {
            return Ok(input);
        }
        let mut scope = Scope::new(self, &input.names, &[]);
        scope.expand(None, &ast::WildcardAdditionalOptions::default())?;
        let order = scope.order_by(order_by)?;
        order
            .iter()
            .try_for_each(|order| scope.selection.require_scalar(&order.expr, "this ORDER BY"))?;
        self.project(
            scope.selection.attach(&self.ids, input.plan, None)?,
            scope.items,
            order,
            false,
        )
    }
}

fn depends_only_on(expr: &Expr, is_known: &dyn Fn(&Expr) -> bool) -> bool {
    is_known(expr)
        || (expr.as_column().is_none()
            && !expr.is_volatile()
            && expr.args.iter().all(|arg| depends_only_on(arg, is_known)))
}

impl Scope<'_> {
    /// The selected item that a bare number counts to, if `expr` is one.
    pub fn ordinal(&self, expr: &ast::Expr) -> Result<Option<Expr>> {
        let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(text, _), .. }) = expr
        else {
            return Ok(None);
        };
        let Value::Integer(number) = crate::literals::parse_number(text)? else { return Ok(None) };
        let item = usize::try_from(number - 1).ok().and_then(|index| self.items.get(index));
        item.map(|(_, item)| Some(item.clone())).ok_or_else(|| {
            Error::query(format!(
                "position {number} is not among the {} selected columns",
                self.items.len()
            ))
        })
    }

    /// For `ORDER BY`, where a bare name is first of all a selected item's.
    fn item_or_expr(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let named = if let ast::Expr::Identifier(ident) = expr {
            self.item_named(&ident.value)
        } else {
            None
        };
        named.or(self.ordinal(expr)?).map_or_else(|| self.bind(expr), Ok)
    }

    fn order_by(&mut self, order_by: Option<&ast::OrderBy>) -> Result<Vec<Order>> {
        let Some(ast::OrderBy { kind, interpolate }) = order_by else { return Ok(Vec::new()) };
        refuse([(interpolate.is_some(), "INTERPOLATE")])?;
        match kind {
            ast::OrderByKind::All(options) => {
                self.items.iter().map(|(_, expr)| direction(expr.clone(), options)).collect()
            }
            ast::OrderByKind::Expressions(exprs) => self.order_list(exprs, Self::item_or_expr),
        }
    }

    pub fn order_list(
        &mut self,
        exprs: &[ast::OrderByExpr],
        bind: fn(&mut Self, &ast::Expr) -> Result<Expr>,
    ) -> Result<Vec<Order>> {
        let one = |ast::OrderByExpr { expr, options, with_fill }: &_| {
            refuse([(with_fill.is_some(), "WITH FILL")])
                .and_then(|()| direction(bind(self, expr)?, options))
        };
        exprs.iter().map(one).collect()
    }
}

fn direction(
    expr: Expr,
    ast::OrderByOptions { sort, nulls_first }: &ast::OrderByOptions,
) -> Result<Order> {
    refuse([(matches!(sort, Some(ast::OrderBySort::Using(_))), "ORDER BY ... USING")])?;
    Ok(Order {
        expr,
        descending: *sort == Some(ast::OrderBySort::Desc),
        nulls_first: *nulls_first == Some(true),
    })
}
