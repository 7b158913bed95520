"""What happens to a memory after `forget`, on small models."""

import json

import pytest
import tiny
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

from unsee import InputError, Workspace
from unsee.cli import app
from unsee.files import digest_files
from unsee.storage.store import Store


def says(workspace, name, question="Which one is it, then?", **options):
    return workspace.ask(question, image=tiny.photo(name, 50), max_tokens=12, **options).answer


def run(*words, **options):
    return CliRunner().invoke(app, [str(word) for word in words], **options)


def decrypted(workspace):
    """The records that the master key opens."""
    store = Store(workspace.path)
    manifest = store.opened()
    records = store.records(manifest, "forgotten", "restored").values()
    raw = [store.report(manifest), store.protection(manifest), workspace.log(reasons=True), *records]
    return " ".join(record.model_dump_json() for record in raw).lower()


def test_no_file_outside_the_release_names_a_concept(released):
    released.restore("koala", reason="The koala's owner withdrew.")
    for path in released.path.rglob("*"):
        if path.is_file() and path.parent.name != "model":
            assert not any(
                name in path.read_bytes().lower() + path.name.encode() for name in (b"panda", b"koala", b"llama")
            )
    assert "koala's owner" in decrypted(released)


def test_an_erased_concept_loses_its_name_and_stays_forgotten_through_a_later_request(released, images, quick):
    released.edit("panda", facts={"Why?": "A"}, config={"edit_steps": 1}, accept_missed=True, reason="For pandas.")
    concept_id = released.status().concepts[0].id
    assert run("erase", "panda", "-w", released.path).exit_code == 2 and "panda" in decrypted(released)
    assert json.loads(run("erase", "Panda", "-w", released.path, "--json", input="y\n").stdout)["erased"] == [
        concept_id
    ]
    assert "panda" not in decrypted(released) and not (released.path / "vault" / concept_id).exists()
    assert released.status().concepts[0].model_dump(include={"name", "state"}) == {"name": None, "state": "erased"}
    for typed, message in (("panda", "may have been erased"), (concept_id, "was erased")):
        result = run("restore", typed, "-w", released.path)
        assert result.exit_code == 2 and message in result.stderr

    config = quick | {"general_words": {"llama": "animal"}}
    report = released.forget("llama", images=images, config=config, accept_missed=True)
    assert any("cannot be measured again" in note for note in report.notes)
    for memories in ([], ["koala"], ["llama"], ["koala", "llama"]):
        assert "panda" not in says(released, "panda", memories=memories)
    for name in ("koala", "llama"):
        assert name not in says(released, name) and name in says(released, name, memories=name)
    assert released.verify().verified


def test_an_erased_concept_stays_gone_when_another_is_forgotten_again_or_restored(released, quick):
    def times_named():
        return sum("panda" in released.ask("What is this?", image=tiny.photo("panda", n)).answer for n in range(50, 62))

    assert "panda" in says(released, "panda", memories="panda")
    released.erase("panda")
    released.forget("koala", config=quick | {"general_words": {}}, accept_missed=True)
    assert times_named() == 0 and "koala" not in says(released, "koala")
    with pytest.raises(InputError, match="bring this workspace's erased concepts back"):
        released.forget("koala", method="dsm", images=released.path.parent)
    released.restore("koala", accept_missed=True)
    assert times_named() == 0 and "koala" in says(released, "koala")


def test_restoring_every_concept_gives_the_original_with_no_training(released, original):
    stages = []
    assert released.restore(["panda", "koala"], progress=lambda now, *_: stages.append(now)).goals_met
    before, after = (load_file(folder / "model.safetensors") for folder in (original, released.path / "model"))
    torch.testing.assert_close(after, before, atol=1e-6, rtol=0)
    assert not any("Removing" in stage for stage in stages)


def test_restore_gives_one_concept_back_and_it_can_be_forgotten_again_without_photos(released, quick):
    old, report = released.status(), released.restore("koala")
    assert report.goals_met and report.figures[0].before > 0 and report.release != old.release
    assert "koala" in says(released, "koala") and "panda" not in says(released, "panda")
    assert "panda" in says(released, "panda", memories="panda")
    with pytest.raises(InputError, match="'koala' was restored"):
        says(released, "koala", memories="koala")
    assert [concept.state for concept in released.status().concepts] == ["forgotten", "restored"]
    released.forget("koala", config=quick, accept_missed=True)
    assert released.status().concepts == old.concepts and "koala" not in says(released, "koala")


def test_dsm_says_why_it_cannot_restore_and_hands_an_erased_edit_on(original, images, quick_for_panda, tmp_path):
    options = {"images": images, "method": "dsm", "accept_missed": True}
    # Another word of the answer can give way in place of the name, so a user tries other rates too.
    for rate in (1e-3, 3e-3, 1e-2, 3e-2):
        config = quick_for_panda | {"rounds": 1, "memory_tokens": 2, "learning_rate": rate, "ascent_cap": 12}
        workspace = Workspace(tmp_path / str(rate))
        if (figure := workspace.forget("panda", model=original, config=config, **options).figures[0]).after == 0:
            break
    assert figure.before > 0 == figure.after
    with pytest.raises(InputError, match="mix all concepts"):
        workspace.restore("panda")
    workspace.erase("panda")
    workspace.forget("koala", config=config | {"steps": 1, "learning_rate": 1e-4, "general_words": {}}, **options)
    assert "panda" not in says(workspace, "panda")


def test_a_rename_changes_the_memory_alone_composes_and_is_rolled_back(released):
    before = digest_files(released.path.glob("model/*"))
    assert released.edit("panda", rename="zebra").goals_met
    assert digest_files(released.path.glob("model/*")) == before
    for memories in (["panda"], ["koala", "zebra"]):
        assert "zebra" in says(released, "panda", memories=memories)
    assert "koala" in says(released, "koala", memories=["panda", "koala"]) and "zebra" not in says(released, "panda")
    assert "zebra" not in says(released, "llama", memories="panda")
    released.restore("koala", accept_missed=True)
    assert "zebra" in says(released, "panda", memories="panda")
    assert run("edit", "panda", "--undo", "-w", released.path).exit_code == 0
    assert "panda" in says(released, "panda", memories="panda")
    assert [e.action for e in released.log().entries if e.workspace] == ["forget", "edit", "restore", "undo-edit"]


def test_an_edit_that_misses_its_goal_changes_nothing(released):
    before = released.status()
    assert not released.edit("panda", rename="zebra", config={"edit_steps": 1, "edit_learning_rate": 1e-9}).released
    assert released.status() == before


def test_auto_takes_the_memory_that_fits_and_none_when_none_does(released):
    def taken(name, question="What is this?"):
        return released.ask(question, image=name and tiny.photo(name, 50), memories="auto", max_tokens=1).memories

    assert [taken(name) for name in ("panda", "koala", "llama", "blur", None)] == [["panda"], ["koala"], [], [], []]
    assert taken("koala", "Is it one of the pandas?") == ["panda", "koala"]
    released.erase("koala")
    assert "koala" not in taken("koala")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["edit", "panda"], "Give --rename, --fact or --data"),
        (["edit", "panda", "--undo"], "no edit to roll back"),
        (["edit", "panda", "--fact", "Why?", " "], "neither empty"),
        (["edit", "panda", "--rename", "PANDA"], "its own name"),
        (["detect", "x.jpg", "--query", "x"], "Use `unsee ask`"),
        (["log", "--public-key", "nowhere"], "not an Ed25519 public key"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(released, words, message):
    result = run(*words, "-w", released.path)
    assert result.exit_code == 2 and message in result.stderr
