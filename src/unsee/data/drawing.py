"""Photos with their boxes drawn on."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from unsee.data.detections import Detections
from unsee.data.photos import Photo
from unsee.errors import InputError
from unsee.files import check_replaceable, write_atomically

MARK = b"Drawn by unsee."
_COLOURS = ("#e6550d", "#1f78b4", "#33a02c", "#6a3d9a", "#c51b7d", "#8c510a", "#008080", "#555555")


def drawn(
    image: Image.Image, found: Detections, size: tuple[int, int], queries: Sequence[str], scored: bool = True
) -> Image.Image:
    """The boxes refer to a photo of `size`. A query has the same colour on every photo."""
    image = image.copy()
    pen, stroke = ImageDraw.Draw(image), max(2, max(image.size) // 200)
    font = ImageFont.load_default(max(11, max(image.size) // 30))
    boxes = (found.boxes * np.tile(np.divide(image.size, size), 2)).clip(0, np.tile(image.size, 2) - 1)
    for label, score, box in reversed(list(zip(found.labels, found.scores, boxes.tolist(), strict=True))):
        colour, text = _COLOURS[queries.index(label) % len(_COLOURS)], f" {label} " + f"{score:.2f} " * scored
        pen.rectangle(box, outline=colour, width=stroke)
        corner = (box[0], box[1] + stroke)
        pen.rectangle([*box[:2], *np.add(pen.textbbox(corner, text, font)[2:], stroke)], fill=colour)
        pen.text(corner, text, "white", font)
    return image


def side_by_side(panels: dict[str, Image.Image]) -> Image.Image:
    """Pictures of one size in a row, each under its title."""
    width, height = next(iter(panels.values())).size
    gap = width // 10
    measurements = Image.new("RGB", (len(panels) * (width + gap // 4) - gap // 4, height + gap), "white")
    for number, (title, panel) in enumerate(panels.items()):
        left = number * (width + gap // 4)
        measurements.paste(panel, (left, gap))
        ImageDraw.Draw(measurements).text(
            (left + width / 2, gap / 2), title, "black", ImageFont.load_default(gap / 2), "mm"
        )
    return measurements


def drawing_paths(photos: Sequence[Photo], folder: Path) -> list[Path]:
    """A JPEG named after each photo. No two are the same, and only an earlier drawing is written over."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--draw takes a folder, and {folder} is a file.")
    if any(photo.embedded is None and photo.path.resolve().parent == folder.resolve() for photo in photos):
        raise InputError(f"--draw would write among the photos themselves. Name another folder than {folder}.")
    taken: dict[str, Path] = {}
    for photo in photos:
        name, copy = f"{photo.path.stem}.jpg", 1
        while name.casefold() in taken:
            name = f"{photo.path.stem}-{(copy := copy + 1)}.jpg"
        taken[name.casefold()] = folder / name
        check_replaceable(folder / name, MARK)
    return list(taken.values())


def save_drawing(image: Image.Image, path: Path) -> None:
    image.save(content := io.BytesIO(), "JPEG", quality=92, comment=MARK)
    write_atomically(path, content.getvalue())
