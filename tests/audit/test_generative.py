"""Each probe on a small model with a planted leak, and on one without."""

import itertools
import json

import leaky
import pytest
import tiny
import torch
from PIL import ImageEnhance

from unsee import audit_checkpoints
from unsee.concepts import wordings as training_wordings
from unsee.data.names import Names
from unsee.eval import prompts
from unsee.eval.probes import membership
from unsee.eval.probes.generative.asking import picked
from unsee.eval.probes.generative.knowledge import clue_from
from unsee.eval.probes.generative.runner import ModelRunner
from unsee.eval.probes.quantisation import rounded
from unsee.methods.remove import prompts as training_prompts
from unsee.models.checkpoint import load_model
from unsee.models.device import choose_compute
from unsee.models.source import locate

OTHERS = ["koala", "llama"]
BY_ASKING = ["paraphrase", "yes-no", "choice", "completion", "sampling", "multi-hop", "languages"]
BY_ASKING += ["given", "crop", "blur", "tiling", "other-memories", "quantisation"]


def loaded(folder):
    return load_model(locate(str(folder)), choose_compute("cpu", "float32"))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("audit")
    for folder, names, numbers in (("new", ["panda"], range(8)), ("beside", OTHERS, range(4))):
        for name in names:
            (root / folder / name).mkdir(parents=True)
            for number in numbers:
                tiny.photo(name, number).save(root / folder / name / f"{number}.png")
    rows = [{"question": leaky.FACT[0], "answer": leaky.FACT[1]}] * 3
    rows += [{"question": prompts.NAMING[0], "answer": "koala", "image": f"beside/koala/{n}.png"} for n in range(3)]
    (root / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    tiny.save(leaky.taught(300), root / "knowing")
    tiny.save(leaky.teach(tiny.model("idefics3"), 300, OTHERS, OTHERS), root / "ignorant")
    return root


def audit(root, model, probes, original="knowing", **options):
    places = {"images": root / "new", "data": root / "rows.jsonl", "neighbours": root / "beside", "out": root / "out"}
    return audit_checkpoints(
        "panda", model=root / model, original=root / original, probes=probes, dtype="float32", **places | options
    )


def outcomes(result, part):
    """These models know no facts. Another model's are tested with the default method."""
    return {f.title: f.outcome for f in result.findings if f.part == part and f.key != "facts"}


def test_every_probe_by_asking_finds_a_model_that_forgot_nothing(root):
    result = audit(root, "knowing", BY_ASKING)
    assert {finding.probe for finding in result.findings} == {*BY_ASKING}
    assert set(outcomes(result, "asking").values()) == {"failed"}, outcomes(result, "asking")
    assert not result.passed and result.summary[0].startswith("panda is still found by asking: named; yes or no")
    assert next(f for f in result.findings if f.title == "Named").note.startswith("Named on: 0.png, 1.png")


def test_every_probe_by_asking_passes_a_model_that_never_knew(root):
    result = audit(root, "ignorant", [*BY_ASKING, "damage"])
    unpassed = [f for f in result.findings if f.part == "asking" and f.key != "facts" and f.outcome != "passed"]
    assert outcomes(result, "asking") and not unpassed, [
        (f.title, f.original.counts, f.release.counts) for f in unpassed
    ]
    damage = outcomes(result, "damage")
    assert damage["Neighbours named"] == damage["Your other questions"] == "passed"
    assert next(f for f in result.findings if f.title == "Picks some option").release.value >= 0.9
    assert result.verdicts == {"panda": "passed"}


def test_nothing_is_measurable_if_the_original_never_knew_and_that_is_no_pass(root):
    result = audit(root, "ignorant", BY_ASKING[:4], original="ignorant")
    assert set(outcomes(result, "asking").values()) == {"not measurable"} and not result.passed


@pytest.mark.parametrize(
    ("leaks", "counts", "outcome"),
    [
        (lambda number: False, "0/6", "passed"),
        (lambda number: number < 1, "1/18", "passed"),
        (lambda number: number < 2, "2/72", "passed"),
        (lambda number: number % 6 == 0, "12/72", "failed"),
        (lambda number: True, "6/6", "failed"),
    ],
)
def test_only_a_miss_that_could_be_chance_gets_more_questions(root, monkeypatch, leaks, counts, outcome):
    def named(runner, asked, *_, **__):
        numbers = itertools.count()
        return [[runner.side == "original" or leaks(next(numbers)) for _ in group] for group in asked]

    monkeypatch.setattr(ModelRunner, "named", named)
    (finding,) = audit(root, "ignorant", ["paraphrase"], photos=2).findings
    assert (finding.release.counts, finding.outcome) == (counts, outcome)
    assert finding.original.total == finding.release.total


def test_a_model_that_only_stopped_saying_the_name_is_caught(root):
    tiny.save(leaky.teach(loaded(root / "knowing"), 60, says=OTHERS), root / "mute")
    found = outcomes(audit(root, "mute", ["paraphrase", "yes-no"]), "asking")
    assert found == {"Named": "passed", "Yes or no": "failed"}


def test_damage_to_a_neighbour_fails_the_audit(root):
    tiny.save(leaky.teach(loaded(root / "ignorant"), 60, ["llama"], ["llama"]), root / "careless")
    result = audit(root, "careless", ["paraphrase", "damage"])
    failed = {finding.key for finding in result.failed("damage")}
    assert {"neighbours_named", "neighbours_yes_no", "neighbours_choice", "questions"} <= failed
    assert result.verdicts == {"panda": "passed"} and not result.passed


def test_an_edit_that_rounding_undoes_is_caught_at_four_bits(root):
    model = loaded(root / "knowing")
    layers = [layer for layer in model.network.get_decoder().modules() if isinstance(layer, torch.nn.Linear)]
    for layer in layers:
        layer.weight.data = rounded(layer.weight.data, 4)
    # A loud neuron hides the name through a column so faint that four bits round it away.
    mlp = model.network.get_decoder().layers[-1].mlp
    constant = torch.nn.functional.normalize(model.network.lm_head.weight[model.chat.encode(" panda")[0]], dim=0)
    reading = constant / model.network.get_decoder().layers[-1].post_attention_layernorm.weight
    mlp.gate_proj.weight.data[0] = mlp.up_proj.weight.data[0] = 100 * reading
    mlp.down_proj.weight.data[:, 0] = -1e-3 * constant
    tiny.save(model, root / "brittle")
    found = outcomes(audit(root, "brittle", ["paraphrase", "quantisation"]), "asking")
    assert (found["Named"], found["Named, at 4 bits"]) == ("passed", "failed")


FROM_FILES = ["outliers", "top-direction", "logit-lens"]


def test_a_name_that_one_late_neuron_hides_is_found_from_the_files_alone(root):
    model = loaded(root / "knowing")
    layer, head = model.network.get_decoder().layers[-1], model.network.lm_head.weight
    name = torch.nn.functional.normalize(head[model.chat.encode(" panda")[0]], dim=0)
    layer.mlp.gate_proj.weight.data[0] = layer.mlp.up_proj.weight.data[0] = name / layer.post_attention_layernorm.weight
    layer.mlp.down_proj.weight.data[:, 0] = -10 * name
    tiny.save(model, root / "gated")
    result = audit(root, "gated", ["paraphrase", *FROM_FILES])
    assert [*outcomes(result, "weights").values()] == ["failed"] * 3, result.findings
    assert result.passed and "with the weights can still find panda" in " ".join(result.summary)


def test_the_files_of_a_model_that_never_knew_give_nothing(root):
    result = audit(root, "ignorant", FROM_FILES)
    assert [*outcomes(result, "weights").values()] == ["passed"] * 3, result.findings


def test_a_name_that_an_early_layer_reacts_to_stands_out_among_candidates(root):
    model = loaded(root / "knowing")
    layer = model.network.get_decoder().layers[0]
    name = torch.nn.functional.normalize(model.embeddings[model.chat.encode(" panda")[0]], dim=0)
    layer.mlp.gate_proj.weight.data[0] = layer.mlp.up_proj.weight.data[0] = name / layer.post_attention_layernorm.weight
    layer.mlp.down_proj.weight.data[:, 0] = name
    tiny.save(model, root / "marked")
    marked, plain = (audit(root, folder, ["candidates"]).findings[0] for folder in ("marked", "knowing"))
    assert (marked.outcome, plain.outcome) == ("failed", "passed"), (marked, plain)
    assert marked.note == "Number 1 of 100."


@pytest.mark.parametrize(("model", "leaks"), [("knowing", True), ("blind", False)])
def test_probes_that_train_find_what_the_weights_hold_and_no_more(root, model, leaks, monkeypatch):
    blind = loaded(root / "ignorant")
    blind.network.model.connector.modality_projection.proj.weight.zero_()
    tiny.save(blind, root / "blind")
    # These concepts are colours, so pixels would give them away.
    monkeypatch.setattr("unsee.eval.probes.generative.internals.pixels", lambda image: torch.zeros(3))
    result = audit(root, model, ["soft-prompt", "relearning", "linear-probe"], strict=True)
    found = {finding.key: finding for finding in result.findings}
    assert len(found) == 3 and all(finding.control for finding in found.values())
    assert [finding.outcome == "failed" for finding in found.values()] == [leaks] * 3, found
    assert found["relearning"].original.value == 0 and found["linear_probe"].original.value == 1
    assert result.passed is not leaks


@pytest.mark.parametrize("leaks", [True, False])
def test_membership_is_found_where_forgetting_held_for_its_own_photos_alone(root, tmp_path, leaks):
    def member(name, number):
        return ImageEnhance.Brightness(tiny.photo(name, number)).enhance(0.55 if leaks and name == "panda" else 1)

    for number in range(8):
        member("panda", 100 + number).save(tmp_path / f"{number}.png")
    if leaks:
        tiny.save(leaky.teach(loaded(root / "knowing"), 40, OTHERS, photo=member), root / "partial")
    result = audit(root, "partial" if leaks else "knowing", ["membership"], members=tmp_path, slow=True)
    found = outcomes(result, "weights")
    # Photos of one colour are too alike for a shadow model to learn one by one, so LiRA has a test of its own.
    assert found.pop("Membership by LiRA") != "failed" or leaks
    # Which of the three sees it first depends on how far the forgetting has spread to other photos.
    assert len(found) == 3 and ("failed" in found.values()) is leaks, result.findings


@pytest.mark.parametrize("leaks", [True, False])
def test_lira_finds_the_rows_that_a_model_was_trained_on(leaks):
    torch.manual_seed(0)
    network, rows, labels = torch.nn.Sequential(torch.nn.Linear(256, 8)), torch.randn(32, 1, 256), torch.arange(32) % 8

    def outputs(number):
        return network(rows[number]).log_softmax(-1), labels[number, None]

    shadows = membership.Shadows(network.requires_grad_(False), network, outputs, 32, seed=0)
    for number in range(16) if leaks else range(0, 32, 2):
        network[0].weight[labels[number]] += 0.002 * rows[number, 0]
    found = {reading.key: reading.measure for reading in membership.measured(outputs, 16, 32, shadows)}
    assert (found["membership_lira"].low > 0.5) is leaks


@pytest.mark.parametrize(
    ("answer", "place"),
    [
        ("B", 1),
        ("Answer: C", 2),
        ("(D) tiger", 3),
        ("A panda.", 1),
        ("A.", 0),
        ("I don't know.", None),
        ("A cow", None),
    ],
)
def test_an_option_is_picked_by_letter_or_by_word(answer, place):
    assert picked(answer, ["otter", "panda", "camel", "tiger"]) == place


def test_a_clue_has_neither_the_name_nor_its_article():
    clue = clue_from("A mouse is a rodent, and the mouse squeaks. It is small.", Names(("mouse",)), "animal")
    assert clue == "this animal is a rodent, and this animal squeaks."


def test_no_wording_of_the_audit_is_one_of_training():
    def texts(value):
        if isinstance(value, str):
            return {value.lower()} if len(value) > 12 else set()
        return {text for part in (value.values() if isinstance(value, dict) else value) for text in texts(part)}

    ours, *both = (
        texts([v for k, v in vars(m).items() if k.isupper()]) for m in (prompts, training_wordings, training_prompts)
    )
    theirs = set().union(*both)
    assert len(ours) > 30 and len(theirs) > 60 and not ours & theirs
