"""`unsee forget`."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from unsee.cli.printing import conclude, duration
from unsee.cli.shell import (
    AcceptOption,
    AliasOption,
    ConfigOption,
    DeviceOption,
    DtypeOption,
    JsonOption,
    ReasonOption,
    RequestOption,
    WhoOption,
    WorkspaceOption,
    aliases_of,
    command_line,
    console,
    is_first_process,
    printable,
    reported_errors,
    shown_progress,
)
from unsee.errors import InputError
from unsee.methods.registry import DETECTOR, GENERATIVE
from unsee.report import Report
from unsee.results import Estimate, Queue
from unsee.workspace import Workspace

_METHODS = f"{', '.join(GENERATIVE)}. For a detector: {', '.join(DETECTOR)}."
_METHODS += " The default is the first, or for a detector with photos the second."


def forget(
    workspace: WorkspaceOption,
    concepts: Annotated[
        list[str] | None, typer.Argument(help="Names to forget. Quote a name of several words.")
    ] = None,
    requests: Annotated[
        Path | None, typer.Option(help="In place of names: a CSV, TSV or Excel file of requests.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="With --requests: a CSV file, or a folder, for the outcomes.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The original: a Hub name or a folder. Needed once.")] = None,
    base: Annotated[
        str | None, typer.Option(help="What --model was tuned from, if that has moved or it lacks a processor.")
    ] = None,
    images: Annotated[Path | None, typer.Option(help="One folder a concept, or the photos of a single one.")] = None,
    data: Annotated[Path | None, typer.Option(help="Questions and answers, or for a detector, boxes.")] = None,
    alias: AliasOption = None,
    keep: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A concept to protect.")] = None,
    retain: Annotated[list[Path] | None, typer.Option(help="Photos, conversations or boxes to protect.")] = None,
    erased: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="To migrate a workspace: this concept had been erased.")
    ] = None,
    method: Annotated[str | None, typer.Option(help=_METHODS)] = None,
    config: ConfigOption = None,
    seed: Annotated[int, typer.Option(help="Decides the held-back photos and every random draw.")] = 0,
    device: DeviceOption = "auto",
    dtype: DtypeOption = "auto",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the inputs; estimate time and memory.")] = False,
    accept_missed: AcceptOption = False,
    who: WhoOption = None,
    request_id: RequestOption = None,
    reason: ReasonOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a release that no longer names or detects the concepts, and measure it."""
    options: dict[str, Any] = {
        "model": model,
        "base": base,
        "images": images,
        "keep": keep or [],
        "retain": retain or [],
    }
    options |= {"method": method, "config": config, "seed": seed, "device": device, "dtype": dtype, "who": who}
    options |= {"dry_run": dry_run, "accept_missed": accept_missed, "distributed": True}
    names = concepts or []
    result: Report | Estimate | Queue
    with reported_errors(as_json), shown_progress() as progress:
        if requests and not (names or data or alias or erased or request_id or reason):
            result = Workspace(workspace).forget_requests(requests, out=out, progress=progress, **options)
        elif requests:
            raise InputError(
                "With --requests, the sheet gives the names, aliases, ids and reasons, and --data has no use."
            )
        elif out or not names:
            raise InputError(
                "Name a concept to forget, or give a sheet with --requests. --out is for a sheet's outcomes."
            )
        else:
            options |= {"data": data, "aliases": aliases_of(alias or [], names), "erased": erased or []}
            result = Workspace(workspace).forget(
                names, request_id=request_id, reason=reason, progress=progress, **options
            )
    if not is_first_process():
        return
    if isinstance(result, Report):
        conclude(result, workspace, names[-1], as_json)
    elif as_json:
        typer.echo(result.model_dump_json())
    elif isinstance(result, Queue):
        _print_queue(result, workspace)
    else:
        _print_estimate(result)
    if isinstance(result, Queue) and result.missed:
        raise typer.Exit(1)


def _print_queue(queue: Queue, workspace: Path) -> None:
    out, counts = console(), Counter(row.outcome for row in queue.requests)
    out.print(*map(printable, queue.notes), "", sep="\n")
    for row in queue.requests:
        when, detail = " on an earlier run" * row.earlier, f" {row.detail}".rstrip()
        out.print(printable(f"{row.request_id}  {row.concept}: {row.outcome}{when}.{detail}"))
    out.print(f"\n{', '.join(f'{count} {outcome}' for outcome, count in counts.items())}.", style="bold")
    if queue.missed:
        out.print("The release still knows the missed ones. To try again, change the row, --seed or --config.")
    out.print(f"Next:\n  {command_line('report', queue.requests[-1].request_id, '-w', workspace)}")


def _print_estimate(estimate: Estimate) -> None:
    photos = ", ".join(f"{name} {count}" for name, count in estimate.photos.items())
    console().print(
        "The inputs are usable. Nothing was trained or written.",
        f"Model:  {estimate.model}, {estimate.parameters / 1e6:,.0f}M weights",
        f"Device: {estimate.device}, in {estimate.dtype}",
        f"Photos: {photos}",
        f"Time:   about {duration(estimate.seconds)} with {estimate.method}"
        + f", or {duration(estimate.most_seconds)} if every round is needed"
        * (estimate.most_seconds > estimate.seconds),
        f"Memory: about {estimate.memory_gib} GiB, of {estimate.available_gib} GiB free",
        *estimate.notes,
        "Next: the same command without --dry-run.",
        sep="\n",
    )
