//! Sizes as people write them.

use cupful_error::{Error, Result};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Reads `64MiB`, `1.5 GB` or `4096`. `MB` is a million bytes; `MiB` and a bare `M` are 2^20.
pub fn parse_size(text: &str) -> Result<u64> {
    let invalid = || {
        Error::query(format!("\"{text}\" is not a size")).with_help("write it like 64MiB or 2GB")
    };
    let trimmed = text.trim();
    let (number, unit) =
        trimmed.split_at(trimmed.find(char::is_alphabetic).unwrap_or(trimmed.len()));
    let unit_bytes: u64 = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "kib" => 1 << 10,
        "m" | "mib" => 1 << 20,
        "g" | "gib" => 1 << 30,
        "t" | "tib" => 1 << 40,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "tb" => 1_000_000_000_000,
        _ => return Err(invalid()),
    };
    let bytes = number.trim().parse::<f64>().map_err(|_| invalid())? * unit_bytes as f64;
    if (0.0..1e18).contains(&bytes) { Ok(bytes as u64) } else { Err(invalid()) }
}

pub fn format_size(bytes: u64) -> String {
    for (shift, unit) in [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")] {
        if bytes >> shift > 0 {
            return format!("{:.1} {unit}", bytes as f64 / (1u64 << shift) as f64);
        }
    }
    format!("{bytes} B")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn binary_and_decimal_units_differ() {
        assert_eq!(parse_size("64MiB").unwrap(), 64 << 20);
        assert_eq!(parse_size("1.5 gb").unwrap(), 1_500_000_000);
        for bad in ["", "MiB", "-1MiB", "12 parsecs", "nan"] {
            assert!(parse_size(bad).is_err(), "{bad}");
        }
    }
}
