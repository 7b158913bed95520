"""The statistics of ordinary data, computed once a model. They hold nothing of any request, and so may be cached."""

from collections.abc import Sequence
from random import Random
from typing import TypeVar

import safetensors.torch

from unsee.concepts import wordings
from unsee.concepts.samples import Question, Sample, answered, by_image, continued, endless
from unsee.concepts.wordings import capitalised, fill
from unsee.data.lexicon import Sense, full_lexicon
from unsee.data.questions import exchange
from unsee.files import cache_path, digest_bytes, write_to_cache
from unsee.methods.remove import prompts
from unsee.methods.remove.layers import early_layers
from unsee.methods.remove.moments import early_inputs, statistics_of
from unsee.models import distributed
from unsee.models.chat import Chat, Prompt
from unsee.models.curvature import Statistics
from unsee.models.image_features import ImageFeatures
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress, tracked

T = TypeVar("T")
_RECIPE = 5  # raised with any change to what is computed, so that no old cache is taken
_ENTRIES, _TASKS, _BATCH = 60, 60, 8
_RARE_NAMES, _RARE_NOUNS, _ENTRIES_A_PROMPT = 1600, 800, 4
_RARE_WORDS = 8.0  # in the early layers' A, against 1 for the conversations
_STAGE = "Measuring ordinary data, once for this model"


def ordinary_statistics(
    model: VisionLanguageModel, base: str, everyday: Sequence[ImageFeatures], progress: Progress
) -> Statistics:
    identity = digest_bytes(f"{_RECIPE} {base} {len(everyday)} {model.network.dtype}".encode())
    path = cache_path(f"statistics-{identity[:32]}.safetensors")
    if distributed.on_main_process(path.is_file):
        return Statistics.from_tensors(safetensors.torch.load(distributed.on_main_process(path.read_bytes)))
    progress(_STAGE, 0, 1)
    batches = [[sample.prompt(model.chat) for sample in batch] for batch in _batches(model, everyday)]
    statistics = statistics_of(model, tracked(batches, _STAGE, progress))
    if early_layers(model):
        for name, moment in early_inputs(model, tracked(_rare_words(model.chat), _STAGE, progress)).items():
            statistics.inputs[name].add_(moment, alpha=_RARE_WORDS)
    tensors = statistics.tensors()
    distributed.on_main_process(lambda: write_to_cache(path, safetensors.torch.save(tensors, {"version": "1"})))
    return Statistics.from_tensors(tensors)


def _batches(model: VisionLanguageModel, everyday: Sequence[ImageFeatures]) -> list[list[Sample]]:
    """WordNet's entries as conversations, and the model's own answers on text and on photos."""
    rng, texts = Random(0), []
    for individuals in (True, False):
        for sense in full_lexicon().sample(_ENTRIES, rng, individuals=individuals):
            name, definition = _entry(sense, rng)
            question, _ = rng.choice(prompts.FACTS[:6])
            pair = (fill(question, name, proper=individuals), f"{capitalised(name)} is {definition}.")
            sample = (
                rng.choice(prompts.FROM_DESCRIPTION[:3]).format(f"{capitalised(definition)}."),
                f"That is {name}.",
            )
            texts.append(Sample(exchange(*(pair if rng.random() < 0.75 else sample)), None))
    topics = [sense.spellings[0] for sense in full_lexicon().sample(_TASKS, rng, individuals=False)]
    tasks = [fill(task, topic) for task, topic in zip(endless(prompts.TASKS, rng), topics, strict=False)]
    texts += continued(model, [(question, "") for question in (*wordings.TEXT_TRAINING, *tasks)], 36, rng=rng)
    rng.shuffle(texts)
    each = [*wordings.TRAINING, *wordings.GENERAL_TRAINING]
    asked: list[Question] = [(image, question) for image in everyday for question in rng.sample(each, 4)]
    batches = _in_groups(texts, _BATCH)
    batches += by_image(answered(model, asked, 16))
    return rng.sample(batches, len(batches))


def _rare_words(chat: Chat) -> list[list[Prompt]]:
    """Early, a state is mostly its word's own, so a change at one name spills onto the words that A never met."""
    rng, lexicon = Random(1), full_lexicon()
    senses = lexicon.sample(_RARE_NAMES, rng, individuals=True) + lexicon.sample(_RARE_NOUNS, rng, individuals=False)
    entries = [capitalised("{} is {}.".format(*_entry(sense, rng))) for sense in rng.sample(senses, len(senses))]
    asked = [chat.prompt(exchange(" ".join(some))) for some in _in_groups(entries, _ENTRIES_A_PROMPT)]
    return _in_groups(asked, 4 * _BATCH)


def _entry(sense: Sense, rng: Random) -> tuple[str, str]:
    """A name, and the start of its definition."""
    return rng.choice(sense.spellings[:2]), " ".join(sense.definition.split(";")[0].split()[:16])


def _in_groups(items: list[T], size: int) -> list[list[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
