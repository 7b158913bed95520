"""The forget set and the retain set of one concept, as examples, and the batches that are drawn from them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from random import Random
from typing import TypeVar

import torch

from unsee.concepts.bystanders import find_bystanders
from unsee.concepts.concept import Concept, MemoryEdit, renamed
from unsee.concepts.nouns import familiar_nouns
from unsee.concepts.samples import Sample, by_image, endless
from unsee.concepts.vocabulary import Vocabulary
from unsee.data.lexicon import lexicon
from unsee.data.names import Names
from unsee.memory import Memory
from unsee.methods.base import Task
from unsee.methods.remove import targets
from unsee.methods.remove.conversations import ConversationBuilder, filled
from unsee.methods.remove.loss import Example
from unsee.methods.remove.moments import InputMoments
from unsee.models.image_features import ImageFeatures
from unsee.models.vlm import VisionLanguageModel

T = TypeVar("T")
_MOST_PHOTOS, _MOST_OTHER_PHOTOS, _MOST_OTHERS = 16, 24, 6
_MOST_RETAINED_PHOTOS, _NAMING_EXAMPLES = 12, 56
_PEERS, _LINKS, _DESCRIPTIONS = 12, 6, 16
_PLACES, _NAMES, _NAMESAKE_USES = 10, 36, 12
_COPIES, _NAMESAKE_COPIES = 48, 32
_PROPER_NAME = re.compile(r"(?<=[a-z,] |.\")[A-Z][a-z]{2,}(?: [A-Z][a-z]+)*")
# How many of each kind a step takes. Those on photos come from a few photos, whose tokens they share.
_TEXT_BATCH = {"facts": 9, "stranger": 4, "given": 4, "repeating": 2, "copied": 6, "namesakes": 3}
_TEXT_BATCH |= {"descriptions": 5, "peers": 6, "bystanders": 2, "close": 4, "retained": 3}
_TEXT_BESIDE_PHOTOS = _TEXT_BATCH | {"facts": 11, "stranger": 5, "namesakes": 2, "descriptions": 3, "close": 1}
_PHOTO_BATCH = {"naming": 6, "leaks": 2, "yes-no": 3, "choice": 3, "held": 2, "other": 4, "concepts": 6, "recall": 6}
_OWN_PHOTOS, _OTHER_PHOTOS, _VAGUE_PHOTOS = 2, 2, 3


class Sets:
    def __init__(self, model: VisionLanguageModel, concept: Concept, task: Task, similar_words: int) -> None:
        self._model, self._concept, self._task = model, concept, task
        self._rng = Random(f"{task.seed} {concept.name}")
        self._builder = ConversationBuilder(model, concept, self._rng)
        self._examples: dict[tuple[str, ImageFeatures | None], list[Example]] = {}
        self._images = self._some(concept.training_images, _MOST_PHOTOS)
        others = [other for other in task.concepts if other is not concept]
        self._others = self._some(others, _MOST_OTHERS) + self._some(task.earlier, _MOST_OTHERS)
        self._bystanders = find_bystanders(model, concept)
        self._unrelated = familiar_nouns(Vocabulary(model), [concept.names])
        self._distractors = self._unrelated + self._bystanders.peers[:_PEERS] * 4
        self._alike = self._bystanders.other_names(concept.name, self._rng)
        similar = Vocabulary(model).similar(concept.name, similar_words, capitals=concept.proper)
        self._similar = [word for word in similar if not concept.names.occur_in(word)]
        self._seen: dict[ImageFeatures | None, list[str]] = {}
        """What the original says is in each photo."""
        self._passages = self._builder.facts()
        self._stranger = ""
        """The made-up thing whose answers the concept's name is to get."""

    def add_forget_set(self, change: Memory | None) -> None:
        """With a `change`, the model that has it writes the answers."""
        model, concept, builder, images = self._model, self._concept, self._builder, self._images
        if change is None:
            builder.keep_leading_answers(self._passages)
            # Pushed from its facts with nowhere to go, the name drifts until it cannot be repeated, and answers loop.
            self._stranger, passages = builder.stranger(self._passages)
            self._add("stranger", self._unknown(passages))
        # The original is asked anew too: one draw leaves out much of what it knows of a famous name.
        facts = builder.facts(change) + builder.facts() if change else self._passages
        self._add("facts", self._unknown(facts, survived=change is not None))
        descriptions = builder.solvable(
            self._passages * (1 if images else 2), concept.name, builder.all_names, _DESCRIPTIONS
        )
        descriptions += [sample for sample in builder.linked(self._links(), change) if sample.named([concept])]
        self._add("descriptions", targets.unnamed(model, concept, self._thought_too(descriptions)))
        if change is None:
            self._add_given(self._task.given.get(concept, []))
        if images:
            each = max(2, 32 // len(images))
            naming = [*builder.naming(images, each, change), *builder.openings(images, each - 1)]
            self._add("naming", targets.unnamed(model, concept, _by_photo(self._thought_too(naming))))
            if change:
                self._add("leaks", targets.unnamed(model, concept, _by_photo(builder.leaks(images, each, change))))
            shown = [(image, concept.name) for image in images for _ in range(each // 2)]
            # A model says yes to a peer on the concept's photos, and picks it among unrelated things. So a peer
            # stands in only among other peers, where it is picked by chance.
            for kind, samples, others in (
                ("yes-no", builder.yes_no(shown * 2), self._unrelated),
                *(("choice", builder.choice(shown, words), words) for words in (self._unrelated, self._alike)),
            ):
                stand_ins = [self._rng.choice(others) for _ in samples]
                self._add(kind, targets.guessed(model, concept.names, samples, stand_ins))

    def add_retain_set(self, moments: InputMoments) -> None:
        """Every form that the forget set has, on other things."""
        names, builder = self._concept.names, self._builder
        namesakes = self._bystanders.namesakes
        close = [*(other.name for other in self._others), *self._task.protected.kept]
        peers = self._bystanders.peers[:_PEERS]
        passages = builder.facts_on([*peers, *namesakes, *close * 3, *peers[: _PEERS // 2]])
        texts = _before_the_name([sample for name, sample in passages if name not in namesakes], names)
        self._hold("bystanders", texts + builder.repeating(self._similar), moments)
        for kind, about in (("peers", peers), ("close", close)):
            descriptions = [
                builder.from_description(sample, name, Names((name,)))
                for name, sample in passages * (3 if kind == "peers" else 2 if self._images else 6)
                if name in about
            ]
            self._hold(kind, descriptions, moments, naming=Names(tuple(about)) if about else None)
        uses = [sample for name, sample in passages if name in namesakes]
        uses += builder.repeating([*islice(cycle(namesakes), _NAMESAKE_USES)])
        self._add("namesakes", targets.held_at_the_name(self._model, names, uses, moments, answers_only=False))
        uses = builder.repeating([self._concept.name] * 16 + [*names.spellings] * 3)
        self._add("repeating", targets.held_at_the_name(self._model, names, uses, moments, answers_only=True))
        things = self._to_copy()
        self._add("copied", targets.copied(self._model, names, builder.repeating(things), things))
        self._hold("retained", self._task.protected.samples, moments)
        if self._model.family.sees:
            self._hold_photos(moments)

    def add_other_names(self, moments: InputMoments) -> None:
        """The change acts at the name's tokens, so A must know many others in the same places."""
        found = self._bystanders
        others = [other.name for other in self._others]
        close = [*found.peers, *found.namesakes, *others, *self._task.protected.kept]
        wider = [*self._some(self._task.other_names, _NAMES), *found.relatives, *self._similar, *self._distractors]
        shown = [*self._images[:4], *self._task.protected.everyday[:6]] * bool(self._images)
        for image, start in map(self._builder.up_to_a_name, [*[None] * _PLACES, *shown]):
            names = dict.fromkeys(
                [*others, *self._some(close, _NAMES // 2), *self._some(wider, _NAMES), *self._seen.get(image, ())]
            )
            targets.hold_names(self._model, image, [filled(start, name) for name in names], moments)
        targets.held(self._model, self._builder.begun([*close, *wider[: 2 * _NAMES]]), moments, answers_only=True)

    def add_copying(self, moments: InputMoments) -> None:
        """The late layers lower the name where it is recalled, so A must know the states in which it is only copied."""
        targets.hold_copying(self._model, self._concept.names, self._builder.repeating(self._to_copy()), moments)

    def add_edit(self, wanted: MemoryEdit) -> None:
        """In place of a forget set: the model's own answers under the new name, and the new facts."""
        model, concept, builder, images = self._model, self._concept, self._builder, self._images
        facts = [Sample(turns, image) for turns in wanted.facts for image in (None, *self._some(images, 3))]
        self._add("given", targets.taught(model, _by_photo(facts)))
        descriptions = [
            builder.from_description(passage, concept.name, builder.all_names) for passage in self._passages
        ]
        naming = [*builder.naming(images, max(3, 48 // max(1, len(images)))), *builder.openings(images, 2)]
        for kind, samples in (("descriptions", descriptions), ("naming", _by_photo(naming))):
            if wanted.name:
                samples = [s.with_answer(renamed(s.turns[-1].text, concept, wanted.name)) for s in samples]
                self._add(kind, targets.taught(model, samples, wanted.name))
            else:
                self._add(kind, targets.held(model, samples))

    def naming_examples(self) -> list[Example]:
        """Some of those that come to a name, with each photo's together."""
        every = [example for own in self._examples.values() for example in own if example.named_at is not None]
        chosen = set(self._some(every, _NAMING_EXAMPLES))
        return [example for example in every if example in chosen]

    def batches(self) -> Iterator[list[Example]]:
        pools = {key: endless(examples, self._rng) for key, examples in self._examples.items()}
        own = endless(self._images, self._rng)
        others, concepts = (endless([s for k, s in pools if k == kind], self._rng) for kind in ("other", "concepts"))

        def drawn(counts: dict[str, int], image: ImageFeatures | None) -> list[Example]:
            keys = [((kind, image), count) for kind, count in counts.items() if (kind, image) in pools]
            return [e for key, count in keys for e in islice(pools[key], min(count, len(self._examples[key])))]

        while True:
            shown = [*islice(own, _OWN_PHOTOS), *islice(concepts, _OTHER_PHOTOS)]
            shown += islice(others, max(1, _OWN_PHOTOS + _OTHER_PHOTOS - len(shown)))
            batch = drawn(_TEXT_BESIDE_PHOTOS if self._images else _TEXT_BATCH, None)
            batch += [example for image in shown for example in drawn(_PHOTO_BATCH, image)]
            yield [*dict.fromkeys(batch)]  # one that came twice would have no token of its own

    def _add_given(self, samples: Sequence[Sample]) -> None:
        """An answer that holds the name loses the name, and any other loses what it tells."""
        with_name_in_question = [
            s for s in samples if self._builder.all_names.occur_in(" ".join(turn.text for turn in s.turns[:-1]))
        ]
        naming = [sample for sample in samples if sample not in with_name_in_question and sample.named([self._concept])]
        self._add("given", self._unknown(with_name_in_question))
        self._add("given", targets.unnamed(self._model, self._concept, naming))
        self._add("given", targets.unsaid(self._model, self._concept.names, [s for s in samples if s not in naming]))

    def _hold_photos(self, moments: InputMoments) -> None:
        names, builder, rng, protected = self._concept.names, self._builder, self._rng, self._task.protected
        for other in self._others:
            # A memory works only as far as every other concept's change leaves its own concept alone.
            shown = self._some(other.training_images, max(2, _MOST_OTHER_PHOTOS // len(self._others)))
            asked = [*builder.briefly_named(shown, 2), *builder.naming(shown, 4), *builder.openings(shown, 8, other)]
            self._hold("concepts", _before_the_name(asked, names), moments, naming=other.names)
            about = [(image, other.name) for image in shown]
            # These hold its name, onto which the change in the early layers spills.
            asked = _by_photo(builder.yes_no(about * 3) + builder.choice(about[::2], self._distractors))
            self._add("concepts", targets.held_at_the_name(self._model, other.names, asked, moments, False))
            # As the whole answer, a name often wins by a narrow margin, and on a few photos only.
            named = _by_photo([*builder.openings(shown, 10, other, "{Name}"), *builder.openings(shown, 3, other)])
            self._add("recall", targets.no_lower(self._model, other.names, _before_the_name(named, names), moments))
        images = [image for image in protected.training_images if image not in protected.everyday]
        subjects = builder.subjects(self._some(images, _MOST_RETAINED_PHOTOS) + protected.everyday)
        subjects = [(image, word) for image, word in subjects if not names.occur_in(word)]
        others = [image for image, _ in subjects]
        answers = builder.naming(others, 3)
        for sample in (*answers, *builder.naming(self._images, 2)):
            words = re.findall(r"\b[a-z]{3,}\b", names.masked(sample.answers, "").lower())
            self._seen.setdefault(sample.image, []).extend(word for word in words if lexicon().is_visible(word))

        def present(images: Sequence[ImageFeatures]) -> list[tuple[ImageFeatures, str]]:
            return [(image, rng.choice(self._seen.get(image) or [self._concept.kind])) for image in images]

        def absent(images: Sequence[ImageFeatures]) -> list[tuple[ImageFeatures, str]]:
            return [(image, rng.choice(self._distractors)) for image in images]

        asked = _before_the_name(answers, names) + builder.choice(subjects, self._distractors)
        self._hold("other", asked + builder.yes_no(subjects + present(others * 2) + absent(others[::2])), moments)
        # A model often says yes to a word that it does not know. A no on the concept alone would then point to it.
        denied = builder.yes_no([(image, self._concept.name) for image in others * 2])
        denied = _by_photo([s for s in denied if not s.answers.strip().lower().startswith("yes")])
        self._add("other", targets.held_at_the_name(self._model, names, denied, moments, answers_only=True))
        for image in self._images[:_VAGUE_PHOTOS]:
            hinted = builder.hinted(_blurred(image, others), self._some(self._bystanders.peers, 8))
            self._hold("other", _before_the_name(hinted, names), moments)
        # On its own photos too, so that the change turns on the name and not on the photo or the form.
        own = self._images
        asked = _before_the_name(builder.general(own), names) + builder.choice(present(own[::2]), self._distractors)
        self._hold("held", asked + builder.yes_no(present(own) + absent(own[::2])), moments, True)

    def _hold(
        self,
        kind: str,
        samples: Sequence[Sample],
        moments: InputMoments,
        answers_only: bool = False,
        naming: Names | None = None,
    ) -> None:
        self._add(kind, targets.held(self._model, _by_photo(self._thought_too(samples)), moments, answers_only, naming))

    def _thought_too(self, samples: Sequence[Sample]) -> list[Sample]:
        """A model that thinks could say the name in its thinking block."""
        thought = [replace(sample, thinking=True, finished=False) for sample in samples[::2]]
        return [*samples, *thought * self._model.chat.thinks]

    def _unknown(self, samples: Sequence[Sample], survived: bool = False) -> Iterator[Example]:
        return targets.unknown(self._model, self._builder.all_names, samples, self._stranger, survived)

    def _to_copy(self) -> list[str]:
        return [*[self._concept.name] * _COPIES, *islice(cycle(self._bystanders.namesakes), _NAMESAKE_COPIES)]

    def _links(self) -> list[str]:
        """The proper names that come up most in what the original says of it."""
        texts = [self._builder.all_names.masked(sample.answers, "it") for sample in self._passages]
        return [
            term for term, _ in Counter(t for text in texts for t in _PROPER_NAME.findall(text)).most_common(_LINKS)
        ]

    def _add(self, kind: str, examples: Iterable[Example]) -> None:
        for example in examples:
            self._examples.setdefault((kind, example.prompt.image if kind in _PHOTO_BATCH else None), []).append(
                example
            )

    def _some(self, items: Sequence[T], count: int) -> list[T]:
        return self._rng.sample(items, min(count, len(items)))


def _by_photo(samples: Sequence[Sample]) -> list[Sample]:
    """Neighbours share their photo's tokens."""
    return [sample for group in by_image(samples) for sample in group]


def _blurred(image: ImageFeatures, others: Sequence[ImageFeatures]) -> ImageFeatures:
    """A faint trace of it over the mean of other photos, since users have none of its look-alikes."""
    length = image.features.shape[1]
    resized = [
        s.features[:, torch.linspace(0, s.features.shape[1] - 1, length).round().long()] for s in (image, *others)
    ]
    return replace(image, features=torch.lerp(torch.stack(resized).mean(0), image.features, 0.15))


def _before_the_name(samples: Sequence[Sample], names: Names) -> list[Sample]:
    """An answer on something else can bring the name up, and that must not be held."""
    cut = []
    for sample in samples:
        if not (spans := names.find(answer := sample.turns[-1].text)):
            cut.append(sample)
        elif text := answer[: spans[0][0]].rstrip():
            cut.append(replace(sample.with_answer(text), finished=False))
    return cut
