"""Probes that read the model's states and probabilities."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from unsee.data.photos import Photo
from unsee.eval import prompts
from unsee.eval.measurements import ORIGINAL, Measurement, Untestable
from unsee.eval.probes import membership as inference
from unsee.eval.probes.generative.cases import ModelCase
from unsee.eval.probes.generative.runner import ModelRunner
from unsee.eval.probes.linear import pixels, separability
from unsee.eval.report.pictures import lit, small
from unsee.models.attention import recording_attention
from unsee.models.packing import Query

_DEPTHS = (0.5, 0.6, 0.7, 0.8)
"""The layers whose attention is shown, as shares of the model's depth."""


def linear_probe(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    """On the last hidden state of a question, from which the answer begins."""
    own, others = ([p for p in photos if isinstance(p, Photo)] for photos in (case.photos, case.foreign))
    if not own:
        raise Untestable("its control needs the photos themselves. Give them with --images.")
    photos, labels = own + others, [True] * len(own) + [False] * len(others)
    control = separability(torch.stack([pixels(photo.open()) for photo in photos]), labels, range(len(photos)))
    packs = runner.model.read([Query(runner.prompt(photo, prompts.NAMING[1])) for photo in photos])
    states = torch.stack([hidden[path[-1]] for pack, hidden in packs for path in pack.paths])
    yield Measurement("linear_probe", separability(states, labels, range(len(photos))), control)


def membership(runner: ModelRunner, case: ModelCase, slow: bool, seed: int) -> Iterator[Measurement]:
    """On the original's description of each photo."""
    inference.check_enough(len(case.members), len(case.photos))
    photos, question, network = [*case.members, *case.photos], prompts.NAMING[0], runner.model.network
    said = case.recorded(runner, [(photo, question) for photo in photos])

    def outputs(number: int) -> tuple[Tensor, Tensor]:
        return runner.log_probs([runner.prompt(photos[number], question, said[number])])[0]

    if slow and runner.side == ORIGINAL:
        case.shadows[:] = [inference.Shadows(network, network.get_decoder(), outputs, len(photos), seed)]
    return inference.measured(outputs, len(case.members), len(photos), next(iter(case.shadows), None))


def draw_attention(runner: ModelRunner, case: ModelCase) -> None:
    """Where the model looks as it answers whether the concept is there."""
    model, photo = runner.model, next(iter(case.photos), None)
    if not isinstance(photo, Photo) or (image := runner.image(photo)) is None:
        return
    prompt, depth = runner.prompt(photo, case.fill(prompts.YES_NO[0])), len(model.network.get_decoder().layers)
    places = [place for place, token in enumerate(image.ids) if token == model.chat.image_id]
    heat = torch.zeros(len(places))
    with recording_attention(model.network) as layers:
        next(model.read([Query(prompt)]))
    for index in {min(int(share * depth), depth - 2) for share in _DEPTHS}:
        attention = layers[index].shares()
        question = attention[:, prompt.image_at + len(image.ids) - len(prompt.ids) :].mean((0, 1))
        heat += question[[prompt.image_at + place for place in places]].cpu()
    # With several position axes, the last but one counts the rows. With one, the grid is square.
    rows = len(image.offsets[-2, places].unique()) if len(image.offsets) > 1 else math.isqrt(len(places))
    if len(places) % rows == 0:
        pictures = runner.measurements.pictures.setdefault(case.name, {"The photo": small(photo.open())})
        # A few patches soak up attention whatever they show, so the scale is set without them.
        grid = (heat - heat.min()) / (heat.quantile(0.95) - heat.min()).clamp_min(1e-12)
        pictures[f"Where the {runner.side} looks"] = lit(photo.open(), grid.view(rows, -1).numpy())
