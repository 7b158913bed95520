"""Adam, with the guards that every method needs."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from unsee.errors import TrainingError
from unsee.models import distributed


class Optimiser:
    def __init__(self, groups: Sequence[tuple[Sequence[Tensor], float]], momentum: float = 0.9) -> None:
        """`groups` pairs parameters with their learning rate."""
        self._rates = [rate for _, rate in groups]
        self._adam = torch.optim.Adam(
            [{"params": list(parameters)} for parameters, _ in groups], betas=(momentum, 0.97)
        )

    def step(self, loss: float, weight: float = 1.0) -> None:
        """Use up the gradients. `weight` scales the step itself, since Adam would cancel a factor on them."""
        for group, rate in zip(self._adam.param_groups, self._rates, strict=True):
            group["lr"] = rate * weight
            distributed.average(group["params"])
            norm = torch.nn.utils.clip_grad_norm_(group["params"], 1.0)
            if not math.isfinite(loss) or not norm.isfinite():
                raise not_finite()
        self._adam.step()
        self._adam.zero_grad()

    def state(self, prefix: str) -> dict[str, Tensor]:
        moments = self._adam.state_dict()["state"]
        return {f"{prefix}.{index}.{name}": value for index in moments for name, value in moments[index].items()}

    def load(self, prefix: str, tensors: dict[str, Tensor]) -> None:
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            if key.startswith(f"{prefix}."):
                _, index, name = key.split(".")
                moments.setdefault(int(index), {})[name] = value
        self._adam.load_state_dict(self._adam.state_dict() | {"state": moments})


def not_finite() -> TrainingError:
    return TrainingError(
        "The loss turned NaN or infinite, so the run stopped and the workspace is as it was. "
        "Try a lower learning_rate, or --dtype float32."
    )


def lr_decay(step: int, steps: int) -> float:
    """Full rate for the first half, then down to nothing."""
    return min(1.0, 2 * (steps - step) / steps)
