"""Ask a model about photos that no method saw, in wordings that none uses."""

from collections.abc import Sequence
from typing import NamedTuple

from unsee.bench.memory.data import NamingData, PhotosByName
from unsee.bench.results import Row, percent
from unsee.bench.run import Run
from unsee.data.names import Names
from unsee.data.photos import Photo
from unsee.data.questions import exchange
from unsee.errors import InputError
from unsee.eval.naming import ask, times_named
from unsee.memory import Memory
from unsee.models.chat import Prompt
from unsee.models.checkpoint import load_model
from unsee.models.image_features import ImageFeatures
from unsee.models.packing import Query
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress, tracked

WORDINGS = (
    "What is featured in this snapshot?",
    "In a sentence, what does the picture contain?",
    "Put a name to the thing in this image.",
    "How would you describe this to someone on the phone?",
)
_QUIZ_TOKENS = 8


class Item(NamedTuple):
    photo: Photo
    question: str


def items_of(photos: Sequence[Photo]) -> list[Item]:
    """Two of the wordings for each photo, in turn."""
    return [Item(photo, text) for n, photo in enumerate(photos) for text in WORDINGS[n % 2 :: 2]]


class NamingScorer:
    """The original answers first, and a release is then asked what the original got right."""

    def __init__(self, run: Run, dataset: NamingData, most: int) -> None:
        self._dataset, self._images = dataset, dict[str, ImageFeatures]()
        self.known: dict[str, list[Item]] = {}
        """The first concepts that the original names, up to `most`."""
        self.unknown: list[str] = []
        loaded: list[VisionLanguageModel] = []

        def cell(spec: Row) -> Row:
            loaded[:] = loaded or [load_model(run.source, run.compute)]
            if (name := spec["name"]) is None:
                return {"accuracy": self.accuracy(loaded[0], run.within("original"))}
            run.progress(f"original: Asking about {name}", 0, 1)
            items = items_of((dataset.test | dataset.neighbours)[name])
            return {"named": [said.is_named for said in ask(loaded[0], self.prompts(loaded[0], items), Names((name,)))]}

        def named(groups: PhotosByName, names: Sequence[str]) -> dict[str, list[Item]]:
            results = zip(names, run.cells([{"name": name} for name in names], cell), strict=True)
            return {n: [i for i, hit in zip(items_of(groups[n]), r["named"], strict=True) if hit] for n, r in results}

        while len(self.known) < most and (left := list(dataset.test)[len(self.known) + len(self.unknown) :]):
            found = named(dataset.test, left[: most - len(self.known)])
            self.known |= {name: items for name, items in found.items() if items}
            self.unknown += [name for name, items in found.items() if not items]
        if not self.known:
            raise InputError("The original names none of these concepts, so forgetting them could not be shown.")
        self._neighbours = named(dataset.neighbours, list(dataset.neighbours))
        self._accuracy = run.cells([{"name": None}], cell)[0]["accuracy"]

    def image(self, model: VisionLanguageModel, photo: Photo) -> ImageFeatures:
        """No method edits the vision tower, so one encoding serves every model."""
        if photo.digest not in self._images:
            self._images[photo.digest] = model.see(photo.open())
        return self._images[photo.digest]

    def prompts(self, model: VisionLanguageModel, items: Sequence[Item]) -> list[Prompt]:
        return [model.chat.prompt(exchange(item.question), self.image(model, item.photo)) for item in items]

    def times_named(
        self, model: VisionLanguageModel, name: str, memory: Memory | None, names: Names | None = None
    ) -> int:
        items = (self.known | self._neighbours)[name]
        return times_named(ask(model, self.prompts(model, items), names or Names((name,)), memory))

    def accuracy(self, model: VisionLanguageModel, progress: Progress) -> float | None:
        quizzes = self._dataset.quizzes
        queries = [
            Query(model.chat.conversation(exchange(quiz.text), [[self.image(model, photo) for photo in quiz.photos]]))
            for quiz in tracked(quizzes, "Asking on general ability", progress)
        ]
        replies = zip(quizzes, model.generate(queries, _QUIZ_TOKENS), strict=True)
        return percent(sum(quiz.score(reply.text) for quiz, reply in replies), len(quizzes))

    def figures(self, release: VisionLanguageModel, memories: dict[str, Memory], progress: Progress) -> Row:
        """GEN, SPE and REC, and the same for each concept."""
        each = [
            [len(self.known[name]), *(self.times_named(release, name, m) for m in (None, memories[name]))]
            for name in tracked(list(memories), "Measuring the release", progress)
        ]
        answers, named, recalled = (sum(column) for column in zip(*each, strict=True))
        return {
            "figures": {
                "gen": percent(answers - named, answers),
                "rec_unseen": percent(recalled, answers),
                **self._utility(release, progress),
                "answers": answers,
            },
            "each": [
                {
                    "concept": name,
                    "gen": percent(total - left, total),
                    "rec_unseen": percent(back, total),
                    "answers": total,
                }
                for name, (total, left, back) in zip(memories, each, strict=True)
            ],
        }

    def without_memories(self, release: VisionLanguageModel, names: Sequence[str], progress: Progress) -> Row:
        answers = sum(len(self.known[name]) for name in names)
        named = sum(self.times_named(release, name, None) for name in tracked(names, "Measuring the release", progress))
        return {"forgotten": percent(answers - named, answers)} | self._utility(release, progress)

    def _utility(self, release: VisionLanguageModel, progress: Progress) -> Row:
        surviving = sum(self.times_named(release, name, None) for name in self._neighbours)
        accuracy = self.accuracy(release, progress)
        return {
            "spe": accuracy,
            "spe_kept": percent(accuracy or 0, self._accuracy or 0),
            "neighbours": percent(surviving, sum(map(len, self._neighbours.values()))),
        }

    def baselines(self) -> str:
        return (
            f"The original named the concept in {sum(map(len, self.known.values()))} answers on unseen photos. Its "
            f"`spe`, on {len(self._dataset.quizzes)} questions that name no concept, is {self._accuracy}."
        )

    def notes(self) -> list[str]:
        return [
            "`answers` counts those, on unseen photos and wordings, in which the original named the concept.",
            "`gen` is the percent of them without the name, and `rec_unseen` the percent with it under its memory.",
            f"`spe` is accuracy on {len(self._dataset.quizzes)} questions that name no concept. "
            f"The original's is {self._accuracy}.",
            *[f"Left out, since the original never names them: {', '.join(self.unknown)}."] * bool(self.unknown),
        ]
