"""As-of joins against pandas, on real flights and weather."""

import itertools

import pandas as pd
import pytest

CONDITIONS = {
    ("backward", True): "f.t >= w.t",
    ("backward", False): "f.t > w.t",
    ("forward", True): "f.t <= w.t",
    ("forward", False): "f.t < w.t",
    ("nearest", True): "nearest(f.t, w.t)",
    ("nearest", False): "nearest(f.t, w.t) AND f.t <> w.t",
}


@pytest.mark.parametrize("swapped", [False, True])
def test_flights_and_weather(cupful, tmp_path, outside, swapped):
    def load(name):
        frame = pd.read_csv(outside / "nycflights13" / f"{name}.csv.xz")
        minutes = pd.to_timedelta(frame.get("minute", 0), unit="min")
        times = pd.to_datetime(frame["time_hour"]) + minutes
        return pd.DataFrame({"origin": frame["origin"], "t": times, "id": frame.index})

    # Swapped, the right side is the large one, and full of ties.
    left, right = (load(name) for name in ["flights", "weather"][:: -1 if swapped else 1])
    left.to_parquet(tmp_path / "f.parquet")
    right.to_parquet(tmp_path / "w.parquet")
    options = itertools.product(CONDITIONS.items(), [None, 0, 20], ["origin", None])
    for ((direction, exact), condition), minutes, by in options:
        expected = pd.merge_asof(
            left.sort_values("t", kind="stable"),
            right.sort_values("t", kind="stable"),
            on="t",
            by=by,
            direction=direction,
            allow_exact_matches=exact,
            tolerance=None if minutes is None else pd.Timedelta(minutes=minutes),
        ).sort_values("id_x")
        terms = [condition, by and "f.origin = w.origin"]
        terms.append(minutes is not None and f"within(f.t, w.t, INTERVAL {minutes} MINUTE)")
        on = " AND ".join(filter(None, terms))
        sql = f"SELECT w.id FROM 'f.parquet' f ASOF LEFT JOIN 'w.parquet' w ON {on} ORDER BY f.id"
        cupful(sql, "-o", "out.parquet")
        found = pd.read_parquet(tmp_path / "out.parquet")["id"]
        assert found.fillna(-1).tolist() == expected["id_y"].fillna(-1).tolist(), on
