"""A change lands whole or not at all, and a workspace that cannot be read says why."""

import errno
import json
import shutil
from pathlib import Path

import pytest

from unsee import InputError, Workspace
from unsee.workspace.store import Store


@pytest.mark.parametrize("failing", range(5))
def test_a_failed_write_leaves_the_workspace_as_before_or_as_after(released, monkeypatch, failing):
    store = Store(released.path)
    old = store.opened()
    new = old.model_copy(update={"edition": "next", "release": "new"})
    entries = {
        entry._replace(item=entry.item.replace(old.edition, "next")): store.vault.get(entry)
        for entry in store.vault.entries()
        if old.edition in entry.item
    }
    # The last vault entry, the manifest and the two renames; then none, as a control.
    moves = iter(range(1 - len(entries), 100))

    def or_fail(real):
        def move(self, target):
            if next(moves) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(self, target)

        return move

    (shutil.copytree(store.release, store.staging("next")) / "new").touch()
    with monkeypatch.context() as patch:
        for name in ("replace", "rename"):
            patch.setattr(Path, name, or_fail(getattr(Path, name)))
        try:
            store.commit(new, entries)
        except OSError:
            assert failing < 4
    committed = failing >= 2
    assert released.status().release == ("new" if committed else old.release)
    assert (store.release / "new").exists() == committed
    assert (store.release / "model.safetensors").exists()


def test_a_newer_or_damaged_manifest_is_named(released):
    path = released.path / "workspace.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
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
