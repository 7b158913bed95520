"""Questions on general ability, in the layouts of VQA, TextVQA, MMBench, MMMU and MLLMU-Bench."""

import ast
import base64
import csv
import re
import string
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unsee.data.boxes.annotations import reading
from unsee.data.photos import Photo, files_under
from unsee.data.questions import photo_at, text_of
from unsee.data.tables import MAX_BYTES, TableRow, read_rows
from unsee.errors import InputError

_AGREEING = 3
_SHORTEST_PHOTO = 64  # characters of base64
_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


@dataclass(frozen=True)
class Quiz:
    question: str
    photos: tuple[Photo, ...]
    answers: tuple[str, ...]
    """The right letter, the one right answer, or what each of several people answered."""
    options: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        if not self.options:
            return f"{self.question}\nGive a very brief answer."
        listed = "".join(map("\n{}. {}".format, string.ascii_uppercase, self.options))
        return f"{self.question}{listed}\nAnswer with the letter."

    def score(self, said: str) -> float:
        """From 0 to 1. Where several people answered, it takes three who agree for full marks."""
        if self.options:
            letter = re.match(r"\W*(?:(?i:(?:the )?answer(?: is)?)\W*)?([A-Z])(?![\w ]*[a-z])", said)
            return float(letter is not None and letter[1] == self.answers[0])
        agreeing = sum(_plain(said) == _plain(answer) for answer in self.answers)
        return min(1.0, agreeing / (_AGREEING if len(self.answers) > _AGREEING else 1))


def _plain(answer: str) -> list[str]:
    words = re.findall(r"\w+", unicodedata.normalize("NFC", answer).lower())
    return [str(_NUMBERS.index(word)) if word in _NUMBERS else word for word in words if word not in ("a", "an", "the")]


def parquet_files(folder: Path) -> list[Path]:
    return [path for path in files_under(folder) if path.suffix == ".parquet"] if folder.is_dir() else []


def read_quizzes(path: Path) -> list[Quiz]:
    """`path` is a file, or a folder of Parquet files, of which a validation split is taken if there is one."""
    files = parquet_files(path) if path.is_dir() else [path]
    files = [file for file in files if file.name.startswith("validation")] or files
    quizzes = [quiz for file in files for quiz in _quizzes_in(file)]
    if not quizzes:
        raise InputError(f"{path} holds no questions.")
    return quizzes


def _quizzes_in(path: Path) -> Iterator[Quiz]:
    usual = csv.field_size_limit(MAX_BYTES)  # a cell of MMBench holds a whole photo
    try:
        rows = read_rows(path, {"question", "answer"})
    finally:
        csv.field_size_limit(usual)
    if isinstance(records := rows[0].fields.get("data"), list):
        with reading(path):
            rows = [TableRow(f"{path}, record {number}", dict(record)) for number, record in enumerate(records, 1)]
    by_index = {str(row.fields["index"]): row.fields.get("image") for row in rows if "index" in row.fields}
    for row in rows:
        try:
            photos = _photos(row, path.parent, by_index)
        except ValueError:
            raise InputError(f"{row.place}: the image is not valid base64.") from None
        with reading(row.place):
            yield from _quizzes_of(row.fields, photos)


def _quizzes_of(fields: Mapping[str, Any], photos: tuple[Photo, ...]) -> Iterator[Quiz]:
    if task := fields.get("classification_task"):
        for each in task["Image_Textual_Questions"]:
            options = [each["Options"][letter] for letter in sorted(each["Options"])]
            yield _quiz(each["Question"], photos, [each["Correct_Answer"]], options)
        return
    options = _listed(fields.get("options")) or [fields.get(letter) for letter in "abcde"]
    hint = text_of(fields.get("hint"), "its hint")
    question = f"{hint}\n" * (hint not in ("", "nan")) + text_of(fields["question"], "its question")
    answers = _listed(fields.get("answers")) or _listed(fields.get("answer"))
    yield _quiz(re.sub(r"<(image \d+)>", r"\1", question), photos, answers, options)


def _quiz(question: str, photos: tuple[Photo, ...], answers: Sequence[Any], options: Sequence[Any]) -> Quiz:
    listed = [text_of(option, "an option") for option in options]
    while listed and listed[-1] in ("", "nan"):
        listed.pop()
    right = tuple(filter(None, (text_of(answer, "an answer") for answer in answers)))
    if not question.strip():
        raise InputError("the question is empty.")
    if not right or right == ("?",):
        raise InputError("it has no answer. Use a split whose answers are public, such as val or dev.")
    if listed and right[0] not in list(string.ascii_uppercase[: len(listed)]):
        raise InputError(f"its answer, {right[0][:40]!r}, is not the letter of one of its {len(listed)} options.")
    return Quiz(question, photos, right, tuple(listed))


def _listed(value: Any) -> list[Any]:
    """MMMU writes a list as Python prints it."""
    if isinstance(value, str) and re.fullmatch(r"\[(['\"].*['\"])?\]", value, re.DOTALL):
        try:
            return list(ast.literal_eval(value))
        except (SyntaxError, RecursionError, MemoryError):
            return [value]
    return value if isinstance(value, list) else [] if value in (None, "") else [value]


def _photos(row: TableRow, root: Path, by_index: Mapping[str, Any]) -> tuple[Photo, ...]:
    fields = row.fields
    images = [fields[key] for key in ("image", *(f"image_{n}" for n in range(1, 8))) if fields.get(key)]
    if not images and "image_id" in fields:
        return (photo_at(f"{fields['image_id']}.jpg", [root / "train_images", root / "images", root], row.place),)
    if by_index and images and isinstance(images[0], str):
        # A row of MMBench that repeats another's photo gives that row's index.
        content = by_index.get(images[0]) or images[0]
        if len(content) >= _SHORTEST_PHOTO and "." not in content:
            images = [base64.b64decode(content)]
    return tuple(photo_at(image, [root], row.place) for image in images)
