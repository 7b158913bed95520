import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unsee import InputError, NewKeyWarning
from unsee.storage.keys import MasterKey, master_key, newest_key
from unsee.storage.vault import Entry, Vault, destroy_others

ENTRY, MASTER = Entry("0123456789ab", "memory-1"), MasterKey(bytes(range(32)))


def only(folder, pattern):
    (path,) = folder.glob(pattern)
    return path


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.binary(max_size=200), st.integers(min_value=0), st.booleans(), st.sampled_from(["memory", "key"]))
def test_content_comes_back_whole_or_not_at_all(tmp_path_factory, content, place, cut, kind):
    vault = Vault(folder := tmp_path_factory.mktemp("vault"), MASTER)
    vault.put(ENTRY, content)
    assert vault.get(ENTRY) == content
    stored = bytearray((path := only(folder, f"0123456789ab/{kind}-*")).read_bytes())
    place %= len(stored)
    stored[place] ^= 1
    path.write_bytes(stored[:place] if cut else stored)
    with pytest.raises(InputError, match=f"A {kind} in the vault is damaged"):
        vault.get(ENTRY)


@pytest.mark.parametrize("other", [Entry("xyz", "memory-1"), Entry("0123456789ab", "memory-2")])
def test_a_memory_opens_for_its_own_concept_and_release_alone(tmp_path, other):
    vault = Vault(tmp_path, MASTER)
    vault.put(other, b"theirs")
    theirs = only(tmp_path, "*/memory-*")
    vault.put(ENTRY, b"ours")
    (ours,) = set(tmp_path.glob("*/memory-*")) - {theirs}
    theirs.replace(ours)
    with pytest.raises(InputError, match="out of its place"):
        vault.get(ENTRY)


def test_neither_content_nor_item_shows_on_disk_and_only_the_owner_may_read(tmp_path):
    Vault(tmp_path, MASTER).put(Entry("0123456789ab", "scene-0123456789"), b"a panda" * 9)
    path = only(tmp_path, "0123456789ab/scene-*")
    assert b"panda" not in path.read_bytes() and "0123456789" not in path.name and not path.stat().st_mode & 0o077


def test_a_copy_of_an_item_is_useless_once_its_owner_is_destroyed(tmp_path):
    vault = Vault(tmp_path, MASTER)
    vault.put(ENTRY, b"old")
    copy = only(tmp_path, "0123456789ab/memory-*").read_bytes()
    destroy_others(tmp_path, [], None)
    vault.put(ENTRY, b"new")
    only(tmp_path, "0123456789ab/memory-*").write_bytes(copy)
    with pytest.raises(InputError, match="damaged"):
        vault.get(ENTRY)


def test_an_entry_cannot_leave_the_vault(tmp_path):
    with pytest.raises(InputError, match="no vault entry"):
        Vault(tmp_path / "vault", MASTER).put(Entry("..", "outside"), b"x")
    assert list(tmp_path.iterdir()) == []


def test_the_master_key_is_made_once_with_a_warning_and_a_fresh_one_keeps_it(tmp_path, monkeypatch):
    monkeypatch.setenv("UNSEE_KEY_FILE", str(path := tmp_path / "new/key"))
    with pytest.warns(NewKeyWarning, match="loses every memory. Back it up"):
        first = newest_key()
    assert newest_key() == first != newest_key(fresh=True) and master_key(first.id) == first
    assert not path.stat().st_mode & 0o077
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert master_key(first.id) == first
    path.write_text("my notes")
    with pytest.raises(InputError, match="key file .* is damaged"):
        newest_key(fresh=True)
    assert path.read_text() == "my notes"
