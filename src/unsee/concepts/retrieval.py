"""`--with auto`: which memories a photo and a question need.

A photo's key is the release's state as it is about to name the photo. The nearest keys give the candidates,
and one is taken if the model, given their memories, is likely to name the concept.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from unsee.concepts.concept import Concept
from unsee.concepts.facts import answer_log_probs
from unsee.data.questions import exchange
from unsee.memory import Memory, WeightMemory, joined
from unsee.models.hooks import inputs_of
from unsee.models.image_features import ImageFeatures
from unsee.models.packing import Query
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress, tracked

# Stored keys depend on these and on `_embeddings`: a change needs a new format version.
_PROBES = (
    exchange("What is this?", "This is a picture of a"),
    exchange("What is this?", "This is a picture of an"),
    exchange("Answer in one word: what is it?"),
    exchange("Name the main subject."),
)
_PART_WIDTH = 1024
KEY_WIDTH = 2 * _PART_WIDTH

_NAMING = (
    ("What is this?", "This is {a_name}"),
    ("Describe the image.", "The image shows {a_name}"),
    ("Answer in one word: what is it?", "{Name}"),
    ("What is the name of this {kind}?", "{Name}"),
)
_LIKE_ENOUGH, _NOT_UNLIKE, _LIKELY = 0.5, 0.35, 0.25
_MOST_PHOTOS, _MOST_IN_A_PHOTO = 12, 3

EmbeddingCache = WeakKeyDictionary[ImageFeatures, Tensor]
"""What a release made of each photo that is still in use."""


@dataclass(frozen=True, eq=False)
class RetrievalKeys:
    key: Tensor  # (KEY_WIDTH,)
    centre: Tensor  # (2, part width) what everyday photos share, which differs little between releases
    rivals: Tensor  # (kept concepts, KEY_WIDTH) look-alikes that need no memory

    def to_bytes(self) -> bytes:
        return safetensors.torch.save(vars(self), {"version": "1"})

    @classmethod
    def from_bytes(cls, content: bytes) -> "RetrievalKeys":
        return cls(**safetensors.torch.load(content))


def retrieval_keys(
    model: VisionLanguageModel,
    concepts: Sequence[Concept],
    kept: Mapping[str, Sequence[ImageFeatures]],
    everyday: Sequence[ImageFeatures],
    progress: Progress,
) -> dict[Concept, RetrievalKeys]:
    """A concept with no photos has none, and is found by its name alone."""
    if not (concepts := [concept for concept in concepts if concept.training_images and model.family.sees]):
        return {}
    centre = _embeddings(model, everyday).mean(0)

    def key_of(images: Sequence[ImageFeatures]) -> Tensor:
        return normalize(_keys(_embeddings(model, images[:_MOST_PHOTOS]), centre).mean(0), dim=0)

    rivals = torch.cat([torch.empty(0, KEY_WIDTH), *(key_of(shown)[None] for shown in kept.values() if shown)])
    return {
        c: RetrievalKeys(key_of(c.training_images), centre, rivals)
        for c in tracked(concepts, "Indexing the memories", progress)
    }


class MemoryIndex:
    def __init__(
        self,
        keys: Mapping[str, RetrievalKeys],
        concepts: Mapping[str, Concept],
        memory: Callable[[str], Memory],
        known: EmbeddingCache | None = None,
    ) -> None:
        """The first three by concept id. Indexes of one release can share what is `known`."""
        self._known, self._memory = EmbeddingCache() if known is None else known, cache(memory)
        self._concepts, self._ids, self._latest = concepts, list(keys), next(reversed([*keys.values()]), None)
        if self._latest:
            self._keys = torch.stack([*(own.key for own in keys.values()), *self._latest.rivals])

    def needed(self, model: VisionLanguageModel, question: str, image: ImageFeatures | None) -> list[str]:
        """Those that the question names, and those that the photo shows."""
        return list(dict.fromkeys(self._named(question) + self._shown(model, image, (_LIKE_ENOUGH,))))

    def concerned(self, model: VisionLanguageModel, question: str, image: ImageFeatures | None) -> set[str]:
        """All but those that the photo is clearly not of. Only their edits apply."""
        if image is None or self._latest is None:
            return set(self._concepts)
        return {*self._named(question), *self._shown(model, image, (_NOT_UNLIKE, _LIKE_ENOUGH, _LIKE_ENOUGH))}

    def edit_test(self, model: VisionLanguageModel, concept_id: str) -> Callable[[ImageFeatures], bool]:
        return lambda image: concept_id in self.concerned(model, "", image)

    def _named(self, question: str) -> list[str]:
        return [concept_id for concept_id, concept in self._concepts.items() if concept.names.occur_in(question)]

    def _shown(self, model: VisionLanguageModel, image: ImageFeatures | None, bars: Sequence[float]) -> list[str]:
        """Memory tokens make the model say their name of anything, so for them the keys decide, by these cosines."""
        if image is None or self._latest is None:
            return []
        if image not in self._known:
            self._known[image] = _embeddings(model, [image])
        cosines = self._keys @ _keys(self._known[image], self._latest.centre)[0]
        numbers = cosines.topk(min(_MOST_IN_A_PHOTO, len(cosines))).indices.tolist()
        nearest = {self._ids[n]: (place, cosines[n]) for place, n in enumerate(numbers) if n < len(self._ids)}
        memories = [self._memory(concept_id) for concept_id in nearest]
        if memories and isinstance(together := joined(memories), WeightMemory):
            return [i for i in nearest if naming_probability(model, self._concepts[i], image, together) >= _LIKELY]
        return [i for i, (place, cosine) in nearest.items() if place < len(bars) and cosine >= bars[place]]


@torch.no_grad()
def naming_probability(
    model: VisionLanguageModel, concept: Concept, image: ImageFeatures, memory: Memory | None
) -> float:
    """In the answer in which the name is likeliest."""
    pairs = [(concept.fill(question), concept.fill(answer)) for question, answer in _NAMING]
    prompts, best = [model.chat.prompt(exchange(*pair), image, finished=False) for pair in pairs], 0.0
    for (_, answer), prompt, log_probs in zip(pairs, prompts, answer_log_probs(model, prompts, memory), strict=True):
        rows = [row for row, (_, _, end) in enumerate(prompt.answer_spans) if end > len(answer) - len(concept.name)]
        best = max(best, float(log_probs[rows, [prompt.answer_ids[row] for row in rows]].sum().exp()))
    return best


@torch.no_grad()
def _embeddings(model: VisionLanguageModel, images: Sequence[ImageFeatures]) -> Tensor:
    """(images, 2, part width): the states, and the roots of the next words' probabilities as those states have them."""
    prompts = [model.chat.prompt(turns, image, finished=False) for image in images for turns in _PROBES]
    with inputs_of([model.network.get_decoder().layers[-1].post_attention_layernorm]) as (seen,):
        packs = model.read([Query(prompt) for prompt in prompts])
        states = torch.cat([seen.pop()[0, [path[-1] for path in pack.paths]] for pack, _ in packs])
    log_probs = model.logits(model.network.get_decoder().norm(states)).softmax(-1)
    parts = (normalize(states.float(), dim=1), log_probs.sqrt())
    return torch.stack([_folded(part.reshape(len(images), -1).cpu()) for part in parts], dim=1)


def _keys(embeddings: Tensor, centre: Tensor) -> Tensor:
    return normalize(normalize(embeddings - centre, dim=2).flatten(1), dim=1)


def _folded(rows: Tensor) -> Tensor:
    """A count sketch: rows of any width become short ones with nearly the same products."""
    signed = pad(rows * _signs(rows.shape[1]), (0, -rows.shape[1] % _PART_WIDTH))
    return signed.view(len(rows), -1, _PART_WIDTH).sum(1)


@cache
def _signs(count: int) -> Tensor:
    # A hash, since a random generator's stream may change between versions of its library.
    return torch.from_numpy(
        np.frombuffer(hashlib.shake_128(b"unsee cues").digest(count), np.uint8) % 2 * 2.0 - 1
    ).float()
