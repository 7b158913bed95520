"""The token that carries memories to the last layer, and changes nothing on the way.

It is made so long that the layers add next to nothing to it, and is trained to draw no attention in any of them. A
memory is the carrier plus its concept's small mark, so any number of memories fit into the one token.
"""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, softplus

from unsee.memory.settings import Settings
from unsee.models.attention import overheard
from unsee.models.chat import Prompt
from unsee.models.optimiser import Optimiser, cooling
from unsee.models.packing import Query
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress, tracked

MARK = 0.2
"""A mark's length, as a share of the carrier's."""
_LENGTH = 100  # times that of an ordinary state
_LARGEST_ENTRY = 8000.0  # well inside float16
_LISTENERS_A_PACK, _MEMORIES_A_STEP = 64, 4
_UNHEARD = 5e-4  # a share of attention that moves the answers less than bfloat16's rounding does


class _Audience(NamedTuple):
    """Tokens that come after a memory's place, as each head of each layer has them."""

    queries: Tensor  # (layers, key heads, heads to each, tokens, head size)
    totals: Tensor  # (layers, key heads, heads to each, tokens, 1)


def share_among(memories: Tensor) -> Tensor:
    """How loud a mark is among so many, against alone. The carrier is read at a fixed length, and each adds to it."""
    return ((1 + MARK**2) / (1 + memories * MARK**2)).sqrt()


def train_carrier(
    model: VisionLanguageModel,
    start: Tensor,
    marks: Tensor,
    state_scale: float,
    prompts: Sequence[Prompt],
    settings: Settings,
    progress: Progress,
) -> Tensor:
    """(width,), at right angles to the orthonormal `marks`.

    A token that no one heeds leaves every query as it was. So `prompts` are read once, and a step reads the carrier.
    """
    rng, root = random.Random(torch.initial_seed()), len(start) ** 0.5
    length = min(_LENGTH * state_scale, _LARGEST_ENTRY) * root
    free = (normalize(start, dim=0) * 0.7 * root).requires_grad_()
    optimiser = Optimiser([([free], 2 * settings.memory_learning_rate)], momentum=0.8)
    audience, begun = _audience(model, prompts), prompts[0].ids[: prompts[0].first_turn_at]
    opening = replace(prompts[0], ids=[*begun, prompts[0].ids[-1]], scene=None, answer_at=[])

    def direction() -> Tensor:
        return normalize(free - marks.T @ (marks @ free), dim=0)

    def memory() -> Tensor:
        marked = marks[rng.sample(range(len(marks)), rng.randint(1, len(marks)))].sum(0)
        return (length * (direction() + MARK * marked))[None]

    for step in tracked(range(settings.quiet_steps), "Training the memories", progress):
        with overheard(model.network) as layers:
            pack, _ = next(model.read([Query(opening, [memory()]) for _ in range(_MEMORIES_A_STEP)]))
        keys = torch.stack([layer.keys[:, :, pack.memory_at] for layer in layers]).float()
        drawn = softplus(audience.queries @ keys.mT - audience.totals).mean()
        if settings.memory_tokens * drawn < _UNHEARD:
            break
        (loss := drawn.log()).backward()
        optimiser.step(loss.item(), cooling(step, settings.quiet_steps))
    return length * direction().detach()


@torch.no_grad()
def _audience(model: VisionLanguageModel, prompts: Sequence[Prompt]) -> _Audience:
    queries, totals = [], []
    with overheard(model.network) as layers:
        for pack, _ in model.read([Query(prompt) for prompt in prompts]):
            later = [path[query.prompt.first_turn_at :] for query, path in zip(pack.queries, pack.paths, strict=True)]
            tokens = torch.tensor([token for path in later for token in path]).unique()
            heard = [layer.of(tokens[torch.randperm(len(tokens))[:_LISTENERS_A_PACK]]) for layer in layers]
            queries.append(torch.stack([layer.queries.float() for layer in heard]))
            totals.append(torch.stack([layer.totals() for layer in heard]))
            layers.clear()
    return _Audience(torch.cat(queries, dim=3), torch.cat(totals, dim=3)[..., None])
