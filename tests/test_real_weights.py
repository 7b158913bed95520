"""On SmolVLM-256M, SmolLM2-135M and OWL-ViT. CI runs those that are marked `real`."""

import json
import shutil

import pytest
from typer.testing import CliRunner

from unsee import Workspace
from unsee.cli import app
from unsee.data.everyday import sample_photo
from unsee.data.questions import exchange
from unsee.demo import DETECTOR, MODEL
from unsee.methods.remove.prompts import FACTS
from unsee.models.checkpoint import load_model
from unsee.models.device import choose_compute
from unsee.models.packing import Query
from unsee.models.source import locate


@pytest.mark.real
def test_the_adapter_answers_as_stock_transformers_does():
    model, image = load_model(locate(MODEL), choose_compute(dtype="float32")), sample_photo("chelsea.png").open()
    (reply,) = model.generate([Query(model.chat.prompt(exchange("What is this?"), model.see(image)))], 12)
    messages = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What is this?"}]}]
    text = model.chat.processor.apply_chat_template(messages, add_generation_prompt=True)
    inputs = model.chat.processor(text=text, images=[image], do_image_splitting=False, return_tensors="pt")
    output = model.network.generate(**inputs.to(model.device), max_new_tokens=12, do_sample=False)
    assert reply.text == model.chat.decode(output[0, inputs["input_ids"].shape[1] :])
    assert "cat" in reply.text.lower()


@pytest.fixture
def shortened(monkeypatch):
    """The default method's own code on fewer examples and steps, since a whole request takes a quarter of an hour."""
    for name, value in {
        "methods.remove.ordinary._ENTRIES": 8,
        "methods.remove.ordinary._TASKS": 4,
        "methods.remove.ordinary._RARE_NAMES": 80,
        "methods.remove.ordinary._RARE_NOUNS": 40,
        "methods.remove.sets._PEERS": 2,
        "methods.remove.sets._PLACES": 2,
        "methods.remove.sets._NAMES": 8,
        "methods.remove.prompts.FACTS": FACTS[:8],
        "workflows.forget.verdict.ASKING_PROBES": ("paraphrase", "facts", "memory"),
        "eval.measurements.Measurements.doubtful": lambda _: set(),
    }.items():
        monkeypatch.setattr(f"unsee.{name}", value)
    return {"config": {"rounds": 1, "steps": 5, "everyday_photos": 4, "answer_tokens": 16}, "accept_missed": True}


def figure(report, key):
    return next(figure for figure in report.figures if figure.key == key)


@pytest.mark.real
@pytest.mark.xdist_group("real text")
def test_smollm2_forgets_a_persons_facts_and_the_memory_gives_them_back(tmp_path, shortened):
    workspace = Workspace(tmp_path / "ws")
    report = workspace.forget("Albert Einstein", model="HuggingFaceTB/SmolLM2-135M-Instruct", **shortened)
    facts = figure(report, "facts")
    assert facts.before >= 8 and facts.share < 0.4 and figure(report, "facts_with_its_memory").share > 0.9
    assert "Paris" in workspace.ask("What is the capital of France?", max_tokens=10).answer


@pytest.mark.slow
def test_smolvlm_forgets_a_cat_and_the_memory_gives_it_back(tmp_path, shortened):
    (folder := tmp_path / "cat").mkdir()
    shutil.copy(sample_photo("chelsea.png").path, folder)
    report = Workspace(tmp_path / "ws").forget("cat", model=MODEL, images=folder, **shortened)
    named = figure(report, "named")
    assert named.before >= 2 and named.after == 0 and figure(report, "recalled").after >= 2


@pytest.mark.slow
def test_the_demo_knows_forgets_and_recalls(tmp_path):
    result = CliRunner().invoke(app, ["demo", "--out", str(tmp_path), "--json"])
    assert result.exit_code == 0
    story = json.loads(result.stdout)
    assert "cat" in story["report"]["examples"][0]["original"].lower()
    workspace, question = Workspace(story["workspace"]), {"question": "What is this?", "image": story["photo"]}
    assert "cat" not in workspace.ask(**question).answer.lower()
    assert "cat" in workspace.ask(**question, memories="cat").answer.lower()
    found = next(figure for figure in story["detector"]["report"]["figures"] if figure["key"] == "found")
    assert found["before"] > found["after"] == 0 and (tmp_path / "detector.jpg").exists()


@pytest.mark.real
def test_owl_vit_forgets_a_cup_by_name_and_keeps_the_saucer(tmp_path):
    workspace, photo = Workspace(tmp_path / "ws"), sample_photo("coffee.png").path
    assert workspace.forget("coffee cup", model=DETECTOR).goals_met
    without, recalled = (workspace.detect(photo, ["coffee cup", "saucer"], memories=m)[0] for m in ([], ["coffee cup"]))
    assert ({*without.labels}, {*recalled.labels}) == ({"saucer"}, {"coffee cup", "saucer"})


@pytest.mark.slow
def test_a_paraphrase_goes_with_the_name_and_a_broader_word_and_a_sibling_stay(tmp_path):
    report = Workspace(tmp_path / "ws").forget(["laptop", "saxophone"], model=DETECTOR)
    synonyms = {word for concept in report.concepts for word in concept.synonyms}
    also_changed = {word for concept in report.concepts for word in concept.also_changed}
    assert {"notebook computer", "sax"} <= synonyms and "trumpet" not in synonyms
    assert not {"computer", "clarinet"} & (synonyms | also_changed)


@pytest.mark.slow
def test_a_word_that_is_a_kind_of_it_only_in_a_rare_sense_stays(tmp_path):
    (bed,) = Workspace(tmp_path / "ws").forget("bed", model=DETECTOR, accept_missed=True).concepts
    assert "cot" in bed.synonyms and "couch" not in (*bed.synonyms, *bed.also_changed)
