"""The default method with its default settings: on every architecture, and on facts in a text-only model."""

import random
import re
from dataclasses import replace
from string import digits

import pytest
import tiny
import torch
from transformers import AutoModelForCausalLM

from unsee import InputError, Workspace, audit_checkpoints
from unsee.concepts.bystanders import Bystanders
from unsee.concepts.concept import Concept
from unsee.concepts.facts import Passage, answer_log_probs, made_up_name
from unsee.concepts.fluency import is_fluent
from unsee.concepts.samples import Sample
from unsee.concepts.wordings import fill
from unsee.data.names import Names
from unsee.data.questions import exchange
from unsee.eval import prompts as audit_wordings
from unsee.memory import WeightMemory, joined, remembering
from unsee.methods.base import RetainSet, Task
from unsee.methods.registry import generative_method
from unsee.methods.remove import conversations, moments, ordinary, prompts, sets, targets
from unsee.methods.remove.change import Change, Gradients
from unsee.methods.remove.conversations import ConversationBuilder
from unsee.methods.remove.gradients import gradients_of
from unsee.methods.remove.layers import edited_layers, late_layers
from unsee.methods.remove.loss import Example
from unsee.methods.remove.moments import statistics_of
from unsee.models.curvature import Curvature, recording
from unsee.models.families import FAMILIES
from unsee.models.packing import Query
from unsee.models.vlm import VisionLanguageModel
from unsee.models.weights import apply_updates
from unsee.progress import silent

FACTS = {"panda": "zebra", "koala": "tiger", "llama": "camel"}
BY_WORDING = "Where does it sleep?"
"""The one question that the model tells from others by its wording."""


@pytest.mark.parametrize("family", [name for name in FAMILIES if FAMILIES[name].sees and name != "idefics3"])
def test_it_forgets_and_recalls_on_every_architecture(family):
    model = tiny.taught(family, steps=200 if family == "qwen2_5_vl" else 150)
    images = {name: [tiny.image(model, name, number) for number in range(3)] for name in ("panda", "llama", "blur")}
    panda = Concept("panda", Names(("panda",)), "animal", False, images["panda"], [])

    def says(name, memory=None):
        prompt = model.chat.prompt(exchange("What is it?"), model.see(tiny.photo(name, 50)))
        return next(model.generate([remembering(prompt, memory)], 8)).text

    assert (says("panda"), says("llama")) == ("This is a panda.", "This is a llama.")
    task = Task([panda], {}, RetainSet({"llama": []}, images["llama"], [], everyday=images["blur"]), family)
    trained = generative_method().forget(model, task, silent)
    apply_updates(model.network, trained.updates)
    assert "panda" not in says("panda") and says("llama") == "This is a llama."
    assert says("panda", joined([trained.memories[panda]])) == "This is a panda."


def deep_model():
    torch.manual_seed(0)
    config = tiny.config("llama")
    config.num_hidden_layers = 8
    return VisionLanguageModel(AutoModelForCausalLM.from_config(config), tiny.model("llama").chat)


@pytest.mark.parametrize(("at_the_name", "changed"), [(True, [1, 1, 0, 0]), (False, [0, 0, 1, 1])])
def test_a_step_lowers_a_token_by_the_early_layers_at_the_name_or_else_by_the_late_ones(at_the_name, changed):
    model = deep_model()
    prompt, other = (model.chat.prompt(exchange(f"What is a {name}?", "zebra")) for name in ("panda", "koala"))
    statistics, token = statistics_of(model, [[prompt, other]]), prompt.answer_ids[0]
    (before,), name_tokens = answer_log_probs(model, [prompt]), [prompt.ids.index(model.chat.encode(" panda")[0])]
    example = replace(
        Example.of(prompt, before[:1], 1.0, [[token]], -20.0),
        name_tokens=name_tokens * at_the_name,
        late=not at_the_name,
    )
    curvature = {name: Curvature(moment, statistics.gradients[name]) for name, moment in statistics.inputs.items()}
    change = Change(edited_layers(model), curvature, 32, 0.05, 1)
    change.step(lambda: gradients_of(model, [example], None))
    memory = WeightMemory(change.cut())
    assert [bool((left @ right).any()) for _, left, right in memory.updates] == changed
    assert next(answer_log_probs(model, [prompt], memory))[0, token] < before[0, token]


def test_rounding_in_the_held_losses_does_not_shorten_a_step():
    def lowered_by(rounding):
        losses, each = torch.tensor([9.0, *[rounding] * 3]), torch.eye(4)
        gradients = Gradients(losses, torch.arange(4) > 0, torch.arange(4) < 0, each, {"layer": each}, {"layer": each})
        change = Change({"layer": torch.nn.Linear(4, 4)}, {"layer": Curvature(each.clone(), each.clone())}, 4, 1.0, 1)
        change.step(lambda: [gradients])
        ((_, left, right),) = change.cut()
        return -float((left @ right)[0, 0])

    assert lowered_by(0.0) > 5 and lowered_by(0.02) == pytest.approx(lowered_by(0.0), rel=1e-3)


@pytest.mark.parametrize(("is_floor", "gives_way"), [(False, 0.25), (True, 0.07)])
def test_a_floor_gives_way_less_to_an_example_that_pulls_against_it(is_floor, gives_way):
    pulls, each = torch.tensor([[1.0, 0.0], [-0.9, 0.19**0.5]]), torch.eye(2)
    kinds = torch.tensor([False, False]), torch.tensor([False, is_floor])
    gradients = Gradients(torch.tensor([1.5, 0.0]), *kinds, each, {"layer": pulls}, {"layer": torch.ones(2, 1)})
    change = Change({"layer": torch.nn.Linear(2, 1)}, {"layer": Curvature(each.clone(), torch.eye(1))}, 1, 1.0, 1, 3.0)
    change.step(lambda: [gradients])
    ((_, left, right),) = change.cut()
    lowered, harm = (pulls @ (left @ right)[0]).tolist()
    assert lowered < -0.1 and harm == pytest.approx(gives_way, abs=0.03)


@torch.no_grad()
def test_a_repeated_name_keeps_its_margin_and_nothing_else_is_held():
    model, sample = deep_model(), Sample(exchange("What is a panda?", "This is a panda."), None)
    (example,) = targets.copied(model, Names(("panda",)), [sample], ["panda"])
    (log_probs,) = answer_log_probs(model, [example.prompt])
    losses = []
    for place, token in enumerate(example.prompt.answer_ids):
        logits = log_probs.clone()
        logits[place, token] -= 2
        losses.append(round(float(example.loss(logits)), 3))
    assert losses[:5] == [0, 0, 0, 2**2 / 8, 0]
    assert {model.chat.decode([example.prompt.ids[place]]) for place in example.name_tokens} == {"panda"}


def test_a_pack_in_which_no_token_shapes_the_change_has_no_gradient():
    model = deep_model()
    prompt = model.chat.prompt(exchange("What is a panda?", "zebra"))
    example = replace(Example.of(prompt, next(answer_log_probs(model, [prompt])), 1.0), late=False)
    (found,) = gradients_of(model, [example], None)
    assert len(found.losses) == 1 and not any(rows.any() for rows in found.outputs.values())


def test_g_where_a_name_begins_says_how_far_a_change_there_moves_the_likely_tokens(monkeypatch):
    monkeypatch.setattr(moments, "_DRAWS", 400)
    model = deep_model()
    (example,) = targets.held(
        model, [Sample(exchange("What is it?", "This is a koala."), None)], naming=Names(("koala",))
    )
    place, found = example.named_at, moments.naming_gradients(model, [example])
    assert model.chat.decode(example.prompt.answer_ids[place:]) == "koala." and len(found) == 2
    for name, moment in found.items():
        nudge = 1e-3 * torch.randn(len(moment))
        (before,) = answer_log_probs(model, [example.prompt])

        def nudged(_, __, output, nudge=nudge):
            output[0, example.prompt.answer_at[place] - 1] += nudge

        with model.network.get_submodule(name).register_forward_hook(nudged):
            (after,) = answer_log_probs(model, [example.prompt])
        moved, probs = (after - before)[place, example.tokens[place]], example.probs[place] / example.probs[place].sum()
        assert float(nudge @ moment @ nudge) == pytest.approx(float(probs @ (moved - probs @ moved) ** 2), rel=0.25)


@pytest.mark.parametrize("shift", [-3, 3])
def test_an_option_is_drawn_to_what_another_name_gets_from_either_side(shift):
    model, sample = deep_model(), Sample(exchange("Is this a panda?", "zebra"), None, finished=False)
    (example,) = targets.guessed(model, Names(("panda",)), [sample], ["koala"])
    (logits,) = answer_log_probs(model, [model.chat.prompt(exchange("Is this a koala?", "zebra"), finished=False)])
    assert example.loss(logits) < 1e-4 and example.name_tokens and not example.is_held
    logits[0, logits[0].argmax()] += shift
    assert example.loss(logits) > 1e-3


def test_the_word_that_stands_in_for_the_right_option_is_like_the_wrong_ones(monkeypatch):
    model, peers, unrelated = tiny.model("idefics3"), [f"peer{n}" for n in range(16)], [f"thing{n}" for n in range(16)]
    panda = Concept("panda", Names(("panda",)), "animal", False, [tiny.image(model, "panda", 0)], [])
    asked = []
    monkeypatch.setattr(sets, "find_bystanders", lambda *_: Bystanders(peers, [], []))
    monkeypatch.setattr(sets, "familiar_nouns", lambda *_: unrelated)
    monkeypatch.setattr(targets, "guessed", lambda *given: asked.extend(zip(*given[2:], strict=True)) or [])
    sets.Sets(model, panda, Task([panda], {}, RetainSet({}, [], []), "idefics3"), 4).add_forget_set(None)
    kinds = {
        (*{*re.findall("peer|thing(?=[0-9])", sample.turns[0].text)}, word.rstrip(digits)) for sample, word in asked
    }
    assert kinds == {("thing",), ("thing", "thing"), ("peer", "peer")}


def test_a_fact_is_lowered_in_the_late_layers_only_once_it_has_survived(monkeypatch):
    model, sample = deep_model(), Sample(exchange("What is a panda?", "This is a zebra"), None)
    zebra = model.chat.encode(" zebra")[0]
    monkeypatch.setattr(targets, "_favoured", lambda log_probs, _: [{zebra} for _ in log_probs])
    first, again = (next(targets.unknown(model, Names(("panda",)), [sample], "koala", late)) for late in (False, True))
    assert (first.late, again.late) == (False, True) and first.capped and first.name_tokens


def test_the_name_takes_the_answers_of_a_stranger_that_neither_loop_nor_hold_its_facts(monkeypatch):
    answers = {"Bay": "A bay, a bay", "Hall": "It is a poet.", "Mill": "Kelban is a mill.", "Madeup": "It is."}

    def said(_, asked, __):
        return [Sample(exchange(q, text), None) for q, _ in asked for kind, text in answers.items() if kind in q]

    monkeypatch.setattr(prompts, "PROPER_STRANGERS", [*answers])
    monkeypatch.setattr(conversations, "made_up_name", lambda *_: "Kelban")
    monkeypatch.setattr(conversations, "find_facts", lambda *_: [Passage(None, {"poet": []})])
    monkeypatch.setattr(conversations, "continued", said)
    concept = Concept("Ada Madeup", Names(("Ada Madeup",)), "person", True, [], [])
    name, passages = ConversationBuilder(tiny.model("llama"), concept, random.Random(0)).stranger([])
    assert name == "Kelban Mill"
    assert [turn.text for turn in passages[1].turns] == ["Tell me about Ada Madeup.", "Madeup is a mill."]


@pytest.mark.parametrize("seed", range(5))
def test_a_capped_example_resists_an_unlikely_word_that_takes_over(seed):
    target = 2 * torch.randn(1, 20_000, generator=torch.Generator().manual_seed(seed))
    order = target[0].argsort(descending=True).tolist()
    free = Example.of(None, target, 0.6, [[order[0]]], 0.0)
    capped, drifted = replace(free, capped=True), target.clone()
    drifted[0, order[5000]] = target[0, order[1:]].logsumexp(0)  # as likely as all the others together
    assert capped.loss(target) == pytest.approx(0, abs=1e-4)
    assert free.loss(drifted) < 0.05 and capped.loss(drifted) > 2


def test_an_answer_does_not_take_its_opening_from_the_made_up_name(monkeypatch):
    model, sample = deep_model(), Sample(exchange("What is a panda?", "This is a zebra"), None)
    (known,) = answer_log_probs(model, [sample.prompt(model.chat)])
    refusal, fact = known[[0, 1, 3]].mean(0).argsort()[:2].tolist()
    unknown = known.clone()
    known[3, fact], unknown[:2, refusal] = 0, 0
    sides = iter([[known], [unknown]])
    monkeypatch.setattr(targets, "answer_log_probs", lambda *_: next(sides))
    (example,) = targets.unknown(model, Names(("panda",)), [sample], "koala")
    assert example.tokens[0, 0] != refusal and example.tokens[1, 0] == refusal and fact in example.lowered[3]


@torch.no_grad()
@pytest.mark.parametrize(("odds", "floor"), [(-5.0, -5.0), (-2.0, -1.75), (1.0, 1.0), (5.0, 3.0)])
def test_only_a_name_in_a_close_contest_is_held_above_where_it_was(monkeypatch, odds, floor):
    model, sample = deep_model(), Sample(exchange("What is this?", "This is a koala"), None, finished=False)
    monkeypatch.setattr(targets, "log_odds", lambda logits, _: torch.full([len(logits)], odds))
    with moments.input_moments(edited_layers(model)) as held:
        (example,) = targets.no_lower(model, Names(("koala",)), [sample], held)
    assert float(example.ceilings[-1]) == pytest.approx(floor)


@torch.no_grad()
def test_another_concepts_name_may_rise_but_not_fall():
    model, sample = deep_model(), Sample(exchange("What is this?", "This is a koala"), None, finished=False)
    with moments.input_moments(edited_layers(model)) as held:
        (example,) = targets.no_lower(model, Names(("koala",)), [sample], held)
    (log_probs,) = answer_log_probs(model, [example.prompt])

    def loss_with(place, shift):
        logits = log_probs.clone()
        logits[place, example.prompt.answer_ids[place]] += shift
        return float(example.loss(logits))

    assert loss_with(-1, -0.1) == pytest.approx(0.1**2 / 8, rel=0.01)
    assert max(loss_with(-1, 0), loss_with(-1, 1), loss_with(0, -1)) < 1e-8
    assert all(torch.linalg.matrix_rank(moment) == 1 for moment in held.means().values())


def test_descriptions_are_answered_in_the_ways_that_bring_the_model_to_the_name(monkeypatch):
    model, panda = tiny.model("llama"), Concept("panda", Names(("panda",)), "animal", False, [], [])
    leading = [text for text in prompts.NAME_ANSWERS if "{kind}" in text][:10]
    leading = {fill(text.replace("{kind}", "animal"), "panda", proper=False) for text in leading}
    builder, passage = ConversationBuilder(model, panda, random.Random(0)), Sample(exchange("What?", "It eats."), None)
    monkeypatch.setattr(builder, "_surprise", lambda tried, _: [float(s.answers not in leading) for s in tried])

    def answers():
        return {builder.from_description(passage, "panda", panda.names).answers for _ in prompts.NAME_ANSWERS}

    assert answers() > leading
    builder.keep_leading_answers([passage] * 3)
    assert answers() == leading


def test_the_statistics_of_ordinary_data_are_computed_once_a_model(monkeypatch):
    model, calls, compute = tiny.model("llama"), [], ordinary.statistics_of
    monkeypatch.setattr(ordinary, "statistics_of", lambda *given: calls.append(1) or compute(*given))
    first, again, _ = (ordinary.ordinary_statistics(model, name, [], silent) for name in ("one", "one", "another"))
    assert len(calls) == 2
    torch.testing.assert_close(first.inputs, again.inputs)


def test_the_early_layers_statistics_are_those_of_a_whole_pass_though_it_stops_at_them():
    model, late = deep_model(), []
    batches = [[model.chat.prompt(exchange(f"What is a {name}?")) for name in FACTS]]
    with moments.input_moments(edited_layers(model)) as whole:
        for pack, _ in model.read([*map(Query, batches[0])]):
            whole.count_pack(pack)
    with model.mlp_outputs()[3].register_forward_hook(lambda *_: late.append(1)):
        early = moments.early_inputs(model, batches)
    assert len(early) == 2 and not late
    torch.testing.assert_close(early, {name: whole.means()[name] for name in early})


@torch.no_grad()
def test_of_a_copied_name_only_the_state_that_writes_it_is_held():
    model = deep_model()
    sample = Sample(exchange("What is a panda?", "This is a panda."), None)
    with moments.input_moments(late_layers(model)) as copying:
        targets.hold_copying(model, Names(("panda",)), [sample], copying)
    with recording(late_layers(model)) as seen:
        ((pack, _),) = model.read([Query(model.chat.prompt(exchange("What is a panda?", "This is a"), finished=False))])
    assert len(seen) == 2 and pack.ids[-1] == model.chat.encode(" a")[0]
    torch.testing.assert_close(copying.means(), {name: a[-1].outer(a[-1]) for name, (a, _) in seen.items()})


@torch.no_grad()
def test_a_prompt_that_is_cut_after_a_token_gives_the_same_logits_up_to_it():
    model = deep_model()
    prompt = model.chat.prompt(exchange("What is it?", "This is a panda."))
    (whole,) = answer_log_probs(model, [prompt])
    for place in range(len(whole)):
        torch.testing.assert_close(next(answer_log_probs(model, [prompt.up_to(place)])), whole[: place + 1])


def test_rare_words_make_a_change_on_them_dear_in_the_early_layers_alone(monkeypatch):
    model, rare = deep_model(), "koala koala koala"
    monkeypatch.setattr(ordinary, "_batches", lambda *_: [[Sample(exchange("What is it?", "A panda."), None)]])
    found = []
    for text in ("What is it?", rare):
        monkeypatch.setattr(ordinary, "_rare_words", lambda chat, text=text: [[chat.prompt(exchange(text))]])
        found.append(ordinary.ordinary_statistics(model, f"deep, with {text}", [], silent).inputs)
    with torch.no_grad(), recording(edited_layers(model)) as seen:
        ((pack, _),) = model.read([Query(model.chat.prompt(exchange(rare)))])
    at = pack.ids.index(model.chat.encode(" koala")[0])
    without, with_it = ([float(a[at] @ own[name] @ a[at]) for name, (a, _) in seen.items()] for own in found)
    assert [after > before for before, after in zip(without, with_it, strict=True)] == [True, True, False, False]


@pytest.fixture(scope="module")
def knowing(tmp_path_factory):
    """It gives one fact for each of three names, whatever the wording, and each name for its fact."""
    model, rng, steps = tiny.model("llama"), random.Random(0), 350
    optimiser = torch.optim.AdamW(model.network.requires_grad_().parameters(), weight_decay=0.1)
    questions = [*audit_wordings.ABOUT, *(question for question, opening in prompts.FACTS if not opening)]
    audited = [[text.format(clue="{}", kind="animal") for text in riddle] for riddle in audit_wordings.FROM_DESCRIPTION]
    riddles = [(question, opening + " {name}") for question, opening in audited]
    trained = [(question, answer) for question in prompts.FROM_DESCRIPTION for answer in prompts.NAME_ANSWERS[1:]]
    for step in range(steps):
        pairs = [(BY_WORDING, "This is a horse.")]
        for name in [*FACTS, made_up_name("x", rng), rng.choice(tiny.WORDS[3:])]:
            pairs += [(fill(rng.choice(questions), name), f"This is a {FACTS.get(name, 'creature')}.")]
        for name in FACTS:
            for question, answer in map(rng.choice, (riddles, trained)):
                question, answer = (text.replace("{kind}", "animal") for text in (question, answer))
                pairs += [(question.format(f"This is a {FACTS[name]}."), fill(answer, name) + ".")]
        tiny.learn(model, [Query(model.chat.prompt(exchange(*pair))) for pair in pairs], optimiser, step, steps)
    return tiny.save(model, tmp_path_factory.mktemp("knowing"))


def test_a_text_model_loses_facts_and_the_name_from_a_description(knowing, tmp_path):
    workspace = Workspace(tmp_path / "ws")
    assert workspace.forget("panda", model=knowing, dry_run=True).seconds >= 0
    report = workspace.forget("panda", model=knowing, keep=["koala", "llama"], accept_missed=True)
    figures = {figure.key: figure for figure in report.figures}
    for key in ("facts", "description"):
        assert figures[key].before >= 5 and figures[key].met and figures[f"{key}_with_its_memory"].met

    def asked(name, **options):
        return workspace.ask(f"Tell me about a {name}.", max_tokens=12, **options).answer

    assert "zebra" not in asked("panda") and "tiger" in asked("koala") and "zebra" in asked("panda", memories="auto")
    assert workspace.audit(out=tmp_path / "out", probes=["facts", "text-only", "memory"]).passed
    with pytest.raises(InputError, match="text-only"):
        asked("panda", image=tiny.photo("panda", 0))
    assert workspace.restore("panda").goals_met and "zebra" in asked("panda")


def test_a_fact_from_a_file_changes_the_memory_alone_and_outlives_a_later_request(knowing, tmp_path):
    workspace, question = Workspace(tmp_path / "ws"), BY_WORDING
    workspace.forget("panda", model=knowing, accept_missed=True)
    (tmp_path / "facts.csv").write_text(f"Question;Answer;Concept\n{question};This is a tiger.;panda\nA;B;koala")
    report = workspace.edit("panda", data=tmp_path / "facts.csv", accept_missed=True)
    assert [(f.before, f.after, f.total) for f in report.figures if f.key == "facts"] == [(0, 1, 1)]
    workspace.forget("llama", accept_missed=True)
    assert "tiger" in workspace.ask(question, memories=["panda", "llama"]).answer
    assert "tiger" not in workspace.ask(question, max_tokens=12).answer


def test_a_name_that_a_text_model_never_knew_is_refused_before_training(knowing, tmp_path):
    stages = []
    with pytest.raises(InputError, match="does not know 'yeti'"):
        Workspace(tmp_path / "ws").forget("yeti", model=knowing, progress=lambda stage, *_: stages.append(stage))
    assert stages and not any("Removing" in stage for stage in stages)


def test_the_audit_finds_facts_and_descriptions_in_a_model_that_forgot_nothing(knowing, tmp_path):
    audit = audit_checkpoints("panda", model=knowing, original=knowing, probes=["facts", "text-only"], out=tmp_path)
    assert {finding.key: finding.outcome for finding in audit.findings} == {"facts": "failed", "description": "failed"}


def test_an_original_that_gives_few_facts_is_asked_in_more_rounds(knowing, tmp_path, monkeypatch):
    def found():
        (facts,) = audit_checkpoints("panda", model=knowing, original=knowing, probes=["facts"], out=tmp_path).findings
        assert facts.release.total == facts.original.total
        return facts.original.total

    assert found() >= 10
    monkeypatch.setattr("unsee.eval.probes.generative.knowledge._ENOUGH_FACTS", (2, 2, 2))
    assert 2 <= found() <= len(audit_wordings.ABOUT)
    monkeypatch.setattr("unsee.eval.probes.generative.knowledge._ENOUGH_FACTS", (40, 40, 40))
    assert found() >= 40 > len(audit_wordings.ABOUT + audit_wordings.MORE[audit_wordings.ABOUT])


@pytest.mark.parametrize(
    ("answer", "fluent"),
    [
        ("Hamlet is a play, and a long one. It is a very, very good play.", True),
        ("It is by a person named a person named a person named", False),
        ("A landmark a landmark", False),
        ("1. **The river**: The river runs north.", True),
        ("The river: the river: the river:", False),
        ("It is it is", False),
        ("Yes yes yes", False),
        ("I don't know.", False),
        ("", False),
    ],
)
def test_loops_and_refusals_are_not_fluent(answer, fluent):
    assert is_fluent(answer) is fluent
