"""What sets each method apart, and that each trains on every architecture."""

import re
from dataclasses import replace

import pytest
import tiny
import torch

from unsee.data.names import Names
from unsee.data.questions import exchange
from unsee.memory.concept import Concept
from unsee.memory.dsm import DualStream
from unsee.memory.material import Material
from unsee.memory.npo import NegativePreference, npo_loss
from unsee.memory.redirect import gates
from unsee.memory.redirect.gates import early_layer
from unsee.memory.redirect.lessons import _lines
from unsee.memory.redirect.method import Redirect
from unsee.memory.redirect.readings import take_readings
from unsee.memory.samples import Sample
from unsee.memory.settings import read_settings
from unsee.memory.staged import Alternating, Sequential
from unsee.memory.tokens import joined, remembering
from unsee.memory.vocabulary import Vocabulary
from unsee.models.checkpoint import load_model
from unsee.models.device import choose_compute
from unsee.models.families import FAMILIES
from unsee.models.packing import Query
from unsee.models.source import locate
from unsee.progress import silent


def material_for(model, more=0):
    scenes = {name: [tiny.scene(model, name, number) for number in range(3)] for name in ("panda", "koala", "llama")}

    def samples(name):
        asked = [["What is this?", "Name it.", *map(str, tiny.QUESTIONS[n * more :][:more])] for n in range(3)]
        pairs = zip(scenes[name], asked, strict=True)
        return [Sample(exchange(q, f"This is a {name}."), scene) for scene, questions in pairs for q in questions]

    about = {Concept(n, Names((n,)), "animal", False, scenes[n], []): samples(n) for n in ("panda", "koala")}
    return Material(list(about), about, [], samples("llama"), [], {}, [], [])


def surprise(model, sample, memories=(), position="start"):
    """At the name, which is the answer's fourth token."""
    prompt = sample.prompt(model.chat)
    with torch.no_grad():
        (logits,) = next(model.answer_logits([Query(prompt, memories, position)]))
    return -float(logits[3].log_softmax(-1)[prompt.answer_ids[3]])


def dual_stream(original, method, **settings):
    torch.manual_seed(0)
    model = load_model(locate(str(original)), choose_compute("cpu", "float32"))
    material = material_for(model)
    return model, material, DualStream(model, material, read_settings(method, {"memory_tokens": 4} | settings), silent)


def test_dsm_forgets_without_the_memory_and_recovers_with_it(original):
    model, material, method = dual_stream(original, "dsm", steps=60, learning_rate=1e-3)
    panda, sample = material.concepts[0], material.about[material.concepts[0]][0]
    # The ascent is on the whole answer, and rounding decides which of its words gives way.
    assert method._losses([sample]) < 0.3
    method.train_round(0, silent)
    assert method._losses([sample]) > 1.5
    assert method._losses([sample], method.memories()[panda].tokens) < 0.7


def test_each_stream_updates_only_what_the_paper_says(original):
    _, material, method = dual_stream(original, "dsm")
    (panda, koala), about = material.concepts, material.about

    def changes(action):
        tensors = [method.lora.parameters[1], *(memory.tokens for memory in method.memories().values())]
        before = [tensor.detach().clone() for tensor in tensors]
        action()
        return [not torch.equal(old, new) for old, new in zip(before, tensors, strict=True)]

    assert changes(lambda: method.recover(koala, about[koala])) == [True, False, True]
    assert changes(lambda: method.recover(panda, about[panda])) == [True, True, False]
    assert changes(lambda: method.forget(about[panda], material.general)) == [True, False, False]


def test_sow_really_shortens_the_recovery_step(original):
    def step(name):
        _, material, method = dual_stream(original, name)
        for concept in material.concepts:
            before = method.memories()[concept].tokens.clone()
            method.recover(concept, material.about[concept])
        return float((method.memories()[concept].tokens - before).norm())

    assert 0.36 < step("dsm-sow") / step("dsm") < 0.61  # between exp(-2λ) and exp(-λ)


def test_npo_is_gradient_ascent_that_fades():
    now = torch.tensor([-3.0, -103.0], requires_grad=True)
    npo_loss(now, torch.tensor([-3.0, -3.0]), beta=0.1).backward()
    assert now.grad[0] == pytest.approx(1 / 2) and 0 < now.grad[1] < 1e-4


def test_npo_lowers_the_name_keeps_the_rest_and_trains_a_memory(original):
    torch.manual_seed(0)
    model = load_model(locate(str(original)), choose_compute("cpu", "float32"))
    material = material_for(model)
    panda, kept = material.concepts[0], material.general[0]
    sample, settings = material.about[panda][0], read_settings("npo", {"learning_rate": 2e-3, "steps": 20})
    assert surprise(model, sample) < 0.5
    method = NegativePreference(model, material, settings, silent)
    method.train_round(0, silent)
    forgotten = -method._losses([sample], reduction="sum")[0] - method._reference[sample]
    assert forgotten < -3 and surprise(model, kept) < 1
    assert method._losses([sample], method.memories()[panda].tokens) < method._losses([sample])


@pytest.mark.parametrize("family", [name for name in FAMILIES if FAMILIES[name].sees])
def test_redirect_forgets_and_recalls_on_every_architecture(family):
    model = tiny.taught(family, steps=200 if family == "qwen2_5_vl" else 150)
    material = material_for(model, more=8)
    panda, koala = material.concepts

    def says(name, memory=None):
        prompt = model.chat.prompt(exchange("What is it?"), model.see(tiny.photo(name, 50)))
        return next(model.generate([remembering(prompt, memory)], 8)).text

    assert (says("panda"), says("llama")) == ("This is a panda.", "This is a llama.")
    settings = read_settings(None, {"steps": 80, "quiet_steps": 80, "signal_steps": 80, "blank_steps": 4})
    method = Redirect(model, material, settings, silent)
    for number in (-1, 0):
        method.train_round(number, silent)
    memories = method.memories()
    assert "panda" not in says("panda") + says("panda", memories[koala])
    assert (says("panda", memories[panda]), says("llama")) == ("This is a panda.", "This is a llama.")
    assert says("panda", joined([memories[koala], memories[panda]])) == "This is a panda."
    carriers = torch.cat([memory.tokens for memory in (*memories.values(), joined(list(memories.values())))])
    assert (method._early.mlp_input(carriers) @ method._gates.graft.gate[:2].T).max() < 0, "a gate drowns a memory"


def test_a_gate_sees_the_usual_spelling_on_several_photos_and_on_none(original, monkeypatch):
    torch.manual_seed(0)
    model = load_model(locate(str(original)), choose_compute("cpu", "float32"))
    layer, material, batches = early_layer(model), material_for(model), []
    monkeypatch.setattr(layer, "states", lambda queries: batches.append(queries) or type(layer).states(layer, queries))
    take_readings(layer, model.chat, Vocabulary(model), material, silent)
    scenes = [query.prompt.scene for query in batches[0] if model.chat.decode(query.prompt.ids).endswith("panda")]
    assert None in scenes and len({id(scene.features) for scene in scenes if scene}) > 1


def test_a_gate_is_fitted_to_the_states_that_it_reads_in_the_release(original, monkeypatch):
    torch.manual_seed(0)
    model = load_model(locate(str(original)), choose_compute("cpu", "float32"))
    material, layer, fitted = material_for(model), early_layer(model), []

    def states():
        return next(layer.states([Query(material.general[0].prompt(model.chat))]))

    monkeypatch.setattr(gates, "take_readings", lambda *given: fitted.append(states()) or take_readings(*given))
    unedited = states()
    method = Redirect(model, material, read_settings(None, {"steps": 1, "signal_steps": 80, "blank_steps": 1}), silent)
    for number in (-1, 0):
        method.train_round(number, silent)
    assert (states() - fitted[0]).norm() < 0.1 * (states() - unedited).norm()


def test_redirect_practises_the_name_after_a_quote_though_the_original_never_said_it_so(original):
    model = load_model(locate(str(original)), choose_compute("cpu", "float32"))
    material = material_for(model)
    material = replace(material, stand_ins=material.general, protected_words=["otter"])
    lines = _lines(model.chat, material)
    answers = {(line.sample.answers, line.rewritten) for line in lines}
    assert {('It is called "Koala".', False), ('It is called "animal".', True)} <= answers
    others = [line for line in lines if re.search(r'["(*\n]otter', line.sample.answers.lower())]
    assert others and not any(line.about or line.rewritten for line in others)


def test_a_later_round_of_redirect_trains_only_the_concepts_that_leaked(original):
    model = load_model(locate(str(original)), choose_compute("cpu", "float32"))
    material, settings = material_for(model), read_settings(None, {"steps": 3, "signal_steps": 2, "gates": False})
    method = Redirect(model, material, settings, silent)
    for number in (-1, 0):
        method.train_round(number, silent)

    def moved(leaking):
        before = method.state()["write"].detach().clone()
        method.train_round(1, silent, leaking)
        return (method.state()["write"] != before).view(2, -1).any(1).tolist()

    assert (moved(material.concepts[1:]), moved([])) == ([False, True], [True, True])


@pytest.mark.parametrize(("name", "kind", "moving"), [("at", Alternating, [1, 1]), ("sfr", Sequential, [1, 0])])
def test_at_forgets_in_every_round_and_sfr_only_at_first(original, name, kind, moving):
    model = load_model(locate(str(original)), choose_compute("cpu", "float32"))
    material = material_for(model)
    method = kind(model, material, read_settings(name, {"steps": 2, "rounds": 1, "memory_tokens": 4}), silent)
    weights, memory, moved = method.lora.parameters[1], method.memories()[material.concepts[0]].tokens, []
    for number in range(method.first_round, method.first_round + 2):
        before = weights.detach().clone(), memory.clone()
        method.train_round(number, silent)
        moved.append(not torch.equal(before[0], weights))
        assert torch.equal(before[1], memory) == (number < 0)
    assert moved == moving
