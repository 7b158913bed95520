"""Several processes under `accelerate launch`. Outside `joined`, and with one process, all here is a plain call.

Every process runs the same code with the same seeds. They divide the costly work and exchange its results, so each
takes every decision alike. The first alone reads and writes the user's files.
"""

import atexit
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from unsee.errors import UnseeError

T = TypeVar("T")
R = TypeVar("R")
_PATIENCE = timedelta(days=2)  # the others wait while the first works alone


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    shards: bool = False
    """FSDP: each process holds a part of the weights, so all must run the model in step."""


_TEAM = ContextVar("team", default=Team())  # noqa: B039
current = _TEAM.get


@contextmanager
def joined(wanted: bool) -> Iterator[None]:
    team = Team()
    if wanted and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        from accelerate import PartialState

        if not dist.is_initialized():
            atexit.register(_leave)
        state = PartialState(cpu=not torch.cuda.is_available(), timeout=_PATIENCE)
        team = Team(state.process_index, state.num_processes, os.environ.get("ACCELERATE_USE_FSDP") == "true")
    with _working_as(team):
        yield


def _leave() -> None:
    """Gloo's threads abort the process if they free their last tensors while Python shuts down."""
    if dist.is_initialized():
        dist.destroy_process_group()
        time.sleep(0.5)  # after FSDP, torch keeps the group alive, so its threads cannot be joined


@contextmanager
def _working_as(team: Team) -> Iterator[None]:
    token = _TEAM.set(team)
    try:
        yield
    finally:
        _TEAM.reset(token)


def from_first(work: Callable[[], R]) -> R:
    """The first process does it alone, and all get its result."""
    return _each_alone(work if current().rank == 0 else None)[0]


def divided(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """As `map`, with each item worked on by one process alone."""
    team, waiting = current(), iter(items)
    if team.shards:
        yield from map(work, waiting)
    while batch := list(islice(waiting, team.size)):
        own = batch[team.rank :][:1]
        yield from _each_alone((lambda: work(own[0])) if own else None)[: len(batch)]  # noqa: B023


def _each_alone(work: Callable[[], R] | None) -> list[R]:
    """Every process's result. A user's mistake that one finds is raised in all."""
    if (size := current().size) == 1 and work:
        return [work()]
    outcomes: list[Any] = [None] * size
    try:
        with _working_as(Team()):
            outcome: Any = work and work()
    except (UnseeError, OSError) as error:
        outcome = error
    dist.all_gather_object(outcomes, outcome)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes


def own_share(items: Sequence[T]) -> Sequence[T]:
    team = current()
    return items[len(items) * team.rank // team.size : len(items) * (team.rank + 1) // team.size]


def gathered(own: Tensor) -> Tensor:
    """Every process's rows, in order. Gradients flow into its own alone, scaled so that `average` gives their sum."""
    team = current()
    parts = [part.to(own.device) for part in _each_alone(own.detach().cpu)]
    parts[team.rank] = own.detach() + team.size * (own - own.detach())
    return torch.cat(parts)


def average(parameters: Iterable[Tensor]) -> None:
    """Their gradients, over the processes."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if (size := current().size) > 1 and gradients:
        dist.all_reduce(flat := torch.cat([gradient.flatten() for gradient in gradients]) / size)
        for gradient, part in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
            gradient.copy_(part.view_as(gradient))
