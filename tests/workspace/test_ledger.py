import json
import shutil

import pytest
import tiny
from typer.testing import CliRunner

from unsee import InputError
from unsee.cli import app
from unsee.files import digest_bytes
from unsee.storage.attribution import Attribution
from unsee.storage.ledger import Ledger, public_pem
from unsee.storage.store import Store


@pytest.fixture
def used(released):
    """A forget, three uses of a memory, an erasure, and one more use."""
    store = Store(released.path)
    for number in range(4):
        if number == 3:
            released.erase("koala", request_id="R-2", reason="Koalas asked.")
        store.record_use(store.opened(), "ask", {"abc": b"memory"}, Attribution("tester"))
    assert released.verify().verified
    return released


def relinked(lines):
    """The second entry altered, and the whole chain made to fit."""
    entries = [json.loads(line) for line in lines]
    entries[1]["who"], lines = "nobody", lines[:1]
    for entry in entries[1:]:
        lines.append(json.dumps(entry | {"previous": digest_bytes(lines[-1].encode())}, separators=(",", ":")))
    return lines


@pytest.mark.parametrize(
    ("tamper", "message"),
    [
        (lambda lines: [lines[0], lines[1].replace("tester", "nobody"), *lines[2:]], "Entry 2 was altered"),
        (lambda lines: [*lines[:-1], lines[-1].replace("tester", "nobody")], "Entry 6, or the chain"),
        (relinked, "the chain up to it, was altered"),
        (lambda lines: [lines[0], *lines[2:]], "dropped, added or reordered"),
        (lambda lines: lines[1:], "dropped, added or reordered"),
        (lambda lines: [lines[0], lines[2], lines[1], *lines[3:]], "dropped, added or reordered"),
        (lambda lines: lines[:-1], "tail was cut"),
        (lambda lines: [], "tail was cut"),
        (lambda lines: [*lines, "{}"], "line 7, is damaged"),
    ],
)
def test_an_auditor_with_no_master_key_catches_each_change(used, monkeypatch, tmp_path, tamper, message):
    monkeypatch.setenv("UNSEE_KEY_FILE", str(tmp_path / "none"))
    words, path = ["log", "-w", str(used.path), "--verify"], used.path / "ledger.jsonl"
    assert CliRunner().invoke(app, words).exit_code == 0
    path.write_text("".join(f"{line}\n" for line in tamper(path.read_text().splitlines())))
    result = CliRunner().invoke(app, words)
    assert result.exit_code == 1 and message in result.stdout and not (tmp_path / "none").exists()


@pytest.mark.parametrize(("name", "message"), [("model.safetensors", "swapped"), ("config.json", "A file in model/")])
def test_a_swapped_release_is_caught(used, name, message):
    with (used.path / "model" / name).open("ab") as file:
        file.write(b" ")
    assert message in used.verify().problems[0]


def test_an_erasure_cannot_be_taken_back_in_the_manifest(used):
    path = used.path / "workspace.json"
    path.write_text(path.read_text().replace('"erased"', '"restored"'))
    assert "workspace.json is not the one" in used.verify().problems[0]
    with pytest.raises(InputError, match="changed by hand"):
        used.erase("panda")


def test_a_cut_tail_is_never_signed_over(used):
    path = used.path / "ledger.jsonl"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(InputError, match="tail was cut"):
        used.ask("Why?", memories="panda", max_tokens=1)


def test_an_append_that_was_cut_off_is_no_entry_and_the_next_one_mends_it(used):
    with (used.path / "ledger.jsonl").open("a") as file:
        file.write('{"version":1,"num')
    assert used.verify().entries == 6
    used.ask("Why?", image=tiny.photo("panda", 0), memories="panda", max_tokens=1, who="tester")
    assert used.verify().entries == 7 and used.log().entries[-1].concepts == [used.status().concepts[0].id]


def test_a_ledger_signed_again_with_another_key_is_caught_by_the_vault_and_by_a_kept_public_key(used, tmp_path):
    kept, entries = shutil.copy(used.path / "ledger.pub", tmp_path), used.log().entries
    for path in used.path.glob("ledger.*"):
        path.unlink()
    (ledger := Ledger(used.path)).public_key.write_text(public_pem(bytes(32)))
    for entry in entries:
        ledger.write(ledger.seal(bytes(32), **entry.model_dump(exclude={"number", "time", "previous"})))
    assert "another key" in used.verify().problems[0]
    assert "not signed with this key" in used.verify(public_key=kept).problems[0]


def test_a_receipt_shows_that_the_whole_workspace_was_rolled_back(released, tmp_path):
    backup = type(released)(shutil.copytree(released.path, tmp_path / "backup"))
    receipt = released.erase("koala")
    assert receipt.entry in (released.path / "ledger.jsonl").read_text().splitlines()
    assert released.verify(holding=receipt.digest).verified and backup.verify().verified
    assert not backup.verify(holding=receipt.digest).verified


def test_an_old_manifest_beside_a_newer_vault_changes_nothing(released):
    old = (released.path / "workspace.json").read_bytes()
    released.erase("koala")
    new, before = (released.path / "workspace.json").read_bytes(), sorted(released.path.rglob("*"))
    (released.path / "workspace.json").write_bytes(old)
    with pytest.raises(InputError):
        released.rotate_key()
    (released.path / "workspace.json").write_bytes(new)
    assert sorted(released.path.rglob("*")) == before and released.verify().verified


def test_the_ledger_says_who_and_why_without_a_name(used):
    erasure, log = used.log().entries[4], used.log(reasons=True)
    assert (erasure.action, erasure.request, log.reasons[erasure.reason]) == ("erase", "R-2", "[erased] asked.")
    assert used.log().reasons == {}
    with pytest.raises(InputError, match="--request-id names a concept"):
        used.erase("panda", request_id="Panda42")
