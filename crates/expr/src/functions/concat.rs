//! Joins texts end to end.

use cupful_column::{Array, Buffer, DataType, Result, View, copy_text};

use crate::Function;
use crate::kernel::{Argument, Call, kernel};
use crate::signature::Binding;

const TEXT: DataType = DataType::Text;

pub const FUNCTIONS: &[Function] = &[
    Function::new(&["||"], "a || b", "Joins two values as text. Null if either is.", |args| {
        args.count(2, 2)?;
        let both_binary = args.exprs.iter().all(|arg| arg.data_type == DataType::Binary);
        let result = args.force_all(if both_binary { DataType::Binary } else { TEXT })?;
        // A chain becomes one call only to be run, since GROUP BY may name a part of it.
        while args.result.is_some() && matches!(args.exprs[0].as_call(), Some(("||", _))) {
            let inner = std::mem::take(&mut args.exprs[0].args);
            args.exprs.splice(..1, inner);
        }
        kernel(result, |call| Ok(join(call, false)?.with_validity(call.validity()?)))
    }),
    Function::new(&["concat"], "concat(a, ...)", "Joins values as text, skipping nulls.", |args| {
        args.count(1, usize::MAX)?;
        kernel(args.force_all(TEXT)?, |call| join(call, false))
    }),
    Function::new(
        &["concat_ws"],
        "concat_ws(separator, a, ...)",
        "Joins values with a separator, skipping nulls.",
        |args| -> Result<Binding> {
            args.count(2, usize::MAX)?;
            kernel(args.force_all(TEXT)?, |call| {
                Ok(join(call, true)?.with_validity(call.args[0].bitmap(call.pool)?))
            })
        },
    ),
];

impl<'a> Argument<'a> {
    #[inline(always)]
    fn get(&self, row: usize) -> Option<&'a View> {
        self.cells.validity.get(row * self.step).then(|| &self.views[row * self.step])
    }

    /// May overwrite what follows. Returns the new end.
    #[inline(always)]
    fn write(&self, view: &View, text: &mut [u8], end: usize) -> usize {
        match view.is_inline() {
            true => text[end..][..View::MAX_INLINE].copy_from_slice(&bytemuck::bytes_of(view)[4..]),
            false => copy_text(&mut text[end..][..view.len()], view.bytes(self.cells.heap)),
        }
        end + view.len()
    }
}

/// Joins the arguments that are not null. If `is_separated`, the first goes between the others.
fn join(call: &Call<'_>, is_separated: bool) -> Result<Array> {
    let all: Vec<_> = call.args.iter().map(Argument::new).collect();
    let (separator, parts) = all.split_at(usize::from(is_separated));
    let separator = |row: usize| separator.first().and_then(|own| Some((own, own.get(row)?)));
    let (mut ends, mut total, mut longest) = (Buffer::scratch(call.pool, call.rows)?, 0, 0);
    for (row, end) in ends.iter_mut().enumerate() {
        let gap = separator(row).map_or(0, |(_, view)| view.len());
        let padded = parts.iter().map(|part| part.get(row).map_or(0, |view| view.len() + gap));
        let length = padded.sum::<usize>().saturating_sub(gap);
        (total, longest) = (total + length, longest.max(length));
        *end = total;
    }
    call.check_length(longest)?;
    call.check_total(total)?;
    let mut text = Buffer::<u8>::scratch(call.pool, total + size_of::<View>())?;
    let (bytes, mut end) = (&mut text[..], 0);
    for row in 0..call.rows {
        let mut gap = None::<(&Argument<'_>, &View)>;
        for part in parts {
            if let Some(view) = part.get(row) {
                end = gap.map_or(end, |(own, view)| own.write(view, bytes, end));
                (end, gap) = (part.write(view, bytes, end), separator(row));
            }
        }
    }
    call.cut_text(text, &ends)
}
