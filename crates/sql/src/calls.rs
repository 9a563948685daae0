//! Binds function calls: scalar, aggregate and window.

use cupful_column::{Array, DataType, Error, Pool, Result, Value, parse};
use cupful_expr::Expr;
use cupful_plan::{CallOptions, FrameBound, FrameUnits, WindowCall, WindowKey, is_aggregate};
use cupful_window::Frame;
use sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, WindowFrameBound,
};

use crate::exprs::Scope;
use crate::refuse;
use crate::statement::simple_name;

/// Values that are never null, and together tell apart all that `value` does. A row with a null in it still counts.
fn without_nulls(value: Expr) -> Result<Vec<Expr>> {
    let is_null = Expr::call("is_null", [value.clone()])?;
    if value.data_type == DataType::Null {
        return Ok(vec![is_null]);
    }
    let zero = Array::nulls(&Pool::heap(), value.data_type, 1)?.with_validity(None);
    let zero = Expr::typed_literal(value.data_type, Value::at(zero.cells(), 0));
    Ok(vec![is_null, Expr::coalesce(vec![value, zero])?])
}

impl Scope<'_> {
    pub fn function(&mut self, function: &ast::Function) -> Result<Expr> {
        let name = simple_name(&function.name)?.value.to_ascii_lowercase();
        let is_grouping = matches!(&name[..], "grouping" | "grouping_id");
        let is_grouped = function.over.is_none() && (is_grouping || is_aggregate(&name));
        let known = || cupful_plan::call_names().chain(cupful_expr::function_names());
        if !(is_grouping
            || is_aggregate(&name)
            || clock_type(&name).is_some()
            || known().any(|known| known == name))
        {
            let help = cupful_expr::near_miss(&name, known())
                .map(|close| format!("did you mean {close}?"));
            return Err(help.into_iter().fold(
                Error::query(format!("there is no function named {name}")),
                Error::with_help,
            ));
        }
        let prefers_items = self.prefers_items;
        self.prefers_items &= !is_grouped;
        let bound = self.arguments(name, function);
        self.prefers_items = prefers_items;
        let (name, args, options) = bound?;
        let ids = &self.binder.ids;
        if let Some(over) = &function.over {
            let (mut key, frame) = self.window(over)?;
            let call = WindowCall::bind(&name, args, options, frame, &mut key)?;
            return self.selection.add_window(ids, key, call);
        }
        if is_grouping {
            return self.selection.grouping(ids, args);
        }
        if is_grouped {
            let used: std::collections::BTreeSet<_> = args.iter().flat_map(Expr::columns).collect();
            let is_outer = |id: &usize| {
                self.outer.iter().copied().flatten().any(|named| named.column.id == *id)
            };
            refuse([(
                !used.is_empty() && used.iter().all(is_outer),
                "an aggregate of only an enclosing query's columns",
            )])?;
            return self.selection.call_aggregate(ids, &name, args, options);
        }
        if let Some(clock) = clock_type(&name).filter(|_| args.is_empty()) {
            return Expr::literal(Value::from_stored(
                DataType::TIMESTAMP_TZ,
                self.binder.catalog.now().into(),
            ))
            .cast(clock);
        }
        if cupful_expr::find_function(&name).is_err()
            && WindowCall::bind(
                &name,
                args.clone(),
                CallOptions::default(),
                Frame::default(),
                &mut WindowKey::default(),
            )
            .is_ok()
        {
            return Err(Error::query(format!("{name} is a window function, and needs OVER")));
        }
        let has_options = options.distinct
            || options.ignore_nulls
            || options.filter.is_some()
            || !options.order.is_empty();

        let call = Expr::call(&name, args)?;
        if has_options {
            Err(Error::query(format!(
                "{name} is not an aggregate, so it takes no DISTINCT, FILTER or ORDER BY"
            )))
        } else {
            Ok(call)
        }
    }

    fn arguments(
        &mut self,
        mut name: String,
        function: &ast::Function,
    ) -> Result<(String, Vec<Expr>, CallOptions)> {
        let ast::Function {
            name: _,
            uses_odbc_syntax: _,
            parameters,
            args,
            within_group,
            filter,
            null_treatment,
            over: _,
        } = function;
        refuse([(*parameters != FunctionArguments::None, "a second list of arguments")])?;
        let ignores =
            |treatment: &ast::NullTreatment| *treatment == ast::NullTreatment::IgnoreNulls;
        let filter = self.bind_all(filter.as_deref())?.pop();
        let mut options = CallOptions {
            ignore_nulls: null_treatment.as_ref().is_some_and(ignores),
            filter,
            ..CallOptions::default()
        };
        let mut bound = Vec::new();
        match args {
            FunctionArguments::None => {}
            FunctionArguments::Subquery(query) => bound.push(self.scalar_subquery(query)?),
            FunctionArguments::List(ast::FunctionArgumentList {
                duplicate_treatment,
                args,
                clauses,
            }) => {
                options.distinct = *duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
                for arg in args {
                    match arg {
                        FunctionArg::Unnamed(FunctionArgExpr::Wildcard)
                            if name == "count" && args.len() == 1 && !options.distinct => {}
                        // Spark's spelling, with a bare unit, counts whole elapsed units.
                        FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Identifier(
                            unit,
                        ))) if matches!(
                            &name[..],
                            "datediff" | "timestampdiff" | "dateadd" | "date_add" | "timestampadd"
                        ) && bound.is_empty()
                            && args.len() == 3
                            && parse::interval_unit(&unit.value).is_some() =>
                        {
                            if name == "datediff" {
                                name = "date_sub".into();
                            }
                            bound.push(Expr::literal(unit.value.clone()));
                        }
                        FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Tuple(members)))
                            if name == "count" && args.len() == 1 && options.distinct =>
                        {
                            for member in members {
                                bound.extend(without_nulls(self.bind(member)?)?);
                            }
                        }
                        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => {
                            bound.push(self.bind(expr)?)
                        }
                        _ => {
                            return Err(Error::unsupported(format_args!(
                                "the argument {arg} of {name}"
                            )));
                        }
                    }
                }
                for clause in clauses {
                    match clause {
                        FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => {
                            options.ignore_nulls = ignores(treatment)
                        }
                        FunctionArgumentClause::OrderBy(order) => {
                            options.order = self.order_list(order, Self::bind)?
                        }
                        _ => return Err(Error::unsupported(format_args!("{clause} in a call"))),
                    }
                }
            }
        }
        if !within_group.is_empty() {
            options.order = self.order_list(within_group, Self::bind)?;
            if matches!(name.as_str(), "percentile_cont" | "percentile_disc" | "mode") {
                bound.splice(0..0, options.order.iter().map(|order| order.expr.clone()));
            }
        }
        Ok((name, bound, options))
    }

    /// A specification with the named windows that it builds on filled in. Only `known` may be named.
    fn expand_window(
        known: &[ast::NamedWindowDefinition],
        over: &ast::WindowType,
    ) -> Result<ast::WindowSpec> {
        let named = |name: &ast::Ident| {
            let index = known
                .iter()
                .position(|definition| definition.0.value.eq_ignore_ascii_case(&name.value));
            let index = index.ok_or_else(|| {
                Error::query(format!("there is no window named \"{}\"", name.value))
            })?;
            Self::expand_window(
                &known[..index],
                &match known[index].1.clone() {
                    ast::NamedWindowExpr::NamedWindow(name) => ast::WindowType::NamedWindow(name),
                    ast::NamedWindowExpr::WindowSpec(spec) => ast::WindowType::WindowSpec(spec),
                },
            )
        };
        match over {
            ast::WindowType::NamedWindow(name) => named(name),
            ast::WindowType::WindowSpec(own @ ast::WindowSpec { window_name: None, .. }) => {
                Ok(own.clone())
            }
            ast::WindowType::WindowSpec(ast::WindowSpec {
                window_name: Some(name),
                partition_by,
                order_by,
                window_frame,
            }) => {
                let mut base = named(name)?;
                if !partition_by.is_empty()
                    || (!order_by.is_empty() && !base.order_by.is_empty())
                    || (window_frame.is_some() && base.window_frame.is_some())
                {
                    return Err(Error::query(format!(
                        "a window can add to \"{}\", but not change it",
                        name.value
                    )));
                }
                base.order_by.extend(order_by.iter().cloned());
                Ok(ast::WindowSpec {
                    window_frame: window_frame.clone().or(base.window_frame.take()),
                    ..base
                })
            }
        }
    }

    fn window(&mut self, over: &ast::WindowType) -> Result<(WindowKey, Frame<Expr>)> {
        let ast::WindowSpec { window_name: _, partition_by, order_by, window_frame } =
            Self::expand_window(self.windows, over)?;
        let key = WindowKey {
            partition: self.bind_all(&partition_by)?,
            order: self.order_list(&order_by, Self::bind)?,
        };
        let Some(ast::WindowFrame { units, start_bound, end_bound }) = window_frame else {
            return Ok((key, Frame::default()));
        };
        let units = match units {
            ast::WindowFrameUnits::Rows => FrameUnits::Rows,
            ast::WindowFrameUnits::Range => FrameUnits::Range,
            ast::WindowFrameUnits::Groups => FrameUnits::Groups,
        };
        let mut bound = |bound: &WindowFrameBound, is_end: bool| {
            let bound = match (bound, is_end) {
                (WindowFrameBound::CurrentRow, _) => FrameBound::Current,
                (WindowFrameBound::Preceding(Some(offset)), _) => {
                    FrameBound::Preceding(self.bind(offset)?)
                }
                (WindowFrameBound::Following(Some(offset)), _) => {
                    FrameBound::Following(self.bind(offset)?)
                }
                (WindowFrameBound::Preceding(None), false)
                | (WindowFrameBound::Following(None), true) => FrameBound::Unbounded,
                _ => {
                    return Err(Error::query(format!(
                        "a frame cannot {} at {bound}",
                        if is_end { "end" } else { "start" }
                    )));
                }
            };
            bound.bind(units, &key)
        };
        let frame = Frame {
            start: bound(&start_bound, false)?,
            end: bound(&end_bound.unwrap_or(WindowFrameBound::CurrentRow), true)?,
        };
        Ok((key, frame))
    }
}

/// The type of a function that reads the clock.
fn clock_type(name: &str) -> Option<DataType> {
    match name {
        "now" | "current_timestamp" | "get_current_timestamp" | "transaction_timestamp" => {
            Some(DataType::TIMESTAMP_TZ)
        }
        "localtimestamp" | "current_localtimestamp" => Some(DataType::TIMESTAMP),
        "current_date" | "today" => Some(DataType::Date),
        "current_time" | "localtime" => Some(DataType::Time),
        _ => None,
    }
}
