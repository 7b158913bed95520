"""What every open-vocabulary detector offers to the methods and the probes."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from PIL import Image
from torch import Tensor, nn

from unsee.errors import InputError

_TEXT_BATCH_TOKENS = 2048


@dataclass(frozen=True)
class View:
    """A photo, taken as far as the layers that will not change."""

    size: tuple[int, int]
    tensors: tuple[Tensor, ...]
    scope: int | None
    """The widest scope, counted from 0, whose layers are still to run. None if only the text side may change."""


@dataclass
class ViewCache:
    """Views to use again, for detectors whose frozen layers are alike."""

    room: int
    """In bytes."""
    views: dict[tuple[str, int], View] = field(default_factory=dict)
    seconds: float = 0.0
    """Spent on making views."""


@dataclass(frozen=True)
class Prediction:
    logits: Tensor  # (regions, queries)
    boxes: Tensor  # (regions, 4) corners, in pixels
    regions: Tensor  # (regions, width) the features that are compared with the text
    texts: Tensor  # (queries, width)
    shift: Tensor  # (regions, 1)
    scale: Tensor  # (regions, 1)

    def against(self, vectors: Tensor) -> Tensor:
        """(regions, vectors): the scores of queries that are given as vectors, in the detector's own order."""
        return (self.regions @ nn.functional.normalize(vectors, dim=1).T + self.shift) * self.scale

    def cpu(self) -> "Prediction":
        return Prediction(*(tensor.cpu() for tensor in vars(self).values()))


@dataclass(frozen=True)
class TextLayers:
    """Module names."""

    encoder: str
    stack: str
    projection: str
    mlp_input: str
    mlp_output: str
    """Both within a layer of the stack."""


@dataclass(frozen=True)
class RegionLayers:
    """The last MLP that every region goes through before its class and its box are read. Module names."""

    entry: str
    """It is given the states that enter that MLP."""
    mlp_input: str
    """The MLP's first matrix."""
    scope: int
    """The one that holds it."""


BOX_WEIGHT = 0.2
"""Of a box's logits among a region's features."""


class Detector(ABC):
    threshold: ClassVar[float]
    """The score from which this family's boxes are usually shown."""
    queries_interact: ClassVar[bool] = False
    """Whether a query's boxes depend on the other queries of its prompt."""
    classifies: ClassVar[bool] = False
    """Whether it only says which query fits the whole photo best. It then has no image side to edit."""

    def __init__(self, network: Any, processor: Any, frozen_dtype: torch.dtype = torch.float32) -> None:
        """Weights and scores stay in float32. `frozen_dtype` is for the vision layers that no method changes."""
        self.network, self.processor = network.eval().requires_grad_(False), processor
        self.frozen_dtype = frozen_dtype
        self.view_cache: ViewCache | None = None

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    @abstractmethod
    def text_layers(self) -> TextLayers: ...

    @property
    def last_text_layer(self) -> str:
        stack = self.text_layers.stack
        return f"{stack}.{len(self.network.get_submodule(stack)) - 1}"

    @property
    def shared_tokens(self) -> int:
        """How many states, at the start of what the text encoder reads, are the same for every phrase."""
        return 0

    @property
    def region_layers(self) -> RegionLayers:
        raise NotImplementedError

    @property
    @abstractmethod
    def longest_query(self) -> int:
        """In tokens."""

    @property
    def last_box_layer(self) -> nn.Module:
        raise NotImplementedError

    @abstractmethod
    def scope_modules(self) -> list[list[str]]:
        """For each of SafeDetect's five scopes, the modules that it adds to the one before."""

    @abstractmethod
    def stopping_point(self, scope: int | None) -> int:
        """Equal for two scopes whose views are alike."""

    @abstractmethod
    def see(self, image: Image.Image, scope: int | None = None) -> View: ...

    @abstractmethod
    def read(self, queries: Sequence[str]) -> Any:
        """The queries as `predict` takes them. Read them again after the weights change."""

    @abstractmethod
    def predict(self, view: View, prompt: Any) -> Prediction: ...

    @abstractmethod
    def _tokens(self, phrases: Sequence[str]) -> list[list[int]]: ...

    @abstractmethod
    def encode(self, ids: Tensor) -> Tensor:
        """From (phrases, tokens) to (phrases, rows, width), with a row for each token that the detector reads."""

    def region_features(self, states: Tensor, leading: Tensor) -> Tensor:
        """From states that enter the last MLP to all that is read of them: unit class features first, the box's last.

        `leading` holds the states of the tokens that come before a photo's regions.
        """
        raise NotImplementedError

    def beside_text(self, features: Tensor) -> Tensor:
        """The box head's features, at the width of the text."""
        return features

    def fitting(self, phrases: Sequence[str]) -> list[str]:
        tokens = self._tokens(phrases) if phrases else []
        return [phrase for phrase, ids in zip(phrases, tokens, strict=True) if len(ids) <= self.longest_query]

    def one_prompt(self, queries: Sequence[str]) -> list[str]:
        """The first queries, as many as are scored on the same regions."""
        return list(queries)

    def tokens(self, phrases: Sequence[str]) -> list[list[int]]:
        """Nothing is ever cut: a query that lost its end would look forgotten."""
        tokens = self._tokens(phrases)
        for phrase, ids in zip(phrases, tokens, strict=True):
            if len(ids) > self.longest_query:
                raise InputError(f"{phrase[:80]!r} needs {len(ids)} tokens, and a query holds {self.longest_query}.")
        return tokens

    def vectors(self, phrases: Sequence[str]) -> Tensor:
        """(phrases, width), the mean of each one's rows."""
        rows: dict[int, Tensor] = {}
        for numbers, ids in self.batches(phrases):
            rows |= dict(zip(numbers, self.encode(ids).float().mean(1), strict=True))
        return torch.stack([rows[number] for number in range(len(phrases))])

    def reads_text_alone(self, module: str) -> bool:
        return f"{module}.".startswith((f"{self.text_layers.encoder}.", f"{self.text_layers.projection}."))

    def changed_in(self, other: "Detector") -> list[str]:
        weights = self.network.named_parameters()
        return [name for name, weight in weights if not torch.equal(weight, other.network.get_parameter(name))]

    def can_start_late(self, parameters: Iterable[str]) -> bool:
        """Whether a view serves whatever is done to these, because each lies in some scope."""
        prefixes = tuple(f"{name}." for names in self.scope_modules() for name in names)
        return all(name.startswith(prefixes) for name in parameters)

    def scope_of(self, parameters: Iterable[str]) -> int | None:
        """The narrowest scope that holds them all, counted from 0. None if they all read text alone."""
        prefixes = [tuple(f"{name}." for name in names) for names in self.scope_modules()]
        scopes = [
            next(scope for scope, own in enumerate(prefixes) if name.startswith(own))
            for name in parameters
            if not self.reads_text_alone(name)
        ]
        return max(scopes, default=None)

    def frozen_text_layers(self, trained: Iterable[str]) -> list[nn.Module]:
        """The text encoder's layers below the first that holds one of these modules."""
        stack = self.text_layers.stack
        numbers = [int(name[len(stack) :].split(".")[1]) for name in trained if name.startswith(f"{stack}.")]
        return list(self.network.get_submodule(stack))[: min(numbers, default=None)]

    def fast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.frozen_dtype, enabled=self.frozen_dtype != torch.float32)

    def batches(self, phrases: Sequence[str]) -> Iterator[tuple[list[int], Tensor]]:
        """Phrases of one length go together, so that none is padded."""
        tokens = self.tokens(phrases)
        by_length = sorted(range(len(tokens)), key=lambda number: len(tokens[number]))
        for length, group in itertools.groupby(by_length, key=lambda number: len(tokens[number])):
            while numbers := list(itertools.islice(group, max(1, _TEXT_BATCH_TOKENS // length))):
                yield numbers, torch.tensor([tokens[number] for number in numbers], device=self.device)


def corners(centred: Tensor, width: float, height: float) -> Tensor:
    """From centres and sides, as shares, to corners in pixels."""
    centres, sides = centred.float().split(2, dim=-1)
    return torch.cat([centres - sides / 2, centres + sides / 2], -1) * centres.new_tensor([width, height] * 2)
