"""Everyday photos that need no download: the samples that scikit-image ships."""

from importlib.resources import files
from pathlib import Path

from unsee.data.photos import Photo

_FILES = (
    "chelsea.png",
    "astronaut.png",
    "motorcycle_left.png",
    "rocket.jpg",
    "coffee.png",
    "camera.png",
    "horse.png",
    "page.png",
    "coins.png",
    "logo.png",
)


def sample_photo(file_name: str) -> Photo:
    return Photo(Path(str(files("skimage") / "data" / file_name)))


def everyday_photos() -> list[Photo]:
    """The most varied first, for callers that take only some."""
    return [sample_photo(file_name) for file_name in _FILES]
