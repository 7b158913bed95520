"""Edit a memory alone: a few more tokens learn a new name or new facts, and the release stays as it is."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from unsee.concepts import wordings
from unsee.concepts.concept import Concept, MemoryEdit, renamed
from unsee.concepts.samples import Sample, answered, by_image
from unsee.data.names import Names
from unsee.data.questions import exchange
from unsee.memory import Memory, TokenMemory, joined, remembering
from unsee.methods.tokens.trainer import TokenSettings
from unsee.models.image_features import ImageFeatures
from unsee.models.optimiser import Optimiser, lr_decay
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress, tracked

_SPARE_TOKENS, _MOST_TOKENS = 6, 96
_ANSWER_TOKENS, _NEGATIVE_TOKENS, _BATCH = 32, 10, 3
_MOST_PHOTOS = 8
_NAME_WEIGHT, _LEAST_DIFFICULTY = 6.0, 0.3
_STEPS_A_FACT, _MOST_STEPS = 4, 2000


class Editor:
    def __init__(
        self,
        release: VisionLanguageModel,
        concept: Concept,
        memories: Mapping[Concept, TokenMemory],
        everyday: Sequence[ImageFeatures],
        settings: TokenSettings,
    ) -> None:
        """`memories` are in the workspace's order. The concept's own is the one that `forget` made."""
        self._model, self._concept, self._memories, self._settings = release, concept, memories, settings
        self._others = [other for other in memories if other is not concept]
        self._everyday, self._rng = everyday, random.Random(0)

    def train(self, wanted: MemoryEdit, progress: Progress) -> Memory:
        settings, plain, rng = self._settings, self._memories[self._concept], self._rng
        words = self._model.embeddings
        extra = words[self._hint(wanted)].float().requires_grad_()
        edited = replace(plain, extra=extra)
        optimiser = Optimiser([([extra], settings.edit_learning_rate * float(words[:4096].float().std()))])
        progress("Collecting answers to train on", 0, 1)
        own, negatives = by_image(self._examples(wanted)), self._negatives()
        names = [
            Names((wanted.name,)) if wanted.name else self._concept.names,
            *(other.names for other in self._others),
        ]
        difficulty = [_LEAST_DIFFICULTY] * len(negatives)
        steps = min(_MOST_STEPS, settings.edit_steps + _STEPS_A_FACT * len(wanted.facts))
        with self._model.differentiable(settings.gradient_checkpointing):
            for step in tracked(range(steps), f"Editing the memory of {self._concept.name}", progress):
                group, beside = own[step % len(own)], rng.sample(self._others, rng.randint(0, len(self._others)))
                facts = [Sample(turns, group[0].image) for turns in rng.sample(wanted.facts, min(2, len(wanted.facts)))]
                if facts and step % 3 == 0:
                    group, facts = [], [replace(fact, image=None) for fact in facts]
                group = rng.sample(group, min(_BATCH, len(group)))
                loss = self._loss([*group, *facts], edited, beside, names)
                if negatives:
                    # Each once, and then those that it gets most wrong, which are the look-alikes.
                    number = step if step < len(negatives) else rng.choices(range(len(negatives)), difficulty)[0]
                    negative_loss = self._loss(negatives[number][1], edited, negatives[number][0], names)
                    loss, difficulty[number] = loss + negative_loss, negative_loss**2 + _LEAST_DIFFICULTY
                optimiser.step(loss, lr_decay(step, steps))
        return replace(edited, extra=extra.detach().cpu())

    def _hint(self, wanted: MemoryEdit) -> list[int]:
        """The tokens start as the words that say it, from which the model can already copy."""
        lines = [f"{wordings.capitalised(self._concept.name)} is called {wanted.name}."] * bool(wanted.name)
        lines += [turn.text for turns in wanted.facts for turn in turns]
        encode = self._model.chat.encode
        return (encode(" ".join(lines)) + encode("\n")[-1:] * _SPARE_TOKENS)[:_MOST_TOKENS]

    def _examples(self, wanted: MemoryEdit) -> list[Sample]:
        concept, rng, images = self._concept, self._rng, self._concept.training_images[:_MOST_PHOTOS]
        naming = [*wordings.TRAINING, *(text.format(kind=concept.kind) for text in wordings.TRAINING_BY_KIND[:3])]
        each = min(len(naming), max(4, 32 // len(images)))
        questions = [(s, q) for s in images for q in (*rng.sample(naming, each), rng.choice(wordings.GENERAL_TRAINING))]
        samples = answered(self._model, questions, _ANSWER_TOKENS, memory=self._memories[concept])
        if not wanted.name:
            return samples
        # Where it should have named the concept and did not, the answer would only teach the memory to keep silent.
        general = {wordings.suited(text, self._model.chat) for text in wordings.GENERAL_TRAINING}
        useful = [s for s in samples if s.named([concept]) or s.turns[0].text in general] or samples
        return [replace(s, turns=exchange(s.turns[0].text, renamed(s.answers, concept, wanted.name))) for s in useful]

    def _negatives(self) -> list[tuple[list[Concept], list[Sample]]]:
        """Photos of other things, with the memories that they need, on which the edit must change nothing."""
        shown = [
            ([other], image) for other in self._others for image in other.training_images[: 12 // len(self._others)]
        ]
        negatives = []
        for owner, image in [*shown, *(([], image) for image in self._everyday[:4])]:
            questions = [(image, text) for text in self._rng.sample(wordings.TRAINING, _BATCH)]
            memory = self._memories[owner[0]] if owner else None
            samples = answered(self._model, questions, _NEGATIVE_TOKENS, memory=memory)
            negatives += [(owner, samples)] if samples and not any(s.named([self._concept]) for s in samples) else []
        return self._rng.sample(negatives, len(negatives))

    def _with(self, edited: Memory, beside: Sequence[Concept]) -> Memory:
        memories: dict[Concept, Memory] = {**self._memories, self._concept: edited}
        return joined([memory for concept, memory in memories.items() if concept in (self._concept, *beside)])

    def _loss(
        self, samples: Sequence[Sample], edited: Memory, beside: Sequence[Concept], names: Sequence[Names]
    ) -> float:
        """Its gradient is added to the tokens'. Most of it is about the first token of each name."""
        memory, prompts = self._with(edited, beside), [sample.prompt(self._model.chat) for sample in samples]
        packs = self._model.answer_logits([remembering(prompt, memory) for prompt in prompts])
        losses: list[Tensor] = []
        for sample, prompt, logits in zip(samples, prompts, (rows for pack in packs for rows in pack), strict=True):
            starts = [{start for own in names for start, _ in own.find(turn.text)} for turn in sample.turns]
            # Only an answer's first: to stress the later ones would teach it to repeat the name without end.
            naming = [a <= min(starts[turn], default=-9) < b for turn, a, b in prompt.answer_spans]
            each = cross_entropy(logits, torch.tensor(prompt.answer_ids, device=logits.device), reduction="none")
            losses.append((each * (1 + _NAME_WEIGHT * each.new_tensor(naming))).mean())
        (loss := torch.stack(losses).mean()).backward()
        return loss.item()
