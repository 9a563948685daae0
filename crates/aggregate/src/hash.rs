//! Hash aggregation in two phases.
//!
//! First each thread absorbs rows in a table of its own, and when that stops reducing, passes them
//! straight to partitions. Then each partition is finished alone. If its table fills, the groups
//! in it are finished and the rest of the rows are partitioned again, so every pass makes progress
//! whatever the hash does.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use cupful_column::select::rows_where;
use cupful_column::{Batch, Buffer, DataType, MIB, NO_ROW, Result};
use cupful_pipeline::{Morsels, Needs, Pipeline, Sink, Writer};
use cupful_spill::{
    HashRouter, Partition, Shuffle, ShuffleWriter, Workspace, fan_out_for, fan_out_to_fit,
};

use crate::table::{Rows, Table};
use crate::{Aggregate, Phase};

/// A first-phase table larger than this misses the cache so often that partitioning is quicker.
const MAX_LOCAL_BYTES: usize = 12 * MIB;
/// The table with which a thread that is passing rows on checks whether it still should.
const TRIAL_BYTES: usize = MIB;
/// A table that holds fewer rows than this per group is not worth its time.
const LEAST_REDUCTION: usize = 3;
/// A group whose states do not grow seldom takes more.
const PLAIN_GROUP_BYTES: usize = 256;
/// A partition that is split again is cut into tables of about this size, which stay in cache.
const CACHED_BYTES: usize = MIB;
/// Each partition costs a fixed time, so groups that are all known are cut no finer than this.
const SMALL_PART_BYTES: usize = MIB / 2;
/// Fewer states than this are merged on one thread.
const UNSPLIT_BYTES: usize = MIB;

struct Spec {
    space: Arc<Workspace>,
    input: Arc<[DataType]>,
    key_count: usize,
    aggregates: Vec<Aggregate>,
    state_types: Arc<[DataType]>,
    phase: Option<Phase>,
}

impl Spec {
    fn table(&self, grant_bytes: usize) -> Result<Table> {
        Table::new(&self.space, &self.input, self.key_count, &self.aggregates, grant_bytes)
    }
}

/// Rows of both kinds, on their way to partitions that are cut alike.
struct Overflow {
    cut: Arc<Cut>,
    states: Arc<Shuffle>,
    raw: Arc<Shuffle>,
}

/// How rows are partitioned. It is settled when the first is, and until then the fan-out can change.
struct Cut {
    key_count: usize,
    level: u32,
    fan_out: AtomicUsize,
    router: OnceLock<Arc<HashRouter>>,
}

impl Cut {
    fn router(&self) -> Arc<HashRouter> {
        let (keys, level) = (0..self.key_count, self.level);
        let settle = || {
            HashRouter { keys: keys.collect(), level, fan_out: self.fan_out.load(Relaxed) }.into()
        };
        self.router.get_or_init(settle).clone()
    }
}

impl Overflow {
    fn new(spec: &Spec, level: u32, fan_out: usize) -> Self {
        let cut = Arc::new(Cut {
            key_count: spec.key_count,
            level,
            fan_out: fan_out.into(),
            router: OnceLock::new(),
        });
        let shuffle = |types: &Arc<[DataType]>, threshold| {
            let cut = cut.clone();
            Shuffle::new(&spec.space, types.clone(), threshold, move |_, _| Ok(cut.router()))
        };
        let threshold = if level == 0 { spec.space.hold(UNSPLIT_BYTES) } else { 0 };
        Self { states: shuffle(&spec.state_types, threshold), raw: shuffle(&spec.input, 0), cut }
    }

    fn finish(&self, space: &Arc<Workspace>, max_groups: usize) -> Result<Vec<Task>> {
        let (mut states, mut raw) = (self.states.finish()?, self.raw.finish()?);
        if states.len() < raw.len() {
            states = Shuffle::split(space, &states[0], self.cut.router(), MIB)?;
        }
        raw.resize(states.len(), Partition::empty(raw[0].types()));
        let tasks = states.into_iter().zip(raw).map(|(states, raw)| Task {
            states,
            raw,
            level: self.cut.level,
            max_groups,
        });
        let mut tasks: Vec<_> = tasks.filter(|task| task.rows() > 0).collect();
        cupful_spill::order_for_reading(&mut tasks, Task::rows);
        Ok(tasks)
    }
}

struct Task {
    states: Partition,
    raw: Partition,
    level: u32,
    /// Lowered when states have been seen to grow.
    max_groups: usize,
}

impl Task {
    fn rows(&self) -> u64 {
        self.states.rows() + self.raw.rows()
    }
}

/// Groups by the first `key_count` columns.
pub(crate) struct HashAggregate {
    spec: Arc<Spec>,
    overflow: OnceLock<Overflow>,
    expected_rows: u64,
    writers: AtomicUsize,
}

impl HashAggregate {
    pub fn new(
        space: &Arc<Workspace>,
        input: &[DataType],
        key_count: usize,
        aggregates: Vec<Aggregate>,
        expected_rows: u64,
    ) -> Result<Self> {
        Self::in_phase(space, None, input, key_count, aggregates, expected_rows)
    }

    pub fn in_phase(
        space: &Arc<Workspace>,
        phase: Option<Phase>,
        input: &[DataType],
        key_count: usize,
        aggregates: Vec<Aggregate>,
        expected_rows: u64,
    ) -> Result<Self> {
        let state_types = Table::new(space, input, key_count, &aggregates, 0)?.state_types;
        let spec = Spec {
            space: space.clone(),
            input: input.into(),
            key_count,
            aggregates,
            state_types,
            phase,
        };
        Ok(Self {
            spec: Arc::new(spec),
            overflow: OnceLock::new(),
            expected_rows,
            writers: 0.into(),
        })
    }

    /// The keys and results of all groups.
    pub fn finish(self) -> Result<Pipeline> {
        let spec = self.spec;
        let tasks = self
            .overflow
            .get()
            .map_or(Ok(Vec::new()), |overflow| overflow.finish(&spec.space, usize::MAX))?;
        let needs = if spec.key_count == 0 { Needs::default() } else { Needs::ELASTIC };
        let most_rows = tasks.iter().map(Task::rows).sum();
        let mut groups = Pipeline::from_items(tasks, needs, move |grant_bytes| {
            Ok(Finisher {
                table: spec.table(grant_bytes)?,
                spec: spec.clone(),
                grant_bytes,
                pending: Vec::new(),
                next_group: None,
                groups_per_row: 0.0,
                fullest: Fullest::default(),
            })
        });
        groups.expected_rows = most_rows;
        Ok(groups)
    }
}

impl Sink for HashAggregate {
    fn needs(&self) -> Needs {
        if self.spec.key_count == 0 { Needs::default() } else { Needs::ELASTIC }
    }

    fn writer(&self, grant_bytes: usize) -> Result<Box<dyn Writer + '_>> {
        let space = &self.spec.space;
        let fan_out = |rows| fan_out_to_fit(space, grant_bytes * 3 / 4, &self.spec.input, rows);
        let overflow =
            self.overflow.get_or_init(|| Overflow::new(&self.spec, 0, fan_out(self.expected_rows)));
        let (kind, states_eighths) = match self.spec.phase {
            Some(Phase::Merge) => (Rows::States, 4),
            _ => (Rows::Raw, 2),
        };
        self.writers.fetch_add(1, Relaxed);
        Ok(Box::new(Absorber {
            spec: &self.spec,
            cut: &overflow.cut,
            writers: &self.writers,
            expected_rows: self.expected_rows,
            blind_fan_out: fan_out(0),
            kind,
            table: self.spec.table(grant_bytes)?,
            max_bytes: if self.spec.key_count == 0 {
                usize::MAX
            } else {
                space.hold((grant_bytes * 5 / 8).min(MAX_LOCAL_BYTES))
            },
            absorbed_rows: 0,
            rows_to_pass: 0,
            is_clustered: true,
            states: overflow.states.writer(grant_bytes * states_eighths / 8),
            raw: overflow.raw.writer(grant_bytes * 5 / 8),
        }))
    }
}

struct Absorber<'a> {
    spec: &'a Spec,
    cut: &'a Cut,
    writers: &'a AtomicUsize,
    expected_rows: u64,
    /// What suits an input whose size is not known.
    blind_fan_out: usize,
    kind: Rows,
    table: Table,
    max_bytes: usize,
    absorbed_rows: usize,
    rows_to_pass: usize,
    /// No batch has gone back to an earlier group, so a small table reduces as much as a large one.
    is_clustered: bool,
    states: ShuffleWriter,
    raw: ShuffleWriter,
}

impl Writer for Absorber<'_> {
    fn push(&mut self, _: u64, batch: Batch) -> Result<()> {
        if self.rows_to_pass > 0 {
            self.rows_to_pass = self.rows_to_pass.saturating_sub(batch.rows());
            return if self.kind == Rows::Raw { &mut self.raw } else { &mut self.states }
                .push(&batch);
        }
        let known = self.table.len() as u32;
        let groups = self.table.add(self.kind, &batch)?;
        self.absorbed_rows += batch.rows();
        self.is_clustered = self.is_clustered
            && !groups.is_empty()
            && groups.iter().all(|&group| group + 1 >= known);
        // Sketches grow with their rows, so a few groups of them may be no smaller than their input.
        let bulk = self.table.used_bytes().saturating_sub(self.table.len() * PLAIN_GROUP_BYTES);
        let reduces = self.absorbed_rows >= self.table.len() * LEAST_REDUCTION
            && self.absorbed_rows * batch.fixed_row_bytes() >= bulk * LEAST_REDUCTION;
        let max_bytes = match self.is_clustered && reduces {
            true => self.max_bytes.min(CACHED_BYTES),
            false => self.max_bytes,
        };
        if self.table.used_bytes() > max_bytes {
            if (self.absorbed_rows * self.writers.load(Relaxed)) as u64 > self.expected_rows {
                self.cut.fan_out.fetch_max(self.blind_fan_out, Relaxed);
            }
            self.table.flush(|states| self.states.push(states))?;
            if !reduces {
                self.rows_to_pass = self.absorbed_rows * 64;
                self.max_bytes = self.max_bytes.min(TRIAL_BYTES);
                self.table = self.spec.table(6 * TRIAL_BYTES)?;
            }
            self.absorbed_rows = 0;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        // The input has run out, so if nothing has overflowed, this table shows how much there is.
        let (writers, bytes) = (self.writers.load(Relaxed), self.table.used_bytes());
        if writers * bytes > UNSPLIT_BYTES {
            self.cut.fan_out.fetch_min(writers * bytes.div_ceil(SMALL_PART_BYTES).max(4), Relaxed);
        }
        self.raw.finish()?;
        self.table.flush(|states| self.states.push(states))?;
        self.states.finish()
    }
}

struct Finisher {
    spec: Arc<Spec>,
    table: Table,
    grant_bytes: usize,
    pending: Vec<Task>,
    /// The next group to hand out, while the table holds finished ones.
    next_group: Option<usize>,
    /// In the last partition that the table held whole.
    groups_per_row: f64,
    fullest: Fullest,
}

/// The table when it had most groups. With fewer it keeps that room, and so overstates what each takes.
#[derive(Default)]
struct Fullest {
    groups: usize,
    group_bytes: f64,
}

/// Where the rows go that a full table has no group for.
struct Leftovers {
    overflow: Overflow,
    states: ShuffleWriter,
    raw: ShuffleWriter,
    max_groups: usize,
}

impl Finisher {
    /// Partitions are much alike, so one that would fill the table is known beforehand, and is split at once.
    fn split(&mut self, task: Task, fan_out: usize) -> Result<()> {
        let (space, overflow) = (
            &self.spec.space,
            Overflow::new(
                &self.spec,
                task.level + 1,
                fan_out.min(fan_out_for(&self.spec.space, self.grant_bytes / 2)),
            ),
        );
        for (shuffle, partition) in [(&overflow.states, task.states), (&overflow.raw, task.raw)] {
            let mut writer = shuffle.writer(self.grant_bytes / 2);
            partition.for_each_batch(space, |batch| writer.push(&batch))?;
            writer.finish()?;
        }
        self.pending.extend(overflow.finish(space, task.max_groups)?);
        Ok(())
    }

    fn run(&mut self, task: Task) -> Result<()> {
        let (spec, pool) = (self.spec.clone(), self.spec.space.pool.clone());
        let max_bytes = spec.space.hold(self.grant_bytes / 2);
        self.table.clear(self.table.len().min(task.rows() as usize).min(max_bytes / 64))?;
        let (total_rows, mut rows_read, mut leftovers) = (task.rows(), 0, None::<Leftovers>);
        for (kind, partition) in [(Rows::States, task.states), (Rows::Raw, task.raw)] {
            partition.for_each_batch(&spec.space, |batch| {
                let mut start = 0;
                while leftovers.is_none() && start < batch.rows() {
                    let end = batch
                        .rows()
                        .min(start + (task.max_groups - self.table.len()).clamp(1, batch.rows()));
                    self.table.add(kind, &batch.slice(&pool, start..end)?)?;
                    (rows_read, start) = (rows_read + (end - start) as u64, end);
                    if spec.key_count > 0
                        && rows_read < total_rows
                        && (self.table.used_bytes() > max_bytes
                            || self.table.len() >= task.max_groups)
                    {
                        let fan_out =
                            (2 * total_rows / rows_read)
                                .min(fan_out_for(&spec.space, self.grant_bytes / 4) as u64)
                                as usize;
                        let overflow = Overflow::new(&spec, task.level + 1, fan_out);
                        let (states, raw) = (
                            overflow.states.writer(self.grant_bytes / 8),
                            overflow.raw.writer(self.grant_bytes / 4),
                        );
                        leftovers =
                            Some(Leftovers { overflow, states, raw, max_groups: task.max_groups });
                    }
                }
                match &mut leftovers {
                    Some(leftovers) if start < batch.rows() => {
                        self.add_known(kind, &batch.slice(&pool, start..batch.rows())?, leftovers)
                    }
                    _ => Ok(()),
                }
            })?;
        }
        let groups = self.table.len();
        if groups > self.fullest.groups {
            self.fullest =
                Fullest { groups, group_bytes: self.table.used_bytes() as f64 / groups as f64 };
        }
        if let Some(Leftovers { overflow, states, raw, max_groups }) = leftovers {
            states.finish()?;
            raw.finish()?;
            self.pending.extend(overflow.finish(&spec.space, max_groups)?);
        } else {
            self.groups_per_row = groups as f64 / total_rows as f64;
        }
        Ok(())
    }

    /// Adds the rows whose groups the full table has, and passes the others on.
    fn add_known(&mut self, kind: Rows, batch: &Batch, leftovers: &mut Leftovers) -> Result<()> {
        let pool = &self.spec.space.pool;
        let groups = self.table.find(batch)?;
        let unknown = batch.select(pool, &rows_where(pool, &groups, |group| group == NO_ROW)?)?;
        if kind == Rows::Raw { &mut leftovers.raw } else { &mut leftovers.states }
            .push(&unknown)?;
        let rows = rows_where(pool, &groups, |group| group != NO_ROW)?;
        let known = Buffer::collect(pool, rows.iter().map(|&row| groups[row as usize]))?;
        let before = self.table.used_bytes();
        self.table.add_to(kind, &known, &batch.select(pool, &rows)?)?;
        // States such as text can outgrow the grant with no new group. Then fewer are taken on at once.
        if self.table.used_bytes() > before.max(self.spec.space.hold(self.grant_bytes / 4 * 3))
            && self.table.len() > 1
        {
            leftovers.max_groups = (self.table.len() / 4).max(1);
            self.table.flush(|states| leftovers.states.push(states))?;
        }
        Ok(())
    }
}

impl Morsels<Task> for Finisher {
    fn start(&mut self, task: Task) -> Result<()> {
        (self.pending, self.next_group) = (vec![task], None);
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Some(next) = self.next_group.take()
                && let Some(batch) =
                    self.table.batch_from(next, self.spec.phase != Some(Phase::Partial))?
            {
                self.next_group = Some(next + batch.rows());
                return Ok(Some(batch));
            }
            let Some(task) = self.pending.pop() else { return Ok(None) };
            match (task.rows() as f64 * self.groups_per_row * self.fullest.group_bytes) as usize {
                bytes
                    if task.level == 0
                        && self.spec.key_count > 0
                        && bytes > self.spec.space.hold(self.grant_bytes / 2) =>
                {
                    self.split(task, bytes.div_ceil(CACHED_BYTES).max(2))?
                }
                _ => {
                    self.run(task)?;
                    self.next_group = Some(0);
                }
            }
        }
    }
}
