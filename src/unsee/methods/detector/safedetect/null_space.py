"""Null spaces. Pure linear algebra."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from unsee.concepts.detector.nouns import NounIndex
from unsee.concepts.detector.phrasings import PLAIN, phrased
from unsee.concepts.detector.target import Target
from unsee.errors import InputError
from unsee.methods.detector.base import trainable_layers
from unsee.methods.detector.safedetect.settings import SafeDetectSettings
from unsee.methods.detector.splits import Splits
from unsee.models.detectors import Detector
from unsee.models.detectors.inference import look
from unsee.progress import Progress, tracked


def free_directions(moments: Tensor, epsilon: float) -> Tensor:
    """Orthonormal columns N, such that the projector I - UUᵀ is NNᵀ. U has the singular values over ε of the top."""
    squares, directions = torch.linalg.eigh(moments)
    return directions[:, squares <= epsilon**2 * squares[-1]]


def evened(free: Tensor, general: Tensor, ridge: float) -> Tensor:
    """The same directions, scaled so that a step along any of them disturbs general inputs about as much."""
    values, vectors = torch.linalg.eigh(free.T @ general @ free)
    values = values.clamp_min(1e-12)  # where general inputs never go, rounding can leave them below 0
    return free @ vectors * (values / values.mean() + ridge).rsqrt()


_RIDGE, _WORDED_WEIGHT = 0.1, 5.0
_GENERAL_WORDS, _PROMPT_CLASSES = 1500, 40


class Projectors:
    """A text layer's retained data is the names to keep. Any other layer's is its own input on retained photos."""

    @torch.no_grad()
    def __init__(
        self,
        detector: Detector,
        noun_index: NounIndex,
        splits: Splits,
        settings: SafeDetectSettings,
        progress: Progress,
    ) -> None:
        self._detector, self._splits, self._settings = detector, splits, settings
        layers = trainable_layers(detector, settings.scope - 1)
        self._text = {name: layer for name, layer in layers.items() if detector.reads_text_alone(name)}
        prompt = detector.read((detector.fitting(splits.retained) or noun_index.words)[:_PROMPT_CLASSES])
        with input_moments({name: layers[name] for name in layers if name not in self._text}) as moments:
            for photo in tracked(splits.protected, "Reading the retained photos", progress):
                self._view = look(detector, photo, settings.scope - 1)
                detector.predict(self._view, prompt)
        self._on_photos = {
            name: self._free(moments[name], settings.image_epsilon, moments[name])
            for name in tracked(list(moments), "Finding the null spaces", progress)
        }
        self._retained = self._text_moments(["", *splits.retained])
        # Their other phrasings would fill the null space, so a change to those is only made costly.
        self._general = self._text_moments(noun_index.words[:_GENERAL_WORDS])
        weights = {name: layer.weight.double() for name, layer in self._text.items()}
        self.ordinary = {
            name: (m / (weights[name] @ m * weights[name]).sum()).float() for name, m in self._general.items()
        }
        """For each text layer, M such that tr(ΔW·M·ΔWᵀ) is the relative change of its output on ordinary nouns."""
        for name, worded in self._text_moments(phrased(splits.retained, PLAIN)).items():
            self._general[name] = self._general[name] + _WORDED_WEIGHT * worded

    @torch.no_grad()
    def of(self, target: Target) -> dict[str, Tensor]:
        """By layer, (inputs, free directions). The other concepts count as retained, since they may be given back."""
        others = [name for other in self._splits.targets if other is not target for name in other.spellings]
        added = self._text_moments(others)
        on_text = {
            name: self._free(self._retained[name] + added.get(name, 0), self._settings.epsilon, general)
            for name, general in self._general.items()
        }
        if not (free := {name: room for name, room in (self._on_photos | on_text).items() if room.shape[1]}):
            raise InputError("The retained data leaves no layer room to change. Raise `epsilon`, or widen `scope`.")
        return free

    def _free(self, retained: Tensor, epsilon: float, general: Tensor) -> Tensor:
        free = free_directions(retained if self._settings.null_space else 0 * retained, epsilon)
        return (free if self._settings.printed else evened(free, general, _RIDGE)).float()

    def _text_moments(self, phrases: Sequence[str]) -> dict[str, Tensor]:
        phrases = self._detector.fitting(phrases)
        with input_moments(self._text) as moments:
            if phrases and self._text:
                self._detector.predict(self._view, self._detector.read(phrases))
        return moments


@contextmanager
def input_moments(layers: dict[str, nn.Linear]) -> Iterator[dict[str, Tensor]]:
    """For each layer that runs, the sum of its inputs' outer products."""
    moments: dict[str, Tensor] = {}

    def adding(name: str) -> Callable[[nn.Module, tuple[Tensor, ...]], None]:
        def add(_: nn.Module, given: tuple[Tensor, ...]) -> None:
            rows = given[0].flatten(0, -2).float()
            moments[name] = moments.get(name, 0) + (rows.T @ rows).double()

        return add

    with ExitStack() as stack:
        for name, layer in layers.items():
            stack.enter_context(layer.register_forward_pre_hook(adding(name)))
        yield moments
