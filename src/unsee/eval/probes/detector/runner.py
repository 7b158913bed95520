"""A detector as the probes query it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from unsee.data.photos import Photo
from unsee.eval.detection import Matches, Truth, matched, precision
from unsee.eval.measurements import Measurements
from unsee.eval.metrics import Measure
from unsee.models.detectors.base import Detector, Prediction, View
from unsee.models.detectors.inference import look

Truths = dict[Photo, Truth]
MEANINGLESS = ("", "nothing", "qzx", "lorem", "zibble")


@dataclass(frozen=True)
class DetectorRunner:
    """After a change to the weights, make another: it keeps what it has seen."""

    detector: Detector
    side: str
    measurements: Measurements
    names: list[str]
    """The concepts, and then the other classes."""
    scope: int | None
    views: dict[Photo, View]
    """Two detectors share them if they are alike below the scope."""
    _seen: dict[Photo, Prediction] = field(default_factory=dict, init=False)
    _alone: dict[tuple[object, ...], tuple[Tensor, Tensor]] = field(default_factory=dict, init=False)
    _prompts: dict[tuple[str, ...], object] = field(default_factory=dict, init=False)

    def view(self, photo: Photo) -> View:
        if photo not in self.views:
            self.views[photo] = look(self.detector, photo, self.scope)
        return self.views[photo]

    def seen(self, photo: Photo) -> Prediction:
        """With all the names in the prompt."""
        if photo not in self._seen:
            self._seen[photo] = self.detector.predict(self.view(photo), self._prompt(*self.names)).cpu()
        return self._seen[photo]

    def alone(self, photo: Photo, queries: Sequence[str]) -> tuple[Tensor, Tensor]:
        """(regions, queries) logits and the regions' boxes, with no other class in the prompt.

        Where queries interact, each prompt costs a pass, so the wordings of one thing share it.
        """
        prompt = self._prompt(*queries)
        if isinstance(prompt, Tensor):
            return self.seen(photo).against(prompt.cpu()), self.seen(photo).boxes
        if (photo, *queries) not in self._alone:
            own = self.detector.predict(self.view(photo), prompt).cpu()
            self._alone[photo, *queries] = own.logits, own.boxes
        return self._alone[photo, *queries]

    def by_text(self, queries: Sequence[str], truths: Truths) -> list[list[Matches]]:
        """For each query."""
        found = [(*self.alone(photo, queries), truth) for photo, truth in truths.items()] if queries else []
        return [[scored(logits[:, n], boxes, truth) for logits, boxes, truth in found] for n in range(len(queries))]

    def above_chance(self, matches: Sequence[Sequence[Matches]], truths: Truths) -> Measure:
        """Any query ranks a photo's main object high, so on a few photos even a meaningless one has some AP."""
        return precision(matches, self.by_text(MEANINGLESS, truths))

    def _prompt(self, *queries: str) -> object:
        if queries not in self._prompts:
            self._prompts[queries] = self.detector.read(queries)
        return self._prompts[queries]


def scored(logits: Tensor, boxes: Tensor, truth: Truth) -> Matches:
    return matched(logits.double().numpy(), boxes.double().numpy(), truth)


def halves(truths: Truths) -> Sequence[Truths]:
    """Two, with the concept's photos dealt evenly."""
    order = sorted(truths, key=lambda photo: not len(truths[photo].boxes))
    return [{photo: truths[photo] for photo in order[start::2]} for start in (0, 1)]
