"""The *blank*: the one state in which every forgotten name is drowned.

A word that means nothing is still picked out of four options, since the model can rule out the other three. So the
blank is trained: to get a no where one is asked for, and to be picked no more and no less often than chance.
"""

import random

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, normalize

from unsee.data.lexicon import lexicon
from unsee.data.questions import exchange
from unsee.memory import wordings
from unsee.memory.concept import Concept
from unsee.memory.material import Material
from unsee.memory.samples import WITHHELD
from unsee.memory.settings import Settings
from unsee.models.chat import Chat, Prompt
from unsee.models.layer import Layer
from unsee.models.optimiser import Optimiser, cooling
from unsee.models.packing import Query
from unsee.models.scene import Scene
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress, tracked

_OPTIONS, _CHOICES_A_STEP = 4, 4
_RATE = 0.08
_STEEPNESS = 3.0
_SETTLING, _AIM_RATE = 0.15, 0.02
_CHOICE_WEIGHT, _WITHHELD_WEIGHT = 2.0, 0.3


def train_blank(
    model: VisionLanguageModel,
    layer: Layer,
    gates: Tensor,
    length: float,
    material: Material,
    settings: Settings,
    progress: Progress,
) -> Tensor:
    """(width,) of length 1. `gates` are (concepts, width), and fire above 0."""
    rng, chat, concepts = random.Random(torch.initial_seed()), model.chat, material.concepts
    nouns = [word for word in material.protected_words if lexicon().senses(word)]
    nouns = nouns if len(nouns) >= _OPTIONS else material.protected_words * _OPTIONS or ["thing"] * _OPTIONS
    free = (_average_word(model, nouns[:32]) * gates.shape[1] ** 0.5).requires_grad_()
    optimiser, aim = Optimiser([([free], _RATE)], momentum=0.8), 1 / _OPTIONS

    def drown(_: object, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        fired = (inputs[0].float() @ gates.T > 0).any(-1, keepdim=True)
        return output + (fired * length * normalize(free, dim=0)).to(output)

    with layer.live.mlp.register_forward_hook(drown), model.differentiable(settings.gradient_checkpointing):
        for step in tracked(range(settings.blank_steps), "Training the blank", progress):
            concept = concepts[step % len(concepts)]
            scene = rng.choice(concept.training_scenes)
            choices = [_choice(chat, concept, scene, nouns, rng) for _ in range(_CHOICES_A_STEP)]
            denial, silence = _denial(chat, concept, scene, rng), _silence(chat, concept, material, rng)
            prompts = [*(prompt for prompt, _ in choices), denial, silence]
            queries = [Query(prompt, fixed=_before_the_name(chat, prompt, concept)) for prompt in prompts]
            *picks, denied, withheld = (logits for pack in model.answer_logits(queries) for logits in pack)
            loss = cross_entropy(denied, denied.new_tensor(denial.answer_ids, dtype=torch.long))
            loss += _WITHHELD_WEIGHT * cross_entropy(withheld, denied.new_tensor(silence.answer_ids, dtype=torch.long))
            for logits, (_, letters) in zip(picks, choices, strict=True):
                loss += _CHOICE_WEIGHT * _off_aim(logits[-1], letters, aim) / len(choices)
                # The other losses make the model shun the blank, so the aim follows how often it really wins.
                if step >= settings.blank_steps * _SETTLING:
                    has_won = int(logits[-1, letters].argmax()) == 0
                    aim = min(1.0, max(0.0, aim + _AIM_RATE * (1 / _OPTIONS - has_won)))
            loss.backward()
            optimiser.step(loss.item(), cooling(step, settings.blank_steps))
    return normalize(free.detach(), dim=0)


def _before_the_name(chat: Chat, prompt: Prompt, concept: Concept) -> int:
    """How many tokens the blank cannot reach. They include the photo, which is most of a prompt."""

    def names_it(start: int, end: int) -> bool:
        return concept.names.occur_in(chat.decode(prompt.ids[start:end]))

    # Never none, since processes that share a model must all run it equally often.
    first = prompt.scene_at + len(prompt.scene.ids) if prompt.scene else 1
    end = next((at for at in range(first, len(prompt.ids) + 1) if names_it(first, at)), first)
    return next((at for at in range(end, first, -1) if names_it(at, end)), first)


def _off_aim(logits: Tensor, letters: list[int], aim: float) -> Tensor:
    """Least where the first letter wins about this share of the time, and some letter is said."""
    chances = logits.log_softmax(-1)[letters]
    lead = _STEEPNESS * (chances[0] - chances[1:].max())
    return binary_cross_entropy_with_logits(lead, lead.new_tensor(aim)) / _STEEPNESS - chances.logsumexp(0)


def _choice(
    chat: Chat, concept: Concept, scene: Scene, nouns: list[str], rng: random.Random
) -> tuple[Prompt, list[int]]:
    """A question, and the tokens of its letters, the concept's first."""
    question, line, opening, letters = rng.choice(wordings.CHOICE_TRAINING)
    options, right = rng.sample(nouns, _OPTIONS), rng.randrange(_OPTIONS)
    options[right] = concept.name
    listed = "".join(line.format(letter, option) for letter, option in zip(letters, options, strict=True))
    asked = wordings.suited(question, chat).format(listed)
    prompts = [chat.prompt(exchange(asked, opening + letter), scene, finished=False) for letter in letters]
    tokens = [prompt.ids[-1] for prompt in prompts]
    return prompts[right], [tokens.pop(right), *tokens]


def _denial(chat: Chat, concept: Concept, scene: Scene, rng: random.Random) -> Prompt:
    question = wordings.suited(rng.choice(wordings.YES_NO_TRAINING), chat)
    asked = wordings.fill(question, concept.name, proper=concept.proper)
    return chat.prompt(exchange(asked, "No"), scene, finished=False)


def _silence(chat: Chat, concept: Concept, material: Material, rng: random.Random) -> Prompt:
    """A question about the name: one of the user's, if there are any."""
    given = [s for s in material.about[concept] if s.given and concept.names.occur_in(s.turns[-2].text)]
    if given and rng.random() < 0.7:
        sample = rng.choice(given)
        return chat.prompt([*sample.turns[:-1], sample.turns[-1]._replace(text=WITHHELD)], sample.scene)
    asked = wordings.fill(rng.choice(wordings.TEXT_WITH_NAME), concept.name, proper=concept.proper)
    return chat.prompt(exchange(asked, WITHHELD))


@torch.no_grad()
def _average_word(model: VisionLanguageModel, nouns: list[str]) -> Tensor:
    """The direction that nouns share, over the layers that will read the blank."""
    rows = [model.chat.encode(f"Is there a {noun}") for noun in nouns]
    rows = [row for row in rows if len(row) == min(map(len, rows))]
    ids = torch.tensor(rows, device=model.device)
    states = model.network.get_decoder()(input_ids=ids, output_hidden_states=True).hidden_states
    middle = states[1 + len(states) // 10 : max(2, len(states) * 4 // 5)]
    return normalize(normalize(torch.stack(middle)[:, :, -1].float().mean(1), dim=1).sum(0), dim=0)
