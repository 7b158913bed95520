"""The image side: the concept's regions are moved to the features of background, and all other regions are held.

A concept's regions differ little from its look-alikes', so a change must set in sharply between them. It goes into the
last MLP's input matrix, where the activation makes a threshold. A Gauss-Newton step cannot see one, so Adam fits it.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from unsee.concepts.detector.nouns import NounIndex
from unsee.concepts.detector.target import Target
from unsee.data.boxes.annotations import Annotated
from unsee.data.detections import overlaps
from unsee.data.photos import Photo
from unsee.methods.detector.splits import Splits, boxes_of
from unsee.models.detectors.base import Detector, Prediction
from unsee.models.detectors.inference import look
from unsee.models.device import exact
from unsee.models.hooks import inputs_of
from unsee.models.optimiser import Optimiser, lr_decay
from unsee.models.weights import Update
from unsee.progress import Progress, tracked

_RANK, _STEPS, _RATE, _KEY_RATE = 4, 350, 0.03, 0.01
_HELD, _CLOSE_ENOUGH = 5.0, 0.3
_BOX = 2.5  # its weight in a moved region: one that changes its class and keeps its box is easily found by example
_JITTER = 0.25  # of the difference of two other regions, added to one of the concept's
_ON_IT, _APART = 0.45, 0.3  # overlaps of a region with the concept's boxes
_UNSURE = 0.3  # of the detector's threshold: a region that scores more may show the concept, and is not held
_OWN, _OBJECTS, _SUREST_OWN, _SUREST_OBJECTS = 64, 24, 3, 5  # regions a photo
_NOUNS, _WORDS = 1500, 24
_POOLS = {"look-alikes": 500, "other things": 1500}
_BATCH = {"own": 48, "objects": 96, "look-alikes": 48, "other things": 48, "rest": 16}
_PAST = 1.5  # a steered region prefers its new word by this many times its lead for the old one
_LEAST_LEAD, _DAMPING, _APPEARANCE = 0.12, 0.3, 3.0


@dataclass(frozen=True)
class _Photo:
    seen: Prediction
    states: Tensor  # (regions, width) before the last MLP
    leading: Tensor  # (tokens, width) those that are no region's
    objectness: Tensor  # (regions,) the best logit of any noun


@dataclass(frozen=True)
class _Regions:
    """Their states before the last MLP."""

    own: Tensor
    surest_own: Tensor
    objects: Tensor
    surest_objects: Tensor
    rest: Tensor
    background: Tensor


class ImageSide:
    def __init__(self, detector: Detector, noun_index: NounIndex, splits: Splits, progress: Progress) -> None:
        self._detector, self._noun_index, self._splits, self._progress = detector, noun_index, splits, progress
        self._nouns = normalize(noun_index.vectors, dim=1)

    def remove(self, target: Target, seed: int) -> list[Update]:
        detector, generator = self._detector, torch.Generator().manual_seed(seed)
        layer = detector.network.get_submodule(detector.region_layers.mlp_input)

        def drawn(rows: Tensor, count: int) -> Tensor:
            return torch.randint(len(rows), (count,), generator=generator)

        regions = self._sorted(target)
        own, held = regions.own, {"objects": regions.objects, "rest": regions.rest}
        name = normalize(detector.vectors([target.name]), dim=1)
        alike = [*target.rivals[: _WORDS // 2], *target.near[:_WORDS]]
        others = self._nouns[[word not in target.claimed for word in self._noun_index.words]]
        # Users have no photos of look-alikes, so regions are steered until the detector reads them as other words.
        starts = own[drawn(own, _POOLS["look-alikes"])], held["objects"][drawn(held["objects"], _POOLS["other things"])]
        words = normalize(detector.vectors([*target.rivals, *alike * 3, *target.near]), dim=1)
        held["look-alikes"] = self._steered(starts[0], name, words[drawn(words, len(starts[0]))], held["objects"])
        present = self._nouns[(self._features(starts[1])[:, : name.shape[1]] @ self._nouns.T).argmax(1)]
        held["other things"] = self._steered(starts[1], present, others[drawn(others, len(present))], held["objects"])

        vectors = normalize(detector.vectors([target.name, *target.synonyms[:4], *alike]), dim=1)
        keys = self._keys(torch.cat([*held.values()]), torch.cat([vectors, _APPEARANCE * self._appearance(regions)]))
        # Many faint regions lie on an object, and the few that detect it would be lost among them.
        own = torch.cat([own, regions.surest_own.repeat(len(own) // (2 * len(regions.surest_own)), 1)])
        with inputs_of([layer]) as (calls,):
            self._features(own)
        wanted = {kind: self._features(rows) for kind, rows in held.items()}
        goal, start = self._features(regions.background).mean(0), calls[0][-len(own) :].float().mean(0) @ keys
        # Background guesses a large box, which would still fit a large object. At 0, a region keeps its default box.
        weights = torch.ones_like(goal)
        goal[-4:], weights[-4:] = 0, _BOX
        down = 0.003 * torch.randn(_RANK, len(start), generator=generator).to(start)
        down[0] = start / start.square().sum()
        up = down.new_zeros(layer.out_features, _RANK)
        optimiser = Optimiser([([up.requires_grad_()], _RATE), ([down.requires_grad_()], _KEY_RATE)])

        def changed(_: object, given: tuple[Tensor], output: Tensor) -> Tensor:
            return output + (given[0].float() @ keys @ down.T @ up.T).to(output.dtype)

        with layer.register_forward_hook(changed), torch.enable_grad():
            for step in tracked(range(_STEPS), f"Removing the look of {target.name}", self._progress):
                rows = {kind: drawn(held[kind], _BATCH[kind]) for kind in held}
                one, other = (regions.objects[drawn(regions.objects, _BATCH["own"])] for _ in range(2))
                moved = own[drawn(own, _BATCH["own"])] + _JITTER * (one - other)
                batch = torch.cat([moved, *(held[kind][rows[kind]] for kind in held)])
                lowered, kept = self._features(batch).tensor_split([_BATCH["own"]])
                harm = (kept - torch.cat([wanted[kind][rows[kind]] for kind in held])).square().sum(1).add(1e-3).sqrt()
                loss = (((lowered - goal) * weights).norm(dim=1) - _CLOSE_ENOUGH).relu().mean() + _HELD * harm.mean()
                loss.backward()
                optimiser.step(loss.item(), lr_decay(step, _STEPS))
        return [(f"{detector.region_layers.mlp_input}.weight", up.detach().cpu(), (down.detach() @ keys.T).cpu())]

    def _sorted(self, target: Target) -> _Regions:
        detector, boxed = self._detector, {each.photo: each for each in self._annotated}
        boxed |= {each.photo: each for each in self._splits.training[target]}
        trained, name = {each.photo for each in self._splits.training[target]}, detector.vectors([target.name])
        own, free_states, leading = [], [], []
        for photo, each in self._photos.items():
            scores, boxes = each.seen.against(name)[:, 0].sigmoid(), each.seen.boxes.cpu().double().numpy()
            truth = boxes_of(target, boxed[photo]).boxes if photo in boxed else boxes[:0]
            overlap = scores.new_tensor(overlaps(boxes, truth).max(1, initial=0))
            if photo in trained:
                on_it = (overlap >= overlap.max().clamp_max(_ON_IT)).nonzero()[:, 0]
                own.append(each.states[on_it[scores[on_it].argsort(descending=True)[:_OWN]]])
            may_show_it = (scores >= _UNSURE * detector.threshold) & (not detector.queries_interact)
            free = ((overlap < _APART) & ~may_show_it).nonzero()[:, 0]
            free_states.append(each.states[free[each.objectness[free].argsort(descending=True)]])
            leading.append(each.leading)
        return _Regions(
            own=torch.cat(own),
            surest_own=torch.cat([states[:_SUREST_OWN] for states in own]),
            objects=torch.cat([*(states[:_OBJECTS] for states in free_states), *leading]),
            surest_objects=torch.cat([states[:_SUREST_OBJECTS] for states in free_states]),
            rest=torch.cat([states[::4] for states in free_states]),
            background=torch.cat([states[-1 - len(states) // 32 :] for states in free_states]),
        )

    def _appearance(self, regions: _Regions) -> Tensor:
        """(1, width): Fisher's discriminant of its regions from other objects. The name misses its faint regions.

        The spread of the nouns' vectors stands in for that of all the things which the photos lack.
        """
        width = self._nouns.shape[1]
        own, objects, rest = (self._features(s)[:, :width] for s in (regions.own, regions.surest_objects, regions.rest))
        spreads = [(torch.cov(rows.T), weight) for rows, weight in ((rest, 1.0), (self._nouns, 1.0), (objects, 0.3))]
        spread = torch.stack([weight * each / each.trace() for each, weight in spreads]).sum(0)
        spread.diagonal().add_(0.5 * spread.diagonal().mean())
        return normalize(torch.linalg.solve(exact(spread), exact(own.mean(0) - objects.mean(0))), dim=0).to(own)[None]

    def _steered(self, states: Tensor, old: Tensor, new: Tensor, usual: Tensor) -> Tensor:
        """By Newton steps along the directions in which objects usually differ."""
        spread = torch.cov(usual.T)
        spread.diagonal().add_(spread.diagonal().median())

        def lead(rows: Tensor) -> Tensor:
            return (self._features(rows)[:, : new.shape[1]] * (new - old)).sum(1)

        wanted = _PAST * (-lead(states)).clamp_min(_LEAST_LEAD)
        for _ in range(3):
            with torch.enable_grad():
                reached = lead(states.requires_grad_())
                (gradient,) = torch.autograd.grad(reached.sum(), states)
            step = gradient @ spread
            states = states.detach() + step * ((wanted - reached.detach()) / (step * gradient).sum(1))[:, None]
        return states[states.isfinite().all(1)]

    def _keys(self, held: Tensor, vectors: Tensor) -> Tensor:
        """(width, keys): the whitened directions along which the detector reads these queries, and a constant.

        A change that read any direction would tell a dozen photos from a few others, and fire on all that is new.
        """
        detector = self._detector
        with inputs_of([detector.network.get_submodule(detector.region_layers.mlp_input)]) as (calls,):
            features = self._features(held)
        inputs = exact(calls[0][-len(held) :])
        classes, others = features.tensor_split([vectors.shape[1]], dim=1)
        read = exact(torch.cat([classes @ vectors.T, others[:, :1], torch.ones_like(others[:, :1])], dim=1))
        moments = inputs.T @ inputs
        moments.diagonal().add_(0.01 * torch.linalg.eigvalsh(moments).median() + 1e-9)
        directions = torch.linalg.solve(moments, inputs.T @ read)
        values, axes = torch.linalg.eigh((inputs @ directions).T @ (inputs @ directions) / len(inputs))
        return (directions @ axes * (values + _DAMPING * values.median()).clamp_min(1e-12).rsqrt()).to(held)

    def _features(self, states: Tensor) -> Tensor:
        return self._detector.region_features(states, self._leading)

    @cached_property
    def _leading(self) -> Tensor:
        return torch.stack([each.leading for each in self._photos.values()]).mean(0)

    @property
    def _annotated(self) -> list[Annotated]:
        return [*self._splits.spare, *(each for group in self._splits.training.values() for each in group)]

    @cached_property
    def _photos(self) -> dict[Photo, _Photo]:
        detector, layers, splits = self._detector, self._detector.region_layers, self._splits
        prompt = detector.read(
            detector.one_prompt([*(t.name for t in splits.targets), *detector.fitting(splits.retained)])
        )
        found, photos = {}, dict.fromkeys([*(each.photo for each in self._annotated), *splits.protected])
        for photo in tracked(list(photos), "Looking at the photos", self._progress):
            view = look(detector, photo, layers.scope)
            with inputs_of([detector.network.get_submodule(layers.entry)]) as (calls,):
                seen = detector.predict(view, prompt)
            leading, states = calls[-1][0].float().tensor_split([-len(seen.regions)])
            found[photo] = _Photo(seen, states, leading, seen.against(self._nouns[:_NOUNS]).amax(1))
        return found
