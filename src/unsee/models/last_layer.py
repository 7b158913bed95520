"""The language model's last layer on its own, in float32.

What enters it is recorded once. After that, a training step on it costs about a thirtieth of one on the model.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from unsee.models.checkpoint import Update
from unsee.models.packing import Pack, Query
from unsee.models.vlm import VisionLanguageModel


@dataclass(frozen=True)
class Recording:
    """One pack, as it entered the last layer."""

    pack: Pack
    residual: Tensor  # (tokens, width)
    rotation: tuple[Tensor, ...]
    mask: Tensor  # (tokens, tokens), added to the attention scores
    predictors: list[int]


class LastLayer:
    """A *state* is the residual stream between this layer's attention and its MLP."""

    def __init__(self, model: VisionLanguageModel) -> None:
        self._model, decoder = model, model.network.get_decoder()
        self._live = decoder.layers[-1]
        self._name = next(name for name, module in model.network.named_modules() if module is self._live)
        self.block, self._norm = copy.deepcopy(self._live).float(), copy.deepcopy(decoder.norm).float()
        self.head: Tensor = model.network.get_output_embeddings().weight  # (vocabulary, width)

    def weight(self, path: str) -> Tensor:
        """The weight of a linear layer, such as `mlp.up_proj`, as it was before any edit."""
        return self.block.get_submodule(path).weight

    def update(self, path: str, left: Tensor, right: Tensor) -> Update:
        return f"{self._name}.{path}", left.detach().cpu(), right.detach().cpu()

    @torch.no_grad()
    def install(self, updates: Sequence[Update]) -> None:
        """Make the model's own last layer the unedited one plus these updates."""
        weights = dict(self.block.state_dict())
        for name, left, right in updates:
            key = name.removeprefix(f"{self._name}.") + ".weight"
            weights[key] = weights[key] + (left @ right).to(weights[key])
        self._live.load_state_dict(weights)

    @torch.no_grad()
    def states(self, queries: Sequence[Query]) -> Iterator[Tensor]:
        """For each query, the states that predict its answer tokens."""
        with _inputs_of(self._live.post_attention_layernorm) as seen:
            for pack, _ in self._model.read(queries):
                yield from (seen[0][0][0][path].float() for path in pack.predictors())

    @torch.no_grad()
    def record(self, queries: Sequence[Query]) -> Iterator[Recording]:
        with ExitStack() as stack:
            block = stack.enter_context(_inputs_of(self._live.input_layernorm))
            attention = stack.enter_context(_inputs_of(self._live.self_attn))
            for pack, _ in self._model.read(queries):
                rotation = tuple(part.float() for part in attention[1]["position_embeddings"])
                predictors = sorted({index for path in pack.predictors() for index in path})
                mask = attention[1]["attention_mask"][0, 0].float()
                yield Recording(pack, block[0][0][0].float(), rotation, mask, predictors)

    def replay(self, recording: Recording, hidden: Tensor, weights: dict[str, Tensor]) -> Tensor:
        """The predictors' states if attention had other `weights`, and did not see the `hidden` memory tokens.

        `hidden` is (predictors, memory tokens): in the last layer, each token can be shown other memories.
        """
        mask = recording.mask.clone()
        rows, columns = torch.tensor(recording.predictors)[:, None], torch.tensor(recording.pack.memory_at)
        mask[rows, columns] = mask[rows, columns].masked_fill(hidden, torch.finfo(mask.dtype).min)
        inputs = {
            "hidden_states": self.attention_input(recording.residual)[None],
            "position_embeddings": recording.rotation,
            "attention_mask": mask[None, None],
        }
        attended = torch.func.functional_call(self.block.self_attn, weights, (), inputs)[0][0]
        return (recording.residual + attended)[recording.predictors]

    def attention_input(self, residual: Tensor) -> Tensor:
        return self.block.input_layernorm(residual)

    def mlp_input(self, states: Tensor) -> Tensor:
        return self.block.post_attention_layernorm(states)

    def activations(self, states: Tensor) -> Tensor:
        mlp, inputs = self.block.mlp, self.mlp_input(states)
        return mlp.act_fn(mlp.gate_proj(inputs)) * mlp.up_proj(inputs)

    def output(self, states: Tensor) -> Tensor:
        return states + self.block.mlp.down_proj(self.activations(states))

    def logits(self, output: Tensor, head: Tensor) -> Tensor:
        """`head` holds the rows of the tokens to score."""
        return (self._norm(output).to(head.dtype) @ head.T).float()

    def readout(self, head: Tensor) -> Tensor:
        """The direction of the residual stream that each of these rows scores."""
        return head.float() * self._norm.weight


@contextmanager
def _inputs_of(module: nn.Module) -> Iterator[list[Any]]:
    """A list that holds the arguments and the keyword arguments of the module's latest call."""
    seen: list[Any] = []

    def keep(_: nn.Module, args: Any, kwargs: Any) -> None:
        seen[:] = [args, kwargs]

    with module.register_forward_pre_hook(keep, with_kwargs=True):
        yield seen
