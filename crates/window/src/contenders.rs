//! Drops, before they are partitioned and sorted, rows that cannot be among the first few of their partition.
//!
//! Each thread keeps the best leading words that it has seen of each partition. A row whose word is worse
//! than all of those has enough rows before it. Any row may be let through, so the table need not be whole.

use std::sync::Arc;

use cupful_column::key::{CodeCache, KeyTable};
use cupful_column::select::flagged;
use cupful_column::{Batch, Buffer, DataType, MIB, Result};
use cupful_pipeline::{Context, Operator, Pipeline, Stage};
use cupful_sort::{SortKey, leading_words};
use cupful_spill::Workspace;

/// For each thread. A larger table misses the cache more than the rows that it drops would.
const MAX_TABLE_BYTES: usize = 16 * MIB;
/// A thread gives up if more than this share passes in a trial of so many batches.
const MAX_PASSING_PERCENT: usize = 70;
const TRIAL_BATCHES: usize = 32;

/// At least the rows whose rank in their partition is `wanted` or better, in the order that they came.
pub fn contenders(
    context: &Context,
    input: Pipeline,
    types: &[DataType],
    (partition, order): (&[usize], &[SortKey]),
    wanted: u64,
) -> Pipeline {
    let shared_bytes = (context.working_bytes() / 4).min(context.threads() * MAX_TABLE_BYTES);
    let thread_bytes = shared_bytes / context.threads() * 2 / 3;
    let most_wanted = (thread_bytes / 4 / size_of::<u64>()) as u64;
    match order.iter().find(|key| !partition.contains(&key.column)) {
        Some(&key)
            if (1..=most_wanted).contains(&wanted) && input.shared_bytes() <= shared_bytes =>
        {
            input.then(Contenders {
                space: Arc::clone(context),
                types: partition.iter().map(|&column| types[column]).collect(),
                partition: partition.to_vec(),
                key,
                wanted: wanted as usize,
                shared_bytes,
                max_bytes: context.hold(thread_bytes),
            })
        }
        _ => input,
    }
}

#[derive(Clone)]
struct Contenders {
    space: Arc<Workspace>,
    types: Vec<DataType>,
    partition: Vec<usize>,
    key: SortKey,
    wanted: usize,
    shared_bytes: usize,
    /// Of one thread's table, which takes more while it grows.
    max_bytes: usize,
}

impl Stage for Contenders {
    fn shared_bytes(&self) -> usize {
        self.shared_bytes
    }

    fn operator(&self) -> Result<Box<dyn Operator>> {
        let table = Table {
            keys: self.space.key_table(&self.types, self.max_bytes),
            cache: CodeCache::default(),
            best: Buffer::new(&self.space.pool),
            all_rows: 0,
            trial: Trial::default(),
        };
        Ok(Box::new(Sifter { spec: self.clone(), table: Some(table), output: None }))
    }
}

struct Sifter {
    spec: Contenders,
    table: Option<Table>,
    output: Option<Batch>,
}

struct Table {
    keys: KeyTable,
    cache: CodeCache,
    /// For each partition, a heap of its best words, with the worst of them first.
    best: Buffer<u64>,
    all_rows: usize,
    trial: Trial,
}

#[derive(Default)]
struct Trial {
    batches: usize,
    rows: usize,
    passed: usize,
}

impl Table {
    fn is_full(&self, spec: &Contenders) -> bool {
        self.keys.used_bytes() + size_of_val(&self.best[..]) > spec.max_bytes
    }

    fn select(&mut self, spec: &Contenders, batch: &Batch) -> Result<Buffer<u32>> {
        let (pool, keys, wanted) = (&spec.space.pool, batch.pick(&spec.partition), spec.wanted);
        let groups = match self.is_full(spec) {
            true => self.keys.find(&mut self.cache, &keys, batch.rows())?,
            false => self.keys.insert(&keys, batch.rows())?,
        };
        let listed = self.keys.len().min(spec.max_bytes / (wanted * size_of::<u64>()) + 1) as u32;
        self.best.resize(listed as usize * wanted, u64::MAX)?;
        let words =
            leading_words(pool, spec.key, &batch.column(spec.key.column).flatten(pool)?.cells())?;
        let (best, rows) = (&mut self.best[..], || groups.iter().zip(words.iter()));
        for (&group, &word) in rows().filter(|&(&group, _)| group < listed) {
            let own = &mut best[group as usize * wanted..][..wanted];
            if word < own[0] {
                replace_greatest(own, word);
            }
        }
        let passes = |(&group, &word): (&u32, &u64)| {
            u8::from(group >= listed || word <= best[group as usize * wanted])
        };
        flagged(pool, &Buffer::collect(pool, rows().map(passes))?)
    }

    /// Counts a batch. Returns whether to go on, which is worth it while partitions have yet to fill their lists.
    fn repays(&mut self, rows: usize, passed: usize) -> bool {
        let Trial { batches, rows: tried, passed: kept } = &mut self.trial;
        (*batches, *tried, *kept, self.all_rows) =
            (*batches + 1, *tried + rows, *kept + passed, self.all_rows + rows);
        if *batches < TRIAL_BATCHES {
            return true;
        }
        let trial = std::mem::take(&mut self.trial);
        trial.passed * 100 <= trial.rows * MAX_PASSING_PERCENT
            || self.all_rows < 4 * self.best.len()
    }
}

#[inline(always)]
fn replace_greatest(heap: &mut [u64], word: u64) {
    let mut place = 0;
    while let Some(&first) = heap.get(2 * place + 1) {
        let second = heap.get(2 * place + 2).copied().unwrap_or(0);
        if first.max(second) <= word {
            break;
        }
        (heap[place], place) = (first.max(second), 2 * place + 1 + usize::from(second > first));
    }
    heap[place] = word;
}

impl Operator for Sifter {
    fn push(&mut self, mut batch: Batch) -> Result<()> {
        if let Some(table) = &mut self.table {
            let rows = table.select(&self.spec, &batch)?;
            if !table.repays(batch.rows(), rows.len()) {
                self.table = None;
            }
            batch = batch.select(&self.spec.space.pool, &rows)?;
        }
        self.output = Some(batch);
        Ok(())
    }

    fn pull(&mut self) -> Result<Option<Batch>> {
        Ok(self.output.take())
    }
}
