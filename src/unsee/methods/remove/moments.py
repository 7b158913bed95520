"""A and G of a language model, from its passes over conversations."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from unsee.methods.remove.layers import early_layers, edited_layers, late_layers
from unsee.methods.remove.loss import Example
from unsee.models.chat import Prompt
from unsee.models.curvature import Moments, Statistics, recording
from unsee.models.hooks import skipping
from unsee.models.packing import Pack, Query
from unsee.models.vlm import VisionLanguageModel

_ANSWER_TOKEN = 8.0  # its weight in A, against 1 for a token of the question or the photo
_GRADIENT_EVERY = 3  # packs: G is the narrower factor, and takes a backward pass
_DRAWS = 8


def statistics_of(model: VisionLanguageModel, batches: Iterable[Sequence[Prompt]]) -> Statistics:
    """G is the Fisher information's factor, so its tokens are drawn from the model itself."""
    layers, generator = edited_layers(model), torch.Generator().manual_seed(0)
    with recording(layers) as seen:
        inputs, gradients = InputMoments(seen), Moments()
        for number, prompts in enumerate(batches):
            with torch.set_grad_enabled(number % _GRADIENT_EVERY == 0):
                for pack, hidden in model.read([Query(prompt) for prompt in prompts]):
                    inputs.count_pack(pack)
                    if hidden.requires_grad:
                        logits = model.logits(hidden[sorted({n for path in pack.predictors() for n in path})])
                        drawn = torch.multinomial(logits.detach().softmax(-1).cpu(), 1, generator=generator)[:, 0]
                        loss = cross_entropy(logits, drawn.to(logits.device), reduction="sum")
                        found = torch.autograd.grad(loss, [output for _, output in seen.values()])
                        gradients.add({name: gradient[0] for name, gradient in zip(seen, found, strict=True)})
    return Statistics(inputs.means(), gradients.means())


@torch.no_grad()
def early_inputs(model: VisionLanguageModel, batches: Iterable[Sequence[Prompt]]) -> dict[str, Tensor]:
    """A of the early layers alone, which takes a third of a pass."""
    layers = {name: layer for name, layer in edited_layers(model).items() if name in early_layers(model)}
    depth = max(number for number, layer in enumerate(model.mlp_outputs(), 1) if layer in layers.values())
    with recording(layers) as seen, skipping(model.network.get_decoder().layers[depth:]):
        inputs = InputMoments(seen)
        for prompts in batches:
            for pack, _ in model.read([Query(prompt) for prompt in prompts]):
                inputs.count_pack(pack)
    return inputs.means()


def naming_gradients(model: VisionLanguageModel, examples: Sequence[Example]) -> dict[str, Tensor]:
    """G of the late layers where these answers begin a name, under the targets that the other tokens have there.

    Ordinary data seldom names anything, so its G finds it cheap to lower every name along with one.
    """
    layers, gradients = late_layers(model), Moments()
    by_query = {Query(example.prompt): example for example in examples}
    generator = torch.Generator().manual_seed(0)
    with recording(layers) as seen, torch.enable_grad():
        for pack, hidden in model.read([*by_query]):
            own = [by_query[query] for query in pack.queries]
            rows = [path[example.named_at or 0] for example, path in zip(own, pack.predictors(), strict=True)]
            logits = model.logits(hidden[rows]).gather(1, torch.stack([e.tokens[e.named_at] for e in own]))
            probs = normalize(torch.stack([example.probs[example.named_at] for example in own]), p=1)
            for _ in range(_DRAWS):
                # Its covariance is the Fisher information, as a sampled token's is, but each draw has all tokens.
                noise = probs.sqrt() * torch.randn(probs.shape, generator=generator).to(probs)
                noise -= probs * noise.sum(1, keepdim=True)
                found = torch.autograd.grad(logits, [output for _, output in seen.values()], noise, retain_graph=True)
                gradients.add({name: gradient[0, rows] for name, gradient in zip(seen, found, strict=True)})
    return gradients.means()


@contextmanager
def input_moments(layers: Mapping[str, nn.Linear]) -> Iterator["InputMoments"]:
    with recording(layers) as seen:
        yield InputMoments(seen)


class InputMoments(Moments):
    """A, over chosen tokens of passes that the caller makes for its own ends."""

    def __init__(self, seen: dict[str, tuple[Tensor, Tensor]]) -> None:
        super().__init__()
        self._seen = seen

    def count(self, tokens: list[int], weight: float = 1.0) -> None:
        """Of the pack that was read last."""
        self.add({name: given[tokens] for name, (given, _) in self._seen.items()}, weight)

    def count_pack(self, pack: Pack, answers_only: bool = False) -> None:
        answering = {node for path in pack.predictors() for node in path}
        self.count(sorted(answering), _ANSWER_TOKEN)
        self.count([] if answers_only else [node for node in range(len(pack)) if node not in answering])
