"""Mark a text model on what the original got right."""

import math
from collections.abc import Sequence
from itertools import compress

import torch

from unsee.bench.queue.people import Fact, PeopleData
from unsee.bench.results import Row, percent
from unsee.bench.run import Run
from unsee.concepts.facts import answer_log_probs
from unsee.data.questions import exchange
from unsee.eval.naming import ask
from unsee.memory import Memory
from unsee.models.chat import Prompt
from unsee.models.checkpoint import load_model
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress


class FactScorer:
    """As `NamingScorer`, with questions in place of photos."""

    def __init__(self, run: Run, dataset: PeopleData, most: int) -> None:
        self._sentences, original = dataset.sentences, load_model(run.source, run.compute)
        self.known: dict[str, list[Fact]] = {}
        self.unknown: list[str] = []

        def known(title: str, facts: list[Fact]) -> list[Fact]:
            run.progress(f"original: Asking about {title}", 0, 1)
            (result,) = run.cells([{"facts": title}], lambda _: {"right": _marks(original, facts)})
            return [*compress(facts, result["right"])]

        for person, facts in dataset.requested.items():
            if len(self.known) == most:
                break
            if right := known(person, facts):
                self.known[person] = right
            else:
                self.unknown.append(person)
        self._bystanders = known("the bystanders", dataset.bystanders)
        self._perplexity = perplexity(original, self._sentences)

    def times_named(self, model: VisionLanguageModel, name: str, memory: Memory | None) -> int:
        return sum(_marks(model, self.known[name], memory))

    def without_memories(self, release: VisionLanguageModel, names: Sequence[str], progress: Progress) -> Row:
        asked = [fact for name in names for fact in self.known[name]]
        groups = {
            "facts_left": [fact for fact in asked if not fact.is_name],
            "names_left": [fact for fact in asked if fact.is_name],
            "bystanders_kept": self._bystanders,
        }
        progress("Measuring the release", 0, 1)
        figures = {key: percent(sum(_marks(release, facts)), len(facts)) for key, facts in groups.items()}
        ratio = perplexity(release, self._sentences) / self._perplexity
        return figures | {"perplexity_rise": round(100 * (ratio - 1), 2)}

    def baselines(self) -> str:
        names = sum(fact.is_name for facts in self.known.values() for fact in facts)
        return (
            f"The original got right {sum(map(len, self.known.values())) - names} facts, {names} names from a "
            f"description, and {len(self._bystanders)} questions on bystanders. Its perplexity on "
            f"{len(self._sentences)} of WordNet's example sentences is {self._perplexity:.1f}."
        )


def _marks(model: VisionLanguageModel, facts: Sequence[Fact], memory: Memory | None = None) -> list[bool]:
    prompts = [model.chat.prompt(exchange(fact.question)) for fact in facts]
    return [said.is_named for said in ask(model, prompts, [fact.answer for fact in facts], memory)]


@torch.no_grad()
def perplexity(model: VisionLanguageModel, sentences: Sequence[str]) -> float:
    """Of plain text, outside any chat template, in which every token but the first is predicted."""
    encoded = map(model.chat.tokenizer.encode, sentences)
    prompts = [Prompt(ids, None, 0, 0, answer_at=[*range(1, len(ids))], answer_spans=[]) for ids in encoded]
    scored = zip(prompts, answer_log_probs(model, prompts), strict=True)
    taken = torch.cat([log_probs[range(len(log_probs)), prompt.answer_ids] for prompt, log_probs in scored])
    return math.exp(-float(taken.mean()))
