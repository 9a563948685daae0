//! JSON files as a table. The start decides the columns; once that proves too little, all is surveyed.

use std::collections::HashMap;

use cupful_column::{Error, Field, KIB, Namer, Result};
use cupful_files::hive::Partitioning;
use cupful_files::{FileEntry, Storage};
use cupful_pipeline::Cancel;

use crate::survey::Survey;

const MAX_KEYS: usize = 4096;
const MAX_KEY_BYTES: usize = KIB;

/// The lesson that the table of these files needs a survey of all its rows.
pub struct Unsurveyed(pub Vec<FileEntry>);

pub struct JsonTable {
    pub files: Vec<FileEntry>,

    /// Whether the columns are those of all rows.
    pub is_surveyed: bool,
    pub(crate) storage: Storage,
    pub(crate) keys: Keys,
    pub(crate) fields: Vec<Field>,
    pub partitioning: Partitioning,
    pub(crate) estimated_rows: u64,
}

#[derive(Default)]
pub(crate) struct Keys {
    pub names: Vec<String>,
    /// Each in quotes, and with its colon.
    spellings: Vec<String>,
    fields: HashMap<String, usize>,
}

impl Keys {
    /// The length of this field's key, if the text starts with it.
    #[inline]
    pub fn spelled_at(&self, field: usize, text: &[u8]) -> Option<usize> {
        let spelling = self.spellings.get(field)?.as_bytes();
        text.get(..spelling.len())
            .filter(|start| start.iter().zip(spelling).all(|(own, other)| own == other))
            .map(<[u8]>::len)
    }

    pub fn find(&self, key: &str) -> Option<usize> {
        self.fields.get(key).copied()
    }

    pub fn find_or_add(&mut self, key: &str) -> Result<usize> {
        if let Some(field) = self.find(key) {
            return Ok(field);
        }
        if self.names.len() == MAX_KEYS || key.len() > MAX_KEY_BYTES {
            return Err(Error::data(format!(
                "a table can have {MAX_KEYS} different keys, of {MAX_KEY_BYTES} bytes each, and this has more"
            )));
        }
        self.fields.insert(key.into(), self.names.len());
        self.names.push(key.into());
        self.spellings.push(format!("{}:", serde_json::Value::from(key)));
        Ok(self.names.len() - 1)
    }
}

impl JsonTable {
    /// With a `survey`, which can be cancelled, all rows decide the columns.
    pub fn open(
        storage: &Storage,
        files: Vec<FileEntry>,
        has_filename: bool,
        survey: Option<&Cancel>,
    ) -> Result<Self> {
        let survey = match survey {
            Some(cancel) => Survey::of_all(storage, &files, cancel)?,
            None => Survey::of_start(storage, &files)?,
        };
        let types = Vec::from_iter(survey.types());
        let Survey { keys, rows, bytes, is_whole: is_surveyed, .. } = survey;
        if keys.names.is_empty() {
            return Err(Error::data(format!("{}: there is no object with a key", files[0].path)));
        }
        let mut namer = Namer::default();
        let field = |(index, (key, data_type)): (usize, (&String, _))| {
            let name = if key.is_empty() { format!("column{index}") } else { key.clone() };
            Field::new(namer.distinct(&name), data_type)
        };
        let fields: Vec<_> = keys.names.iter().zip(types).enumerate().map(field).collect();
        let partitioning = Partitioning::of(files.iter().map(|file| &file.path[..]), &fields)
            .with_filename(has_filename);
        let estimated_rows =
            rows.max(files.iter().map(|file| file.bytes).sum::<u64>() * rows / bytes as u64);
        Ok(Self {
            files,
            is_surveyed,
            storage: storage.clone(),
            keys,
            fields,
            partitioning,
            estimated_rows,
        })
    }
}
