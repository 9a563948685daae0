//! `LIKE` and its relatives.

use cupful_column::{Array, Buffer, DataType, Error, PartSearch, Result, Value, View};
use memchr::memmem::Finder;

use crate::kernel::{Call, Row, kernel};
use crate::signature::{Args, Binding};
use crate::{Expr, Function};

const TEXT: DataType = DataType::Text;

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        &["like"],
        "text LIKE pattern [ESCAPE c]",
        "Whether the text matches: % is any run, _ any character.",
        like,
    ),
    Function::new(&["ilike"], "text ILIKE pattern [ESCAPE c]", "LIKE, ignoring case.", |args| {
        args.expect(2, &[TEXT, TEXT, TEXT])?;
        let lowered =
            args.exprs.iter().map(|arg| Expr::call("lower", [arg.clone()]).map(Expr::folded));
        Expr::call("like", lowered.collect::<Result<Vec<_>>>()?).map(Binding::Rewrite)
    }),
    Function::new(
        &["starts_with", "prefix", "startswith"],
        "starts_with(text, part)",
        "Whether the text starts with the part.",
        |args| find_part(args, [false, true], |text, part| text.starts_with(part)),
    ),
    Function::new(
        &["ends_with", "suffix", "endswith"],
        "ends_with(text, part)",
        "Whether the text ends with the part.",
        |args| find_part(args, [true, false], |text, part| text.ends_with(part)),
    ),
    Function::new(
        &["contains"],
        "contains(text, part)",
        "Whether the part is in the text.",
        |args| {
            find_part(args, [true, true], |text, part| memchr::memmem::find(text, part).is_some())
        },
    ),
];

/// `open` says whether other text may come before the part, and after it.
fn find_part(
    args: &mut Args<'_>,
    open: [bool; 2],
    test: fn(&[u8], &[u8]) -> bool,
) -> Result<Binding> {
    args.expect(2, &[TEXT, TEXT])?;
    let compile = move |part: &str| {
        let ends = open.map(|open| open.then_some(Token::Run));
        Ok(ends[0].into_iter().chain(part.bytes().map(Token::Byte)).chain(ends[1]).collect())
    };
    matcher(args, compile, move |row| Ok(test(row.bytes(0), row.bytes(1))))
}

/// Tests whole batches while the second argument is constant, and otherwise a row at a time.
fn matcher(
    args: &Args<'_>,
    compile: impl Fn(&str) -> Result<Vec<Token>> + Send + 'static,
    test: impl Fn(&Row<'_>) -> Result<bool> + Send + 'static,
) -> Result<Binding> {
    /// Tokens are outside the budget.
    const MAX_COMPILED_BYTES: usize = 4096;
    if let Some(Value::Text(pattern)) = args.exprs[1].as_literal() {
        let pattern = Pattern::new(compile(pattern)?);
        return kernel(DataType::Boolean, move |call| pattern.test_all(call));
    }
    kernel(DataType::Boolean, move |call| {
        if call.constant_bytes(1).is_some_and(|pattern| pattern.len() <= MAX_COMPILED_BYTES)
            && let Value::Text(pattern) = call.args[1].value(0)
        {
            return Pattern::new(compile(&pattern)?).test_all(call);
        }
        call.by_row(true, |row, out| out.push(u8::from(test(row)?)))
    })
}

fn like(args: &mut Args<'_>) -> Result<Binding> {
    args.expect(2, &[TEXT, TEXT, TEXT])?;
    let escape = if args.len() == 3 { args.constant_text(2)? } else { String::new() };
    if escape.chars().count() > 1 {
        return Err(Error::query("the ESCAPE of a LIKE must be one character"));
    }
    let escape = escape.chars().next();
    let compile = move |pattern: &str| tokens(pattern, escape);
    matcher(args, compile, move |row| Ok(matches_tokens(&compile(row.text(1))?, row.bytes(0))))
}

#[derive(Clone, Copy, PartialEq)]
enum Token {
    Byte(u8),
    Character,
    Run,
}

fn tokens(pattern: &str, escape: Option<char>) -> Result<Vec<Token>> {
    let (mut tokens, mut characters) = (Vec::with_capacity(pattern.len()), pattern.chars());
    while let Some(character) = characters.next() {
        let literal = match character {
            _ if Some(character) == escape => characters
                .next()
                .ok_or_else(|| Error::data("a LIKE pattern ends in its escape character"))?,
            '%' | '_' => {
                tokens.push(if character == '%' { Token::Run } else { Token::Character });
                continue;
            }
            _ => character,
        };
        tokens.extend(literal.encode_utf8(&mut [0; 4]).bytes().map(Token::Byte));
    }
    Ok(tokens)
}

/// On a mismatch only the last `%` need take more, so the time is at most the product of the lengths.
fn matches_tokens(tokens: &[Token], text: &[u8]) -> bool {
    let next_character =
        |at: usize| at + 1 + text[at + 1..].iter().take_while(|&&byte| byte & 0xc0 == 0x80).count();
    // A run goes on at least until the byte that must follow it.
    let run_from = |next: usize, at: usize| match tokens.get(next) {
        Some(&Token::Byte(byte)) => at + text[at..].iter().take_while(|&&own| own != byte).count(),
        Some(_) => at,
        None => text.len(),
    };
    let (mut token, mut at, mut retry) = (0, 0, None);
    while at < text.len() {
        (token, at) = match (tokens.get(token), retry) {
            (Some(Token::Run), _) => *retry.insert((token + 1, run_from(token + 1, at))),
            (Some(Token::Character), _) => (token + 1, next_character(at)),
            (Some(&Token::Byte(byte)), _) if byte == text[at] => (token + 1, at + 1),
            (_, Some((next, run_end))) => {
                *retry.insert((next, run_from(next, next_character(run_end))))
            }
            (_, None) => return false,
        };
    }
    tokens[token..].iter().all(|&token| token == Token::Run)
}

/// Tests the rows that hold the longest of these parts, which most do not.
fn test_candidates(
    call: &Call<'_>,
    parts: &[Finder<'_>],
    test: impl Fn(&[u8]) -> bool,
) -> Result<Array> {
    const LEAST_RARE_BYTES: usize = 2;
    let part = parts.iter().max_by_key(|part| part.needle().len());
    let Some(part) = part.filter(|part| part.needle().len() >= LEAST_RARE_BYTES) else {
        return call.test_bytes(test);
    };
    let mut search = PartSearch::new(part.as_ref(), call.args[0].base().heap());
    call.test_bytes(|text| {
        (text.len() <= View::MAX_INLINE || search.find(text).is_some()) && test(text)
    })
}

enum Pattern {
    /// Literal parts with `%` between them.
    Parts { prefix: Vec<u8>, middle: Vec<Finder<'static>>, suffix: Vec<u8> },
    /// With the runs of literal bytes that it has.
    General(Vec<Token>, Vec<Finder<'static>>),
}

impl Pattern {
    fn new(tokens: Vec<Token>) -> Self {
        let bytes = |part: &[Token]| -> Option<Vec<u8>> {
            part.iter()
                .map(|token| if let Token::Byte(byte) = token { Some(*byte) } else { None })
                .collect()
        };
        match tokens
            .split(|&token| token == Token::Run)
            .map(bytes)
            .collect::<Option<Vec<Vec<u8>>>>()
            .as_deref()
        {
            Some([prefix, middle @ .., suffix]) => {
                let middle = middle.iter().map(|part| Finder::new(part).into_owned()).collect();
                Self::Parts { prefix: prefix.clone(), middle, suffix: suffix.clone() }
            }
            _ => {
                let parts =
                    tokens.split(|token| !matches!(token, Token::Byte(_))).filter_map(bytes);
                let parts = parts.map(|part| Finder::new(&part).into_owned()).collect();
                Self::General(tokens, parts)
            }
        }
    }

    fn test_all(&self, call: &Call<'_>) -> Result<Array> {
        match self {
            Self::General(tokens, parts) => {
                test_candidates(call, parts, |text| matches_tokens(tokens, text))
            }
            // Such a prefix is in every view, however long the text.
            Self::Parts { prefix, middle, suffix }
                if prefix.len() <= 4 && middle.is_empty() && suffix.is_empty() =>
            {
                let (wanted, mask) =
                    (View::new(prefix, 0).head >> 32, (1 << (8 * prefix.len())) - 1);
                let starts = |view: &View| {
                    u8::from((view.head >> 32 & mask == wanted) & (view.len() >= prefix.len()))
                };
                call.array(Buffer::collect(call.pool, call.flat(0)?.values().iter().map(starts))?)
            }
            Self::Parts { prefix, middle, suffix } => test_candidates(call, middle, |text| {
                let text =
                    if prefix.is_empty() { Some(text) } else { text.strip_prefix(&prefix[..]) };
                let inner = if suffix.is_empty() {
                    text
                } else {
                    text.and_then(|text| text.strip_suffix(&suffix[..]))
                };
                let after = |text: &'_ [u8], part: &Finder<'_>| {
                    part.find(text).map(|at| at + part.needle().len())
                };
                inner
                    .and_then(|inner| {
                        middle
                            .iter()
                            .try_fold(inner, |rest, part| Some(&rest[after(rest, part)?..]))
                    })
                    .is_some()
            }),
        }
    }
}
