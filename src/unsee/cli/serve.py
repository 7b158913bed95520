"""`unsee serve`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from unsee.cli.shell import DeviceOption, DtypeOption, JsonOption, WorkspaceOption, console, reported_errors
from unsee.workspace import Workspace


def serve(
    workspace: WorkspaceOption,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 takes a free one.")] = 8000,
    require_key: Annotated[bool, typer.Option("--require-key", help="Refuse callers who send no key.")] = False,
    config: Annotated[Path | None, typer.Option(help="A TOML file of limits.")] = None,
    engine: Annotated[str | None, typer.Option(metavar="NAME", help="Let llama.cpp or vllm decode.")] = None,
    gguf: Annotated[Path | None, typer.Option(help="For llama.cpp: the release, converted.")] = None,
    mmproj: Annotated[Path | None, typer.Option(help="For llama.cpp: its projector, if it takes photos.")] = None,
    replicas: Annotated[int, typer.Option(help="How many processes of the engine to start.")] = 1,
    engine_command: Annotated[
        str | None, typer.Option(help="In place of `llama-server` or `vllm serve`. {replica} becomes 0, 1 and so on.")
    ] = None,
    device: DeviceOption = "auto",
    dtype: DtypeOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Serve the release over OpenAI's protocol. Each key gets the memories that were granted to it."""

    def ready(url: str) -> None:
        keyless = "is refused" if require_key else "gets the release with no memory"
        lines = [f"Serving at {url}", f"  Open that to try it. Clients take {url}/v1. A caller with no key {keyless}."]
        if not url.startswith(("http://127.", "http://[::1]")):
            lines.append("  Other machines can reach it, and keys travel unencrypted: put a TLS proxy in front.")
        console(stderr=True).print(*lines, sep="\n")
        if as_json:
            typer.echo(json.dumps({"url": url}))

    with reported_errors(as_json), suppress(KeyboardInterrupt):
        Workspace(workspace).serve(
            host=host,
            port=port,
            require_key=require_key,
            config=config,
            engine=engine,
            engine_command=engine_command,
            replicas=replicas,
            gguf=gguf,
            mmproj=mmproj,
            device=device,
            dtype=dtype,
            ready=ready,
        )
