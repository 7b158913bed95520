"""Keys: made once, stored hashed, and ended at any time."""

import json
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from unsee import InputError
from unsee.cli import app
from unsee.files import locked
from unsee.storage import layout
from unsee.storage.store import Store


def run(workspace, *words):
    return CliRunner().invoke(app, [*words, "-w", str(workspace.path)])


def test_a_key_is_printed_once_and_stored_nowhere(released):
    key = json.loads(run(released, "grant", "<b>studio</b>", "Panda", "--expires", "2999-01-31", "--json").stdout)[
        "key"
    ]
    store, (listed,) = Store(released.path), released.status().grants
    assert (listed.concepts, listed.key, listed.expires) == (["panda"], None, datetime(2999, 1, 31, tzinfo=UTC))
    stored = [path.read_bytes() for path in released.path.rglob("*") if path.is_file()]
    assert not any(key.encode() in content for content in [*stored, store.vault(store.opened()).get(layout.GRANTS)])
    assert "of <b>studio</b>, for panda" in run(released, "status").stdout
    assert "to <b>studio</b>" in run(released, "log").stdout and released.verify().verified


def test_revoke_ends_one_key_or_all_even_while_a_change_holds_the_workspace(released):
    first, *_ = [released.grant(grantee, "panda", expires="2h") for grantee in ("studio", "studio", "studio", "zoo")]
    with locked(released.path / ".unsee.lock"):
        assert [each.id for each in released.revoke(first.id)] == [first.id]
        assert len(released.revoke("Studio")) == 2
    assert [each.grantee for each in released.status().grants] == ["zoo"]
    assert [entry.action for entry in released.log().entries[1:]] == ["grant"] * 4 + ["revoke"] * 3


def test_a_grantee_that_names_a_concept_stays_out_of_the_ledger_even_after_its_erasure(released):
    made = released.grant("PandaFilms", "panda")
    released.erase("panda")
    assert released.status().grants[0].concepts == [] and released.revoke(made.id)
    assert "panda" not in (released.path / "ledger.jsonl").read_text().lower()
    assert released.log().entries[-1].grantee == f"key {made.id}"
    with pytest.raises(InputError, match="may have been erased"):
        released.grant("studio", "panda")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["grant", "studio", "yeti"], "no memory of 'yeti'"),
        (["grant", " ", "panda"], "is not a name"),
        (["grant", "studio", "--expires", "soon"], "takes a span"),
        (["grant", "studio", "--expires", "9" * 30 + "d"], "takes a span"),
        (["grant", "studio", "--expires", "2001-01-01"], "not in the future"),
        (["revoke", "nobody"], "has no key"),
        (["serve", "--port", "70000"], "Cannot listen"),
    ],
)
def test_a_mistake_exits_2_and_changes_nothing(released, words, message):
    result = run(released, *words)
    assert result.exit_code == 2 and message in result.stderr and len(released.log().entries) == 1
