//! Turns a scan's filters into ranges, against which a reader can test its statistics.
//!
//! A range may be of a function that never falls as its column rises, such as `year(t)`: then the function
//! of a block's bounds are bounds too. In a column that is the same throughout a file, any function will do.

use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::Arc;

use cupful_column::{Array, Batch, DataType, Value};
use cupful_expr::{Evaluator, Expr, Kind};
use cupful_pipeline::RangeHint;
use cupful_spill::Workspace;

/// Every block is tested against each range, so more than this become one.
const MAX_RANGES: usize = 64;

/// `filter` reads one column, which is this field of the source.
pub(crate) fn hint(
    space: &Arc<Workspace>,
    filter: &Expr,
    field: usize,
    is_partition: bool,
) -> Option<RangeHint> {
    let anything =
        || Allowed { wants_nulls: true, ..Allowed::one_of(filter, [Value::Boolean(true)]) };
    let Allowed { tested, ranges, wants_nulls } =
        Allowed::by(filter).or_else(|| (is_partition && !filter.is_volatile()).then(anything))?;
    let image = match tested.as_column() {
        Some(_) => None,
        None => {
            let (space, function) =
                (space.clone(), tested.positioned(&Vec::from_iter(tested.columns())).ok()?);
            Some(Arc::new(move |value: &Array| {
                let image = Evaluator::new(&space, &function)
                    .ok()?
                    .evaluate(&Batch::from_arrays([value.clone()], 1));
                image.ok()?.flatten(&space.pool).ok().filter(|image| image.validity().get(0))
            }) as _)
        }
    };
    Some(RangeHint { field, image, ranges, wants_nulls })
}

/// A condition can be true only where `tested` is in one of the ranges, or perhaps where its column is null.
struct Allowed {
    tested: Expr,
    ranges: Vec<[Bound<Value>; 2]>,
    wants_nulls: bool,
}

impl Allowed {
    fn one_of(tested: &Expr, values: impl IntoIterator<Item = Value>) -> Self {
        let ranges = values.into_iter().map(|value| [Included(value.clone()), Included(value)]);
        Self { tested: tested.clone(), ranges: ranges.collect(), wants_nulls: false }
    }

    fn by(condition: &Expr) -> Option<Self> {
        let terms = condition.args.iter().map(Self::by);
        match condition.kind {
            Kind::Or => terms.reduce(|all, next| all?.or(next?))?,
            Kind::And => terms.flatten().reduce(Self::and),
            _ => Self::by_call(condition).filter(|allowed| never_falls(&allowed.tested)),
        }
    }

    fn by_call(condition: &Expr) -> Option<Self> {
        let known = |expr: &Expr| expr.as_literal().filter(|value| !value.is_null()).cloned();
        match condition.as_call()? {
            ("is_null", [column]) if column.as_column().is_some() => {
                Some(Self { wants_nulls: true, ..Self::one_of(column, []) })
            }
            ("in", [tested, items @ ..]) => {
                let mut values = items.iter().map(known).collect::<Option<Vec<_>>>()?;
                if values.len() <= MAX_RANGES {
                    return Some(Self::one_of(tested, values));
                }
                values.sort_by_key(Value::stored);
                let ends = [values.first()?, values.last()?].map(|end| Included(end.clone()));
                values[0].stored().map(|_| Self { ranges: vec![ends], ..Self::one_of(tested, []) })
            }
            (name @ ("like" | "starts_with"), [text, pattern]) => {
                let pattern = pattern.as_literal()?.as_str()?;
                let prefix =
                    if name == "like" { pattern.split(['%', '_']).next()? } else { pattern };
                let length = Some(prefix.chars().count() as i64).filter(|&length| length > 0)?;
                Some(Self::one_of(
                    &Expr::call("left", [text.clone(), Expr::literal(length)]).ok()?,
                    [prefix.into()],
                ))
            }
            (name, [first, second]) => {
                let is_flipped = first.as_literal().is_some();
                let (tested, value) =
                    if is_flipped { (second, known(first)?) } else { (first, known(second)?) };
                let bound = if name.ends_with('=') { Included(value) } else { Excluded(value) };
                let range = match (name, is_flipped) {
                    ("=", _) => [bound.clone(), bound],
                    ("<" | "<=", false) | (">" | ">=", true) => [Unbounded, bound],
                    (">" | ">=", false) | ("<" | "<=", true) => [bound, Unbounded],
                    _ => return None,
                };
                Some(Self { ranges: vec![range], ..Self::one_of(tested, []) })
            }
            _ => None,
        }
    }

    fn or(mut self, other: Self) -> Option<Self> {
        if self.ranges.is_empty() {
            self.tested = other.tested;
        } else if !other.ranges.is_empty() && self.tested != other.tested {
            return None;
        }
        self.ranges.extend(other.ranges);
        self.wants_nulls |= other.wants_nulls;
        (self.ranges.len() <= MAX_RANGES).then_some(self)
    }

    /// Only closes open ends, which is what `BETWEEN` needs.
    fn and(mut self, other: Self) -> Self {
        if let ([own], [more]) = (&mut self.ranges[..], &other.ranges[..])
            && self.tested == other.tested
        {
            own.iter_mut()
                .zip(more)
                .filter(|(end, _)| **end == Unbounded)
                .for_each(|(end, more)| *end = more.clone());
        }
        self
    }
}

/// Whether it is a column, or a function of one that is null where the column is, and never falls as the column rises.
fn never_falls(expr: &Expr) -> bool {
    let is_moment = |data_type: DataType| data_type == DataType::Date || data_type.is_timestamp();
    let number =
        |expr: &Expr| expr.as_literal().and_then(Value::as_f64).filter(|number| number.is_finite());
    let whole = |expr: &Expr| expr.as_literal().and_then(Value::stored);
    // A month after noon on 30 January is later than a month after the midnight that follows.
    let is_fixed_step = |expr: &Expr| {
        number(expr).is_some()
            || matches!(expr.as_literal(), Some(Value::Interval(step)) if step.months == 0)
    };
    let inner = match (&expr.kind, expr.as_call()) {
        (Kind::Column(_), _) => return true,
        (Kind::Cast { .. }, _) => {
            let types = [expr.args[0].data_type, expr.data_type];
            (types.into_iter().all(is_moment) || types.into_iter().all(DataType::is_numeric))
                .then(|| &expr.args[0])
        }
        (_, Some(("year" | "epoch_us", [moment]))) => is_moment(moment.data_type).then_some(moment),
        (_, Some(("date_trunc" | "time_bucket", [unit, moment]))) => {
            unit.as_literal().map(|_| moment)
        }
        (_, Some(("+" | "-", [own, step])))
            if own.data_type.is_numeric() || is_moment(own.data_type) =>
        {
            is_fixed_step(step).then_some(own)
        }
        (_, Some(("*" | "/" | "//", [own, factor]))) if own.data_type.is_numeric() => {
            number(factor).filter(|&factor| factor > 0.0).map(|_| own)
        }
        (_, Some(("left", [text, length]))) => (whole(length) > Some(0)).then_some(text),
        (_, Some(("substring", [text, start, length]))) => {
            (whole(start) == Some(1) && whole(length) > Some(0)).then_some(text)
        }
        _ => None,
    };
    inner.is_some_and(never_falls)
}
