"""`unsee export`."""

from pathlib import Path
from typing import Annotated

import typer

from unsee.cli.shell import JsonOption, RequestOption, WhoOption, WorkspaceOption, console, reported_errors
from unsee.workspace import Workspace


def export(
    workspace: WorkspaceOption,
    kind: Annotated[str, typer.Option("--format", metavar="NAME", help="release; for a memory, peft, vllm, gguf.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    concepts: Annotated[list[str] | None, typer.Argument(help="Whose memory, if the workspace has several.")] = None,
    names: Annotated[bool, typer.Option("--names", help="Name the concepts in the card.")] = False,
    who: WhoOption = None,
    request_id: RequestOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the release with a model card, or a memory as an adapter for PEFT, vLLM, or llama.cpp and Ollama."""
    with reported_errors(as_json):
        opened = Workspace(workspace)
        made = opened.export(concepts or [], format=kind, out=out, names=names, who=who, request_id=request_id)
    if as_json:
        typer.echo(made.model_dump_json())
        return
    what = f"the memory of {', '.join(made.memories)}" if made.memories else "the release"
    done = f"Wrote {what} to {made.out}. Entry {made.ledger_entry} of the ledger has its digest."
    console().print(done, *made.notes, f"Next: read {made.out / 'README.md'}", sep="\n")
