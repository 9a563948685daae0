//! A result as an aligned table, for a person to read. Long results and values are abridged.

use cupful::{Batches, Result, display};
use unicode_width::UnicodeWidthStr;

const MAX_ROWS: usize = 100;
const MAX_CELL_CHARACTERS: usize = 80;

pub fn render(batches: Batches) -> Result<String> {
    let fields = batches.fields().to_vec();
    let (mut rows, mut count) =
        (vec![fields.iter().map(|field| printable(&field.name)).collect::<Vec<_>>()], 0);
    for batch in batches {
        let batch = batch?;
        for row in 0..batch.rows().min(MAX_ROWS.saturating_sub(count)) {
            rows.push(
                batch
                    .columns()
                    .iter()
                    .map(|column| {
                        display(column, row).map_or("NULL".into(), |text| printable(&text))
                    })
                    .collect(),
            );
        }
        count += batch.rows();
    }
    let widths: Vec<_> = (0..fields.len())
        .map(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0))
        .collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).zip(&fields).map(|((text, width), field)| {
            match " ".repeat(width - text.width()) {
                padding if field.data_type.is_numeric() => padding + text,
                padding => format!("{text}{padding}"),
            }
        });
        cells.collect::<Vec<_>>().join(" │ ").trim_end().to_owned() + "\n"
    };
    let rule = widths.iter().map(|&width| "─".repeat(width)).collect::<Vec<_>>().join("─┼─");
    let shown =
        if count > MAX_ROWS { format!(", the first {MAX_ROWS} shown") } else { String::new() };
    Ok(format!(
        "{}{rule}\n{}({count} row{}{shown})\n",
        line(&rows[0]),
        rows[1..].iter().map(line).collect::<String>(),
        if count == 1 { "" } else { "s" }
    ))
}

/// Control characters are escaped, so that data cannot command the terminal.
fn printable(text: &str) -> String {
    let escaped = |character: char| {
        if character.is_control() {
            character.escape_default().to_string()
        } else {
            character.to_string()
        }
    };
    text.chars()
        .take(MAX_CELL_CHARACTERS)
        .map(escaped)
        .chain(text.chars().nth(MAX_CELL_CHARACTERS).map(|_| "…".into()))
        .collect()
}
