"""A benchmark as files: Markdown, JSON, and a CSV file and a plot for each table."""

import io
import re
from pathlib import Path
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from unsee.bench.results import Benchmark, Table, written
from unsee.data.tables import csv_bytes
from unsee.files import write_atomically


def write(result: Benchmark, out: Path) -> Benchmark:
    files = {f"{result.suite}.md": _markdown(result).encode()}
    for table in result.tables:
        files[f"{result.suite}-{table.name}.csv"] = csv_bytes([table.rows[0], *(row.values() for row in table.rows)])
        files |= {f"{result.suite}-{table.name}.png": _plot(table)} if table.plotted else {}
    result = result.model_copy(update={"files": [out / name for name in (*files, f"{result.suite}.json")]})
    for name, content in (files | {f"{result.suite}.json": result.to_bytes()}).items():
        write_atomically(out / name, content)
    return result


def _markdown(result: Benchmark) -> str:
    def text(value: Any) -> str:
        return re.sub(r"([\\|<>\[\]*&])", r"\\\1", written(value))

    size = "quick" if result.quick else "full"
    lines = [
        f"# {result.suite}",
        "",
        text(f"{result.model}, {result.device}, {result.dtype}, seed {result.seed}, {size}."),
    ]
    for table in result.tables:
        grid = [list(table.rows[0]), ["---"] * len(table.rows[0]), *(row.values() for row in table.rows)]
        lines += ["", f"## {table.title}", "", *(f"| {' | '.join(map(text, row))} |" for row in grid)]
        lines += ["", f"![{table.title}]({result.suite}-{table.name}.png)"] * bool(table.plotted)
    return "\n".join([*lines, "", "## Notes", "", *(f"- {text(note)}" for note in result.notes), ""])


def _plot(table: Table) -> bytes:
    """A panel for each figure."""
    is_curve = table.across in ("requests", "epochs")
    width = 7 if is_curve else max(7, 3 + 0.3 * len(table.rows))
    figure = Figure(figsize=(width, 1 + 2.2 * len(table.plotted)), layout="constrained")
    panels = figure.subplots(len(table.plotted), sharex=True, squeeze=False)[:, 0]
    for panel, key in zip(panels, table.plotted, strict=True):
        (_curve if is_curve else _bars)(panel, table, key)
        panel.set_ylabel(key)
        panel.margins(y=0.15)
    panels[-1].set_xlabel(table.across)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    figure.suptitle(table.title)
    figure.savefig(content := io.BytesIO(), format="png", dpi=110)
    return content.getvalue()


def _colour(number: int) -> Any:
    return colormaps["tab20"]((2 * number + number // 10) % 20)


def _curve(panel: Axes, table: Table, key: str) -> None:
    for number, label in enumerate(dict.fromkeys(row[table.series] for row in table.rows)):
        rows = [row for row in table.rows if row[table.series] == label and row[key] is not None]
        panel.plot(*([row[at] for row in rows] for at in (table.across, key)), "o-", color=_colour(number), label=label)
    panel.locator_params("x", integer=True)


def _bars(panel: Axes, table: Table, key: str) -> None:
    """One for each of the series, at each value of the column across."""
    places, series = (list(dict.fromkeys(row[column] for row in table.rows)) for column in (table.across, table.series))
    is_grouped = table.across != table.series
    width = 0.8 / (len(series) if is_grouped else 1)
    for number, label in enumerate(series):
        rows = [row for row in table.rows if row[table.series] == label and row[key] is not None]
        shift = (number + 0.5) * width - 0.4 if is_grouped else 0
        positions = [places.index(row[table.across]) + shift for row in rows]
        bars = panel.bar(positions, [row[key] for row in rows], width, color=_colour(number), label=label)
        panel.bar_label(bars, fmt="%.3g", fontsize=7)
    panel.set_xticks(range(len(places)), map(written, places), rotation=90 * (len(places) > 8), parse_math=False)
