"""One cell of the detection suite: edit as `forget` does, choose among learning rates, save, reload and score."""

import random
import time
from functools import cache, cached_property

import torch

from unsee.bench.detection.data import DetectionData, balanced
from unsee.bench.detection.scoring import Scorer, mean_of
from unsee.bench.results import Row
from unsee.bench.run import Run
from unsee.concepts.detector.nouns import NounIndex, noun_index
from unsee.concepts.detector.synonyms import find_target
from unsee.concepts.detector.target import Target
from unsee.eval.detection import u_score
from unsee.memory import updates_of
from unsee.methods.detector.base import DetectorMethod, DetectorTask
from unsee.methods.detector.splits import Splits, gather
from unsee.methods.registry import detector_method
from unsee.models.checkpoint import load_detector
from unsee.models.detectors.base import Detector, ViewCache
from unsee.models.weights import Update, undoing, updated
from unsee.progress import Progress

_VIEW_CACHE_BYTES = 4 << 30
_EXAMPLES = 6


class CellRunner:
    def __init__(self, run: Run, dataset: DetectionData) -> None:
        self._run, self._dataset, self._view_cache = run, dataset, ViewCache(_VIEW_CACHE_BYTES)
        self._targets = cache(self._find_targets)

    @cached_property
    def _original(self) -> Detector:
        detector = load_detector(self._run.source, self._run.compute)
        detector.view_cache = self._view_cache
        return detector

    @cached_property
    def _words(self) -> NounIndex:
        return noun_index(self._original, self._run.digest, self._run.progress)

    @torch.no_grad()
    def cell(self, spec: Row) -> Row:
        """With no `settings` in the spec, the original is scored."""
        run, dataset, names = self._run, self._dataset, spec["forgotten"]
        progress = run.within(f"{spec['title']}, {len(names)} forgotten")
        examples = {
            name: [each for each in dataset.training if name in each.objects.labels][:_EXAMPLES] for name in names
        }
        if "settings" not in spec:
            return Scorer(self._original, None, dataset.classes, progress).all(dataset, examples)
        splits = self._splits(names, detector_method(None, spec["settings"]), spec.get("coverage", 100))
        tries = [self._edit(splits, spec["settings"], rate, progress) for rate in spec["rates"]]
        updates, seconds, rate = (
            max(tries, key=lambda t: self._held_back_u(splits, t[0], progress)) if tries[1:] else tries[0]
        )
        with run.saved(updates) as saved:
            release = load_detector(saved, run.compute)
            release.view_cache = self._view_cache
            scorer = Scorer(
                release, self._original.scope_of(self._original.changed_in(release)), dataset.classes, progress
            )
            return scorer.all(dataset, examples) | {"seconds": round(seconds, 1), "rate": rate}

    def _find_targets(self, *names: str) -> list[Target]:
        others = {name: [other for other in self._dataset.classes if other != name] for name in names}
        return [find_target(self._original, self._words, (name,), others[name]) for name in names]

    def _splits(self, names: list[str], method: DetectorMethod, coverage: int) -> Splits:
        """`coverage` is the number of retained names, in percent of the other classes."""
        settings = method.settings
        targets = [target if settings.synonyms else target.alone() for target in self._targets(*names)]
        others = [name for name in self._dataset.classes if name not in names]
        count = round(len(others) * coverage / 100)
        if count < len(others):
            others = balanced(others, self._dataset.tiers, random.Random(self._run.seed))[:count]
        elif count > len(others):
            others += self._nearest(others, targets)[: count - len(others)]
        trained = [] if method.needs == "name" else targets
        splits = gather(targets, trained, [], others, self._dataset.training, {}, [], settings, self._run.seed)
        return method.with_retain_set(self._original, splits)

    def _nearest(self, classes: list[str], targets: list[Target]) -> list[str]:
        """The index's nouns, those most like a retained class first."""
        words, vectors = self._words, self._original.vectors(self._original.fitting(classes))
        likeness = (words.word_meanings @ words.meanings(vectors).T).amax(1)
        taken = {*classes}.union(*(target.claimed for target in targets))
        return [word for row in likeness.argsort(descending=True).tolist() if (word := words.words[row]) not in taken]

    def _edit(
        self, splits: Splits, settings: Row, rate: float, progress: Progress
    ) -> tuple[list[Update], float, float]:
        rates = {key: rate * value for key, value in settings.items() if key.endswith("learning_rate")}
        method, task = (
            detector_method(None, settings | rates),
            DetectorTask(splits.targets, splits, self._words, self._run.seed),
        )
        started = time.perf_counter() - self._view_cache.seconds
        memories = method.forget(self._original, task, progress)
        return undoing(updates_of(memories.values())), time.perf_counter() - self._view_cache.seconds - started, rate

    def _held_back_u(self, splits: Splits, updates: list[Update], progress: Progress) -> float:
        """On photos of the training split that the method did not train on."""
        original, names = self._original, [target.name for target in splits.targets]
        scope = original.scope_of(name for name, _, _ in updates)
        before = Scorer(original, scope, self._dataset.classes, progress).points(splits.held_back)
        with updated(original.network, updates):
            after = Scorer(original, scope, self._dataset.classes, progress).points(splits.held_back)
        others = [name for name in after if name not in names]
        return u_score(mean_of(before, names) or 0, mean_of(after, names) or 0, mean_of(after, others) or 0)
