//! Where data lives: finding files, reading ranges of them, and writing them so that they appear whole.

mod folder;
pub mod hive;
mod input;
mod listing;
mod output;
#[cfg_attr(not(feature = "s3"), path = "no_s3.rs")]
mod s3;

use std::sync::Arc;

use cupful_column::Pool;
pub use folder::Folder;
pub use input::{FileEntry, Input};
pub use output::Output;

/// One session's access to local files and to S3.
#[derive(Clone)]
pub struct Storage {
    pub pool: Pool,
    s3: Arc<s3::Connector>,
}

impl Storage {
    pub fn new(pool: &Pool) -> Self {
        Self { pool: pool.clone(), s3: Arc::default() }
    }
}

pub fn is_remote(path: &str) -> bool {
    path.starts_with("s3://")
}
