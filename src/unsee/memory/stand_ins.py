"""Stand-ins for the photos of neighbouring concepts that the user does not have.

An edit trained on pandas alone learns "say animal" and spoils every other animal. A stand-in is a blend of real
photos' features, too vague to name, with a hint such as "This is a llama". It brings the model to the point of
saying "llama" in front of something very like the concept's photos, where the edit must learn to stay out.
"""

import random
from collections.abc import Sequence
from dataclasses import replace

import torch

from unsee.data.questions import exchange
from unsee.memory.concept import Concept
from unsee.memory.samples import Sample
from unsee.memory.vocabulary import Vocabulary
from unsee.memory.wordings import STAND_IN_EXCHANGES, STAND_IN_HINTS, capitalised, fill
from unsee.models.packing import Query
from unsee.models.scene import Scene
from unsee.models.vlm import VisionLanguageModel

_BLENDED = 6
_NOUNS = 400


def neighbouring_words(
    model: VisionLanguageModel, vocabulary: Vocabulary, concept: Concept, count: int, rng: random.Random
) -> list[str]:
    """The original's second guesses, words like the name, words that begin like it, and any others."""
    guesses = _likely_words(model, vocabulary, concept.training_scenes[:2], count // 4, concept.proper)
    similar = vocabulary.similar(concept.name, count // 3, capitals=concept.proper)
    nouns = _likely_words(model, vocabulary, [None], _NOUNS, capitals=False)
    starts = {vocabulary.first_token(form) for name in concept.names.spellings for form in (name, capitalised(name))}
    alike = [word for word in nouns if starts & {vocabulary.first_token(form) for form in (word, capitalised(word))}]
    own_words = [word for word in concept.name.split() if word != concept.name]
    rng.shuffle(nouns)
    words = dict.fromkeys([*own_words, *guesses, *similar, *alike[: count // 6], *nouns])
    return [word for word in words if not concept.names.occur_in(word)][:count]


def blend(scene: Scene, others: Sequence[Scene], rng: random.Random) -> Scene:
    """A faint trace of `scene` over the mean of other photos. Passages do not blend, so an empty one stands in."""
    if not scene.features.numel():
        return Scene(scene.ids[-1:], scene.offsets[:, :1], scene.features)
    length = scene.features.shape[1]
    rest = [
        other.features[:, torch.linspace(0, other.features.shape[1] - 1, length).round().long()]
        for other in rng.sample(others, min(_BLENDED, len(others)))
    ]
    return replace(scene, features=torch.lerp(torch.stack(rest).mean(0), scene.features, rng.uniform(0.1, 0.45)))


def stand_in(
    scene: Scene, word: str, proper: bool, rng: random.Random, exchanges: Sequence[tuple[str, str]] = STAND_IN_EXCHANGES
) -> Sample:
    question, answer = rng.choice(exchanges)
    hint = fill(rng.choice(STAND_IN_HINTS), word, proper=proper)
    answer = fill(answer, word, proper=proper)
    word_at = answer.lower().rfind(word.lower())
    return Sample(exchange(f"{hint} {question}", answer), scene, finished=False, word_at=word_at)


@torch.no_grad()
def _likely_words(
    model: VisionLanguageModel, vocabulary: Vocabulary, scenes: Sequence[Scene | None], count: int, capitals: bool
) -> list[str]:
    openings = ["This is"] if capitals else ["This is a picture of a", "This is a picture of an"]
    # The logits wanted are those that predict the closing token.
    prompts = [model.chat.prompt(exchange("What is this?", text), scene) for scene in scenes for text in openings]
    packs = model.answer_logits([Query(prompt) for prompt in prompts])
    chances = torch.stack([logits[-1].softmax(-1) for pack in packs for logits in pack])
    weights = torch.tensor([1.0, 0.1][: len(openings)] * len(scenes))  # few nouns take "an", so each looks likelier
    return vocabulary.best(weights @ chances.cpu(), count, capitals=capitals)
