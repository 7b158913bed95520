"""A change lands whole or not at all, and a workspace that cannot be read says why."""

import errno
import itertools
import json
import os
import shutil

import pytest

from unsee import InputError, Workspace
from unsee.files import locked
from unsee.storage import layout
from unsee.storage.attribution import Attribution
from unsee.storage.store import Store


class Killed(BaseException):
    pass


def failing(patch, at, kill):
    """The disk is full at one write. After a kill, nothing more is written, not even by a `finally`."""
    count = itertools.count()

    def guarded(real):
        def call(*given, **options):
            number = next(count)
            if number == at or (kill and number > at):
                raise Killed if kill else OSError(errno.ENOSPC, "No space left on device")
            return real(*given, **options)

        return call

    for name in ("replace", "rename", "unlink", "rmdir", "mkdir"):
        patch.setattr(os, name, guarded(getattr(os, name)))
    patch.setattr(os, "fsync", guarded(lambda descriptor: None))
    return count


def state(path):
    """Everything that it holds, each part read as a user's command would."""
    workspace, store = Workspace(path), Store(path)
    if store.manifest() is None:
        store.check_usable()
        return None
    status, manifest = workspace.status(), store.opened()
    assert workspace.verify().problems == []
    vault, records = store.vault(manifest), store.records(manifest)
    memories = [vault.get(layout.current_memory(id_, manifest.edition, d)) for id_, d in records.items()]
    erased = [(path / "vault" / concept.id).exists() for concept in manifest.having("erased")]
    return status.concepts, status.release, status.report, memories, erased, status.ledger_entries


def recorded(action, folder, monkeypatch):
    """Run a long command once, up to its commit. The result makes that commit again."""
    calls = []

    def keep(store, draft, *rest):
        calls.append((draft, *rest))
        if store.staging(draft.edition).exists():
            shutil.copytree(store.staging(draft.edition), folder)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "commit", keep)
        action()

    def commit(workspace):
        store = Store(workspace.path)
        with store.changing(store.manifest()):
            if folder.exists():
                shutil.copytree(folder, store.staging(calls[0][0].edition), dirs_exist_ok=True)
            store.commit(*calls[0])

    return commit


@pytest.mark.parametrize("kill", [False, True], ids=["full disk", "kill"])
@pytest.mark.parametrize("action", ["first forget", "restore", "edit", "erase", "rotate", "use"])
def test_a_failure_at_any_write_leaves_it_as_before_or_as_after(
    released, shape_finder, tmp_path, monkeypatch, action, kill
):
    monkeypatch.setenv("UNSEE_KEY_FILE", shutil.copy(os.environ["UNSEE_KEY_FILE"], str(tmp_path / "key")))
    start = Workspace(tmp_path / "new") if action == "first forget" else released
    long = {
        "first forget": lambda: start.forget("circle", model=shape_finder, accept_missed=True),
        "restore": lambda: start.restore("koala", reason="Withdrawn.", accept_missed=True),
        "edit": lambda: start.edit("koala", rename="zebra", config={"edit_steps": 1}, accept_missed=True),
    }
    change = {
        "erase": lambda workspace: workspace.erase("koala", reason="Final."),
        "rotate": lambda workspace: workspace.rotate_key(),
        "use": lambda w: Store(w.path).record_use(Store(w.path).opened(), "ask", {"a": b""}, Attribution()),
    }.get(action) or recorded(long[action], tmp_path / "staged", monkeypatch)

    def attempt(at):
        shutil.rmtree(tmp_path / "trial", ignore_errors=True)
        workspace = Workspace(shutil.copytree(start.path, tmp_path / "trial"))
        with monkeypatch.context() as patch, pytest.raises((OSError, Killed, StopIteration)):
            count = failing(patch, at, kill)
            change(workspace)
            raise StopIteration
        return workspace, next(count)

    workspace, writes = attempt(10**6)
    before, after, outcomes = state(start.path), state(workspace.path), set()
    for at in range(writes):
        workspace, _ = attempt(at)
        now = state(workspace.path)
        assert now in (before, after), at
        outcomes.add(now == after)
        if now == before and at % 8 == 0:
            change(workspace)
            assert state(workspace.path) == after
    assert before != after and outcomes == {False, True}


def test_a_second_writer_is_refused_but_a_memory_can_still_be_used(released):
    with locked(released.path / ".unsee.lock"):
        with pytest.raises(InputError, match="Another unsee command is changing"):
            released.erase("panda")
        assert released.ask("Why?", memories="panda", max_tokens=1).memories == ["panda"]


def test_a_wrong_key_a_lost_key_and_a_damaged_memory_are_each_named(released, tmp_path, monkeypatch):
    for path in released.path.glob(f"vault/{released.status().concepts[0].id}/memory-*"):
        path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="A memory in the vault is damaged"):
        released.ask("Why?", memories="panda")
    assert released.ask("Why?", memories="koala", max_tokens=1).memories == ["koala"]
    monkeypatch.setenv("UNSEE_KEY_FILE", str(tmp_path / "key"))
    with pytest.raises(InputError, match="master key is missing"):
        released.status()
    assert released.ask("Why?", max_tokens=1).memories == [] and not (tmp_path / "key").exists()
    (tmp_path / "key").write_text(json.dumps({"keys": {"a": "00" * 32}}))
    with pytest.raises(InputError, match="Wrong master key"):
        released.erase("koala")


def test_after_rotation_the_old_key_opens_nothing_here_and_still_opens_other_workspaces(
    released, first_release, tmp_path, monkeypatch
):
    old = os.environ["UNSEE_KEY_FILE"]
    monkeypatch.setenv("UNSEE_KEY_FILE", shutil.copy(old, str(tmp_path / "key")))
    before, rotation = state(released.path), released.rotate_key()
    assert state(released.path)[:5] == before[:5] and first_release[0].status().key == rotation.old
    assert {path.name for path in released.path.glob("vault/*/key-*")} == {f"key-{rotation.new}"}
    monkeypatch.setenv("UNSEE_KEY_FILE", old)
    with pytest.raises(InputError, match="Wrong master key"):
        released.status()


def test_a_newer_or_damaged_manifest_is_named(released):
    path = released.path / "workspace.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 3}))
    with pytest.raises(InputError, match="newer unsee"):
        released.status()
    path.write_text("{")
    with pytest.raises(InputError, match="workspace.json is damaged"):
        released.status()


def test_a_folder_of_the_users_own_is_never_taken_over(tmp_path):
    (tmp_path / "model").mkdir()
    with pytest.raises(InputError, match="not a workspace"):
        Workspace(tmp_path).forget("panda", model="any")
    assert list(tmp_path.iterdir()) == [tmp_path / "model"]
