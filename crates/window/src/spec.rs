//! What a window computes, and over which rows.

use cupful_aggregate::Function;
use cupful_column::DataType;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WindowFunction {
    Ranking(Ranking),
    /// The first argument so many rows on, or where there is no such row, the second if given.
    Shift {
        rows: i64,
        ignore_nulls: bool,
    },
    /// The first argument in the frame's nth row, from zero. Rows where another argument is null do not count.
    Nth {
        index: u64,
        from_end: bool,
    },
    Aggregate(Function),
    CountDistinct,
}

impl WindowFunction {
    pub fn result_type(&self, argument: DataType) -> DataType {
        match self {
            Self::Ranking(Ranking::PercentRank | Ranking::CumeDist) => DataType::Float64,
            Self::Ranking(_) | Self::CountDistinct => DataType::Int64,
            Self::Shift { .. } | Self::Nth { .. } => argument,
            Self::Aggregate(function) => function.result_type(argument),
        }
    }

    /// The aggregate that it is, and whether that is `DISTINCT`, if its frame is its whole partition.
    pub fn as_total<C>(&self, frame: &Frame<C>, has_order: bool) -> Option<(Function, bool)> {
        match self {
            _ if !frame.start.is_open(has_order) || !frame.end.is_open(has_order) => None,
            Self::Aggregate(function) => Some((function.clone(), false)),
            Self::CountDistinct => Some((Function::Count, true)),
            _ => None,
        }
    }

    pub fn uses_frame(&self) -> bool {
        !matches!(self, Self::Ranking(_) | Self::Shift { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Units {
    Rows,
    /// Runs of rows that tie in the order. `RANGE ... CURRENT ROW` is zero of these.
    Peers,
}

/// One end of a frame. `C` names a column.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Bound<C = usize> {
    Unbounded,
    /// So many units from the current row, backwards if negative.
    Offset(Units, i64),
    /// As far as the rows whose `key`, the ordering column, is not beyond this row's `limit`.
    Value {
        key: C,
        limit: C,
    },
}

impl<C> Bound<C> {
    /// Whether it reaches the partition's end. With no order, the whole partition ties with each row.
    pub(crate) fn is_open(&self, has_order: bool) -> bool {
        matches!((self, has_order), (Self::Unbounded, _) | (Self::Offset(Units::Peers, 0), false))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame<C = usize> {
    pub start: Bound<C>,
    pub end: Bound<C>,
}

impl<C> Default for Frame<C> {
    /// From the start of the partition to the last row that ties with the current one.
    fn default() -> Self {
        Self { start: Bound::Unbounded, end: Bound::Offset(Units::Peers, 0) }
    }
}

#[derive(Clone, Debug)]
pub struct Window {
    pub function: WindowFunction,
    pub args: Vec<usize>,
    pub frame: Frame,
}

impl Window {
    pub(crate) fn needs_peers(&self) -> bool {
        let counts_peers = |bound: &Bound| matches!(bound, Bound::Offset(Units::Peers, _));
        match self.function {
            WindowFunction::Ranking(ranking) => {
                !matches!(ranking, Ranking::RowNumber | Ranking::Ntile(_))
            }
            _ => {
                self.function.uses_frame()
                    && (counts_peers(&self.frame.start) || counts_peers(&self.frame.end))
            }
        }
    }

    /// Whether it aggregates a frame whose start moves, which a thread builds anew wherever it starts work.
    pub(crate) fn slides(&self) -> bool {
        let is_aggregate =
            matches!(self.function, WindowFunction::Aggregate(_) | WindowFunction::CountDistinct);
        is_aggregate && !matches!(self.frame.start, Bound::Unbounded)
    }

    pub(crate) fn argument_type(&self, types: &[DataType]) -> DataType {
        self.args.first().map_or(DataType::Null, |&arg| types[arg])
    }

    /// Whether the order of rows that tie can change the result.
    pub(crate) fn sees_ties(&self) -> bool {
        let counts_rows = |bound: &Bound| matches!(bound, Bound::Offset(Units::Rows, _));
        match self.function {
            WindowFunction::Ranking(_) => !self.needs_peers(),
            WindowFunction::Shift { .. } | WindowFunction::Nth { .. } => true,
            _ => counts_rows(&self.frame.start) || counts_rows(&self.frame.end),
        }
    }
}
