//! Holds both ways of numbering keys to a map of their values.

use std::collections::HashMap;

use super::{CodeCache, KeyIndex, KeyTable};
use crate::hash::mix;
use crate::{Batch, DataType, NO_ROW, Pool, Result, Team, Threads, Value};

const ROWS: usize = 20_000;

struct Scoped;

impl Threads for Scoped {
    fn run_on(&self, count: usize, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
        std::thread::scope(|scope| {
            let threads = Vec::from_iter((0..count).map(|_| scope.spawn(work)));
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })
    }
}

type Column = (DataType, fn(u64) -> Value);

fn integer(value: u64) -> Value {
    Value::Integer((value as i64).into())
}

/// Each is a column's type, and its value in a row.
const SERIAL: Column = (DataType::Int64, integer);
const FEW: Column = (DataType::Int64, |row| integer(mix(row) % 300));
const SPARSE: Column = (DataType::Int64, |row| integer(mix(mix(row) % 9000)));
const LATE: Column = (DataType::Int64, |row| match row {
    5000..9000 => integer(0),
    9000..12_000 => integer(1000 + row % 3),
    _ => Value::Null,
});
const NAMES: Column = (DataType::Text, |row| match mix(row) % 40 {
    0 => Value::Null,
    number => Value::Text(format!("a name that is long, {number}")),
});
/// Fills a dictionary only after many keys have used it.
const DRIFTING: Column = (DataType::Text, |row| match row {
    ..12_000 => Value::Text(format!("a name that is long, {}", row % 7)),
    _ => Value::Text("x".repeat(row as usize % 200) + &(row / 3).to_string()),
});

const SHAPES: [&[Column]; 9] = [
    &[SERIAL],
    &[FEW],
    &[SPARSE],
    &[LATE],
    &[DRIFTING],
    &[FEW, NAMES],
    &[SPARSE, NAMES],
    &[SERIAL, SPARSE],
    &[SPARSE, DRIFTING, LATE],
];

fn batch(shape: &[Column], rows: std::ops::Range<usize>) -> Batch {
    let types = Vec::from_iter(shape.iter().map(|column| column.0));
    let row = |row| shape.iter().map(|column| column.1(row as u64)).collect();
    Batch::from_rows(&Pool::heap(), &types, &Vec::from_iter(rows.map(row))).unwrap()
}

/// Checks that equal keys, and only they, have equal numbers, and that there are `count` of those.
fn numbers_by_key(keys: &Batch, ids: &[u32], count: usize) -> HashMap<String, u32> {
    let mut numbers = HashMap::new();
    for (row, &id) in ids.iter().enumerate() {
        assert_eq!(*numbers.entry(format!("{:?}", keys.row(row))).or_insert(id), id);
    }
    let mut given = Vec::from_iter(numbers.values().copied());
    given.sort();
    assert!(given.into_iter().eq(0..count as u32));
    numbers
}

fn check_found(numbers: &HashMap<String, u32>, probes: &Batch, found: &[u32]) {
    let expected = |row| numbers.get(&format!("{:?}", probes.row(row))).copied().unwrap_or(NO_ROW);
    assert!(found.iter().copied().eq((0..probes.rows()).map(expected)));
}

#[test]
fn a_team_numbers_keys_densely() {
    for shape in SHAPES {
        let (keys, probes) = (batch(shape, 0..ROWS), batch(shape, ROWS - 2000..ROWS + 2000));
        for (size, hash_mask) in [(1, u64::MAX), (4, u64::MAX), (3, 0xffff << 8)] {
            let (team, all) = (Team::new(&Scoped, size, 100), (keys.columns().to_vec(), ROWS));
            let (index, ids) = KeyIndex::new(&Pool::heap(), team, all, hash_mask).unwrap();
            let found = index.find(&mut CodeCache::default(), probes.columns(), probes.rows());
            check_found(&numbers_by_key(&keys, &ids, index.len()), &probes, &found.unwrap());
        }
    }
}

#[test]
fn a_table_keeps_its_keys_whenever_a_dictionary_fills() {
    for shape in SHAPES {
        let (keys, probes) = (batch(shape, 0..ROWS), batch(shape, ROWS - 2000..ROWS + 2000));
        let types = Vec::from_iter(shape.iter().map(|column| column.0));
        let mut table = KeyTable::new(&Pool::heap(), &types, 64 << 10, u64::MAX);
        for _ in 0..2 {
            table.reset(0).unwrap();
            let ids = table.insert(keys.columns(), ROWS).unwrap();
            let found = table.find(&mut CodeCache::default(), probes.columns(), probes.rows());
            check_found(&numbers_by_key(&keys, &ids, table.len()), &probes, &found.unwrap());
            let count = table.len();
            let flat = Batch::from_arrays(table.keys(0..count).unwrap(), count);
            let coded = Batch::new(table.key_vectors(0..count).unwrap(), count);
            for (row, &id) in ids.iter().enumerate() {
                assert_eq!(flat.row(id as usize), keys.row(row));
                assert_eq!(coded.row(id as usize), keys.row(row));
            }
        }
    }
}
