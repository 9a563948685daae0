//! Where data lives: finding files, reading ranges of them, and writing them so that they appear whole.

mod compress;
mod folder;
pub mod hive;
mod input;
mod listing;
mod output;
#[cfg_attr(not(feature = "s3"), path = "no_s3.rs")]
mod s3;
mod scratch;
mod spool;
mod stream;
mod text;

use std::collections::HashMap;
use std::sync::Arc;

pub use compress::{Codec, Compressor, Joiner};
use cupful_column::Pool;
use cupful_pipeline::Workers;
use cupful_spill::Workspace;
pub use folder::Folder;
pub use input::{FileEntry, Input, InputReader};
pub use output::Output;
use parking_lot::Mutex;
pub use scratch::Scratch;
pub use stream::{is_standard_output, open_stream};
pub use text::{TextFile, TextStream, into_error};

/// One session's access to local files and to S3.
#[derive(Clone)]
pub struct Storage {
    pub pool: Pool,
    pub workers: Arc<Workers>,
    s3: Arc<s3::Connector>,
    /// The session's own, for what outlives a query.
    space: Arc<Workspace>,
    spools: Arc<Mutex<HashMap<String, Kept>>>,
    /// What the paths of files to be opened are relative to, if not this process's folder.
    base: std::path::PathBuf,
}

type Kept = (FileEntry, Arc<spool::Spool>);

impl Storage {
    pub fn new(space: &Arc<Workspace>, workers: Arc<Workers>, base: std::path::PathBuf) -> Self {
        Self {
            workers,
            base,
            pool: space.pool.clone(),
            space: space.clone(),
            spools: Arc::default(),
            s3: Arc::default(),
        }
    }
}

pub fn is_remote(path: &str) -> bool {
    path.starts_with("s3://")
}
