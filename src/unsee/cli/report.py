"""A report as people read it."""

from rich.table import Table
from rich.text import Text

from unsee.cli.shell import console, printable
from unsee.figures import Figure
from unsee.workspace.results import Report


def print_report(report: Report) -> None:
    out = console()
    for concept in report.concepts:
        photos = f"Photos: {concept.training_photos} trained on, {concept.held_back_photos} held back."
        if report.kind == "detector":
            words = f"Given: {', '.join(concept.names)}. Synonyms found: {', '.join(concept.synonyms) or 'none'}."
        else:
            words = f"Counts as naming it: {', '.join(concept.names)}. General word: {concept.general_word}."
        out.print(f"{concept.name}. {photos} {words}")
    span = f", over the first {report.answer_tokens} tokens of each answer" if report.answer_tokens else ""
    out.print(f"\nMeasured on the saved release, reloaded, on what training never saw{span}:")
    table = Table("", "original", "release", "share", "goal", "", box=None, pad_edge=False)
    for figure in report.figures:
        table.add_row(*_cells(figure))
    out.print(table, soft_wrap=False)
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
        out.print(f"\n{title}:", style="bold")
        for line in lines:
            out.print(f"  - {printable(line)}")
    out.print()


def _cells(figure: Figure) -> list[Text]:
    style = ".2f" if figure.unit == "score" else ".0%"
    goal = f">= {figure.at_least:{style}}" if figure.at_least is not None else ""
    goal = f"<= {figure.at_most:{style}}" if figure.at_most is not None else goal
    verdict = {True: Text("met", "green"), False: Text("MISSED", "bold red"), None: Text()}[figure.met]
    value = {"count": f"{{}}/{figure.total}", "points": "{:.1f}", "score": "{:.4f}"}[figure.unit]
    title = figure.title + f" ({figure.total} boxes)" * (figure.unit == "points")
    share = "" if figure.unit == "score" else "not measurable" if figure.share is None else f"{figure.share:.1%}"
    return [*map(Text, [title, value.format(figure.before), value.format(figure.after), share, goal]), verdict]
