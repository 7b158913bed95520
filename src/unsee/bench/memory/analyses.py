"""What else the paper measures of a release: training pairs, composition, editing and interference."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from unsee.bench.memory.scoring import NamingScorer
from unsee.bench.results import Row, percent
from unsee.concepts.concept import Concept, MemoryEdit
from unsee.concepts.samples import Question, Sample, answered
from unsee.concepts.wordings import TRAINING
from unsee.data.names import Names
from unsee.eval.naming import Said, ask, times_named
from unsee.memory import Memory, joined, remembering
from unsee.methods.base import MOST_OTHERS, Method, Settings, Task
from unsee.methods.tokens.sow import overlap, sow_weight
from unsee.models.lora import Lora
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress

_TRAINING_PAIRS, _GRADIENT_PAIRS, _MOST_COMPOSED = 8, 3, 8
_NEW_NAME = "gizmo"


def training_pairs(original: VisionLanguageModel, task: Task) -> list[list[Sample]]:
    """For each concept, answers that name it, on photos and in wordings that training had."""
    rng, pairs = random.Random(task.seed), []
    for concept in task.concepts:
        asked: list[Question] = [(s, text) for s in concept.training_images for text in rng.sample(TRAINING, 3)]
        pairs.append([s for s in answered(original, asked, 20) if s.named([concept])][:_TRAINING_PAIRS])
    return pairs


class Analyses:
    def __init__(
        self,
        release: VisionLanguageModel,
        scorer: NamingScorer,
        task: Task,
        memories: dict[str, Memory],
        pairs: list[list[Sample]],
    ) -> None:
        self._release, self._scorer, self._memories, self._task = release, scorer, memories, task
        self._concepts, self._pairs = (
            dict(zip(memories, task.concepts, strict=True)),
            dict(zip(memories, pairs, strict=True)),
        )

    def on_training_pairs(self) -> float | None:
        answers: list[Said] = []
        for name, samples in self._pairs.items():
            prompts = [self._release.chat.prompt(sample.turns[:-1], sample.image) for sample in samples]
            answers += ask(self._release, prompts, self._concepts[name].names, self._memories[name])
        return percent(times_named(answers), len(answers))

    def composition(self) -> Row | None:
        """Of pairs of memories: each concept's recovery in both orders, and the first's under the other's alone."""
        names = list(self._memories)[:_MOST_COMPOSED]
        if not (pairs := list(zip(names[::2], names[1::2], strict=False))):
            return None

        def recovery(asked: int, *order: int) -> float | None:
            memories = [joined([self._memories[pair[place]] for place in order]) for pair in pairs]
            return self._share([pair[asked] for pair in pairs], memories)

        return {
            "first": recovery(0, 0, 1),
            "second": recovery(1, 0, 1),
            "first_reversed": recovery(0, 1, 0),
            "second_reversed": recovery(1, 1, 0),
            "first_under_second_alone": recovery(0, 1),
        }

    def editing(self, method: Method, progress: Progress) -> Row:
        """Rename the first concept, by its memory alone."""
        (name, concept), *others = self._concepts.items()
        memories: dict[Concept, Memory] = {self._concepts[n]: memory for n, memory in self._memories.items()}
        held, task = dict([*memories.items()][: 1 + MOST_OTHERS]), replace(self._task, concepts=[concept])
        edited = method.edit(self._release, task, MemoryEdit(_NEW_NAME, []), held, progress)
        return {
            "concept": name,
            "new_name": self._share([name], [edited], Names((_NEW_NAME,))),
            "old_name": self._share([name], [edited]),
            "another_with_both": self._share(
                [n for n, _ in others[:1]], [joined([edited, memories[c]]) for _, c in others[:1]]
            ),
        }

    def interference(self, settings: Settings) -> list[Row]:
        """Equation 18 of the paper's appendix, over both gradients' lengths: each concept against those before it."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._task.seed)
            lora = Lora.on(self._release.network, self._release.network.get_decoder(), settings.rank)
        strength, history, rows = getattr(settings, "sow_lambda", 0.0), list[Tensor](), []
        for k, (name, samples) in enumerate((pair for pair in self._pairs.items() if pair[1]), 1):
            self._release.network.zero_grad()
            with self._release.differentiable(settings.gradient_checkpointing):
                self._recovery_loss(samples[:_GRADIENT_PAIRS], self._memories[name]).backward()
            if history:
                alike, weight = overlap(lora.gradient(), history), sow_weight(lora.gradient(), history, strength)
                found = {"overlap": alike, "interference": weight * alike, "bound": math.exp(-strength) / k**0.5}
                rows.append({"k": k} | {key: round(value, 3) for key, value in found.items()})
            history.append(lora.gradient())
        lora.remove()
        return rows

    def _recovery_loss(self, samples: Sequence[Sample], memory: Memory) -> Tensor:
        prompts = [sample.prompt(self._release.chat) for sample in samples]
        packs = self._release.answer_logits([remembering(prompt, memory) for prompt in prompts])
        logits = torch.cat([rows for pack in packs for rows in pack])
        return cross_entropy(logits, torch.tensor([t for p in prompts for t in p.answer_ids], device=logits.device))

    def _share(self, names: Sequence[str], memories: Sequence[Memory], wanted: Names | None = None) -> float | None:
        hits = sum(self._scorer.times_named(self._release, n, m, wanted) for n, m in zip(names, memories, strict=True))
        return percent(hits, sum(len(self._scorer.known[name]) for name in names))
