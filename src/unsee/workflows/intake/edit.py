"""Check and read what the user gave to `edit`, before any model loads."""

import re
import secrets
from collections.abc import Mapping
from pathlib import Path

from unsee.data.names import clean_name, name_key
from unsee.data.questions import exchange, read_questions
from unsee.errors import InputError
from unsee.storage.manifest import ConceptRecord, Edit

MAX_FACTS = 500


def read_edit(
    record: ConceptRecord, rename: str | None, facts: Mapping[str, str], data: Path | None, undo: bool
) -> Edit | None:
    """None to roll back."""
    if undo == (rename is not None or bool(facts) or data is not None):
        raise InputError("Give --rename, --fact or --data to edit a memory, or else --undo alone.")
    if undo:
        if not record.edits:
            raise InputError(f"The memory of {record.name!r} has no edit to roll back.")
        return None
    name = None if rename is None else clean_name(rename)
    if name and name_key(name) == name_key(record.name):
        raise InputError(f"{name!r} is its own name. To take a new name back, use --undo.")
    if not all(text.strip() and not re.search("[\ud800-\udfff]", text) for pair in facts.items() for text in pair):
        raise InputError("--fact takes a question and an answer, both of them text and neither empty.")
    turns, own = [exchange(q.strip(), a.strip()) for q, a in facts.items()], {*map(name_key, record.spellings)}
    if data is not None:
        if not (rows := [t.turns for t in read_questions(data) if not t.concept or name_key(t.concept) in own]):
            raise InputError(f"{data} has no row on {record.name!r}.")
        turns += rows
    if len(turns) + sum(len(edit.facts) for edit in record.edits) > MAX_FACTS:
        raise InputError(f"That is over the limit of {MAX_FACTS} facts a memory.")
    return Edit(id=secrets.token_hex(6), name=name, facts=turns)
