"""`inspect`: what unsee reads from a file or a folder, with no model."""

import os
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from unsee.data.boxes import read_boxes
from unsee.data.boxes.annotations import Annotated
from unsee.data.boxes.formats import files_by_format, format_of
from unsee.data.drawing import drawing_paths, drawn, save_drawing
from unsee.data.photos import Photo, is_photo, photos_at, read_photos
from unsee.data.questions import Conversation, metadata_files, read_and_summarise
from unsee.data.requests import RequestRow, holds_requests, read_requests
from unsee.data.summary import Summary
from unsee.errors import InputError

_DRAWN = 8


class Inspection(Summary):
    rows: list[dict[str, Any]]
    """One for each box, each question with its answer, each request, or each photo."""
    drawings: list[Path] = []


def inspect_data(
    path: str | PathLike[str], *, images: str | PathLike[str] | None = None, draw: str | PathLike[str] | None = None
) -> Inspection:
    """What `forget` would read from `path`, and what it would leave out. `draw` is a folder for a few photos' boxes."""
    path, root = Path(path).expanduser(), None if images is None else Path(images).expanduser()
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    if root and not root.is_dir():
        raise InputError(f"--images: there is no folder at {root}.")
    if files_by_format(path) if path.is_dir() else format_of(path) or path.suffix.lower() in (".xml", ".yaml", ".yml"):
        found = read_boxes(path, root)
        rows = [
            {"image": _place(each.photo), "label": row["label"], "box": row["box"]}
            for each in found.photos
            for row in each.objects.rows()
        ]
        drawings = [] if draw is None else _draw(found.photos, Path(draw).expanduser())
        return Inspection(**found.summary.model_dump(), rows=rows, drawings=drawings)
    if draw is not None:
        raise InputError(f"--draw is for boxes, and {path} holds none.")
    if holds_requests(path):
        requests, summary = read_requests(path, root)
        return Inspection(**summary.model_dump(), rows=[*map(_request_row, requests)])
    if metadata_files(path) if path.is_dir() else not is_photo(path):
        talks, summary = read_and_summarise(path, root)
        photos_at([talk.photo for talk in talks if talk.photo])
        return Inspection(**summary.model_dump(), rows=[row for talk in talks for row in _exchanges(talk)])
    rows = [{"image": _place(photo)} for photo in photos_at([Photo(path)])]
    summary = read_photos(path)[1] if path.is_dir() else Summary(path=str(path), format="photos", counts={"photos": 1})
    return Inspection(**summary.model_dump(), rows=rows)


def _exchanges(talk: Conversation) -> list[dict[str, Any]]:
    system = talk.turns[0].text if talk.turns[0].role == "system" else None
    texts, image = [turn.text for turn in talk.turns if turn.role != "system"], talk.photo and _place(talk.photo)
    pairs = zip(texts[::2], texts[1::2], strict=True)
    return [{"question": question, "answer": answer, "image": image, "system": system} for question, answer in pairs]


def _request_row(row: RequestRow) -> dict[str, Any]:
    given = {"aliases": row.aliases, "date": row.date, "requester": row.requester, "reason": row.reason}
    photos = sum(len(read_photos(folder)[0]) for folder in row.folders)
    return {"request_id": row.request_id, "concept": row.name} | given | {"photos": photos}


def _place(photo: Photo) -> str:
    return str(photo.path) if photo.embedded else os.path.normpath(photo.path.absolute())


def _draw(photos: Sequence[Annotated], folder: Path) -> list[Path]:
    """Spread over the data, since a fault may be in one split alone."""
    with_boxes = [each for each in photos if each.objects]
    chosen = with_boxes[:: -(-len(with_boxes) // _DRAWN)]
    labels = list(dict.fromkeys(label for each in chosen for label in each.objects.labels))
    paths = drawing_paths([each.photo for each in chosen], folder)
    for each, path in zip(chosen, paths, strict=True):
        save_drawing(drawn(each.photo.open(), each.objects, each.photo.size, labels, scored=False), path)
    return paths
