"""`unsee rebase`."""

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


def rebase(
    model: Annotated[str, typer.Argument(help="The release, fine-tuned further: a checkpoint or a LoRA.")],
    workspace: WorkspaceOption,
    config: ConfigOption = None,
    seed: Annotated[int, typer.Option(help="Decides every random draw.")] = 0,
    device: DeviceOption = "auto",
    dtype: DtypeOption = "auto",
    accept_missed: AcceptOption = False,
    who: WhoOption = None,
    request_id: RequestOption = None,
    reason: ReasonOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take a fine-tuned release as the workspace's base, and remove again any concept that came back."""
    with reported_errors(as_json), shown_progress() as progress:
        report = Workspace(workspace).rebase(
            model,
            config=config,
            seed=seed,
            device=device,
            dtype=dtype,
            accept_missed=accept_missed,
            who=who,
            request_id=request_id,
            reason=reason,
            progress=progress,
        )
    conclude(report, workspace, report.concepts[-1].name if report.concepts else "CONCEPT", as_json)
