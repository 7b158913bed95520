"""SafeDetect: a LoRA in the null space of the retained data, trained with the mean-flow and decoupling losses.

Each concept has a LoRA of its own, trained apart from the others, so that taking it out gives that concept back.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from unsee.data.boxes.annotations import Annotated
from unsee.data.detections import overlaps
from unsee.detection.delta import Delta
from unsee.detection.finding import look
from unsee.detection.losses import decoupling_loss, flow_loss
from unsee.detection.material import Material, boxes_of
from unsee.detection.metrics import IOU
from unsee.detection.phrasings import phrased
from unsee.detection.projector import Projectors
from unsee.detection.settings import Settings
from unsee.detection.survey import Survey
from unsee.detection.target import Target
from unsee.models.detectors.base import Detector, Prediction, View
from unsee.models.hooks import memoised
from unsee.models.optimiser import Optimiser, cooling
from unsee.models.weights import Update, undoing
from unsee.progress import Progress, tracked

_LORA_GAIN = 2.0  # α over the rank, as in the paper
_MOST_SYNONYMS, _MOST_REGIONS = 16, 32


@dataclass(frozen=True)
class _Lesson:
    """One photo, as the unedited detector saw it."""

    view: View
    regions: Tensor  # (regions,) those on the concept's boxes
    no_object: Tensor  # () the empty query's highest logit
    text: Tensor  # (width,) the name's
    background: Tensor  # () how like the name a typical region is


class SafeDetect:
    def __init__(
        self, detector: Detector, survey: Survey, material: Material, settings: Settings, progress: Progress
    ) -> None:
        self._detector, self._material, self._settings = detector, material, settings
        self._projectors = cache(lambda: Projectors(detector, survey, material, settings, progress))

    def train(self, target: Target, seed: int, progress: Progress) -> Delta:
        """The concept's memory. The release is the detector less this."""
        detector, settings = self._detector, self._settings
        lora = _ProjectedLora(detector.network, self._projectors().of(target), settings.rank, seed)
        rates = {True: settings.learning_rate, False: settings.image_learning_rate}
        optimiser = Optimiser([(pair, rates[detector.reads_text_alone(name)]) for name, pair in lora.factors.items()])
        queries = self._queries(target)
        with memoised(detector.frozen_text_layers(lora.free)):
            lessons = [self._lesson(target, annotated, queries) for annotated in self._material.training[target]]
            for step in tracked(range(settings.steps), f"Training {target.name}", progress):
                lesson = lessons[step % len(lessons)]
                with torch.enable_grad(), lora.attached():
                    loss = self._loss(detector.predict(lesson.view, detector.read(queries)), lesson)
                    if not settings.printed:
                        loss = loss + settings.general_weight * lora.disturbance(self._projectors().ordinary)
                    loss.backward()
                optimiser.step(loss.item(), cooling(step, settings.steps))
        return Delta(undoing(lora.updates()))

    def _queries(self, target: Target) -> list[str]:
        """As many as share their regions in one prompt: the empty query, and then the concept's name."""
        detector = self._detector
        if self._settings.printed:
            names = [target.name, *(other.name for other in self._material.targets)]
        else:
            names = [*target.spellings, *phrased(target.spellings), *target.synonyms[:_MOST_SYNONYMS]]
        return detector.one_prompt(["", *detector.fitting(list(dict.fromkeys(names)))])

    @torch.no_grad()
    def _lesson(self, target: Target, annotated: Annotated, queries: list[str]) -> _Lesson:
        view = look(self._detector, annotated.photo, self._settings.scope - 1)
        seen = self._detector.predict(view, self._detector.read(queries))
        overlap = torch.from_numpy(overlaps(seen.boxes.double().cpu().numpy(), boxes_of(target, annotated).boxes))
        # A box that no region fits well still has its best one.
        on_a_box = ((overlap >= IOU) | (overlap == overlap.amax(0))).any(1).to(seen.logits.device)
        scores = seen.logits[:, 1].masked_fill(~on_a_box, -torch.inf)
        regions = scores.topk(max(1, min(_MOST_REGIONS, int(scores.isfinite().sum())))).indices
        likeness = normalize(seen.regions, dim=1) @ normalize(seen.texts[1], dim=0)
        return _Lesson(view, regions, seen.logits[:, 0].max(), seen.texts[1], likeness.median())

    def _loss(self, seen: Prediction, lesson: _Lesson) -> Tensor:
        settings, rows = self._settings, lesson.regions
        no_object, logits = seen.logits[:, :1].detach().clamp_max(lesson.no_object), seen.logits[:, 1:]
        if settings.printed:
            flow = flow_loss(logits[rows], settings.tau)
            decoupling = decoupling_loss(seen.regions[rows], seen.texts[1].expand(len(rows), -1), settings.tau)
        else:
            # AP goes by rank, so the other regions count too: lowering them all alike would change nothing.
            flow = flow_loss(logits[rows], settings.tau, no_object[rows]) + flow_loss(logits, settings.tau, no_object)
            texts = lesson.text.expand(len(rows), -1)
            decoupling = decoupling_loss(seen.regions[rows], texts, settings.tau, lesson.background)
        return settings.flow_weight * flow + settings.decoupling_weight * decoupling


class _ProjectedLora:
    """ΔW = B·A·Nᵀ, where N spans the null space. No step of any optimiser can then leave it."""

    def __init__(self, network: Any, free: dict[str, Tensor], rank: int, seed: int) -> None:
        self.free, self.factors = free, {}
        self._layers: dict[str, nn.Linear] = {name: network.get_submodule(name) for name in free}
        generator = torch.Generator().manual_seed(seed)
        for name, layer in self._layers.items():
            size = (min(rank, layer.out_features, free[name].shape[1]), free[name].shape[1])
            down = (torch.randn(size, generator=generator) / size[1] ** 0.5).to(layer.weight)
            self.factors[name] = (down.new_zeros(layer.out_features, size[0]).requires_grad_(), down.requires_grad_())

    def updates(self) -> list[Update]:
        pairs = {name: self._pair(name) for name in self.free}
        return [(f"{name}.weight", up.detach().cpu(), down.detach().cpu()) for name, (up, down) in pairs.items()]

    def disturbance(self, moments: dict[str, Tensor]) -> Tensor | int:
        pairs = ((moments[name], *self._pair(name)) for name in moments if name in self.free)
        return sum((up.T @ up * (down @ inputs @ down.T)).sum() for inputs, up, down in pairs)

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as stack:
            for name, layer in self._layers.items():

                def add(_: nn.Module, given: Any, output: Tensor, pair: Any = self._pair(name)) -> Tensor:  # noqa: B008
                    return output + linear(linear(given[0], pair[1]), pair[0])

                stack.enter_context(layer.register_forward_hook(add))
            yield

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        up, down = self.factors[name]
        return _LORA_GAIN * up, down @ self.free[name].T
