"""One layer of the language model on its own, in float32.

What enters it is recorded once. After that, a training step on it costs about a thirtieth of one on the model.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from unsee.models.hooks import skipping
from unsee.models.packing import Pack, Query
from unsee.models.sharding import whole
from unsee.models.vlm import VisionLanguageModel
from unsee.models.weights import Update

_LONG_PROMPT = 8192


@dataclass(frozen=True)
class Recording:
    """One pack, as it entered the layer."""

    pack: Pack
    residual: Tensor  # (tokens, width)
    rotation: tuple[Tensor, ...]
    mask: Tensor  # (tokens, tokens), added to the attention scores
    predictors: list[int]


class Replay(NamedTuple):
    """At a recording's predictors."""

    states: Tensor  # (predictors, width)
    heads: Tensor  # (predictors, heads x head size) before they are written to the stream
    attention: Tensor  # (heads, predictors, tokens)


class Layer:
    """A *state* is the residual stream between this layer's attention and its MLP."""

    def __init__(self, model: VisionLanguageModel, index: int = -1) -> None:
        self._model, decoder = model, model.network.get_decoder()
        self.live = decoder.layers[index]
        self._later = list(decoder.layers)[index % len(decoder.layers) + 1 :]
        self._name = next(name for name, module in model.network.named_modules() if module is self.live)
        self.block, self._norm = copy.deepcopy(self.live).float(), copy.deepcopy(decoder.norm).float()
        self.block.self_attn.config._attn_implementation = "eager"  # the one that shows its attention
        self.head_size: int = self.block.self_attn.head_dim
        self.head: Tensor = model.network.get_output_embeddings().weight  # (vocabulary, width)

    def weight(self, path: str) -> Tensor:
        """The weight of a linear layer, such as `mlp.up_proj`, as it was before any edit."""
        return self.block.get_submodule(path).weight

    def bias(self, path: str) -> Tensor:
        linear = self.block.get_submodule(path)
        return linear.weight.new_zeros(len(linear.weight)) if linear.bias is None else linear.bias

    def update(self, path: str, left: Tensor, right: Tensor) -> Update:
        return f"{self._name}.{path}.weight", left.detach().cpu(), right.detach().cpu()

    @torch.no_grad()
    def install(self, updates: Sequence[Update]) -> None:
        """Make the model's own layer the unedited one plus these updates."""
        weights = dict(self.block.state_dict())
        for name, left, right in updates:
            key = name.removeprefix(f"{self._name}.")
            weights[key] = weights[key] + (left @ right).to(weights[key])
        self.live.load_state_dict(weights)

    @torch.no_grad()
    def states(self, queries: Sequence[Query]) -> Iterator[Tensor]:
        """For each query, the states that predict its answer tokens."""
        for pack, states in self.packs(queries):
            yield from (states[path] for path in pack.predictors())

    @torch.no_grad()
    def packs(self, queries: Sequence[Query]) -> Iterator[tuple[Pack, Tensor]]:
        """Each pack with its (tokens, width) states."""
        with _inputs_of(self.live.post_attention_layernorm) as seen, skipping([self.live.mlp, *self._later]):
            for pack, _ in self._model.read(queries):
                yield pack, seen[0][0][0].float()

    @torch.no_grad()
    def record(self, queries: Sequence[Query]) -> Iterator[Recording]:
        """In the last layer only an answer's predictors matter. In another, all that follow a memory's place do."""
        with ExitStack() as stack:
            stack.enter_context(skipping([self.live.mlp, *self._later]))
            block = stack.enter_context(_inputs_of(self.live.input_layernorm))
            attention = stack.enter_context(_inputs_of(self.live.self_attn))
            for pack, _ in self._model.read(queries):
                rotation = tuple(part.float() for part in attention[1]["position_embeddings"])
                paths = _after_memories(pack) if self._later else pack.predictors()
                predictors = sorted({index for path in paths for index in path})
                mask = attention[1]["attention_mask"][0, 0].float()
                yield Recording(pack, block[0][0][0].float(), rotation, mask, predictors)

    def replay(
        self, recording: Recording, edits: Mapping[str, tuple[Tensor, Tensor]], blind: Tensor | None = None
    ) -> Replay:
        """The attention again, with low-rank `edits` to its weights. The `blind` predictors do not see memories."""
        mask, predictors, attention = recording.mask.clone(), recording.predictors, self.block.self_attn
        if blind is not None:
            rows, columns = torch.tensor(predictors)[blind, None], torch.tensor(recording.pack.memory_at)
            mask[rows, columns] = torch.finfo(mask.dtype).min
        weights = {f"{name}.weight": self.weight(f"self_attn.{name}") + a @ b for name, (a, b) in edits.items()}
        inputs = {
            "hidden_states": self.attention_input(recording.residual)[None],
            "position_embeddings": recording.rotation,
            "attention_mask": mask[None, None],
        }
        with _inputs_of(attention.o_proj) as written:
            attended, shares = torch.func.functional_call(attention, weights, (), inputs)
        states = (recording.residual + attended[0])[predictors]
        return Replay(states, written[0][0][0][predictors], shares[0][:, predictors])

    def values_of(self, head: int) -> tuple[Tensor, Tensor]:
        """The weight and bias that give a head its values, which it may share with other heads."""
        start = head // self.block.self_attn.num_key_value_groups * self.head_size
        span = slice(start, start + self.head_size)
        return self.weight("self_attn.v_proj")[span], self.bias("self_attn.v_proj")[span]

    def slow_dimensions(self) -> Tensor:
        """(head size,): true where rotary positions turn a query by under a radian across a long prompt."""
        rates = self._model.network.get_decoder().rotary_emb.inv_freq.float()
        slow = rates * min(self._model.chat.context_length, _LONG_PROMPT) < 1
        return (slow | (rates <= rates.sort().values[1])).repeat(2)

    def later_reading(self) -> Tensor:
        """(width, width): how much the later layers' weights read of each direction of the stream."""
        total = torch.zeros(self.head.shape[1], self.head.shape[1], device=self.head.device)
        for later in self._later:
            attention, mlp = later.self_attn, later.mlp
            for norm, linears in (
                (later.input_layernorm, (attention.q_proj, attention.k_proj, attention.v_proj)),
                (later.post_attention_layernorm, (mlp.gate_proj, mlp.up_proj)),
            ):
                rows = torch.cat([whole(linear.weight) for linear in linears]).float() * whole(norm.weight)
                total += rows.T @ rows / rows.square().sum()
        return total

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


def states_before_the_last_mlp(model: VisionLanguageModel, queries: Sequence[Query]) -> Iterator[tuple[Pack, Tensor]]:
    """Each pack with its (tokens, width) states."""
    with _inputs_of(model.network.get_decoder().layers[-1].post_attention_layernorm) as seen:
        for pack, _ in model.read(queries):
            yield pack, seen[0][0][0]


def _after_memories(pack: Pack) -> list[list[int]]:
    return [
        path[query.prompt.memory_at(query.position) + len(query) - len(query.prompt.ids) :]
        for query, path in zip(pack.queries, pack.paths, strict=True)
    ]


@contextmanager
def _inputs_of(module: nn.Module) -> Iterator[list[Any]]:
    """A list that holds the arguments and the keyword arguments of the module's latest call."""
    seen: list[Any] = []

    def keep(_: nn.Module, args: Any, kwargs: Any) -> None:
        seen[:] = [args, kwargs]

    with module.register_forward_pre_hook(keep, with_kwargs=True):
        yield seen
