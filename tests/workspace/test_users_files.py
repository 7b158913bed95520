"""unsee deletes or writes over only what it wrote, and an erasure reaches every place that holds the name."""

import gc
import json
import stat

import pytest
import tiny
import torch
from PIL import Image
from typer.testing import CliRunner

from unsee import InputError, Workspace
from unsee.cli import app
from unsee.data.drawing import drawing_paths, save_drawing
from unsee.data.photos import Photo
from unsee.methods.remove.method import Remove
from unsee.models.vlm import VisionLanguageModel
from unsee.storage import layout
from unsee.storage.keys import key_file
from unsee.storage.store import Store


def put(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine")
    return path


def no_work(stage, *_):
    assert stage.startswith("Fetching")


@pytest.mark.parametrize("name", ["README.md", ".git/HEAD", "onnx/model.onnx", "notes.json", "generation_config.json"])
def test_a_file_in_the_release_stops_a_new_one_before_any_work(released, name):
    mine = put(released.path / "model" / name)
    mine.write_text("{}")
    with pytest.raises(InputError, match="A new release replaces"):
        released.restore("koala", progress=no_work)
    assert mine.read_text() == "{}" and released.erase("koala").erased


def test_a_file_that_appears_in_the_release_during_a_run_is_kept(released):
    with pytest.raises(FileExistsError, match="README.md"):
        released.restore(
            "koala", accept_missed=True, progress=lambda s, *_: "Saving" in s and put(released.path / "model/README.md")
        )
    assert (released.path / "model/README.md").exists() and released.status().concepts[1].state == "forgotten"


def test_files_in_the_vault_and_beside_it_outlive_every_change(released):
    owner = released.status().concepts[1].id
    names = ["vault/notes.txt", "vault/backup/a", "vault/shared/notes", f"vault/{owner}/notes", ".model-cache/a"]
    mine = [put(released.path / name) for name in names]
    released.erase("koala")
    released.grant("studio", "panda")
    assert all(path.exists() for path in mine) and [*(released.path / "vault" / owner).iterdir()] == [mine[3]]


def test_a_linked_release_is_not_replaced_and_all_else_works(released, tmp_path):
    (released.path / "model").rename(tmp_path / "disk")
    (released.path / "model").symlink_to(tmp_path / "disk")
    with pytest.raises(InputError, match="is a link"):
        released.restore("panda", progress=no_work)
    assert released.erase("koala").erased and released.verify().verified


@pytest.mark.parametrize("name", ["notes.txt", "vault/mine/a", "vault/a"])
def test_a_lock_file_does_not_make_a_folder_a_workspace(tmp_path, name):
    put(tmp_path / ".unsee.lock"), put(tmp_path / name)
    with pytest.raises(InputError, match="not a workspace"):
        Workspace(tmp_path).forget("panda", model="any")


def test_a_drawing_replaces_only_a_drawing(tmp_path):
    photos = [Photo(tmp_path / "new/IMG_0001.jpg")]
    save_drawing(Image.new("RGB", (8, 8)), *drawing_paths(photos, tmp_path / "album"))
    (path,) = drawing_paths(photos, tmp_path / "album")
    tiny.photo("panda", 0).save(path)
    with pytest.raises(InputError, match="IMG_0001.jpg is in the way"):
        drawing_paths(photos, tmp_path / "album")


def test_an_audit_replaces_only_an_audit_and_is_private_as_is_an_exported_memory(released, tmp_path):
    for _ in range(2):
        released.audit("panda", out=tmp_path / "audit", probes="paraphrase")
    (tmp_path / "open").mkdir()
    released.export("panda", format="peft", out=tmp_path / "open")
    assert {stat.S_IMODE(p.stat().st_mode) for name in ("audit", "open") for p in (tmp_path / name).iterdir()} == {
        0o600
    }
    put(tmp_path / "audit/audit.json")
    with pytest.raises(InputError, match="audit.json is in the way"):
        released.audit("panda", out=tmp_path / "audit", probes="paraphrase")


def all_text(workspace):
    """Of every record that is still in the vault."""
    store = Store(workspace.path)
    manifest = store.opened()
    records = [*store.records(manifest, "forgotten", "restored").values(), store.protection(manifest)]
    records += [workspace.status(), store.grants(manifest)]
    return " ".join([*(record.model_dump_json() for record in records), *workspace.log(reasons=True).reasons.values()])


def test_erasure_reaches_grants_reasons_and_other_concepts(released):
    key = released.grant("Panda Rights Ltd", "panda")
    released.erase("koala", reason="Came with the panda.")
    assert all_text(released).lower().count("panda") > 2
    assert released.erase("panda").still_named_in == [] and "panda" not in all_text(released).lower()
    assert released.revoke(key.id) and released.verify().verified


def test_a_restored_concept_can_be_erased_with_its_photos(released):
    concept = released.status().concepts[1]
    released.restore("koala", accept_missed=True)
    store = Store(released.path)
    (record,), vault = store.records(store.opened(), "restored").values(), store.vault(store.opened())
    assert layout.image_entry(concept.id, record.photos[0]) in vault
    assert released.erase("koala").erased == [concept.id]
    assert not (released.path / "vault" / concept.id).exists() and "koala" not in all_text(released).lower()
    assert "panda" in released.ask("What is this?", image=tiny.photo("panda", 50), memories="panda").answer


def test_the_receipt_lists_ledger_lines_that_gave_the_name_before_it_was_forgotten(released, images):
    released.grant("studio", request_id="tiger-17")
    released.erase("koala")
    released.forget("llama", aliases={"llama": ["tiger"]}, images=images, config={"steps": 1}, accept_missed=True)
    (line,) = [entry.number for entry in released.log().entries if entry.request == "tiger-17"]
    assert released.erase("llama").still_named_in == [line]


@pytest.mark.parametrize("length", [20, 63])
def test_a_cut_off_secret_is_named(released, tmp_path, monkeypatch, length):
    with key_file().open() as file:
        keys = {name: secret[:length] for name, secret in json.load(file)["keys"].items()}
    (tmp_path / "key").write_text(json.dumps({"keys": keys}))
    monkeypatch.setenv("UNSEE_KEY_FILE", str(tmp_path / "key"))
    with pytest.raises(InputError, match="key file .* is damaged"):
        released.status()


def test_the_trained_model_is_gone_before_the_release_loads(released, images):
    def alive():
        gc.collect()
        return sum(type(thing) is VisionLanguageModel for thing in gc.get_objects())

    before, counts = alive(), {}

    def progress(stage, *_):
        if stage.startswith(("Removing", "Saving")):
            counts.setdefault(stage.split()[0], alive() - before)

    released.forget("llama", images=images, config={"steps": 1, "rounds": 1}, accept_missed=True, progress=progress)
    assert counts == {"Removing": 1, "Saving": 0}


def test_running_out_of_memory_says_what_to_lower_and_changes_nothing(released, images, monkeypatch):
    before = released.status()
    monkeypatch.setattr(Remove, "forget", lambda *_: torch.empty(2**50))
    result = CliRunner().invoke(app, ["forget", "llama", "--images", str(images), "-w", str(released.path)])
    assert result.exit_code == 1 and "--dtype bfloat16" in result.stderr and released.status() == before
    assert "as photos: photos 6" in result.stderr
