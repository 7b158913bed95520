"""`unsee status`."""

import typer

from unsee.cli.grant import summary
from unsee.cli.printing import print_report
from unsee.cli.shell import JsonOption, WorkspaceOption, console, reported_errors
from unsee.workspace import Workspace


def status(workspace: WorkspaceOption, as_json: JsonOption = False) -> None:
    """Show the original, the concepts, the grants, and the figures of the current release."""
    with reported_errors(as_json):
        found = Workspace(workspace).status()
    if as_json:
        typer.echo(found.model_dump_json())
        return
    out = console()
    out.print(f"Original: {found.original.name} ({found.original.digest[:12]})")
    out.print(f"Release:  {workspace / 'model'} ({found.release[:12]}), by {found.report.method}")
    out.print(f"Ledger:   {found.ledger_entries:,} entries. Master key: {found.key}")
    for concept in found.concepts:
        edits = f"  ({concept.edits} edits)" * bool(concept.edits) + f" now {concept.new_name}" * bool(concept.new_name)
        typer.echo(f"  {concept.id}  {concept.state:<9}  {concept.name or '(name destroyed)'}{edits}")
    for grant in found.grants:
        out.print(summary(grant))
    out.print()
    print_report(found.report)
