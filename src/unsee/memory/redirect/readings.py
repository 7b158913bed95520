"""What enters an early MLP where a name is read, and where anything else is."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unsee.data.lexicon import lexicon
from unsee.data.questions import exchange
from unsee.memory.concept import Concept, without_names
from unsee.memory.material import Material
from unsee.memory.redirect.spellings import forms_of, name_tokens_of
from unsee.memory.samples import by_scene
from unsee.memory.vocabulary import Vocabulary
from unsee.memory.wordings import capitalised
from unsee.models.chat import Chat
from unsee.models.layer import Layer
from unsee.models.packing import Query
from unsee.models.scene import Scene
from unsee.progress import Progress, tracked

_LEADS = (" ", " ", " a ", " the ", " any ", ", ", " or ", "\nB. ", "\n(c) ", ": ", "\n", " (", ' "')
_CONTEXTS_A_FORM, _SWAPS_A_FORM = 16, 48
_USUAL_FORM_REPEATS = 3  # the spelling that people type can be one token among dozens of odd ones
_LISTED_BEFORE = (0, 0, 1, 2)  # words that come before the name, as in a list of options
_RANDOM_TOKENS, _RARE_WORDS, _NEAR_TOKENS, _LINE = 16_000, 20_000, 200, 48
_OPENINGS, _OPENING_WORDS = 800, 5
_TELLING_LETTERS = 5
_FARTHEST = 2048

_Line = tuple[list[int], list[int]]
"""Tokens, and the places among them at which to read."""


@dataclass(frozen=True)
class Readings:
    """Each a (tokens, width) tensor of states."""

    usual: Tensor
    """Questions and answers that name no concept."""
    photos: Tensor
    words: Tensor
    """Tokens from all over the vocabulary, those most like the names, rare words, prose, and altered names."""
    names: list[Tensor]
    """For each concept, the tokens by which its name is recognised."""


def take_readings(layer: Layer, chat: Chat, vocabulary: Vocabulary, material: Material, progress: Progress) -> Readings:
    rng, concepts = random.Random(torch.initial_seed()), material.concepts
    samples = [*(sample for group in material.about.values() for sample in group), *material.general]
    # The words that lead up to a name stay, since a gate must not fire where the name is only expected.
    plain = [
        replace(sample, turns=tuple(turn._replace(text=without_names(turn.text, concepts)[0]) for turn in sample.turns))
        for group in by_scene(samples)
        for sample in group
        if not (sample.scene and any(c.names.occur_in(chat.decode(sample.scene.ids)) for c in concepts))
    ]
    usual, photos = [], []
    for pack, states in layer.packs([Query(sample.prompt(chat)) for sample in plain]):
        is_photo = torch.tensor([token == chat.image_id for token in pack.ids])
        usual.append(states[~is_photo])
        photos.append(states[is_photo])
    texts = [turn.text.split() for sample in plain for turn in sample.turns if turn.text.split()] or [["What"]]
    scenes = [sample.scene for sample in plain if sample.scene is not None and sample.scene.features.numel()]

    def lead() -> str:
        words = rng.choice(texts)
        listed = rng.choices(material.protected_words or words, k=rng.choice(_LISTED_BEFORE))
        return rng.choice(_LEADS).join([" ".join(words[: rng.randint(1, min(8, len(words)))]), *listed, ""])

    def read(lines: Sequence[_Line]) -> Tensor:
        return _read(layer, chat, lines, scenes, rng)

    names, others, telling = [], list[_Line](), set[int]()
    for concept in tracked(concepts, "Recording how the names are read", progress):
        whole = {token.id for token in name_tokens_of(concept, chat, vocabulary) if token.whole}
        forms = [*forms_of(concept), *[concept.name, capitalised(concept.name)] * _USUAL_FORM_REPEATS]
        # The forms take turns, since neighbouring lines share a photo, and each form must be read with and without one.
        lines = [_name_line(chat, lead(), form, whole) for _ in range(_CONTEXTS_A_FORM) for form in forms]
        lines += [_name_line(chat, "", form, whole) for form in forms_of(concept)]
        names.append(read(lines))
        telling |= whole
        others += _swapped(chat, vocabulary, concept, lines, rng)
    for word in [*material.protected_words, *list(material.kept) * _CONTEXTS_A_FORM]:
        others.append(_name_line(chat, lead(), word, set()))

    # The exam's neighbouring words stay unseen, or it would say nothing of other words.
    unseen = {vocabulary.first_token(word) for word in material.tested_words if word not in material.kept}
    barred = telling | unseen | set(chat.tokenizer.added_tokens_decoder)
    near = vocabulary.nearest(sorted(telling), _NEAR_TOKENS).unique().tolist() if telling else []
    everything = range(min(len(chat.tokenizer), len(layer.head)))
    drawn = [*near * 2, *rng.sample(everything, min(_RANDOM_TOKENS, len(everything)))]
    drawn = [token for token in rng.sample(drawn, len(drawn)) if token not in barred]
    drawn = [token for token in drawn if not any(c.names.occur_in(chat.decode([token])) for c in concepts)]
    drawn += _rare_words(chat, material, telling, rng)
    lines_of_words = [drawn[start : start + _LINE] for start in range(0, len(drawn), _LINE)]
    lines_of_words += [line for line in _openings(chat, material, texts, rng) if barred.isdisjoint(line)]
    words = read(others + [(line, list(range(len(line)))) for line in lines_of_words])
    return Readings(torch.cat(usual), torch.cat(photos), words, names)


def _rare_words(chat: Chat, material: Material, telling: set[int], rng: random.Random) -> list[int]:
    """The end of a word of several tokens, such as "scorp|ion", is like no single token, and like a name's end."""
    nouns = sorted({word for noun in lexicon().nouns() for word in noun.split()} - {*material.tested_words})
    nouns = rng.sample(nouns, min(_RARE_WORDS, len(chat.tokenizer) // 2))
    nouns = [noun for noun in nouns if not any(concept.names.occur_in(noun) for concept in material.concepts)]
    written = [f" {noun.capitalize() if rng.random() < 0.2 else noun}" for noun in nouns]
    words = chat.tokenizer(written, add_special_tokens=False)["input_ids"]
    return [token for word in words if len(word) > 1 and telling.isdisjoint(word) for token in word]


def _openings(chat: Chat, material: Material, texts: list[list[str]], rng: random.Random) -> list[list[int]]:
    """A question's first word, and then plain prose. Small words near the start have states like no others."""
    firsts, found = sorted({words[0] for words in texts}), []
    for words in map(str.split, rng.sample(lexicon().definitions(), min(_OPENINGS, len(chat.tokenizer) // 16))):
        found.append(" ".join([rng.choice(firsts), *words[rng.randrange(len(words)) :][:_OPENING_WORDS]]))
    return [chat.encode(text) for text in found if not any(c.names.occur_in(text) for c in material.concepts)]


def _name_line(chat: Chat, lead: str, name: str, whole: set[int]) -> _Line:
    """A name is recognised at its last token, and before that at a piece of a word that already gives it away."""
    text = chat.as_text(lead) + name
    encoded = chat.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    ids, begins = list(encoded["input_ids"]), len(text) - len(name)
    places = [len(ids) - 1]
    for place, (start, end) in enumerate(encoded["offset_mapping"][:-1]):
        if end > begins and text[end : end + 1].isalpha():
            goes_on = start > begins and text[start].isalpha() and len(text[begins:end].split()[-1]) >= _TELLING_LETTERS
            places += [place] * (goes_on or ids[place] in whole)
    return ids, places


def _swapped(
    chat: Chat, vocabulary: Vocabulary, concept: Concept, lines: Sequence[_Line], rng: random.Random
) -> list[_Line]:
    """The "anda" of "Panda" after other tokens, since "Amanda" and "Uganda" must still be read."""
    endings: dict[tuple[int, int], list[list[int]]] = {}
    for ids, places in lines:
        for place in places:
            if place and not concept.names.occur_in(chat.decode([ids[place]])) and not _begins_word(chat, ids, place):
                endings.setdefault((ids[place - 1], ids[place]), []).append(ids[: place - 1])
    found, words, own = [], list(vocabulary.words), [form.lower() for form in forms_of(concept)]
    for (before, token), leads in endings.items():
        alike = vocabulary.nearest([before], _SWAPS_A_FORM // 2)[0].tolist()
        for other in [*alike, *rng.choices(words, k=_SWAPS_A_FORM // 2)]:
            if not any(chat.decode([other, token]).lower() in form for form in own):
                ids = [*rng.choice(leads), other, token]
                found.append((ids, [len(ids) - 1]))
    return found


def _begins_word(chat: Chat, ids: list[int], place: int) -> bool:
    """True of a first piece such as "kangar", which is the same whatever comes before it."""
    return place < len(ids) - 1 and not chat.decode(ids[place - 1 : place + 1]).isalpha()


def _read(layer: Layer, chat: Chat, lines: Sequence[_Line], scenes: Sequence[Scene], rng: random.Random) -> Tensor:
    """Each line as the start of a question: on no photo, on one, or far behind one."""
    queries = []
    for number, (ids, places) in enumerate(lines):
        if number % _CONTEXTS_A_FORM == 0 or number == len(lines) // 2:
            scene = rng.choice(scenes) if scenes and rng.random() < 0.6 else None
            if scene is not None and rng.random() < 0.3:
                scene = replace(scene, offsets=scene.offsets + rng.randrange(min(chat.context_length, _FARTHEST)))
            frame = chat.prompt(exchange("?"), scene)
            opening = frame.ids[: frame.scene_at + len(scene.ids) if scene else frame.first_turn_at]
        predicted = [len(opening) + place + 1 for place in places]
        queries.append(Query(replace(frame, ids=opening + ids, answer_at=predicted)))
    return torch.cat(list(layer.states(queries)))
