//! The scalar functions and operators, by family.

mod arithmetic;
mod comparison;
mod date_parts;
mod dates;
mod like;
mod maths;
mod text;

use cupful_column::{Error, Result};

use crate::{Function, near_miss};

/// Every function, under the title of its family.
pub fn functions() -> [(&'static str, &'static [Function]); 7] {
    [
        ("Arithmetic", arithmetic::FUNCTIONS),
        ("Comparison and nulls", comparison::FUNCTIONS),
        ("Maths", maths::FUNCTIONS),
        ("Text", text::FUNCTIONS),
        ("Patterns", like::FUNCTIONS),
        ("Dates and times", dates::FUNCTIONS),
        ("Parts of dates", date_parts::FUNCTIONS),
    ]
}

pub fn find_function(name: &str) -> Result<&'static Function> {
    let all = || functions().into_iter().flat_map(|(_, family)| family);
    all()
        .find(|function| function.names.iter().any(|known| known.eq_ignore_ascii_case(name)))
        .ok_or_else(|| {
            let error = Error::query(format!("there is no function named {name}"));
            match near_miss(name, all().flat_map(|function| function.names.iter().copied())) {
                Some(close) => error.with_help(format!("did you mean {close}?")),
                None => error,
            }
        })
}

pub(crate) fn is_volatile(name: &str) -> bool {
    name == "random"
}
