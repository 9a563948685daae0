//! The engine's tests, in one binary so that they link once.

mod cluster;
mod faults;
mod files;
mod formats;
mod model;
mod properties;
mod reference;
mod rewrites;
mod scripts;
mod shortcuts;
mod statements;
mod store;
mod store_model;

use cupful::{Session, Tuning, Value};

fn session(tuning: Tuning, threads: usize) -> Session {
    Session::builder().memory(64 << 20).threads(threads).tuning(tuning).open().unwrap()
}

/// The rows, each as its values with spaces between.
fn lines(session: &Session, sql: &str) -> cupful::Result<Vec<String>> {
    let line = |row: Vec<Value>| row.iter().map(Value::to_string).collect::<Vec<_>>().join(" ");
    Ok(session.sql(sql)?.rows()?.into_iter().map(line).collect())
}
