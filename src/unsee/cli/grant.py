"""`unsee grant` and `unsee revoke`."""

import json
from typing import Annotated

import typer

from unsee.cli.shell import (
    JsonOption,
    RequestOption,
    WhoOption,
    WorkspaceOption,
    command_line,
    console,
    reported_errors,
)
from unsee.results import Grant
from unsee.workspace import Workspace


def grant(
    grantee: Annotated[str, typer.Argument(metavar="WHO", help="Whom the key is for.")],
    workspace: WorkspaceOption,
    concepts: Annotated[list[str] | None, typer.Argument(help="With none, the key gets the release alone.")] = None,
    expires: Annotated[str | None, typer.Option(help="A span such as 12h or 30d, or a date, in UTC.")] = None,
    who: WhoOption = None,
    request_id: RequestOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a key with which a caller of `unsee serve` gets these concepts back. It is printed once."""
    with reported_errors(as_json):
        made = Workspace(workspace).grant(grantee, concepts or [], expires=expires, who=who, request_id=request_id)
    if as_json:
        typer.echo(made.model_dump_json())
        return
    console(stderr=True).print(f"{summary(made)}\nThe key is shown only now, and cannot be looked up:")
    typer.echo(made.key)
    console(stderr=True).print(f"Next:\n  {command_line('serve', '-w', workspace)}")


def revoke(
    grantee: Annotated[str, typer.Argument(metavar="WHO", help="Whose keys to end, or the id of one key.")],
    workspace: WorkspaceOption,
    who: WhoOption = None,
    request_id: RequestOption = None,
    as_json: JsonOption = False,
) -> None:
    """End a caller's keys. A running server refuses them from its next request on."""
    with reported_errors(as_json):
        gone = Workspace(workspace).revoke(grantee, who=who, request_id=request_id)
    if as_json:
        typer.echo(json.dumps({"revoked": [each.model_dump(mode="json") for each in gone]}))
    else:
        console().print(*(f"Revoked: {summary(each)}" for each in gone), sep="\n")


def summary(made: Grant) -> str:
    until = f"until {made.expires:%Y-%m-%d %H:%M:%S} UTC" if made.expires else "with no end"
    return f"Key {made.id} of {made.grantee}, for {', '.join(made.concepts) or 'no memory'}, {until}."
