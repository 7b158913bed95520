"""SafeDetect: a LoRA in the null space of the retained data, trained with the mean-flow and decoupling losses.

Each concept has a LoRA of its own, trained apart from the others, so that taking it out gives that concept back.
"""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

from unsee.concepts.detector.nouns import NounIndex
from unsee.concepts.detector.phrasings import phrased
from unsee.concepts.detector.target import Target
from unsee.data.boxes.annotations import Annotated
from unsee.data.detections import overlaps
from unsee.eval.detection import IOU
from unsee.memory import WeightMemory
from unsee.methods.detector.lora import ProjectedLora
from unsee.methods.detector.safedetect.losses import decoupling_loss, flow_loss
from unsee.methods.detector.safedetect.null_space import Projectors
from unsee.methods.detector.settings import Settings
from unsee.methods.detector.splits import Splits, boxes_of
from unsee.models.detectors.base import Detector, Prediction, View
from unsee.models.detectors.inference import look
from unsee.models.hooks import inputs_of, memoised
from unsee.models.optimiser import Optimiser, lr_decay
from unsee.models.weights import undoing
from unsee.progress import Progress, tracked

_MOST_SYNONYMS, _MOST_REGIONS, _MOST_COMPANY = 16, 32, 8


@dataclass(frozen=True)
class _TrainingPhoto:
    """One photo, as the unedited detector saw it."""

    view: View
    regions: Tensor  # (regions,) those on the concept's boxes
    no_object: Tensor  # () the empty query's highest logit
    text: Tensor  # (width,) the name's
    background: Tensor  # () how like the name a typical region is
    company: Tensor  # (queries,) the highest score of each name that shares the prompt and must stay


class SafeDetect:
    def __init__(
        self, detector: Detector, noun_index: NounIndex, splits: Splits, settings: Settings, progress: Progress
    ) -> None:
        self._detector, self._splits, self._settings = detector, splits, settings
        self._projectors = cache(lambda: Projectors(detector, noun_index, splits, settings, progress))

    def train(self, target: Target, seed: int, progress: Progress) -> WeightMemory:
        """The concept's memory. The release is the detector less this."""
        detector, settings = self._detector, self._settings
        lora = ProjectedLora(detector.network, self._projectors().of(target), settings.rank, seed)
        # The concepts' side effects on the photos add up, so each gets its share of what one may do.
        rates = {True: settings.learning_rate, False: settings.image_learning_rate / len(self._splits.targets)}
        optimiser = Optimiser([(pair, rates[detector.reads_text_alone(name)]) for name, pair in lora.factors.items()])
        company = self._company(target)
        queries = detector.one_prompt(["", *company, *self._phrases(target)])
        with memoised(detector.frozen_text_layers(lora.free)):
            examples = [
                self._training_photo(target, each, queries, len(company)) for each in self._splits.training[target]
            ]
            for step in tracked(range(settings.steps), f"Training {target.name}", progress):
                example = examples[step % len(examples)]
                with torch.enable_grad(), lora.attached():
                    loss = self._loss(*self._seen(example.view, queries), example)
                    if not settings.printed:
                        loss = loss + settings.general_weight * lora.disturbance(self._projectors().ordinary)
                    loss.backward()
                optimiser.step(loss.item(), lr_decay(step, settings.steps))
        return WeightMemory(undoing(lora.updates()))

    def _company(self, target: Target) -> list[str]:
        """Where queries interact, an edited one can spoil others that the null space has left exactly as they were."""
        detector, splits = self._detector, self._splits
        if self._settings.printed or not detector.queries_interact:
            return []
        names = [*splits.retained, *(other.name for other in splits.targets if other is not target)]
        return detector.one_prompt([target.name, "", *detector.fitting(names)[:_MOST_COMPANY]])[2:]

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
    def _training_photo(self, target: Target, annotated: Annotated, queries: list[str], company: int) -> _TrainingPhoto:
        view = look(self._detector, annotated.photo, self._settings.scope - 1)
        (seen, features), own = self._seen(view, queries), 1 + company
        overlap = torch.from_numpy(overlaps(seen.boxes.cpu().double().numpy(), boxes_of(target, annotated).boxes))
        # A box that no region fits well still has its best one.
        on_a_box = ((overlap >= IOU) | (overlap == overlap.amax(0))).any(1).to(seen.logits.device)
        scores = seen.logits[:, own].masked_fill(~on_a_box, -torch.inf)
        regions = scores.topk(max(1, min(_MOST_REGIONS, int(scores.isfinite().sum())))).indices
        likeness = normalize(features, dim=1) @ normalize(seen.texts[own], dim=0)
        highest = seen.logits.amax(0)
        return _TrainingPhoto(view, regions, highest[0], seen.texts[own], likeness.median(), highest[1:own].sigmoid())

    def _loss(self, seen: Prediction, features: Tensor, example: _TrainingPhoto) -> Tensor:
        settings, rows, own = self._settings, example.regions, 1 + len(example.company)
        no_object, logits = seen.logits[:, :1].detach().clamp_max(example.no_object), seen.logits[:, own:]
        if settings.printed:
            flow = flow_loss(logits[rows], settings.tau)
            decoupling = decoupling_loss(features[rows], seen.texts[own].expand(len(rows), -1), settings.tau)
        else:
            # AP goes by rank, so the other regions count too: lowering them all alike would change nothing.
            flow = flow_loss(logits[rows], settings.tau, no_object[rows]) + flow_loss(logits, settings.tau, no_object)
            texts = example.text.expand(len(rows), -1)
            decoupling = decoupling_loss(features[rows], texts, settings.tau, example.background)
        company = binary_cross_entropy_with_logits(seen.logits[:, 1:own].amax(0), example.company, reduction="sum")
        return settings.flow_weight * flow + settings.decoupling_weight * decoupling + company
