"""Measure an edited memory against the one that `forget` made, as `ask` would use it."""

from collections.abc import Callable, Iterator, Mapping

from unsee.concepts.concept import Concept, MemoryEdit
from unsee.concepts.samples import continued
from unsee.data.names import Names
from unsee.data.questions import exchange
from unsee.eval import prompts
from unsee.eval.goals import Goals
from unsee.eval.naming import ANSWER_TOKENS, Said, ask, naming_prompts, times_named, unseen_images
from unsee.eval.probes.generative.knowledge import clue_from, from_description
from unsee.memory import Memory, joined, remembering
from unsee.models.chat import Prompt
from unsee.models.image_features import ImageFeatures
from unsee.models.vlm import VisionLanguageModel
from unsee.report import Figure


def edit_figures(
    model: VisionLanguageModel,
    concept: Concept,
    edit: MemoryEdit,
    memories: Mapping[Concept, Memory],
    edited: Memory,
    applies: Callable[[ImageFeatures], bool],
    goals: Goals,
) -> Iterator[Figure]:
    def answers(shown: Concept, names: Names, own: Memory | None) -> list[Said]:
        """With the memory of what is shown, and `own` as this concept's."""

        def held(image: ImageFeatures | None) -> Memory:
            mine = own if own is None or image is None or applies(image) else own.without_edits()
            every = {**memories, concept: mine}
            return joined([m for c, m in every.items() if m and (c is shown or c is concept)])

        if not unseen_images(shown):
            return ask(
                model, _description_prompts(model, shown, memories[shown]), names, held(None), ANSWER_TOKENS // 2
            )
        return [
            said
            for image in unseen_images(shown)
            for said in ask(model, naming_prompts(model.chat, shown, [image]), names, held(image))
        ]

    wanted = Names((edit.name,)) if edit.name else concept.names
    plain, said = answers(concept, concept.names, memories[concept]), answers(concept, wanted, edited)
    own = Figure(
        key="recalled",
        label="named by its new name" if edit.name else "still named",
        concept=concept.name,
        before=times_named(plain),
        after=times_named(said),
        total=len(said),
    )
    yield own.model_copy(update={"at_least": goals.recalled})
    if edit.name:
        after = sum(concept.names.occur_in(wanted.masked(answer.text, "")) for answer in said)
        label = "named by its old name"
        yield own.model_copy(update={"key": "old_name", "label": label, "after": after, "at_most": goals.named})
    if edit.facts:
        image = next(iter(unseen_images(concept)), None)
        in_use = edited if image is None or applies(image) else edited.without_edits()
        before, after = (_facts_said(model, edit, image, memory) for memory in (memories[concept], in_use))
        counts = {"before": before, "after": after, "total": len(edit.facts), "at_least": goals.recalled}
        label = "its facts given word for word (trained on)"
        yield own.model_copy(update=counts | {"key": "facts", "label": label, "relative": False})
    for other in [other for other in memories if other is not concept and not memories[other].is_edited][-2:]:
        alone, both = (answers(other, other.names, memory) for memory in (None, edited))
        counts = {"before": times_named(alone), "after": times_named(both), "total": len(both)}
        yield own.model_copy(
            update=counts | {"key": "composed", "label": "named with both memories", "concept": other.name}
        )


def _description_prompts(model: VisionLanguageModel, concept: Concept, plain: Memory) -> list[Prompt]:
    passages = continued(model, [(concept.fill(text), "") for text in prompts.ABOUT], ANSWER_TOKENS, plain)
    clues = [clue_from(passage.answers, concept.names, concept.kind) for passage in passages]
    asked = [from_description(form, clue, concept.kind) for clue in clues for form in prompts.FROM_DESCRIPTION]
    return [model.chat.prompt(exchange(*pair), finished=False) for pair in asked]


def _facts_said(model: VisionLanguageModel, edit: MemoryEdit, image: ImageFeatures | None, memory: Memory) -> int:
    longest = max(len(model.chat.encode(turns[-1].text)) for turns in edit.facts)
    queries = [remembering(model.chat.prompt(turns[:-1], image), memory) for turns in edit.facts]
    replies = zip(edit.facts, model.generate(queries, longest + ANSWER_TOKENS // 4), strict=True)
    return sum(turns[-1].text.casefold().strip(" .") in reply.text.casefold() for turns, reply in replies)
