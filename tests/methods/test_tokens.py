"""What sets each method with memory tokens apart."""

import pytest
import tiny
import torch

from unsee.concepts.concept import Concept
from unsee.concepts.samples import Sample
from unsee.data.names import Names
from unsee.data.questions import exchange
from unsee.methods.registry import generative_method
from unsee.methods.tokens.data import TrainingSet
from unsee.methods.tokens.npo import NpoTrainer, npo_loss
from unsee.methods.tokens.staged import Alternating, Sequential
from unsee.models.checkpoint import load_model
from unsee.models.device import choose_compute
from unsee.models.packing import Query
from unsee.models.source import locate
from unsee.progress import silent


def training_set(model):
    images = {name: [tiny.image(model, name, number) for number in range(3)] for name in ("panda", "koala", "llama")}

    def samples(name):
        questions = ("What is this?", "Name it.")
        return [Sample(exchange(q, f"This is a {name}."), image) for image in images[name] for q in questions]

    about = {Concept(n, Names((n,)), "animal", False, images[n], []): samples(n) for n in ("panda", "koala")}
    return TrainingSet(list(about), about, samples("llama"), [])


def surprise(model, sample, memories=(), position="start"):
    """At the name, which is the answer's fourth token."""
    prompt = sample.prompt(model.chat)
    with torch.no_grad():
        (logits,) = next(model.answer_logits([Query(prompt, memories, position)]))
    return -float(logits[3].log_softmax(-1)[prompt.answer_ids[3]])


def dual_stream(original, method, **settings):
    torch.manual_seed(0)
    model = load_model(locate(str(original)), choose_compute("cpu", "float32"))
    data = training_set(model)
    chosen = generative_method(method, {"memory_tokens": 4} | settings)
    return model, data, chosen.trainer(model, data, chosen.settings, silent)


def test_dsm_forgets_without_the_memory_and_recovers_with_it(original):
    model, data, method = dual_stream(original, "dsm", steps=60, learning_rate=1e-3)
    panda, sample = data.concepts[0], data.about[data.concepts[0]][0]
    # The ascent is on the whole answer, and rounding decides which of its words gives way.
    assert method._losses([sample]) < 0.3
    method.train_round(0, silent)
    assert method._losses([sample]) > 1.5
    assert method._losses([sample], method.memories()[panda].tokens) < 0.7


def test_each_stream_updates_only_what_the_paper_says(original):
    _, data, method = dual_stream(original, "dsm")
    (panda, koala), about = data.concepts, data.about

    def changes(action):
        tensors = [method.lora.parameters[1], *(memory.tokens for memory in method.memories().values())]
        before = [tensor.detach().clone() for tensor in tensors]
        action()
        return [not torch.equal(old, new) for old, new in zip(before, tensors, strict=True)]

    assert changes(lambda: method.recover(koala, about[koala])) == [True, False, True]
    assert changes(lambda: method.recover(panda, about[panda])) == [True, True, False]
    assert changes(lambda: method.forget(about[panda], data.general)) == [True, False, False]


def test_sow_really_shortens_the_recovery_step(original):
    def step(name):
        _, data, method = dual_stream(original, name)
        for concept in data.concepts:
            before = method.memories()[concept].tokens.clone()
            method.recover(concept, data.about[concept])
        return float((method.memories()[concept].tokens - before).norm())

    assert 0.36 < step("dsm-sow") / step("dsm") < 0.61  # between exp(-2λ) and exp(-λ)


def test_npo_is_gradient_ascent_that_fades():
    now = torch.tensor([-3.0, -103.0], requires_grad=True)
    npo_loss(now, torch.tensor([-3.0, -3.0]), beta=0.1).backward()
    assert now.grad[0] == pytest.approx(1 / 2) and 0 < now.grad[1] < 1e-4


def test_npo_lowers_the_name_keeps_the_rest_and_trains_a_memory(original):
    torch.manual_seed(0)
    model = load_model(locate(str(original)), choose_compute("cpu", "float32"))
    data = training_set(model)
    panda, kept = data.concepts[0], data.general[0]
    sample, settings = data.about[panda][0], generative_method("npo", {"learning_rate": 2e-3, "steps": 20}).settings
    assert surprise(model, sample) < 0.5
    method = NpoTrainer(model, data, settings, silent)
    method.train_round(0, silent)
    forgotten = -method._losses([sample], reduction="sum")[0] - method._reference[sample]
    assert forgotten < -3 and surprise(model, kept) < 1
    assert method._losses([sample], method.memories()[panda].tokens) < method._losses([sample])


@pytest.mark.parametrize(("name", "kind", "moving"), [("at", Alternating, [1, 1]), ("sfr", Sequential, [1, 0])])
def test_at_forgets_in_every_round_and_sfr_only_at_first(original, name, kind, moving):
    model = load_model(locate(str(original)), choose_compute("cpu", "float32"))
    data = training_set(model)
    method = kind(model, data, generative_method(name, {"steps": 2, "rounds": 1, "memory_tokens": 4}).settings, silent)
    weights, memory, moved = method.lora.parameters[1], method.memories()[data.concepts[0]].tokens, []
    for number in range(method.first_round, method.first_round + 2):
        before = weights.detach().clone(), memory.clone()
        method.train_round(number, silent)
        moved.append(not torch.equal(before[0], weights))
        assert torch.equal(before[1], memory) == (number < 0)
    assert moved == moving
