"""`report`: one page on one request, for a reader who knows nothing of models. It names no other request's concept."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from unsee.data.names import Names
from unsee.errors import InputError
from unsee.files import check_replaceable, check_writable, digest_bytes, write_atomically
from unsee.report import Figure
from unsee.results import RequestPage
from unsee.storage.attribution import Attribution
from unsee.storage.ledger import LogEntry, read_public_key
from unsee.storage.manifest import Manifest, RequestRecord
from unsee.storage.store import Store

DEFAULT_REPORT = "unsee-report"
_OTHER = "[another request]"
_DONE = {
    "forget": "Removed from the model. A new release was made.",
    "migrate": "Removed again, by a newer method.",
    "rebase": "Measured again on a fine-tuned model, which became the release.",
    "restore": "Given back to the model.",
    "erase": "Erased: the key to its memory, its name and its photos was destroyed.",
    "edit": "Its memory was edited.",
    "undo-edit": "An edit of its memory was taken back.",
    "grant": "A key to its memory was granted",
    "revoke": "A key to its memory was revoked",
    "audit": "Audited",
    "request": "Decided",
}
_OUTCOMES = {
    "missed": "an attempt missed its goals, and was not released",
    "unknown": "the model did not know it",
    "duplicate": "it had been removed on an earlier request",
}
_USES = {"ask": "A question", "detect": "A search in photos", "serve": "A request to the server", "audit": "An audit"}
_STATES = {
    "forgotten": "The concept was removed from the model. An encrypted memory of it is kept, which can give it back.",
    "erased": "The concept was removed from the model, and its memory has been destroyed.",
    "restored": "The concept was removed, and later given back. The model knows it now.",
    "unknown": "Nothing was removed: the model was tested, and did not know the concept.",
    "missed": "The concept has not been removed: the attempt missed its goals, and was not released.",
}
_PLAIN = {
    "named": "Answers that name it, on its photos",
    "recalled": "Answers or searches that get it back, with its memory",
    "languages": "Answers that name it, in other languages",
    "facts": "Facts that the model gives, from the name",
    "description": "Answers that give its name, from a description",
    "yes_no": "How much more often it says yes to its photos than to others",
    "choice": "Times that it is picked of four options (a guess is right one time in four)",
    "found": "Searches that find it in its photos",
    "accuracy": "Photos that are classed as it",
    "found_ap": "How well a search finds it, from 0 to 100",
    "understood": "New wordings of its name that the model understands",
    "bystander_facts": "Facts on similar things, which must stay",
    "innocent_uses": "Other uses of the name's words, which must stay",
    "others_ap": "How well other things are found, from 0 to 100",
    "unchanged": "Words of unrelated answers that are unchanged",
}


def write_page(store: Store, request_id: str, out: Path, cause: Attribution) -> RequestPage:
    store.check_sealed(manifest := store.opened())
    if store.holds(out):
        raise InputError(
            "The page names the concept, and would outlive its erasure. Give an --out outside the workspace."
        )
    check_replaceable(
        path := out / f"request-{re.sub(r'[^A-Za-z0-9_-]', '_', request_id)[:100]}.html", b"<title>unsee request"
    )
    chain = store.ledger.verified(read_public_key(store.ledger.public_key))
    values = _History(store, manifest, request_id, [entry for entry, _ in chain]).values()
    environment = Environment(
        loader=PackageLoader("unsee.workflows", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    ledger = {"entries": len(chain), "last": chain[-1][1], "public_key": manifest.public_key}
    content = environment.get_template("request_page.html").render(id=request_id, **values, **ledger).encode()
    check_writable(out)
    number = store.record_use(
        manifest, "report", {}, replace(cause, request_id=request_id), document=digest_bytes(content)
    )
    write_atomically(path, content, private=True)
    return RequestPage(
        request_id=request_id, state=values["state"], page=path, digest=digest_bytes(content), ledger_entry=number
    )


class _History:
    def __init__(self, store: Store, manifest: Manifest, request_id: str, entries: Sequence[LogEntry]) -> None:
        self._own = [entry for entry in entries if entry.request == request_id and entry.workspace]
        if not self._own:
            raise InputError(f"The ledger of {store.path} has no request {request_id!r}. `unsee log` lists them.")
        self._manifest, self._ids = manifest, {id_ for entry in self._own for id_ in entry.concepts}
        self._entries = [entry for entry in entries if self._ids.intersection(entry.concepts) or entry in self._own]
        asked = {request.revision: store.request(manifest, request) for request in manifest.requests}
        own = [request for request in manifest.requests if request.id == request_id]
        # A duplicate, or a request to erase, is answered by the figures of the removal.
        removals = [r for r in manifest.requests if r.outcome == "forgotten" and self._ids.intersection(r.concepts)]
        self._record = asked[own[-1].revision] if own else None
        self._outcome = own[-1].outcome if own and not self._ids else None
        self._measured = asked[removals[-1].revision] if removals else self._record
        living = store.records(manifest, "forgotten", "restored")
        self._names = [record.name for id_, record in living.items() if id_ in self._ids]
        self._names = self._names or (self._record.names[:1] if self._record else [])
        others = [name for id_, record in living.items() if id_ not in self._ids for name in record.spellings]
        others += [name for record in asked.values() for name in record.names]
        spellings = [
            *(self._record.names if self._record else ()),
            *(n for i in self._ids & living.keys() for n in living[i].spellings),
        ]
        self._others = Names(tuple({*others} - {*spellings}), others=tuple(self._names))

    def values(self) -> dict[str, Any]:
        figures, record = self._figures(), self._record or RequestRecord(time="", names=[])
        given = [("Concept", ", ".join(self._names) or "Its name has been erased.")]
        given += [("Asked by", self._masked(record.requester)), ("Asked on", self._masked(record.date))]
        given += [("Reason", self._masked(record.reason))] if record.reason else []
        shown = [f for f in figures if f.met is False or (f.met and f.key in _PLAIN)]
        remarks = [self._masked(record.detail)] if record.detail else []
        if rest := sum(figure.met is True for figure in figures if figure not in shown):
            remarks.append(f"{rest} further tests met their goals.")
        if not figures and self._ids:
            remarks.append("No figures were kept for this request. An audit measures the current release.")
        state = (
            " ".join(_STATES[each] for each in self._states())
            or "Names were erased from the records of other requests."
        )
        if self._ids and (missed := sum(figure.met is False for figure in figures)):
            state += f" The removal missed {missed} of its goals, and was released all the same."
        return {
            "state": state,
            "asked": given,
            "done": [(entry, self._in_words(entry)) for entry in self._entries if entry.action in _DONE],
            "measured_on": self._measured.time[:10] if self._measured else "",
            "figures": [(_title(f), _value(f, f.before), _value(f, f.after), f.met) for f in shown],
            "remarks": remarks,
            "leaks": [*self._leaks(figures)],
            "uses": self._uses(),
            "masked": self._masked,
        }

    def _states(self) -> list[str]:
        """A restored concept that was then erased has left the manifest, and the model still knows it."""
        known = {concept.id: concept.state for concept in self._manifest.concepts}
        return [self._outcome] if self._outcome else sorted({known.get(id_, "restored") for id_ in self._ids})

    def _figures(self) -> list[Figure]:
        figures = self._measured.figures if self._measured else []
        return [f for f in figures if not (f.concept and self._others.is_one(f.concept))]

    def _in_words(self, entry: LogEntry) -> str:
        text = _DONE[entry.action]
        if entry.action in ("grant", "revoke"):
            return f"{text}: {self._masked(entry.grantee)}."
        outcome = _OUTCOMES.get(entry.outcome or "", entry.outcome or "the result is in its own page")
        return text if text.endswith(".") else f"{text}: {outcome}."

    def _leaks(self, figures: Sequence[Figure]) -> Iterator[str]:
        states = self._states()
        if {"missed", "restored"} & {*states}:
            yield "All that the model knew of it: the current release has not forgotten it."
        elif "unknown" in states:
            yield "No test found it. The model may know it under a name that the request did not give."
            return
        if {"forgotten", "erased"} & {*states}:
            for figure in (
                f for f in figures if f.at_most is not None and f.after and (f.key in _PLAIN or f.met is False)
            ):
                yield f"{_title(figure)}: {_value(figure, figure.after)} after the removal."
            yield from self._limits()
        yield "Anyone with the original model, or with a release from before the removal, has the concept whole."

    def _limits(self) -> Iterator[str]:
        kind, audits = self._manifest.kind, [entry for entry in self._entries if entry.action == "audit"]
        if kind == "detector":
            yield "A search by an example photo, or by a description, may still find it."
        else:
            yield "A name or a fact can slip out now and then: in a compressed copy, or under another of its names."
        if kind == "generative" and self._measured and not self._measured.with_photos:
            yield "The request had no photos, so the model may still recognise it in one."
        yield "Someone who holds the model's files can probably train the concept back into it."
        if not audits:
            yield "It has not been audited. An audit tries many more ways to find it."
        elif audits[-1].outcome != "passed" or audits[-1].release != self._manifest.release:
            yield (
                "Its last audit failed."
                if audits[-1].outcome == "failed"
                else "The current release has no passed audit on record."
            )
        if any(entry.action.startswith("export-") for entry in self._entries):
            yield "A copy of its memory was exported. No erasure reaches that copy, and its uses are not recorded."

    def _uses(self) -> dict[tuple[str, str, str], list[int]]:
        uses: dict[tuple[str, str, str], list[int]] = {}
        for entry in self._entries:
            if not entry.workspace and self._ids & entry.memories.keys():
                uses.setdefault((entry.time[:10], _USES.get(entry.action, "An export"), entry.who), []).append(
                    entry.number
                )
        return uses

    def _masked(self, text: str | None) -> str:
        return "Not recorded." if not text else self._others.masked(text, _OTHER) if self._others.spellings else text


def _title(figure: Figure) -> str:
    return _PLAIN.get(figure.key) or figure.label[0].upper() + figure.label[1:]


def _value(figure: Figure, value: float) -> str:
    return {"count": f"{value} of {figure.total}", "percent": f"{value:.0f}%"}.get(figure.unit, f"{value:g}")
