"""The `unsee` command: a thin shell over `unsee.Workspace`, and the only place that prints."""

import sys

import typer

from unsee.cli.ask import ask
from unsee.cli.audit import audit
from unsee.cli.bench import bench
from unsee.cli.demo import demo
from unsee.cli.detect import detect
from unsee.cli.edit import edit
from unsee.cli.erase import erase
from unsee.cli.export import export
from unsee.cli.forget import forget
from unsee.cli.grant import grant, revoke
from unsee.cli.inspect import inspect
from unsee.cli.log import log
from unsee.cli.rebase import rebase
from unsee.cli.report import report
from unsee.cli.restore import restore
from unsee.cli.rotate_key import rotate_key
from unsee.cli.serve import serve
from unsee.cli.status import status

app = typer.Typer(
    help="Make a vision-language model or a detector forget a concept, measure it, and give it back with a memory.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo,
    inspect,
    forget,
    audit,
    report,
    ask,
    detect,
    edit,
    restore,
    rebase,
    erase,
    grant,
    revoke,
    serve,
    export,
    bench,
    status,
    log,
    rotate_key,
):
    app.command()(command)


def main() -> None:
    # A terminal that cannot show a name must not cost the user the report.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="unsee")
