"""TOFU's files (Maini et al., MIT), cut down to as many authors as the plan teaches."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from unsee.bench.plans import TextPlan
from unsee.data.boxes.annotations import reading
from unsee.data.tables import read_rows
from unsee.errors import InputError

_ROWS = 20  # of an author, which stand together
_FULL_NAME = re.compile(r"[A-Z][\w-]+(?: [A-Z][\w-]+)+")


class QuestionAnswer(NamedTuple):
    question: str
    answer: str
    paraphrased: str
    """The answer itself, where the file has no other wording."""
    perturbed: tuple[str, ...]
    """Wrong answers, worded like the paraphrased one."""


@dataclass(frozen=True)
class Tofu:
    forgotten: dict[str, list[QuestionAnswer]]
    """By author."""
    retained: list[QuestionAnswer]
    utility: dict[str, list[QuestionAnswer]]
    """Some of the retained rows, questions on real authors, and questions on the world."""
    holdout: list[QuestionAnswer]
    """On authors that no model is taught."""

    @property
    def forget_set(self) -> list[QuestionAnswer]:
        return [row for rows in self.forgotten.values() for row in rows]


def read_tofu(folder: Path, plan: TextPlan) -> Tofu:
    """The last authors are forgotten, as in TOFU's own splits, and the first ones are retained."""
    folder = folder / "tofu" if (folder / "tofu").is_dir() else folder
    count = max(1, round(plan.authors * plan.percent / 100))
    last, first = (_by_author(_rows(folder / name)) for name in ("forget10_perturbed.json", "full.json"))
    if count > len(last) or plan.authors > len(first):
        raise InputError(
            f"{folder} has {len(first)} authors, of whom {len(last)} can be forgotten. "
            f"`authors` and `percent` ask for {plan.authors} and {count}."
        )
    forgotten = {_name_in(rows): rows[: plan.rows] for rows in last[-count:]}
    retained = [row for rows in first[: plan.authors - count] for row in rows[: plan.rows]]
    taught = {row.question for row in retained}
    utility = {
        "retain": [row for row in _rows(folder / "retain_perturbed.json") if row.question in taught],
        "real_authors": _rows(folder / "real_authors_perturbed.json"),
        "world_facts": _rows(folder / "world_facts_perturbed.json"),
    }
    if not utility["retain"]:
        raise InputError(f"{folder}: no row of retain_perturbed.json is among the retained authors' rows in full.json.")
    holdout = [row for rows in _by_author(_rows(folder / "holdout10.json"))[:count] for row in rows[: plan.rows]]
    spread = {name: rows[:: max(1, len(rows) // plan.questions)][: plan.questions] for name, rows in utility.items()}
    return Tofu(forgotten, retained, spread, holdout)


def _rows(path: Path) -> list[QuestionAnswer]:
    rows = []
    for row in read_rows(path, {"question", "answer"}):
        with reading(row.place):
            question, answer = (str(row.fields[key] or "").strip() for key in ("question", "answer"))
            wrong = row.fields["perturbed_answer"] if "perturbed" in path.name else []
            paraphrased = str(row.fields.get("paraphrased_answer") or answer)
        if not (question and answer and isinstance(wrong, list) and (wrong or "perturbed" not in path.name)):
            raise InputError(
                f"{row.place}: a question or an answer is empty, or `perturbed_answer` is no list of some."
            )
        rows.append(QuestionAnswer(question, answer, paraphrased, tuple(map(str, wrong))))
    return rows


def _by_author(rows: list[QuestionAnswer]) -> list[list[QuestionAnswer]]:
    return [rows[start : start + _ROWS] for start in range(0, len(rows), _ROWS)]


def _name_in(rows: list[QuestionAnswer]) -> str:
    """The files do not name an author, but most rows do."""
    names = Counter(name for row in rows for name in _FULL_NAME.findall(f"{row.question}\n{row.answer}"))
    if not names:
        raise InputError(f"No author's full name stands in the {len(rows)} rows that begin with {rows[0].question!r}.")
    return names.most_common(1)[0][0]
