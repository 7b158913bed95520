"""`unsee log`."""

from pathlib import Path
from typing import Annotated

import typer

from unsee.cli.shell import JsonOption, WorkspaceOption, printable, reported_errors
from unsee.results import Log, Verification
from unsee.workspace import Workspace


def log(
    workspace: WorkspaceOption,
    verify: Annotated[bool, typer.Option("--verify", help="Check the ledger and the release.")] = False,
    public_key: Annotated[Path | None, typer.Option(help="Verify with your own copy of ledger.pub.")] = None,
    holding: Annotated[str | None, typer.Option(metavar="DIGEST", help="Verify that this entry is there.")] = None,
    reasons: Annotated[bool, typer.Option("--reasons", help="Show the reasons, which may name concepts.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show every change and every use of a memory, or verify the record. Neither needs the master key."""
    with reported_errors(as_json):
        opened, checking = Workspace(workspace), verify or public_key or holding
        found = opened.verify(public_key=public_key, holding=holding) if checking else opened.log(reasons=reasons)
    text = found.model_dump_json() if as_json else _listing(found) if isinstance(found, Log) else _verdict(found)
    typer.echo(text if as_json else printable(text))
    if isinstance(found, Verification) and not found.verified:
        raise typer.Exit(1)


def _listing(found: Log) -> str:
    lines = []
    for entry in found.entries:
        cells = [f"{entry.number:>4}", entry.time, entry.who, entry.action, ",".join(entry.concepts)]
        cells += [f"release {entry.release[:12]}", f"request {entry.request}" * bool(entry.request)]
        cells += [entry.outcome] if entry.outcome else []
        cells += [f"to {entry.grantee}"] * (entry.grantee not in (None, entry.who))
        # One line an entry, whatever the user typed.
        lines.append("  ".join(" ".join(cell.splitlines()) for cell in cells if cell))
        if entry.reason in found.reasons:
            lines.append(f"      reason: {' '.join(found.reasons[entry.reason].split())}")
    return "\n".join(lines)


def _verdict(found: Verification) -> str:
    if found.problems:
        return "\n".join(["The check FAILED.", *(f"  - {problem}" for problem in found.problems)])
    lines = [
        f"The ledger verifies with the key from {found.key_from}: {found.entries:,} entries, and the release matches.",
        f"Its last entry is {found.last}. Note that elsewhere, and --holding will show a rollback.",
    ]
    doubt = "Whoever rewrote a ledger could replace ledger.pub too. Give a copy of your own with --public-key."
    return "\n".join(lines + [doubt] * (found.key_from == "ledger.pub"))
