//! Calls of aggregate and window functions: from a name and arguments to what the operators compute.

use cupful_aggregate::{Fraction, Function, Statistic};
use cupful_column::{DataType, Error, Result, Value};
use cupful_expr::{Expr, coerce};
use cupful_window::{Bound, Frame, Ranking, Units, WindowFunction};
use serde::{Deserialize, Serialize};

use crate::{Node, Plan, Source};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Order {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

impl Order {
    pub fn ascending(expr: Expr) -> Self {
        Self { expr, descending: false, nulls_first: false }
    }
}

/// The clauses that a call can have beside its arguments.
#[derive(Clone, Default)]
pub struct CallOptions {
    pub distinct: bool,
    pub ignore_nulls: bool,
    pub filter: Option<Expr>,
    pub order: Vec<Order>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AggregateCall {
    pub function: Function,
    pub args: Vec<Expr>,
    pub distinct: bool,
    pub order: Vec<Order>,
}

/// The function that `name` stands for, before its constant arguments are known, and how many arguments it takes.
fn look_up(name: &str) -> Option<(Function, usize, usize)> {
    let median = |discrete| Some(Function::Quantile { fraction: Fraction::new(0.5)?, discrete });
    let pairs = |statistic| Some((Function::Pairs(statistic), 2, 2));
    let function = match name {
        "count" | "count_star" => return Some((Function::Count, 0, 1)),
        "regr_count" => return Some((Function::Count, 2, 2)),
        "count_if" | "countif" | "sum" | "fsum" => Function::Sum,
        "approx_count_distinct" => Function::ApproximateDistinct,
        "product" => Function::Product,
        "avg" | "mean" => Function::Average,
        "min" | "bool_and" | "every" => Function::Min,
        "max" | "bool_or" => Function::Max,
        "var_samp" | "variance" => Function::Variance { sample: true, root: false },
        "var_pop" => Function::Variance { sample: false, root: false },
        "stddev_samp" | "stddev" => Function::Variance { sample: true, root: true },
        "stddev_pop" => Function::Variance { sample: false, root: true },
        "skewness" => Function::Shape { kurtosis: false },
        "kurtosis" => Function::Shape { kurtosis: true },
        "first" | "arbitrary" | "any_value" => Function::First,
        "last" => Function::Last,
        "mode" => Function::Mode,
        "median" => median(false)?,
        "arg_min" | "argmin" | "min_by" | "arg_max" | "argmax" | "max_by" => {
            return Some((Function::First, 2, 2));
        }
        "string_agg" | "group_concat" | "listagg" => {
            return Some((Function::StringAgg { separator: ",".into() }, 1, 2));
        }
        "quantile_cont" | "percentile_cont" | "percentile" | "approx_quantile"
        | "approx_percentile" => return Some((median(false)?, 2, 2)),
        "quantile_disc" | "percentile_disc" | "quantile" => return Some((median(true)?, 2, 2)),
        "covar_samp" => return pairs(Statistic::CovarianceSample),
        "covar_pop" => return pairs(Statistic::CovariancePopulation),
        "corr" => return pairs(Statistic::Correlation),
        "regr_slope" => return pairs(Statistic::Slope),
        "regr_intercept" => return pairs(Statistic::Intercept),
        "regr_r2" => return pairs(Statistic::RSquared),
        "regr_avgx" => return pairs(Statistic::MeanX),
        "regr_avgy" => return pairs(Statistic::MeanY),
        "regr_sxx" => return pairs(Statistic::SumXX),
        "regr_syy" => return pairs(Statistic::SumYY),
        "regr_sxy" => return pairs(Statistic::SumXY),
        _ => return None,
    };
    Some((function, 1, 1))
}

/// The names of the window functions, and the usual ones of aggregates.
pub fn call_names() -> impl Iterator<Item = &'static str> {
    "count count_if sum avg min max product median mode stddev stddev_pop variance var_pop corr covar_pop covar_samp first last any_value arg_min arg_max \
     string_agg bool_and bool_or quantile_cont quantile_disc percentile approx_quantile approx_count_distinct skewness kurtosis geomean weighted_avg \
     mean max_by min_by stddev_samp var_samp every listagg approx_percentile regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy \
     row_number rank dense_rank rank_dense percent_rank cume_dist ntile lag lead first_value last_value nth_value".split(' ')
}

/// `name` is in lower case.
pub fn is_aggregate(name: &str) -> bool {
    look_up(name).is_some()
        || matches!(name, "geomean" | "geometric_mean" | "weighted_avg" | "wavg")
}

pub(crate) fn check_count(name: &str, args: &[Expr], least: usize, most: usize) -> Result<()> {
    let wanted = if least == most { least.to_string() } else { format!("{least} to {most}") };
    match (least..=most).contains(&args.len()) {
        true => Ok(()),
        false => Err(Error::query(format!(
            "{name} takes {wanted} argument{}, not {}",
            if most == 1 { "" } else { "s" },
            args.len()
        ))),
    }
}

impl AggregateCall {
    /// For a function that takes `arg` as it is.
    pub(crate) fn plain(function: Function, arg: Expr) -> Self {
        Self { function, args: vec![arg], distinct: false, order: Vec::new() }
    }
    pub fn bind(name: &str, mut args: Vec<Expr>, options: CallOptions) -> Result<Self> {
        let CallOptions { distinct, ignore_nulls, filter, mut order } = options;
        let (mut function, least, most) = look_up(name)
            .ok_or_else(|| Error::unsupported(format_args!("{name} in this place")))?;
        check_count(
            name,
            &args,
            least,
            if name == "count" && distinct { usize::MAX } else { most },
        )?;
        match (&mut function, name) {
            (Function::Quantile { discrete, .. }, "median") => {
                *discrete = args[0].data_type.is_view() || args[0].data_type == DataType::Boolean
            }
            (Function::Quantile { fraction, discrete }, _) => {
                let given = args
                    .remove(1)
                    .cast(DataType::Float64)?
                    .constant_value()?
                    .as_f64()
                    .and_then(Fraction::new);
                *fraction = given.ok_or_else(|| {
                    Error::query(format!("the fraction of {name} must be from 0 to 1"))
                })?;
                if order.first().is_some_and(|order| order.descending) {
                    if *discrete {
                        return Err(Error::unsupported(
                            "a discrete percentile in descending order",
                        )
                        .with_help("use 1 minus the fraction, ascending"));
                    }
                    *fraction = Fraction::new(1.0 - fraction.get()).unwrap_or(*fraction);
                }
            }
            (Function::StringAgg { separator }, _) if args.len() == 2 => {
                *separator = args
                    .remove(1)
                    .cast(DataType::Text)?
                    .constant_value()?
                    .as_str()
                    .unwrap_or_default()
                    .into();
            }
            (Function::First, _) if args.len() == 2 => {
                order.insert(
                    0,
                    Order {
                        expr: args[1].clone(),
                        descending: name.contains("max"),
                        nulls_first: false,
                    },
                );
                args.push(args[0].clone());
            }
            (Function::First | Function::Last, _) if ignore_nulls || name == "any_value" => {
                args.push(args[0].clone())
            }
            (_, "count_if" | "countif" | "bool_and" | "bool_or" | "every") => {
                args[0] = args[0].clone().condition()?
            }

            _ => {}
        }
        let is_pick = matches!(function, Function::First | Function::Last);
        for arg in &mut args {
            let to = function.argument_type(arg.data_type).ok_or_else(|| {
                Error::query(format!("{name} cannot be applied to {}", arg.data_type))
            })?;
            *arg = arg.clone().cast(to)?;
        }
        if let Some(filter) = filter {
            // All but `first` and `last` skip nulls, and those skip rows where a later argument is one.
            args =
                args.into_iter().map(|arg| arg.only_if(filter.clone())).collect::<Result<_>>()?;
            args.extend(
                (is_pick || args.is_empty())
                    .then(|| Expr::literal(true).only_if(filter.clone()))
                    .transpose()?,
            );
            if distinct && let Some(arg) = args.first() {
                order
                    .iter_mut()
                    .filter(|order| arg.args.get(1) == Some(&order.expr))
                    .for_each(|order| order.expr = arg.clone());
            }
        }
        order.truncate(if function.depends_on_order() { usize::MAX } else { 0 });
        if distinct
            && !order
                .iter()
                .all(|order| args.iter().any(|arg| arg.any(&mut |part| *part == order.expr)))
        {
            return Err(Error::query(format!(
                "with DISTINCT, {name} can only be ordered by its argument"
            )));
        }
        Ok(Self { distinct: distinct && !is_pick, function, args, order })
    }

    pub fn data_type(&self) -> DataType {
        self.function.result_type(self.args.first().map_or(DataType::Null, |arg| arg.data_type))
    }

    /// Whether it is the least or greatest value of a whole Parquet column. Statistics of floats leave NaN out.
    pub fn is_in_statistics(&self, input: &Plan) -> bool {
        matches!(self.function, Function::Min | Function::Max)
            && !self.args[0].data_type.is_float()
            && matches!(input.scanned_column(&self.args[0]),
                Some((Node::Scan { source: Source::Parquet(_), filters, .. }, _)) if filters.is_empty())
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.args.iter_mut().chain(self.order.iter_mut().map(|order| &mut order.expr))
    }
}

/// What windows must have in common to share one sort.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WindowKey {
    pub partition: Vec<Expr>,
    pub order: Vec<Order>,
}

impl WindowKey {
    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.partition.iter_mut().chain(self.order.iter_mut().map(|order| &mut order.expr))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum FrameUnits {
    Rows,
    Range,
    Groups,
}

/// One end of a frame, as it is written.
pub enum FrameBound {
    Unbounded,
    Current,
    Preceding(Expr),
    Following(Expr),
}

impl FrameBound {
    pub fn bind(self, units: FrameUnits, key: &WindowKey) -> Result<Bound<Expr>> {
        let counted = if units == FrameUnits::Rows { Units::Rows } else { Units::Peers };
        let (offset, follows) = match self {
            Self::Unbounded => return Ok(Bound::Unbounded),
            Self::Current => return Ok(Bound::Offset(counted, 0)),
            Self::Preceding(offset) => (offset, false),
            Self::Following(offset) => (offset, true),
        };
        if units != FrameUnits::Range {
            let count = whole_number(offset, 0, "a frame's offset")?;
            return Ok(Bound::Offset(counted, if follows { count } else { -count }));
        }
        let [Order { expr, descending, .. }] = &key.order[..] else {
            return Err(Error::query(
                "a RANGE frame with an offset needs exactly one ORDER BY expression",
            ));
        };
        let is_usable = match offset.constant_value()? {
            Value::Interval(interval) => interval.total_micros() >= 0,
            value => value.as_f64().map_or(value.as_str().is_some(), |number| number >= 0.0),
        };
        if !is_usable {
            return Err(Error::query("a frame's offset must not be negative or null"));
        }
        // Widened first, so that a frame may reach past the ends of the key's type.
        let wide =
            match expr.data_type {
                DataType::Time => Expr::call("+", [Expr::literal(Value::Date(0)), expr.clone()])?,
                data_type if data_type.is_integer() => expr
                    .clone()
                    .cast(if data_type.width() < 8 { DataType::Int64 } else { DataType::Int128 })?,
                _ => expr.clone(),
            };
        let limit =
            Expr::call(if follows == *descending { "-" } else { "+" }, [wide.clone(), offset])?;
        let common = coerce::common_type_of([&wide, &limit])?;
        Ok(Bound::Value { key: wide.cast(common)?, limit: limit.cast(common)? })
    }
}

fn whole_number(expr: Expr, least: i64, what: &str) -> Result<i64> {
    let value =
        expr.is_constant().then(|| expr.cast(DataType::Int64)?.constant_value()).transpose()?;
    let number = value
        .and_then(|value| value.stored())
        .map(|number| number as i64)
        .filter(|&number| number >= least);
    number.ok_or_else(|| {
        Error::query(format!(
            "{what} must be a constant whole number{}",
            if least < 0 { String::new() } else { format!(", {least} or more") }
        ))
    })
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowCall {
    pub function: WindowFunction,
    pub args: Vec<Expr>,
    pub frame: Frame<Expr>,
}

impl WindowCall {
    /// A call that has an order of its own, such as `arg_max`, gives it to a window that has none.
    pub fn bind(
        name: &str,
        mut args: Vec<Expr>,
        options: CallOptions,
        mut frame: Frame<Expr>,
        key: &mut WindowKey,
    ) -> Result<Self> {
        if is_aggregate(name) {
            let AggregateCall { function, args, distinct, mut order } =
                AggregateCall::bind(name, args, options)?;
            let whole = Frame { start: Bound::Unbounded, end: Bound::Unbounded };
            let is_whole = frame == whole || frame == Frame::default();
            if !order.is_empty() && key.order.is_empty() && !key.partition.is_empty() && is_whole {
                (key.order, frame) = (std::mem::take(&mut order), whole);
            }
            let function = match function {
                _ if !order.is_empty() => {
                    return Err(Error::unsupported(format_args!(
                        "{name} with its own order, over anything but whole partitions,"
                    )));
                }
                Function::Count if distinct && args.len() == 1 => WindowFunction::CountDistinct,
                Function::ApproximateDistinct => WindowFunction::CountDistinct,
                _ if distinct && function.counts_repeats() => {
                    return Err(Error::unsupported(format_args!(
                        "{name}(DISTINCT ...) as a window function"
                    )));
                }
                Function::Mode | Function::StringAgg { .. } => {
                    return Err(Error::unsupported(format_args!("{name} as a window function")));
                }
                Function::First | Function::Last => {
                    WindowFunction::Nth { index: 0, from_end: function == Function::Last }
                }
                _ => WindowFunction::Aggregate(function),
            };
            return Ok(Self { function, args, frame });
        }
        if options.distinct || options.filter.is_some() || !options.order.is_empty() {
            return Err(Error::unsupported(format_args!(
                "DISTINCT, FILTER or ORDER BY inside {name}"
            )));
        }
        let ranking =
            |ranking| check_count(name, &args, 0, 0).map(|()| WindowFunction::Ranking(ranking));
        let function = match name {
            "row_number" => ranking(Ranking::RowNumber)?,
            "rank" => ranking(Ranking::Rank)?,
            "dense_rank" | "rank_dense" => ranking(Ranking::DenseRank)?,
            "percent_rank" => ranking(Ranking::PercentRank)?,
            "cume_dist" => ranking(Ranking::CumeDist)?,
            "ntile" => {
                check_count(name, &args, 1, 1)?;
                WindowFunction::Ranking(Ranking::Ntile(whole_number(
                    args.remove(0),
                    1,
                    "the number of tiles",
                )? as u64))
            }
            "lag" | "lead" => {
                check_count(name, &args, 1, 3)?;
                let rows = if args.len() > 1 {
                    whole_number(args.remove(1), -i64::MAX, "the offset")?
                } else {
                    1
                };
                let data_type = if args[0].data_type == DataType::Null {
                    coerce::common_type_of(&args)?
                } else {
                    args[0].data_type
                };
                args = args.into_iter().map(|arg| arg.cast(data_type)).collect::<Result<_>>()?;
                WindowFunction::Shift {
                    rows: if name == "lag" { -rows } else { rows },
                    ignore_nulls: options.ignore_nulls,
                }
            }
            "first_value" | "last_value" | "nth_value" => {
                let count = 1 + usize::from(name == "nth_value");
                check_count(name, &args, count, count)?;
                let index = if count == 2 {
                    whole_number(args.remove(1), 1, "the position")? - 1
                } else {
                    0
                };
                args.extend(options.ignore_nulls.then(|| args[0].clone()));
                WindowFunction::Nth { index: index as u64, from_end: name == "last_value" }
            }
            _ => return Err(Error::query(format!("there is no window function named {name}"))),
        };
        Ok(Self {
            frame: if function.uses_frame() { frame } else { Frame::default() },
            function,
            args,
        })
    }

    pub fn data_type(&self) -> DataType {
        self.function.result_type(self.args.first().map_or(DataType::Null, |arg| arg.data_type))
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let ends = [&mut self.frame.start, &mut self.frame.end].into_iter();
        self.args.iter_mut().chain(
            ends.filter_map(|bound| {
                if let Bound::Value { key, limit } = bound { Some([key, limit]) } else { None }
            })
            .flatten(),
        )
    }
}
