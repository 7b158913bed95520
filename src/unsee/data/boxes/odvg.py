"""ODVG JSON Lines: a photo a row, with classes under `detection` or a caption's phrases under `grounding`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unsee.data.boxes.annotations import Annotations, Region, numbers, reading
from unsee.data.tables import TableRow, read_rows
from unsee.errors import InputError


def read_odvg(path: Path, rows: Sequence[TableRow], found: Annotations) -> None:
    names = _label_map(path, found)
    for row in rows:
        with reading(row.place):
            fields = row.fields
            photo = found.find(path, [fields["filename"]], [path.parent, path.parent / "images"])
            size = numbers([fields["width"], fields["height"]], 2) if fields.get("width") else None
            if "detection" in fields or "grounding" not in fields:
                instances = fields["detection"]["instances"]
                found.add(
                    photo, size, [Region(_class_of(entry, names), numbers(entry["bbox"], 4)) for entry in instances]
                )
            if grounding := fields.get("grounding"):
                regions = [region for entry in grounding["regions"] for region in _regions_of(entry)]
                found.add(photo, size, regions, caption=str(grounding["caption"]))


def _label_map(path: Path, found: Annotations) -> dict[str, str]:
    for beside in (path.with_name(f"{path.stem}_label_map.json"), path.with_name("label_map.json")):
        if beside.is_file():
            fields = read_rows(beside, set())[0].fields
            with reading(beside):
                return {label: found.declare(name) for label, name in fields.items()}
    return {}


def _class_of(entry: Any, names: dict[str, str]) -> str:
    if entry.get("category"):
        return str(entry["category"])
    if (label := str(entry["label"]).removesuffix(".0")) not in names:
        raise InputError(f"the label {entry['label']} has no `category`, and is in no label_map.json beside the file.")
    return names[label]


def _regions_of(entry: Any) -> list[Region]:
    """One phrase may have several boxes, and one box several phrases."""
    boxes = entry["bbox"] if entry["bbox"] and isinstance(entry["bbox"][0], list) else [entry["bbox"]]
    phrases = [entry["phrase"]] if isinstance(entry["phrase"], str) else entry["phrase"]
    if not all(any(character.isalnum() for character in phrase) for phrase in phrases):
        raise InputError("a phrase is empty.")
    return [Region(phrase, numbers(box, 4)) for phrase in phrases for box in boxes]
