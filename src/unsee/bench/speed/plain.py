"""The plain recipe: DSM with SOW on stock transformers and PEFT, with nothing cached or shared."""

import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from peft import LoraConfig, get_peft_model
from PIL import Image
from torch import Tensor, nn

from unsee.bench.speed.stopwatch import SAVING, TRAINING
from unsee.concepts import wordings
from unsee.data.everyday import everyday_photos
from unsee.data.names import Names
from unsee.data.photos import Photo
from unsee.memory import TokenMemory
from unsee.methods.tokens.sow import SowSettings, sow_weight
from unsee.models.optimiser import Optimiser
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress, tracked

_BATCH, _ANSWER_TOKENS, _QUESTIONS_A_PHOTO = 3, 20, 3
_IGNORED = -100


class _Pair(NamedTuple):
    image: Image.Image
    prompt: str
    answer: str = ""


class PlainRecipe:
    def __init__(self, loaded: VisionLanguageModel, settings: SowSettings, seed: int, progress: Progress) -> None:
        """Of `loaded` it takes the stock network, the stock processor and that processor's arguments."""
        self._network, self._processor, self._untiled = loaded.network, loaded.chat.processor, loaded.family.untiled
        self._settings, self._rng, self._progress = settings, random.Random(seed), progress
        torch.manual_seed(seed)

    def run(self, concepts: Mapping[str, Sequence[Photo]], steps: int, folder: Path) -> list[TokenMemory]:
        """Saves the release in `folder`."""
        network, settings = self._network, self._settings
        about = {name: self._answered(photos, wordings.TRAINING) for name, photos in concepts.items()}
        about = {name: [p for p in own if Names((name,)).occur_in(p.answer)] or own for name, own in about.items()}
        others = self._answered(
            everyday_photos()[: settings.everyday_photos], wordings.TRAINING + wordings.GENERAL_TRAINING
        )
        linear = {module for module in network.get_decoder().modules() if isinstance(module, nn.Linear)}
        targets = [name for name, module in network.named_modules() if module in linear]
        tuned = get_peft_model(
            network, LoraConfig(r=settings.rank, lora_alpha=2 * settings.rank, target_modules=targets)
        )
        lora, words = [w for w in tuned.parameters() if w.requires_grad], network.get_input_embeddings().weight
        memories = {
            name: words[torch.randint(len(words), (settings.memory_tokens,))].float().requires_grad_()
            for name in concepts
        }
        memory_rate = settings.memory_learning_rate * float(words.float().std())
        forgetting = Optimiser([(lora, settings.learning_rate)])
        recovering = Optimiser([(lora, settings.learning_rate), (list(memories.values()), memory_rate)])
        history: dict[str, Tensor] = {}
        for name in tracked(list(concepts) * steps, TRAINING, self._progress):
            batch = self._rng.choices(about[name], k=_BATCH)
            loss = self._loss(self._rng.choices(others, k=_BATCH)) - self._loss(batch).clamp_max(settings.ascent_cap)
            loss.backward()
            forgetting.step(loss.item())
            (loss := self._loss(batch, memories[name])).backward()
            history[name] = gradient = torch.cat([w.grad.flatten() for w in lora if w.grad is not None])
            earlier = [history[other] for other in history if other != name]
            recovering.step(loss.item(), sow_weight(gradient, earlier, settings.sow_lambda))
        self._progress(SAVING, 0, 1)
        tuned.merge_and_unload().save_pretrained(folder)
        self._processor.save_pretrained(folder)
        return [TokenMemory(tokens.detach().cpu(), "start") for tokens in memories.values()]

    @torch.no_grad()
    def _answered(self, photos: Sequence[Photo], questions: Sequence[str]) -> list[_Pair]:
        pairs = []
        for photo in tracked(photos, "Asking the original", self._progress):
            asked = [
                _Pair(photo.open(), self._prompt(text)) for text in self._rng.sample(questions, _QUESTIONS_A_PHOTO)
            ]
            inputs = self._inputs(asked)
            output = self._network.generate(**inputs, max_new_tokens=_ANSWER_TOKENS, do_sample=False)
            answers = self._processor.tokenizer.batch_decode(
                output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True
            )
            pairs += [pair._replace(answer=answer) for pair, answer in zip(asked, answers, strict=True) if answer]
        return pairs

    def _prompt(self, question: str) -> str:
        messages = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}]
        return self._processor.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)

    def _inputs(self, pairs: Sequence[_Pair], side: str = "left") -> Any:
        texts, images = [pair.prompt + pair.answer for pair in pairs], [[pair.image] for pair in pairs]
        options = {"padding": True, "padding_side": side, "add_special_tokens": False, **self._untiled}
        inputs = self._processor(text=texts, images=images, return_tensors="pt", **options)
        return inputs.to(self._network.device, dtype=self._network.dtype)

    def _loss(self, pairs: Sequence[_Pair], memory: Tensor | None = None) -> Tensor:
        inputs, length = self._inputs(pairs, "right"), 0 if memory is None else len(memory)
        ids, labels = inputs["input_ids"], torch.full_like(inputs["input_ids"], _IGNORED)
        for row, (pair, end) in enumerate(zip(pairs, inputs["attention_mask"].sum(1), strict=True)):
            start = end - len(self._processor.tokenizer.encode(pair.answer, add_special_tokens=False))
            labels[row, start:end] = ids[row, start:end]
        fillers = {"input_ids": int(ids[0, 0]), "attention_mask": 1, "mm_token_type_ids": 0, "labels": _IGNORED}
        inputs = {
            key: nn.functional.pad(value, (length, 0), value=fillers[key]) if key in fillers else value
            for key, value in {**inputs, "labels": labels}.items()
        }

        def prefixed(_: nn.Module, given: Any, embedded: Tensor) -> Tensor:
            if memory is None or embedded.ndim != 3:
                return embedded
            return torch.cat([memory.to(embedded).expand(len(embedded), -1, -1), embedded[:, length:]], dim=1)

        with self._network.get_input_embeddings().register_forward_hook(prefixed):
            return self._network(**inputs, use_cache=False).loss
