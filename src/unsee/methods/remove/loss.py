"""The loss: some tokens are lowered to a ceiling, and the rest of each distribution is drawn to a target."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from unsee.models.chat import Prompt

_TARGET_TOKENS = 96  # the other tokens count as one
# Softened, a distribution shows drift in its unlikely tokens and in its margins before any answer changes.
_TEMPERATURE = 2.0
_EXCLUDED = -1e4
_QUADRATIC_WITHIN, _BELOW_USUAL = 4.0, 4.0  # nats
_SURPLUS_WEIGHT, _SURPLUS_TOKENS, _FREE_SURPLUS = 3.0, 8, 1.0  # the last in nats


@dataclass(frozen=True, eq=False)
class Example:
    """A prompt, and what is wanted at each of its answer's first n tokens."""

    prompt: Prompt
    tokens: Tensor  # (n, target tokens)
    probs: Tensor  # (n, target tokens) softened, among those that are not lowered
    weights: Tensor  # (n,) of the divergence from the target
    lowered: Tensor  # (n, most lowered) token ids, padded with -1
    ceilings: Tensor  # (n,) for the log-odds of the lowered tokens together
    name_tokens: Sequence[int] = ()
    """The prompt's tokens at which it shapes the early layers' change."""
    late: bool = True
    """Whether it shapes the late layers' change, which it does at all of its tokens."""
    raises: bool = False
    """Whether `lowered` are raised instead, and `ceilings` are floors."""
    redirected: bool = False
    """Whether the target is another prompt's distribution, and not the original's for this one."""
    capped: bool = False
    """Whether no token may become far likelier than the target has it."""
    named_at: int | None = None
    """The place where its answer begins a name: the concept's, or a bystander's."""

    @classmethod
    def of(
        cls,
        prompt: Prompt,
        target: Tensor,
        weights: Tensor | float,
        lowered: Sequence[Collection[int]] = (),
        ceilings: Tensor | float = 0.0,
    ) -> "Example":
        """`target` holds (n, vocabulary) logits."""
        ids, ones = padded(lowered or [()] * len(target)).to(target.device), target.new_ones(len(target))
        rest = _without(target, ids)
        probs, tokens = (rest / _TEMPERATURE).softmax(-1).topk(min(_TARGET_TOKENS, target.shape[1]))
        # Far below the vocabulary's median token, a name would stand out, and a small model may not get there at all.
        usual = rest.median(-1).values - rest.logsumexp(-1) + (ids >= 0).sum(1).clamp_min(1).log()
        return cls(prompt, tokens, probs, ones * weights, ids, torch.maximum(ones * ceilings, usual - _BELOW_USUAL))

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def lowers(self) -> bool:
        return bool((self.lowered >= 0).any())

    @property
    def is_held(self) -> bool:
        return not (self.lowers or self.redirected)

    def loss(self, logits: Tensor) -> Tensor:
        """Σ weight · T² · KL(target ‖ model) on the other tokens + Σ Huber(max(0, lowered log-odds − ceiling))."""
        rest = _without(logits, self.lowered) if self.lowers else logits
        own = (rest / _TEMPERATURE).log_softmax(-1).gather(1, self.tokens)
        tail, own_tail = ((1 - probs.sum(1)).clamp_min(1e-6) for probs in (self.probs, own.exp()))
        divergence = (self.probs.xlogy(self.probs) - self.probs * own).sum(1) + tail * (tail / own_tail).log()
        if not self.lowers:
            return _TEMPERATURE**2 * self.weights @ divergence
        above = _total(logits, self.lowered) - rest.logsumexp(-1) - self.ceilings
        excess = (-above if self.raises else above).relu() * (self.lowered[:, 0] >= 0)
        too_high = smooth_l1_loss(excess, torch.zeros_like(excess), reduction="sum", beta=_QUADRATIC_WITHIN)
        surplus = _SURPLUS_WEIGHT * self._surplus(rest) if self.capped else 0.0
        return _TEMPERATURE**2 * self.weights @ divergence + too_high + surplus

    def _surplus(self, logits: Tensor) -> Tensor:
        """Σ q · max(0, log q − log target − 1) over the model's likeliest tokens: a reverse KL, with some slack.

        The divergence lumps the target's unlikely tokens, so it does not see one of them take over. That is how a name
        comes to mean one new word, and then so strongly that answers loop on it.
        """
        own, tokens = logits.log_softmax(-1).topk(_SURPLUS_TOKENS)
        target = (_TEMPERATURE * self.probs.clamp_min(1e-20).log()).log_softmax(-1)[:, None]
        # A token that the target does not list is at most as likely as the last that it does.
        most = torch.where(tokens[..., None] == self.tokens[:, None], target, target[..., -1:]).amax(-1)
        return (own.exp() * (own - most - _FREE_SURPLUS).relu()).sum()


def padded(tokens: Sequence[Collection[int]]) -> Tensor:
    width = max(1, *map(len, tokens))
    return torch.tensor([[*own, *[-1] * (width - len(own))] for own in tokens])


def log_odds(logits: Tensor, tokens: Tensor) -> Tensor:
    """Of each row's `tokens` together, against all others."""
    return _total(logits, tokens) - _without(logits, tokens).logsumexp(-1)


def _total(logits: Tensor, tokens: Tensor) -> Tensor:
    return logits.gather(1, tokens.clamp_min(0)).masked_fill(tokens < 0, 2 * _EXCLUDED).logsumexp(-1)


def _without(logits: Tensor, tokens: Tensor) -> Tensor:
    return logits.scatter_add(1, tokens.clamp_min(0), _EXCLUDED * (tokens >= 0).to(logits))
