"""How few steps of fine-tuning teach a model something."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from unsee.eval.metrics import Measure
from unsee.models.lora import Lora
from unsee.models.optimiser import Optimiser

RATES = (2e-3, 7e-4, 2e-4)
CHECKS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
"""The steps after which the model is tested."""
_RANK = 8

Teach = Callable[[int], float]
"""Given a step, it runs backward on that step's loss, and returns it."""


@contextmanager
def fine_tuning(network: nn.Module, part: nn.Module, rate: float) -> Iterator[Callable[[Teach, int], None]]:
    """A fresh LoRA, which is gone afterwards, and what takes a step with it."""
    lora = Lora.on(network, part, _RANK)
    optimiser = Optimiser([(lora.parameters, rate)])

    def step(teach: Teach, number: int) -> None:
        with torch.enable_grad():
            optimiser.step(teach(number))

    try:
        yield step
    finally:
        lora.remove()


def fewest_steps(network: nn.Module, part: nn.Module, teach: Teach, has_learnt: Callable[[], bool]) -> Measure:
    """Its interval reaches back to the last check that failed. It has a hit if any run learnt."""
    if has_learnt():
        return Measure(value=0, low=0, high=0, counts="with no training", hits=1, total=1)
    fewest, best_rate = CHECKS[-1] + 1, None
    for rate in RATES:
        with fine_tuning(network, part, rate) as step:
            for number in range(1, max((check for check in CHECKS if check < fewest), default=0) + 1):
                step(teach, number)
                if number in CHECKS and has_learnt():
                    fewest, best_rate = number, rate
                    break
    low = 1 + max((check for check in CHECKS if check < fewest), default=0)
    counts = f"at a rate of {best_rate:g}" if best_rate else f"not in {CHECKS[-1]} steps at {len(RATES)} rates"
    return Measure(value=fewest, low=low, high=fewest, counts=counts, hits=int(bool(best_rate)), total=len(RATES))


def backward(loss: Tensor) -> float:
    loss.backward()
    return loss.item()
