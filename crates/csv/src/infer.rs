//! Opens files as a table: names the columns, and decides how each is read.
//!
//! The start of a file usually decides. Where it leaves two readings open, more is read until it does not.

use std::sync::Arc;

use cupful_column::{DataType, Error, Field, KIB, MIB, Namer, Result};
use cupful_files::hive::Partitioning;
use cupful_files::{FileEntry, Storage, TextFile};
use cupful_spill::Workspace;

use crate::block::Block;
use crate::blocks::Feed;
use crate::convert::{Column, Rules};
use crate::layout::Layout;
use crate::readings::{DECIMAL_COMMA, Readings, Spelling, THOUSANDS_COMMA};
use crate::table::CsvFile;
use crate::{CsvOptions, CsvTable, LateType};

const SAMPLE_BYTES: usize = 64 * KIB;
const LATER_SAMPLE_BYTES: usize = 4 * KIB;
const SAMPLED_FILES: usize = 32;
/// A column with no value so far into the table is taken for text.
const MAX_BYTES_WITHOUT_VALUE: usize = 16 * MIB;
const LIKELY_COMPRESSION: u64 = 4;

impl CsvTable {
    pub fn open(
        space: &Arc<Workspace>,
        storage: &Storage,
        entries: Vec<FileEntry>,
        options: &CsvOptions,
    ) -> Result<Self> {
        let (pool, rules, mut known) = (&space.pool, Rules::new(options)?, options.clone());
        let (mut table, mut first_header) = (None::<Self>, None::<Vec<String>>);
        let mut alike = None;
        for (index, entry) in entries.iter().enumerate() {
            if let Some((table, header)) = table.as_mut().zip(first_header.as_deref()) {
                if alike.is_none()
                    && table.files.len() >= SAMPLED_FILES
                    && table.readings.iter().all(|own| own.is_seen)
                {
                    let files =
                        table.alike_files(storage, &entries[index..], (&known, &rules), header)?;
                    alike = Some(files.into_iter().flatten());
                }
                if let Some(file) = alike.as_mut().and_then(Iterator::next).flatten() {
                    table.files.push(file);
                    continue;
                }
            }
            let file = storage.open_text(entry, options.encoding.as_deref())?;
            let Some(layout) = Layout::read(
                pool,
                &file,
                &known,
                &rules,
                if table.is_some() { LATER_SAMPLE_BYTES } else { SAMPLE_BYTES },
            )?
            else {
                continue;
            };
            (known.delimiter, known.header) =
                (Some(layout.dialect.delimiter), Some(layout.header.is_some()));
            let names = names(entry, &layout, options)?;
            let table = table.get_or_insert_with(|| {
                let bytes = entries.iter().map(|entry| entry.bytes).sum::<u64>()
                    * if file.is_compressed() { LIKELY_COMPRESSION } else { 1 };
                let estimated_rows = bytes * layout.rows.rows() as u64 / layout.bytes.max(1) as u64;
                let (files, fields, readings, partitioning, null_words) = Default::default();
                Self {
                    files,
                    dialect: layout.dialect,
                    options: options.clone(),
                    fields,
                    readings,
                    partitioning,
                    estimated_rows,
                    null_words,
                    part: None,
                }
            });
            let mut places = None;
            if *first_header.get_or_insert_with(|| names.clone()) != names && !options.union_by_name
            {
                return Err(Error::data(format!(
                    "{}: the header differs from that of {}",
                    entry.path, table.files[0].entry.path
                ))
                .with_help("union_by_name = true matches columns by their names"));
            }
            if table.files.is_empty() || options.union_by_name {
                let own = table.add_fields(&names);
                places = options.union_by_name.then_some(own);
            }
            let file = CsvFile::new(&file, &layout, places);
            for field in (0..table.fields.len())
                .filter(|&field| {
                    table.files.len() < SAMPLED_FILES || !table.readings[field].is_seen
                })
                .collect::<Vec<_>>()
            {
                let mut readings = table.readings[field].clone();
                table.narrow(space, &mut readings, &layout.rows, file.place(field), &rules)?;
                table.readings[field] = readings;
            }
            table.files.push(file);
        }
        let mut table =
            table.ok_or_else(|| Error::data(format!("{}: the file is empty", entries[0].path)))?;
        if let Some(unknown) = options.types.iter().find(|given| {
            !given.name.is_empty()
                && !table.fields.iter().any(|field| field.name.eq_ignore_ascii_case(&given.name))
        }) {
            return Err(Error::query(format!(
                "{} has no column named \"{}\"",
                entries[0].path, unknown.name
            )));
        }
        table.partitioning =
            Partitioning::of(entries.iter().map(|entry| &entry.path[..]), &table.fields)
                .with_filename(options.filename);
        table.settle(space, storage).map(|()| table)
    }

    /// All threads look for where the rows start in files that have the first one's header. The others,
    /// and those that fail, are `None`, and left to be met in order.
    fn alike_files(
        &self,
        storage: &Storage,
        entries: &[FileEntry],
        (known, rules): (&CsvOptions, &Rules),
        header: &[String],
    ) -> Result<Vec<Vec<Option<CsvFile>>>> {
        let places = &self.files[0].places;
        let open = |entry: &FileEntry| {
            let file = storage.open_text(entry, known.encoding.as_deref()).ok()?;
            let layout =
                Layout::read(&storage.pool, &file, known, rules, LATER_SAMPLE_BYTES).ok()??;
            let is_alike = names(entry, &layout, &self.options).ok()? == header;
            is_alike.then(|| CsvFile::new(&file, &layout, places.clone()))
        };
        storage.workers.in_parts(entries, |part| Ok(part.iter().map(open).collect()))
    }

    /// Adds those that are new, and returns where each of the table's fields is among `names`.
    fn add_fields(&mut self, names: &[String]) -> Vec<Option<usize>> {
        let mut places = vec![None; self.fields.len()];
        let known: std::collections::HashMap<_, _> =
            self.fields.iter().map(|field| field.name.to_lowercase()).zip(0..).collect();
        for (place, name) in names.iter().enumerate() {
            if let Some(&field) = known.get(&name.to_lowercase()) {
                places[field as usize] = Some(place);
                continue;
            }
            let given = self.options.types.iter().enumerate().find(|(index, given)| {
                if given.name.is_empty() {
                    *index == place
                } else {
                    given.name.eq_ignore_ascii_case(name)
                }
            });
            self.readings.push(given.map_or_else(
                || Readings::inferred(&self.options),
                |(_, given)| Readings::declared(given.data_type, &self.options),
            ));
            self.fields.push(Field::new(name, DataType::Text));
            places.push(Some(place));
        }
        places
    }

    /// Where bad rows are to be skipped, a few values that fit no reading do not make the column text.
    fn narrow(
        &self,
        space: &Workspace,
        readings: &mut Readings,
        block: &Block,
        place: Option<usize>,
        rules: &Rules,
    ) -> Result<()> {
        const MOST_BAD_PERCENT: usize = 5;
        let Some(place) = place else { return Ok(()) };
        let (before, column) =
            (readings.clone(), Column::new(&space.pool, block, self.dialect.quote, place, rules));
        readings.narrow(column)?;
        if self.options.ignore_errors && readings.left.is_empty() {
            let (mut tolerant, mut bad) = (before, 0);
            for row in 0..block.rows() as u32 {
                let mut trial = tolerant.clone();
                trial.narrow(Column { rows: Some(&[row]), ..column })?;
                if trial.left.is_empty() {
                    bad += 1
                } else {
                    tolerant = trial
                }
                if bad > 1 + block.rows() * MOST_BAD_PERCENT / 100 {
                    return Ok(());
                }
            }
            if tolerant.is_seen && 2 * bad < block.rows() {
                *readings = tolerant;
            }
        }
        Ok(())
    }

    /// Takes in a lesson, if it is about this table. Returns whether it was.
    pub fn learn(&mut self, space: &Arc<Workspace>, storage: &Storage, lesson: &LateType) -> bool {
        let applies = self.files.iter().any(|file| file.entry == lesson.file)
            && self.readings.get(lesson.field) == Some(&lesson.before);
        if applies {
            self.readings[lesson.field] = lesson.after.clone();
            self.null_words = Default::default();
        }
        applies && self.settle(space, storage).is_ok()
    }

    /// Decides between rival readings, and sets the fields' types.
    fn settle(&mut self, space: &Arc<Workspace>, storage: &Storage) -> Result<()> {
        let (mut readings, rules) = (self.readings.clone(), Rules::new(&self.options)?);
        let is_open = |own: &Readings, bytes: usize| {
            !own.is_doubtful
                && (own.has_rivals()
                    || (!own.is_seen && own.left.len() > 1 && bytes < MAX_BYTES_WITHOUT_VALUE))
        };
        self.follow_other_numbers(&mut readings);
        // Beside decimal commas, a point is a decimal point only once a value shows that it must be.
        if self.dialect.delimiter != b','
            && readings.iter().any(|own| own.spelling() == Some(DECIMAL_COMMA))
        {
            for own in readings.iter_mut().filter(|own| {
                own.current().is_some_and(|reading| reading.data_type == DataType::Float64)
            }) {
                own.left.sort_by_key(|reading| reading.spelling != DECIMAL_COMMA);
            }
        }
        let (mut blocks, mut bytes) = (Feed::survey(space, storage, self), 0);
        while readings.iter().any(|own| is_open(own, bytes))
            && let Some((file, block)) = blocks.next_sound()?
        {
            for (field, own) in
                readings.iter_mut().enumerate().filter(|(_, own)| is_open(own, bytes))
            {
                self.narrow(space, own, &block, self.files[file].place(field), &rules)?;
            }
            bytes += block.bytes.len();
        }
        drop(blocks);
        self.follow_other_numbers(&mut readings);
        for (field, mut own) in readings.into_iter().enumerate() {
            // Between commas, `"1,2"` is as likely a list.
            let may_be_list = self.dialect.delimiter == b','
                && own.spelling() == Some(DECIMAL_COMMA)
                && !own.is_declared
                && self.options.decimal_separator.is_none();
            own.is_doubtful |= own.has_rivals() || may_be_list;
            let is_refused = own.is_doubtful && own.is_declared;
            self.set_readings(field, own);
            if let Some(doubt) = self.doubt(field).filter(|_| is_refused) {
                return Err(Error::query(format!(
                    "\"{}\" cannot be read as the type that it is given",
                    self.fields[field].name
                ))
                .with_help(doubt.split_once("since ").map_or("", |(_, advice)| advice)));
            }
        }
        Ok(())
    }

    /// `1,234` and `1.234` mean what the file's other numbers show them to.
    fn follow_other_numbers(&self, readings: &mut [Readings]) {
        let has = |own: &Readings, spelling: Spelling| {
            own.left.iter().any(|reading| reading.spelling == spelling)
        };
        let shows = |spelling| {
            readings.iter().any(|own| own.spelling() == Some(spelling) && !own.has_rivals())
        };
        let has_points = readings.iter().any(|own| {
            own.current().is_some_and(|reading| {
                reading.data_type == DataType::Float64 && reading.spelling == Spelling::Plain
            })
        });
        let usual = match (shows(DECIMAL_COMMA), shows(THOUSANDS_COMMA) || has_points) {
            (true, _) if self.dialect.delimiter != b',' => DECIMAL_COMMA,
            (false, true) => THOUSANDS_COMMA,
            _ => return,
        };
        for own in readings.iter_mut().filter(|own| has(own, usual) && own.has_rivals()) {
            own.left.retain(|reading| reading.spelling == usual);
        }
    }
}

impl CsvFile {
    fn new(file: &TextFile, layout: &Layout, places: Option<Vec<Option<usize>>>) -> Self {
        Self {
            entry: file.input.entry.clone(),
            start: layout.start,
            first_line: layout.first_line,
            width: layout.rows.columns,
            places,
            is_plain: file.is_plain(),
        }
    }
}

/// Names are trimmed, blank ones are numbered, and repeats get a suffix.
fn names(file: &FileEntry, layout: &Layout, options: &CsvOptions) -> Result<Vec<String>> {
    let (mut namer, width) = (Namer::default(), layout.rows.columns);
    if options.names.len() > width || (options.lists_all_columns && options.names.len() < width) {
        return Err(Error::query(format!(
            "{} has {width} columns, but {} are named",
            file.path,
            options.names.len()
        )));
    }
    let name = |index: usize| {
        let written = options
            .names
            .get(index)
            .map(String::as_bytes)
            .or(layout.header.as_ref().map(|header| &header[index][..]))
            .unwrap_or_default();
        let written = std::str::from_utf8(written).ok().filter(|name| !name.contains('\0'));
        let written = written.ok_or_else(|| {
            Error::data(format!(
                "{}, line {}: the header is not UTF-8",
                file.path,
                layout.first_line.max(2) - 1
            ))
            .with_help(crate::reader::ENCODING_HELP)
        })?;
        Ok(namer.distinct(&if written.trim().is_empty() {
            format!("column{index}")
        } else {
            written.trim().into()
        }))
    };
    (0..width).map(name).collect()
}
