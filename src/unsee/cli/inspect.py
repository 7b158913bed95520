"""`unsee inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from unsee.cli.shell import JsonOption, console, printable, reported_errors
from unsee.data.inspection import inspect_data

_SHOWN = 3


def inspect(
    path: Annotated[Path, typer.Argument(help="Boxes, questions, requests, or a folder of photos.")],
    images: Annotated[Path | None, typer.Option(help="Where its photos are, if not beside it.")] = None,
    draw: Annotated[Path | None, typer.Option(help="A folder for a few photos with their boxes.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show what unsee reads from a file or a folder, and what it leaves out. It needs no model."""
    with reported_errors(as_json):
        found = inspect_data(path, images=images, draw=draw)
    if as_json:
        typer.echo(found.model_dump_json())
        return
    rows = [", ".join(f"{key}: {value}" for key, value in row.items() if value) for row in found.rows[:_SHOWN]]
    lines = [*found.lines, *(f"  {row}" for row in rows), *[f"Drawn in {draw}."] * bool(found.drawings)]
    console().print(*map(printable, lines), sep="\n")
