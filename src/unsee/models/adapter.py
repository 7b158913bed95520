"""Low-rank changes that apply to some prompts and leave the weights as they are."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from torch import Tensor, nn
from torch.nn.functional import pad

from unsee.models.weights import Update, concatenated


class Adapter:
    def __init__(self, updates: Iterable[Update]) -> None:
        self.factors = {name.removesuffix(".weight"): (left, right) for name, left, right in concatenated(updates)}

    @property
    def rank(self) -> int:
        return max(len(right) for _, right in self.factors.values())

    def padded(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Each layer with LoRA's A and B, all of one rank, as other programs expect."""
        rank = self.rank
        for layer, (left, right) in self.factors.items():
            spare = rank - len(right)
            yield layer, pad(right, (0, 0, 0, spare)).contiguous(), pad(left, (0, spare)).contiguous()

    def output(self, layer: str, inputs: Tensor) -> Tensor:
        left, right = (factor.to(inputs.device) for factor in self.factors[layer])
        self.factors[layer] = left, right
        return (inputs.float() @ right.T @ left.T).to(inputs.dtype)


@contextmanager
def adapted(network: nn.Module, adapters: Sequence[tuple[slice, Adapter | None]]) -> Iterator[None]:
    """Inside, each adapter applies to its own rows of the batch."""

    def add(layer: str, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        for rows, adapter in adapters:
            if adapter and layer in adapter.factors:
                output[rows] += adapter.output(layer, inputs[0][rows])

    with ExitStack() as stack:
        for layer in {layer for _, adapter in adapters if adapter for layer in adapter.factors}:
            stack.enter_context(network.get_submodule(layer).register_forward_hook(partial(add, layer)))
        yield
