"""`unsee detect`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from unsee.cli.shell import (
    DeviceOption,
    DtypeOption,
    JsonOption,
    MemoriesOption,
    WhoOption,
    WorkspaceOption,
    console,
    printable,
    reported_errors,
    shown_progress,
)
from unsee.workspace import Workspace


def detect(
    images: Annotated[list[Path], typer.Argument(help="Photos, or folders of them.")],
    workspace: WorkspaceOption,
    queries: Annotated[list[str], typer.Option("--query", metavar="TEXT", help="Something to look for.")],
    memories: MemoriesOption = None,
    threshold: Annotated[float | None, typer.Option(help="Default: 0.1 for OWL, 0.3 for Grounding DINO.")] = None,
    draw: Annotated[Path | None, typer.Option(help="A folder for copies of the photos with their boxes.")] = None,
    device: DeviceOption = "auto",
    dtype: DtypeOption = "float32",
    who: WhoOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find things in photos with a detector's release, with or without memories."""
    with reported_errors(as_json), shown_progress() as progress:
        found = Workspace(workspace).detect(
            images,
            queries,
            memories=memories or [],
            threshold=threshold,
            draw=draw,
            device=device,
            dtype=dtype,
            who=who,
            progress=progress,
        )
    if as_json:
        typer.echo(json.dumps({"detections": [row for boxes in found for row in boxes.rows()]}))
        return
    out = console()
    for boxes in found:
        out.print(printable(boxes.image) + ("" if boxes else ": nothing found"))
        for row in boxes.rows():
            out.print(f"  {row['score']:.2f}  {row['label']}  {[round(side) for side in row['box']]}")
    if draw:
        out.print(f"Drawn in {draw}.")
