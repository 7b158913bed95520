"""Pictures for the page."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

_EDGE = 360


def small(image: Image.Image) -> Image.Image:
    return ImageOps.contain(image, (_EDGE, _EDGE))


def lit(image: Image.Image, heat: NDArray[np.floating]) -> Image.Image:
    """The photo, dimmed where `heat` is 0 and glowing where it is 1. `heat` is a grid over the whole of it."""
    image = small(image)
    mask = Image.fromarray((255 * heat.clip(0, 1)).astype(np.uint8)).resize(image.size, Image.Resampling.BILINEAR)
    grey = ImageOps.grayscale(image)
    return Image.composite(ImageOps.colorize(grey, "#c22", "#ff6"), ImageOps.colorize(grey, "#012", "#678"), mask)
