//! The reference for windows: each row's frame is found and folded from scratch.

use super::aggregates::{Usage, random_call};
use super::{Cell, Dice, Key, Kind, Row, Table, compare, groups, order_sql};

#[derive(Clone)]
struct Frame {
    units: &'static str,
    /// Backwards if negative. `None` is unbounded.
    ends: [Option<i64>; 2],
    order: Vec<Key>,
}

impl Frame {
    fn sql(&self) -> String {
        let end = |end: Option<i64>, side| match end {
            None => format!("UNBOUNDED {side}"),
            Some(0) => "CURRENT ROW".into(),
            Some(offset) => {
                format!("{} {}", offset.abs(), if offset < 0 { "PRECEDING" } else { "FOLLOWING" })
            }
        };
        format!(
            "{} BETWEEN {} AND {}",
            self.units,
            end(self.ends[0], "PRECEDING"),
            end(self.ends[1], "FOLLOWING")
        )
    }

    fn rows(&self, rows: &[Row], ranks: &[i64], current: usize) -> Vec<Row> {
        let side_of = |other: usize, offset: i64| match (self.units, self.order.first()) {
            ("ROWS", _) => (other as i64).cmp(&(current as i64 + offset)),
            ("RANGE", Some(key)) if offset != 0 => {
                let (mut limit, step) =
                    (rows[current].clone(), if key.descending { -offset } else { offset });
                match &mut limit[key.column] {
                    Cell::Integer(value) => *value += i128::from(step),
                    Cell::Float(value) => *value += step as f64,
                    _ => {}
                }
                compare(&self.order, &rows[other], &limit)
            }
            _ => ranks[other].cmp(&(ranks[current] + offset)),
        };
        let is_inside = |&other: &usize| {
            self.ends[0].is_none_or(|start| side_of(other, start).is_ge())
                && self.ends[1].is_none_or(|end| side_of(other, end).is_le())
        };
        (0..rows.len()).filter(is_inside).map(|other| rows[other].clone()).collect()
    }
}

/// From a sorted partition, its dense ranks and a row's place, to that row's value.
type Apply = Box<dyn Fn(&[Row], &[i64], usize) -> Cell>;

fn ranking(dice: &mut Dice) -> (String, Kind, Apply) {
    let name = dice.pick(&[
        "row_number()",
        "rank()",
        "dense_rank()",
        "ntile(3)",
        "percent_rank()",
        "cume_dist()",
    ]);
    let apply = move |rows: &[Row], ranks: &[i64], row: usize| {
        let (before, through) = (
            ranks.partition_point(|&rank| rank < ranks[row]),
            ranks.partition_point(|&rank| rank <= ranks[row]),
        );
        let mut tiles: Vec<_> = (0..rows.len()).map(|index| index % 3 + 1).collect();
        tiles.sort_unstable();
        match name {
            "row_number()" => Cell::Integer(row as i128 + 1),
            "rank()" => Cell::Integer(before as i128 + 1),
            "dense_rank()" => Cell::Integer(ranks[row].into()),
            "ntile(3)" => Cell::Integer(tiles[row] as i128),
            "percent_rank()" => Cell::Float(before as f64 / (rows.len() - 1).max(1) as f64),
            _ => Cell::Float(through as f64 / rows.len() as f64),
        }
    };
    (
        name.into(),
        if matches!(name, "percent_rank()" | "cume_dist()") { Kind::Float } else { Kind::Integer },
        Box::new(apply),
    )
}

fn navigation(dice: &mut Dice, table: &Table, frame: Frame) -> (String, Kind, Apply) {
    let (column, steps, ignores_nulls) =
        (table.any_column(dice), dice.pick(&[1, 2, 30]), dice.one_in(2));
    let (name, has_default) =
        (dice.pick(&["lag", "lead", "first_value", "last_value", "nth_value"]), dice.one_in(2));
    let extra = match name {
        "lag" | "lead" if has_default => format!(", {steps}, c{column}"),
        "first_value" | "last_value" => String::new(),
        _ => format!(", {steps}"),
    };
    let apply = move |rows: &[Row], ranks: &[i64], row: usize| {
        let (mut candidates, index) = match name {
            "lag" => (rows[..row].to_vec(), steps - 1),
            "lead" => (rows[row + 1..].to_vec(), steps - 1),
            _ => (frame.rows(rows, ranks, row), if name == "nth_value" { steps - 1 } else { 0 }),
        };
        if matches!(name, "lag" | "last_value") {
            candidates.reverse();
        }
        let found = candidates
            .iter()
            .map(|row| &row[column])
            .filter(|value| !(ignores_nulls && value.is_null()))
            .nth(index);
        found
            .or((has_default && matches!(name, "lag" | "lead")).then_some(&rows[row][column]))
            .cloned()
            .unwrap_or(Cell::Null)
    };
    (
        format!("{name}(c{column}{extra}{})", if ignores_nulls { " IGNORE NULLS" } else { "" }),
        table.kinds[column],
        Box::new(apply),
    )
}

/// With `is_last`, results may be rounded, and so must not be compared by a later operator.
pub fn windowed(dice: &mut Dice, table: Table, is_last: bool) -> Table {
    let (partition, order) = (table.some_columns(dice, 2), table.some_order(dice));
    let has_range = matches!(order[..], [key] if table.kinds[key.column] != Kind::Text);
    let (mut items, mut kinds, mut calls) = (vec!["*".to_owned()], table.kinds.clone(), Vec::new());
    for _ in 0..1 + dice.below(3) {
        let units = dice.pick(&["ROWS", "RANGE", "GROUPS"]);
        let offsets = if units == "RANGE" && !has_range {
            &[None, Some(0)][..]
        } else {
            &[None, Some(0), Some(-1), Some(-3), Some(2), Some(-40), Some(40)]
        };
        let frame =
            Frame { units, ends: [dice.pick(offsets), dice.pick(offsets)], order: order.clone() };
        let frame_sql = frame.sql();
        let (sql, kind, apply) = match dice.below(4) {
            0 => ranking(dice),
            1 => navigation(dice, &table, frame),
            _ => {
                let call = std::iter::repeat_with(|| random_call(dice, &table, Usage::Windowed))
                    .find(|call| is_last || call.kind != Kind::Float)
                    .unwrap();
                (
                    call.sql,
                    call.kind,
                    Box::new(move |rows: &[Row], ranks: &[i64], row| {
                        (call.apply)(&frame.rows(rows, ranks, row))
                    }) as Apply,
                )
            }
        };
        items.push(format!("{sql} OVER (w {frame_sql})"));
        kinds.push(kind);
        calls.push(apply);
    }
    let mut rows = Vec::new();
    for mut group in groups(&table.rows, &partition) {
        group.sort_by(|left, right| compare(&order, left, right));
        let runs = group.chunk_by(|left, right| compare(&order, left, right).is_eq());
        let ranks: Vec<_> = runs.zip(1..).flat_map(|(run, rank)| vec![rank; run.len()]).collect();
        rows.extend((0..group.len()).map(|row| {
            group[row]
                .iter()
                .cloned()
                .chain(calls.iter().map(|apply| apply(&group, &ranks, row)))
                .collect::<Row>()
        }));
    }
    let partition: Vec<_> = partition.iter().map(|column| format!("c{column}")).collect();
    let partition = if partition.is_empty() {
        String::new()
    } else {
        format!("PARTITION BY {}", partition.join(", "))
    };
    Table::new(
        format!(
            "SELECT {} FROM {} WINDOW w AS ({partition} {})",
            items.join(", "),
            table.sql,
            order_sql(&order)
        ),
        kinds,
        rows,
        false,
    )
}
