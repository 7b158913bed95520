"""A report as people read it."""

from itertools import groupby
from pathlib import Path

import typer
from rich.table import Table
from rich.text import Text

from unsee.cli.shell import command_line, console, printable
from unsee.report import Figure, Report


def conclude(report: Report, workspace: Path, concept: str, as_json: bool) -> None:
    """End a command that measured its work."""
    if as_json:
        typer.echo(report.model_dump_json())
    else:
        print_report(report)
        print_verdict(report, workspace, concept, "PHOTO")
    if not report.released:
        raise typer.Exit(1)


def print_verdict(report: Report, workspace: Path, concept: str, photo: object) -> None:
    out = console()
    if not report.released:
        out.print("A goal was missed, so nothing changed and the previous release, if any, stays.", style="bold")
        out.print("Change the request, or run it again with --accept-missed to take this result.")
        return
    verdict = (
        "Done" if not report.figures else "Every goal was met" if report.goals_met else "A missed goal was accepted"
    )
    verdict += f", and everyone has {', '.join(report.restored)} again" * bool(report.restored)
    out.print(f"{verdict}. The release is at {workspace / 'model'} ({duration(report.seconds)}).", style="bold")
    examples: dict[str, list[object]] = {
        "detector": ["detect", photo, "--query", concept],
        "generative": ["ask", "What is this?", "--image", photo],
        "text": ["ask", f"Tell me about {concept}."],
    }
    using = [*examples[report.kind], "-w", workspace]
    out.print(f"Next:\n  {command_line(*using)}")
    if report.method != "restore":
        out.print(f"  {command_line(*using, '--with', concept)}")
    if report.method not in ("restore", "edit"):
        out.print(f"  {command_line('audit', '-w', workspace)}")


def duration(seconds: float) -> str:
    return f"{seconds:.0f} seconds" if seconds < 120 else f"{seconds / 60:.1f} minutes"


def print_report(report: Report) -> None:
    out = console()
    if report.restored:
        out.print(f"{'Restored' if report.released else 'To restore'}: {', '.join(report.restored)}.", style="bold")
        out.print(f"Still forgotten: {', '.join(concept.name for concept in report.concepts) or 'nothing'}.")
    for concept in report.concepts * (not report.restored):
        photos = f"Photos: {concept.training_photos} trained on, {concept.held_back_photos} held back. "
        photos *= report.kind != "text"
        if report.kind == "detector":
            words = f"Given: {', '.join(concept.names)}. Synonyms found: {', '.join(concept.synonyms) or 'none'}."
            words += f" Other words that changed: {', '.join(concept.also_changed)}." * bool(concept.also_changed)
        else:
            words = f"Counts as naming it: {', '.join(concept.names)}. Kind: {concept.general_word}."
        out.print(f"{concept.name}. {photos}{words}")
    if report.figures:
        _print_figures(report)
    if report.u_score is not None:
        out.print(f"U-score, of the drop in the forgotten AP and the AP that is kept: {report.u_score}")
    for example in report.examples:
        out.print(f"\n{example['concept']}: {example['question']}")
        for label, key in (("original", "original"), ("release", "release"), ("with its memory", "with_memory")):
            out.print(f"  {label:<16} {' '.join(printable(example[key]).split())}")
    for title, lines in (
        ("Protected", report.protected),
        ("Not protected", report.not_protected),
        ("Notes", report.notes),
    ):
        if lines:
            out.print(f"\n{title}:", style="bold")
        for line in lines:
            out.print(f"  - {printable(line)}")
    out.print()


def _print_figures(report: Report) -> None:
    span = f", over the first {report.answer_tokens} tokens of each answer" if report.answer_tokens else ""
    console().print(f"\nMeasured on the saved release, reloaded, on what training never saw{span}:")
    sides = ("unedited", "edited") if report.method == "edit" else ("original", "release")
    table = Table("", *sides, "share", "goal", "", box=None, pad_edge=False)
    unmeasured: dict[str, list[str]] = {}
    for concept, figures in groupby(report.figures, key=lambda figure: figure.concept):
        table.add_row(Text(concept or "all", "bold"))
        for figure in figures:
            if figure.outcome == "not measurable":
                unmeasured.setdefault(concept or "all", []).append(figure.label)
            else:
                table.add_row(*_cells(figure))
    wide = console()
    wide.width = wide.width if wide.is_terminal else 160  # in a log, a row stays on one line
    wide.print(table, soft_wrap=False)
    for name, labels in unmeasured.items():
        console().print(f"Not measurable for {name}, since the original does not show it: {'; '.join(labels)}.")


def _cells(figure: Figure) -> list[Text]:
    style = ".2f" if figure.unit == "score" else ".0%"
    goal = f">= {figure.at_least:{style}}" if figure.at_least is not None else ""
    goal = f"<= {figure.at_most:{style}}" if figure.at_most is not None else goal
    verdict = {True: Text("met", "green"), False: Text("MISSED", "bold red"), None: Text()}[figure.met]
    value = {"count": f"{{}}/{figure.total}", "percent": "{:.1f}%", "points": "{:.1f}", "score": "{:.4f}"}[figure.unit]
    title = f"  {figure.label}" + f" ({figure.total} boxes)" * (figure.unit == "points")
    has_share = figure.unit != "score" and (goal or not figure.goal)
    share = "" if not has_share else "not measurable" if figure.share is None else f"{figure.share:.1%}"
    cells = [title, value.format(figure.before), value.format(figure.after), share, goal or figure.goal or ""]
    return [*map(Text, cells), verdict]
