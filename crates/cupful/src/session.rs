//! A session: one budget, one set of threads, and the tables that its queries can name.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use cupful_column::{Error, Field, KIB, MIB, Pool, Result};
use cupful_memory::{Admission, Gauge};
use cupful_pipeline::{Held, Provided, Rejects, Workers};
use cupful_spill::{Monitor, SpillSettings, Tuning, Workspace};
use cupful_store::{Database, Name};
use parking_lot::Mutex;

use crate::Cluster;
use crate::files::Files;
use crate::frame::Lease;
use crate::tables::Tables;

const LEAST_BUDGET_BYTES: usize = 32 * MIB;
/// The least working memory that a query starts with.
const LEAST_SHARE_BYTES: usize = 7 * MIB;
/// Plans, page lists and the allocator's own spare memory.
const SLACK_BYTES: usize = 3 * MIB / 2;
/// A thread's stack, and what the allocator keeps for it.
const THREAD_BYTES: usize = 384 * KIB;
/// No pipeline gives a thread less, so a budget has no use for more threads than this allows.
const LEAST_BYTES_PER_THREAD: usize = 6 * MIB;

#[derive(Clone, Default)]
pub struct SessionBuilder {
    budget_bytes: Option<u64>,
    host_bytes: usize,
    gauge: Option<Gauge>,
    threads: Option<usize>,
    database: Option<PathBuf>,
    spill: SpillSettings,
    tuning: Tuning,
    cluster: Option<Cluster>,
    /// For a task: the working folder of the process that planned it.
    pub(crate) base: PathBuf,
}

impl SessionBuilder {
    /// Runs queries as tasks on other processes, each within this session's budget.
    pub fn cluster(self, cluster: Cluster) -> Self {
        Self { cluster: Some(cluster), ..self }
    }
    /// The budget in bytes, at least 32 MiB. The default is a quarter of what the process may use.
    pub fn memory(self, bytes: u64) -> Self {
        Self { budget_bytes: Some(bytes), ..self }
    }

    /// Applies the budget to the whole process. `host_bytes` is what the host expects to need, and
    /// `rss_bytes` reads the process's RSS, so that the session can give way if it needs more. It
    /// is given `true` when memory is short, and may then trim the allocator first.
    pub fn whole_process(
        self,
        host_bytes: usize,
        rss_bytes: impl Fn(bool) -> Option<usize> + Send + Sync + 'static,
    ) -> Self {
        Self { host_bytes, gauge: Some(Arc::new(rss_bytes)), ..self }
    }

    /// The most threads that a query uses. The default is one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The folder in which tables last. It is made if it is missing. Without one, they end with the session.
    pub fn database(self, folder: impl Into<PathBuf>) -> Self {
        Self { database: Some(folder.into()), ..self }
    }

    /// Where spill files go. The default is `$TMPDIR`, or else `/var/tmp`.
    pub fn temp_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.spill.folder = folder.into();
        self
    }

    /// The most that all queries together may have in spill files at once.
    pub fn max_spill(mut self, bytes: u64) -> Self {
        self.spill.max_bytes = bytes;
        self
    }

    #[doc(hidden)]
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning, ..self }
    }

    pub fn open(self) -> Result<Session> {
        let budget_bytes =
            self.budget_bytes.unwrap_or_else(default_budget).try_into().unwrap_or(usize::MAX);
        let least_bytes = LEAST_BUDGET_BYTES.max(self.host_bytes + 2 * LEAST_SHARE_BYTES);
        if budget_bytes < least_bytes {
            return Err(Error::needs_budget("the engine", least_bytes));
        }
        let threads = self
            .threads
            .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        let threads = threads.clamp(1, (budget_bytes - self.host_bytes) / LEAST_BYTES_PER_THREAD);
        let pool = Pool::new(
            budget_bytes,
            self.host_bytes + SLACK_BYTES + budget_bytes / 100 + threads * THREAD_BYTES,
        )?;
        self.gauge.iter().for_each(|gauge| pool.follow(gauge.clone()));
        // The rest is for batches that are larger than planned, and tables in the middle of growing.
        let admission = Admission::new(pool.limit_bytes() / 5 * 4, LEAST_SHARE_BYTES);
        let Self { spill, tuning, database, cluster, base, .. } = self;
        let space = Workspace::new(pool.clone(), tuning.clone(), spill.clone(), Monitor::default());
        let (temporary, workers) = (Database::temporary(space.clone()), Workers::new(threads));
        let tables = Tables::new(
            temporary,
            database
                .map(|folder| Database::open(&folder, tuning.failing_store_call))
                .transpose()?,
        );
        Ok(Session(
            Arc::new(Shared {
                files: Files::new(&space, workers.clone(), base),
                cluster: cluster.map(Cluster::checked).transpose()?,
                task_threads: self.threads.unwrap_or(1),
                tables,
                registered: Mutex::default(),
                view_leases: Mutex::default(),
                pool,
                admission,
                workers,
                spill,
                tuning,
            }),
            None,
        ))
    }
}

fn default_budget() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    let allowed = system
        .cgroup_limits()
        .map_or(u64::MAX, |limits| limits.total_memory)
        .min(system.total_memory());
    (allowed / 4).max(LEAST_BUDGET_BYTES as u64)
}

pub(crate) struct Shared {
    pub pool: Pool,
    pub admission: Arc<Admission>,
    pub workers: Arc<Workers>,
    pub spill: SpillSettings,
    pub tuning: Tuning,
    pub files: Files,
    pub cluster: Option<Cluster>,
    /// A worker runs several tasks at once, so each has one thread unless more were asked for.
    pub task_threads: usize,
    pub tables: Tables,
    pub registered: Mutex<BTreeMap<Name, Registered>>,
    /// The rows in memory that each view made from a frame reads.
    pub view_leases: Mutex<BTreeMap<String, Vec<Arc<Lease>>>>,
}

/// What a name can stand for outside the databases.
#[derive(Clone)]
pub(crate) enum Registered {
    Path(String),
    Rows(Provided),
}

/// Clones share everything, an open transaction too, and may run queries at the same time.
#[derive(Clone)]
pub struct Session(pub(crate) Arc<Shared>, Option<Monitor>);

impl Session {
    pub fn builder() -> SessionBuilder {
        SessionBuilder::default()
    }

    pub fn budget_bytes(&self) -> u64 {
        self.0.pool.budget_bytes() as u64
    }

    /// The memory that queries hold now, and the most that they have held.
    pub fn used_bytes(&self) -> (u64, u64) {
        (self.0.pool.used_bytes() as u64, self.0.pool.peak_bytes() as u64)
    }

    /// Gives a name to a file, folder or glob. It is not read until a query uses it.
    pub fn register(&self, name: &str, path: &str) {
        self.0.registered.lock().insert(Name::new(None, name), Registered::Path(path.into()));
    }

    /// The names of the tables and views that a query can read.
    pub fn table_names(&self) -> Result<Vec<String>> {
        Ok(self.names(&self.0.tables.snapshot()?))
    }

    pub(crate) fn registered_names(&self) -> Vec<Name> {
        self.0
            .registered
            .lock()
            .keys()
            .filter(|name| !name.to_string().starts_with(Lease::PREFIX))
            .cloned()
            .collect()
    }

    /// Whether there is a file at `path`, or a folder with data in it.
    pub fn has_files(&self, path: &str) -> Result<bool> {
        let path = self.0.tables.snapshot()?.resolve_path(path)?;
        Ok(std::fs::metadata(&path).is_ok_and(|found| found.is_file())
            || self.0.files.storage.list(&path).is_ok())
    }

    /// Copies the files that `pattern` names into a folder. Either may be on disk, on S3 or in a volume.
    pub fn copy_files(&self, pattern: &str, folder: &str, overwrite: bool) -> Result<Vec<String>> {
        let snapshot = self.0.tables.snapshot()?;
        self.0.files.storage.copy(
            &snapshot.resolve_path(pattern)?,
            &snapshot.resolve_path(folder)?,
            overwrite,
            &self.workspace(),
        )
    }

    pub(crate) fn workspace(&self) -> Arc<Workspace> {
        Workspace::new(
            self.0.pool.clone(),
            self.0.tuning.clone(),
            self.0.spill.clone(),
            self.monitor(),
        )
    }

    pub(crate) fn learn(&self, error: &Error) -> bool {
        self.0.files.learn(&self.workspace(), error)
    }

    /// Counts the rows that a finished run skipped, and makes tables of those that it kept.
    pub(crate) fn report(&self, rejects: &Rejects) -> Result<()> {
        let (count, kept) = rejects.finish()?;
        self.monitor().count_skipped(count);
        for (name, rows) in kept {
            let (key, fields) = (
                Name::new(None, &name),
                Rejects::FIELDS.map(|(name, data_type)| Field::new(name, data_type)).into(),
            );
            self.0
                .registered
                .lock()
                .insert(key, Registered::Rows(Provided(Arc::new(Held { name, fields, rows }))));
        }
        Ok(())
    }

    /// The same session, with all that is run through this handle followed by `monitor`, and stopped by it.
    pub fn watched_by(&self, monitor: &Monitor) -> Self {
        Self(self.0.clone(), Some(monitor.clone()))
    }

    pub(crate) fn monitor(&self) -> Monitor {
        self.1.clone().unwrap_or_default()
    }

    /// Whether there has been a `BEGIN` with no `COMMIT` or `ROLLBACK`. Closing the session rolls it back.
    pub fn is_in_transaction(&self) -> bool {
        self.0.tables.is_in_transaction()
    }
}
