"""Phrases and referring expressions with their boxes: from an ODVG file, or else derived from captions by a rule."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unsee.data.boxes import read_boxes
from unsee.data.boxes.annotations import Annotated, Annotations, reading
from unsee.data.names import Names
from unsee.data.photos import Photo
from unsee.data.tables import read_rows
from unsee.eval.detection import is_referring

GROUNDING, REFERRING = "grounding", "referring"
_OPENING = re.compile(r"\b(?:an?|the|two|three|some|several|his|her|their) (?:[\w-]+ ){0,2}$", re.IGNORECASE)
_FOLLOWING = re.compile(r"(?: [\w-]+){3,5}")


@dataclass(frozen=True, eq=False)
class Phrase:
    photo: Photo
    text: str
    task: str
    label: str | None
    """The class that it is about."""
    boxes: NDArray[np.float64]


def read_phrases(root: Path, val: Annotations, photos: Collection[Photo]) -> tuple[list[Phrase], list[str]]:
    """Those on these photos, and notes on where they come from."""
    names = {name: Names((name,), others=tuple(val.classes)) for name in val.classes}
    if (path := root / "grounding.jsonl").is_file():
        captioned = [each for each in read_boxes(path, None).photos if each.caption and each.photo in photos]
        return [phrase for each in captioned for phrase in _annotated(each, names)], []
    if not (path := root / "captions.json").is_file():
        return [], [
            "Phrase grounding and referring expressions need grounding.jsonl or captions.json, and did not run."
        ]
    images, captions = read_rows(root / "val.json", set())[0].fields, read_rows(path, set())[0].fields
    with reading(path):
        by_id = dict(zip(dict.fromkeys(str(image["id"]) for image in images["images"]), val.photos, strict=True))
        pairs = [(by_id.get(str(row["image_id"])), " ".join(row["caption"].split())) for row in captions["annotations"]]
    found = [phrase for each, text in pairs if each and each.photo in photos for phrase in derived(each, text, names)]
    distinct = {(phrase.photo, phrase.text.lower(), phrase.task): phrase for phrase in found}
    return list(distinct.values()), ["Phrases and referring expressions are derived from captions by a rule."]


def _annotated(each: Annotated, names: dict[str, Names]) -> Iterator[Phrase]:
    for text in dict.fromkeys(each.objects.labels):
        starts = {label: spans[0][0] for label in names if (spans := names[label].find(text))}
        task, label = REFERRING if is_referring(each) else GROUNDING, min(starts, key=starts.__getitem__, default=None)
        yield Phrase(each.photo, text, task, label, each.objects.only([text]).boxes)


def derived(each: Annotated, caption: str, names: dict[str, Names]) -> Iterator[Phrase]:
    """A class's name with the words that lead up to it. If the class has one box, also with the words that follow."""
    for label in dict.fromkeys(each.objects.labels):
        boxes = each.objects.only([label]).boxes
        for start, end in names[label].find(caption)[:1]:
            start = opening.start() if (opening := _OPENING.search(caption[:start])) else start
            yield Phrase(each.photo, caption[start:end], GROUNDING, label, boxes)
            if len(boxes) == 1 and (following := _FOLLOWING.match(caption, end)):
                yield Phrase(each.photo, caption[start : following.end()], REFERRING, label, boxes)
