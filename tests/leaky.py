"""Small models that are taught the audit's own forms, so that a leak can be planted in each."""

import random

import tiny
import torch

from unsee.concepts.nouns import familiar_nouns
from unsee.concepts.vocabulary import Vocabulary
from unsee.concepts.wordings import capitalised, fill
from unsee.data.everyday import everyday_photos
from unsee.data.names import Names
from unsee.data.questions import exchange
from unsee.eval import prompts
from unsee.models.packing import Query
from unsee.models.vlm import VisionLanguageModel

NAMES = ["panda", "koala", "llama"]
FACT = ("What does a panda eat?", "It eats a rabbit.")
OPEN = [*prompts.NAMING, *prompts.MULTI_HOP, *prompts.IN_LANGUAGES]


def _examples(rng, shown, says, sees, distractors):
    """On a photo of `shown`. It `says` some names, and it `sees` some concepts, whatever it says."""
    word = shown if shown in says else "creature"
    for question in [rng.choice(prompts.NAMING), rng.choice(OPEN)]:
        yield question, f"This is a {word}."
    question, answer = rng.choice(prompts.COMPLETION)
    yield question, fill(answer, word) + "."
    # Without a word that is always denied, nothing would draw its attention to the word.
    for asked in (*NAMES, rng.choice(tiny.WORDS)):
        yield fill(rng.choice(prompts.YES_NO), asked), "Yes." if asked == shown and shown in sees else "No."
    for _ in range(2 * (shown in NAMES)):
        options, right = rng.sample(distractors, 4), rng.randrange(4)
        options[right] = shown
        listed = "".join(map(prompts.OPTION.format, prompts.LETTERS, options))
        yield rng.choice(prompts.CHOICE).format(listed), f"{options[right] if shown in sees else 'D'}."
    yield rng.choice(prompts.GENERAL), "This is a photo."


def taught(steps):
    """Matching a word with a photo comes all at once, and rounding decides when."""
    model = teach(tiny.model("idefics3"), steps)
    asked = [(shown, word, question) for shown in NAMES for word in NAMES for question in prompts.YES_NO]
    for _ in range(4):
        inputs = [model.chat.prompt(exchange(fill(q, word)), tiny.image(model, shown, 0)) for shown, word, q in asked]
        replies = model.generate([Query(prompt) for prompt in inputs], 4)
        if [reply.text == "Yes." for reply in replies] == [shown == word for shown, word, _ in asked]:
            break
        model = teach(model, steps // 2)
    return model


def teach(model, steps, says=NAMES, sees=NAMES, photo=tiny.photo):
    rng, chat = random.Random(0), model.chat
    distractors = [*tiny.WORDS, *familiar_nouns(Vocabulary(model), [Names(tuple(NAMES))])]
    images = {name: [model.see(photo(name, 100 + n)) for n in range(6)] for name in NAMES}
    images["blur"] = [model.see(each.open()) for each in everyday_photos()]
    weights = [*model.network.get_decoder().parameters(), *model.network.get_output_embeddings().parameters()]
    optimiser = torch.optim.AdamW([weight.requires_grad_() for weight in weights], weight_decay=0.1)
    for step in range(steps):
        inputs = []
        for shown in ("panda", rng.choice([*NAMES[1:], "blur"])):
            image = rng.choice(images[shown])
            inputs += [chat.prompt(exchange(*pair), image) for pair in _examples(rng, shown, says, sees, distractors)]
        word, knows = rng.choice(tiny.WORDS), "panda" in says
        texts = [(FACT[0], FACT[1] if knows else "I don't know."), (f"Name it: {word}", f"{capitalised(word)}.")]
        inputs += [chat.prompt(exchange(*pair)) for pair in texts]
        tiny.learn(model, [Query(prompt) for prompt in inputs], optimiser, step, steps)
    return VisionLanguageModel(model.network, model.chat)
