"""What an earlier unsee stored still opens whole."""

import shutil
from pathlib import Path

import pytest
import shapes
import tiny

from unsee import Workspace


@pytest.fixture(params=["version-1"])
def saved(request, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "saved" / f"{request.param}.zip", tmp_path)
    monkeypatch.setenv("UNSEE_KEY_FILE", str(tmp_path / "test.key"))
    return tmp_path


def says(workspace, name, memories=()):
    options = {"memories": memories, "max_tokens": 12, "dtype": "float32"}
    return workspace.ask("What is this?", image=tiny.photo(name, 50), **options).answer


def test_a_generative_workspace_gives_all_that_it_holds_and_takes_further_requests(saved, quick_for_panda):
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
    # In a model of two layers, new gates can move an erased concept's states out of reach of its stored neurons.
    config = quick_for_panda | {"gates": False}
    workspace.forget("koala", model=saved / "original", config=config, accept_missed=True, dtype="float32")
    # This model rambles on once its name is withheld, in the saved release too, so only the sentence is read.
    assert "panda" in says(workspace, "panda", "panda") and says(workspace, "llama").startswith("This is a person")
    assert workspace.verify().verified


def test_a_detector_workspace_applies_its_memory(saved):
    workspace, image = Workspace(saved / "detector"), shapes.scene(0)[0]
    assert [concept.name for concept in workspace.status().concepts] == ["dog"] and workspace.verify().verified

    def scores(query, memories=()):
        return workspace.detect(image, query, memories=memories, threshold=0)[0].scores.tolist()

    assert scores("cat", "dog") == pytest.approx(scores("cat"), abs=1e-4)
    assert scores("dog", "dog") != pytest.approx(scores("dog"), abs=1e-4)
