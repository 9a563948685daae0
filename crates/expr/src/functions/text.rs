//! Functions on text. Positions and lengths count characters, from 1.

use std::hint::select_unpredictable;
use std::ops::Range;

use cupful_column::{Array, Buffer, DataType, Result, Vector, View, copy_text, simd};

use crate::Function;
use crate::kernel::{Call, Row, by_row, is_ascii, kernel};
use crate::signature::{Args, Binding};

const TEXT: DataType = DataType::Text;
const BIGINT: DataType = DataType::Int64;

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        &["length", "len", "char_length", "character_length"],
        "length(text)",
        "The number of characters.",
        |args| {
            args.expect(1, &[TEXT])?;
            kernel(BIGINT, |call| {
                if ascii_span(call.args[0].base()).is_some() {
                    return call.map(|view: View| view.len() as i64);
                }
                let (lengths, validity) = call.map_rows(|row| characters(row.bytes(0)) as i64)?;
                Ok(Array::new(BIGINT, lengths, validity))
            })
        },
    ),
    Function::new(&["strlen", "octet_length"], "strlen(text)", "The number of bytes.", |args| {
        if !(args.len() == 1 && args.type_of(0).is_view()) {
            args.expect(1, &[TEXT])?;
        }
        kernel(BIGINT, |call| call.map(|view: View| view.len() as i64))
    }),
    Function::new(&["lower", "lcase"], "lower(text)", "In lower case.", |args| {
        change_case(args, u8::to_ascii_lowercase, |c| c.to_lowercase().next())
    }),
    Function::new(&["upper", "ucase"], "upper(text)", "In upper case.", |args| {
        change_case(args, u8::to_ascii_uppercase, |c| match c.to_uppercase() {
            mut upper if upper.len() == 1 => upper.next(),
            _ => (c == 'ß').then_some('ẞ'),
        })
    }),
    Function::new(
        &["substring", "substr"],
        "substring(text, start[, length])",
        "A part. A negative start counts from the end.",
        |args| {
            slice(args, 2, 3, |text, start, length| {
                let start = if start < 0 { characters(text) as i64 + start } else { start - 1 };
                let end = start.saturating_add(length);
                start.min(end)..start.max(end)
            })
        },
    ),
    Function::new(
        &["array_slice"],
        "array_slice(text, first, last)",
        "A part, also text[first:last] or text[n]. Negative places count from the end.",
        |args| {
            slice(args, 3, 3, |text, first, last| {
                let [first, last] = [first, last].map(|place| match place {
                    0.. => place,
                    _ => characters(text) as i64 + place + 1,
                });
                first.saturating_sub(1)..last
            })
        },
    ),
    Function::new(
        &["left"],
        "left(text, n)",
        "The first n characters, or all but the last -n.",
        |args| {
            slice(args, 2, 2, |text, count, _| match count {
                0.. => 0..count,
                _ => 0..characters(text) as i64 + count,
            })
        },
    ),
    Function::new(
        &["right"],
        "right(text, n)",
        "The last n characters, or all but the first -n.",
        |args| {
            slice(args, 2, 2, |text, count, _| match count {
                0.. => characters(text) as i64 - count..i64::MAX,
                _ => count.saturating_neg()..i64::MAX,
            })
        },
    ),
    Function::new(
        &["trim", "btrim"],
        "trim(text[, characters])",
        "Without spaces, or these characters, at either end.",
        |args| {
            part(args, 1, &[TEXT, TEXT], |row| row.text(0).trim_matches(trimmed(row)).as_bytes())
        },
    ),
    Function::new(&["ltrim"], "ltrim(text[, characters])", "Trims the start.", |args| {
        part(args, 1, &[TEXT, TEXT], |row| row.text(0).trim_start_matches(trimmed(row)).as_bytes())
    }),
    Function::new(&["rtrim"], "rtrim(text[, characters])", "Trims the end.", |args| {
        part(args, 1, &[TEXT, TEXT], |row| row.text(0).trim_end_matches(trimmed(row)).as_bytes())
    }),
    Function::new(
        &["translate"],
        "translate(text, from, to)",
        "With each character of `from` replaced by its partner in `to`.",
        |args| {
            build(args, 3, &[TEXT, TEXT, TEXT], |row, out| {
                let (from, to) = (row.text(1), row.text(2));
                out.extend(row.text(0).chars().filter_map(|c| {
                    from.chars()
                        .position(|other| other == c)
                        .map_or(Some(c), |at| to.chars().nth(at))
                }));
                Ok(())
            })
        },
    ),
    Function::new(&["reverse"], "reverse(text)", "The characters in reverse order.", |args| {
        build(args, 1, &[TEXT], |row, out| {
            out.extend(row.text(0).chars().rev());
            Ok(())
        })
    }),
    Function::new(&["repeat"], "repeat(text, n)", "The text n times.", |args| {
        args.expect(2, &[TEXT, BIGINT])?;
        by_row(TEXT, |row, out| {
            let (text, times) = (row.bytes(0), row.get::<i64>(1).max(0) as usize);
            row.check_length(text.len().saturating_mul(times))?;
            out.push_with(text.len() * times, |bytes| {
                bytes.chunks_mut(text.len().max(1)).for_each(|part| part.copy_from_slice(text))
            })
        })
    }),
    Function::new(
        &["lpad"],
        "lpad(text, n, fill)",
        "Filled at the start, or cut, to n characters.",
        |args| pad(args, true),
    ),
    Function::new(
        &["rpad"],
        "rpad(text, n, fill)",
        "Filled at the end, or cut, to n characters.",
        |args| pad(args, false),
    ),
    Function::new(
        &["ascii", "unicode", "ord"],
        "ascii(text)",
        "The code point of the first character.",
        |args| {
            args.expect(1, &[TEXT])?;
            by_row(DataType::Int32, |row, out| {
                out.push(row.text(0).chars().next().map_or(0, |first| first as i32))
            })
        },
    ),
    Function::new(&["chr"], "chr(n)", "The character with this code point.", |args| {
        args.expect(1, &[DataType::Int32])?;
        by_row(TEXT, |row, out| match char::from_u32(row.get(0)) {
            Some(character) => out.push_bytes(character.encode_utf8(&mut [0; 4]).as_bytes()),
            None => row.fail(out),
        })
    }),
];

fn starts_character(byte: u8) -> bool {
    byte & 0xc0 != 0x80
}

#[inline(always)]
pub(super) fn characters(text: &[u8]) -> usize {
    if is_ascii(text) {
        text.len()
    } else {
        text.iter().filter(|&&byte| starts_character(byte)).count()
    }
}

#[inline(always)]
fn clamped(text: &[u8], Range { start, end }: Range<i64>) -> Range<usize> {
    let [start, end] = [start, end].map(|place| place.clamp(0, text.len() as i64) as usize);
    start.min(end)..end
}

/// These characters, counted from zero and clamped to the text.
#[inline(always)]
fn between(text: &[u8], characters: Range<i64>) -> &[u8] {
    let Range { start, end } = clamped(text, characters);
    if is_ascii(&text[..end]) { &text[start..end] } else { between_wide(text, start, end) }
}

fn between_wide(text: &[u8], start: usize, end: usize) -> &[u8] {
    let offset = |character| {
        (0..text.len())
            .filter(|&at| starts_character(text[at]))
            .nth(character)
            .unwrap_or(text.len())
    };
    &text[offset(start)..offset(end)]
}

#[inline(always)]
pub(super) fn append(out: &mut Buffer<u8>, text: &[u8]) -> Result<()> {
    out.extend_scratch(text.len()).map(|room| copy_text(room, text))
}

fn trimmed<'a>(row: &Row<'a>) -> impl Fn(char) -> bool + 'a {
    let given = (row.len() > 1).then(|| row.text(1));
    move |character| {
        given.map_or(character.is_whitespace() && !character.is_control(), |given| {
            given.contains(character)
        })
    }
}

/// A function whose result is a part of its first argument, whose text it shares.
pub(super) fn part(
    args: &mut Args<'_>,
    least: usize,
    types: &[DataType],
    pick: impl for<'a> Fn(&Row<'a>) -> &'a [u8] + Send + 'static,
) -> Result<Binding> {
    args.expect(least, types)?;
    kernel(TEXT, move |call| parts(call, &pick))
}

#[inline(always)]
fn parts(call: &Call<'_>, pick: impl for<'a> Fn(&Row<'a>) -> &'a [u8]) -> Result<Array> {
    let heap = call.args[0].base().heap();
    let (start, text) = (heap.as_ptr().addr(), &heap[..]);
    let (views, validity) = call.map_rows(
        #[inline(always)]
        |row| {
            let part = pick(row);
            match part.as_ptr().addr().wrapping_sub(start) {
                offset if offset < text.len() => View::within(text, offset, part.len()),
                // It comes from a value that is in its view, so it is short too.
                _ => View::new(part, 0),
            }
        },
    )?;
    Ok(Array::from_views(TEXT, views, validity, heap.clone()))
}

/// Like [`part`], for the characters that one or two numbers choose. A missing number is the largest.
fn slice(
    args: &mut Args<'_>,
    least: usize,
    most: usize,
    choose: impl Fn(&[u8], i64, i64) -> Range<i64> + Send + 'static,
) -> Result<Binding> {
    args.expect(least, &[TEXT, BIGINT, BIGINT][..most])?;
    kernel(TEXT, move |call| {
        let constant = |arg: usize| match call.args.get(arg) {
            Some(Vector::Constant(number, _)) => Some(number.values::<i64>()[0]),
            other => other.is_none().then_some(i64::MAX),
        };
        match constant(1).zip(constant(2)) {
            Some((first, second)) if ascii_span(call.args[0].base()).is_some() => {
                slice_ascii(call, |text| choose(text, first, second))
            }
            constants => parts(
                call,
                #[inline(always)]
                |row| {
                    let text = row.bytes(0);
                    let (first, second) = constants
                        .unwrap_or_else(|| (row.get(1), row.optional(2).unwrap_or(i64::MAX)));
                    between(text, choose(text, first, second))
                },
            ),
        }
    })
}

#[inline(always)]
fn slice_ascii(call: &Call<'_>, choose: impl Fn(&[u8]) -> Range<i64>) -> Result<Array> {
    let input = call.flat(0)?;
    let views = places(&input).map(|(source, start, len)| {
        let text = &source[start..start + len];
        let part = clamped(text, choose(text));
        View::within(source, start + part.start, part.len())
    });
    let views = Buffer::collect(call.pool, views)?;
    Ok(Array::from_views(TEXT, views, call.validity()?, input.heap().clone()))
}

/// Each value as the bytes that it lies in, its start there and its length, for loops that read on past its end.
#[inline(always)]
pub(super) fn places(input: &Array) -> impl ExactSizeIterator<Item = (&[u8], usize, usize)> {
    let (views, heap): (&[u8], &[u8]) = (input.value_bytes(), input.heap());
    input.values::<View>().iter().enumerate().map(move |(row, view)| {
        let inline = (views, row * size_of::<View>() + 4);
        let (source, start) = select_unpredictable(view.is_inline(), inline, (heap, view.offset()));
        (source, start, view.len())
    })
}

/// A function that writes its result to an empty string.
pub(super) fn build(
    args: &mut Args<'_>,
    least: usize,
    types: &[DataType],
    mut write: impl FnMut(&Row<'_>, &mut String) -> Result<()> + Send + 'static,
) -> Result<Binding> {
    args.expect(least, types)?;
    kernel(TEXT, move |call| {
        let mut text = String::new();
        call.write_rows(|row, out| {
            text.clear();
            write(row, &mut text)?;
            append(out, text.as_bytes())
        })
    })
}

/// Appends `text`, with each run of characters beyond ASCII converted.
#[inline(always)]
pub(super) fn convert_wide<'a, I: Iterator<Item = char>>(
    mut text: &'a str,
    out: &mut Buffer<u8>,
    convert: impl Fn(&'a str) -> I,
) -> Result<()> {
    while !is_ascii(text.as_bytes()) {
        let (plain, rest) = text.split_at(text.bytes().take_while(u8::is_ascii).count());
        let (wide, rest) = rest.split_at(rest.bytes().take_while(|byte| !byte.is_ascii()).count());
        append(out, plain.as_bytes())?;
        convert(wide).try_for_each(|c| append(out, c.encode_utf8(&mut [0; 4]).as_bytes()))?;
        text = rest;
    }
    append(out, text.as_bytes())
}

/// The part of the heap that has the long values, if they lie close together and all the text is ASCII.
fn ascii_span(input: &Array) -> Option<Range<usize>> {
    if input.longest() <= View::MAX_INLINE {
        return input.value_bytes().is_ascii().then_some(0..0);
    }
    let (mut start, mut end, mut inline_bits) = (usize::MAX, 0, 0);
    for view in input.values::<View>() {
        match view.is_inline() {
            true => inline_bits |= view.head | view.rest,
            false => (start, end) = (start.min(view.offset()), end.max(view.offset() + view.len())),
        }
    }
    let span = start.min(end)..end;
    let is_dense = span.len() <= 64 * input.len();
    (is_dense && inline_bits.to_ne_bytes().is_ascii() && input.heap()[span.clone()].is_ascii())
        .then_some(span)
}

fn change_case(
    args: &mut Args<'_>,
    ascii: impl Fn(&u8) -> u8 + Send + 'static,
    other: fn(char) -> Option<char>,
) -> Result<Binding> {
    args.expect(1, &[TEXT])?;
    kernel(TEXT, move |call| {
        let input = call.flat(0)?;
        let views = input.values::<View>();
        if let Some(span) = ascii_span(&input).filter(|span| span.len() <= call.max_bytes) {
            let (start, text) = (span.start, &input.heap()[span]);
            let mut changed = simd::collect(call.pool, input.value_bytes().iter().map(&ascii))?;
            let pairs = bytemuck::cast_slice_mut::<_, View>(&mut changed).iter_mut().zip(views);
            // No byte of a short length is a letter.
            for (new, old) in
                pairs.take_while(|_| !text.is_empty()).filter(|(_, old)| !old.is_inline())
            {
                *new = View {
                    head: new.head >> 32 << 32 | old.len() as u64,
                    ..old.moved_to(old.offset() - start)
                };
            }
            let (text, validity) =
                (simd::collect(call.pool, text.iter().map(&ascii))?, input.bitmap().cloned());
            return Ok(Array::from_parts(
                TEXT,
                changed.freeze(),
                validity,
                text.freeze(),
                input.longest(),
            ));
        }
        call.write_rows(|row, out| {
            let start = out.len();
            convert_wide(row.text(0), out, |wide| wide.chars().map(|c| other(c).unwrap_or(c)))?;
            out[start..].iter_mut().for_each(|byte| *byte = ascii(byte));
            Ok(())
        })
    })
}

fn pad(args: &mut Args<'_>, at_start: bool) -> Result<Binding> {
    build(args, 3, &[TEXT, BIGINT, TEXT], move |row, out| {
        let length = row.get::<i64>(1).max(0) as usize;
        row.check_length(length)?;
        let text = row.text(0).chars().take(length);
        let fill =
            row.text(2).chars().cycle().take(length.saturating_sub(characters(row.bytes(0))));
        if at_start {
            out.extend(fill.chain(text))
        } else {
            out.extend(text.chain(fill))
        }
        Ok(())
    })
}
