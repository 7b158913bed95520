"""How a detector's text encoder represents thousands of ordinary nouns. It is made once a model, and cached."""

import json
import random
import re
from dataclasses import dataclass
from functools import cached_property

import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import normalize

from unsee.data.lexicon import lexicon
from unsee.detection.phrasings import TRAINING
from unsee.files import cached, digest_bytes
from unsee.models.detectors import Detector
from unsee.models.detectors.base import mean_by_phrase
from unsee.progress import Progress, tracked

_VERSION = "1"
_WORDS, _COMPOUNDS, _PHRASED, _HELD_BACK = 6000, 1500, 150, 100
_WORDED = 30
_CHUNK = 1000
_RIDGE = 0.3


@dataclass(frozen=True)
class Survey:
    words: list[str]
    inputs: Tensor  # (rows, width) of the last MLP
    owners: Tensor  # (rows,) each row's word
    worded: Tensor  # (rows, width) the first few words in every phrasing
    worded_owners: Tensor
    phrasing: Tensor  # (width, width) the second moments of what a phrasing adds to a word
    held_back: list[str]
    """Nouns that no method protects, for the exam."""

    @cached_property
    def mean(self) -> Tensor:
        return self.inputs.mean(0)

    def whitening(self, phrasing: float, ridge: float) -> Tensor:
        """Shrinks the directions that words share, and those that phrasings move."""
        values, vectors = torch.linalg.eigh(self._covariance + phrasing * self.phrasing)
        return vectors * (values + ridge * self._covariance.diagonal().mean()).rsqrt()

    def meanings(self, inputs: Tensor, owners: Tensor) -> Tensor:
        """(phrases, width) unit vectors, whose products say how alike two phrases are to this detector."""
        return normalize((mean_by_phrase(inputs, owners) - self.mean) @ self._whiten, dim=1)

    @cached_property
    def word_meanings(self) -> Tensor:
        return self.meanings(self.inputs, self.owners)

    @cached_property
    def _covariance(self) -> Tensor:
        return torch.cov(self.inputs.T)

    @cached_property
    def _whiten(self) -> Tensor:
        return self.whitening(0, _RIDGE)


def survey(detector: Detector, digest: str, progress: Progress) -> Survey:
    """Of an original, whose weights have this digest. The cache then holds nothing of any request."""
    identity = digest_bytes(f"{digest}{detector.frozen_dtype}{detector.tokens(TRAINING)}".encode())
    content = cached(f"survey-{_VERSION}-{identity}", lambda: _make(detector, progress))
    found = safetensors.torch.load(content)
    words, held_back = json.loads(found.pop("words").numpy().tobytes())
    return Survey(words, held_back=held_back, **{name: value.to(detector.device) for name, value in found.items()})


def _make(detector: Detector, progress: Progress) -> bytes:
    words = _vocabulary(detector)
    count = min(_HELD_BACK, len(words) // 10)
    words, held_back = words[count:], words[:count]
    chunks = [words[start : start + _CHUNK] for start in range(0, len(words), _CHUNK)]
    with detector.fast():
        parts = [detector.text_states(chunk) for chunk in tracked(chunks, "Reading a general vocabulary", progress)]
        short = [w for w in words[:_PHRASED] if len(detector.fitting([t.format(w) for t in TRAINING])) == len(TRAINING)]
        bare, *others = (detector.text_states([template.format(word) for word in short]) for template in TRAINING)
    shifts = torch.cat([other.inputs - mean_by_phrase(bare.inputs, bare.owners)[other.owners] for other in others])
    owners = torch.cat([other.owners for other in others])
    few = owners < _WORDED
    tensors = {
        "words": torch.frombuffer(bytearray(json.dumps([words, held_back]).encode()), dtype=torch.uint8),
        "inputs": torch.cat([part.inputs for part in parts]),
        "owners": torch.cat([part.owners + number * _CHUNK for number, part in enumerate(parts)]),
        "worded": torch.cat([other.inputs for other in others])[few],
        "worded_owners": torch.tensor([words.index(word) for word in short])[owners[few].cpu()],
        "phrasing": shifts.T @ shifts / len(shifts),
    }
    return safetensors.torch.save({name: value.cpu() for name, value in tensors.items()}, {"version": _VERSION})


def _vocabulary(detector: Detector) -> list[str]:
    """The nouns that the tokenizer spells in the fewest pieces, which are the commonest, in a fixed shuffle."""
    nouns = detector.fitting([noun for noun in lexicon().nouns() if re.fullmatch("[a-z]{2,}( [a-z]{2,})?", noun)])
    random.Random(0).shuffle(nouns)
    # Where a tokenizer reads several nouns as the same unknown word, one stands for all.
    by_spelling = {tuple(ids): noun for noun, ids in zip(nouns, detector.tokens(nouns), strict=True)}
    ranked = [by_spelling[ids] for ids in sorted(by_spelling, key=len)]
    chosen = [noun for noun in ranked if " " not in noun][:_WORDS]
    chosen += [noun for noun in ranked if " " in noun][:_COMPOUNDS]
    random.Random(0).shuffle(chosen)
    return chosen
