"""From the forms in which callers give arguments to the one that the workflows take."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from unsee.data.photos import Photo
from unsee.errors import InputError
from unsee.settings import Config

PathLike = str | os.PathLike[str]
Picture = PathLike | Image.Image


def path_of(path: PathLike) -> Path:
    return Path(path).expanduser()


def optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else path_of(path)


def config_of(config: PathLike | Mapping[str, Any] | None) -> Config:
    return config if config is None or isinstance(config, Mapping) else path_of(config)


def photo_of(image: Picture) -> Photo:
    return Photo.of(image) if isinstance(image, Image.Image) else Photo(path_of(image))


def listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | os.PathLike | Image.Image) else list(value)


def optional_name(model: PathLike | None) -> str | None:
    return None if model is None else str(model)


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**32:
        raise InputError(f"The seed must be from 0 to {2**32 - 1}.")
