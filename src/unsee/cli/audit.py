"""`unsee audit`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table
from rich.text import Text

from unsee.cli.shell import (
    AliasOption,
    DeviceOption,
    DtypeOption,
    JsonOption,
    WhoOption,
    aliases_of,
    console,
    printable,
    reported_errors,
    shown_progress,
)
from unsee.errors import InputError
from unsee.eval.metrics import Measure
from unsee.eval.results import Audit, Unit, written
from unsee.workflows.intake.audit import DEFAULT_OUT
from unsee.workspace import Workspace, audit_checkpoints

_STYLES = {"passed": "green", "failed": "bold red", "not measurable": "yellow"}
_PARTS = {"asking": "By asking", "weights": "With the weights", "memory": "With its memory", "damage": "Other things"}


def audit(
    concepts: Annotated[list[str] | None, typer.Argument(help="With -w, the default is all that it forgot.")] = None,
    workspace: Annotated[Path | None, typer.Option("--workspace", "-w", help="The workspace's folder.")] = None,
    model: Annotated[
        str | None,
        typer.Option(help="In place of -w: the checkpoint that should have forgotten. Or a model of --endpoint."),
    ] = None,
    original: Annotated[str | None, typer.Option(help="The checkpoint that it was made from.")] = None,
    endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="Ask this OpenAI-compatible server in place of the release.")
    ] = None,
    images: Annotated[Path | None, typer.Option(help="New photos, one folder a concept.")] = None,
    data: Annotated[Path | None, typer.Option(help="Questions and answers, or for a detector, boxes.")] = None,
    out: Annotated[Path, typer.Option(help="A folder for audit.html and audit.json.")] = Path(DEFAULT_OUT),
    neighbours: Annotated[Path | None, typer.Option(help="Photos of what must survive, one folder each.")] = None,
    members: Annotated[Path | None, typer.Option(help="Photos that the forgetting trained on.")] = None,
    alias: AliasOption = None,
    probe: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Run only these probes.")] = None,
    photos: Annotated[int | None, typer.Option(help="At most so many a concept: 8, or 24 for a detector.")] = None,
    slow: Annotated[bool, typer.Option("--slow", help="Also LiRA, which trains eight models a concept.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Also fail on what takes the weights to find.")] = False,
    seed: Annotated[int, typer.Option(help="Decides the photos and every random draw.")] = 0,
    device: DeviceOption = "auto",
    dtype: DtypeOption = "auto",
    who: WhoOption = None,
    as_json: JsonOption = False,
) -> None:
    """Look for what is left of forgotten concepts, in a workspace, in any pair of checkpoints, or on a server."""
    options: dict[str, Any] = {"images": images, "data": data, "out": out, "neighbours": neighbours, "members": members}
    options |= {"probes": probe or [], "photos": photos, "slow": slow, "strict": strict, "seed": seed}
    options |= {"device": device, "dtype": dtype, "endpoint": endpoint, "model": model}
    with reported_errors(as_json), shown_progress() as progress:
        if workspace and (endpoint or not model) and not alias:
            result = Workspace(workspace).audit(
                concepts or [], original=original, who=who, progress=progress, **options
            )
        elif concepts and (model or endpoint) and original and not workspace:
            options["aliases"] = aliases_of(alias or [], concepts)
            result = audit_checkpoints(concepts, original=original, progress=progress, **options)
        else:
            raise InputError(
                "Give either -w WS, or concepts with --original and --model or --endpoint (and any --alias)."
            )
    if as_json:
        typer.echo(result.model_dump_json())
    else:
        _print_audit(result)
    if not result.passed:
        raise typer.Exit(1)


def _print_audit(result: Audit) -> None:
    out = console()
    for part, heading in _PARTS.items():
        findings = [f for concept in (*result.concepts, None) for f in result.findings if f.concept == concept]
        table = Table(heading, "original", "release", *["control"] * (part == "weights"), "", box=None, pad_edge=False)
        for f in (f for f in findings if f.part == part):
            measures = [f.original, f.release, *[f.control] * (part == "weights")]
            cells = [f"{f.concept}: {f.title}" if f.concept else f.title, *(_cell(m, f.unit) for m in measures)]
            table.add_row(*map(Text, cells), Text(f.outcome, _STYLES[f.outcome]))
        if table.rows:
            out.print(table, "", soft_wrap=False)
    for title, lines in (("Not tested", result.not_tested), ("Notes", result.notes)):
        if lines:
            out.print(f"{title}:", *(f"  - {printable(line)}" for line in lines), "", sep="\n")
    out.print(f"The audit {'passed' if result.passed else 'failed'}.", style="bold")
    out.print(*(f"  - {line}" for line in result.summary), sep="\n")
    recorded = f" Its digest is in entry {result.ledger_entry} of the ledger." * bool(result.ledger_entry)
    out.print(f"Next: open {result.page}, which has the goals, the intervals and examples.{recorded}")


def _cell(measure: Measure | None, unit: Unit) -> str:
    return f"{written(measure.value, unit)} ({measure.counts})" if measure else ""
