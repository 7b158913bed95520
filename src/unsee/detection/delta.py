"""A detector's memory: the low-rank change to the release's weights that gives one concept back."""

from collections.abc import Iterable
from dataclasses import dataclass

from unsee.models.binding import bind, unbind
from unsee.models.weights import Update


@dataclass(frozen=True, eq=False)
class Delta:
    updates: list[Update]

    def to_bytes(self, release: str) -> bytes:
        tensors = {f"{name}.{side}": pair[side] for name, *pair in self.updates for side in (0, 1)}
        return bind(tensors, release)

    @classmethod
    def from_bytes(cls, content: bytes, release: str) -> "Delta":
        tensors, _ = unbind(content, release)
        names = sorted({key[:-2] for key in tensors})
        updates = [(name, tensors[f"{name}.0"], tensors[f"{name}.1"]) for name in names]
        return cls(updates)


def updates_of(deltas: Iterable[Delta]) -> list[Update]:
    return [update for delta in deltas for update in delta.updates]
