"""Many prompts as one sequence, in which a shared beginning is computed once.

The prompts form a tree: questions on one photo branch off after the photo's tokens. A token attends to its
ancestors alone and keeps its own position, so each prompt gets the logits that it would get by itself.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unsee.models.adapter import Adapter
from unsee.models.chat import MemoryPosition, Prompt


@dataclass(frozen=True, eq=False)
class Query:
    """A prompt, and the blocks of memory tokens to put into it or the adapter to answer it with."""

    prompt: Prompt
    memories: Sequence[Tensor] = ()  # each (tokens, width)
    position: MemoryPosition = "first_turn"
    adapter: Adapter | None = None

    def __len__(self) -> int:
        return len(self.prompt.ids) + sum(len(block) for block in self.memories)


class Pack:
    def __init__(self, filler_id: int, axes: int) -> None:
        self._filler_id, self._axes = filler_id, axes
        self._nodes: dict[tuple[int, Hashable], int] = {}
        self.queries: list[Query] = []
        self.paths: list[list[int]] = []
        """For each query, its tokens' indices in the pack."""
        self.ids: list[int] = []
        self.positions: list[list[int]] = []
        self.features: dict[int, Tensor] = {}
        """Each photo's, by its first token."""
        self.memory_at: list[int] = []
        self.memory_rows: list[Tensor] = []

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def adapter(self) -> Adapter | None:
        """Its queries share tokens, and so must share this."""
        return self.queries[0].adapter

    def add(self, query: Query) -> None:
        prompt = query.prompt
        memory_at, images = prompt.memory_at(query.position), {prompt.image_at: prompt.image, **prompt.further_images}
        path: list[int] = []
        position = index = 0
        while index < len(prompt.ids):
            for block in query.memories if index == memory_at else ():
                for row in range(len(block)):
                    if self._extend(path, (id(block), row), self._filler_id, [position] * self._axes):
                        self.memory_at.append(path[-1])
                        self.memory_rows.append(block[row])
                    position += 1
            if (image := images.get(index)) is not None:
                places = (image.offsets + position).T.tolist()
                fresh = [self._extend(path, image, *token) for token in zip(image.ids, places, strict=True)]
                if fresh[0] and image.features.numel():
                    self.features[path[-len(fresh)]] = image.features
                position, index = max(map(max, places)) + 1, index + len(image.ids)
            else:
                self._extend(path, prompt.ids[index], prompt.ids[index], [position] * self._axes)
                position, index = position + 1, index + 1
        self.queries.append(query)
        self.paths.append(path)

    def predictors(self) -> list[list[int]]:
        """For each query, the tokens whose logits predict its answers. Memories always precede those."""
        return [
            [path[index + len(query) - len(query.prompt.ids) - 1] for index in query.prompt.answer_at]
            for query, path in zip(self.queries, self.paths, strict=True)
        ]

    def visibility(self) -> Tensor:
        """(tokens, tokens): which tokens each one may attend to."""
        visible = np.eye(len(self), dtype=bool)
        for (parent, _), node in self._nodes.items():
            if parent >= 0:
                visible[node] |= visible[parent]
        return torch.from_numpy(visible)

    def _extend(self, path: list[int], key: Hashable, token: int, position: list[int]) -> bool:
        """Step along the tree, and say whether that took a new token."""
        node = self._nodes.setdefault((path[-1] if path else -1, key), len(self))
        path.append(node)
        if node < len(self):
            return False
        self.ids.append(token)
        self.positions.append(position)
        return True


def packed(queries: Sequence[Query], budget: int, filler_id: int, axes: int) -> Iterator[Pack]:
    """The queries in order, in packs of about `budget` tokens, since attention costs the square of that."""
    pack = Pack(filler_id, axes)
    for query in queries:
        # Leaving a photo's tree half way means computing the photo twice, so that takes twice the budget.
        photo_tokens = len(query.prompt.image.ids) if query.prompt.image else 0
        same_photo = photo_tokens and pack.queries and pack.queries[-1].prompt.image is query.prompt.image
        is_full = len(pack) > budget * 2 + photo_tokens if same_photo else len(pack) + len(query) > budget
        if pack.queries and (is_full or query.adapter is not pack.adapter):
            yield pack
            pack = Pack(filler_id, axes)
        pack.add(query)
    if pack.queries:
        yield pack
