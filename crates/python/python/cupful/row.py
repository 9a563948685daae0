"""One row of a result."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import Any, SupportsIndex


class Row(tuple[Any, ...]):
    """A tuple whose values can also be had by name: `row["total"]` or `row.total`."""

    _fields: tuple[str, ...] = ()

    def __new__(cls, *values: Any, **named: Any) -> "Row":
        if values and named:
            raise TypeError("give a row its values by position or by name, not both")
        return to_rows(list(named), [values or named.values()])[0]

    def __getitem__(self, key: str | SupportsIndex | slice) -> Any:
        return self.as_dict()[key] if isinstance(key, str) else super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        if name not in self._fields:
            raise AttributeError(name)
        return self[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return Row, tuple(self), {"_fields": self._fields}

    def __repr__(self) -> str:
        pairs = [f"{name}={value!r}" for name, value in self.as_dict().items()]
        return f"Row({', '.join(pairs or map(repr, self))})"

    def as_dict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=False))

    asDict = as_dict


@lru_cache(maxsize=256)
def _row_class(fields: tuple[str, ...]) -> type[Row]:
    """Holds the names for all its rows, since a dictionary in each would cost more than the row."""
    return type("Row", (Row,), {"_fields": fields})


def to_rows(names: Sequence[str], values: Iterable[Iterable[Any]]) -> list[Row]:
    return list(map(partial(tuple.__new__, _row_class(tuple(names))), values))
