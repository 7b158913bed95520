"""SafeDetect: a LoRA in the null space of the retained data, trained with the mean-flow and decoupling losses.

Each concept has a LoRA of its own, trained apart from the others, so that taking it out gives that concept back.
"""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

from unsee.concepts.detector.phrasings import phrased
from unsee.concepts.detector.target import Target
from unsee.data.boxes.annotations import Annotated
from unsee.data.detections import IOU, overlaps
from unsee.memory import WeightMemory
from unsee.methods.detector.base import DetectorTask, LoraMethod
from unsee.methods.detector.safedetect.losses import decoupling_loss, drift_loss, flow_loss
from unsee.methods.detector.safedetect.null_space import Projectors
from unsee.methods.detector.safedetect.settings import SafeDetectSettings
from unsee.methods.detector.splits import boxes_of
from unsee.models.detectors.base import Detector, Prediction, View
from unsee.models.detectors.inference import look
from unsee.models.hooks import inputs_of, memoised
from unsee.models.lora import Lora
from unsee.models.optimiser import Optimiser, lr_decay
from unsee.models.weights import undoing
from unsee.progress import Progress, tracked

_MOST_SYNONYMS, _MOST_REGIONS, _MOST_CO_QUERIES = 16, 32, 8


@dataclass(frozen=True)
class _TrainingPhoto:
    """One photo, as the unedited detector saw it."""

    view: View
    regions: Tensor  # (regions,) those on the concept's boxes
    no_object: Tensor  # () the empty query's highest logit
    text: Tensor  # (width,) the name's
    background: Tensor  # () how like the name a typical region is
    co_queries: Tensor  # (queries,) the highest score of each name that shares the prompt and must stay


class SafeDetect(LoraMethod):
    settings: SafeDetectSettings

    @property
    def protects_by(self) -> str:
        return "In the null space" if self.settings.null_space else "Listed"

    def forget(self, original: Detector, task: DetectorTask, progress: Progress) -> dict[Target, WeightMemory]:
        trainer = _SafeDetectTrainer(original, task, self.settings, progress)
        return {
            target: task.resume(target, partial(trainer.train, target, task.seed, progress)) for target in task.targets
        }


class _SafeDetectTrainer:
    def __init__(
        self, detector: Detector, task: DetectorTask, settings: SafeDetectSettings, progress: Progress
    ) -> None:
        self._detector, self._splits, self._settings = detector, task.splits, settings
        self._projectors = cache(lambda: Projectors(detector, task.nouns, task.splits, settings, progress))

    def train(self, target: Target, seed: int, progress: Progress) -> WeightMemory:
        """ΔW = B·A·Nᵀ, where N spans a layer's null space, so no optimiser can leave it."""
        detector, settings, bases = self._detector, self._settings, self._projectors().of(target)
        co_queries = self._co_queries(target)
        queries = detector.one_prompt(["", *co_queries, *self._phrases(target)])
        with memoised(detector.frozen_text_layers(bases)), ExitStack() as stack:
            photos = [
                self._training_photo(target, each, queries, len(co_queries)) for each in self._splits.training[target]
            ]
            lora = Lora(detector.network, bases, settings.rank)
            stack.callback(lora.remove)
            lora.start(seed, bases)
            # The concepts' side effects on the photos add up, so each gets its share of what one may do.
            rates = {True: settings.learning_rate, False: settings.image_learning_rate / len(self._splits.targets)}
            optimiser = Optimiser(
                [(lora.parameters_of(name), rates[detector.reads_text_alone(name)]) for name in bases]
            )
            for step in tracked(range(settings.steps), f"Training {target.name}", progress):
                photo = photos[step % len(photos)]
                with torch.enable_grad():
                    loss = self._loss(*self._seen(photo.view, queries), photo)
                    if not settings.printed:
                        loss = loss + settings.general_weight * drift_loss(lora.factors(), self._projectors().ordinary)
                    loss.backward()
                optimiser.step(loss.item(), lr_decay(step, settings.steps))
            return WeightMemory(undoing(lora.updates()))

    def _co_queries(self, target: Target) -> list[str]:
        """Where queries interact, an edited one can spoil others that the null space has left exactly as they were."""
        detector, splits = self._detector, self._splits
        if self._settings.printed or not detector.queries_interact:
            return []
        names = [*splits.retained, *(other.name for other in splits.targets if other is not target)]
        return detector.one_prompt([target.name, "", *detector.fitting(names)[:_MOST_CO_QUERIES]])[2:]

    def _phrases(self, target: Target) -> list[str]:
        """The concept's name comes first."""
        if self._settings.printed:
            names = [target.name, *(other.name for other in self._splits.targets)]
        else:
            names = [*target.spellings, *phrased(target.spellings), *target.synonyms[:_MOST_SYNONYMS]]
        return self._detector.fitting(list(dict.fromkeys(names)))

    def _seen(self, view: View, queries: list[str]) -> tuple[Prediction, Tensor]:
        """And the (regions, width) features that are to be decoupled from the text."""
        detector = self._detector
        with inputs_of([detector.last_box_layer]) as (calls,):
            seen = detector.predict(view, detector.read(queries))
        at_box_head = self._settings.decoupling_at == "box-head"
        return seen, detector.beside_text(calls[-1][0]).float() if at_box_head else seen.regions

    @torch.no_grad()
    def _training_photo(
        self, target: Target, annotated: Annotated, queries: list[str], co_queries: int
    ) -> _TrainingPhoto:
        view = look(self._detector, annotated.photo, self._settings.scope - 1)
        (seen, features), own = self._seen(view, queries), 1 + co_queries
        overlap = torch.from_numpy(overlaps(seen.boxes.cpu().double().numpy(), boxes_of(target, annotated).boxes))
        # A box that no region fits well still has its best one.
        on_a_box = ((overlap >= IOU) | (overlap == overlap.amax(0))).any(1).to(seen.logits.device)
        scores = seen.logits[:, own].masked_fill(~on_a_box, -torch.inf)
        regions = scores.topk(max(1, min(_MOST_REGIONS, int(scores.isfinite().sum())))).indices
        likeness = normalize(features, dim=1) @ normalize(seen.texts[own], dim=0)
        highest = seen.logits.amax(0)
        return _TrainingPhoto(view, regions, highest[0], seen.texts[own], likeness.median(), highest[1:own].sigmoid())

    def _loss(self, seen: Prediction, features: Tensor, photo: _TrainingPhoto) -> Tensor:
        settings, rows, own = self._settings, photo.regions, 1 + len(photo.co_queries)
        no_object, logits = seen.logits[:, :1].detach().clamp_max(photo.no_object), seen.logits[:, own:]
        if settings.printed:
            flow = flow_loss(logits[rows], settings.tau)
            decoupling = decoupling_loss(features[rows], seen.texts[own].expand(len(rows), -1), settings.tau)
        else:
            # AP goes by rank, so the other regions count too: lowering them all alike would change nothing.
            flow = flow_loss(logits[rows], settings.tau, no_object[rows]) + flow_loss(logits, settings.tau, no_object)
            texts = photo.text.expand(len(rows), -1)
            decoupling = decoupling_loss(features[rows], texts, settings.tau, photo.background)
        co_queries = binary_cross_entropy_with_logits(seen.logits[:, 1:own].amax(0), photo.co_queries, reduction="sum")
        return settings.flow_weight * flow + settings.decoupling_weight * decoupling + co_queries
