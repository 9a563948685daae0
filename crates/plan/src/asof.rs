//! Builds an as-of join from its conditions.

use cupful_asof::{Direction, Matching};
use cupful_column::calendar::MICROS_PER_DAY;
use cupful_column::{DataType, Error, Result, Value};
use cupful_expr::{Expr, coerce};

use crate::{Node, Plan, Relation};

/// One of the terms that are joined by `AND`.
pub enum AsofTerm {
    /// An equality of keys, an inequality of times, or `<>` on the times to rule out exact matches.
    Comparison(Expr),
    Nearest([Expr; 2]),
    Within([Expr; 2], Expr),
}

impl Relation {
    pub fn asof_join(
        self,
        right: Self,
        terms: Vec<AsofTerm>,
        keeps_unmatched: bool,
    ) -> Result<Self> {
        let invalid = || {
            Error::query("an as-of join takes equalities of a left and a right value, and one condition on their times")
                .with_help("write it like ON a.k = b.k AND a.t >= b.t, or with nearest(a.t, b.t); within(a.t, b.t, limit) sets a tolerance")
        };
        let sides = crate::Sides::new(&self.plan, &right.plan);
        // The pair as left then right, in their common type, and whether that swapped them.
        let orient = |pair: &[Expr]| -> Result<_> {
            let common = coerce::common_type_of(pair)?;
            let ([left, right], swapped) = sides.orient(pair).ok_or_else(invalid)?;
            Ok(([left.clone().cast(common)?, right.clone().cast(common)?], swapped))
        };
        let (mut keys, mut times, mut directions, mut allows_exact, mut limits) =
            (Vec::new(), Vec::new(), Vec::new(), true, Vec::new());
        for term in &terms {
            let (name, pair) = match term {
                AsofTerm::Comparison(expr) => expr
                    .as_call()
                    .filter(|(name, _)| ["=", "<>", "<", "<=", ">", ">="].contains(name))
                    .ok_or_else(invalid)?,
                AsofTerm::Nearest(pair) => ("nearest", &pair[..]),
                AsofTerm::Within(pair, _) => ("within", &pair[..]),
            };
            let (pair, swapped) = orient(pair)?;
            if name == "=" { &mut keys } else { &mut times }.push(pair);
            allows_exact &= !["<>", "<", ">"].contains(&name);
            match term {
                AsofTerm::Within(_, limit) => limits.push(limit),
                AsofTerm::Nearest(_) => directions.push(Direction::Nearest),
                _ if ["=", "<>"].contains(&name) => {}
                _ => directions.push(if name.starts_with('>') == swapped {
                    Direction::Forward
                } else {
                    Direction::Backward
                }),
            }
        }
        times.dedup();
        let ([direction], [time], 0 | 1) = (&directions[..], &times[..], limits.len()) else {
            return Err(invalid());
        };
        let data_type = time[0].data_type;
        if !(data_type.is_numeric()
            || data_type.is_timestamp()
            || matches!(data_type, DataType::Date | DataType::Time))
        {
            return Err(Error::query(format!("an as-of join cannot order by {data_type}"))
                .with_help("use a number, date, time or timestamp"));
        }
        let tolerance = limits.first().map(|limit| tolerance(limit, data_type)).transpose()?;
        let matching = Matching { direction: *direction, allows_exact, tolerance, keeps_unmatched };
        keys.push(time.clone());
        Ok(Self {
            plan: Plan::new(Node::Asof { pairs: keys, matching }, [self.plan, right.plan]),
            names: [self.names, right.names].concat(),
        })
    }
}

/// The limit in the units that `time` is stored in, rounded down.
fn tolerance(limit: &Expr, time: DataType) -> Result<Value> {
    let units = match (limit.constant_value()?, time) {
        (limit, _) if time.is_float() => {
            limit.as_f64().filter(|&limit| limit >= 0.0).map(Value::Float)
        }
        (Value::Interval(span), _) if span.months == 0 && span.total_micros() >= 0 => match time {
            DataType::Date => Some(span.total_micros() / i128::from(MICROS_PER_DAY)),
            DataType::Time => Some(span.total_micros()),
            DataType::Timestamp { unit, .. } => {
                Some(span.total_micros() * i128::from(unit.per_second()) / 1_000_000)
            }
            _ => None,
        }
        .map(Value::Integer),
        (limit, _)
            if (time.is_numeric() || time == DataType::Date)
                && limit.as_f64().is_some_and(|limit| limit >= 0.0) =>
        {
            let factor = 10i128.pow(time.scale().into());
            Some(Value::Integer(match limit {
                Value::Decimal { digits, scale } => {
                    digits.saturating_mul(factor) / 10i128.pow(scale.into())
                }
                Value::Integer(whole) => whole.saturating_mul(factor),
                _ => (limit.as_f64().unwrap_or(0.0) * factor as f64) as i128,
            }))
        }
        _ => None,
    };
    units.ok_or_else(|| {
        Error::query(format!("{limit} is not a tolerance for {time}")).with_help(
            "give a number, or for times an interval without months, that is not negative",
        )
    })
}
