"""`unsee forget`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from unsee.cli.report import conclude, duration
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
    console,
    is_first_process,
    reported_errors,
    shown_progress,
)
from unsee.methods.registry import DETECTOR, GENERATIVE
from unsee.report import Report
from unsee.results import Estimate
from unsee.workspace import Workspace

_METHODS = f"{', '.join(GENERATIVE)}. For a detector: {', '.join(DETECTOR)}."
_METHODS += " The default is the first, or for a detector with photos the second."


def forget(
    concepts: Annotated[list[str], typer.Argument(help="Names to forget. Quote a name of several words.")],
    workspace: WorkspaceOption,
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
    with reported_errors(as_json), shown_progress() as progress:
        options: dict[str, Any] = {"model": model, "images": images, "data": data, "method": method, "config": config}
        options |= {"aliases": aliases_of(alias or [], concepts), "keep": keep or [], "retain": retain or []}
        options |= {"seed": seed, "device": device, "dtype": dtype, "dry_run": dry_run, "accept_missed": accept_missed}
        options |= {"who": who, "request_id": request_id, "reason": reason, "distributed": True}
        options |= {"erased": erased or [], "base": base}
        result: Report | Estimate = Workspace(workspace).forget(concepts, progress=progress, **options)
    if not is_first_process():
        return
    if isinstance(result, Report):
        conclude(result, workspace, concepts[-1], as_json)
    elif as_json:
        typer.echo(result.model_dump_json())
    else:
        _print_estimate(result)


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
