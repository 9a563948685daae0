//! Evaluates an expression over a batch.
//!
//! A branch that is not taken raises no error: it sees only the rows that reach it, unless it is cheap and has
//! never failed.

use std::sync::Arc;

use cupful_column::select::{flagged, rows_where};
use cupful_column::simd::vectorized;
use cupful_column::{
    Allowance, Array, Batch, Bitmap, Buffer, Builder, DataType, Dictionary, Error, MIB, Pool,
    Result, Value, Vector,
};
use cupful_spill::Workspace;

use crate::apply::{Apply, Limits};
use crate::blend::blend;
use crate::days::Days;
use crate::kernel::TooManyRows;
use crate::signature::Binding;
use crate::{Expr, Kind, cast, find_function};

/// One thread's compiled form of an expression whose columns are batch positions.
pub struct Evaluator {
    limits: Limits,
    root: Node,
}

struct Node {
    operation: Operation,
    args: Vec<Node>,
    data_type: DataType,
    /// Whether it is a CASE or COALESCE that computes all its branches for all rows.
    blends: bool,
}

/// With more arguments, most of that work would be wasted.
const MAX_BLENDED_ARGS: usize = 49;

enum Operation {
    Column(usize),
    Literal(Array),
    Apply(Apply),
    And,
    Or,
    Case,
    Coalesce,
    /// The entries whose codes its argument gives.
    Decode(Arc<Dictionary>),
    /// Its argument's dates, with a dictionary.
    Encode(Days),
}

/// Some rows of a batch.
#[derive(Clone, Copy)]
struct Input<'a> {
    limits: &'a Limits,
    batch: &'a Batch,
    rows: Option<&'a [u32]>,
}

impl<'a> Input<'a> {
    fn len(&self) -> usize {
        self.rows.map_or(self.batch.rows(), <[u32]>::len)
    }

    /// The batch rows at these places among this input's rows.
    fn rows_at(&self, places: &[u32]) -> Result<Buffer<u32>> {
        Buffer::collect(
            &self.limits.pool,
            places.iter().map(|&place| self.rows.map_or(place, |rows| rows[place as usize])),
        )
    }

    fn narrowed<'b>(&self, rows: &'b [u32]) -> Input<'b>
    where
        'a: 'b,
    {
        Input { rows: (rows.len() < self.batch.rows()).then_some(rows), ..*self }
    }
}

impl Evaluator {
    pub fn new(space: &Workspace, expr: &Expr) -> Result<Self> {
        Ok(Self {
            limits: Limits {
                pool: space.pool.clone(),
                caches: space.caches.clone(),
                max_bytes: 4 * space.tuning.batch_bytes,
            },
            root: Node::compile(expr.clone())?,
        })
    }

    /// Constants live outside the budget, so their size is held down: a larger one is computed when the query runs.
    pub(crate) fn for_constant(pool: &Pool, expr: &Expr) -> Result<Self> {
        Ok(Self {
            limits: Limits {
                pool: pool.clone(),
                caches: Allowance::default(),
                max_bytes: MIB / 16 / 1024,
            },
            root: Node::compile(expr.clone())?,
        })
    }

    pub fn evaluate(&mut self, batch: &Batch) -> Result<Vector> {
        self.root.evaluate(Input { limits: &self.limits, batch, rows: None })
    }

    /// The rows for which the expression is true, among `rows` if given.
    pub fn select(&mut self, batch: &Batch, rows: Option<&[u32]>) -> Result<Buffer<u32>> {
        let input = Input { limits: &self.limits, batch, rows };
        match self.root.select(input) {
            Err(error) if error.lesson::<TooManyRows>().is_some() => {
                let all = input.rows_at(&places(&self.limits.pool, input.len())?)?;
                let (first, second) = all.split_at(all.len() / 2);
                let mut selected = self.select(batch, Some(first))?;
                selected.extend_from_slice(&self.select(batch, Some(second))?)?;
                Ok(selected)
            }
            outcome => outcome,
        }
    }
}

/// Among the arguments of a CASE.
fn results(args: &mut [Expr]) -> impl Iterator<Item = &mut Expr> {
    args.chunks_mut(2).filter_map(<[Expr]>::last_mut)
}

fn is_test(name: &str) -> bool {
    matches!(name, "=" | "<>" | "<" | "<=" | ">" | ">=" | "not" | "is_null" | "is_not_null")
}

/// Whether it takes about as long as looking its result up would.
fn is_quick(name: &str) -> bool {
    is_test(name) || matches!(name, "+" | "-" | "*" | "/" | "<=>")
}

fn places(pool: &Pool, count: usize) -> Result<Buffer<u32>> {
    Buffer::collect(pool, 0..count as u32)
}

impl Node {
    /// Takes the expression apart, since a copy at every level would be quadratic in its depth.
    fn compile(expr: Expr) -> Result<Self> {
        let Expr { kind, mut args, data_type, .. } = expr;
        if kind == Kind::Case
            && data_type.is_view()
            && results(&mut args).all(|own| own.as_literal().is_some())
        {
            return Self::choice_of_texts(args, data_type);
        }
        let apply = |kernel, name, lenient, volatile| {
            Operation::Apply(Apply::new(kernel, name, lenient, volatile))
        };
        let operation = match &kind {
            Kind::Column(position) => Operation::Column(*position),
            Kind::Literal(value) => Operation::Literal(value.to_array(data_type)?),
            Kind::Cast { lenient } => apply(Box::new(cast::run), None, *lenient, false),
            Kind::Call(name) => {
                let function = find_function(name)?;
                match function.bind_to(&mut args, Some(data_type))? {
                    Binding::Kernel(_, kernel) => apply(
                        kernel,
                        Some(function.name()),
                        false,
                        crate::functions::is_volatile(name),
                    ),
                    Binding::Rewrite(same) => return Self::compile(same.cast(data_type)?),
                }
            }
            Kind::And => Operation::And,
            Kind::Or => Operation::Or,
            Kind::Case => Operation::Case,
            Kind::Coalesce => Operation::Coalesce,
        };
        let repays_days = matches!(&operation, Operation::Apply(apply) if !apply.name.is_some_and(is_quick))
            && args.iter().filter(|arg| arg.as_literal().is_none()).count() == 1;
        let compile = |arg: Expr| {
            let is_encoded = repays_days && arg.data_type == DataType::Date;
            Self::compile(arg).map(|arg| match is_encoded {
                true => Self::new(Operation::Encode(Days::default()), vec![arg], DataType::Date),
                false => arg,
            })
        };
        let args = args.into_iter().map(compile).collect::<Result<_>>()?;
        Ok(Self::new(operation, args, data_type))
    }

    fn new(operation: Operation, args: Vec<Self>, data_type: DataType) -> Self {
        let blends = matches!(operation, Operation::Case | Operation::Coalesce)
            && !data_type.is_view()
            && args.len() <= MAX_BLENDED_ARGS
            && args[1..].iter().all(Self::is_cheap);
        Self { operation, args, data_type, blends }
    }

    /// A CASE of literal texts picks among their codes.
    fn choice_of_texts(mut args: Vec<Expr>, data_type: DataType) -> Result<Self> {
        let mut entries = Builder::new(&Pool::heap(), data_type);
        for (result, code) in results(&mut args).zip(0..) {
            result.as_literal().map_or(Ok(()), |text| text.push_to(&mut entries))?;
            *result = Expr::typed_literal(DataType::UInt32, Value::Integer(code));
        }
        let args = args.into_iter().map(Self::compile).collect::<Result<_>>()?;
        let codes = Self::new(Operation::Case, args, DataType::UInt32);
        Ok(Self::new(Operation::Decode(Dictionary::new(entries.finish())), vec![codes], data_type))
    }

    fn evaluate(&mut self, input: Input<'_>) -> Result<Vector> {
        match &mut self.operation {
            Operation::Column(position) => match input.rows {
                Some(rows) => input.batch.column(*position).take(&input.limits.pool, rows),
                None => Ok(input.batch.column(*position).clone()),
            },
            Operation::Literal(value) => Ok(Vector::Constant(value.clone(), input.len())),
            Operation::Apply(apply) => {
                let args =
                    self.args.iter_mut().map(|arg| arg.evaluate(input)).collect::<Result<_>>()?;
                apply.evaluate(input.limits, args, input.len(), self.data_type)
            }
            Operation::Decode(entries) => {
                let codes = self.args[0].evaluate(input)?.flatten(&input.limits.pool)?;
                Ok(Vector::Dictionary(entries.clone(), codes.value_bytes().clone()))
            }
            Operation::Encode(days) => {
                days.encode(&input.limits.pool, &input.limits.caches, self.args[0].evaluate(input)?)
            }
            Operation::And => self.connect(input, 0),
            Operation::Or => self.connect(input, 1),
            Operation::Case | Operation::Coalesce => {
                let blended = self.blends.then(|| self.blend(input).ok()).flatten();
                self.blends = blended.is_some();
                blended.map_or_else(|| self.choose(input), Ok)
            }
        }
    }

    /// Whether computing it for a row costs no more than leaving the row out would.
    fn is_cheap(&self) -> bool {
        let is_simple = match &self.operation {
            Operation::Column(_)
            | Operation::Literal(_)
            | Operation::And
            | Operation::Or
            | Operation::Decode(_)
            | Operation::Encode(_) => true,
            Operation::Apply(Apply { name: None, .. }) => {
                self.data_type.is_numeric() && self.args[0].data_type.is_numeric()
            }
            Operation::Apply(Apply { name: Some(name), .. }) => {
                is_test(name) || is_quick(name) && self.data_type.is_numeric()
            }
            Operation::Case | Operation::Coalesce => return self.blends && self.args[0].is_cheap(),
        };
        is_simple && self.args.iter().all(Self::is_cheap)
    }

    fn blend(&mut self, input: Input<'_>) -> Result<Vector> {
        let (pool, is_case) = (&input.limits.pool, matches!(self.operation, Operation::Case));
        let mut result = None;
        for branch in self.args.chunks_mut(if is_case { 2 } else { 1 }).rev() {
            let value = branch[branch.len() - 1].evaluate(input)?.flatten(pool)?;
            let Some(otherwise) = result.replace(value.clone()) else { continue };
            let mut taken = if is_case {
                branch[0].truth(input)?
            } else {
                Buffer::filled(pool, value.len(), 1)?
            };
            if !is_case {
                value.validity().for_each_null(value.len(), |row| taken[row] = 0);
            }
            result = Some(blend(pool, &taken, &value, &otherwise)?);
        }
        result.map(Vector::Flat).ok_or_else(|| Error::internal("a choice has no branches"))
    }

    /// Whether evaluating it on rows that are already ruled out is harmless, and cheaper than gathering.
    fn is_trivial(&self) -> bool {
        match &self.operation {
            Operation::Column(_) | Operation::Literal(_) => !self.data_type.is_view(),
            Operation::Apply(apply) => {
                apply.name.is_some_and(is_test) && self.args.iter().all(Self::is_trivial)
            }
            Operation::And | Operation::Or => self.args.iter().all(Self::is_trivial),
            Operation::Case | Operation::Coalesce | Operation::Decode(_) | Operation::Encode(_) => {
                false
            }
        }
    }

    /// One byte a row: 1 where the condition is true.
    fn truth(&mut self, input: Input<'_>) -> Result<Buffer<u8>> {
        if let Operation::And | Operation::Or = self.operation {
            return self.connected_truth(input);
        }
        let array = self.evaluate(input)?.flatten(&input.limits.pool)?;
        let mut flags = Buffer::copied(&input.limits.pool, array.values())?;
        array.validity().for_each_null(array.len(), |row| flags[row] = 0);
        Ok(flags)
    }

    /// Like [`Self::connect`], where null is as good as false.
    fn connected_truth(&mut self, input: Input<'_>) -> Result<Buffer<u8>> {
        let is_all = matches!(self.operation, Operation::And);
        let mut flags = self.args[0].truth(input)?;
        for term in &mut self.args[1..] {
            if term.is_trivial() {
                let more = term.truth(input)?;
                let pairs = flags.iter_mut().zip(more.iter());
                match is_all {
                    true => pairs.for_each(|(flag, more)| *flag &= more),
                    false => pairs.for_each(|(flag, more)| *flag |= more),
                }
                continue;
            }
            let open = rows_where(&input.limits.pool, &flags, |flag| flag == u8::from(is_all))?;
            if open.is_empty() {
                break;
            }
            let more = term.truth(input.narrowed(&input.rows_at(&open)?))?;
            let slots = &mut flags[..];
            open.iter().zip(more.iter()).for_each(|(&place, &more)| slots[place as usize] = more);
        }
        Ok(flags)
    }

    fn select(&mut self, input: Input<'_>) -> Result<Buffer<u32>> {
        let pool = &input.limits.pool;
        let terms = if matches!(self.operation, Operation::And) {
            &mut self.args[..]
        } else {
            std::slice::from_mut(self)
        };
        let mut terms = terms.iter_mut().peekable();
        let mut selected: Option<Buffer<u32>> = None;
        while let Some(term) = terms.next() {
            let input = selected.as_deref().map_or(input, |rows| input.narrowed(rows));
            let mut flags = term.truth(input)?;
            let is_dense = |flags: &[u8]| {
                vectorized(|| flags.iter().map(|&flag| u32::from(flag)).sum::<u32>()) as usize
                    > flags.len() / 8
            };
            while let Some(term) = terms.next_if(|term| term.is_trivial() && is_dense(&flags)) {
                let more = term.truth(input)?;
                flags.iter_mut().zip(more.iter()).for_each(|(flag, more)| *flag &= more);
            }
            let kept = flagged(pool, &flags)?;
            if selected
                .insert(if input.rows.is_some() { input.rows_at(&kept)? } else { kept })
                .is_empty()
            {
                break;
            }
        }
        Ok(selected.unwrap_or_else(|| Buffer::new(pool)))
    }

    /// Three-valued AND or OR. One term with the `decisive` value settles a row.
    fn connect(&mut self, input: Input<'_>, decisive: u8) -> Result<Vector> {
        let (pool, count) = (&input.limits.pool, input.len());
        let (mut open, mut unknown) =
            (Buffer::filled(pool, count, 1u8)?, Buffer::<u8>::zeroed(pool, count)?);
        for (index, term) in self.args.iter_mut().enumerate() {
            let places =
                if index == 0 || term.is_trivial() { None } else { Some(flagged(pool, &open)?) };
            let rows = places.as_deref().map(|places| input.rows_at(places)).transpose()?;
            let array = term
                .evaluate(rows.as_deref().map_or(input, |rows| input.narrowed(rows)))?
                .flatten(pool)?;
            let (values, validity) = (array.values::<u8>(), array.validity());
            if places.is_none() && validity.all_valid() {
                open.iter_mut().zip(values).for_each(|(open, value)| *open &= value ^ decisive);
                continue;
            }
            for (row, value) in values.iter().enumerate() {
                let (place, is_null) = (
                    places.as_ref().map_or(row, |places| places[row] as usize),
                    u8::from(!validity.get(row)),
                );
                open[place] &= (value ^ decisive) | is_null;
                unknown[place] |= is_null;
            }
        }
        let validity = match unknown.contains(&1) {
            true => Bitmap::from_fn(pool, count, |row| open[row] & unknown[row] == 0)?,
            false => None,
        };
        open.iter_mut().for_each(|open| *open ^= decisive);
        Ok(Array::new(DataType::Boolean, open, validity).into())
    }

    /// CASE or COALESCE: each branch takes some of the rows that are still open.
    fn choose(&mut self, input: Input<'_>) -> Result<Vector> {
        let (pool, count) = (&input.limits.pool, input.len());
        let (mut results, mut sources) =
            (Builder::new(pool, self.data_type), Buffer::<u32>::scratch(pool, count)?);
        let mut open = places(pool, count)?;
        let is_case = matches!(self.operation, Operation::Case);
        let mut branches = self.args.chunks_mut(if is_case { 2 } else { 1 }).peekable();
        while let Some(branch) = branches.next().filter(|_| !open.is_empty()) {
            let rows = input.rows_at(&open)?;
            let (taken, value) = match branch {
                [condition, result] => {
                    let taken = condition.truth(input.narrowed(&rows))?;
                    let taken_rows = input.narrowed(&rows).rows_at(&flagged(pool, &taken)?)?;
                    (taken, result.evaluate(input.narrowed(&taken_rows))?)
                }
                [result, ..] => {
                    let value = result.evaluate(input.narrowed(&rows))?;
                    let mut taken = Buffer::filled(pool, open.len(), 1u8)?;
                    match value.bitmap(pool)?.filter(|_| branches.peek().is_some()) {
                        Some(valid) => {
                            cupful_column::Validity(Some(valid.words()))
                                .for_each_null(open.len(), |row| taken[row] = 0);
                            let value = value.take(pool, &flagged(pool, &taken)?)?;
                            (taken, value)
                        }
                        None => (taken, value),
                    }
                }
                [] => break,
            };
            if value.len() == count {
                return Ok(value);
            }
            // A constant is stored once, and all its rows point at it.
            let (mut next, step) =
                (results.len() as u32, u32::from(!matches!(value, Vector::Constant(..))));
            results.append(&if step == 0 { value.base().clone().into() } else { value })?;
            let (mut still_open, places, sources) = (0, &mut open[..], &mut sources[..]);
            for (index, &taken) in taken.iter().enumerate() {
                let place = places[index];
                (sources[place as usize], places[still_open]) = (next, place);
                next += step & u32::from(taken);
                still_open += usize::from(taken == 0);
            }
            open.truncate(still_open);
        }
        Ok(results.finish().take(pool, &sources)?.into())
    }
}
