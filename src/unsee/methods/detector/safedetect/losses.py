"""SafeDetect's losses, as printed and as corrected."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize


def flow_loss(logits: Tensor, tau: float, no_object: Tensor | None = None) -> Tensor:
    """The mean-flow loss, KL(softmax(z / τ) ‖ uniform), on each region's logits z for the forgotten queries.

    As printed this is 0 for one query, and for several that all score high. With each region's `no_object` logit they
    must also be like that, which does not push them below it either, where the negated query would find them.
    """
    if no_object is None:
        log_probs = (logits / tau).log_softmax(1)
        return (log_probs.exp() * log_probs).sum(1).mean() + math.log(logits.shape[1])
    entries = torch.nn.functional.pad(logits - no_object, (0, 1))
    # The divergence is taken the other way round: at this temperature the printed one saturates and has no gradient.
    return -tau * ((entries / tau).log_softmax(1).mean() + math.log(entries.shape[1]))


def decoupling_loss(regions: Tensor, texts: Tensor, tau: float, background: Tensor | None = None) -> Tensor:
    """The decoupling loss, ½ [CE(−S / τ) + CE(−Sᵀ / τ)] on the diagonal, where Sᵢⱼ = cos(regionᵢ, textⱼ).

    As printed, regions that share one text only need to be equally like it. With the `background` similarity as one
    more entry in every row and column, they must be less like it than that.
    """
    unlike = -normalize(regions, dim=1) @ normalize(texts, dim=1).T / tau
    own = torch.arange(len(regions), device=regions.device)
    sides = [unlike, unlike.T]
    if background is not None:
        sides = [torch.cat([side, (-background / tau).expand(len(side), 1)], dim=1) for side in sides]
    return (cross_entropy(sides[0], own) + cross_entropy(sides[1], own)) / 2


def drift_loss(factors: Mapping[str, tuple[Tensor, Tensor]], moments: Mapping[str, Tensor]) -> Tensor | int:
    """Σ tr(ΔW·M·ΔWᵀ), with M a layer's input moments on ordinary nouns. The paper has no such term."""
    layers = ((moments[name], *factors[name]) for name in moments if name in factors)
    return sum((up.T @ up * (down @ inputs @ down.T)).sum() for inputs, up, down in layers)
