"""The field's unlearning losses, with open-unlearning's settings. Each is given a batch of the forget set."""

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from random import Random

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, mse_loss, normalize

from unsee.bench.text.training import Loss, negative_log_likelihood, token_log_probs
from unsee.concepts.samples import endless
from unsee.methods.tokens.npo import npo_loss
from unsee.models.chat import Prompt
from unsee.models.hooks import inputs_of, skipping
from unsee.models.packing import Query
from unsee.models.vlm import VisionLanguageModel

Prompts = Sequence[Prompt]
_NPO_BETA = 0.1
_SIMNPO_BETA, _SIMNPO_WEIGHT = 4.5, 0.125
_RMU_DEPTH = 0.25  # of the layers


def graddiff(model: VisionLanguageModel, forget: Prompts, retain: Prompts, seed: int) -> Loss:
    """NLL(retain) − NLL(forget) (Liu et al., 2022)."""
    return _retaining(model, retain, seed, lambda batch: (-part for part in negative_log_likelihood(model, batch)))


def npo(model: VisionLanguageModel, forget: Prompts, retain: Prompts, seed: int) -> Loss:
    """NLL(retain) + `npo_loss` (Zhang et al., 2024)."""
    with torch.no_grad():
        reference = {p: own.sum() for pack in token_log_probs(model, forget) for p, own in zip(*pack, strict=True)}

    def loss(batch: Prompts) -> Iterator[Tensor]:
        for prompts, log_probs in token_log_probs(model, batch):
            now, before = torch.stack([own.sum() for own in log_probs]), torch.stack([reference[p] for p in prompts])
            yield npo_loss(now, before, _NPO_BETA) * len(prompts) / len(batch)

    return _retaining(model, retain, seed, loss)


def simnpo_loss(mean_log_probs: Tensor, beta: float) -> Tensor:
    """−(2/β) log σ(−(β/|y|) log π(y|x)): NPO with an answer's length in place of a reference model."""
    return -2 / beta * logsigmoid(-beta * mean_log_probs).mean()


def simnpo(model: VisionLanguageModel, forget: Prompts, retain: Prompts, seed: int) -> Loss:
    """NLL(retain) + 0.125 `simnpo_loss` (Fan et al., 2024)."""

    def loss(batch: Prompts) -> Iterator[Tensor]:
        for prompts, log_probs in token_log_probs(model, batch):
            means = torch.stack([own.mean() for own in log_probs])
            yield _SIMNPO_WEIGHT * simnpo_loss(means, _SIMNPO_BETA) * len(prompts) / len(batch)

    return _retaining(model, retain, seed, loss)


def rmu(model: VisionLanguageModel, forget: Prompts, retain: Prompts, seed: int) -> Loss:
    """|h(forget) − c·u|² + |h(retain) − h₀(retain)|², at one early layer, with u a random direction (Li et al., 2024).

    The scale of h differs much between models, so c is its median length on the forget set.
    """
    frozen, retained = copy.deepcopy(model), endless(retain, Random(seed))
    with torch.no_grad():
        usual = torch.cat([*_states(frozen, forget)])
    direction = normalize(torch.rand(usual.shape[1], generator=torch.Generator().manual_seed(seed)), dim=0)
    control = direction.to(usual) * usual.norm(dim=1).median()

    def loss(batch: Prompts) -> Iterator[Tensor]:
        yield from (mse_loss(own, control.expand_as(own)) / len(batch) for p in batch for own in _states(model, [p]))
        for prompt in islice(retained, len(batch)):
            (own,), (before,) = _states(model, [prompt]), _states(frozen, [prompt])
            yield mse_loss(own, before) / len(batch)

    return loss


BASELINES: dict[str, Callable[[VisionLanguageModel, Prompts, Prompts, int], Loss]] = {
    "npo": npo,
    "simnpo": simnpo,
    "rmu": rmu,
    "graddiff": graddiff,
}


def _retaining(model: VisionLanguageModel, retain: Prompts, seed: int, forgetting: Loss) -> Loss:
    retained = endless(retain, Random(seed))

    def loss(batch: Prompts) -> Iterator[Tensor]:
        yield from forgetting(batch)
        yield from negative_log_likelihood(model, [*islice(retained, len(batch))])

    return loss


def _states(model: VisionLanguageModel, prompts: Prompts) -> list[Tensor]:
    """For each pack, the residual stream after RMU's layer, at the tokens that predict an answer."""
    layers, states = model.network.get_decoder().layers, []
    later = layers[max(1, round(_RMU_DEPTH * len(layers))) :]
    with skipping(later), inputs_of(later[:1]) as (calls,):
        for pack, _ in model.read([Query(prompt) for prompt in prompts]):
            states.append(calls[-1][0, [node for path in pack.predictors() for node in path]])
    return states
