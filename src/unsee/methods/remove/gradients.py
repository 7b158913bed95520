"""Each example's gradient in a language model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch

from unsee.methods.remove.change import Gradients
from unsee.methods.remove.layers import early_layers, edited_layers
from unsee.methods.remove.loss import Example
from unsee.models import distributed
from unsee.models.curvature import recording
from unsee.models.packing import Pack, Query
from unsee.models.vlm import VisionLanguageModel

_ROUNDING = 1e-4


def gradients_of(
    model: VisionLanguageModel, examples: Sequence[Example], checkpointing: bool | None
) -> list[Gradients]:
    has_early = bool(early_layers(model))
    by_query = {Query(e.prompt): e if has_early else replace(e, name_tokens=(), late=True) for e in examples}
    with model.differentiable(checkpointing):
        return [*distributed.divided(partial(_of_pack, model, by_query), model.packs([*by_query]))]


def _of_pack(model: VisionLanguageModel, examples: Mapping[Query, Example], pack: Pack) -> Gradients:
    """One backward pass serves all, since tokens that several share are left out."""
    layers, first_half = edited_layers(model), early_layers(model)
    early, late = torch.zeros(2, len(pack.queries), len(pack), dtype=torch.bool)
    for number, (query, path) in enumerate(zip(pack.queries, pack.paths, strict=True)):
        early[number, [path[place] for place in examples[query].name_tokens]] = True
        late[number, path[query.prompt.question_at :]] = examples[query].late
    owners = (early | late).float()
    own = (owners.sum(0) == 1).nonzero()[:, 0]
    acts = {name: (early if name in first_half else late).any(0)[own] for name in layers}
    # With no name token in the pack, the backward pass ends at the late layers.
    recorded = [name for name in acts if acts[name].any()] or [*layers][-1:]
    with recording({name: layers[name] for name in recorded}) as seen, torch.enable_grad():
        hidden = model.hidden(pack)
        taken = dict(seen)  # a recomputation in the backward pass records again
        paths = [path[: len(examples[query])] for query, path in zip(pack.queries, pack.predictors(), strict=True)]
        logits = model.logits(hidden[[node for path in paths for node in path]]).split([*map(len, paths)])
        losses = torch.stack([examples[query].loss(rows) for query, rows in zip(pack.queries, logits, strict=True)])
        found = torch.autograd.grad(losses.sum(), [output for _, output in taken.values()])
    inputs = {name: torch.zeros(len(own), layer.in_features) for name, layer in layers.items()}
    outputs = {name: torch.zeros(len(own), layer.out_features) for name, layer in layers.items()}
    for (name, (given, _)), gradient in zip(taken.items(), found, strict=True):
        inputs[name] = given.detach()[own].float()
        outputs[name] = gradient[0, own].float() * acts[name][:, None].to(gradient.device)
    is_held = torch.tensor([examples[query].is_held for query in pack.queries])
    is_floor = torch.tensor([examples[query].raises for query in pack.queries])
    # Where a loss is 0, the gradient is rounding error, which a step would scale up to a direction.
    owners[losses.detach().cpu() < _ROUNDING] = 0
    return Gradients(losses.detach().cpu(), is_held, is_floor, owners[:, own], inputs, outputs)
