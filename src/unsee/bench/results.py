"""What a benchmark returns."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, computed_field

from unsee.records import Record

Row = dict[str, Any]


class Table(BaseModel):
    name: str
    title: str
    rows: list[Row]
    across: str = "method"
    """The column along a plot's horizontal axis."""
    series: str = "method"
    """The column whose values each have a colour."""
    plotted: list[str] = []


class Benchmark(Record):
    suite: str
    model: str
    quick: bool
    seed: int
    device: str
    dtype: str
    tables: list[Table]
    speedup: float | None = None
    """Of the speed suite."""
    notes: list[str]
    files: list[Path] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def rows(self) -> list[Row]:
        """Those of the main table."""
        return self.tables[0].rows


def written(value: Any) -> str:
    return "n/a" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def percent(part: float, whole: float) -> float | None:
    return round(100 * part / whole, 1) if whole else None
