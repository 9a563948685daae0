//! How a function is declared: its names, its documentation, and one routine that checks the
//! arguments and picks the kernel. SQL, DataFrames and the reference all read this.

use cupful_column::{DataType, Error, Result, Value};
use rapidfuzz::distance::jaro_winkler;

use crate::kernel::Kernel;
use crate::{Expr, coerce};

pub struct Function {
    /// The first is the one that plans use.
    pub names: &'static [&'static str],
    pub usage: &'static str,
    pub summary: &'static str,
    pub(crate) bind: fn(&mut Args<'_>) -> Result<Binding>,
}

pub(crate) enum Binding {
    Kernel(DataType, Kernel),
    /// The call means the same as this expression.
    Rewrite(Expr),
}

impl Function {
    pub(crate) const fn new(
        names: &'static [&'static str],
        usage: &'static str,
        summary: &'static str,
        bind: fn(&mut Args<'_>) -> Result<Binding>,
    ) -> Self {
        Self { names, usage, summary, bind }
    }

    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    /// Casts the arguments as the function needs. `result` is known when a plan is bound again to run.
    pub(crate) fn bind_to(
        &'static self,
        exprs: &mut Vec<Expr>,
        result: Option<DataType>,
    ) -> Result<Binding> {
        let given = exprs.iter().map(|expr| expr.data_type).collect();
        (self.bind)(&mut Args { function: self, exprs, given, result })
    }
}

pub(crate) struct Args<'a> {
    function: &'static Function,
    pub exprs: &'a mut Vec<Expr>,
    given: Vec<DataType>,
    pub result: Option<DataType>,
}

impl Args<'_> {
    pub fn name(&self) -> &'static str {
        self.function.name()
    }

    pub fn len(&self) -> usize {
        self.exprs.len()
    }

    pub fn get(&self, index: usize) -> Expr {
        self.exprs[index].clone()
    }

    pub fn type_of(&self, index: usize) -> DataType {
        self.exprs[index].data_type
    }

    pub fn mismatch(&self) -> Error {
        let types: Vec<_> = self.given.iter().map(DataType::to_string).collect();
        Error::query(format!("{} cannot be applied to ({})", self.name(), types.join(", ")))
            .with_help(format!("it is used as {}", self.function.usage))
    }

    pub fn require(&self, condition: bool) -> Result<()> {
        if condition { Ok(()) } else { Err(self.mismatch()) }
    }

    pub fn count(&self, least: usize, most: usize) -> Result<()> {
        self.require((least..=most).contains(&self.len()))
    }

    /// Casts an argument, whatever it is.
    pub fn force(&mut self, index: usize, to: DataType) -> Result<()> {
        let expr = std::mem::replace(&mut self.exprs[index], Expr::null(to));
        self.exprs[index] = expr.cast(to)?;
        Ok(())
    }

    /// Casts an argument, if that may be done without being asked.
    pub fn coerce(&mut self, index: usize, to: DataType) -> Result<()> {
        let from = self.type_of(index);
        let is_alike =
            (from.is_integer() && to.is_integer()) || (from.is_timestamp() && to.is_timestamp());
        self.require(
            is_alike
                || coerce::common_type(from, to) == Some(to)
                || coerce::is_text_literal(&self.exprs[index]),
        )?;
        self.force(index, to)
    }

    /// Requires these types, of which those after the first `least` may be left out.
    pub fn expect(&mut self, least: usize, types: &[DataType]) -> Result<()> {
        self.count(least, types.len())?;
        types
            .iter()
            .take(self.len())
            .enumerate()
            .try_for_each(|(index, &to)| self.coerce(index, to))
    }

    /// Casts all arguments to the type that they have in common.
    pub fn unify(&mut self) -> Result<DataType> {
        let common = coerce::common_type_of(self.exprs.iter())?;
        self.force_all(common)
    }

    pub fn force_all(&mut self, to: DataType) -> Result<DataType> {
        (0..self.len()).try_for_each(|index| self.force(index, to))?;
        Ok(to)
    }

    /// The value of an argument that may not vary from row to row.
    pub fn constant(&mut self, index: usize) -> Result<Value> {
        if !self.exprs[index].is_constant() {
            return Err(Error::query(format!(
                "argument {} of {} must be a constant",
                index + 1,
                self.name()
            )));
        }
        let value = self.exprs[index].constant_value()?;
        self.exprs[index] = Expr::typed_literal(self.type_of(index), value.clone());
        Ok(value)
    }

    pub fn constant_text(&mut self, index: usize) -> Result<String> {
        match self.constant(index)? {
            Value::Text(text) => Ok(text),
            _ => Err(self.mismatch()),
        }
    }
}

/// The candidate that `name` is most likely a slip for, if any is close.
pub fn near_miss<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| {
        (jaro_winkler::similarity(name.chars(), candidate.to_lowercase().chars()), candidate)
    });
    scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|left, right| left.0.total_cmp(&right.0))
        .map(|(_, best)| best)
}
