//! The scalar functions and operators, by family.

mod arithmetic;
mod codes;
mod comparison;
mod concat;
mod date_parts;
mod date_text;
mod dates;
mod find;
mod integers;
mod like;
mod maths;
mod printf;
mod regex;
mod replace;
mod spelling;
mod text;
mod zones;

use cupful_column::{Error, Result};

use crate::Function;

/// Every function, under the title of its family.
pub fn functions() -> [(&'static str, &'static [Function]); 16] {
    [
        ("Arithmetic", arithmetic::FUNCTIONS),
        ("Comparison and nulls", comparison::FUNCTIONS),
        ("Maths", maths::FUNCTIONS),
        ("Integers and bits", integers::FUNCTIONS),
        ("Text", text::FUNCTIONS),
        ("Finding text", find::FUNCTIONS),
        ("Joining text", concat::FUNCTIONS),
        ("Spelling", spelling::FUNCTIONS),
        ("Formatting", printf::FUNCTIONS),
        ("Patterns", like::FUNCTIONS),
        ("Regular expressions", regex::FUNCTIONS),
        ("Hashes and encodings", codes::FUNCTIONS),
        ("Dates and times", dates::FUNCTIONS),
        ("Parts of dates", date_parts::FUNCTIONS),
        ("Dates as text", date_text::FUNCTIONS),
        ("Time zones", zones::FUNCTIONS),
    ]
}

fn all() -> impl Iterator<Item = &'static Function> {
    functions().into_iter().flat_map(|(_, family)| family)
}

pub fn function_names() -> impl Iterator<Item = &'static str> {
    all().flat_map(|function| function.names.iter().copied())
}

pub fn find_function(name: &str) -> Result<&'static Function> {
    let found =
        all().find(|function| function.names.iter().any(|known| known.eq_ignore_ascii_case(name)));
    found.ok_or_else(|| Error::query(format!("there is no function named {name}")))
}

pub(crate) fn is_volatile(name: &str) -> bool {
    matches!(name, "random" | "uuid" | "error")
}
