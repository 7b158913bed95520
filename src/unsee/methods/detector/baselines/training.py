"""The baselines' loop.

Each concept has a LoRA of its own, which is its memory. They take turns, with all attached, so that the retain loss
sees their sum, as it would see one joint LoRA.
"""

import random
from collections.abc import Sequence
from contextlib import ExitStack

import torch

from unsee.concepts.detector.target import Target
from unsee.data.boxes.annotations import Annotated
from unsee.data.detections import Detections
from unsee.errors import InputError
from unsee.memory import WeightMemory
from unsee.methods.detector.baselines.ascent import DetectorNpo, GradientAscent, GradientDifference
from unsee.methods.detector.baselines.base import Baseline, LabelledPrediction, Step, TrainingBatch
from unsee.methods.detector.baselines.cross_modal import Cagul, ClipErase
from unsee.methods.detector.baselines.saliency import Influence, MultiDelete, SalUn
from unsee.methods.detector.baselines.surgery import GdrGma, Munba
from unsee.methods.detector.lora import ProjectedLora
from unsee.methods.detector.safedetect.null_space import trainable_layers
from unsee.methods.detector.settings import Settings
from unsee.methods.detector.splits import Splits, boxes_of
from unsee.models.detectors.base import Detector, Prediction, View
from unsee.models.detectors.inference import look
from unsee.models.hooks import memoised
from unsee.models.optimiser import Optimiser, lr_decay
from unsee.models.weights import undoing
from unsee.progress import Progress, tracked

KINDS: dict[str, type[Baseline]] = {
    "ga": GradientAscent,
    "graddiff": GradientDifference,
    "npo": DetectorNpo,
    "multidelete": MultiDelete,
    "influence": Influence,
    "salun": SalUn,
    "gdr-gma": GdrGma,
    "munba": Munba,
    "cliperase": ClipErase,
    "cagul": Cagul,
}


def train_baseline(
    detector: Detector, splits: Splits, settings: Settings, seed: int, progress: Progress
) -> dict[Target, WeightMemory]:
    """Each trained concept's memory. The release is the detector less these."""
    kind, targets, rng = KINDS[settings.method], list(splits.training), random.Random(seed)
    layers = [
        n for n in trainable_layers(detector, settings.scope - 1) if kind.edits_text or not detector.reads_text_alone(n)
    ]
    loras = [
        ProjectedLora(detector.network, dict.fromkeys(layers), settings.rank, seed + n) for n in range(len(targets))
    ]
    methods = [kind(lora.parameters, settings, seed) for lora in loras]
    optimisers = [Optimiser([(lora.parameters, settings.learning_rate)]) for lora in loras]
    with memoised(detector.frozen_text_layers(layers)):
        data = TrainingData(detector, splits, settings.scope - 1, progress)
        for turn in tracked(range(settings.steps * len(targets)), f"Training {settings.method}", progress):
            number, which = divmod(turn, len(targets))
            target, own = targets[which], splits.training[targets[which]]
            photos = own[number % len(own)], rng.choice(data.retained)
            before = data.example(target, *photos, data.unedited)
            with torch.enable_grad(), ExitStack() as stack:
                for lora in loras:
                    stack.enter_context(lora.attached())
                prompt = detector.read(data.queries)
                now = data.example(target, *photos, {p: detector.predict(data.views[p], prompt) for p in photos})
                gradient = methods[which].gradient(Step(number, now, before))
            for parameter, part in zip(loras[which].parameters, gradient, strict=True):
                parameter.grad = part.clone()
            optimisers[which].step(0.0, lr_decay(number, settings.steps))
    for method in methods:
        method.finish()
    return {target: WeightMemory(undoing(lora.updates())) for target, lora in zip(targets, loras, strict=True)}


class TrainingData:
    """The photos, taken as far as the frozen layers, and one prompt for them all."""

    @torch.no_grad()
    def __init__(self, detector: Detector, splits: Splits, scope: int, progress: Progress) -> None:
        names = [target.name for target in splits.training]
        self.queries = detector.one_prompt([*names, *detector.fitting(splits.retained)])
        self._kept = self.queries[len(names) :]
        self.retained = [each for each in splits.spare if each.objects.only(self._kept)]
        if not self.retained:
            raise InputError("This method also trains on other classes. Give --data photos with boxes of those alone.")
        photos = list(dict.fromkeys([*(each for own in splits.training.values() for each in own), *self.retained]))
        self.views: dict[Annotated, View] = {
            each: look(detector, each.photo, scope) for each in tracked(photos, "Looking at the boxes", progress)
        }
        prompt = detector.read(self.queries)
        self.unedited = {each: detector.predict(view, prompt) for each, view in self.views.items()}

    def example(
        self, target: Target, shown: Annotated, other: Annotated, seen: dict[Annotated, Prediction]
    ) -> TrainingBatch:
        own = boxes_of(target, shown)
        beside, retain = (each.objects.only(self._kept) for each in (shown, other))
        return TrainingBatch(
            self._labelled(seen[shown], shown, own, [target.name] * len(own), [target.name]),
            self._labelled(seen[shown], shown, beside, beside.labels, self._kept),
            self._labelled(seen[other], other, retain, retain.labels, self._kept),
        )

    def _labelled(
        self, seen: Prediction, each: Annotated, truth: Detections, labels: Sequence[str], asked: Sequence[str]
    ) -> LabelledPrediction:
        place = self.queries.index
        columns = seen.logits.new_tensor(list(map(place, labels)), dtype=torch.long)
        return LabelledPrediction(
            seen, list(map(place, asked)), seen.boxes.new_tensor(truth.boxes), columns, each.photo.size
        )
