//! Cuts ordered rows into groups of exact sizes, and encodes the groups in parallel.
//!
//! Threads store their rows as fragments, which can spill. Fragments are lined up in order and cut
//! into groups, unless a morsel is large enough to be a group, and is encoded as it comes. Whichever thread is free encodes a group, and groups reach the files in order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cupful_column::select::{Changes, flagged};
use cupful_column::{Batch, DataType, Field, MIB, Result};

use cupful_parquet::RowGroupEncoder;
use cupful_pipeline::{InOrder, Needs, Sink, Writer};
use cupful_spill::{Chain, Partition, Scatter, Workspace};
use parking_lot::Mutex;

use super::files::{Contents, Encoded, Files};
use super::{Encoding, Split};

const GROUP_ROWS: u64 = 122_880;
/// Only very wide or long rows reach this.
const GROUP_BYTES: u64 = 1 << 30;
/// The least that an encoder needs for each column.
const COLUMN_BYTES: usize = 8 << 10;

/// A morsel that gives this much is a row group of its own, if sizes are left open.
const OWN_GROUP_BYTES: usize = 3 * MIB;

/// Their list is outside the pool, so a thread with so many waits for its morsel's turn.
const MAX_WAITING_FRAGMENTS: usize = 128;

enum Fragment {
    /// Rows of one partition folder.
    Stored(Arc<str>, Partition),
    Encoded(Encoded),
}

#[derive(Default)]
struct Group {
    folder: Arc<str>,
    parts: Vec<(Partition, Range<u64>)>,
    rows: u64,
    flat_bytes: u64,
    ends_file: bool,
    encoded: Option<Encoded>,
}

struct Cuts {
    /// Every file has so many rows, and the first `longer_files` one more.
    file_rows: u64,
    longer_files: u64,
    group_rows: u64,
    group_bytes: u64,
    rows_in_file: u64,
    open: Group,
    ready: VecDeque<(u64, Group)>,
    next_number: u64,
}

impl Cuts {
    fn new(split: &Split, total_rows: u64) -> Self {
        let (file_rows, longer_files) =
            split.chunks.map_or((split.rows_per_file.unwrap_or(u64::MAX), 0), |chunks| {
                (total_rows / chunks, total_rows % chunks)
            });
        // A file can end only between groups, so they are kept to a fraction of its size.
        let (group_rows, group_bytes) = (
            split.row_group_rows.unwrap_or(GROUP_ROWS),
            split.file_bytes.map_or(GROUP_BYTES, |bytes| (bytes / 2).min(GROUP_BYTES)),
        );
        Self {
            file_rows,
            longer_files,
            group_rows,
            group_bytes,
            rows_in_file: 0,
            open: Group::default(),
            ready: VecDeque::new(),
            next_number: 0,
        }
    }

    fn end_group(&mut self, ends_file: bool) {
        if self.open.rows > 0 {
            let next = Group { folder: self.open.folder.clone(), ..Group::default() };
            self.ready.push_back((
                self.next_number,
                Group { ends_file, ..std::mem::replace(&mut self.open, next) },
            ));
            self.next_number += 1;
        }
    }

    fn add(&mut self, fragment: Fragment) {
        match fragment {
            Fragment::Stored(folder, rows) => self.add_stored(folder, rows),
            Fragment::Encoded(encoded) => {
                self.end_group(false);
                (self.open.rows, self.open.encoded) = (encoded.rows, Some(encoded));
                self.end_group(false);
            }
        }
    }

    fn add_stored(&mut self, folder: Arc<str>, fragment: Partition) {
        if folder != self.open.folder {
            self.end_group(true);
            (self.open.folder, self.rows_in_file) = (folder, 0);
        }
        let (row_bytes, mut start) =
            (fragment.flat_bytes(0).div_ceil(fragment.rows().max(1)).max(1), 0);
        while start < fragment.rows() {
            let file_room = self.file_rows + u64::from(self.longer_files > 0) - self.rows_in_file;
            let group_room = (self.group_rows - self.open.rows)
                .min((self.group_bytes.saturating_sub(self.open.flat_bytes) / row_bytes).max(1));
            let count = (fragment.rows() - start).min(file_room).min(group_room);
            self.open.parts.push((fragment.clone(), start..start + count));
            self.open.rows += count;
            self.open.flat_bytes += count * row_bytes;
            (start, self.rows_in_file) = (start + count, self.rows_in_file + count);
            if count == file_room {
                (self.rows_in_file, self.longer_files) = (0, self.longer_files.saturating_sub(1));
            }
            if count == file_room || count == group_room {
                self.end_group(count == file_room);
            }
        }
    }
}

pub(super) struct GroupSink<'a> {
    space: Arc<Workspace>,
    fields: Vec<Field>,
    types: Arc<[DataType]>,
    /// The last columns of the input, which name the folders.
    partition: Vec<Field>,
    encoding: Encoding,
    fragments: InOrder<Vec<Fragment>>,
    cuts: Mutex<Cuts>,
    groups: InOrder<Encoded>,
    files: Mutex<Files<'a>>,
    /// How many more morsels may be groups of their own. They can be short, and each adds to the footer.
    own_groups: AtomicUsize,
}

impl<'a> GroupSink<'a> {
    pub fn new(
        space: &Arc<Workspace>,
        fields: &[Field],
        partition: &[Field],
        encoding: Encoding,
        (split, total_rows): (&Split, u64),
        files: Files<'a>,
    ) -> Self {
        let is_open = !split.makes_folder() && split.row_group_rows.is_none();
        let own_groups =
            if is_open { cupful_parquet::max_row_groups(&space.pool, fields.len()) / 4 } else { 0 };
        let (types, fragments, groups) = (
            fields.iter().map(|field| field.data_type).collect(),
            InOrder::default(),
            InOrder::default(),
        );
        Self {
            space: space.clone(),
            fields: fields.to_vec(),
            types,
            partition: partition.to_vec(),
            encoding,
            fragments,
            cuts: Mutex::new(Cuts::new(split, total_rows)),
            own_groups: own_groups.into(),
            groups,
            files: Mutex::new(files),
        }
    }

    pub fn finish(self) -> Result<Files<'a>> {
        self.cuts.lock().end_group(true);
        self.encode_ready(self.needs().least_bytes)?;
        Ok(self.files.into_inner())
    }

    fn line_up(&self, fragments: Vec<Fragment>) -> Result<()> {
        let mut cuts = self.cuts.lock();
        fragments.into_iter().for_each(|fragment| cuts.add(fragment));
        Ok(())
    }

    fn encode_ready(&self, grant_bytes: usize) -> Result<()> {
        loop {
            let Some((number, group)) = self.cuts.lock().ready.pop_front() else { return Ok(()) };
            self.groups.submit(number, self.encode(group, grant_bytes)?, |encoded| {
                self.files.lock().append(encoded)
            })?;
        }
    }

    fn encode(
        &self,
        Group { folder, parts, rows, ends_file, encoded, .. }: Group,
        grant_bytes: usize,
    ) -> Result<Encoded> {
        if let Some(encoded) = encoded {
            return Ok(encoded);
        }
        let space = &self.space;
        let for_each_batch = |visit: &mut dyn FnMut(&Batch) -> Result<()>| {
            for (fragment, wanted) in parts {
                let (mut reader, mut position) = (fragment.reader(space), 0);
                while position < wanted.end
                    && let Some(batch) = reader.next_batch()?
                {
                    let within =
                        |row: u64| (row.saturating_sub(position) as usize).min(batch.rows());
                    Some(within(wanted.start)..within(wanted.end))
                        .filter(|rows| !rows.is_empty())
                        .map_or(Ok(()), |rows| visit(&batch.slice(&space.pool, rows)?))?;
                    position += batch.rows() as u64;
                }
            }
            Ok::<_, cupful_column::Error>(())
        };
        let contents = match self.encoding {
            Encoding::Parquet(compression) => {
                let mut encoder =
                    RowGroupEncoder::new(space, &self.fields, compression, grant_bytes)?;
                for_each_batch(&mut |batch| encoder.append(batch))?;
                Contents::Parquet(encoder.finish()?)
            }
            Encoding::Text(text) => {
                let (mut encoder, chain) = (text.encoder(&self.fields), Chain::new(space));
                for_each_batch(&mut |batch| {
                    encoder(&space.pool, batch, &mut |bytes| chain.push_bytes(space, bytes))
                })?;
                Contents::Text(chain)
            }
        };
        Ok(Encoded { folder, contents, rows, ends_file })
    }
}

impl Sink for GroupSink<'_> {
    fn needs(&self) -> Needs {
        let columns = self.fields.len();
        let roomy = (columns * 6 * COLUMN_BYTES).min(self.space.pool.limit_bytes() / 8);
        Needs::fixed((columns * MIB).min(4 * MIB).max(columns * COLUMN_BYTES).max(roomy))
    }

    fn writer(&self, grant_bytes: usize) -> Result<Box<dyn Writer + '_>> {
        Ok(Box::new(GroupWriter {
            sink: self,
            grant_bytes,
            open: None,
            direct: None,
            open_rows: 0,
            open_bytes: 0,
            is_large: false,
            was_large: false,
            finished: Vec::new(),
        }))
    }

    fn abandon(&self) {
        self.fragments.abandon();
        self.groups.abandon();
    }
}

struct GroupWriter<'s, 'a> {
    sink: &'s GroupSink<'a>,
    grant_bytes: usize,
    open: Option<(Arc<str>, Scatter)>,
    /// Takes the place of `open` when the morsel has turned out large.
    direct: Option<RowGroupEncoder>,
    open_rows: u64,
    open_bytes: usize,
    is_large: bool,
    /// Of this thread's last morsel. The next is likely to be alike, so none of its rows are stored first.
    was_large: bool,
    finished: Vec<Fragment>,
}

impl GroupWriter<'_, '_> {
    fn close_fragment(&mut self) -> Result<()> {
        self.is_large |= self.has_enough();
        let rows = std::mem::take(&mut self.open_rows);
        self.open_bytes = 0;
        if let Some(encoder) = self.direct.take() {
            let contents = Contents::Parquet(encoder.finish()?);
            self.finished.push(Fragment::Encoded(Encoded {
                folder: Arc::default(),
                contents,
                rows,
                ends_file: false,
            }));
        }
        if let Some((folder, rows)) = self.open.take() {
            self.finished.push(Fragment::Stored(folder, rows.finish_single()?));
        }
        Ok(())
    }

    /// Ends the fragment in the middle of a morsel, and passes on what can be.
    fn cut_fragment(&mut self, morsel: u64) -> Result<()> {
        self.close_fragment()?;
        let (fragments, must_wait) =
            (&self.sink.fragments, self.finished.len() >= MAX_WAITING_FRAGMENTS);
        if fragments.is_head(morsel) || must_wait && fragments.wait_for_turn(morsel) {
            self.sink.line_up(std::mem::take(&mut self.finished))?;
            self.sink.encode_ready(self.grant_bytes)?;
        }
        Ok(())
    }

    fn go_direct(&mut self) -> Result<()> {
        let GroupSink { space, fields, encoding, own_groups, .. } = self.sink;
        if let Encoding::Parquet(compression) = *encoding
            && own_groups.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
        {
            let encoder = RowGroupEncoder::new(space, fields, compression, self.grant_bytes)?;
            let encoder = self.direct.insert(encoder);
            if let Some((_, so_far)) = self.open.take() {
                so_far.finish_single()?.for_each_batch(space, |batch| encoder.append(&batch))?;
            }
        }
        Ok(())
    }

    /// Whether the open fragment is enough for a row group.
    fn has_enough(&self) -> bool {
        self.open_rows >= GROUP_ROWS / 4 || self.open_bytes >= OWN_GROUP_BYTES
    }

    /// Where each run of rows with the same partition values starts, and the end.
    fn run_starts(&self, batch: &Batch) -> Result<Vec<usize>> {
        let (pool, rows) = (&self.sink.space.pool, batch.rows());
        let starts = flagged(
            pool,
            &Changes::default().next(pool, &batch.columns()[self.sink.fields.len()..], rows)?,
        )?;
        Ok(starts.iter().map(|&start| start as usize).chain([rows]).collect())
    }
}

impl Writer for GroupWriter<'_, '_> {
    fn push(&mut self, morsel: u64, batch: Batch) -> Result<()> {
        let GroupSink { space, fields, types, partition, .. } = self.sink;
        if batch.rows() > 0 && std::mem::take(&mut self.was_large) {
            self.go_direct()?;
        }
        if let Some(encoder) = &mut self.direct {
            encoder.append(&batch)?;
            (self.open_rows, self.open_bytes) =
                (self.open_rows + batch.rows() as u64, self.open_bytes + batch.flat_bytes());
            let is_full = self.open_rows >= 2 * GROUP_ROWS || self.open_bytes as u64 >= GROUP_BYTES;
            return if is_full { self.cut_fragment(morsel) } else { Ok(()) };
        }
        let stored = batch.project(&Vec::from_iter(0..fields.len()));
        let keys = batch.columns()[fields.len()..]
            .iter()
            .map(|key| key.canonical(&space.pool))
            .collect::<Result<Vec<_>>>()?;
        for run in self.run_starts(&batch)?.windows(2) {
            let folder: String = partition
                .iter()
                .zip(&keys)
                .map(|(field, key)| {
                    cupful_files::hive::folder_name(&field.name, &key.value(run[0])) + "/"
                })
                .collect();
            if self.open_rows >= GROUP_ROWS / 4
                || self.open.as_ref().is_some_and(|(open, _)| **open != folder)
            {
                self.cut_fragment(morsel)?;
            }
            let (_, rows) = self.open.get_or_insert_with(|| {
                (folder.into(), Scatter::without_dictionaries(space, types))
            });
            rows.append(&stored.slice(&space.pool, run[0]..run[1])?)?;
            self.open_rows += (run[1] - run[0]) as u64;
        }
        self.open_bytes += stored.flat_bytes();
        if self.has_enough() { self.go_direct() } else { Ok(()) }
    }

    fn end_morsel(&mut self, morsel: u64) -> Result<()> {
        self.close_fragment()?;
        self.was_large = std::mem::take(&mut self.is_large);
        self.sink.fragments.submit(morsel, std::mem::take(&mut self.finished), |fragments| {
            self.sink.line_up(fragments)
        })?;
        self.sink.encode_ready(self.grant_bytes)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.sink.encode_ready(self.grant_bytes)
    }
}
