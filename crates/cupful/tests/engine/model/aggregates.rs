//! The reference for aggregates.

use super::{Cell, Dice, Key, Kind, Row, Table, compare, groups, order_sql};

pub struct Call {
    pub sql: String,
    pub kind: Kind,
    pub apply: Box<Apply>,
}

type Apply = dyn Fn(&[Row]) -> Cell;

#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    /// Only results that rounding cannot change, since later operators will compare them.
    Exact,
    Grouped,
    Windowed,
}

fn fold(name: &str, mut values: Vec<Cell>, fraction: f64) -> Cell {
    let count = values.len();
    let numbers = |values: &[Cell]| values.iter().map(Cell::number).collect::<Vec<_>>();
    if matches!(name, "min" | "max" | "mode" | "quantile_cont" | "quantile_disc") {
        values.sort_by(Cell::order);
    }
    match (name, values.first()) {
        ("count", _) => Cell::Integer(count as i128),
        (_, None) => Cell::Null,
        ("min" | "first" | "any_value", Some(first)) => first.clone(),
        ("max" | "last", _) => values[count - 1].clone(),
        ("sum", Some(Cell::Integer(_))) => Cell::Integer(
            values
                .iter()
                .map(|value| if let Cell::Integer(value) = value { *value } else { 0 })
                .sum(),
        ),
        ("sum", _) => Cell::Float(numbers(&values).iter().sum()),
        ("avg", _) => Cell::Float(fold("sum", values, 0.0).number() / count as f64),
        ("stddev_samp", _) if count == 1 => Cell::Null,
        ("stddev_samp", _) => {
            let mean = numbers(&values).iter().sum::<f64>() / count as f64;
            Cell::Float(
                (numbers(&values).iter().map(|value| (value - mean).powi(2)).sum::<f64>()
                    / (count - 1) as f64)
                    .sqrt(),
            )
        }
        ("mode", _) => values
            .chunk_by(|left, right| left.order(right).is_eq())
            .rev()
            .max_by_key(|run| run.len())
            .unwrap()[0]
            .clone(),
        ("quantile_disc", _) => {
            values[((count as f64 * fraction).ceil() as usize).max(1) - 1].clone()
        }
        ("quantile_cont", _) => {
            let place = (count - 1) as f64 * fraction;
            let (low, high) =
                (values[place as usize].number(), values[place.ceil() as usize].number());
            Cell::Float(low + (high - low) * place.fract())
        }
        ("string_agg", _) => Cell::Text(
            values
                .iter()
                .map(|value| if let Cell::Text(text) = value { &text[..] } else { "" })
                .collect::<Vec<_>>()
                .join(","),
        ),
        _ => panic!("no reference for {name}"),
    }
}

pub fn random_call(dice: &mut Dice, table: &Table, usage: Usage) -> Call {
    let column = table.any_column(dice);
    let (kind, mut names) = (table.kinds[column], vec!["count", "min", "max", "quantile_disc"]);
    names.extend((kind != Kind::Text).then_some("sum"));
    names.extend(
        ["avg", "quantile_cont"]
            .into_iter()
            .filter(|_| kind != Kind::Text && usage != Usage::Exact),
    );
    names.extend((kind == Kind::Float && usage != Usage::Exact).then_some("stddev_samp"));
    names.extend(
        ["mode", "first", "last", "any_value"].into_iter().filter(|_| usage != Usage::Windowed),
    );
    names.extend((kind == Kind::Text && usage == Usage::Grouped).then_some("string_agg"));
    let (name, fraction) = (dice.pick(&names), dice.pick(&[0.0, 0.25, 0.5, 1.0]));
    let is_pick = matches!(name, "first" | "last" | "any_value");
    let distinct = dice.one_in(3) && !is_pick && (usage != Usage::Windowed || name == "count");
    let order = match name {
        "string_agg" if distinct => vec![Key::ascending(column)],
        _ if is_pick || name == "string_agg" => table.some_order(dice),
        _ => Vec::new(),
    };
    let filter = dice.one_in(4).then(|| table.any_column(dice));
    let sql = format!(
        "{name}({}c{column}{} {}){}",
        if distinct { "DISTINCT " } else { "" },
        if name.starts_with("quantile") { format!(", {fraction}") } else { String::new() },
        order_sql(&order),
        filter.map_or(String::new(), |filter| format!(" FILTER (WHERE c{filter} IS NOT NULL)")),
    );
    let apply = move |rows: &[Row]| {
        let mut rows: Vec<_> =
            rows.iter().filter(|row| filter.is_none_or(|filter| !row[filter].is_null())).collect();
        rows.sort_by(|left, right| compare(&order, left, right));
        let mut values: Vec<_> = rows
            .iter()
            .map(|row| row[column].clone())
            .filter(|value| matches!(name, "first" | "last") || !value.is_null())
            .collect();
        if distinct {
            values.sort_by(Cell::order);
            values.dedup_by(|left, right| left.order(right).is_eq());
        }
        fold(name, values, fraction)
    };
    let kind = match name {
        "count" => Kind::Integer,
        "avg" | "quantile_cont" => Kind::Float,
        _ => kind,
    };
    Call { sql, kind, apply: Box::new(apply) }
}

pub fn grouped(dice: &mut Dice, table: Table, usage: Usage) -> Table {
    let keys = table.some_columns(dice, 3);
    let calls: Vec<_> = (0..dice.below(5) + usize::from(keys.is_empty()))
        .map(|_| random_call(dice, &table, usage))
        .collect();
    let groups =
        if keys.is_empty() { vec![table.rows.clone()] } else { groups(&table.rows, &keys) };
    let row = |group: &Vec<Row>| {
        keys.iter()
            .map(|&key| group[0][key].clone())
            .chain(calls.iter().map(|call| (call.apply)(group)))
            .collect()
    };
    let items: Vec<_> = keys
        .iter()
        .map(|key| format!("c{key}"))
        .chain(calls.iter().map(|call| call.sql.clone()))
        .collect();
    let kinds = keys
        .iter()
        .map(|&key| table.kinds[key])
        .chain(calls.iter().map(|call| call.kind))
        .collect();
    Table::new(
        format!("SELECT {} FROM {} GROUP BY ALL", items.join(", "), table.sql),
        kinds,
        groups.iter().map(row).collect(),
        false,
    )
}
