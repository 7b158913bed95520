"""What the release should say: the original's own distribution, with a name's share handed to its general word."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import cycle

import torch
from torch import Tensor

from unsee.data.questions import exchange
from unsee.memory import wordings
from unsee.memory.concept import Concept, without_names
from unsee.memory.material import Material
from unsee.memory.redirect.spellings import name_tokens_of
from unsee.memory.samples import WITHHELD, Sample, by_scene
from unsee.memory.stand_ins import stand_in
from unsee.memory.vocabulary import Vocabulary
from unsee.models.chat import Chat, Prompt
from unsee.models.layer import Layer
from unsee.models.packing import Query
from unsee.progress import Progress

_CONTEXT = 16
_RUNNERS_UP, _ALIKE = 6, 100
_RANDOM_MEMORIES, _LINES_A_RANDOM_MEMORY = 8, 4
_PHOTOS_A_MARK, _MARKS_A_BLEND = 3, 2
_RANDOM_ENTRY = 1000.0  # about that of a real memory


@dataclass(frozen=True)
class Lessons:
    """One row for every answer token in the material. Tokens are numbered by their row in `head`."""

    states: Tensor  # (rows, width)
    taken: Tensor  # (rows,) the token that the answer goes on with
    about: Tensor  # (rows, concepts) whether the photo or the answer is of the concept
    named: Tensor  # (rows,) whether the taken token is part of a name
    forced: Tensor  # (rows,) whether the taken token replaces something to be forgotten
    nouns: Tensor  # indices of the rows at which a stand-in's word begins
    heirs: Tensor  # (rows, 2 x concepts) the general word's first token here, singular and plural
    likely: Tensor  # (rows, runners-up) the original's first choices
    alike: list[Tensor]  # for each concept, the tokens most like its names and its general words
    head: Tensor  # (tokens, width) the output rows of the tokens that come into question
    name_tokens: Tensor  # (names,)
    name_groups: Tensor  # (names,) the column of `heirs` that each is handed to
    is_whole: Tensor  # (names,) a whole name or as good as one, as opposed to a first piece such as "K"

    def narrowed(self, rows: Tensor, further: Tensor) -> "Lessons":
        """These rows alone, with the tokens that come into question at them and some `further` ones."""
        by_row = {name: getattr(self, name)[rows] for name in ("states", "about", "named", "forced")}
        numbered = {name: getattr(self, name)[rows] for name in ("taken", "heirs", "likely")}
        numbered["name_tokens"] = self.name_tokens
        tokens = torch.cat([further, *(part.flatten() for part in numbered.values())]).unique()
        renumbered = {name: torch.searchsorted(tokens, part) for name, part in numbered.items()}
        return replace(self, **by_row, **renumbered, head=self.head[tokens], nouns=rows[:0], alike=[])

    def names_at(self, rows: Tensor, spared: Tensor) -> Tensor:
        """(rows, names): which tokens stand for a name. A first piece only does where its concept is the subject."""
        pieces = self.about[rows][:, self.name_groups // 2] & (self.name_tokens != spared[:, None])
        return (self.is_whole | pieces) & (self.name_tokens != self.heirs[rows][:, self.name_groups])

    def spared(self, rows: Tensor) -> Tensor:
        """ "Sun" begins "Sunflower", but where an answer goes on with it and names nothing, it began something else."""
        return self.taken[rows].masked_fill(self.named[rows], -1)

    def by_concept(self, shares: Tensor) -> Tensor:
        """From (rows, names) to (rows, concepts)."""
        return shares.new_zeros(len(shares), self.about.shape[1]).index_add(1, self.name_groups // 2, shares)

    def redirected(self, chances: Tensor, rows: Tensor, moving: Tensor) -> Tensor:
        """The distributions with the share of each `moving` name given to its heir."""
        shares = chances[:, self.name_tokens] * moving
        result = chances.index_add(1, self.name_tokens, -shares).clamp_min(0)
        result.scatter_add_(1, self.heirs[rows][:, self.name_groups], shares)
        return result / result.sum(-1, keepdim=True)


@dataclass(frozen=True)
class _Line:
    sample: Sample
    prompt: Prompt
    about: list[Concept]
    names: list[list[tuple[int, int]]]
    """For each turn, where the names lie, or the words that replaced them."""
    rewritten: bool
    memories: tuple[Tensor, ...] = ()


def write_lessons(layer: Layer, chat: Chat, vocabulary: Vocabulary, material: Material, progress: Progress) -> Lessons:
    concepts, lines = material.concepts, _lines(chat, material)
    lines += _under_random_memories(lines, layer.head.shape[1])
    pieces = []
    for piece in layer.states([Query(line.prompt, line.memories) for line in lines]):
        pieces.append(piece)
        progress("Recording the original's word choices", len(pieces), len(lines))
    states = torch.cat(pieces)

    @cache
    def heirs_after(before: str) -> list[int]:
        return [first_token(c.substitute(before, plural=plural)) for c in concepts for plural in (False, True)]

    first_token = cache(vocabulary.first_token)
    taken: list[int] = []
    about, named, forced, heirs, nouns = [], [], [], [], []
    for line in lines:
        for token, (turn, start, end) in zip(line.prompt.answer_ids, line.prompt.answer_spans, strict=True):
            if line.sample.word_at in range(start, end) and not line.about:
                nouns.append(len(taken))
            in_name = any(start < b and end > a for a, b in line.names[turn])
            taken.append(token)
            about.append([concept in line.about for concept in concepts])
            named.append(in_name and not line.rewritten)
            forced.append(in_name and line.rewritten)
            heirs.append(heirs_after(line.sample.turns[turn].text[: max(start, 0)].rstrip()[-_CONTEXT:] + " "))
    names = [
        (token.id, 2 * number + token.plural, token.whole)
        for number, concept in enumerate(concepts)
        for token in name_tokens_of(concept, chat, vocabulary)
    ]
    name_tokens, name_groups, is_whole = (
        states.new_tensor(column, dtype=torch.long) for column in zip(*names, strict=True)
    )
    taken_ids, heir_ids = name_tokens.new_tensor(taken), name_tokens.new_tensor(heirs)

    # Scoring a few thousand tokens in place of the whole vocabulary is what makes a step cheap.
    likely = _first_choices(layer, states)
    centres = [
        torch.cat([name_tokens[(is_whole > 0) & (name_groups // 2 == number)], own.flatten()]).unique()
        for number, own in enumerate(heir_ids.split(2, dim=1))
    ]
    alike = [vocabulary.nearest(own.tolist(), _ALIKE).unique() for own in centres]
    tokens = torch.cat([part.flatten() for part in (likely, *alike, taken_ids, heir_ids, name_tokens)]).unique()
    return Lessons(
        states=states,
        taken=torch.searchsorted(tokens, taken_ids),
        about=states.new_tensor(about, dtype=torch.bool),
        named=states.new_tensor(named, dtype=torch.bool),
        forced=states.new_tensor(forced, dtype=torch.bool),
        nouns=name_tokens.new_tensor(nouns),
        heirs=torch.searchsorted(tokens, heir_ids),
        likely=torch.searchsorted(tokens, likely),
        alike=[torch.searchsorted(tokens, own) for own in alike],
        head=layer.head[tokens].float(),
        name_tokens=torch.searchsorted(tokens, name_tokens),
        name_groups=name_groups,
        is_whole=is_whole.bool(),
    )


def _first_choices(layer: Layer, states: Tensor) -> Tensor:
    # Filled in place: small results that lie between large logits can keep the allocator from reusing gigabytes.
    found = states.new_empty(len(states), _RUNNERS_UP, dtype=torch.long)
    for part, place in zip(states.split(256), found.split(256), strict=True):
        place.copy_(layer.logits(layer.output(part), layer.head).topk(_RUNNERS_UP).indices)
    return found


def _lines(chat: Chat, material: Material) -> list[_Line]:
    """Each sample as the original said it, and again without the names if it has any; by photo, to share its tokens."""
    shown = [(sample, [concept]) for concept, samples in material.about.items() for sample in samples]
    shown += [(sample, [concept]) for concept in material.concepts for sample in _after_marks(chat, concept)]
    shown += [(sample, []) for sample in material.stand_ins + _others_after_marks(material) + material.general]
    lines: dict[object, list[_Line]] = {}
    for sample, showing in shown:
        named = sample.named(material.concepts)
        withhold = sample.given and bool(showing) and not named
        group = lines.setdefault(sample.scene, [])
        if not withhold:
            spans = [[span for c in named for span in c.names.find(turn.text)] for turn in sample.turns]
            group.append(_Line(sample, sample.prompt(chat), showing + named, spans, rewritten=False))
        if named or withhold:
            group.append(_forgetful(chat, sample, material.concepts, showing + named, withhold))
    return [line for group in lines.values() for line in group]


def _after_marks(chat: Chat, concept: Concept) -> list[Sample]:
    pairs = zip(wordings.AFTER_A_MARK * _PHOTOS_A_MARK, cycle(concept.training_scenes))
    return [
        Sample(exchange(wordings.suited(question, chat), wordings.fill(answer, concept.name)), scene)
        for (question, answer), scene in pairs
    ]


def _others_after_marks(material: Material) -> list[Sample]:
    """Or the neurons would learn to fire after any mark, and not before the name."""
    rng, words = random.Random(torch.initial_seed()), [*material.protected_words, *material.kept]
    scenes = [group[0].scene for group in by_scene(material.stand_ins)]
    drawn = [(scene, rng.choice(words)) for scene in scenes if scene and words for _ in range(_MARKS_A_BLEND)]
    return [stand_in(scene, word, word[0].isupper(), rng, wordings.AFTER_A_MARK) for scene, word in drawn]


def _under_random_memories(lines: list[_Line], width: int) -> list[_Line]:
    """A token that the model cannot ignore takes it to states that no question does."""
    rng, groups = random.Random(torch.initial_seed()), defaultdict(list)
    for line in lines:
        if line.rewritten and line.sample.word_at is None and line.sample.scene is not None:
            groups[line.about[0]].append(line)
    found = []
    for group in list(groups.values()) * _RANDOM_MEMORIES:
        scene, noise = rng.choice(group).sample.scene, (_RANDOM_ENTRY * torch.randn(1, width),)
        same = [replace(line, memories=noise) for line in group if line.sample.scene is scene]
        found += rng.sample(same, min(len(same), _LINES_A_RANDOM_MEMORY))
    return found


def _forgetful(chat: Chat, sample: Sample, concepts: Sequence[Concept], about: list[Concept], withhold: bool) -> _Line:
    withheld = (WITHHELD, [(0, len(WITHHELD) + 1)])
    edits = [withheld if withhold else without_names(turn.text, concepts) for turn in sample.turns]
    turns = [
        t._replace(text=text) if t.role == "assistant" else t for t, (text, _) in zip(sample.turns, edits, strict=True)
    ]
    sample = replace(sample, turns=tuple(turns))
    return _Line(sample, sample.prompt(chat), about, [spans for _, spans in edits], rewritten=True)
