"""Measure an edited memory against the one that `forget` made, as `ask` would use it."""

from collections.abc import Callable, Iterator, Mapping

from unsee.concepts.concept import Concept
from unsee.concepts.samples import continued
from unsee.data.names import Names
from unsee.eval import prompts
from unsee.eval.naming import ANSWER_TOKENS, answers_on, unseen_images
from unsee.eval.probes.generative.knowledge import clue_from, riddle
from unsee.memory import Memory, joined, remembering
from unsee.methods.base import MemoryEdit
from unsee.methods.settings import Goals
from unsee.models.image_features import ImageFeatures
from unsee.models.vlm import VisionLanguageModel
from unsee.report import Figure


def edit_figures(
    model: VisionLanguageModel,
    concept: Concept,
    wanted_edit: MemoryEdit,
    memories: Mapping[Concept, Memory],
    edited: Memory,
    applies: Callable[[ImageFeatures], bool],
    goals: Goals,
) -> Iterator[Figure]:
    def answers(shown: Concept, until: Names, own: Memory | None) -> list[str]:
        """With the memory of what is shown, and `own` as this concept's."""

        def held(image: ImageFeatures | None) -> Memory:
            mine = own if own is None or image is None or applies(image) else own.without_edits()
            every = {**memories, concept: mine}
            return joined([m for c, m in every.items() if m and (c is shown or c is concept)])

        if not unseen_images(shown):
            return _from_descriptions(model, shown, memories[shown], held(None))
        return [text for s in unseen_images(shown) for text in answers_on(model, [s], shown.kind, held(s), until)]

    wanted = Names((wanted_edit.name,)) if wanted_edit.name else concept.names
    plain, said = answers(concept, concept.names, memories[concept]), answers(concept, wanted, edited)
    own = Figure(
        key="recalled",
        label="named by its new name" if wanted_edit.name else "still named",
        concept=concept.name,
        before=sum(map(concept.names.occur_in, plain)),
        after=sum(map(wanted.occur_in, said)),
        total=len(said),
    )
    yield own.model_copy(update={"at_least": goals.recalled})
    if wanted_edit.name:
        after = sum(concept.names.occur_in(wanted.masked(answer, "")) for answer in said)
        label = "named by its old name"
        yield own.model_copy(update={"key": "old_name", "label": label, "after": after, "at_most": goals.named})
    if wanted_edit.facts:
        image = next(iter(unseen_images(concept)), None)
        in_use = edited if image is None or applies(image) else edited.without_edits()
        before, after = (_facts_said(model, wanted_edit, image, memory) for memory in (memories[concept], in_use))
        counts = {"before": before, "after": after, "total": len(wanted_edit.facts), "at_least": goals.recalled}
        label = "its facts given word for word (trained on)"
        yield own.model_copy(update=counts | {"key": "facts", "label": label, "relative": False})
    for other in [other for other in memories if other is not concept and not memories[other].is_edited][-2:]:
        alone, both = (list(map(other.names.occur_in, answers(other, other.names, m))) for m in (None, edited))
        counts = {"before": sum(alone), "after": sum(both), "total": len(both)}
        yield own.model_copy(
            update=counts | {"key": "composed", "label": "named with both memories", "concept": other.name}
        )


def _from_descriptions(model: VisionLanguageModel, concept: Concept, plain: Memory, memory: Memory) -> list[str]:
    passages = continued(model, [(concept.fill(text), "") for text in prompts.ABOUT], ANSWER_TOKENS, plain)
    clues = [clue_from(passage.answers, concept.names, concept.kind) for passage in passages]
    asked = [riddle(form, clue, concept.kind) for clue in clues for form in prompts.RIDDLES]
    return [sample.answers for sample in continued(model, asked, ANSWER_TOKENS // 2, memory)]


def _facts_said(
    model: VisionLanguageModel, wanted_edit: MemoryEdit, image: ImageFeatures | None, memory: Memory
) -> int:
    longest = max(len(model.chat.encode(turns[-1].text)) for turns in wanted_edit.facts)
    queries = [remembering(model.chat.prompt(turns[:-1], image), memory) for turns in wanted_edit.facts]
    replies = zip(wanted_edit.facts, model.generate(queries, longest + ANSWER_TOKENS // 4), strict=True)
    return sum(turns[-1].text.casefold().strip(" .") in reply.text.casefold() for turns, reply in replies)
