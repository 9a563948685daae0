//! Tidying names and measuring how alike two texts are.

use std::str::Chars;

use cupful_column::{DataType, Error, Result};
use rapidfuzz::distance::{damerau_levenshtein, hamming, jaro, jaro_winkler, levenshtein};
use unicode_normalization::char::is_combining_mark;
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

use super::text::{build, convert_wide};
use crate::Function;
use crate::kernel::{by_row, is_ascii, kernel};
use crate::signature::{Args, Binding};

const TEXT: DataType = DataType::Text;
/// Comparing takes the product of the lengths.
const MAX_COMPARED_BYTES: usize = 1000;

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        &["initcap"],
        "initcap(text)",
        "With each word's first letter in upper case, and the rest in lower.",
        |args| {
            build(args, 1, &[TEXT], |row, out| {
                row.text(0).chars().fold(false, |in_word, c| {
                    if in_word {
                        out.extend(c.to_lowercase())
                    } else {
                        out.extend(c.to_uppercase())
                    }
                    c.is_alphanumeric()
                });
                Ok(())
            })
        },
    ),
    Function::new(&["strip_accents"], "strip_accents(text)", "Without accents.", |args| {
        args.expect(1, &[TEXT])?;
        kernel(TEXT, |call| {
            call.write_rows(|row, out| {
                convert_wide(row.text(0), out, |wide| {
                    wide.nfd().filter(|&c| !is_combining_mark(c)).nfc()
                })
            })
        })
    }),
    Function::new(
        &["nfc_normalize"],
        "nfc_normalize(text)",
        "In Unicode's composed form.",
        |args| {
            build(args, 1, &[TEXT], |row, out| {
                let text = row.text(0);
                if is_ascii(text.as_bytes()) || is_nfc_quick(text.chars()) == IsNormalized::Yes {
                    out.push_str(text)
                } else {
                    out.extend(text.nfc())
                }
                Ok(())
            })
        },
    ),
    Function::new(
        &["levenshtein", "editdist3"],
        "levenshtein(a, b)",
        "The fewest characters to insert, delete or change. This and those below take up to 1,000 bytes.",
        |args| {
            compare(args, DataType::Int64, |left, right| {
                Some(levenshtein::distance(left, right) as i64)
            })
        },
    ),
    Function::new(
        &["damerau_levenshtein"],
        "damerau_levenshtein(a, b)",
        "The same, where two neighbours may also swap.",
        |args| {
            compare(args, DataType::Int64, |left, right| {
                Some(damerau_levenshtein::distance(left, right) as i64)
            })
        },
    ),
    Function::new(
        &["hamming", "mismatches"],
        "hamming(a, b)",
        "How many characters differ, in texts of one length.",
        |args| {
            compare(args, DataType::Int64, |left, right| {
                Some(hamming::distance(left, right).ok()? as i64)
            })
        },
    ),
    Function::new(
        &["jaro_similarity"],
        "jaro_similarity(a, b)",
        "From 0 for unlike to 1 for equal.",
        |args| compare(args, DataType::Float64, |left, right| Some(jaro::similarity(left, right))),
    ),
    Function::new(
        &["jaro_winkler_similarity"],
        "jaro_winkler_similarity(a, b)",
        "The same, favouring a common start.",
        |args| {
            compare(args, DataType::Float64, |left, right| {
                Some(jaro_winkler::similarity(left, right))
            })
        },
    ),
];

fn compare<T: bytemuck::Pod>(
    args: &mut Args<'_>,
    result: DataType,
    measure: fn(Chars<'_>, Chars<'_>) -> Option<T>,
) -> Result<Binding> {
    args.expect(2, &[TEXT, TEXT])?;
    let name = args.name();
    by_row(result, move |row, out| match row.bytes(0).len().max(row.bytes(1).len()) {
        0..=MAX_COMPARED_BYTES => {
            row.push_or_fail(out, measure(row.text(0).chars(), row.text(1).chars()))
        }
        bytes => Err(Error::data(format!(
            "{name} takes texts of up to {MAX_COMPARED_BYTES} bytes, not {bytes}"
        ))),
    })
}
