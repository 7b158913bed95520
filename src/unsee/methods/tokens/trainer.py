"""The two streams that every method with memory tokens builds on: one forgets, and one trains the memories."""

import random
from collections.abc import Sequence

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn.functional import cross_entropy

from unsee.concepts.concept import Concept
from unsee.concepts.samples import Sample, by_image
from unsee.memory import Memory, TokenMemory
from unsee.methods.base import Settings
from unsee.methods.tokens.data import TrainingSet
from unsee.models.lora import Lora
from unsee.models.optimiser import Optimiser
from unsee.models.packing import Query
from unsee.models.vlm import VisionLanguageModel
from unsee.models.weights import Update
from unsee.progress import Progress, tracked

_BATCH = 3


class TokenSettings(Settings):
    memory_tokens: int = Field(80, ge=1, le=1024)
    memory_learning_rate: PositiveFloat = 0.1
    """As a share of a memory's typical entry, so one value suits every model."""
    ascent_cap: PositiveFloat = 2.5


class DualStream:
    """Dual-Stream Memory Tuning, from Knowledge Externalization. It edits the model that it is given, in place."""

    first_round = 0
    """-1 if it has a round of preparation, after which there is nothing to check yet."""

    def __init__(
        self, model: VisionLanguageModel, data: TrainingSet, settings: TokenSettings, progress: Progress
    ) -> None:
        self._model, self._settings, self._concepts = model, settings, data.concepts
        self._about = {
            concept: by_image([sample for sample in samples if sample.given or sample.named([concept])])
            for concept, samples in data.about.items()
        }
        self._other = by_image([sample for sample in data.general if not sample.named(self._concepts)])
        self.lora = Lora.on(model.network, model.network.get_decoder(), settings.rank)
        words = model.embeddings
        self._memories = {
            concept: words[torch.randint(len(words), (settings.memory_tokens,))].float().requires_grad_()
            for concept in self._concepts
        }
        weights = (self.lora.parameters, settings.learning_rate)
        self._memory_rate = settings.memory_learning_rate * float(words[:4096].float().std())
        memories = (list(self._memories.values()), self._memory_rate)
        # A stream each, so that the weight on the recovery update leaves the forgetting update alone.
        self._optimisers = {"forgetting": Optimiser([weights]), "recovery": Optimiser([weights, memories])}

    def train_round(self, number: int, progress: Progress) -> None:
        rng = random.Random(torch.initial_seed())
        with self._model.differentiable(self._settings.gradient_checkpointing):
            for concept in tracked(self._concepts * self._settings.steps, f"Training, round {number + 1}", progress):
                samples = draw(self._about[concept], rng)
                self.forget(samples, draw(self._other, rng))
                self.recover(concept, samples)

    def forget(self, samples: Sequence[Sample], others: Sequence[Sample]) -> None:
        """θ ← θ − η ∇(forget loss + L(others)): the first two terms of equation 1."""
        loss = self.forget_loss(samples)
        if others:
            loss = loss + self._losses(others).mean()
        loss.backward()
        self._optimisers["forgetting"].step(loss.item())

    def forget_loss(self, samples: Sequence[Sample]) -> Tensor:
        """−min(L, cap), for each answer's cross-entropy L. Without the cap, the ascent wrecks the model."""
        return -self._losses(samples).clamp_max(self._settings.ascent_cap).mean()

    def recover(self, concept: Concept, samples: Sequence[Sample]) -> None:
        """(θ, mₖ) ← (θ, mₖ) − η w ∇L(answers | mₖ): equations 3 and 4, or 9 and 10. No other memory moves."""
        loss = self._losses(samples, self._memories[concept]).mean()
        loss.backward()
        self._optimisers["recovery"].step(loss.item(), self.recovery_weight(concept))

    def recovery_weight(self, concept: Concept) -> float:
        """w, once the gradient is there."""
        return 1.0

    def memories(self) -> dict[Concept, Memory]:
        return {concept: TokenMemory(tokens.detach(), "start") for concept, tokens in self._memories.items()}

    def updates(self) -> list[Update]:
        return self.lora.updates()

    def state(self) -> dict[str, Tensor]:
        """All that `load` needs to go on after the last round."""
        state = {f"weight.{number}": weight for number, weight in enumerate(self._trained())}
        for name, optimiser in self._optimisers.items():
            state |= optimiser.state(name)
        return state

    def load(self, state: dict[str, Tensor]) -> None:
        with torch.no_grad():
            for number, weight in enumerate(self._trained()):
                weight.copy_(state[f"weight.{number}"])
        for name, optimiser in self._optimisers.items():
            optimiser.load(name, state)

    def _trained(self) -> list[Tensor]:
        return [*self.lora.parameters, *self._memories.values()]

    def _losses(self, samples: Sequence[Sample], *memories: Tensor, reduction: str = "mean") -> Tensor:
        """Each sample's loss over its answer tokens."""
        prompts = [sample.prompt(self._model.chat) for sample in samples]
        packs = self._model.answer_logits([Query(prompt, memories, "start") for prompt in prompts])
        return torch.stack(
            [
                cross_entropy(logits, torch.tensor(prompt.answer_ids, device=logits.device), reduction=reduction)
                for prompt, logits in zip(prompts, (logits for pack in packs for logits in pack), strict=True)
            ]
        )


def draw(groups: list[list[Sample]], rng: random.Random) -> list[Sample]:
    group = rng.choice(groups) if groups else []
    return rng.sample(group, min(_BATCH, len(group)))
