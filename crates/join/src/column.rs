//! One column of a join table, in the table's order.

use std::sync::Arc;

use cupful_column::{Buffer, Builder, Dictionary, NO_ROW, Pool, Result, Team, Vector};

use crate::pairs::Rows;

pub(crate) struct Column {
    values: Vector,
    /// Flat text as a dictionary whose codes are rows, so that it is never gathered.
    entries: Option<Arc<Dictionary>>,
}

impl Column {
    /// The rows that `order` lists, of which the last may be [`NO_ROW`], or else all.
    pub fn new(pool: &Pool, team: Team<'_>, rows: Vector, order: Option<&[u32]>) -> Result<Self> {
        let values = match (rows, order) {
            (rows, None) => rows,
            (Vector::Dictionary(mut dictionary, codes), Some(order)) => {
                let (codes, null) = (codes.typed::<u32>(), dictionary.values().len() as u32);
                if order.last() == Some(&NO_ROW) {
                    let mut entries = Builder::new(pool, dictionary.values().data_type());
                    entries.append(&dictionary.values().clone().into())?;
                    entries.push_null()?;
                    dictionary = Dictionary::new(entries.finish());
                }
                let codes: Buffer<u32> = team.fill(pool, order.len(), |first, taken| {
                    for (code, &row) in taken.iter_mut().zip(&order[first..]) {
                        *code = codes.get(row as usize).copied().unwrap_or(null);
                    }
                    Ok(())
                })?;
                Vector::Dictionary(dictionary, codes.freeze())
            }
            (rows, Some(order)) => rows.flatten(pool)?.take_with(pool, team, order)?.into(),
        };
        let entries = match &values {
            Vector::Flat(text) if text.data_type().is_view() => Some(Dictionary::new(text.clone())),
            _ => None,
        };
        Ok(Self { values, entries })
    }

    pub fn values(&self) -> &Vector {
        &self.values
    }

    pub fn gather(&self, pool: &Pool, rows: &Rows) -> Result<Vector> {
        match (rows, &self.entries) {
            (Rows::Listed(rows), Some(entries)) => {
                Ok(Vector::Dictionary(entries.clone(), rows.clone()))
            }
            _ => rows.of(pool, &self.values),
        }
    }

    /// Without its long text, which the columns of a table may share.
    pub fn fixed_bytes(&self) -> usize {
        let codes = if let Vector::Dictionary(_, codes) = &self.values { codes.len() } else { 0 };
        codes + self.values.base().value_bytes().allocated_bytes() + self.values.len() / 8
    }
}
