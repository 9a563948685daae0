//! Binds the items of a `SELECT`, and what `*` and `COLUMNS(...)` stand for.

use std::collections::HashSet;

use cupful_column::{Batch, DataType, Error, Pool, Result, Value};
use cupful_expr::Expr;
use cupful_plan::Named;
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, SelectItem};

use crate::exprs::Scope;
use crate::pivot::arguments_of;
use crate::refuse;
use crate::statement::simple_name;

fn matching(names: &[&str], pattern: Expr) -> Result<Vec<bool>> {
    let pattern = Expr::typed_literal(pattern.data_type, pattern.constant_value()?);
    let rows = Vec::from_iter(names.iter().map(|&name| vec![Value::from(name)]));
    let matches = Expr::call("regexp_matches", [Expr::column(0, DataType::Text), pattern])?
        .values_of(&Batch::from_rows(&Pool::heap(), &[DataType::Text], &rows)?)?;
    Ok(Vec::from_iter((0..names.len()).map(|row| matches.value(row) == Value::Boolean(true))))
}

impl Scope<'_> {
    pub fn condition(&mut self, condition: &Option<ast::Expr>) -> Result<Option<Expr>> {
        let Some(condition) = condition else { return Ok(None) };
        let terms = self.bind_each(condition)?.into_iter().map(|(_, term)| term.condition());
        Expr::and(terms.collect::<Result<Vec<_>>>()?).map(Some)
    }

    /// The expression, or if `COLUMNS(...)` is inside it, one for each of those columns with its name.
    fn bind_each(&mut self, expr: &ast::Expr) -> Result<Vec<(Option<String>, Expr)>> {
        self.each = Some((0, Vec::new()));
        let first = self.bind(expr)?;
        let names = self.each.as_ref().map_or(Vec::new(), |(_, names)| names.clone());
        let mut all = vec![(names.first().cloned(), first)];
        for (index, name) in names.into_iter().enumerate().skip(1) {
            self.each.iter_mut().for_each(|(current, _)| *current = index);
            all.push((Some(name), self.bind(expr)?));
        }
        self.each = None;
        Ok(all)
    }

    pub fn item(&mut self, item: &SelectItem) -> Result<()> {
        let (expr, name) = match item {
            SelectItem::UnnamedExpr(expr) if self.expand_columns(expr)? => return Ok(()),
            SelectItem::UnnamedExpr(expr) => (expr, None),
            SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias.value.clone())),
            SelectItem::Wildcard(options) => return self.expand(None, options),
            SelectItem::QualifiedWildcard(
                ast::SelectItemQualifiedWildcardKind::ObjectName(table),
                options,
            ) => {
                return self.expand(Some(&simple_name(table)?.value), options);
            }
            SelectItem::QualifiedWildcard(..) | SelectItem::ExprWithAliases { .. } => {
                return Err(Error::unsupported(format_args!("the item {item}")));
            }
        };
        for (own, bound) in self.bind_each(expr)? {
            let name = name.clone().or(own).unwrap_or_else(|| self.default_name(expr, &bound));
            self.items.push((name, bound));
        }
        Ok(())
    }

    fn default_name(&self, expr: &ast::Expr, bound: &Expr) -> String {
        match (expr, self.names.iter().find(|named| Some(named.column.id) == bound.as_column())) {
            (
                ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_) | ast::Expr::Nested(_),
                Some(named),
            ) => named.name.clone(),
            (ast::Expr::BinaryOp { .. }, _) => format!("({expr})"),
            _ => Some(expr.to_string())
                .filter(|text| !text.eq_ignore_ascii_case("count(*)"))
                .unwrap_or("count_star()".into()),
        }
    }

    /// An item with `COLUMNS(...)` inside it is bound once for each of those columns.
    pub fn one_of_columns(&mut self, expr: &ast::Expr) -> Result<Option<Expr>> {
        let before = self.items.len();
        if self.each.is_none() || !self.expand_columns(expr)? {
            return Ok(None);
        }
        let (names, mut columns): (Vec<_>, Vec<_>) = self.items.drain(before..).unzip();
        let Some((index, known)) =
            self.each.as_mut().filter(|(_, known)| known.is_empty() || *known == names)
        else {
            return Err(Error::query(
                "all COLUMNS(...) in one expression must select the same columns",
            ));
        };
        *known = names;
        Ok(Some(columns.swap_remove(*index)))
    }

    /// Selects what `COLUMNS(*)` or `COLUMNS('pattern')` stands for. False if the expression is neither.
    pub fn expand_columns(&mut self, expr: &ast::Expr) -> Result<bool> {
        let Some([FunctionArg::Unnamed(arg)]) = arguments_of(expr, "columns") else {
            return Ok(false);
        };
        let before = self.items.len();
        let all = ast::WildcardAdditionalOptions::default();
        self.expand(
            None,
            if let FunctionArgExpr::WildcardWithOptions(options) = arg { options } else { &all },
        )?;
        if let FunctionArgExpr::Expr(pattern) = arg {
            let candidates = self.items.split_off(before);
            let names = Vec::from_iter(candidates.iter().map(|(name, _)| &name[..]));
            let matches = match &self.each {
                // The pattern was tried for the first column, and compiling it is slow.
                Some((1.., known)) => {
                    let known = HashSet::<_>::from_iter(known.iter().map(String::as_str));
                    Vec::from_iter(names.iter().map(|name| known.contains(name)))
                }
                _ => matching(&names, self.bind(pattern)?)?,
            };
            self.items.extend(
                candidates
                    .into_iter()
                    .zip(matches)
                    .filter_map(|(item, matches)| matches.then_some(item)),
            );
        }
        if self.items.len() == before {
            Err(Error::query(format!("{expr} selects no columns")))
        } else {
            Ok(true)
        }
    }

    pub fn expand(
        &mut self,
        table: Option<&str>,
        options: &ast::WildcardAdditionalOptions,
    ) -> Result<()> {
        let ast::WildcardAdditionalOptions {
            wildcard_token: _,
            opt_ilike,
            opt_exclude,
            opt_except,
            opt_replace,
            opt_rename,
            opt_alias,
        } = options;
        refuse([(opt_ilike.is_some() || opt_alias.is_some(), "ILIKE or an alias after *")])?;
        let renamed = match opt_rename {
            Some(ast::RenameSelectItem::Single(one)) => std::slice::from_ref(one),
            Some(ast::RenameSelectItem::Multiple(several)) => several,
            None => &[],
        };
        let mut excluded: Vec<_> = opt_except
            .iter()
            .flat_map(|except| {
                [&except.first_element].into_iter().chain(&except.additional_elements)
            })
            .collect();
        match opt_exclude {
            Some(ast::ExcludeSelectItem::Single(name)) => excluded.push(simple_name(name)?),
            Some(ast::ExcludeSelectItem::Multiple(names)) => {
                excluded.extend(names.iter().map(simple_name).collect::<Result<Vec<_>>>()?)
            }
            None => {}
        }
        let replaced: Vec<_> = opt_replace.iter().flat_map(|replace| &replace.items).collect();
        let names: Vec<_> = self.names.iter().filter(|named| named.is_in(table)).collect();
        for ident in excluded
            .iter()
            .copied()
            .chain(replaced.iter().map(|item| &item.column_name))
            .chain(renamed.iter().map(|item| &item.ident))
        {
            if !names.iter().any(|named| named.is_called(&ident.value)) {
                Named::resolve(self.names, table, &ident.value)?;
            }
        }
        let before = self.items.len();
        for named in names
            .into_iter()
            .filter(|named| !excluded.iter().any(|ident| named.is_called(&ident.value)))
        {
            let replacement = replaced.iter().find(|item| named.is_called(&item.column_name.value));
            let expr = replacement.map_or(Ok(named.column.expr()), |item| self.bind(&item.expr))?;
            let name = renamed
                .iter()
                .find(|item| named.is_called(&item.ident.value))
                .map_or(&named.name, |item| &item.alias.value);
            self.items.push((name.clone(), expr));
        }
        if self.items.len() == before {
            Err(Error::query(format!(
                "{}* selects no columns",
                table.map_or(String::new(), |table| format!("{table}."))
            )))
        } else {
            Ok(())
        }
    }
}
