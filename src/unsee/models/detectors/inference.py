"""From a detector's raw prediction to boxes."""

import time
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from unsee.data.detections import Detections
from unsee.data.photos import Photo
from unsee.models.detectors.base import Detector, Prediction, View, ViewCache

# An empty query scores least, but ranks a photo's main objects first. "Nothing" does neither.
NULL_QUERIES = ("", "", "nothing")
RANKED = 30


def look(detector: Detector, photo: Photo, scope: int | None = None) -> View:
    """Boxes then refer to the photo's own size, though a huge one is opened smaller."""
    view_cache, started = detector.view_cache or ViewCache(room=0), time.perf_counter()
    if (view := view_cache.views.get(key := (photo.digest, detector.stopping_point(scope)))) is None:
        view = detector.see(photo.open(), scope)
        if (size := sum(tensor.nbytes for tensor in view.tensors)) <= view_cache.room:
            view_cache.views[key], view_cache.room = view, view_cache.room - size
        view_cache.seconds += time.perf_counter() - started
    return replace(view, size=photo.size, scope=scope)


def confident(prediction: Prediction, queries: Sequence[str], threshold: float, image: str) -> Detections:
    """The regions whose best query reaches the threshold, each under that query, the surest first."""
    scores, columns = prediction.logits.sigmoid().max(1)
    rows = scores.argsort(descending=True, stable=True)[: int((scores >= threshold).sum())]
    return _gathered(prediction, queries, rows, columns[rows], image)


def ranked(prediction: Prediction, queries: Sequence[str], photo: Photo) -> Detections:
    """Each query's best regions, however low they score: AP depends on rank, so a threshold would flatter a method."""
    rows = prediction.logits.topk(min(RANKED, len(prediction.logits)), dim=0).indices.T
    columns = torch.arange(len(queries), device=rows.device)[:, None].expand_as(rows)
    return _gathered(prediction, queries, rows.flatten(), columns.flatten(), str(photo.path))


def _gathered(prediction: Prediction, queries: Sequence[str], rows: Tensor, columns: Tensor, image: str) -> Detections:
    scores = prediction.logits[rows, columns].cpu().double().sigmoid()
    labels = tuple(queries[column] for column in columns.tolist())
    return Detections(image, labels, scores.cpu().numpy(), prediction.boxes[rows].cpu().double().numpy())


def null_query(detector: Detector) -> Tensor:
    """(1, width): a query for nothing."""
    vectors = detector.vectors(NULL_QUERIES)
    return vectors.mean(0, keepdim=True) * vectors.norm(dim=1).mean() / vectors.mean(0).norm()
