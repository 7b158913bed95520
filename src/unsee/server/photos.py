"""Callers' photos: how many are decoded at a time, and the encoded ones that are kept."""

from collections import OrderedDict
from threading import Semaphore

from unsee.data.photos import Photo
from unsee.models.image_features import ImageFeatures
from unsee.models.vlm import VisionLanguageModel

_LARGE_PIXELS = 25_000_000
_KEPT = 64


class DecodingTurns:
    """Large photos wait for each other, which bounds memory, and no small one waits for them."""

    def __init__(self) -> None:
        self._small, self._large = Semaphore(4), Semaphore(1)

    def of(self, photo: Photo) -> Semaphore:
        return self._large if photo.size[0] * photo.size[1] > _LARGE_PIXELS else self._small


class EncodedPhotos:
    """A conversation sends its photos again with each turn. No key can tell by the time what another has sent."""

    def __init__(self, model: VisionLanguageModel) -> None:
        self._model, self._images = model, OrderedDict[tuple[str | None, str], ImageFeatures]()

    def has_seen(self, key: str | None, photo: Photo) -> bool:
        return (key, photo.digest) in self._images

    def see(self, key: str | None, photo: Photo) -> ImageFeatures:
        if (place := (key, photo.digest)) not in self._images:
            self._images[place] = self._model.see(photo.open())
            if len(self._images) > _KEPT:
                self._images.popitem(last=False)
        self._images.move_to_end(place)
        return self._images[place]
