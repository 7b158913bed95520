"""What each direction of a weight matrix costs the retained data, in Kronecker factors (K-FAC)."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from unsee.models.device import exact
from unsee.models.optimiser import not_finite

DAMPING = 0.03  # of the median diagonal entry


@dataclass(frozen=True)
class Statistics:
    """By layer: A = E[a aᵀ] of its inputs, and G = E[g gᵀ] of the gradient at its outputs."""

    inputs: dict[str, Tensor]
    gradients: dict[str, Tensor]

    def tensors(self) -> dict[str, Tensor]:
        return {f"{side}/{name}": moment.cpu() for side, own in vars(self).items() for name, moment in own.items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Statistics":
        sides: dict[str, dict[str, Tensor]] = {}
        for key, moment in tensors.items():
            side, name = key.split("/")
            sides.setdefault(side, {})[name] = moment
        return cls(**sides)


class Curvature:
    """Of one layer. A change Δ moves the retained data's predictions by about ½ ⟨Δ, G Δ A⟩ nats."""

    def __init__(self, inputs: Tensor, gradients: Tensor, damping: float = DAMPING) -> None:
        self._a, self._g = (torch.linalg.cholesky(_damped(exact(m), damping)).to(m) for m in (inputs, gradients))

    def whitened(self, inputs: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor]:
        """Rows of each, in coordinates where A and G are the identity."""
        return _times_inverse(inputs, self._a.T, upper=True), _times_inverse(gradients, self._g.T, upper=True)

    def unwhitened(self, change: Tensor) -> Tensor:
        """From those coordinates to the weights'. For a whitened gradient, that is G⁻¹ ∇ A⁻¹."""
        return torch.linalg.solve_triangular(self._g.T, _times_inverse(change, self._a, upper=False), upper=True)

    def cut(self, change: Tensor, rank: int) -> tuple[Tensor, Tensor]:
        """Two factors whose product is the nearest change of that rank, with distance measured as that cost."""
        whitened = self._g.T @ change @ self._a
        if not (gram := whitened @ whitened.T).isfinite().all():
            raise not_finite()
        kept = torch.linalg.eigh(exact(gram)).eigenvectors[:, -rank:].to(change)
        left = torch.linalg.solve_triangular(self._g.T, kept, upper=True)
        lengths = left.norm(dim=0)
        return left / lengths, lengths[:, None] * (kept.T @ self._g.T @ change)


class Moments:
    """By layer, the mean of r rᵀ over weighted rows."""

    def __init__(self) -> None:
        self._sums: dict[str, Tensor] = {}
        self._count = 0.0

    def add(self, rows: dict[str, Tensor], weight: float = 1.0) -> None:
        for name, own in rows.items():
            own = own.detach().float()
            if name not in self._sums:
                self._sums[name] = own.new_zeros(own.shape[1], own.shape[1])
            self._sums[name].addmm_(own.T, own, alpha=weight)
        self._count += weight * len(own)

    def means(self) -> dict[str, Tensor]:
        return {name: total / max(1, self._count) for name, total in self._sums.items()}


@contextmanager
def recording(layers: Mapping[str, nn.Linear]) -> Iterator[dict[str, tuple[Tensor, Tensor]]]:
    """Each layer's latest (tokens, width) input, and its output."""
    seen: dict[str, tuple[Tensor, Tensor]] = {}
    with ExitStack() as stack:
        for name, layer in layers.items():

            def keep(_: nn.Module, inputs: tuple[Tensor], output: Tensor, name: str = name) -> Tensor:
                if torch.is_grad_enabled() and not output.requires_grad:
                    output = output.requires_grad_().clone()  # torch's counter of operations cannot follow a leaf
                seen[name] = inputs[0].flatten(0, -2), output
                return output

            stack.enter_context(layer.register_forward_hook(keep))
        yield seen


def _times_inverse(rows: Tensor, triangle: Tensor, upper: bool) -> Tensor:
    return torch.linalg.solve_triangular(triangle, rows, upper=upper, left=False)


def _damped(moment: Tensor, damping: float) -> Tensor:
    diagonal = moment.diagonal()
    # The second term covers rounding in the sums, where a few huge activations dwarf the rest.
    diagonal += damping * diagonal.median() + 1e-5 * diagonal + 1e-30
    return moment
