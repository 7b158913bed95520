"""`unsee restore`."""

from typing import Annotated

import typer

from unsee.cli.printing import conclude
from unsee.cli.shell import (
    AcceptOption,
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


def restore(
    concepts: Annotated[list[str], typer.Argument(help="Concepts whose requests were withdrawn.")],
    workspace: WorkspaceOption,
    device: DeviceOption = "auto",
    dtype: DtypeOption = "auto",
    accept_missed: AcceptOption = False,
    who: WhoOption = None,
    request_id: RequestOption = None,
    reason: ReasonOption = None,
    as_json: JsonOption = False,
) -> None:
    """Put concepts back into the release, for everyone."""
    with reported_errors(as_json), shown_progress() as progress:
        report = Workspace(workspace).restore(
            concepts,
            device=device,
            dtype=dtype,
            accept_missed=accept_missed,
            who=who,
            request_id=request_id,
            reason=reason,
            progress=progress,
        )
    conclude(report, workspace, concepts[-1], as_json)
