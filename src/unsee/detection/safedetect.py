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
from torch.nn.functional import binary_cross_entropy_with_logits, linear, normalize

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
_MOST_SYNONYMS, _MOST_REGIONS, _MOST_COMPANY = 16, 32, 8


@dataclass(frozen=True)
class _Lesson:
    """One photo, as the unedited detector saw it."""

    view: View
    regions: Tensor  # (regions,) those on the concept's boxes
    no_object: Tensor  # () the empty query's highest logit
    text: Tensor  # (width,) the name's
    background: Tensor  # () how like the name a typical region is
    company: Tensor  # (queries,) the highest score of each name that shares the prompt and must stay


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
        # The concepts' side effects on the photos add up, so each gets its share of what one may do.
        rates = {True: settings.learning_rate, False: settings.image_learning_rate / len(self._material.targets)}
        optimiser = Optimiser([(pair, rates[detector.reads_text_alone(name)]) for name, pair in lora.factors.items()])
        company = self._company(target)
        queries = detector.one_prompt(["", *company, *self._phrases(target)])
        with memoised(detector.frozen_text_layers(lora.free)):
            lessons = [self._lesson(target, each, queries, len(company)) for each in self._material.training[target]]
            for step in tracked(range(settings.steps), f"Training {target.name}", progress):
                lesson = lessons[step % len(lessons)]
                with torch.enable_grad(), lora.attached():
                    loss = self._loss(detector.predict(lesson.view, detector.read(queries)), lesson)
                    if not settings.printed:
                        loss = loss + settings.general_weight * lora.disturbance(self._projectors().ordinary)
                    loss.backward()
                optimiser.step(loss.item(), cooling(step, settings.steps))
        return Delta(undoing(lora.updates()))

    def _company(self, target: Target) -> list[str]:
        """Where queries interact, an edited one can spoil others that the null space has left exactly as they were."""
        detector, material = self._detector, self._material
        if self._settings.printed or not detector.queries_interact:
            return []
        names = [*material.retained, *(other.name for other in material.targets if other is not target)]
        return detector.one_prompt([target.name, "", *detector.fitting(names)[:_MOST_COMPANY]])[2:]

    def _phrases(self, target: Target) -> list[str]:
        """The concept's name comes first."""
        if self._settings.printed:
            names = [target.name, *(other.name for other in self._material.targets)]
        else:
            names = [*target.spellings, *phrased(target.spellings), *target.synonyms[:_MOST_SYNONYMS]]
        return self._detector.fitting(list(dict.fromkeys(names)))

    @torch.no_grad()
    def _lesson(self, target: Target, annotated: Annotated, queries: list[str], company: int) -> _Lesson:
        view = look(self._detector, annotated.photo, self._settings.scope - 1)
        seen, own = self._detector.predict(view, self._detector.read(queries)), 1 + company
        overlap = torch.from_numpy(overlaps(seen.boxes.double().cpu().numpy(), boxes_of(target, annotated).boxes))
        # A box that no region fits well still has its best one.
        on_a_box = ((overlap >= IOU) | (overlap == overlap.amax(0))).any(1).to(seen.logits.device)
        scores = seen.logits[:, own].masked_fill(~on_a_box, -torch.inf)
        regions = scores.topk(max(1, min(_MOST_REGIONS, int(scores.isfinite().sum())))).indices
        likeness = normalize(seen.regions, dim=1) @ normalize(seen.texts[own], dim=0)
        highest = seen.logits.amax(0)
        return _Lesson(view, regions, highest[0], seen.texts[own], likeness.median(), highest[1:own].sigmoid())

    def _loss(self, seen: Prediction, lesson: _Lesson) -> Tensor:
        settings, rows, own = self._settings, lesson.regions, 1 + len(lesson.company)
        no_object, logits = seen.logits[:, :1].detach().clamp_max(lesson.no_object), seen.logits[:, own:]
        if settings.printed:
            flow = flow_loss(logits[rows], settings.tau)
            decoupling = decoupling_loss(seen.regions[rows], seen.texts[own].expand(len(rows), -1), settings.tau)
        else:
            # AP goes by rank, so the other regions count too: lowering them all alike would change nothing.
            flow = flow_loss(logits[rows], settings.tau, no_object[rows]) + flow_loss(logits, settings.tau, no_object)
            texts = lesson.text.expand(len(rows), -1)
            decoupling = decoupling_loss(seen.regions[rows], texts, settings.tau, lesson.background)
        company = binary_cross_entropy_with_logits(seen.logits[:, 1:own].amax(0), lesson.company, reduction="sum")
        return settings.flow_weight * flow + settings.decoupling_weight * decoupling + company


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
