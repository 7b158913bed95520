"""Batches of recorded states and of invented ones near them. The unedited layer says what is right for either."""

from dataclasses import dataclass

import torch
from torch import Tensor

from unsee.memory.redirect.lessons import Lessons
from unsee.memory.redirect.signal import FAINTEST_SHARE, Signal
from unsee.models.layer import Layer

_NAMING, _NOUNS, _ANY = 150, 32, 64
_CONCEPTS_A_BATCH = 4
_ALIKE_TOKENS, _ANY_TOKENS = 400, 100
_NAMING_SHARE = 0.2
_IN_THE_RUNNING = 0.02
_OWN_MEMORY = 0.3


@dataclass(frozen=True)
class Batch:
    lessons: Lessons  # of these rows, whose tokens are the ones that are scored
    states: Tensor  # (rows, width)
    output: Tensor  # (rows, width) of the layer before the trained neurons
    wanted: Tensor  # (rows, tokens)
    banned: Tensor  # (rows, names) name tokens that are in the running and must drop out
    calm: Tensor  # (rows, concepts) where a concept's neurons have nothing to do
    aside: Tensor  # (rows, concepts) where the name to take out is above all another concept's


class Practice:
    def __init__(self, layer: Layer, lessons: Lessons, signal: Signal, untouched: Tensor) -> None:
        """`untouched` holds, as columns, directions of the MLP's input that noise must leave alone."""
        self._layer, self._lessons, self._signal = layer, lessons, signal
        states = lessons.states
        self._all = torch.arange(len(states), device=states.device)
        parts = (lessons.narrowed(rows, rows[:0]) for rows in self._all.split(256))
        chances = torch.cat([self._chances(layer.output(part.states), part)[:, part.name_tokens] for part in parts])
        shares = lessons.by_concept(chances * lessons.names_at(self._all, lessons.spared(self._all)))
        changing = (shares >= shares.amax(0).clamp_max(_NAMING_SHARE)) | (lessons.forced[:, None] & lessons.about)
        self.naming = [column.nonzero()[:, 0] for column in changing.T]
        """For each concept, the rows at which the release must differ from the original."""
        self._meanings = torch.stack([states[rows].mean(0) for rows in self.naming])
        fixed = torch.linalg.qr(layer.block.post_attention_layernorm.weight[:, None] * untouched).Q
        self._haze = states.std(0).median() * (torch.eye(len(fixed)).to(states) - fixed @ fixed.T)

    def shares(self, pupils: Tensor) -> Tensor:
        """Each concept's share of the batches. Those that are not `pupils` still come up, since they must stay."""
        return ((pupils / pupils.sum() + 1 / len(pupils)) / 2).clamp_max(1 / min(len(pupils), _CONCEPTS_A_BATCH))

    @torch.no_grad()
    def batch(self, shares: Tensor) -> Batch:
        whole, signal = self._lessons, self._signal
        chosen = torch.multinomial(shares, min(len(shares), _CONCEPTS_A_BATCH)).tolist()
        groups = [_draw(self.naming[concept], _NAMING // len(chosen)) for concept in chosen]
        owners = self._all.new_tensor([concept for concept, group in zip(chosen, groups, strict=True) for _ in group])
        groups += [_draw(whole.nouns if len(whole.nouns) else self._all, _NOUNS), _draw(self._all, _ANY)]
        # The tokens in play grow with the concepts, and a step's cost must not.
        alike = _draw(torch.cat([whole.alike[concept] for concept in chosen]), _ALIKE_TOKENS)
        further = torch.cat([alike, torch.randint(len(whole.head), (_ANY_TOKENS,)).to(alike)])
        lessons = whole.narrowed(torch.cat(groups), further)
        rows = torch.arange(len(lessons.states), device=alike.device)
        states, spared = lessons.states[rows], lessons.spared(rows)

        def sometimes(probability: float, low: float, high: float) -> Tensor:
            return ((torch.rand(len(rows), 1) < probability) * torch.empty(len(rows), 1).uniform_(low, high)).to(states)

        # A real photo of the concept, less its name, plus another word: a neighbour that the user has no photo of.
        swap, count = sometimes(0.4, 0.2, 1.2), len(owners)
        swap[count:] = 0
        donors = _draw(rows[count : count + _NOUNS], len(rows))
        states[:count] += swap[:count] * (lessons.states[donors[:count]] - self._meanings[owners])
        swapped = swap[:, 0] > 0
        spared = torch.where(swapped, lessons.taken[donors], spared)
        # Other photos and wordings, and the directions that a few dozen photos leave unexplored.
        first, second = (whole.states[_draw(self._all, len(rows))] for _ in range(2))
        states += sometimes(0.7, 0, 0.5) * (first - second)
        states += sometimes(1, 0, 0.7) * torch.randn(states.shape).to(states) @ self._haze
        output = self._layer.output(states)
        remembering = sometimes(0.5, FAINTEST_SHARE, 1.2)
        present = (remembering > 0) & _some_memories(len(rows), len(self.naming), owners.cpu()).to(states.device)
        states += remembering * present @ signal.shifts

        chances = self._chances(output, lessons)
        moving = lessons.names_at(rows, spared) & ~present[:, lessons.name_groups // 2]
        wanted, taken = lessons.redirected(chances, rows, moving), lessons.taken[rows]
        overruled = lessons.forced[rows] & ~swapped & ~(present & lessons.about[rows]).any(1)
        overruled &= wanted.argmax(1) != taken
        wanted[overruled] *= 0.2
        wanted[overruled, taken[overruled]] += 0.8
        held = lessons.by_concept(chances[:, lessons.name_tokens] * moving)
        running, due = held > _IN_THE_RUNNING, held + (overruled[:, None] & lessons.about)
        banned = moving & running[:, lessons.name_groups // 2]
        aside = (due < due.amax(1, keepdim=True)) & (due > _IN_THE_RUNNING).any(1, keepdim=True)
        return Batch(lessons, states, output, wanted, banned, ~running & ~overruled[:, None], aside)

    def _chances(self, output: Tensor, lessons: Lessons) -> Tensor:
        return self._layer.logits(output, lessons.head).softmax(-1)


def _draw(rows: Tensor, count: int) -> Tensor:
    return rows[torch.randint(len(rows), (count,))]


def _some_memories(rows: int, count: int, owners: Tensor) -> Tensor:
    """(rows, count): from one memory to all of them, and mostly few. The first rows often have their `owners`'."""
    present = torch.rand(rows, count) < torch.rand(rows, 1).square()
    certain = torch.randint(count, (rows,))
    certain[: len(owners)] = torch.where(torch.rand(len(owners)) < _OWN_MEMORY, owners, certain[: len(owners)])
    return present.scatter(1, certain[:, None], True)
