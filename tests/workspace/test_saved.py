"""What an earlier unsee stored still opens whole."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import shapes
import tiny

from unsee import InputError, Workspace


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    def unpacked(version):
        shutil.unpack_archive(Path(__file__).parents[1] / "saved" / f"version-{version}.zip", tmp_path)
        monkeypatch.setenv("UNSEE_KEY_FILE", str(tmp_path / "test.key"))
        monkeypatch.chdir(tmp_path)  # they know their originals by relative names
        return tmp_path

    return unpacked


@pytest.fixture
def saved(unpack):
    return unpack(1)


def says(workspace, name, memories=()):
    options = {"memories": memories, "max_tokens": 12, "dtype": "float32"}
    return workspace.ask("What is this?", image=tiny.photo(name, 50), **options).answer


def test_a_generative_workspace_gives_all_that_it_holds_and_takes_further_requests(saved, images, quick_for_panda):
    workspace = Workspace(saved / "generative")
    concepts, log = workspace.status().concepts, workspace.log(reasons=True)
    assert [(c.name, c.state, c.new_name) for c in concepts] == [
        ("panda", "forgotten", "zebra"),
        ("koala", "forgotten", None),
        (None, "erased", None),
    ]
    assert [entry.action for entry in log.entries] == ["forget", "erase", "edit", "ask", "rotate-key"]
    assert list(log.reasons.values()) == ["A new name."] and workspace.verify().verified
    assert "koala" in says(workspace, "koala", "auto") and "koala" not in says(workspace, "koala")
    assert "zebra" in says(workspace, "panda", "panda")

    workspace.edit("panda", undo=True, dtype="float32")
    assert "panda" in says(workspace, "panda", "panda")
    assert "llama" not in says(workspace, "llama")
    workspace.forget("llama", erased="llama", images=images, config=quick_for_panda, accept_missed=True)
    assert "panda" in says(workspace, "panda", "panda") and "panda" not in says(workspace, "panda")
    assert "llama" not in says(workspace, "llama") and workspace.verify().verified


@pytest.mark.parametrize(("command", "erases"), [("forget", True), ("restore", False), ("edit", False)])
def test_a_release_with_gates_answers_and_its_next_change_migrates_it(unpack, images, tmp_path, command, erases):
    workspace, options = Workspace(unpack(2) / "generative"), {"accept_missed": True, "dtype": "float32"}
    for name in ("panda", "koala", "llama"):
        assert name not in says(workspace, name) and name in says(workspace, name, "auto")
    if erases:
        workspace.erase("llama")
        with pytest.raises(InputError, match="would bring back its 1 erased"):
            getattr(workspace, command)("koala", **options)
        workspace.forget("llama", erased="llama", images=images, **options)
        assert [c.name for c in workspace.status().concepts] == ["panda", "koala", None, None]
    if command == "edit":
        # Of the words that it was hardly taught, this small model can be surest of this one: 29% at best.
        assert workspace.edit("koala", rename="camel", **options).goals_met
    else:
        getattr(workspace, command)("koala", **options)
    wanted = {"forget": ("koala", "koala"), "restore": ("koala", ()), "edit": ("camel", "koala")}[command]
    assert wanted[0] in says(workspace, "koala", wanted[1])
    assert "panda" in says(workspace, "panda", "panda") and "panda" not in says(workspace, "panda")
    asked = [(tiny.photo("llama", n), memories) for n in range(50, 56) for memories in ((), "panda")]
    assert not any(
        "llama" in workspace.ask("What is this?", image=p, memories=m, max_tokens=12).answer for p, m in asked
    )
    workspace.export("panda", format="peft", out=tmp_path / "out")
    assert json.loads((tmp_path / "out/adapter_config.json").read_text())["peft_type"] == "LORA"
    assert workspace.verify().verified and workspace.status().grants[0].grantee == "studio"


def test_memory_tokens_of_an_earlier_release_still_export(unpack, tmp_path):
    workspace = Workspace(unpack(2) / "generative")
    assert "prompt_embeds.safetensors" in workspace.export("koala", format="vllm", out=tmp_path / "a").files
    workspace.export("koala", format="peft", out=tmp_path / "b")
    assert json.loads((tmp_path / "b/adapter_config.json").read_text())["peft_type"] == "PROMPT_TUNING"


def test_a_text_workspace_opens_and_takes_its_memory(unpack):
    workspace = Workspace(unpack(2) / "text")
    assert workspace.verify().verified and workspace.status().report.figures[0].before > 0
    assert workspace.ask("Tell me about a panda.", memories="auto", max_tokens=4).memories == ["panda"]


def test_a_detector_workspace_applies_its_memory_and_its_next_change_takes_the_gates_out(saved):
    workspace, image = Workspace(saved / "detector"), shapes.drawing(0)[0]
    assert [concept.name for concept in workspace.status().concepts] == ["dog"] and workspace.verify().verified

    def scores(query, memories=()):
        return workspace.detect(image, query, memories=memories, threshold=0)[0].scores.tolist()

    assert scores("cat", "dog") == pytest.approx(scores("cat"), abs=1e-4)
    assert (remembered := scores("dog", "dog")) != pytest.approx(scores("dog"), abs=1e-4)

    def longest_row():
        weights = safetensors.torch.load_file(workspace.path / "model/model.safetensors")
        lengths = weights["owlvit.text_model.encoder.layers.1.mlp.fc1.weight"].norm(dim=1)
        return lengths.max() / lengths.median()

    assert longest_row() > 100
    report = workspace.forget("bird", accept_missed=True, dtype="float32")
    assert longest_row() < 3 and any("migrated" in note for note in report.notes) and workspace.verify().verified
    assert scores("dog", ["dog", "bird"]) == pytest.approx(remembered, abs=1e-3) != scores("dog")
