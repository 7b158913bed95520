"""`unsee erase`."""

import sys
from typing import Annotated

import typer

from unsee.cli.shell import (
    JsonOption,
    ReasonOption,
    RequestOption,
    WhoOption,
    WorkspaceOption,
    command_line,
    console,
    printable,
    reported_errors,
)
from unsee.errors import InputError
from unsee.workspace import Workspace


def erase(
    concepts: Annotated[list[str], typer.Argument(help="Concepts whose requests are final.")],
    workspace: WorkspaceOption,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    who: WhoOption = None,
    request_id: RequestOption = None,
    reason: ReasonOption = None,
    as_json: JsonOption = False,
) -> None:
    """Destroy concepts' memories for good, and print a receipt. The release stays as it is."""
    with reported_errors(as_json):
        if not yes:
            question = f"Destroy the memory of {', '.join(concepts)}? It cannot be undone. [y/N] "
            console(stderr=True).print(printable(question), end="")
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise InputError("Nothing was erased. Answer y, or give --yes.")
        receipt = Workspace(workspace).erase(concepts, who=who, request_id=request_id, reason=reason)
    if as_json:
        typer.echo(receipt.model_dump_json())
        return
    lines = ", ".join(map(str, receipt.still_named_in))
    console().print(
        f"Erased: {', '.join(receipt.erased) or 'no memory'}. {receipt.note}",
        *[f"These signed entries of the ledger hold the name, and cannot change: {lines}."] * bool(lines),
        f"\nReceipt, to keep outside the workspace:\n{receipt.entry}\n{receipt.public_key}",
        f"Next:\n  {command_line('log', '-w', workspace, '--verify', '--holding', receipt.digest)}",
        sep="\n",
    )
