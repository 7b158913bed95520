"""`unsee status`."""

import typer

from unsee.cli.report import print_report
from unsee.cli.shell import JsonOption, WorkspaceOption, console, reported_errors
from unsee.workspace.workspace import Workspace


def status(workspace: WorkspaceOption, as_json: JsonOption = False) -> None:
    """Show the original, the concepts, and the figures of the current release."""
    with reported_errors(as_json):
        found = Workspace(workspace).status()
    if as_json:
        typer.echo(found.model_dump_json())
        return
    out = console()
    out.print(f"Original: {found.original.name} ({found.original.digest[:12]})")
    out.print(f"Release:  {workspace / 'model'} ({found.release[:12]}), by {found.report.method}")
    for concept in found.concepts:
        out.print(f"  {concept.id}  {concept.state}  {concept.name}")
    out.print()
    print_report(found.report)
