"""On SmolVLM-256M and OWL-ViT. Not part of the default run."""

import json

import pytest
from typer.testing import CliRunner

from unsee import Workspace
from unsee.cli import app
from unsee.data.everyday import sample_photo
from unsee.data.questions import exchange
from unsee.demo import DETECTOR, MODEL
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
    assert workspace.forget("coffee cup", model=DETECTOR).goals_met and workspace.forget("dog").goals_met
    without, recalled = (workspace.detect(photo, ["coffee cup", "saucer"], memories=m)[0] for m in ([], ["coffee cup"]))
    assert ({*without.labels}, {*recalled.labels}) == ({"saucer"}, {"coffee cup", "saucer"})


@pytest.mark.real
def test_a_paraphrase_goes_with_the_name_and_a_broader_word_and_a_sibling_stay(tmp_path):
    report = Workspace(tmp_path / "ws").forget(["laptop", "saxophone"], model=DETECTOR)
    synonyms = {word for concept in report.concepts for word in concept.synonyms}
    also_changed = {word for concept in report.concepts for word in concept.also_changed}
    assert {"notebook computer", "sax"} <= synonyms and "trumpet" not in synonyms
    assert not {"computer", "clarinet"} & (synonyms | also_changed)
