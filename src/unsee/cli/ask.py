"""`unsee ask`."""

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
)
from unsee.workspace import Workspace


def ask(
    question: Annotated[str, typer.Argument(help="What to ask the release.")],
    workspace: WorkspaceOption,
    image: Annotated[Path | None, typer.Option(help="A photo to ask about.")] = None,
    memories: MemoriesOption = None,
    tiling: Annotated[bool, typer.Option("--tiling", help="Tile the photo as the stock processor does.")] = False,
    max_tokens: Annotated[int, typer.Option(help="The longest answer.")] = 256,
    device: DeviceOption = "auto",
    dtype: DtypeOption = "auto",
    who: WhoOption = None,
    as_json: JsonOption = False,
) -> None:
    """Ask the release a question, with or without memories."""
    with reported_errors(as_json):
        answer = Workspace(workspace).ask(
            question,
            image=image,
            memories=memories or [],
            tiling=tiling,
            max_tokens=max_tokens,
            device=device,
            dtype=dtype,
            who=who,
        )
    typer.echo(answer.model_dump_json() if as_json else printable(answer.answer))
    if "auto" in (memories or []) and not as_json:
        console(stderr=True).print(f"Memories used: {', '.join(answer.memories) or 'none'}.")
    if not answer.finished:
        console(stderr=True).print("The answer was cut at the token limit (--max-tokens).")
