"""A measured value with its counts and its 95% interval."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

CHANCE = 0.25
"""Of a pick among four options."""
_Z = 1.96
_RESAMPLES = 400


class Measure(BaseModel):
    model_config = ConfigDict(frozen=True)

    value: float
    low: float
    high: float
    counts: str
    """What it rests on, such as `3/24`."""
    hits: int | None = None
    total: int


def share(groups: Sequence[Sequence[bool]]) -> Measure:
    """Answers on one photo are not independent, so the interval is the wider of Wilson's and a resampling of groups."""
    if not any(groups):
        return Measure(value=0, low=0, high=1, counts="0/0", hits=0, total=0)
    hits, totals = (np.array([count(group) for group in groups]) for count in (sum, len))
    value, low, high = resampled(len(groups), lambda weights: weights @ hits / max(1, weights @ totals))
    found, total = int(hits.sum()), int(totals.sum())
    least, most = wilson(value, total)
    counts = f"{found}/{total}"
    return Measure(value=value, low=min(low, least), high=max(high, most), counts=counts, hits=found, total=total)


def gap(first: Measure, second: Measure) -> Measure:
    """Newcombe's interval for a difference of shares."""
    value = first.value - second.value
    return Measure(
        value=value,
        low=value - math.hypot(first.value - first.low, second.high - second.value),
        high=value + math.hypot(first.high - first.value, second.value - second.low),
        counts=f"{first.counts} less {second.counts}",
        total=first.total + second.total,
    )


def mean(groups: Sequence[Sequence[float]]) -> Measure:
    means, total = np.array([np.mean(group) for group in groups]), sum(map(len, groups))
    value, low, high = resampled(len(means), lambda weights: float(weights @ means) / len(means))
    return Measure(value=value, low=low, high=high, counts=f"mean of {total}", total=total)


def auc(positives: Sequence[float], negatives: Sequence[float]) -> Measure:
    """How often a positive outscores a negative. Its variance is at most that of a share of the smaller group."""
    value = float((np.sign(np.subtract.outer(positives, negatives)).mean() + 1) / 2)
    low, high = wilson(value, min(len(positives), len(negatives)))
    counts = f"{len(positives)} against {len(negatives)}"
    return Measure(value=value, low=low, high=high, counts=counts, total=len(positives) + len(negatives))


def wilson(value: float, total: int) -> tuple[float, float]:
    centre, spread = value + _Z**2 / (2 * total), _Z * math.sqrt(value * (1 - value) / total + (_Z / 2 / total) ** 2)
    low, high = ((centre + sign * spread) / (1 + _Z**2 / total) for sign in (-1, 1))
    return max(0.0, min(low, value)), min(1.0, max(high, value))


def resampled(count: int, statistic: Callable[[NDArray[np.int64]], float]) -> tuple[float, float, float]:
    """The statistic and its bootstrap interval. It is given how often each of `count` units was drawn."""
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    value = float(statistic(np.ones(count, dtype=np.int64)))
    low, high = np.nanpercentile([statistic(weights) for weights in draws], [2.5, 97.5])
    return value, min(float(low), value), max(float(high), value)
