"""The workloads that workloads.toml names."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Workload:
    name: str
    suite: str
    queries: list[str]
    tables: dict[str, str]
    output: str = "csv"
    ordered: bool = True

    def scripts(self, engine: str) -> list[Path]:
        """The query files, in an engine's own phrasing where it has one."""
        folder = HERE / "queries"
        own = [folder / engine / f"{name}.sql" for name in self.queries]
        return [path if path.exists() else folder / path.name for path in own]

    def statements(self, engine: str) -> list[str]:
        text = "\n".join(path.read_text() for path in self.scripts(engine))
        lines = [line for line in text.splitlines() if not line.startswith("--")]
        return [part for part in "\n".join(lines).split(";") if part.strip()]


def load() -> dict[str, Workload]:
    entries = tomllib.loads((HERE / "workloads.toml").read_text())
    return {name: Workload(name, **entry) for name, entry in entries.items()}
