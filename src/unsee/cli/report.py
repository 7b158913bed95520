"""A report as people read it."""

from rich.table import Table
from rich.text import Text

from unsee.cli.shell import console, printable
from unsee.figures import Figure
from unsee.workspace.results import Report


def print_report(report: Report) -> None:
    out = console()
    for concept in report.concepts:
        out.print(
            f"{concept.name}. Photos: {concept.training_photos} trained on, {concept.held_back_photos} held back. "
            f"Counts as naming it: {', '.join(concept.names)}. General word: {concept.general_word}."
        )
    out.print(
        f"\nMeasured on the saved release, reloaded, in new wordings, over the first {report.answer_tokens} tokens "
        "of each answer:"
    )
    table = Table("", "original", "release", "share", "goal", "", box=None, pad_edge=False)
    for figure in report.figures:
        table.add_row(*_cells(figure))
    out.print(table, soft_wrap=False)
    for example in report.examples:
        out.print(f"\n{example['concept']}: {example['question']}")
        for label, key in (("original", "original"), ("release", "release"), ("with its memory", "with_memory")):
            out.print(f"  {label:<16} {' '.join(printable(example[key]).split())}")
    for title, lines in (
        ("Protected", report.protected),
        ("Not protected", report.not_protected),
        ("Notes", report.notes),
    ):
        out.print(f"\n{title}:", style="bold")
        for line in lines:
            out.print(f"  - {printable(line)}")
    out.print()


def _cells(figure: Figure) -> list[Text]:
    goal = f">= {figure.at_least:.0%}" if figure.at_least is not None else ""
    goal = f"<= {figure.at_most:.0%}" if figure.at_most is not None else goal
    verdict = {True: Text("met", "green"), False: Text("MISSED", "bold red"), None: Text()}[figure.met]
    cells = [
        figure.title,
        f"{figure.before}/{figure.total}",
        f"{figure.after}/{figure.total}",
        "not measurable" if figure.share is None else f"{figure.share:.1%}",
        goal,
    ]
    return [*map(Text, cells), verdict]
