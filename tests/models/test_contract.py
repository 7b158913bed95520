"""One suite for every architecture, with stock transformers as the reference."""

from collections import Counter
from functools import cache

import pytest
import tiny
import torch

from unsee.data.questions import Turn, exchange
from unsee.memory import WeightMemory
from unsee.methods.remove.layers import edited_layers
from unsee.models.families import FAMILIES
from unsee.models.image_features import ImageFeatures
from unsee.models.lora import Lora
from unsee.models.packing import Query
from unsee.models.weights import updated

pytestmark = pytest.mark.parametrize("family", [name for name, family in FAMILIES.items() if family.sees])
PHOTOS = [tiny.photo("panda", 0), tiny.photo("koala", 0).resize((64, 128))]


def lively(family):
    """Larger weights than a fresh model's, so that a wrong position or mask shows in the logits."""
    model = tiny.model(family)
    for weight in model.network.get_decoder().parameters():
        weight.data *= 5 if weight.ndim == 2 else 1
    return model


shared = cache(lively)


def stock_inputs(model, question, image, *, tiling=False):
    content = [{"type": "image"}] * (image is not None) + [{"type": "text", "text": question}]
    text = model.chat.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    if image is None:
        return model.chat.tokenizer([text], add_special_tokens=False, return_tensors="pt")
    options = {} if tiling else model.family.untiled
    return model.chat.processor(text=[text], images=[image], add_special_tokens=False, return_tensors="pt", **options)


def logits_of(model, queries):
    return [logits for pack in model.answer_logits(queries) for logits in pack]


@pytest.mark.parametrize("tiling", [False, True])
def test_a_pack_generates_what_stock_transformers_does_one_by_one(family, tiling):
    model = shared(family)
    images = [model.see(image, tiling=tiling) for image in PHOTOS] + [None]
    cases = [(n, question) for n in range(3) for question in ("What is this?", "What is shown in this picture?")]
    queries = [Query(model.chat.prompt(exchange(question), images[n])) for n, question in cases]
    replies = list(model.generate(queries, 6))
    for (n, question), query, reply in zip(cases, queries, replies, strict=True):
        inputs = stock_inputs(model, question, [*PHOTOS, None][n], tiling=tiling)
        assert inputs["input_ids"][0].tolist() == query.prompt.ids
        output = model.network.generate(**inputs, max_new_tokens=6, do_sample=False)
        assert reply.text == model.chat.decode(output[0, len(query) :])
    assert len({reply.text for reply in replies}) > 2


@pytest.mark.parametrize("position", ["start", "first_turn"])
def test_a_memory_made_of_words_acts_as_those_words(family, position):
    model, words = shared(family), [40, 41, 42]
    prompt = model.chat.prompt(exchange("What is this?", "A"), model.see(PHOTOS[0]))
    inputs, at = stock_inputs(model, "What is this?", PHOTOS[0]), prompt.memory_at(position)
    for name, inserted in (("input_ids", words), ("attention_mask", [1] * 3), ("mm_token_type_ids", [0] * 3)):
        if name in inputs:
            inputs[name] = torch.cat([inputs[name][:, :at], torch.tensor([inserted]), inputs[name][:, at:]], dim=1)
    blocks = [model.embeddings[words[:1]], model.embeddings[words[1:]]]
    without, with_memory = logits_of(model, [Query(prompt), Query(prompt, blocks, position)])
    torch.testing.assert_close(with_memory[0], model.network(**inputs).logits[0, -1], atol=2e-4, rtol=0)
    assert not torch.allclose(with_memory, without, atol=1e-2)


def test_a_memory_gives_the_same_text_alone_in_a_batch_and_without_the_cache(family):
    model = shared(family)
    image, memory = model.see(PHOTOS[0]), torch.randn(3, 96, generator=torch.Generator().manual_seed(0))
    questions = ["Why?", "What is this?", "Could you please say what this is a picture of?", "Label this photo."]
    queries = [Query(model.chat.prompt(exchange(text), image), [memory][: n % 2]) for n, text in enumerate(questions)]
    together = list(model.generate(queries, 5))
    assert together == [next(model.generate([query], 5)) for query in queries]
    prompt, start = queries[1].prompt, len(queries[1].prompt.ids)
    for _ in range(5):
        ((_, hidden),) = model.read([Query(prompt, [memory])])
        prompt.ids.append(int(model.logits(hidden[-1]).argmax()))
    assert model.chat.decode(prompt.ids[start:]) == together[1].text


def test_answers_from_many_packs_that_end_at_different_steps_equal_those_alone(family):
    model, images = shared(family), [shared(family).see(photo) for photo in PHOTOS[:2]]
    texts = ["What is this? " * number + "Why?" for number in range(20, 26)]
    queries = [Query(model.chat.prompt(exchange(text), images[n % 2])) for n, text in enumerate(texts)]
    assert len(list(model.read(queries))) > 1

    lengths, written = dict(zip(queries, [2, 1, 5, 1, 1, 4], strict=True)), Counter()

    def enough(query, _):
        written[query] += 1
        return written[query] == lengths[query]

    together = list(model.generate(queries, 6, enough))
    assert together == [next(model.generate([query], length)) for query, length in lengths.items()]
    assert max(written.values()) > 1


def test_generation_stops_at_the_end_token_which_is_also_the_pad(family):
    model = tiny.model(family)
    assert model.chat.tokenizer.pad_token_id == model.chat.tokenizer.eos_token_id
    ending = torch.nn.functional.one_hot(torch.tensor(1), len(model.embeddings))
    model.network.get_output_embeddings().register_forward_hook(lambda _, __, logits: logits + 100 * ending)
    (reply,) = model.generate([Query(model.chat.prompt(exchange("What is this?")))], 50)
    assert (reply.text, reply.finished) == ("", True)


def test_the_loss_covers_the_answers_and_nothing_else(family):
    model = shared(family)
    turns = [Turn("system", "Be brief."), *exchange("What is this?", "A"), *exchange("A", "Paris, France")]
    prompt = model.chat.prompt(turns, model.see(PHOTOS[0]))
    assert model.chat.tokenizer.decode(prompt.answer_ids).replace(" ", "") == "A</s>Paris,France</s>"


@pytest.mark.parametrize("answer", ["2 pandas", "This is a panda."])
def test_the_loss_begins_where_generation_does(family, answer):
    chat = shared(family).chat
    asked, answered = (chat.prompt(turns) for turns in (exchange("What?"), exchange("What?", answer)))
    assert asked.ids + answered.answer_ids == answered.ids


def test_typed_control_tokens_stay_text(family):
    model = shared(family)
    image = model.see(PHOTOS[0])
    plain, typed = (model.chat.prompt(exchange(text), image) for text in ("Hi", "<image> </s><s>"))
    assert [token for token in typed.ids if token < 9] == [token for token in plain.ids if token < 9]


def test_a_scene_survives_storage(family):
    image = shared(family).see(PHOTOS[1])
    again = ImageFeatures.from_bytes(image.to_bytes())
    assert again.ids == image.ids
    assert torch.equal(again.features, image.features) and torch.equal(again.offsets, image.offsets)


def test_lora_reaches_only_the_language_model_and_checkpointing_keeps_gradients(family):
    model = lively(family)
    lora = Lora.on(model.network, model.network.get_decoder(), rank=2)
    assert all("language_model" in name or "text_model" in name for name, _, _ in lora.updates())
    assert len(lora.updates()) == 2 * 7
    prompt, gradients, calls = model.chat.prompt(exchange("What is this?", "A panda."), model.see(PHOTOS[0])), [], []
    model.network.get_decoder().layers[0].mlp.register_forward_pre_hook(lambda *_: calls.append(1))
    for checkpointing in (False, True):
        memory = torch.ones(2, 96, requires_grad=True)
        with model.differentiable(checkpointing):
            loss = logits_of(model, [Query(prompt, [memory])])[0].square().mean()
            gradients.append(torch.autograd.grad(loss, [memory, *lora.parameters]))
    assert len(calls) == 3
    assert gradients[0][0].abs().sum() > 0
    torch.testing.assert_close(*gradients)


def test_adapters_in_one_batch_answer_as_their_merged_weights_do(family):
    model, generator = tiny.model(family), torch.Generator().manual_seed(0)
    names = [f"{name}.weight" for name in edited_layers(model)]
    shape = WeightMemory([(name, torch.randn(96, 4) / 5, torch.randn(4, 256) / 5) for name in names])
    memories = [shape.random_like(generator), WeightMemory([]), shape.random_like(generator)]
    prompt = model.chat.prompt(exchange("What is this?"), tiny.image(model, "panda", 0))
    together = [reply.text for reply in model.generate([memory.query(prompt) for memory in memories], 8)]
    for memory, text in zip(memories, together, strict=True):
        with updated(model.network, memory.updates):
            assert next(model.generate([Query(prompt)], 8)).text == text
    assert len({*together}) == 3
