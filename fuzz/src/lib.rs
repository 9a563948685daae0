//! What the targets share. Any error is fine, except one that admits to a bug.

use std::sync::mpsc;
use std::time::Duration;

use cupful::{ErrorKind, Query, Session, Tuning, Value};

const PATIENCE: Duration = Duration::from_millis(200);

pub fn session(tuning: Tuning) -> Session {
    Session::builder().memory(32 << 20).max_spill(64 << 20).threads(1).tuning(tuning).open().unwrap()
}

/// The rows, or `None` after an error. A query that takes long is cancelled, and must then stop.
pub fn rows(session: &Session, sql: &str) -> Option<Vec<Vec<Value>>> {
    let read = |query: Query| {
        let ((_running, finished), cancel) = (mpsc::channel::<()>(), query.canceller());
        std::thread::spawn(move || finished.recv_timeout(PATIENCE).map_err(|_| cancel.cancel()));
        let batches = query.batches()?.take(200).collect::<cupful::Result<Vec<_>>>()?;
        Ok(batches.iter().flat_map(|batch| (0..batch.rows().min(2000)).map(|row| batch.row(row))).collect())
    };
    let outcome = session.sql(sql).and_then(read).inspect_err(|error| assert_ne!(error.kind(), ErrorKind::Internal, "{error}"));
    assert_eq!(session.used_bytes().0, 0);
    outcome.ok()
}

/// The rows of a file with these contents.
pub fn read_file(contents: &[u8], suffix: &str, tuning: Tuning) -> Option<Vec<Vec<Value>>> {
    let file = tempfile::Builder::new().suffix(suffix).tempfile().unwrap();
    std::fs::write(&file, contents).unwrap();
    rows(&session(tuning), &format!("FROM '{}'", file.path().display()))
}
