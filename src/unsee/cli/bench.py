"""`unsee bench`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table
from rich.text import Text

from unsee.bench.results import Benchmark, written
from unsee.bench.suites import DEFAULT_OUT, run_benchmark
from unsee.cli.shell import (
    DeviceOption,
    DtypeOption,
    JsonOption,
    console,
    is_first_process,
    printable,
    reported_errors,
    shown_progress,
)


def bench(
    suite: Annotated[str, typer.Argument(help="memory, detection, speed, queue or text.")],
    data: Annotated[Path, typer.Option(help="A folder of concepts' photos, of boxes, or of RWKU's or TOFU's rows.")],
    model: Annotated[str | None, typer.Option(help="By default SmolVLM-256M, SmolLM2-135M or OWL-ViT.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Every method on a small sample.")] = False,
    out: Annotated[Path, typer.Option(help="A folder for the tables and plots, and to resume from.")] = Path(
        DEFAULT_OUT
    ),
    method: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only these methods.")] = None,
    outside: Annotated[Path | None, typer.Option(help="Questions such as TextVQA, or boxes such as LVIS.")] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of sizes and settings.")] = None,
    seed: Annotated[int, typer.Option(help="Decides the concepts, the photos and every random draw.")] = 0,
    device: DeviceOption = "auto",
    dtype: DtypeOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Make the papers' tables or TOFU's, with every baseline, or measure a queue of requests, on your own model."""
    options: dict[str, Any] = {"model": model, "quick": quick, "out": out, "methods": method or [], "outside": outside}
    options |= {"config": config, "seed": seed, "device": device, "dtype": dtype, "distributed": True}
    with reported_errors(as_json), shown_progress() as progress:
        result = run_benchmark(suite, data=data, progress=progress, **options)
    if is_first_process():
        typer.echo(result.model_dump_json()) if as_json else _print_benchmark(result)


def _print_benchmark(result: Benchmark) -> None:
    out, table = console(), Table(box=None, pad_edge=False)
    for column in result.rows[0]:
        table.add_column(column.replace("_", " "), no_wrap=column == "method", overflow="fold")
    for row in result.rows:
        table.add_row(*(Text(written(value)) for value in row.values()))
    out.print(table, "", soft_wrap=False)
    if result.speedup is not None:
        out.print(f"{result.rows[0]['method']} was {result.speedup:g} times as fast as the plain recipe.", style="bold")
    out.print(*(f"  - {printable(note)}" for note in result.notes), sep="\n")
    out.print(f"Next: open {result.files[0]}, which has every table. The CSV files and plots are beside it.")
