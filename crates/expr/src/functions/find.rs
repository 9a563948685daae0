//! Functions that look for one text in another.

use cupful_column::{Array, DataType, PartSearch, Result};
use memchr::memmem::{self, Finder};

use super::replace::ShortReplacement;
use super::text::{append, characters, part};
use crate::Function;
use crate::kernel::{Call, Row, kernel};
use crate::signature::Binding;

const TEXT: DataType = DataType::Text;
const BIGINT: DataType = DataType::Int64;

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        &["split_part"],
        "split_part(text, separator, n)",
        "The nth part, counting from the end if n is negative.",
        |args| {
            part(args, 3, &[TEXT, TEXT, BIGINT], |row| {
                let nth = row.get::<i64>(2);
                if let (&[byte], 1..) = (row.bytes(1), nth) {
                    return row
                        .bytes(0)
                        .split(|&own| own == byte)
                        .nth(nth as usize - 1)
                        .unwrap_or_default();
                }
                let (text, separator) = (row.text(0), row.text(1));
                // An empty separator also splits before the first character and after the last.
                let parts = || {
                    text.split(separator).filter(|part| !(separator.is_empty() && part.is_empty()))
                };
                let index = if nth < 0 { parts().count() as i64 + nth } else { nth - 1 };
                usize::try_from(index)
                    .ok()
                    .and_then(|index| parts().nth(index))
                    .unwrap_or("")
                    .as_bytes()
            })
        },
    ),
    Function::new(
        &["strpos", "instr"],
        "strpos(text, part)",
        "Where the part first is, or 0; also position(part IN text).",
        |args| {
            args.expect(2, &[TEXT, TEXT])?;
            kernel(BIGINT, |call| {
                let mut sought = Sought::new(call);
                let (places, validity) = call.map_rows(|row| {
                    let text = row.bytes(0);
                    sought.find(row, text).map_or(0, |at| characters(&text[..at]) as i64 + 1)
                })?;
                Ok(Array::new(BIGINT, places, validity))
            })
        },
    ),
    Function::new(
        &["locate", "charindex"],
        "locate(part, text)",
        "The same, with the arguments the other way.",
        |args| {
            args.count(2, 2)?;
            crate::Expr::call("strpos", [args.get(1), args.get(0)]).map(Binding::Rewrite)
        },
    ),
    Function::new(
        &["substring_index"],
        "substring_index(text, separator, n)",
        "What comes before the nth separator, or after the -nth from the end.",
        |args| {
            part(args, 3, &[TEXT, TEXT, BIGINT], |row| {
                let (text, separator, count) = (row.text(0), row.text(1), row.get::<i64>(2));
                match count.unsigned_abs().checked_sub(1).filter(|_| !separator.is_empty()) {
                    None => "",
                    Some(nth) if count > 0 => text
                        .match_indices(separator)
                        .nth(nth as usize)
                        .map_or(text, |(at, _)| &text[..at]),
                    Some(nth) => text
                        .rmatch_indices(separator)
                        .nth(nth as usize)
                        .map_or(text, |(at, _)| &text[at + separator.len()..]),
                }
                .as_bytes()
            })
        },
    ),
    Function::new(&["replace"], "replace(text, from, to)", "With every `from` replaced.", |args| {
        args.expect(3, &[TEXT, TEXT, TEXT])?;
        kernel(TEXT, replace)
    }),
];

/// A call's second argument, to be found in its first.
struct Sought<'a>(Option<PartSearch<'a>>);

impl<'a> Sought<'a> {
    fn new(call: &Call<'a>) -> Self {
        let heap = call.args[0].base().heap();
        Self(call.constant_bytes(1).map(|part| PartSearch::new(Finder::new(part), heap)))
    }

    #[inline(always)]
    fn find(&mut self, row: &Row<'_>, text: &[u8]) -> Option<usize> {
        match &mut self.0 {
            Some(search) => search.find(text),
            None => memmem::find(text, row.bytes(1)),
        }
    }
}

fn replace(call: &Call<'_>) -> Result<Array> {
    if let Some((from, to)) = call.constant_bytes(1).zip(call.constant_bytes(2))
        && let Some(short) = ShortReplacement::new(from, to)
        && let Some(replaced) = short.apply(call)?
    {
        return Ok(replaced);
    }
    let mut sought = Sought::new(call);
    call.write_rows(|row, out| {
        let (mut rest, from, to, start) = (row.bytes(0), row.bytes(1), row.bytes(2), out.len());
        while !from.is_empty()
            && let Some(at) = sought.find(row, rest)
        {
            append(out, &rest[..at])?;
            append(out, to)?;
            rest = &rest[at + from.len()..];
            if out.len() > call.max_bytes && call.check_length(out.len() - start).is_err() {
                // The whole length is refused, so that the budget it names is enough.
                let matches = memmem::find_iter(rest, from).count();
                let kept = out.len() - start + rest.len() - matches * from.len();
                return call.check_length(kept + matches * to.len());
            }
        }
        append(out, rest)
    })
}
