"""Watch, alter or shortcut parts of a network, while the rest is transformers' own forward pass."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

Forward = Callable[..., Any]


@contextmanager
def inputs_of(modules: Sequence[nn.Module]) -> Iterator[list[list[Tensor]]]:
    """For each module, what it is given on each call."""
    seen: list[list[Tensor]] = [[] for _ in modules]
    with ExitStack() as stack:
        for module, calls in zip(modules, seen, strict=True):
            stack.enter_context(module.register_forward_pre_hook(lambda _, given, to=calls: to.append(given[0])))
        yield seen


@contextmanager
def altered(layers: Iterable[nn.Linear], change: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """`change` gives each a new weight. The exact ones wait on the CPU, and come back bit for bit."""
    exact = {layer.weight: layer.weight.data.cpu() for layer in layers}
    try:
        for weight in exact:
            weight.data = change(weight.data)
        yield
    finally:
        for weight, data in exact.items():
            weight.data = data.to(weight.device)


def skipping(modules: Sequence[nn.Module], output: Any = None) -> AbstractContextManager[None]:
    """These return `output`, or else their input, without computing."""
    return _replaced(modules, lambda _: lambda given, *_, **__: given if output is None else output)


def memoised(modules: Sequence[nn.Module]) -> AbstractContextManager[None]:
    """These compute once for each first argument. They must be frozen, and so must all below them."""

    def remembering(forward: Forward) -> Forward:
        outputs: dict[tuple[Any, bytes], Any] = {}

        def call(given: Tensor, *others: Any, **options: Any) -> Any:
            key = given.shape, hashlib.sha256(given.float().cpu().contiguous().numpy().data).digest()
            if key not in outputs:
                outputs[key] = forward(given, *others, **options)
            # A caller may change what it gets in place.
            return outputs[key].clone() if isinstance(outputs[key], Tensor) else outputs[key]

        return call

    return _replaced(modules, remembering)


@contextmanager
def _replaced(modules: Sequence[nn.Module], wrap: Callable[[Forward], Forward]) -> Iterator[None]:
    for module in modules:
        module.forward = wrap(module.forward)
    try:
        yield
    finally:
        for module in modules:
            del module.forward
