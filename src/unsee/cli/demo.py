"""`unsee demo`."""

from pathlib import Path
from typing import Annotated

import typer

from unsee.cli.printing import print_report, print_verdict
from unsee.cli.shell import DeviceOption, DtypeOption, JsonOption, reported_errors, shown_progress
from unsee.demo import run_demo


def demo(
    out: Annotated[Path, typer.Option(help="Where the photos and the workspaces go.")] = Path("unsee-demo"),
    device: DeviceOption = "auto",
    dtype: DtypeOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Watch two small real models know a thing, forget it, and recall it with its memory."""
    with reported_errors(as_json), shown_progress() as progress:
        result = run_demo(out, device, dtype, progress)
    if as_json:
        typer.echo(result.model_dump_json())
    else:
        for story in (result.detector, result):
            print_report(story.report)
            print_verdict(story.report, story.workspace, story.report.concepts[0].name, story.photo)
            typer.echo()
        if result.detector.report.released:
            typer.echo(f"The detector before, after, and with its memory: {result.picture}")
    if not (result.detector.report.released and result.report.released):
        raise typer.Exit(1)
