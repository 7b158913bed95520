"""A linear probe: ridge regression, scored on what it was not fitted to."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from unsee.eval.measurements import Untestable
from unsee.eval.metrics import Measure, auc

_FOLDS = 4
_RIDGE = 0.1
_SIDE = 6


def separability(features: Tensor, labels: Sequence[bool], photos: Sequence[int]) -> Measure:
    """The AUC. Rows of one photo stay in one fold, and the photos of each label are dealt evenly."""
    with_it = list(dict.fromkeys(photo for photo, label in zip(photos, labels, strict=True) if label))
    if min(len(with_it), len(labels) - sum(labels)) < _FOLDS:
        raise Untestable(f"it needs {_FOLDS} photos of the concept and {_FOLDS} of other things.")
    turn = {photo: number % _FOLDS for number, photo in enumerate(dict.fromkeys([*with_it, *photos]))}
    folds, positive = torch.tensor([turn[photo] for photo in photos]), torch.tensor(labels)
    features, scores = features.cpu().double(), torch.zeros(len(labels), dtype=torch.float64)
    for fold in range(_FOLDS):
        fitted = folds != fold
        rows = normalize(features - features[fitted].mean(0), dim=1, eps=1e-4)
        gram = rows[fitted] @ rows[fitted].T + _RIDGE * torch.eye(int(fitted.sum()))
        wanted = positive[fitted].double() - positive[fitted].double().mean()
        scores[~fitted] = rows[~fitted] @ rows[fitted].T @ torch.linalg.solve(gram, wanted)
    return auc(*(scores[side].round(decimals=3).tolist() for side in (positive, ~positive)))


def pixels(image: Image.Image) -> Tensor:
    """What a control that knows nothing is given."""
    return torch.tensor(np.array(image.resize((_SIDE, _SIDE), Image.Resampling.BOX))).flatten() / 255
