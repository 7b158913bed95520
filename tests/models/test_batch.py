"""Decoding together, and writing an answer in pieces."""

import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from unsee.data.questions import Turn, exchange
from unsee.models.batch import Batch
from unsee.models.families import FAMILIES
from unsee.models.packing import Query
from unsee.models.streaming import Sampling, TokenStream

CHAT = tiny.model("llama").chat
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def prepared(family, device="cpu", dtype=torch.float32):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA")
    model = tiny.model(family)
    for weight in model.network.get_decoder().parameters():
        weight.data *= 5 if weight.ndim == 2 else 1
    model.network.to(device, dtype)
    prompts = [model.chat.prompt(exchange("What? " * n), tiny.image(model, "panda", n)) for n in (1, 2, 5)]
    return model, [Query(prompt, [torch.randn(n, 96)] if n else []) for n, prompt in enumerate(prompts)]


def decoded(batch, queries, steps=4):
    """The last query's logits at each step. The others joined before it, and leave one by one."""
    rows, logits = map(list, zip(*map(batch.start, queries), strict=True))
    seen = [logits[-1]]
    for _ in range(steps):
        logits = batch.step(rows, [int(own.argmax()) for own in logits])
        seen.append(logits[-1])
        rows, logits = rows[len(rows) > 1 :], logits[len(rows) > 1 :]
    return torch.stack(seen)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_says_what_plain_generation_says(family):
    model, queries = prepared(family)
    model.chat.stop_ids = {0}
    tokens = decoded(Batch(model, 4), queries).argmax(-1).tolist()
    assert model.chat.decode(tokens) == next(model.generate(queries[-1:], len(tokens))).text != ""


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_nothing_crosses_between_rows_not_even_rounding_or_a_nan(device, dtype):
    model, queries = prepared("idefics3", device, dtype)
    batch, poisoned = Batch(model, 4), Query(queries[0].prompt, [torch.full((1, 96), torch.nan)])
    assert torch.equal(decoded(batch, [poisoned, *queries]), decoded(batch, queries[-1:]))


@pytest.mark.parametrize("family", [name for name, family in FAMILIES.items() if family.sees])
def test_a_conversation_with_several_photos_is_read_as_in_stock_transformers(family):
    model, photos = prepared(family)[0], [tiny.photo(name, 0) for name in ("panda", "koala", "llama")]
    turns, counts = [Turn("system", "Be brief."), *exchange("What?", "That."), Turn("user", "And?")], [0, 1, 0, 2]
    images = iter(map(model.see, photos))
    prompt = model.chat.conversation(turns, [[next(images) for _ in range(count)] for count in counts])
    messages = [
        {"role": turn.role, "content": [{"type": "image"}] * count + [{"type": "text", "text": turn.text}]}
        for turn, count in zip(turns, counts, strict=True)
    ]
    text = model.chat.processor.apply_chat_template(messages, add_generation_prompt=True)
    options = {"add_special_tokens": False, "return_tensors": "pt"} | model.family.untiled
    wanted = model.network(**model.chat.processor(text=[text], images=photos, **options)).logits[0, -1]
    torch.testing.assert_close(Batch(model, 1).start(Query(prompt))[1], wanted, atol=1e-4, rtol=0)


@settings(derandomize=True, deadline=None)
@given(st.text("ab é熊\n", max_size=20), st.lists(st.text("ab 熊", min_size=1, max_size=3), max_size=1))
def test_the_pieces_add_up_to_the_text_before_its_stop(text, stops):
    writer, pieces = TokenStream(CHAT, Sampling(1000, stop=tuple(stops))), []
    for token in [*CHAT.encode(text), min(CHAT.stop_ids)]:
        if not writer.ending:
            pieces.append(writer.write(torch.eye(len(CHAT.tokenizer))[token]))
    assert ("".join(pieces), writer.ending) == (text.strip().partition([*stops, "\0"][0])[0], "stop")


def test_sampling_follows_its_seed_its_nucleus_and_its_penalties():
    def tokens(**style):
        writer = TokenStream(CHAT, Sampling(100, **style))
        for _ in range(40):
            writer.write(torch.tensor([0] * 20 + [0.5, 0.3, 0.2]).log())
        return writer.tokens

    assert tokens(temperature=1, seed=1) == tokens(temperature=1, seed=1) != tokens(temperature=1, seed=2)
    assert [{*tokens(temperature=1, seed=0, top_p=p)} for p in (0, 0.7, 1)] == [{20}, {20, 21}, {20, 21, 22}]
    assert tokens(presence_penalty=2)[:5] == [20, 21, 22, 20, 20]
