"""What every reader of boxes returns, and the checks that they share."""

import math
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from unsee.data.detections import Detections
from unsee.data.names import clean_name, name_key
from unsee.data.photos import Photo
from unsee.errors import InputError

MAX_PHOTOS = 500_000
_SHAPE_TOLERANCE = 0.02


class Region(NamedTuple):
    label: str
    box: tuple[float, float, float, float]
    """Corners."""
    crowd: bool = False


@dataclass(frozen=True, eq=False)
class Annotated:
    photo: Photo
    objects: Detections
    crowds: Detections
    """Areas in which a detection is neither right nor wrong: COCO's crowds, and VOC's difficult objects."""
    caption: str | None = None
    """If there is one, the labels are phrases of it, and the photo may show other things that have no box."""


@dataclass
class Annotations:
    roots: Sequence[Path]
    """Where photos are looked for, in turn."""
    photos: list[Annotated] = field(default_factory=list)
    _spellings: dict[str, str] = field(default_factory=dict)
    _resized: list[Path] = field(default_factory=list)

    @property
    def classes(self) -> list[str]:
        """Declared or used. Phrases are not classes."""
        return list(self._spellings.values())

    @property
    def notes(self) -> list[str]:
        if not self._resized:
            return []
        count, first = len(self._resized), self._resized[0]
        return [f"{count} photos, such as {first}, are not the size that is annotated. Their boxes were scaled to fit."]

    def declare(self, typed: Any) -> str:
        """The one spelling under which a class goes."""
        if not isinstance(typed, str | int):
            raise ValueError(f"{reprlib.repr(typed)} is not a class name")
        name = clean_name(str(typed))
        return self._spellings.setdefault(name_key(name), name)

    def add(
        self, file_name: str, size: tuple[float, float] | None, regions: Iterable[Region], caption: str | None = None
    ) -> None:
        """`size` is the width and height that the boxes refer to; (1, 1) for shares, and None if it is not stated."""
        if len(self.photos) >= MAX_PHOTOS:
            raise InputError(f"over the limit of {MAX_PHOTOS:,} photos.")
        photo = self._find(file_name)
        actual, size = np.array(photo.size), size or photo.size
        if size != (1, 1) and size != photo.size:
            if not abs(size[0] * actual[1] - size[1] * actual[0]) <= _SHAPE_TOLERANCE * size[0] * actual[1] > 0:
                raise InputError(
                    f"it is annotated as {size[0]:g} x {size[1]:g}, but {photo.path} is {actual[0]} x {actual[1]} "
                    "when upright. Boxes must refer to the photo as its EXIF orientation shows it."
                )
            self._resized.append(photo.path)
        regions = list(regions)
        for label, (left, top, right, bottom), _ in regions:
            if right < left or bottom < top or left > size[0] or top > size[1] or right < 0 or bottom < 0:
                raise InputError(f"a box of {label!r} lies outside the photo, or its corners are swapped.")

        def gathered(crowd: bool) -> Detections:
            chosen = [region for region in regions if region.crowd == crowd]
            boxes = np.array([region.box for region in chosen]).reshape(-1, 4) * np.tile(actual / size, 2)
            labels = tuple(self.declare(r.label) if caption is None else " ".join(r.label.split()) for r in chosen)
            return Detections(str(photo.path), labels, np.ones(len(chosen)), boxes)

        self.photos.append(Annotated(photo, gathered(False), gathered(True), caption))

    def _find(self, file_name: str) -> Photo:
        given = PurePosixPath(file_name.replace("\\", "/"))
        for path in (root / name for name in (given, given.name) for root in self.roots):
            if path.is_file():
                return Photo(path)
        raise InputError(f"there is no photo {file_name!r} in {self.roots[0]}. --images names the photos' folder.")


def numbers(values: Any, count: int) -> tuple[Any, ...]:
    found = tuple(map(float, values)) if isinstance(values, list | tuple) else ()
    if len(found) != count or not all(map(math.isfinite, found)):
        raise ValueError(f"expected {count} numbers, and found {reprlib.repr(values)}")
    return found


@contextmanager
def reading(place: object) -> Iterator[None]:
    """Say where a record is malformed."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{place}: the field {error} is missing.") from None
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"{place}: malformed ({error}).") from None
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
