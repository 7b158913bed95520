"""A loaded vision-language model: encode photos, score answers, and generate them."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import DynamicCache

from unsee.models import distributed
from unsee.models.adapter import adapted
from unsee.models.chat import Chat
from unsee.models.image_features import ImageFeatures
from unsee.models.packing import Pack, Query, packed
from unsee.models.stepping import CacheGroup, step

CHECKPOINTING_FROM = 10**9
_PACK_TOKENS = 320
_DECODING_BYTES = 2**29


@dataclass(frozen=True)
class Reply:
    text: str
    finished: bool
    """Whether the model ended it, as opposed to a limit."""
    spaced: bool = False
    """Whether it began with a space, which `text` has lost."""


Pick = Callable[[Tensor], Tensor]
"""From (rows, vocabulary) logits to a token for each row."""


def likeliest(logits: Tensor) -> Tensor:
    return logits.argmax(-1)


def sampled(temperature: float, generator: torch.Generator) -> Pick:
    return lambda logits: torch.multinomial((logits.cpu() / temperature).softmax(-1), 1, generator=generator)[:, 0]


class VisionLanguageModel:
    def __init__(self, network: Any, chat: Chat) -> None:
        self.network, self.chat = network.eval().requires_grad_(False), chat
        self.family = chat.family

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def embeddings(self) -> Tensor:
        return self.network.get_input_embeddings().weight

    def mlp_outputs(self) -> list[torch.nn.Linear]:
        """Each layer's, in the language model."""
        return [layer.get_submodule(self.family.mlp_output) for layer in self.network.get_decoder().layers]

    @torch.no_grad()
    def see(self, image: Image.Image, *, tiling: bool = False) -> ImageFeatures:
        inputs = self.chat.photo_inputs(image, tiling=tiling).to(self.device, dtype=self.network.dtype)
        core = self.network.model
        offsets, features = self.family.offsets(core, inputs), self.family.features(core, inputs)
        return ImageFeatures(tuple(inputs["input_ids"][0].tolist()), offsets.cpu(), features.cpu())

    def vision_digest(self) -> bytes:
        """Equal for two models that encode photos alike."""
        language = {*self.network.get_decoder().parameters(), self.network.get_output_embeddings().weight}
        digest = hashlib.sha256()
        for weight in (weight for weight in self.network.parameters() if weight not in language):
            digest.update(weight.detach().float().cpu().contiguous().numpy().data)
        return digest.digest()

    def read(self, queries: Sequence[Query]) -> Iterator[tuple[Pack, Tensor]]:
        """The queries in order, a pack at a time, with its (tokens, width) final hidden states.

        A caller that trains runs backward on each pack before it takes the next, which bounds memory.
        """
        return ((pack, self.hidden(pack)) for pack in self.packs(queries))

    def packs(self, queries: Sequence[Query]) -> Iterator[Pack]:
        return self._packs(queries, _PACK_TOKENS)

    def hidden(self, pack: Pack) -> Tensor:
        return self._read(pack, pack.visibility(), cache=None)

    def answer_logits(self, queries: Sequence[Query]) -> Iterator[list[Tensor]]:
        """For each pack, each query's (answer tokens, vocabulary) logits in float32."""
        for pack in self._packs(queries, _PACK_TOKENS):
            if 1 < distributed.current().size <= len(pack.queries):
                (own,) = self._packs(distributed.own_share(pack.queries), sum(map(len, pack.queries)))
                hidden = distributed.gathered(self._predicting(own))
            else:
                hidden = self._predicting(pack)
            yield list(self.logits(hidden).split([len(query.prompt.answer_at) for query in pack.queries]))

    @contextmanager
    def differentiable(self, checkpointing: bool | None) -> Iterator[None]:
        """Inside, backward recomputes activations if asked to, or by default in a model of a billion weights."""
        decoder = self.network.get_decoder()
        if checkpointing is None:
            checkpointing = self.network.num_parameters() > CHECKPOINTING_FROM
        if checkpointing and not decoder.is_activation_checkpointing:
            decoder.activation_checkpointing_enable()
        # Transformers recomputes only in training mode, where it also drops the cache that generation needs.
        decoder.train(checkpointing)
        try:
            yield
        finally:
            decoder.eval()

    def logits(self, hidden: Tensor) -> Tensor:
        return self.network.get_output_embeddings()(hidden).float()

    @torch.no_grad()
    def generate(
        self,
        queries: Sequence[Query],
        max_tokens: int,
        enough: Callable[[Query, str], bool] | None = None,
        pick: Pick = likeliest,
    ) -> Iterator[Reply]:
        """Replies, in order. One ends early once `enough` is true of its text."""
        groups = self._decoded_together(self._packs(queries, _PACK_TOKENS), max_tokens)
        for replies in distributed.divided(lambda packs: self._decode(packs, max_tokens, enough, pick), groups):
            yield from replies

    def prefill(self, query: Query, cache: Any) -> tuple[Tensor, Tensor]:
        """Read one prompt into a cache. Gives its last token's position and hidden state."""
        (pack,) = self._packs([query], len(query))
        return torch.tensor(pack.positions[-1]), self._read(pack, pack.visibility(), cache)[-1]

    def _predicting(self, pack: Pack) -> Tensor:
        return self.hidden(pack)[[node for path in pack.predictors() for node in path]]

    def _decode(
        self, packs: Sequence[Pack], max_tokens: int, enough: Callable[[Query, str], bool] | None, pick: Pick
    ) -> list[Reply]:
        queries = [query for pack in packs for query in pack.queries]
        caches, masks, states, places = [DynamicCache() for _ in packs], [], [], []
        for pack, cache in zip(packs, caches, strict=True):
            visible, ends = pack.visibility(), [path[-1] for path in pack.paths]
            states.append(self._read(pack, visible, cache)[ends])
            masks.append(visible[ends])
            places += [pack.positions[end] for end in ends]
        live, hidden, positions = torch.arange(len(queries)), torch.cat(states), torch.tensor(places)
        tokens: list[list[int]] = [[] for _ in queries]
        finished = [False] * len(queries)

        def goes_on(number: int, token: int) -> bool:
            finished[number], query, own = token in self.chat.stop_ids, queries[number], tokens[number]
            if finished[number]:
                return False
            own.append(token)
            has_room = len(own) < min(max_tokens, self.chat.context_length - len(query))
            return has_room and not (enough and enough(query, self.chat.decode(own)))

        while (going := torch.tensor(list(map(goes_on, live.tolist(), pick(self.logits(hidden)).tolist())))).any():
            live, positions = live[going], positions[going] + 1
            masks = [
                torch.cat([mask[own], torch.eye(int(own.sum()), dtype=torch.bool)], dim=1)
                for mask, own in zip(masks, going.split([len(mask) for mask in masks]), strict=True)
            ]
            parts = [
                CacheGroup(cache, len(mask), self._mask(mask), pack.adapter)
                for pack, cache, mask in zip(packs, caches, masks, strict=True)
                if len(mask)
            ]
            hidden = step(self.network, [tokens[number][-1] for number in live.tolist()], positions, parts)
        return [
            Reply(self.chat.decode(ids), done, self.chat.begins_a_word(ids))
            for ids, done in zip(tokens, finished, strict=True)
        ]

    def _decoded_together(self, packs: Iterable[Pack], max_tokens: int) -> Iterator[list[Pack]]:
        """As many packs at a time as their caches and logits leave room for."""
        layers = self.network.get_decoder().layers
        token_bytes = 2 * len(layers) * layers[-1].self_attn.k_proj.out_features * self.network.dtype.itemsize
        group, size = list[Pack](), 0
        for pack in packs:
            needed = (len(pack) + len(pack.queries) * max_tokens) * token_bytes
            needed += len(pack.queries) * len(self.embeddings) * torch.float32.itemsize
            if group and size + needed > _DECODING_BYTES:
                yield group
                group, size = [], 0
            group.append(pack)
            size += needed
        if group:
            yield group

    def _packs(self, queries: Sequence[Query], budget: int) -> Iterator[Pack]:
        for query in queries:
            self.chat.check_fits(len(query), "A prompt")
        # Any id but the image's can hold a memory token's place: its embedding is overwritten.
        return packed(queries, budget, min(self.chat.stop_ids), self.family.position_axes)

    def _read(self, pack: Pack, visible: Tensor, cache: Any) -> Tensor:
        """Hidden states of a whole pack. Memories go in by index, so no typed or generated token is taken for one."""

        def insert_memories(module: Any, inputs: Any, embedded: Tensor) -> Tensor:
            if not pack.memory_rows or embedded.ndim != 3:
                return embedded
            rows = torch.stack([row.to(embedded) for row in pack.memory_rows])
            return embedded.index_copy(1, torch.tensor(pack.memory_at, device=self.device), rows[None])

        photos, by_axis = None, torch.tensor(pack.positions, device=self.device).T
        if pack.features:
            features = torch.cat([*pack.features.values()], dim=1).to(self.embeddings)
            photos = {"image": self.family.encoder_output(features)}
        inserting = self.network.get_input_embeddings().register_forward_hook(insert_memories)
        with inserting, adapted(self.network, [(slice(None), pack.adapter)]), self._attention_for(pack):
            output = self.network.model(
                input_ids=torch.tensor([pack.ids], device=self.device),
                position_ids=by_axis if len(by_axis) == 1 else by_axis[:, None],
                attention_mask=self._mask(visible),
                cache=cache,
                use_cache=cache is not None,
                **({"mm_encoder_outputs": photos} if photos else {}),
            )
        return output.last_hidden_state[0]

    def _attention_for(self, pack: Pack) -> AbstractContextManager[Any]:
        """On a CPU the fused kernel's backward pass is the slower one, though only it spares a long pack's memory."""
        is_kept = torch.is_grad_enabled() and not self.network.get_decoder().training
        is_plain = is_kept and self.device.type == "cpu" and len(pack) <= 2 * _PACK_TOKENS
        return sdpa_kernel(SDPBackend.MATH) if is_plain else nullcontext()

    def _mask(self, visible: Tensor) -> Tensor:
        dtype = self.network.dtype
        mask = torch.zeros(visible.shape, dtype=dtype).masked_fill(~visible, torch.finfo(dtype).min)
        return mask[None, None].to(self.device)
