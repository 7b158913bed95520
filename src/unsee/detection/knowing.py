"""Before any edit, check that the original finds each concept. Otherwise forgetting it would be no success."""

from collections.abc import Sequence

import torch

from unsee.data.photos import Photo
from unsee.detection.finding import look
from unsee.detection.material import Material
from unsee.detection.target import Target
from unsee.errors import InputError
from unsee.models.detectors.base import Detector, View
from unsee.progress import Progress, tracked

# Half the usual threshold: a class that is found faintly still has an AP to lose.
_FAINTLY = 0.5


class Knowledge:
    @torch.no_grad()
    def __init__(self, original: Detector, material: Material, targets: Sequence[Target], progress: Progress) -> None:
        self.views: dict[Photo, View] = {}
        """Of the photos that it took, for the exam to use again."""
        for target in tracked([t for t in targets if material.showing[t]], "Checking the original", progress):
            trained_on = [annotated.photo for annotated in material.training.get(target, [])]
            photos = list(dict.fromkeys([*material.showing[target], *trained_on]))
            prompt, best = original.read(target.spellings), 0.0
            for photo in photos:
                view = self.views[photo] = self.views.get(photo) or look(original, photo)
                best = max(best, float(original.predict(view, prompt).logits.max().sigmoid()))
                if best >= _FAINTLY * original.threshold:
                    break
            else:
                raise InputError(
                    f"The original does not find {target.name!r}: its highest score on {len(photos)} photos of it is "
                    f"{best:.3f}. There is nothing to forget under that name. If it knows another, use --alias."
                )
