"""YOLO: `data.yaml` names the classes and the splits, and each photo has a text file of normalised centre boxes."""

from pathlib import Path
from typing import Any

import yaml

from unsee.data.boxes.annotations import MAX_PHOTOS, Annotations, Region, numbers, reading
from unsee.data.photos import find_photos
from unsee.errors import InputError
from unsee.files import read_text

_MAX_BYTES = 16 << 20
_SLACK = 0.01


def read_yolo(path: Path, found: Annotations) -> None:
    """The `train` and `val` splits. unsee holds photos back itself, and leaves `test` to the user."""
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is over the limit of {_MAX_BYTES >> 20} MiB for a YAML file.")
    try:
        # Every value stays text, or a class called "no" would become false.
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML ({' '.join(str(error).split())}).") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is empty, or is not a mapping with `names` and `train`.")
    with reading(path):
        listed = content["names"]
        pairs = listed.items() if isinstance(listed, dict) else enumerate(listed if isinstance(listed, list) else [])
        names = {int(number): found.declare(name) for number, name in pairs}
        roots = [*(root / content.get("path", "") for root in found.roots), *found.roots]
        splits = [split for key in ("train", "val") for split in _listed(content.get(key))]
        photos = list(dict.fromkeys(photo for split in splits for photo in _photos_of(split, roots)))
    for photo in photos:
        labels = _labels_of(photo)
        lines = enumerate(read_text(labels).splitlines() if labels.is_file() else [], 1)
        regions = [_region(line, names, f"{labels}, line {number}") for number, line in lines if line.strip()]
        with reading(labels):
            found.add(str(photo), (1, 1), regions)


def _listed(value: Any) -> list[str]:
    return [] if not value or value == "null" else value if isinstance(value, list) else [value]


def _photos_of(split: str, roots: list[Path]) -> list[Path]:
    spelled = split.replace("\\", "/")
    # Exports often say ../train/images for a folder that lies beside the file.
    for place in (root.absolute() / name for name in (spelled, spelled.removeprefix("../")) for root in roots):
        if place.is_dir():
            return [photo.path for photo in find_photos(place, limit=MAX_PHOTOS)]
        if place.is_file():
            return [place.parent / line.strip() for line in read_text(place).splitlines() if line.strip()]
    raise InputError(f"the split {split!r} is not in {roots[0]}. --images names the data set's folder.")


def _labels_of(photo: Path) -> Path:
    before, images, after = photo.as_posix().rpartition("/images/")
    apart = Path(f"{before}/labels/{after}").with_suffix(".txt")
    return apart if images and apart.is_file() else photo.with_suffix(".txt")


def _region(line: str, names: dict[int, str], place: str) -> Region:
    with reading(place):
        number, *values = numbers(line.split(), len(line.split()))
        if number not in names:
            raise InputError(f"the class {number:g} is not among the `names`.")
        if not all(-_SLACK <= value <= 1 + _SLACK for value in values):
            raise InputError("coordinates must be shares of the photo's size, from 0 to 1.")
        if len(values) >= 6 and len(values) % 2 == 0:  # an outline
            return Region(names[number], (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])))
        x, y, width, height = numbers(values, 4)
        return Region(names[number], (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
