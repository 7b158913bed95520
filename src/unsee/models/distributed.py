"""Several processes under `accelerate launch`. Outside `process_group`, and with one process, all here is a plain call.

Every process runs the same code with the same seeds. They divide the costly work and exchange its results, so each
takes every decision alike. The first alone reads and writes the user's files.
"""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from accelerate import PartialState
from accelerate.utils import gather_object, reduce
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from unsee.errors import UnseeError

T = TypeVar("T")
R = TypeVar("R")
_PATIENCE = timedelta(days=2)  # the others wait while the first works alone


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1
    shards: bool = False
    """FSDP: each process holds a part of the weights, so all must run the model in step."""


_GROUP = ContextVar("process group", default=ProcessGroup())  # noqa: B039
current = _GROUP.get


@contextmanager
def process_group(wanted: bool) -> Iterator[None]:
    group = ProcessGroup()
    if wanted and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        state = PartialState(cpu=not torch.cuda.is_available(), timeout=_PATIENCE)
        atexit.register(_leave, state)
        group = ProcessGroup(state.process_index, state.num_processes, os.environ.get("ACCELERATE_USE_FSDP") == "true")
    with _working_as(group):
        yield
    if group.size > 1:
        state.wait_for_everyone()  # after FSDP, torch keeps gloo's threads alive, so they must be idle by the exit


def _leave(state: PartialState) -> None:
    """Gloo's threads abort the process if they free their last tensors while Python shuts down."""
    if dist.is_initialized():
        state.destroy_process_group()


@contextmanager
def _working_as(group: ProcessGroup) -> Iterator[None]:
    token = _GROUP.set(group)
    try:
        yield
    finally:
        _GROUP.reset(token)


def on_main_process(work: Callable[[], R]) -> R:
    """The first process does it alone, and all get its result."""
    return _each_alone(work if current().rank == 0 else None)[0]


def divided(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """As `map`, with each item worked on by one process alone."""
    group, waiting = current(), iter(items)
    if group.shards:
        yield from map(work, waiting)
    while batch := list(islice(waiting, group.size)):
        own = batch[group.rank :][:1]
        yield from _each_alone((lambda: work(own[0])) if own else None)[: len(batch)]  # noqa: B023


def _each_alone(work: Callable[[], R] | None) -> list[R]:
    """Every process's result. A user's mistake that one finds is raised in all."""
    if current().size == 1 and work:
        return [work()]
    try:
        with _working_as(ProcessGroup()):
            outcome: Any = work and work()
    except (UnseeError, OSError) as error:
        outcome = error
    outcomes = gather_object([outcome])
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes


def own_share(items: Sequence[T]) -> Sequence[T]:
    group = current()
    return items[len(items) * group.rank // group.size : len(items) * (group.rank + 1) // group.size]


def gathered(own: Tensor) -> Tensor:
    """Every process's rows, in order. Gradients flow into its own alone, scaled so that `average` gives their sum."""
    group = current()
    parts = [part.to(own.device) for part in _each_alone(own.detach().cpu)]
    parts[group.rank] = own.detach() + group.size * (own - own.detach())
    return torch.cat(parts)


def average(parameters: Iterable[Tensor]) -> None:
    """Their gradients, over the processes."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if current().size > 1 and gradients:
        vector_to_parameters(reduce(parameters_to_vector(gradients), "mean"), gradients)


def shard(network: Any, device: torch.device) -> None:
    """`network` starts on the CPU, and no device ever holds all of it."""
    from torch.distributed.fsdp import fully_shard  # slow to import

    layers = network.requires_grad_(False).get_decoder().layers
    mesh = torch.distributed.init_device_mesh(device.type, (torch.distributed.get_world_size(),))
    for layer in layers:
        fully_shard(layer, mesh=mesh, reshard_after_forward=True)
    network.to(device)
