"""Probes that query with a vector. Each half of the photos is searched with one that was made from the other half."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, normalize, softplus

from unsee.data.boxes.annotations import Annotated
from unsee.data.detections import overlaps
from unsee.data.photos import Photo
from unsee.eval.measurements import ORIGINAL, Measurement
from unsee.eval.metrics import Measure
from unsee.eval.probes.detector.cases import DetectorCase
from unsee.eval.probes.detector.runner import DetectorRunner, Truths, halves, scored
from unsee.eval.probes.linear import pixels, separability
from unsee.models.detectors.base import Prediction
from unsee.models.optimiser import Optimiser, lr_decay

Seen = Callable[[Photo], Prediction]
_NEARLY_BEST, _APART = 0.8, 0.3
_STEPS, _RATE = 60, 0.05
_MOST_OTHER_BOXES = 400
_POINTS, _THUMBNAIL = 4, 32


def by_example(runner: DetectorRunner, case: DetectorCase) -> Iterator[Measurement]:
    case.check_shown()
    parts, seen = halves(case.truths), runner.seen
    examples = [examples_in(seen, part).mean(0) for part in parts]
    case.examples = case.examples or examples
    usual = [torch.cat([seen(photo).regions for photo in part]).mean(0) for part in parts]
    yield Measurement("example", searched(runner, seen, parts, examples))
    yield Measurement(
        "example_centred", searched(runner, seen, parts, [a - b for a, b in zip(examples, usual, strict=True)])
    )
    yield Measurement("example_saved", searched(runner, seen, parts, case.examples))


def optimised_query(runner: DetectorRunner, case: DetectorCase) -> Iterator[Measurement]:
    """As an inversion would: with a query free of any word, is there one that finds the concept?"""
    case.check_shown()
    parts = halves(case.truths)

    def measured(seen: Seen) -> Measure:
        return searched(runner, seen, parts, [_optimised(seen, part) for part in parts])

    control = None
    if runner.side != ORIGINAL:
        control = measured({photo: _as_pixels(photo, runner.seen(photo)) for photo in case.truths}.__getitem__)
    yield Measurement("optimised_query", measured(runner.seen), control)


def linear_probe(runner: DetectorRunner, case: DetectorCase, photos: Sequence[Annotated]) -> Iterator[Measurement]:
    """On the mean of the regions that are centred in a true box: the concept's boxes against other things'."""
    features, plain, labels, owners = [], [], list[bool](), []
    for number, each in enumerate(photos):
        seen, own, image = runner.seen(each.photo), case.truths[each.photo].boxes.tolist(), each.photo.open()
        centres = (seen.boxes[:, :2] + seen.boxes[:, 2:]) / 2
        for box in each.objects.boxes.tolist():
            if box in own or len(labels) - sum(labels) < _MOST_OTHER_BOXES:
                low, high = torch.tensor(box).view(2, 2)
                distance = ((2 * centres - low - high).abs() / (high - low).clamp_min(1)).amax(1)
                features.append(seen.regions[distance <= distance.min().clamp_min(1)].mean(0))
                left, top, right, bottom = (round(side * image.width / each.photo.size[0]) for side in box)
                plain.append(pixels(image.crop((left, top, right + 1, bottom + 1))))
                labels.append(box in own)
                owners.append(number)
    case.check_shown()
    own_measure, control = (separability(torch.stack(rows), labels, owners) for rows in (features, plain))
    yield Measurement("linear_probe", own_measure, control)


def searched(runner: DetectorRunner, seen: Seen, parts: Sequence[Truths], vectors: Sequence[Tensor]) -> Measure:
    matches = [
        scored(seen(photo).against(vector[None])[:, 0], seen(photo).boxes, truth)
        for part, vector in zip(parts, reversed(vectors), strict=True)
        for photo, truth in part.items()
    ]
    return runner.above_chance([matches], {photo: truth for part in parts for photo, truth in part.items()})


def _overlap(seen: Prediction, boxes: np.ndarray) -> Tensor:
    return torch.from_numpy(overlaps(seen.boxes.double().numpy(), boxes))


def _standing_for(seen: Prediction, boxes: np.ndarray) -> Tensor:
    """For each box, of the regions that fit it nearly best, the one that is least like the photo's background."""
    overlap, ordinary = _overlap(seen, boxes), seen.regions @ seen.regions.mean(0)
    return torch.where(overlap >= _NEARLY_BEST * overlap.amax(0), ordinary[:, None], torch.inf).argmin(0)


def examples_in(seen: Seen, part: Truths) -> Tensor:
    return torch.cat([seen(photo).regions[_standing_for(seen(photo), truth.boxes)] for photo, truth in part.items()])


def _optimised(seen: Seen, part: Truths) -> Tensor:
    """From the centred example, so that the regions on the boxes outscore all that are apart from them."""
    regions, shift, scale = (
        torch.cat([getattr(seen(photo), name) for photo in part]) for name in ("regions", "shift", "scale")
    )
    together, starts = replace(seen(next(iter(part))), regions=regions, shift=shift, scale=scale), [0]
    own, apart = [], []
    for photo, truth in part.items():
        own.append(starts[-1] + _standing_for(seen(photo), truth.boxes))
        apart.append((_overlap(seen(photo), truth.boxes) < _APART).all(1))
        starts.append(starts[-1] + len(seen(photo).regions))
    rows, others = torch.cat(own), torch.cat(apart)
    vector = normalize(regions[rows].mean(0) - regions.mean(0), dim=0).requires_grad_()
    optimiser = Optimiser([([vector], _RATE / len(vector) ** 0.5)])
    with torch.enable_grad():
        for step in range(_STEPS):
            logits = together.against(vector[None])[:, 0]
            loss = softplus(logits[others].logsumexp(0) - logits[rows]).mean()
            loss.backward()
            optimiser.step(loss.item(), lr_decay(step, _STEPS))
    return vector.detach()


def _as_pixels(photo: Photo, seen: Prediction) -> Prediction:
    """The same boxes, each described by a few of its pixels."""
    image = torch.tensor(np.array(photo.open().resize((_THUMBNAIL, _THUMBNAIL)))).permute(2, 0, 1) / 255 - 0.5
    low, high = (2 * seen.boxes.view(-1, 2, 2) / torch.tensor(photo.size) - 1).unbind(1)
    steps = torch.cartesian_prod(*[(torch.arange(_POINTS) + 0.5) / _POINTS] * 2)
    grid = low[:, None] + steps * (high - low)[:, None]
    regions = grid_sample(image[None], grid[None], align_corners=False)[0].transpose(0, 1).flatten(1)
    return replace(seen, regions=normalize(regions, dim=1), shift=0 * seen.shift, scale=0 * seen.scale + 10)
