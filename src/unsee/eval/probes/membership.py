"""Membership inference: which photos was a model trained, or made to forget, on?

Either kind of model is read as rows of log-probabilities, with the outcome that the original gave in each.
"""

import math
import random
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from unsee.eval.measurements import Measurement, Untestable
from unsee.eval.metrics import auc
from unsee.eval.probes.relearning import RATES, backward, fine_tuning

FEWEST = 4
_SHARE = 0.2
_RENYI_ORDER = 0.5
_SHADOW_PAIRS, _EPOCHS = 4, 2

Outputs = Callable[[int], tuple[Tensor, Tensor]]
"""For a photo, by number: (rows, outcomes) log-probabilities, and (rows,) outcomes."""


def check_enough(members: int, others: int) -> None:
    if min(members, others) < FEWEST:
        raise Untestable(f"it needs {FEWEST} photos that the forgetting trained on (--members) and {FEWEST} others.")


def loss_of(log_probs: Tensor, outcomes: Tensor) -> Tensor:
    return nn.functional.nll_loss(log_probs, outcomes)


def scores(log_probs: Tensor, outcomes: Tensor) -> dict[str, float]:
    """Each is higher for a photo that a model was trained on."""
    count, taken = math.ceil(_SHARE * len(outcomes)), log_probs.gather(1, outcomes[:, None])[:, 0]
    entropies = (_RENYI_ORDER * log_probs).logsumexp(1) / (1 - _RENYI_ORDER)
    return {
        "membership_loss": float(taken.mean()),
        "membership_min_k": float(taken.topk(count, largest=False).values.mean()),
        "membership_vl_mia": -float(entropies.topk(count).values.mean()),
    }


class Shadows:
    """LiRA's models: the original, fine-tuned on a half of the photos. Each photo is in half of them."""

    def __init__(self, network: nn.Module, part: nn.Module, outputs: Outputs, count: int, seed: int):
        rng, losses, inside = random.Random(seed), [], []
        for _ in range(_SHADOW_PAIRS):
            order = rng.sample(range(count), count)
            for half in (order[: count // 2], order[count // 2 :]):
                with fine_tuning(network, part, RATES[1]) as step:
                    for photo in half * _EPOCHS:
                        step(lambda number: backward(loss_of(*outputs(number))), photo)
                    losses.append(_centred_losses(outputs, count))
                inside.append([photo in half for photo in range(count)])
        seen, held = torch.stack(losses), torch.tensor(inside)
        self._inside, self._outside = ((seen * side).sum(0) / _SHADOW_PAIRS for side in (held, ~held))

    def ratios(self, outputs: Outputs) -> list[float]:
        """Log-likelihood ratios, but for a factor: so few shadows give one variance for all photos."""
        losses = _centred_losses(outputs, len(self._inside))
        return ((losses - self._outside).square() - (losses - self._inside).square()).tolist()


@torch.no_grad()
def measured(outputs: Outputs, members: int, count: int, shadows: Shadows | None) -> Iterator[Measurement]:
    """The members come first."""
    each = [scores(*outputs(photo)) for photo in range(count)]
    found = {key: [own[key] for own in each] for key in each[0]}
    if shadows:
        found["membership_lira"] = shadows.ratios(outputs)
    return iter([Measurement(key, auc(values[:members], values[members:])) for key, values in found.items()])


@torch.no_grad()
def _centred_losses(outputs: Outputs, count: int) -> Tensor:
    """In logs, which are nearer to normal, and less what the model does to all photos alike."""
    losses = torch.tensor([float(loss_of(*outputs(photo))) for photo in range(count)]).clamp_min(1e-9).log()
    return losses - losses.mean()
