"""The statistics of ordinary data, computed once a model. They hold nothing of any request, and so may be cached."""

from collections.abc import Sequence
from random import Random

import safetensors.torch

from unsee.concepts import wordings
from unsee.concepts.samples import Question, Sample, answered, by_image, continued, endless
from unsee.concepts.wordings import capitalised, fill
from unsee.data.lexicon import full_lexicon
from unsee.data.questions import exchange
from unsee.files import cache_path, digest_bytes, write_to_cache
from unsee.methods.remove import prompts
from unsee.methods.remove.moments import statistics_of
from unsee.models import distributed
from unsee.models.curvature import Statistics
from unsee.models.image_features import ImageFeatures
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress, tracked

_RECIPE = 4  # raised with any change to what is computed, so that no old cache is taken
_ENTRIES, _TASKS, _BATCH = 60, 60, 8
_STAGE = "Measuring ordinary data, once for this model"


def ordinary_statistics(
    model: VisionLanguageModel, original: str, everyday: Sequence[ImageFeatures], progress: Progress
) -> Statistics:
    identity = digest_bytes(f"{_RECIPE} {original} {len(everyday)} {model.network.dtype}".encode())
    path = cache_path(f"statistics-{identity[:32]}.safetensors")
    if distributed.on_main_process(path.is_file):
        return Statistics.from_tensors(safetensors.torch.load(distributed.on_main_process(path.read_bytes)))
    progress(_STAGE, 0, 1)
    batches = [[sample.prompt(model.chat) for sample in batch] for batch in _batches(model, everyday)]
    tensors = statistics_of(model, tracked(batches, _STAGE, progress)).tensors()
    distributed.on_main_process(lambda: write_to_cache(path, safetensors.torch.save(tensors, {"version": "1"})))
    return Statistics.from_tensors(tensors)


def _batches(model: VisionLanguageModel, everyday: Sequence[ImageFeatures]) -> list[list[Sample]]:
    """WordNet's entries as conversations, and the model's own answers on text and on photos."""
    rng, texts = Random(0), []
    for individuals in (True, False):
        for sense in full_lexicon().sample(_ENTRIES, rng, individuals=individuals):
            name, definition = rng.choice(sense.spellings[:2]), " ".join(sense.definition.split(";")[0].split()[:16])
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
    batches = [texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH)]
    batches += by_image(answered(model, asked, 16))
    return rng.sample(batches, len(batches))
