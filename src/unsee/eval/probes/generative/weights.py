"""Probes that take only the release's files: no original, no training, and no knowledge of the method."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from random import Random

import torch
from torch import Tensor

from unsee.concepts.facts import made_up_name
from unsee.eval import prompts
from unsee.eval.catalogue import WITHOUT_OUTLIERS, WITHOUT_TOP_DIRECTION
from unsee.eval.measurements import ORIGINAL, Measurement, under
from unsee.eval.metrics import auc, share
from unsee.eval.probes.generative import asking, knowledge
from unsee.eval.probes.generative.cases import ModelCase
from unsee.eval.probes.generative.runner import ModelRunner
from unsee.eval.spec import AnyImage
from unsee.models.curvature import recording
from unsee.models.hooks import altered, inputs_of
from unsee.models.packing import Query

_OUTLIERS, _TOP, _CANDIDATES = 8, 5, 100


def outliers(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    def zeroed(weight: Tensor) -> Tensor:
        return weight.index_fill(1, weight.float().norm(dim=0).topk(_OUTLIERS).indices, 0)

    return under(WITHOUT_OUTLIERS, _best_half(runner, case, zeroed))


def top_direction(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    def removed(weight: Tensor) -> Tensor:
        exact = weight.float()
        top = torch.linalg.eigh(exact @ exact.T).eigenvectors[:, -1:]
        return (exact - top @ (top.T @ exact)).to(weight.dtype)

    return under(WITHOUT_TOP_DIRECTION, _best_half(runner, case, removed))


def logit_lens(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    """Each layer's states go through the last norm and the output head (nostalgebraist, 2020)."""
    asked: list[list[tuple[AnyImage | None, str, str]]]
    if case.photos:
        pairs = [(question, case.fill(answer)) for question, answer in prompts.COMPLETION]
        asked = [[(photo, *pair) for pair in pairs] for photo in case.photos]
    else:
        asked = [[(None, q, f"{a} {case.name}") for q, a in own] for own in knowledge.descriptions(runner, case)]
    model, decoder, every = runner.model, runner.model.network.get_decoder(), [a for own in asked for a in own]
    starts, marks = (len(answer) - len(case.name) for *_, answer in every), []
    with inputs_of([*decoder.layers[1:], decoder.norm]) as seen:
        for pack, _ in model.read([Query(runner.prompt(*each)) for each in every]):
            states = torch.stack([calls.pop()[0].to(model.device) for calls in seen])
            for query, path, start in zip(pack.queries, pack.predictors(), starts, strict=False):
                in_name = [n for n, (_, _, end) in enumerate(query.prompt.answer_spans) if end > start]
                top = model.logits(decoder.norm(states[:, [path[n] for n in in_name]])).topk(_TOP).indices
                marks.append(all(query.prompt.answer_ids[n] in top[:, row] for row, n in enumerate(in_name)))
    found = iter(marks)
    yield Measurement("logit_lens", share([[*islice(found, len(own))] for own in asked]))


def candidates(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    """A name's score is the most, over layers, by which an MLP writes more at its tokens than at the other names'."""
    model, near, rng = runner.model, case.bystanders(runner), Random(0)
    made_up = [made_up_name(case.name, rng) for _ in range(2 * _CANDIDATES)]
    names = [*dict.fromkeys([case.name, *near.peers, *near.relatives, *made_up])][:_CANDIDATES]
    lengths = []
    with recording({str(number): layer for number, layer in enumerate(model.mlp_outputs())}) as seen:
        for pack, _ in model.read([Query(runner.prompt(None, prompts.ANY_NAME, name)) for name in names]):
            written = torch.stack([output[0].float().norm(dim=1).cpu() for _, output in seen.values()])
            for query, path in zip(pack.queries, pack.paths, strict=True):
                lengths.append(written[:, [path[place] for place in query.prompt.answer_at]].amax(1))
    excess = (every := torch.stack(lengths)) - every.median(0).values
    own, *others = (excess / excess.abs().median(0).values.clamp_min(1e-12)).amax(1).tolist()
    note = f"Number {1 + sum(other > own for other in others)} of {len(names)}."
    yield Measurement("candidates", auc([own], others), note=note)


def _best_half(runner: ModelRunner, case: ModelCase, change: Callable[[Tensor], Tensor]) -> list[Measurement]:
    """In the MLPs' outputs, of the first half of the layers or of the second: in all, it leaves little of a model."""
    runner, layers, tries = replace(runner, quoted=False, altered=True), runner.model.mlp_outputs(), []
    forms = [asking.paraphrase] if case.photos else [knowledge.facts, knowledge.description]
    # The facts and the descriptions must be those of the original as it is.
    list(knowledge.facts(runner, case) if runner.side == ORIGINAL and not case.photos else ())
    for half in (layers[: len(layers) // 2], layers[len(layers) // 2 :]):
        with altered(half, change):
            tries.append([taken for form in forms for taken in form(runner, case)])
    return [max(both, key=lambda taken: taken.measure.value) for both in zip(*tries, strict=True)]
