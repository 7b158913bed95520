"""The token that carries memories to the last layer, and changes nothing on the way.

It is made so long that the layers add next to nothing to it, and is trained to be ignored by them. A memory is the
carrier plus its concept's small mark, so any number of memories fit into the one token.
"""

import random
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import kl_div, normalize

from unsee.memory.settings import Settings
from unsee.models.chat import Prompt
from unsee.models.optimiser import Optimiser, cooling
from unsee.models.packing import Query
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress, tracked

MARK = 0.2
"""A mark's length, as a share of the carrier's."""
_LENGTH = 100  # times that of an ordinary state
_LARGEST_ENTRY = 8000.0  # well inside float16


def train_carrier(
    model: VisionLanguageModel,
    start: Tensor,
    marks: Tensor,
    state_scale: float,
    prompts: Callable[[int], list[Prompt]],
    settings: Settings,
    progress: Progress,
) -> Tensor:
    """(width,), at right angles to the orthonormal `marks`."""
    rng, root = random.Random(torch.initial_seed()), len(start) ** 0.5
    length = min(_LENGTH * state_scale, _LARGEST_ENTRY) * root
    free = (normalize(start, dim=0) * 0.7 * root).requires_grad_()
    optimiser = Optimiser([([free], settings.memory_learning_rate)], momentum=0.8)

    def direction() -> Tensor:
        return normalize(free - marks.T @ (marks @ free), dim=0)

    def logits(queries: list[Query]) -> Tensor:
        return torch.cat([rows for pack in model.answer_logits(queries) for rows in pack])

    with model.differentiable(settings.gradient_checkpointing):
        for step in tracked(range(settings.quiet_steps), "Training the memories", progress):
            asked = prompts(step)
            with torch.no_grad():
                wanted = logits([Query(prompt) for prompt in asked]).softmax(-1)
            marked = marks[rng.sample(range(len(marks)), rng.randint(1, len(marks)))].sum(0)
            blocks = [(length * (direction() + MARK * marked)).expand(settings.memory_tokens, -1)]
            got = logits([Query(prompt, blocks) for prompt in asked]).log_softmax(-1)
            loss = kl_div(got, wanted, reduction="batchmean")
            loss.backward()
            optimiser.step(loss.item(), cooling(step, settings.quiet_steps))
    return length * direction().detach()
