"""`unsee edit`."""

from pathlib import Path
from typing import Annotated

import typer

from unsee.cli.printing import conclude
from unsee.cli.shell import (
    AcceptOption,
    ConfigOption,
    DeviceOption,
    DtypeOption,
    JsonOption,
    ReasonOption,
    RequestOption,
    WhoOption,
    WorkspaceOption,
    reported_errors,
    shown_progress,
)
from unsee.workspace import Workspace


def edit(
    concept: Annotated[str, typer.Argument(help="Whose memory to change.")],
    workspace: WorkspaceOption,
    rename: Annotated[str | None, typer.Option(metavar="NAME", help="What the memory is to call it.")] = None,
    fact: Annotated[tuple[str, str] | None, typer.Option(metavar="QUESTION ANSWER", help="An answer to give.")] = None,
    data: Annotated[Path | None, typer.Option(help="A file of questions and answers.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Roll the last edit back.")] = False,
    config: ConfigOption = None,
    device: DeviceOption = "auto",
    dtype: DtypeOption = "auto",
    accept_missed: AcceptOption = False,
    who: WhoOption = None,
    request_id: RequestOption = None,
    reason: ReasonOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change what a memory gives back. The release stays the same, byte for byte."""
    with reported_errors(as_json), shown_progress() as progress:
        report = Workspace(workspace).edit(
            concept,
            rename=rename,
            facts=dict([fact] if fact else []),
            data=data,
            undo=undo,
            config=config,
            device=device,
            dtype=dtype,
            accept_missed=accept_missed,
            who=who,
            request_id=request_id,
            reason=reason,
            progress=progress,
        )
    conclude(report, workspace, concept, as_json)
