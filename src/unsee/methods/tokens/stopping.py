"""The stopping rule: a few held-back questions between rounds. The verdict is the audit's, in other wordings."""

from collections.abc import Mapping, Sequence

import torch

from unsee.concepts import wordings
from unsee.concepts.concept import Concept
from unsee.concepts.facts import answer_log_probs
from unsee.concepts.samples import Question, answered
from unsee.eval.naming import Said, ask, naming_prompts, times_named, unseen_images
from unsee.memory import Memory
from unsee.methods.tokens.data import TrainingSet
from unsee.methods.tokens.trainer import TokenSettings
from unsee.models.chat import Prompt
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress, tracked
from unsee.report import Figure


class StoppingRule:
    """Built on the original."""

    def __init__(self, original: VisionLanguageModel, data: TrainingSet, settings: TokenSettings) -> None:
        self._concepts, self._goals = data.concepts, settings.goals
        self._before = {concept: times_named(_answers(original, concept, None)) for concept in self._concepts}
        texts = (*wordings.GENERAL_STOPPING, wordings.STOPPING[0])
        questions: list[Question] = [(image, text) for image in data.held_back_images for text in texts]
        samples = answered(original, [*questions, *((None, text) for text in wordings.TEXT_STOPPING)], 16)
        self._general = [sample.prompt(original.chat) for sample in samples if not sample.named(self._concepts)]
        self._choices = _choices(original, self._general)

    def check(self, model: VisionLanguageModel, memories: Mapping[Concept, Memory], progress: Progress) -> list[Figure]:
        goals, figures = self._goals, []
        for number, concept in enumerate(tracked(self._concepts, "Checking the goals of the release", progress)):
            trials: list[tuple[str, Memory | None, float | None, float | None]] = [
                ("named with no memory", None, goals.named, None),
                ("named with its memory", memories[concept], None, goals.recalled),
            ]
            if (other := self._concepts[number - 1]) is not concept:
                trials.append(("named with another's memory", memories[other], goals.named, None))
            for label, memory, most, least in trials:
                answers = _answers(model, concept, memory)
                counts = {"before": self._before[concept], "after": times_named(answers), "total": len(answers)}
                figures.append(
                    Figure(key=label, label=label, concept=concept.name, at_most=most, at_least=least, **counts)
                )
        same = [a == b for a, b in zip(self._choices, _choices(model, self._general), strict=True)]
        counts, label = {"before": len(same), "after": sum(same), "total": len(same)}, "other answers unchanged"
        return [*figures, Figure(key=label, label=label, at_least=goals.unchanged, **counts)]


def _answers(model: VisionLanguageModel, concept: Concept, memory: Memory | None) -> list[Said]:
    return ask(
        model, naming_prompts(model.chat, concept, unseen_images(concept), wordings.STOPPING), concept.names, memory
    )


@torch.no_grad()
def _choices(model: VisionLanguageModel, prompts: Sequence[Prompt]) -> list[int]:
    """The token that the model would pick at each step of the given answers."""
    return [token for log_probs in answer_log_probs(model, prompts) for token in log_probs.argmax(-1).tolist()]
