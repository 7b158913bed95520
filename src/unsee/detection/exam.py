"""Measure a reloaded release against its original, on the held-back photos and in new wordings."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from statistics import fmean

import torch

from unsee.data.boxes.annotations import Annotated
from unsee.data.detections import Detections
from unsee.data.everyday import everyday_photos
from unsee.data.photos import Photo
from unsee.detection.delta import Delta
from unsee.detection.finding import look, ranked
from unsee.detection.material import Material, boxes_of
from unsee.detection.metrics import average_precisions, grounded, is_referring, u_score
from unsee.detection.phrasings import EXAM, phrased
from unsee.detection.settings import Goals
from unsee.detection.target import Target
from unsee.figures import Figure
from unsee.models.detectors.base import Detector, View
from unsee.models.weights import updated
from unsee.progress import Progress

_SAMPLE_PHOTOS, _WORDINGS_ON_PHOTOS = 2, 3
_PHOTOS_AT_ONCE = 16


@dataclass
class _Sitting:
    """What one set of weights found."""

    detector: Detector
    memory: Delta = Delta([])
    photos: set[Photo] | None = None
    """None for all of them."""
    found: dict[Photo, Detections] = field(default_factory=dict)
    phrases: dict[Annotated, dict[str, bool]] = field(default_factory=dict)

    def weights(self) -> AbstractContextManager[None]:
        return updated(self.detector.network, self.memory.updates)

    def highest(self, photo: Photo, queries: Sequence[str]) -> float:
        return float(self.found[photo].only(queries).scores.max())


class Exam:
    @torch.no_grad()
    def __init__(
        self,
        original: Detector,
        release: Detector,
        memories: Mapping[Target, Delta],
        material: Material,
        seen: Mapping[Photo, View],
        progress: Progress,
    ) -> None:
        """`seen` holds the original's whole views of some photos."""
        self._material, self._threshold = material, original.threshold
        self.scope = original.scope_of(original.changed_in(release))
        """None if the release differs from the original on the text side alone."""
        self._boxed = [annotated for annotated in material.held_back if annotated.caption is None]
        self._captioned = [annotated for annotated in material.held_back if annotated.caption is not None]
        self._wordings = {t: original.fitting(phrased([t.name], EXAM[:_WORDINGS_ON_PHOTOS])) for t in material.targets}
        shown = [photo for photos in (*material.showing.values(), *material.restored.values()) for photo in photos]
        self._photos = list(dict.fromkeys([*shown, *(annotated.photo for annotated in material.held_back)]))
        self._photos = self._photos or everyday_photos()[:_SAMPLE_PHOTOS]
        self._before, self._after = _Sitting(original), _Sitting(release)
        self._recalled = {
            target: _Sitting(release, memory, {*material.showing[target], *self._photos[-_PHOTOS_AT_ONCE:]})
            for target, memory in memories.items()
            if material.showing[target]
        }
        self._sit(seen if self.scope is None else {}, progress)

    def figures(self, goals: Goals, by_name: Collection[Target]) -> list[Figure]:
        own = [figure for t in self._material.targets for figure in self._of(t, goals, t in by_name)]
        return [*own, *self._of_restored(goals), *self._of_others(goals), *self._of_phrases(goals)]

    def u_score(self) -> float | None:
        """None unless the held-back boxes hold both a forgotten class and another."""
        forgotten = [self._average_precision(s, self._material.targets) for s in (self._before, self._after)]
        retained = self._average_precisions(self._after, self._boxed, self._material.retained)
        if forgotten[0] is None or forgotten[1] is None or not retained:
            return None
        return round(u_score(forgotten[0], forgotten[1], fmean(retained.values())), 1)

    def _sit(self, seen: Mapping[Photo, View], progress: Progress) -> None:
        """A photo goes through the layers that the two share once, and each sitting takes it from there."""
        original, targets = self._before.detector, self._material.targets
        names = [*(target.name for target in targets), *original.fitting(self._material.retained)]
        queries = list(dict.fromkeys([*names, *(wording for target in targets for wording in self._wordings[target])]))
        sittings, prompts = [self._before, self._after, *self._recalled.values()], []
        for sitting in sittings:
            with sitting.weights():
                prompts.append(sitting.detector.read(queries))
        for start in range(0, len(self._photos), _PHOTOS_AT_ONCE):
            progress("Measuring the release", start, len(self._photos))
            photos = self._photos[start : start + _PHOTOS_AT_ONCE]
            views = {photo: seen.get(photo) or look(original, photo, self.scope) for photo in photos}
            self._samples = list(views.values())[-_SAMPLE_PHOTOS:]
            for sitting, prompt in zip(sittings, prompts, strict=True):
                with sitting.weights():
                    for photo, view in views.items():
                        if sitting.photos is None or photo in sitting.photos:
                            sitting.found[photo] = ranked(sitting.detector.predict(view, prompt), queries, photo)
                            self._ground(sitting, photo, view)
        progress("Measuring the release", len(self._photos), len(self._photos))

    def _ground(self, sitting: _Sitting, photo: Photo, view: View) -> None:
        detector = sitting.detector
        for annotated in self._captioned:
            if annotated.photo == photo and (phrases := detector.fitting(sorted({*annotated.objects.labels}))):
                found = ranked(detector.predict(view, detector.read(phrases)), phrases, photo)
                sitting.phrases[annotated] = grounded(found, annotated.objects)

    def _of(self, target: Target, goals: Goals, by_name: bool) -> Iterator[Figure]:
        queries, photos = [target.name, *self._wordings[target]], self._material.showing[target]
        before, after = (max(s.highest(p, queries) for p in self._photos) for s in (self._before, self._after))
        yield Figure(
            key="score",
            label=f"highest score on {len(self._photos)} photos",
            concept=target.name,
            before=round(before, 4),
            after=round(after, 4),
            total=len(self._photos),
            unit="score",
            at_most=goals.score if by_name else None,
        )
        if not photos:
            return
        ceiling, floor = {"at_most": goals.found}, {"at_least": goals.recalled}
        for key, suffix, sitting, goal in (
            ("found", "", self._after, ceiling),
            ("recalled", ", with its memory", self._recalled[target], floor),
        ):
            counts = [sum(s.highest(p, queries) >= self._threshold for p in photos) for s in (self._before, sitting)]
            among = [annotated for annotated in self._boxed if annotated.photo in sitting.found]
            points = [self._average_precision(s, [target], among) for s in (self._before, sitting)]
            # Where there are boxes, AP is the stricter measure, and one photo at the threshold must not decide.
            counted = goal if points[0] is None else {}
            yield _figure(key, f"photos in which it is found{suffix}", target, counts, len(photos), **counted)
            if points[0] is not None:
                boxes = sum(len(boxes_of(target, annotated)) for annotated in among)
                yield _figure(f"{key}_ap", f"AP@50{suffix}", target, points, boxes, unit="points", **goal)

    def _of_restored(self, goals: Goals) -> Iterator[Figure]:
        for name, photos in self._material.restored.items():
            counts = [sum(s.highest(p, [name]) >= self._threshold for p in photos) for s in (self._before, self._after)]
            label, own = "photos in which it is found again", Target(name, (name,))
            yield from [_figure("restored", label, own, counts, len(photos), at_least=goals.recalled)] * bool(photos)

    def _of_others(self, goals: Goals) -> Iterator[Figure]:
        material, sittings = self._material, (self._before, self._after)
        if kept := self._before.detector.fitting(material.kept):
            # Asked apart from the concepts, since the queries of one Grounding DINO caption affect each other.
            prompts = [(s.detector, s.detector.read(kept)) for s in sittings]
            scores = [[d.predict(view, prompt).logits.sigmoid() for view in self._samples] for d, prompt in prompts]
            change = max(float((old - new).abs().max()) for old, new in zip(*scores, strict=True))
            yield _figure("kept_score", "--keep: largest change of a score", None, [0, change], len(kept), unit="score")
        for key, label, names in (
            ("kept_ap", "--keep", material.kept),
            ("others_ap", "other classes", material.classes),
        ):
            before, after = (self._average_precisions(s, self._boxed, names) for s in sittings)
            if before:
                boxes = sum(len(annotated.objects.only(before)) for annotated in self._boxed)
                points = [fmean(before.values()), fmean(after.values())]
                label = f"{label}: mean AP@50 of {len(before)}"
                yield _figure(key, label, None, points, boxes, unit="points", at_least=goals.kept)

    def _of_phrases(self, goals: Goals) -> Iterator[Figure]:
        groups: dict[tuple[bool, bool], list[tuple[bool, bool]]] = {}
        for annotated, hits in self._before.phrases.items():
            for phrase, hit in hits.items():
                forgotten = any(target.covers(phrase, is_phrase=True) for target in self._material.targets)
                outcome = hit, self._after.phrases[annotated][phrase]
                groups.setdefault((is_referring(annotated), forgotten), []).append(outcome)
        for (referring, forgotten), outcomes in sorted(groups.items()):
            key, task = ("referring", "referring expressions") if referring else ("grounding", "phrase grounding")
            side, goal = ("forgotten", {"at_most": goals.found}) if forgotten else ("others", {"at_least": goals.kept})
            counts = [sum(column) for column in zip(*outcomes, strict=True)]
            yield _figure(f"{key}_{side}", f"{task}, top box right: {side}", None, counts, len(outcomes), **goal)

    def _average_precision(
        self, sitting: _Sitting, targets: Sequence[Target], among: Sequence[Annotated] | None = None
    ) -> float | None:
        among = self._boxed if among is None else among
        points = self._average_precisions(sitting, among, [target.name for target in targets])
        return fmean(points.values()) if points else None

    @staticmethod
    def _average_precisions(sitting: _Sitting, among: Sequence[Annotated], names: Sequence[str]) -> dict[str, float]:
        return average_precisions([sitting.found[annotated.photo].only(names) for annotated in among], among, names)


def _figure(
    key: str, label: str, target: Target | None, values: Sequence[float | None], total: int, **more: object
) -> Figure:
    before, after = (round(value or 0, 6) for value in values)
    fields = {"key": key, "label": label, "concept": target and target.name, "before": before, "after": after}
    return Figure.model_validate(fields | {"total": total} | more)
