"""`unsee report`."""

from pathlib import Path
from typing import Annotated

import typer

from unsee.cli.shell import JsonOption, WhoOption, WorkspaceOption, console, reported_errors
from unsee.workflows.request_page import DEFAULT_REPORT
from unsee.workspace import Workspace


def report(
    request_id: Annotated[str, typer.Argument(help="Your own id for the request.")],
    workspace: WorkspaceOption,
    out: Annotated[Path, typer.Option(help="A folder for the page.")] = Path(DEFAULT_REPORT),
    who: WhoOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write one page on a request, to send on: who asked, what was done, and what still leaks."""
    with reported_errors(as_json):
        found = Workspace(workspace).report(request_id, out=out, who=who)
    if as_json:
        typer.echo(found.model_dump_json())
    else:
        console().print(
            found.state,
            f"The page is {found.page}. Entry {found.ledger_entry} of the ledger holds its digest.",
            sep="\n",
        )
