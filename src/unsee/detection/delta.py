"""A detector's memory: the low-rank change to the release's weights that gives one concept back."""

from collections.abc import Iterable
from dataclasses import dataclass

from unsee.models.binding import bind, unbind
from unsee.models.weights import Update, flattened, unflattened


@dataclass(frozen=True, eq=False)
class Delta:
    updates: list[Update]

    def to_bytes(self, release: str) -> bytes:
        return bind(flattened(self.updates), release)

    @classmethod
    def from_bytes(cls, content: bytes, release: str) -> "Delta":
        return cls(unflattened(unbind(content, release)[0]))


def updates_of(deltas: Iterable[Delta]) -> list[Update]:
    return [update for delta in deltas for update in delta.updates]
