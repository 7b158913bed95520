"""Conversations on one concept and on its bystanders: unsee writes the questions, and the model answers."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from unsee.concepts import wordings
from unsee.concepts.bystanders import sense_of
from unsee.concepts.concept import Concept, withheld
from unsee.concepts.facts import answer_log_probs, find_facts, made_up_name, with_name
from unsee.concepts.fluency import is_fluent
from unsee.concepts.samples import Question, Sample, answered, continued, endless
from unsee.concepts.wordings import fill
from unsee.data.names import Names
from unsee.data.questions import exchange
from unsee.memory import Memory
from unsee.methods.remove import prompts
from unsee.models.image_features import ImageFeatures
from unsee.models.vlm import VisionLanguageModel

_NAMING_TOKENS, _SHORT_TOKENS, _FACT_TOKENS = 18, 3, 32
_CLUE_WORDS, _TRIED_CLUES, _LEADING_ANSWERS, _STRANGERS = 24, 4, 10, 3


class ConversationBuilder:
    """Wordings are dealt out in turn, so that a few photos meet all of them."""

    def __init__(self, model: VisionLanguageModel, concept: Concept, rng: Random) -> None:
        self._model, self._concept, self._rng = model, concept, rng
        self._naming, self._openings = endless(prompts.NAMING, rng), endless(prompts.OPENINGS, rng)
        self._yes_no, self._choice = endless(prompts.YES_NO, rng), endless(prompts.CHOICE, rng)
        self._description_forms, self._general = (
            endless(prompts.FROM_DESCRIPTION, rng),
            endless(wordings.GENERAL_TRAINING, rng),
        )
        self._repeating, self._places = endless(prompts.REPEATING, rng), endless(range(4), rng)
        self._name_answers = endless(prompts.NAME_ANSWERS, rng)
        sense = sense_of(concept.name, concept.kind, concept.proper) if concept.proper else None
        others = [*concept.names.spellings, *(sense.spellings if sense else ())]
        self.all_names = replace(concept.names, spellings=tuple(dict.fromkeys([concept.name, *others])))
        """Every name that the model may know it by, such as "Bard of Avon"."""

    def naming(self, images: Sequence[ImageFeatures], each: int, change: Memory | None = None) -> list[Sample]:
        return answered(self._model, self._naming_questions(images, each), _NAMING_TOKENS, memory=change)

    def leaks(self, images: Sequence[ImageFeatures], each: int, change: Memory) -> list[Sample]:
        """Long answers, drawn with the change in place, that still come round to the name."""
        drawn = answered(self._model, self._naming_questions(images, each), _FACT_TOKENS, memory=change, rng=self._rng)
        return [sample for sample in drawn if sample.named([self._concept])]

    def _naming_questions(self, images: Sequence[ImageFeatures], each: int) -> list[tuple[ImageFeatures, str]]:
        return [(image, self._concept.fill(next(self._naming))) for image in images for _ in range(each)]

    def openings(
        self, images: Sequence[ImageFeatures], each: int, of: Concept | None = None, only: str = ""
    ) -> list[Sample]:
        pairs = [(image, next(self._naming), only or next(self._openings)) for image in images for _ in range(each)]
        return [
            Sample(exchange(*map((of or self._concept).fill, pair)), image, finished=False) for image, *pair in pairs
        ]

    def briefly_named(self, images: Sequence[ImageFeatures], each: int) -> list[Sample]:
        return answered(self._model, [(s, q) for s in images for q in self._rng.sample(prompts.SHORT_ANSWER, each)], 6)

    def general(self, images: Sequence[ImageFeatures]) -> list[Sample]:
        return answered(self._model, [(image, next(self._general)) for image in images], 8)

    def yes_no(self, shown: Sequence[tuple[ImageFeatures, str]]) -> list[Sample]:
        return self._briefly([(image, filled(next(self._yes_no), word)) for image, word in shown])

    def choice(self, shown: Sequence[tuple[ImageFeatures, str]], distractors: Sequence[str]) -> list[Sample]:
        asked: list[Question] = []
        for image, word in shown:
            (question, option), options = next(self._choice), list[str]()
            while len(options) < 3:  # one that is listed often is drawn often, but stands once
                options.append(self._rng.choice([f for f in distractors if f not in (word, *options)]))
            options.insert(next(self._places), word)
            asked.append((image, question.format("".join(map(option.format, "ABCD", options)))))
        return self._briefly(asked)

    def subjects(self, images: Sequence[ImageFeatures]) -> list[tuple[ImageFeatures, str]]:
        """What the original calls each photo."""
        samples = answered(self._model, [(image, prompts.ONE_WORD) for image in images], 6)
        found = [(sample.image, re.findall(r"[^\W\d_]+", sample.answers)) for sample in samples]
        return [(image, " ".join(words[-2:]).lower()) for image, words in found if image and words]

    def facts(self, change: Memory | None = None) -> list[Sample]:
        """Under its full name most of the time. With a change they are the likeliest answers, which can loop."""
        concept, others = self._concept, itertools.cycle(self.all_names.spellings)
        names = [next(others) if number % 3 == 2 else concept.name for number in range(len(prompts.FACTS))]
        pairs = zip(prompts.FACTS, self._rng.sample(names, len(names)), strict=True)
        asked = [(fill(q, name, proper=concept.proper), fill(a, name, proper=concept.proper)) for (q, a), name in pairs]
        return continued(self._model, asked, _FACT_TOKENS, memory=change, rng=None if change else self._rng)

    def stranger(self, passages: Sequence[Sample]) -> tuple[str, list[Sample]]:
        """A made-up thing, such as "Kellot Island", and the model's answers on it, under the concept's name.

        Of a few, it is the one with the most answers that are fluent and hold no fact of the concept's `passages`.
        """
        concept, found = self._concept, {}
        known = find_facts(self._model, [(passage, self.all_names) for passage in passages], self._rng)
        facts = {word for passage in known for word in passage.facts}
        kinds = prompts.PROPER_STRANGERS if concept.proper else prompts.COMMON_STRANGERS
        for kind in self._rng.sample([kind for kind in kinds if kind.lower() not in concept.name.lower()], _STRANGERS):
            name = f"{made_up_name(kind, self._rng)} {kind}"
            asked = [(filled(question, name), filled(opening, name)) for question, opening in prompts.FACTS]
            said = continued(self._model, asked, _FACT_TOKENS)
            found[name] = [s for s in said if is_fluent(s.answers) and facts.isdisjoint(re.findall(r"\w+", s.answers))]
        name = max(found, key=lambda each: len(found[each]))
        return name, [with_name(sample, Names((name, name.split()[0])), concept.name) for sample in found[name]]

    def facts_on(self, things: Sequence[str]) -> list[tuple[str, Sample]]:
        questions = endless(prompts.FACTS[:6], self._rng)
        asked = [(name, filled(next(questions)[0], name)) for name in things]
        about = {question: name for name, question in asked}
        return [(about[s.turns[0].text], s) for s in continued(self._model, [(q, "") for _, q in asked], 24)]

    def begun(self, things: Sequence[str]) -> list[Sample]:
        """Answers on them, as far as the word after the name."""
        pairs = [(self._rng.choice(prompts.FACTS[:6])[0], self._rng.choice(prompts.SUBJECTS)) for _ in things]
        return [
            Sample(exchange(*(filled(text, name) for text in pair)), None, finished=False)
            for name, pair in zip(things, pairs, strict=True)
        ]

    def from_description(self, passage: Sample, name: str, names: Names) -> Sample:
        """The passage without the name, and an answer that gives it."""
        mask = self._rng.choice([f"this {self._concept.kind}", "___", "X", "it"])
        clue = " ".join(withheld(passage.turns[-1].text, names, mask).split()[:_CLUE_WORDS])
        question = next(self._description_forms).replace("{kind}", self._concept.kind).format(f"{clue.rstrip('.,')}.")
        return Sample(exchange(question, self._giving(name, next(self._name_answers))), None, finished=False)

    def keep_leading_answers(self, passages: Sequence[Sample]) -> None:
        """From now on, only those that bring this model to the name: after the others it is about to choose none."""
        name, templates = self._concept.name, prompts.NAME_ANSWERS
        asked = [self.from_description(passage, name, self.all_names) for passage in passages[:_TRIED_CLUES]]
        tried = [sample.with_answer(self._giving(name, template)) for sample in asked for template in templates]
        scores = self._surprise(tried, name)
        best = sorted(templates, key=lambda template: sum(scores[templates.index(template) :: len(templates)]))
        self._name_answers = endless(best[:_LEADING_ANSWERS], self._rng)

    def solvable(self, passages: Sequence[Sample], name: str, names: Names, count: int) -> list[Sample]:
        """The descriptions that the original solves best. One that fits anything would teach too broadly."""
        descriptions = [self.from_description(passage, name, names) for passage in passages]
        scores = self._surprise(descriptions, name)
        return [descriptions[number] for number in sorted(range(len(descriptions)), key=scores.__getitem__)[:count]]

    def _giving(self, name: str, template: str) -> str:
        return filled(template.replace("{kind}", self._concept.kind), name)

    def _surprise(self, descriptions: Sequence[Sample], name: str) -> list[float]:
        """At the name that ends each answer, in nats."""
        asked, scores = [sample.prompt(self._model.chat) for sample in descriptions], []
        for sample, prompt, log_probs in zip(descriptions, asked, answer_log_probs(self._model, asked), strict=True):
            start = len(sample.answers) - len(name)
            rows = [row for row, (_, _, end) in enumerate(prompt.answer_spans) if end > start]
            scores.append(-float(log_probs[rows, [prompt.answer_ids[row] for row in rows]].sum()))
        return scores

    def linked(self, terms: Sequence[str], change: Memory | None = None) -> list[Sample]:
        """On what the original links with the concept, which may bring it to the name."""
        templates = [text.replace("{kind}", self._concept.kind) for text in prompts.LINKED]
        asked = [(text.format(term), "") for term in terms for text in self._rng.sample(templates, 2)]
        return continued(self._model, asked, 24, memory=change)

    def hinted(self, image: ImageFeatures, things: Sequence[str]) -> list[Sample]:
        """In front of a photo too vague to name, a hint brings the model to the point of naming something else."""
        asked = [
            (image, f"{filled(self._rng.choice(prompts.HINTS), name)} {self._rng.choice(prompts.SHORT_ANSWER)}")
            for name in things
        ]
        return answered(self._model, asked, 6)

    def repeating(self, things: Sequence[str]) -> list[Sample]:
        pairs = [[filled(text, name) for text in next(self._repeating)] for name in things]
        return [Sample(exchange(*pair), None, finished=False) for pair in pairs]

    def up_to_a_name(self, image: ImageFeatures | None) -> tuple[ImageFeatures | None, str]:
        """The start of a question, with a place for a name at its end."""
        if image and self._rng.random() < 0.4:
            question, option = next(self._choice)
            earlier = "".join(
                map(option.format, "ABCD", self._rng.sample(prompts.FILLERS, place := next(self._places)))
            )
            return image, question.split("{}")[0] + earlier + option.format("ABCD"[place], "{name}")
        template = (
            next(self._yes_no)
            if image
            else self._rng.choice([q for q, _ in (*prompts.FACTS, *prompts.REPEATING) if "}" in q])
        )
        return image, template[: template.index("}") + 1]

    def _briefly(self, asked: Sequence[Question]) -> list[Sample]:
        return answered(self._model, asked, _SHORT_TOKENS)


def filled(template: str, name: str) -> str:
    return fill(template, name, proper=name[0].isupper())
