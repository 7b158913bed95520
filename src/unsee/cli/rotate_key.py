"""`unsee rotate-key`."""

import typer

from unsee.cli.shell import JsonOption, WhoOption, WorkspaceOption, console, reported_errors
from unsee.workspace import Workspace


def rotate_key(workspace: WorkspaceOption, who: WhoOption = None, as_json: JsonOption = False) -> None:
    """Move the workspace to a new master key."""
    with reported_errors(as_json):
        rotation = Workspace(workspace).rotate_key(who=who)
    if as_json:
        typer.echo(rotation.model_dump_json())
        return
    console().print(
        f"{workspace} now opens with the key {rotation.new} alone. The old one, {rotation.old}, is still in "
        f"{rotation.key_file}, for other workspaces and for backups. Delete its line once none of them needs it."
    )
