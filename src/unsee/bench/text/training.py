"""Fine-tuning of all weights, which teaching, the baselines and relearning share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from random import Random

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from unsee.data.questions import exchange
from unsee.models.chat import Prompt
from unsee.models.checkpoint import no_progress_bars
from unsee.models.optimiser import Optimiser, lr_decay
from unsee.models.packing import Query
from unsee.models.vlm import VisionLanguageModel

Loss = Callable[[Sequence[Prompt]], Iterable[Tensor]]
"""A batch's loss in parts, each of which is differentiated before the next is computed."""
BATCH = 4


def prompts_of(model: VisionLanguageModel, rows: Iterable[Sequence[object]]) -> list[Prompt]:
    """Each row begins with a question and its answer."""
    return [model.chat.prompt(exchange(str(row[0]), str(row[1]))) for row in rows]


def token_log_probs(
    model: VisionLanguageModel, prompts: Sequence[Prompt]
) -> Iterator[tuple[list[Prompt], list[Tensor]]]:
    """For each pack, its prompts and the log-probability of each token of their answers."""
    for pack, hidden in model.read([Query(prompt) for prompt in prompts]):
        own, paths = [query.prompt for query in pack.queries], pack.predictors()
        tokens = torch.tensor([token for prompt in own for token in prompt.answer_ids], device=hidden.device)
        losses = cross_entropy(model.logits(hidden[[n for path in paths for n in path]]), tokens, reduction="none")
        yield own, [*(-losses).split([*map(len, paths)])]


def negative_log_likelihood(model: VisionLanguageModel, prompts: Sequence[Prompt]) -> Iterator[Tensor]:
    """The mean over the answers' tokens."""
    count = sum(len(prompt.answer_at) for prompt in prompts)
    return (-torch.cat(log_probs).sum() / count for _, log_probs in token_log_probs(model, prompts))


def fine_tune(
    model: VisionLanguageModel,
    prompts: Sequence[Prompt],
    loss: Loss,
    *,
    epochs: int,
    rate: float,
    seed: int,
    decay: bool = True,
) -> Iterator[int]:
    """Yields the number of each epoch as it ends."""
    rng, starts = Random(seed), range(0, len(prompts), BATCH)
    optimiser = Optimiser([([*model.network.requires_grad_().parameters()], rate)])
    for epoch in range(epochs):
        order = rng.sample(prompts, len(prompts))
        for number, start in enumerate(starts, epoch * len(starts)):
            total = 0.0
            with torch.enable_grad(), model.differentiable(None):
                for part in loss(order[start : start + BATCH]):
                    part.backward()
                    total += part.item()
            optimiser.step(total, lr_decay(number, epochs * len(starts)) if decay else 1.0)
        yield epoch + 1


def save(model: VisionLanguageModel, folder: Path) -> None:
    with no_progress_bars():
        model.network.save_pretrained(folder)
    model.chat.processor.save_pretrained(folder)
