//! A plain, row-at-a-time reference for SQL, which shares no code with the engine.
//!
//! Each step picks a random operator, and gives both its SQL and the rows that it should produce.

pub mod aggregates;
pub mod asof;
pub mod joins;
pub mod windows;

use std::cmp::Ordering;
use std::path::Path;

pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Integer,
    Float,
    Text,
}

#[derive(Clone, Debug)]
pub enum Cell {
    Null,
    Integer(i128),
    Float(f64),
    Text(String),
}

impl Cell {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn number(&self) -> f64 {
        match *self {
            Self::Integer(value) => value as f64,
            Self::Float(value) => value,
            _ => panic!("{self:?} is not a number"),
        }
    }

    /// Ascending, with NaN after the numbers and null last.
    pub fn order(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Integer(left), Self::Integer(right)) => left.cmp(right),
            (Self::Float(left), Self::Float(right)) => {
                left.partial_cmp(right).unwrap_or(left.is_nan().cmp(&right.is_nan()))
            }
            (Self::Text(left), Self::Text(right)) => left.cmp(right),
            _ => self.is_null().cmp(&other.is_null()),
        }
    }

    pub fn is_close_to(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(left), Self::Float(right))
                if (left - right).abs() <= 1e-9 * (1.0 + right.abs()) =>
            {
                true
            }
            _ => {
                std::mem::discriminant(self) == std::mem::discriminant(other)
                    && self.order(other).is_eq()
            }
        }
    }
}

pub type Row = Vec<Cell>;

#[derive(Clone, Copy)]
pub struct Key {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

impl Key {
    pub fn ascending(column: usize) -> Self {
        Self { column, descending: false, nulls_first: false }
    }
}

pub fn compare(keys: &[Key], left: &Row, right: &Row) -> Ordering {
    let by = |key: &Key| {
        let (left, right) = (&left[key.column], &right[key.column]);
        let reversed =
            if left.is_null() || right.is_null() { key.nulls_first } else { key.descending };
        if reversed { right.order(left) } else { left.order(right) }
    };
    keys.iter().map(by).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

pub fn order_sql(keys: &[Key]) -> String {
    let one = |key: &Key| {
        format!(
            "c{} {} NULLS {}",
            key.column,
            if key.descending { "DESC" } else { "ASC" },
            if key.nulls_first { "FIRST" } else { "LAST" }
        )
    };
    if keys.is_empty() {
        String::new()
    } else {
        format!("ORDER BY {}", keys.iter().map(one).collect::<Vec<_>>().join(", "))
    }
}

/// The rows of each distinct value of these columns, each group in input order.
pub fn groups(rows: &[Row], columns: &[usize]) -> Vec<Vec<Row>> {
    let (keys, mut rows): (Vec<_>, _) =
        (columns.iter().copied().map(Key::ascending).collect(), rows.to_vec());
    rows.sort_by(|left, right| compare(&keys, left, right));
    rows.chunk_by(|left, right| compare(&keys, left, right).is_eq()).map(<[Row]>::to_vec).collect()
}

/// A query whose columns are called `c0`, `c1`..., and its expected result.
#[derive(Clone)]
pub struct Table {
    pub sql: String,
    pub kinds: Vec<Kind>,
    pub rows: Vec<Row>,
    pub is_ordered: bool,
}

impl Table {
    pub fn new(select: String, kinds: Vec<Kind>, rows: Vec<Row>, is_ordered: bool) -> Self {
        let names: Vec<_> = (0..kinds.len()).map(|column| format!("c{column}")).collect();
        Self {
            sql: format!("(SELECT * FROM ({select}) t({}))", names.join(", ")),
            kinds,
            rows,
            is_ordered,
        }
    }

    /// Writes a random table to a new file in `folder`.
    pub fn random(dice: &mut Dice, folder: &Path, max_rows: usize) -> Self {
        let mut kinds = vec![Kind::Integer, Kind::Text, Kind::Float];
        kinds.extend(
            (0..dice.below(3))
                .map(|_| dice.pick(&[Kind::Integer, Kind::Text, Kind::Float]))
                .collect::<Vec<_>>(),
        );
        let mut rows =
            vec![Row::new(); if dice.one_in(12) { dice.below(3) } else { dice.below(max_rows) }];
        for &kind in &kinds {
            let (spread, null_odds, is_skewed, is_long, is_wide) = (
                dice.pick(&[1, 3, 20, 1000]),
                dice.pick(&[1, 3, 10, 10, 9999, 9999, 9999]),
                dice.one_in(3),
                dice.one_in(2),
                dice.one_in(4),
            );
            for row in &mut rows {
                let number = if is_skewed && !dice.one_in(4) {
                    0
                } else {
                    dice.below(spread) as i64 - spread as i64 / 3
                };
                row.push(match kind {
                    _ if dice.one_in(null_odds) => Cell::Null,
                    Kind::Integer => Cell::Integer(
                        if is_wide && number % 2 == 1 { number << 52 } else { number }.into(),
                    ),
                    Kind::Float if is_wide && dice.one_in(8) => {
                        Cell::Float(dice.pick(&[f64::NAN, -0.0]))
                    }
                    Kind::Float => Cell::Float(number as f64 / 2.0),
                    Kind::Text if number == 1 => Cell::Text(String::new()),
                    Kind::Text => Cell::Text(format!(
                        "{}{number}",
                        if is_long {
                            "a long, \"é\"\n".repeat(number.unsigned_abs() as usize % 3)
                        } else {
                            String::new()
                        }
                    )),
                });
            }
        }
        let written = |cell: &Cell| match cell {
            Cell::Null => String::new(),
            Cell::Integer(value) => value.to_string(),
            Cell::Float(value) => format!("{value:?}"),
            Cell::Text(text) => format!("\"{}\"", text.replace('"', "\"\"")),
        };
        let header = (0..kinds.len()).map(|column| format!("c{column}")).collect::<Vec<_>>();
        let lines =
            [header].into_iter().chain(rows.iter().map(|row| row.iter().map(written).collect()));
        let path = folder.join(format!("{}.csv", dice.0));
        std::fs::write(&path, lines.map(|line| line.join(",") + "\n").collect::<String>()).unwrap();
        let types: Vec<_> = kinds
            .iter()
            .enumerate()
            .map(|(column, &kind)| {
                format!("'c{column}': '{}'", ["BIGINT", "DOUBLE", "VARCHAR"][kind as usize])
            })
            .collect();
        Self::new(
            format!(
                "FROM read_csv('{}', header = true, delim = ',', types = {{{}}})",
                path.display(),
                types.join(", ")
            ),
            kinds,
            rows,
            true,
        )
    }

    pub fn any_column(&self, dice: &mut Dice) -> usize {
        dice.below(self.kinds.len())
    }

    pub fn column_of(&self, dice: &mut Dice, wanted: impl Fn(Kind) -> bool) -> Option<usize> {
        let columns: Vec<_> =
            (0..self.kinds.len()).filter(|&column| wanted(self.kinds[column])).collect();
        (!columns.is_empty()).then(|| dice.pick(&columns))
    }

    pub fn some_columns(&self, dice: &mut Dice, most: usize) -> Vec<usize> {
        (0..dice.below(most + 1)).map(|_| self.any_column(dice)).collect()
    }

    /// A random order. Where the input has none to settle ties, all its columns do.
    pub fn some_order(&self, dice: &mut Dice) -> Vec<Key> {
        let columns = self
            .some_columns(dice, 2)
            .into_iter()
            .chain((0..self.kinds.len()).filter(|_| !self.is_ordered));
        columns
            .collect::<Vec<_>>()
            .into_iter()
            .map(|column| Key { column, descending: dice.one_in(2), nulls_first: dice.one_in(2) })
            .collect()
    }

    pub fn sorted(mut self, dice: &mut Dice) -> Self {
        let keys = self.some_order(dice);
        self.rows.sort_by(|left, right| compare(&keys, left, right));
        let (limit, offset) = if dice.one_in(2) {
            (dice.pick(&[0, 1, 5, 100]), dice.pick(&[0, 0, 3]))
        } else {
            (usize::MAX, 0)
        };
        let limit_sql = if limit == usize::MAX {
            String::new()
        } else {
            format!("LIMIT {limit} OFFSET {offset}")
        };
        Self::new(
            format!("FROM {} {} {limit_sql}", self.sql, order_sql(&keys)),
            self.kinds,
            self.rows.into_iter().skip(offset).take(limit).collect(),
            true,
        )
    }

    pub fn filtered(mut self, dice: &mut Dice) -> Self {
        let (column, keeps_nulls) = (self.any_column(dice), dice.one_in(2));
        let pivot = [Cell::Integer(2), Cell::Float(2.0), Cell::Text("2".into())]
            [self.kinds[column] as usize]
            .clone();
        self.rows.retain(|row| {
            row[column].order(&pivot).is_lt() || (keeps_nulls && row[column].is_null())
        });
        Self::new(
            format!(
                "FROM {} WHERE c{column} < '2' OR ({keeps_nulls} AND c{column} IS NULL)",
                self.sql
            ),
            self.kinds,
            self.rows,
            self.is_ordered,
        )
    }

    /// The table followed by some of its own rows, computed once.
    pub fn repeated(self, dice: &mut Dice) -> Self {
        let again = Self { sql: "twice".into(), ..self.clone() }.filtered(dice);
        Self::new(
            format!("WITH twice AS {} FROM twice UNION ALL FROM {}", self.sql, again.sql),
            self.kinds,
            [self.rows, again.rows].concat(),
            self.is_ordered,
        )
    }
}
