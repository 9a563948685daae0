//! An expression as plain data. Its constructors check types and insert casts, so that every
//! expression that exists can be evaluated.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use cupful_column::{Batch, DataType, Error, Pool, Result, Value};
use serde::{Deserialize, Serialize};

use crate::signature::Binding;
use crate::{Evaluator, can_cast, coerce, find_function};

/// In a plan, a number that is unique in the query. For an [`Evaluator`], a position in the batch.
pub type ColumnId = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Expr {
    pub kind: Kind,
    pub args: Vec<Expr>,
    pub data_type: DataType,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    Column(ColumnId),
    Literal(Value),
    /// With `lenient`, a value that does not convert becomes null.
    Cast {
        lenient: bool,
    },
    Call(String),
    And,
    Or,
    /// Pairs of condition and result, then the result for all other rows.
    Case,
    Coalesce,
}

impl Expr {
    pub fn column(id: ColumnId, data_type: DataType) -> Self {
        Self { kind: Kind::Column(id), args: Vec::new(), data_type }
    }

    pub fn literal(value: impl Into<Value>) -> Self {
        let value = value.into();
        Self::typed_literal(value.data_type(), value)
    }

    /// `value` must already be of `data_type`.
    pub fn typed_literal(data_type: DataType, value: Value) -> Self {
        Self { kind: Kind::Literal(value), args: Vec::new(), data_type }
    }

    pub fn null(data_type: DataType) -> Self {
        Self::typed_literal(data_type, Value::Null)
    }

    /// Calls a function or operator by name.
    pub fn call(name: &str, args: impl Into<Vec<Self>>) -> Result<Self> {
        let (function, mut args) = (find_function(name)?, args.into());
        Ok(match function.bind_to(&mut args, None)? {
            Binding::Rewrite(expr) => expr,
            Binding::Kernel(data_type, _) => {
                Self { kind: Kind::Call(function.name().into()), args, data_type }
            }
        })
    }

    pub fn cast(self, to: DataType) -> Result<Self> {
        self.convert(to, false)
    }

    pub fn convert(self, to: DataType, lenient: bool) -> Result<Self> {
        if self.data_type == to {
            return Ok(self);
        }
        if !can_cast(self.data_type, to) {
            return Err(Error::query(format!("{} cannot be cast to {to}", self.data_type)));
        }
        let is_literal = self.as_literal().is_some();
        let cast = Self { kind: Kind::Cast { lenient }, args: vec![self], data_type: to };
        Ok(if is_literal { cast.folded() } else { cast })
    }

    /// The expression as a condition.
    pub fn condition(self) -> Result<Self> {
        self.cast(DataType::Boolean)
    }

    pub fn and(terms: impl IntoIterator<Item = Self>) -> Result<Self> {
        Self::connect(Kind::And, terms)
    }

    pub fn or(terms: impl IntoIterator<Item = Self>) -> Result<Self> {
        Self::connect(Kind::Or, terms)
    }

    fn connect(kind: Kind, terms: impl IntoIterator<Item = Self>) -> Result<Self> {
        let mut args = Vec::new();
        for term in terms {
            if term.kind == kind { args.extend(term.args) } else { args.push(term.condition()?) }
        }
        Ok(match args.len() {
            0 => Self::literal(kind == Kind::And),
            1 => args.remove(0),
            _ => Self { kind, args, data_type: DataType::Boolean },
        })
    }

    pub fn case(branches: Vec<(Self, Self)>, otherwise: Self) -> Result<Self> {
        let data_type =
            coerce::common_type_of(branches.iter().map(|(_, result)| result).chain([&otherwise]))?;
        let mut args = Vec::new();
        for (condition, result) in branches {
            args.extend([condition.condition()?, result.cast(data_type)?]);
        }
        args.push(otherwise.cast(data_type)?);
        Ok(Self { kind: Kind::Case, args, data_type })
    }

    pub fn coalesce(args: Vec<Self>) -> Result<Self> {
        let data_type = coerce::common_type_of(&args)?;
        let args = args.into_iter().map(|arg| arg.cast(data_type)).collect::<Result<_>>()?;
        Ok(Self { kind: Kind::Coalesce, args, data_type })
    }

    /// Null where `condition` is not true.
    pub fn only_if(self, condition: Self) -> Result<Self> {
        let otherwise = Self::null(self.data_type);
        Self::case(vec![(condition, self)], otherwise)
    }

    pub fn as_column(&self) -> Option<ColumnId> {
        if let Kind::Column(id) = self.kind { Some(id) } else { None }
    }

    pub fn as_literal(&self) -> Option<&Value> {
        if let Kind::Literal(value) = &self.kind { Some(value) } else { None }
    }

    pub fn as_call(&self) -> Option<(&str, &[Self])> {
        if let Kind::Call(name) = &self.kind { Some((name, &self.args)) } else { None }
    }

    /// The terms that must all be true.
    pub fn into_conjuncts(self) -> Vec<Self> {
        match self.kind {
            Kind::And => self.args.into_iter().flat_map(Self::into_conjuncts).collect(),
            Kind::Literal(Value::Boolean(true)) => Vec::new(),
            _ => vec![self],
        }
    }

    pub fn any(&self, test: &mut impl FnMut(&Self) -> bool) -> bool {
        test(self) || self.args.iter().any(|arg| arg.any(test))
    }

    /// Whether the tree has at most so many nodes. No more than that are visited.
    pub fn is_within(&self, parts: usize) -> bool {
        let mut allowed = 0..parts;
        !self.any(&mut |_| allowed.next().is_none())
    }

    /// Whether it is safe to compute for rows that some other condition would have ruled out.
    pub fn cannot_fail(&self) -> bool {
        const SAFE: [&str; 12] =
            ["=", "<>", "<", "<=", ">", ">=", "<=>", "not", "in", "like", "is_null", "is_not_null"];
        !self.any(&mut |part| match &part.kind {
            Kind::Call(name) => !SAFE.contains(&&name[..]),
            Kind::Cast { lenient } => {
                !lenient
                    && coerce::common_type(part.args[0].data_type, part.data_type)
                        != Some(part.data_type)
            }
            _ => false,
        })
    }

    /// The number of nodes in the tree.
    pub fn parts(&self) -> usize {
        1 + self.args.iter().map(Self::parts).sum::<usize>()
    }

    pub fn columns(&self) -> BTreeSet<ColumnId> {
        let mut columns = BTreeSet::new();
        self.any(&mut |expr| {
            columns.extend(expr.as_column());
            false
        });
        columns
    }

    /// Whether two evaluations on the same row may differ.
    pub fn is_volatile(&self) -> bool {
        self.any(&mut |expr| {
            expr.as_call().is_some_and(|(name, _)| crate::functions::is_volatile(name))
        })
    }

    pub fn is_constant(&self) -> bool {
        !self.any(&mut |expr| expr.as_column().is_some()) && !self.is_volatile()
    }

    /// Replaces the outermost parts for which `replace` has a replacement, which must be of the same type.
    pub fn replace(&mut self, replace: &mut impl FnMut(&Self) -> Option<Self>) {
        match replace(self) {
            Some(replacement) => *self = replacement,
            None => self.args.iter_mut().for_each(|arg| arg.replace(replace)),
        }
    }

    /// The expression over a batch whose columns have these ids.
    pub fn positioned(&self, layout: &[ColumnId]) -> Result<Self> {
        let (mut expr, mut missing) = (self.clone(), None);
        expr.replace(&mut |part| {
            let id = part.as_column()?;
            let position = layout.iter().position(|&known| known == id);
            missing = missing.or(position.is_none().then_some(id));
            Some(Self::column(position?, part.data_type))
        });
        missing.map_or(Ok(expr), |id| {
            Err(Error::internal(format_args!("column #{id} is not in its input")))
        })
    }

    /// The value of an expression that has no columns.
    pub fn constant_value(&self) -> Result<Value> {
        if let Some(value) = self.as_literal() {
            return Ok(value.clone());
        }
        if !self.columns().is_empty() {
            return Err(Error::query("a constant is needed here, not a column"));
        }
        Ok(self.values_of(&Batch::new(Vec::new(), 1))?.value(0))
    }

    /// Its values for a few rows that planning has at hand. Columns are positions in the batch.
    pub fn values_of(&self, rows: &Batch) -> Result<cupful_column::Vector> {
        Evaluator::for_constant(&Pool::heap(), self)?.evaluate(rows)
    }

    /// A literal if the expression is constant. One that fails is left, since it may never be reached.
    pub fn folded(self) -> Self {
        match self.as_literal().is_none() && self.is_constant() {
            true => self
                .constant_value()
                .map(|value| Self::typed_literal(self.data_type, value))
                .unwrap_or(self),
            false => self,
        }
    }
}

impl Display for Expr {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let args = |separator: &str| {
            self.args.iter().map(Self::to_string).collect::<Vec<_>>().join(separator)
        };
        match &self.kind {
            Kind::Column(id) => write!(out, "#{id}"),
            Kind::Literal(Value::Text(text)) => write!(out, "'{text}'"),
            Kind::Literal(value) => write!(out, "{value}"),
            Kind::Cast { .. } => write!(out, "{}::{}", args(""), self.data_type),
            Kind::Call(name) if name.starts_with(char::is_alphabetic) => {
                write!(out, "{name}({})", args(", "))
            }
            Kind::Call(name) => write!(out, "({})", args(&format!(" {name} "))),
            Kind::And => write!(out, "({})", args(" AND ")),
            Kind::Or => write!(out, "({})", args(" OR ")),
            Kind::Case => write!(out, "case({})", args(", ")),
            Kind::Coalesce => write!(out, "coalesce({})", args(", ")),
        }
    }
}
