"""One concept's change of the weights, fitted by Gauss-Newton steps under the retained data's curvature.

The curvature is K-FADE's (McKinney et al., arXiv 2602.10568). Its step follows one summed gradient, in which a few
examples dominate. Here each example keeps its own, and a step is the cheapest one that serves them all.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from scipy.optimize import nnls
from torch import Tensor, nn

from unsee.models.curvature import Curvature
from unsee.models.optimiser import lr_decay, not_finite
from unsee.models.weights import Update

_SLACK = 0.3  # λ
_FARTHEST = 3.0  # times the first step's median distance
_SMALL = 0.3
_MOST_HARM, _MOST_HALVINGS = 0.5, 4  # what a step may add to the median held example's loss


class Gradients(NamedTuple):
    """In each layer, an example's gradient is the sum of g aᵀ over its own tokens."""

    losses: Tensor  # (examples,)
    is_held: Tensor  # (examples,) true where the loss is only a divergence from the original
    is_floor: Tensor  # (examples,) true where it keeps some tokens from falling
    owners: Tensor  # (examples, tokens), of ones and zeros
    inputs: dict[str, Tensor]  # (tokens, input width)
    outputs: dict[str, Tensor]  # (tokens, output width)


class Change:
    def __init__(
        self,
        layers: Mapping[str, nn.Linear],
        curvature: Mapping[str, Curvature],
        rank: int,
        rate: float,
        steps: int,
        slack: float = _SLACK,
    ) -> None:
        self._layers, self._curvature, self._rank, self._slack = layers, curvature, rank, slack
        self._rate, self._steps, self._taken, self._reach = rate, steps, 0, 0.0
        self._harm, self._halvings, self._last = 0.0, 0, dict[str, Tensor]()
        self._changes = {
            name: torch.zeros(layer.out_features, layer.in_features, device=layer.weight.device)
            for name, layer in layers.items()
        }

    def step(self, gradients: Callable[[], Iterable[Gradients]]) -> None:
        """Δ ← Δ − rate · G⁻¹ (Σ αᵢ ∇ᵢ) A⁻¹, with α from `multipliers`. `gradients` runs with the change applied."""
        with self.applied():
            parts = [*gradients()]
        losses = torch.cat([part.losses.cpu() for part in parts])
        is_held = torch.cat([part.is_held.cpu() for part in parts])
        whitened = {name: self._whitened(name, parts) for name in self._layers}
        kernel = (
            torch.stack([own @ ((a @ a.T) * (g @ g.T)) @ own.T for own, a, g in whitened.values()])
            .sum(0)
            .cpu()
            .double()
        )
        if not (kernel.isfinite().all() and losses.isfinite().all()):
            raise not_finite()
        if self._went_too_far(losses[is_held]):
            self.step(gradients)
            return
        lengths = kernel.diagonal().clamp_min(1e-20).sqrt()
        # A small divergence is quadratic, so its linear model reaches 0 only half way to where it does.
        distances = (losses + is_held * losses.clamp_max(_SMALL)).double() / lengths
        # Where a loss is flat, its linear model would ask for a leap. A held example's first loss is only rounding.
        self._reach = self._reach or _FARTHEST * float(distances[~is_held & (losses > 1e-2)].nanmedian().nan_to_num())
        # A floor's loss is small beside the forget set's, and with as much slack it would give way by a nat or two.
        slacks = torch.where(torch.cat([part.is_floor.cpu() for part in parts]), _SLACK, self._slack)
        alphas = multipliers(kernel / lengths.outer(lengths), distances.clamp(0, self._reach), slacks) / lengths
        alphas *= self._rate * lr_decay(self._taken, self._steps)
        for name, (own, a, g) in whitened.items():
            self._last[name] = self._curvature[name].unwhitened((g.T * (alphas.to(own) @ own)) @ a)
            self._changes[name] -= self._last[name]
        self._taken += 1

    def cut(self) -> list[Update]:
        """Cut it to its rank. Further steps start from what is left."""
        updates, self._last = [], {}
        for name, change in self._changes.items():
            left, right = self._curvature[name].cut(change, self._rank)
            change.copy_(left @ right)
            updates.append((f"{name}.weight", left.cpu(), right.cpu()))
        return updates

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Beside the weights and in float32, since half precision would round it away."""
        with ExitStack() as stack:
            for name, layer in self._layers.items():

                def add(_: nn.Module, inputs: tuple[Tensor], output: Tensor, name: str = name) -> Tensor:
                    return output + (inputs[0].float() @ self._changes[name].T).to(output.dtype)

                stack.enter_context(layer.register_forward_hook(add))
            yield

    def _whitened(self, name: str, parts: list[Gradients]) -> tuple[Tensor, Tensor, Tensor]:
        """Owners, inputs and output gradients, of the tokens that have a gradient in this layer."""
        device = self._changes[name].device
        owners = torch.block_diag(*(part.owners.to(device) for part in parts))
        inputs = torch.cat([part.inputs[name].to(device) for part in parts])
        outputs = torch.cat([part.outputs[name].to(device) for part in parts])
        rows = outputs.any(1)
        return owners[:, rows], *self._curvature[name].whitened(inputs[rows], outputs[rows])

    def _went_too_far(self, held: Tensor) -> bool:
        """A step that broke what is held was too long for its linear model. It is halved, and so are later ones."""
        harm = float(held.nanmedian().nan_to_num()) if len(held) else 0.0
        if not self._last or harm <= self._harm + _MOST_HARM or self._halvings == _MOST_HALVINGS:
            self._harm = harm
            return False
        for name, change in self._changes.items():
            change += self._last[name].mul_(0.5)
        self._reach, self._halvings = self._reach / 2, self._halvings + 1
        return True


def multipliers(cosines: Tensor, distances: Tensor, slacks: Tensor) -> Tensor:
    """α ≥ 0 that minimises ½ αᵀ(K + diag λ)α − αᵀd, where Kᵢⱼ is the cosine of two gradients under the curvature.

    That is the dual of: the cheapest step that goes at least dᵢ down each gradient, with slack at a price of 1/λᵢ.
    dᵢ = lossᵢ / |∇ᵢ| is how far example i's loss would be 0 if it were linear.
    """
    root = torch.linalg.cholesky(cosines + slacks.diag())
    wanted = torch.linalg.solve_triangular(root, distances[:, None], upper=False)[:, 0]
    return torch.from_numpy(nnls(root.T.numpy(), wanted.numpy())[0])
