"""Who asked for a change, and why."""

import getpass
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from unsee.data.names import Names
from unsee.errors import InputError
from unsee.storage.manifest import ConceptRecord, RequestRecord

MAX_LABEL_LENGTH, MAX_REASON_LENGTH = 200, 100_000


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run under an id that has no name
        return "unknown"


@dataclass(frozen=True)
class Attribution:
    who: str = field(default_factory=_login)
    request_id: str | None = None
    reason: str | None = None
    """It goes into the vault, so it may name the concept."""
    requester: str | None = None
    date: str | None = None
    """As a sheet gives them. They go into the vault too."""
    inputs: str = ""
    """A digest of the sheet's row, and of its settings."""

    @classmethod
    def of(cls, who: str | None, request_id: str | None = None, reason: str | None = None) -> "Attribution":
        for flag, text in (("--who", who), ("--request-id", request_id), ("--reason", reason)):
            limit = MAX_REASON_LENGTH if flag == "--reason" else MAX_LABEL_LENGTH
            if text and (len(text) > limit or re.search("[\ud800-\udfff]", text)):
                raise InputError(f"{flag} takes text of at most {limit:,} characters.")
        return cls(who or _login(), request_id or None, reason or None)

    def request_record(self, names: Iterable[str], **fields: Any) -> RequestRecord:
        given = {"requester": self.requester, "date": self.date, "reason": self.reason, "inputs": self.inputs}
        return RequestRecord(time=datetime.now(UTC).isoformat(timespec="seconds"), names=[*names], **given | fields)

    def check_names_none_of(self, records: Iterable[ConceptRecord], *more: str) -> None:
        """The ledger is open, and for ever."""
        given = {"--request-id": self.request_id, "--who": None if self.who == _login() else self.who}
        spellings = (*(name for record in records for name in record.spellings), *more)
        for flag, text in given.items():
            if spellings and gives_away(text, Names(spellings)):
                raise InputError(f"{flag} names a concept, and would go into the open ledger. Put that in --reason.")


def gives_away(label: str | None, names: Names) -> bool:
    """Also with a number stuck to it, as in "panda17"."""
    return bool(label and names.occur_in(f"{label} {re.sub('[0-9]', ' ', label)}"))
