"""Functions that have a quick way for plain text, on texts of every length, against DuckDB."""

import random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

MEASURES = ["levenshtein", "damerau_levenshtein", "jaro_similarity", "jaro_winkler_similarity"]
CONVERSIONS = ["upper", "lower", "strip_accents", "nfc_normalize", "url_encode", "hex", "md5"]
PATTERNS = ["%a_b%", "%é_", "_%ж%_b", "%_", "a%_é%%b%"]
# Matches that overlap, and lengths on both sides of the 32 bytes that are handled at once.
REPLACEMENTS = [
    f"replace(a, '{old}', '{new}')"
    for old in ["a", "aa", "aba", "a" * 9 + "b", "a" * 32, "a" * 33, ""]
    for new in ["", "xy", "z" * 32, "z" * 33]
]
SLICES = ["substr(a, 3, 12)", "substr(a, 2, 13)", "substr(a, length(b), 3)", "right(a, 14)"]


@pytest.mark.parametrize(
    ("letters", "calls"),
    [
        # DuckDB measures bytes, which are characters only in ASCII.
        ("abc", [f"{name}(a, b)" for name in MEASURES]),
        ("aaaaaaab", [*REPLACEMENTS, *SLICES, "replace(a, left(b, 2), b)"]),
        ("aaaé", [*REPLACEMENTS[:8], *SLICES, "replace(nullif(a, 'a'), 'é', 'e')"]),
        (
            "abZ éÉжЖßıİȺ\u212a\u0301\u0323한😀",
            [f"{name}(a)" for name in CONVERSIONS]
            + [f"a LIKE '{pattern}'" for pattern in PATTERNS]
            + ["to_base64(encode(a))", "bin(length(a) - 9)", "hex(length(a) - 9)"],
        ),
    ],
)
def test_texts_short_and_long(cupful, tmp_path, letters, calls):
    chance = random.Random(1)
    lengths = [chance.choice([4, 20, 80, 240]) for _ in range(2000)]
    texts = {
        name: ["".join(chance.choices(letters, k=chance.randint(1, most))) for most in lengths]
        for name in "ab"
    }
    pq.write_table(pa.table(texts), tmp_path / "in.parquet", use_dictionary=False)
    items = ", ".join(f"{call} AS c{index}" for index, call in enumerate(calls))
    query = f"SELECT {items} FROM '{tmp_path}/in.parquet'"
    cupful(f"COPY ({query}) TO 'out.parquet'")
    found = pq.read_table(tmp_path / "out.parquet").columns
    expected = zip(*duckdb.sql(query).fetchall(), strict=True)
    for call, column, values in zip(calls, found, expected, strict=True):
        assert column.to_pylist() == pytest.approx(list(values)), call


def test_a_replacement_too_long_is_refused_with_its_whole_length(cupful):
    with pytest.raises(ValueError, match="a text of 10000001 bytes"):
        cupful("SELECT replace(repeat('a', 1000000) || 'b', 'a', '0123456789')")
