//! Hashes, and bytes spelled as text.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use cupful_column::hash::{hash_rows, mix};
use cupful_column::{Array, DataType, Result, append_text};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};
use sha2::Digest;

use super::maths::random_words;
use crate::Function;
use crate::kernel::{by_row, is_ascii, kernel};
use crate::signature::{Args, Binding};

const TEXT: DataType = DataType::Text;
const BLOB: DataType = DataType::Binary;
const LOWER_DIGITS: &[u8; 16] = b"0123456789abcdef";
const UPPER_DIGITS: &[u8; 16] = b"0123456789ABCDEF";
const URL_ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        &["hash"],
        "hash(a, ...)",
        "A quick 64-bit hash of any values, nulls too. It is not DuckDB's.",
        |args| {
            args.count(1, usize::MAX)?;
            kernel(DataType::UInt64, |call| {
                let keys = call
                    .args
                    .iter()
                    .map(|arg| arg.canonical(call.pool))
                    .collect::<Result<Vec<_>>>()?;
                let mut hashes = hash_rows(call.pool, &keys, call.rows)?;
                // Once more, so that every bit is fit to be used alone, as in `hash(x) % 10`.
                hashes.iter_mut().for_each(|hash| *hash = mix(*hash));
                Ok(Array::new(call.result, hashes, None))
            })
        },
    ),
    Function::new(&["md5"], "md5(text)", "The MD5 digest, in hexadecimal.", digest::<md5::Md5>),
    Function::new(
        &["sha1"],
        "sha1(text)",
        "The SHA-1 digest, in hexadecimal.",
        digest::<sha1::Sha1>,
    ),
    Function::new(
        &["sha256"],
        "sha256(text)",
        "The SHA-256 digest, in hexadecimal.",
        digest::<sha2::Sha256>,
    ),
    Function::new(
        &["hex", "to_hex"],
        "hex(a)",
        "An integer, or the bytes of a text, in hexadecimal.",
        |args| match args.exprs.first() {
            Some(arg) if arg.data_type.is_integer() => in_base(args, 4),
            _ => recode(args, TEXT, |bytes, out| hex(bytes, UPPER_DIGITS, out)),
        },
    ),
    Function::new(&["bin", "to_binary"], "bin(n)", "An integer in binary.", |args| {
        in_base(args, 1)
    }),
    Function::new(
        &["unhex", "from_hex"],
        "unhex(text)",
        "The bytes that hexadecimal stands for.",
        |args| {
            let byte = |digits: &[u8]| {
                digits.iter().try_fold(0, |sum, &digit| {
                    Some(sum * 16 + char::from(digit).to_digit(16)? as u8)
                })
            };
            recode(args, BLOB, move |text, out| {
                text.rchunks(2).rev().try_for_each(|digits| byte(digits).map(|byte| out.push(byte)))
            })
        },
    ),
    Function::new(&["to_base64", "base64"], "to_base64(bytes)", "Bytes in Base64.", |args| {
        recode(args, TEXT, |bytes, out| {
            out.resize(bytes.len().div_ceil(3) * 4, 0);
            BASE64_STANDARD.encode_slice(bytes, out).ok().map(drop)
        })
    }),
    Function::new(
        &["from_base64", "unbase64"],
        "from_base64(text)",
        "The bytes that Base64 stands for.",
        |args| recode(args, BLOB, |text, out| BASE64_STANDARD.decode_vec(text, out).ok()),
    ),
    Function::new(&["encode"], "encode(text)", "A text's UTF-8 bytes.", |args| {
        recode(args, BLOB, |text, out| out.write_all(text).ok())
    }),
    Function::new(&["decode"], "decode(bytes)", "The text that UTF-8 bytes stand for.", |args| {
        recode(args, TEXT, |bytes, out| out.write_all(bytes).ok())
    }),
    Function::new(&["url_encode"], "url_encode(text)", "With percent escapes.", |args| {
        recode(args, TEXT, |text, out| {
            percent_encode(text, URL_ESCAPED).for_each(|part| append_text(out, part.as_bytes()));
            Some(())
        })
    }),
    Function::new(&["url_decode"], "url_decode(text)", "Without percent escapes.", |args| {
        recode(args, TEXT, |text, out| {
            out.extend(percent_decode(text));
            Some(())
        })
    }),
    Function::new(
        &["uuid", "gen_random_uuid"],
        "uuid()",
        "A random UUID, as text. It is no secret.",
        |args| {
            args.count(0, 0)?;
            let (mut high, mut low) = (random_words(), random_words());
            by_row(TEXT, move |_, out| {
                let mut bits =
                    u128::from(high() & !0xf000 | 0x4000) << 64 | u128::from(low() >> 2 | 1 << 63);
                let mut text = *b"xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
                for slot in text.iter_mut().rev().filter(|slot| **slot != b'-') {
                    (*slot, bits) = (LOWER_DIGITS[bits as usize % 16], bits >> 4);
                }
                out.push_bytes(&text)
            })
        },
    ),
];

fn hex(bytes: &[u8], digits: &[u8; 16], out: &mut Vec<u8>) -> Option<()> {
    out.extend(
        bytes
            .iter()
            .flat_map(|byte| [byte >> 4, byte & 15].map(|digit| digits[usize::from(digit)])),
    );
    Some(())
}

fn digest<D: Digest>(args: &mut Args<'_>) -> Result<Binding> {
    recode(args, TEXT, |bytes, out| hex(&D::digest(bytes), LOWER_DIGITS, out))
}

fn in_base(args: &mut Args<'_>, digit_bits: u32) -> Result<Binding> {
    args.expect(1, &[DataType::Int128])?;
    by_row(TEXT, move |row, out| {
        let value = row.get::<i128>(0);
        let mut bits =
            i64::try_from(value).map_or(value as u128, |narrow| u128::from(narrow as u64));
        out.push_with(((bits | 1).ilog2() / digit_bits + 1) as usize, |text| {
            for slot in text.iter_mut().rev() {
                (*slot, bits) =
                    (UPPER_DIGITS[bits as usize & ((1 << digit_bits) - 1)], bits >> digit_bits);
            }
        })
    })
}

/// A function from the bytes of a text or blob to others, which it writes to an empty list. `None` is for invalid input.
fn recode(
    args: &mut Args<'_>,
    result: DataType,
    convert: impl Fn(&[u8], &mut Vec<u8>) -> Option<()> + Send + 'static,
) -> Result<Binding> {
    if !(args.len() == 1 && args.type_of(0).is_view()) {
        args.expect(1, &[TEXT])?;
    }
    kernel(result, move |call| {
        let mut bytes = Vec::new();
        call.by_row(true, |row, out| {
            bytes.clear();
            match convert(row.bytes(0), &mut bytes) {
                Some(())
                    if result == BLOB || is_ascii(&bytes) || str::from_utf8(&bytes).is_ok() =>
                {
                    row.check_length(bytes.len()).and_then(|()| out.push_bytes(&bytes))
                }
                _ => row.fail(out),
            }
        })
    })
}
