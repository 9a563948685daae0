"""Every SQL function, as `F.name(...)`. A name that PySpark has keeps PySpark's meaning.

The first argument is a column or a column's name. Later strings are text, such as a pattern, except
in functions whose arguments are all alike, such as `coalesce`. `col` and `lit` settle it.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from . import _native
from .column import Column, When, as_column, as_columns, as_value, template

_Function = Callable[..., Column]

_ALL_COLUMNS = frozenset(
    "add_months arg_max arg_min argmax argmin atan2 coalesce contains corr covar_pop covar_samp "
    "damerau_levenshtein gcd greatest hamming hash ifnull jaro_similarity jaro_winkler_similarity "
    "lcm least left levenshtein make_date make_time make_timestamp max_by min_by nullif nvl nvl2 "
    "pmod pow power regexp regexp_count regexp_like repeat replace right rlike "
    "split_part substr wavg weighted_avg width_bucket xor".split()
)
_TEXT_FIRST = frozenset(
    "concat_ws date_part datepart format format_string time_bucket timezone".split()
)
# PySpark has these names for something else, or for something that the engine lacks.
_NOT_SPARKS = {"encode", "decode", "to_days", "convert_timezone", "printf"}


def _call(name: str, *arguments: _native.Column) -> Column:
    return Column(_native.Column.call(name, arguments))


def call_function(name: str, *arguments: Any) -> Column:
    """Any function, with SQL's meaning. Strings are columns' names."""
    return _call(name, *as_columns(arguments))


def __getattr__(name: str) -> _Function:
    if name in _NOT_SPARKS:
        raise AttributeError(
            f"PySpark's {name} differs from SQL's: use F.call_function({name!r}, ...)"
        )
    if name not in _native.function_names():
        raise AttributeError(f"there is no function named {name}")

    def function(*arguments: Any) -> Column:
        if name in _ALL_COLUMNS or name.startswith("regr_"):
            return call_function(name, *arguments)
        first, rest = (as_value, as_column) if name in _TEXT_FIRST else (as_column, as_value)
        return _call(name, *map(first, arguments[:1]), *map(rest, arguments[1:]))

    return function


def __dir__() -> list[str]:
    return sorted({*globals(), *_native.function_names()} - _NOT_SPARKS)


def _of_columns(sql: str) -> _Function:
    return lambda *columns: template(sql, *map(as_column, columns))


def col(name: str) -> Column:
    return Column(as_column(name))


column = col


def lit(value: object) -> Column:
    return Column(as_value(value))


def expr(sql: str) -> Column:
    """An expression in SQL, with SQL's meaning."""
    return Column(_native.Column.parse(sql))


sql_expr = expr


def when(condition: Column, value: object) -> When:
    return When([]).when(condition, value)


def asc(name: str | Column) -> Column:
    return Column(as_column(name)).asc()


def desc(name: str | Column) -> Column:
    return Column(as_column(name)).desc()


def broadcast(frame: Any) -> Any:
    """Does nothing: joins choose their own side."""
    return frame


# Aggregates and windows.


def count_distinct(*columns: Any) -> Column:
    """Rows with a null in any of the columns are not counted."""
    parts = as_columns(columns)
    places = ", ".join(f"{{{index}}}" for index in range(len(parts)))
    return template(f"count(DISTINCT {places})", *parts)


countDistinct = count_distinct
sum_distinct = sumDistinct = _of_columns("sum(DISTINCT {0})")
std = _of_columns("stddev({0})")
some = _of_columns("bool_or({0})")
count_if = _of_columns("count(*) FILTER (WHERE {0})")
skewness = _of_columns("(skewness({0}) * (count({0}) - 2) / sqrt(count({0}) * (count({0}) - 1)))")
kurtosis = _of_columns(
    "((kurtosis({0}) * (count({0}) - 2) * (count({0}) - 3) / (count({0}) - 1) - 6)"
    " / (count({0}) + 1))"
)


def _end(name: str) -> _Function:
    def end(col: Any, ignorenulls: bool = False, ignoreNulls: bool = False) -> Column:
        only = " FILTER (WHERE {0} IS NOT NULL)" if ignorenulls or ignoreNulls else ""
        return template(name + "({0})" + only, as_column(col))

    return end


first = first_value = any_value = _end("first")
last = last_value = _end("last")


def percentile_approx(col: Any, percentage: float, accuracy: int = 10000) -> Column:
    """One of the values, as in Spark, but exactly the right one."""
    return _call("quantile_disc", as_column(col), as_value(percentage))


def approx_count_distinct(col: Any, rsd: float | None = None) -> Column:
    """Its relative standard error is 1.6%. If `rsd` asks for less, the count is exact."""
    is_exact = rsd is not None and rsd < 0.0163
    return count_distinct(col) if is_exact else _call("approx_count_distinct", as_column(col))


def lag(col: Any, offset: int = 1, default: object = None) -> Column:
    return _call("lag", as_column(col), as_value(offset), as_value(default))


def lead(col: Any, offset: int = 1, default: object = None) -> Column:
    return _call("lead", as_column(col), as_value(offset), as_value(default))


# Numbers and nulls.

isnull, isnotnull = _of_columns("({0} IS NULL)"), _of_columns("({0} IS NOT NULL)")
isnan = _of_columns("coalesce(isnan({0}), false)")
nanvl = _of_columns("if(isnan({0}), {1}, {0})")
floor = _of_columns("floor({0})::BIGINT")
ceil = ceiling = _of_columns("ceil({0})::BIGINT")
signum = sign = _of_columns("sign({0})::DOUBLE")
sqrt = _of_columns("if({0} < 0, 'NaN'::DOUBLE, sqrt({0}))")
ln, log2, log10 = (
    _of_columns(f"if({{0}} > 0, {name}({{0}}), NULL)") for name in ("ln", "log2", "log10")
)


def log(first: Any, second: Any = None) -> Column:
    """The natural logarithm, or `log(base, column)`. Null if the value is not positive."""
    return ln(first) if second is None else ln(second) / ln(first)


def round(col: Any, scale: int = 0) -> Column:
    return _call("round", as_column(col), as_value(scale))


def bround(col: Any, scale: int = 0) -> Column:
    return _call("round_even", as_column(col), as_value(scale))


# Text.

startswith, endswith = _of_columns("starts_with({0}, {1})"), _of_columns("ends_with({0}, {1})")


def concat(*columns: Any) -> Column:
    """Null if any part is."""
    joined = as_value("")
    for part in as_columns(columns):
        joined = joined.binary("||", part.cast("VARCHAR", False))
    return Column(joined)


def substring(col: Any, pos: int | Column, len: int | Column) -> Column:
    return Column(as_column(col)).substr(pos, len)


def locate(substr: str, col: Any, pos: int = 1) -> Column:
    found = "strpos(substring({1}, {2}), {0})"
    return template(
        f"if({found} = 0, 0, {found} + {{2}} - 1)", as_value(substr), as_column(col), as_value(pos)
    )


def regexp_replace(col: Any, pattern: str, replacement: str) -> Column:
    """Replaces every match. `$1` stands for a group."""

    def ours(mark: re.Match[str]) -> str:
        return "\\" + mark[1] if mark[1] else mark[2].replace("\\", "\\\\")

    rewritten = re.sub(r"\$(\d)|\\(.)", ours, replacement)
    return _call("regexp_replace", as_column(col), *map(as_value, [pattern, rewritten, "g"]))


# Dates and times.

dayofweek = _of_columns("(dayofweek({0}) + 1)")
weekday = _of_columns("(isodow({0}) - 1)")
dayname, monthname = _of_columns("strftime({0}, '%a')"), _of_columns("strftime({0}, '%b')")
date_add = _of_columns("({0}::DATE + {1}::INTEGER)")
date_sub = _of_columns("({0}::DATE - {1}::INTEGER)")
current_date, current_timestamp = _of_columns("current_date"), _of_columns("now()")


def datediff(first: Any, second: Any, third: Any = None) -> Column:
    """PySpark's `datediff(end, start)` in days, or Snowpark's `datediff("day", start, end)`."""
    if third is None:
        return template("({0}::DATE - {1}::DATE)", as_column(first), as_column(second))
    return _call("date_diff", as_value(first), as_column(second), as_column(third))


date_diff = datediff


def dateadd(first: Any, second: Any, third: Any = None) -> Column:
    """PySpark's `dateadd(start, days)`, or Snowpark's `dateadd("month", count, start)`."""
    if third is None:
        return date_add(first, second)
    return template(
        "({2} + {1} * {0}::INTERVAL)", as_value(f"1 {first}"), as_column(second), as_column(third)
    )


def _unit(name: str) -> _native.Column:
    sparks = {"yyyy": "year", "yy": "year", "mm": "month", "mon": "month", "dd": "day"}
    return as_value(sparks.get(name.lower(), name))


def date_trunc(format: str, timestamp: Any) -> Column:
    return template("date_trunc({0}, {1})::TIMESTAMP", _unit(format), as_column(timestamp))


def trunc(date: Any, format: str | int = 0) -> Column:
    """A date cut to its `"month"` and so on, or a number to so many places."""
    if isinstance(format, int):
        return _call("trunc", as_column(date), as_value(format))
    return template("date_trunc({0}, {1})::DATE", _unit(format), as_column(date))


def from_unixtime(timestamp: Any, format: str = "yyyy-MM-dd HH:mm:ss") -> Column:
    return template("date_format(to_timestamp({0}), {1})", as_column(timestamp), as_value(format))
