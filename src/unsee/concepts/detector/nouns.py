"""What a detector's text encoder makes of thousands of ordinary nouns. It is made once a model, and cached."""

import json
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from unsee.concepts.detector.phrasings import FURTHER, TRAINING
from unsee.data.lexicon import lexicon
from unsee.files import cached, digest_bytes
from unsee.models.curvature import Moments, Statistics, recording
from unsee.models.detectors import Detector
from unsee.progress import Progress, tracked

_RECIPE = 2  # raised with any change to what is computed, so that no old cache is taken
_WORDS, _COMPOUNDS, _PHRASED, _HELD_BACK = 6000, 1500, 400, 100
_RIDGE, _LAYERS = 1.0, 4
_MOST_TOKENS = 64_000  # SigLIP reads 64 for any word


@dataclass(frozen=True)
class NounIndex:
    words: list[str]
    vectors: Tensor  # (words, width)
    held_back: list[str]
    """Nouns that no method protects, for the verdict."""
    statistics: Statistics

    def meanings(self, vectors: Tensor) -> Tensor:
        """Unit vectors, whose products say how alike two phrases are to this detector."""
        return normalize((vectors - self.vectors.mean(0)) @ self._whitening, dim=1)

    @cached_property
    def word_meanings(self) -> Tensor:
        return self.meanings(self.vectors)

    @cached_property
    def _whitening(self) -> Tensor:
        """Shrinks the directions that many words share."""
        values, vectors = torch.linalg.eigh(torch.cov(self.vectors.T))
        return vectors * (values + _RIDGE * values.mean()).rsqrt()


def text_mlps(detector: Detector) -> dict[str, nn.Linear]:
    """Those that a change goes into: every second one from the last. Earlier ones harm other words more."""
    names = detector.text_layers
    numbers = range(len(detector.network.get_submodule(names.stack)))
    chosen = [
        f"{names.stack}.{n}.{names.mlp_output}" for n in (numbers[::-2][:_LAYERS] if numbers[_LAYERS:] else numbers)
    ]
    return {name: detector.network.get_submodule(name) for name in chosen}


def noun_index(detector: Detector, digest: str, progress: Progress) -> NounIndex:
    """`digest` stands for the detector's weights."""
    identity = digest_bytes(f"{_RECIPE}{digest}{detector.frozen_dtype}{detector.tokens(TRAINING)}".encode())
    found = safetensors.torch.load(cached(f"survey-{identity[:32]}", partial(_make, detector, progress)))
    words, held_back = json.loads(found.pop("words").numpy().tobytes())
    return NounIndex(words, found.pop("vectors").to(detector.device), held_back, Statistics.from_tensors(found))


def _make(detector: Detector, progress: Progress) -> bytes:
    words, rng, generator = _vocabulary(detector), random.Random(0), torch.Generator().manual_seed(0)
    count = min(_HELD_BACK, len(words) // 10)
    words, held_back = words[count:], words[:count]
    phrases = [rng.choice(TRAINING + FURTHER).format(word) for word in words[: min(_PHRASED, len(words) // 8)]]
    texts, vectors, inputs, gradients = words + detector.fitting(phrases), dict[int, Tensor](), Moments(), Moments()
    with recording(text_mlps(detector)) as seen:
        for numbers, ids in tracked([*detector.batches(texts)], "Reading a general vocabulary", progress):
            # G is the narrower factor, and takes a backward pass.
            with torch.set_grad_enabled(numbers[-1] >= len(words)):
                with detector.fast():
                    rows = detector.encode(ids).float()
                if rows.requires_grad:
                    noise = torch.randn(rows.shape, generator=generator).to(rows)
                    found = torch.autograd.grad(rows, [output for _, output in seen.values()], noise)
                    gradients.add({name: each.flatten(0, -2) for name, each in zip(seen, found, strict=True)})
            inputs.add({name: given for name, (given, _) in seen.items()})
            vectors |= dict(zip(numbers, rows.detach().mean(1).cpu(), strict=True))
    tensors = Statistics(inputs.means(), gradients.means()).tensors() | {
        "words": torch.frombuffer(bytearray(json.dumps([words, held_back]).encode()), dtype=torch.uint8),
        "vectors": torch.stack([vectors[number] for number in range(len(words))]),
    }
    return safetensors.torch.save(tensors, {"version": "1"})


def spelling_cost(ids: Sequence[int]) -> int:
    """In pieces, without padding. The fewer, the commoner the word."""
    return len({*ids})


def _vocabulary(detector: Detector) -> list[str]:
    """The nouns that the tokenizer spells in the fewest pieces, which are the commonest, in a fixed shuffle."""
    nouns = detector.fitting([noun for noun in lexicon().nouns() if re.fullmatch("[a-z]{2,}( [a-z]{2,})?", noun)])
    random.Random(0).shuffle(nouns)
    # Where a tokenizer reads several nouns as the same unknown word, one stands for all.
    by_spelling = {tuple(ids): noun for noun, ids in zip(nouns, detector.tokens(nouns), strict=True)}
    ranked = [by_spelling[ids] for ids in sorted(by_spelling, key=spelling_cost)]
    share = min(1, _MOST_TOKENS / (_WORDS + _COMPOUNDS) / min(map(len, by_spelling)))
    chosen = [noun for noun in ranked if " " not in noun][: round(share * _WORDS)]
    chosen += [noun for noun in ranked if " " in noun][: round(share * _COMPOUNDS)]
    random.Random(0).shuffle(chosen)
    return chosen
