"""Turns and photos as the messages of OpenAI's chat protocol."""

import base64
from collections.abc import Sequence
from typing import Any

from PIL import Image

from unsee.data.photos import encoded


def image_part(image: Image.Image) -> dict[str, Any]:
    url = f"data:image/jpeg;base64,{base64.b64encode(encoded(image, 'JPEG')).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def message(role: str, text: str, images: Sequence[dict[str, Any]] = ()) -> dict[str, Any]:
    return {"role": role, "content": [*images, {"type": "text", "text": text}] if images else text}
