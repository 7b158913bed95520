import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unsee import InputError
from unsee.vault.store import Entry, Vault

ENTRY = Entry("abc", "memory-1")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.binary(max_size=200), st.integers(min_value=0), st.booleans())
def test_content_comes_back_whole_or_not_at_all(tmp_path_factory, content, place, cut):
    vault = Vault(folder := tmp_path_factory.getbasetemp() / "vault-property")
    vault.put(ENTRY, content)
    assert vault.get(ENTRY) == content
    stored = bytearray((path := folder / "abc/memory-1").read_bytes())
    place %= len(stored)
    stored[place] ^= 1
    path.write_bytes(stored[:place] if cut else stored)
    with pytest.raises(InputError, match="damaged"):
        vault.get(ENTRY)


def test_keep_only_removes_the_rest(tmp_path):
    vault = Vault(tmp_path)
    for entry in (ENTRY, Entry("run", "state")):
        vault.put(entry, b"x")
    vault.keep_only([ENTRY])
    assert vault.entries() == [ENTRY]
    assert not (tmp_path / "run").exists()
    with pytest.raises(InputError, match="missing"):
        vault.get(Entry("run", "state"))


def test_an_entry_cannot_leave_the_vault(tmp_path):
    with pytest.raises(InputError, match="no vault entry"):
        Vault(tmp_path / "vault").put(Entry("..", "outside"), b"x")
    assert not (tmp_path / "outside").exists()
