"""Conversations that are decoded together, and that join and leave at any step.

They share the weights' matrix products and nothing else: each attends within a cache of its own. A step always has the
same number of rows, so that rounding too is the same in a batch as alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from unsee.models.adapter import Adapter
from unsee.models.packing import Query
from unsee.models.stepping import CacheGroup, step
from unsee.models.vlm import VisionLanguageModel


@dataclass(eq=False)
class BatchRow:
    cache: Any
    position: Tensor  # (position axes,) of its last token
    adapter: Adapter | None


class Batch:
    def __init__(self, model: VisionLanguageModel, size: int) -> None:
        self._model, self._size = model, size

    @torch.no_grad()
    def start(self, query: Query) -> tuple[BatchRow, Tensor]:
        """A row that has read the prompt, and the logits of its first token."""
        cache = DynamicCache()
        position, hidden = self._model.prefill(query, cache)
        return BatchRow(cache, position, query.adapter), self._model.logits(hidden)

    @torch.no_grad()
    def step(self, rows: Sequence[BatchRow], tokens: Sequence[int]) -> Tensor:
        """(rows, vocabulary): the logits after each row's token."""
        idle = self._size - len(rows)
        for row in rows:
            row.position = row.position + 1
        positions = torch.stack([row.position for row in rows] + [rows[0].position * 0] * idle)
        parts = [CacheGroup(row.cache, adapter=row.adapter) for row in rows]
        hidden = step(self._model.network, [*tokens, *[0] * idle], positions, parts)
        return self._model.logits(hidden)[: len(rows)]
