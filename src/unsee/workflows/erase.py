"""`erase` and `rotate-key`: the two changes that are about keys, and need no model."""

import re
import secrets
from collections.abc import Collection, Sequence
from dataclasses import replace

from unsee.data.names import Names, name_key
from unsee.errors import InputError
from unsee.files import clear_cache, digest_bytes
from unsee.report import Report
from unsee.results import Receipt, Rotation
from unsee.storage import layout
from unsee.storage.attribution import Attribution, gives_away
from unsee.storage.keys import key_file, newest_key
from unsee.storage.lookup import find_concept, find_forgotten
from unsee.storage.manifest import ConceptRecord, Manifest, Protection, Reason, RequestRecord
from unsee.storage.store import Store
from unsee.workflows.grants import strike_from_grants

_MASK = "[erased]"
_UNREACHED = "Backups of the workspace, copies of a memory and the original checkpoint are not reached."


def erase(store: Store, typed: Sequence[str], cause: Attribution) -> Receipt:
    if not typed:
        raise InputError("Name a concept to erase.")
    store.check_sealed(manifest := store.opened())
    living, restored = store.records(manifest, "forgotten", "restored"), store.records(manifest, "restored")
    returned = {name: concept_id for name in typed if (concept_id := find_concept(name, restored))}
    asked = {request.revision: store.request(manifest, request) for request in manifest.requests}
    # A request that was missed or unknown has no memory, and its record still holds the name.
    on_record = {name_key(name): own.names for own in asked.values() for name in own.names}
    unremoved = [name for name in typed if name_key(name) in on_record and not find_concept(name, living)]
    gone = [*find_forgotten(store, manifest, [name for name in typed if name not in (*returned, *unremoved)])]
    gone += dict.fromkeys(returned.values())
    staying = {id_: record for id_, record in living.items() if id_ not in gone}
    spellings = tuple(name for concept_id in gone for name in living[concept_id].spellings)
    spellings += tuple(spelling for name in unremoved for spelling in on_record[name_key(name)])
    names = Names(spellings, others=tuple(record.name for record in staying.values()))
    cause.check_names_none_of([], *spellings)
    with store.changing(manifest):
        draft, revision = manifest.model_copy(deep=True), secrets.token_hex(8)
        # The release has nothing of a restored concept, so nothing of it need be known.
        draft.concepts = [concept for concept in draft.concepts if concept.id not in returned.values()]
        draft.reasons, draft.report, draft.protection = _other_reasons(store, manifest, gone, names), revision, revision
        entries = {
            layout.report_entry(revision): _without(store.report(manifest), gone, names).to_bytes(),
            layout.record_entry(layout.PROTECTION, revision): _protection(store.protection(manifest), names).to_bytes(),
        }
        for concept in draft.concepts:
            if concept.id in gone:
                concept.state = "erased"
            elif concept.id in staying and (cleared := _record(staying[concept.id], names)) != staying[concept.id]:
                concept.revision = revision
                entries[layout.record_entry(concept.id, revision)] = cleared.to_bytes()
        for request in draft.requests:
            if (rest := _request(asked[request.revision], names, bool({*request.concepts} & {*gone}))) != asked[
                request.revision
            ]:
                request.revision = secrets.token_hex(8)  # so that the old record's key is destroyed
                entries[layout.request_entry(request.revision)] = rest.to_bytes()
        clear_cache()
        strike_from_grants(store, manifest, {id_: living[id_] for id_ in gone})
        cause = replace(cause, reason=cause.reason and names.masked(cause.reason, _MASK))
        entry = store.commit(draft, entries, "erase", gone, {}, cause)
    line, known = entry.model_dump_json(), "knows those that were restored" if returned else "still withholds them"
    note = f"The keys of these concepts were destroyed in this workspace, and the release {known}. " * bool(gone)
    note += "Names that it had not forgotten were taken out of the records of requests. " * bool(unremoved)
    return Receipt(
        erased=gone,
        entry=line,
        digest=digest_bytes(line.encode()),
        public_key=draft.public_key,
        note=note + _UNREACHED,
        still_named_in=[
            each.number
            for each, _ in store.ledger.entries()
            if any(gives_away(text, names) for text in (each.request, each.who, each.grantee))
        ],
    )


def rotate_key(store: Store, cause: Attribution) -> Rotation:
    manifest = store.opened()
    cause.check_names_none_of(store.records(manifest).values())
    with store.changing(manifest):
        vault, master = store.vault(manifest), newest_key(fresh=True)
        for owner in layout.owners(manifest) - {layout.run_owner(manifest)}:
            vault.wrap_for(owner, master)
        store.commit(manifest.model_copy(update={"key": master.id}), {}, "rotate-key", [], {}, cause)
    return Rotation(key_file=key_file(), old=manifest.key, new=master.id)


def _other_reasons(store: Store, manifest: Manifest, gone: Collection[str], names: Names) -> dict[str, list[str]]:
    """The ledger holds a reason's digest, so one that names the concept is destroyed whole."""
    vault = store.vault(manifest)
    return {
        digest: about
        for digest, about in manifest.reasons.items()
        if not {*gone} & {*about}
        and not names.occur_in(Reason.from_bytes(vault.get(layout.reason_entry(digest)), digest).text)
    }


def _request(record: RequestRecord, names: Names, is_own: bool) -> RequestRecord:
    """Of the concept's own, the dates and the figures stay. Of another, all but the mentions of it."""
    texts = {
        key: text and names.masked(text, _MASK)
        for key, text in record.model_dump(include={"requester", "date", "reason", "detail"}).items()
    }
    if not is_own and not any(map(names.is_one, record.names)):
        return record.model_copy(update=texts)
    figures = [
        f.model_copy(update={"concept": _MASK}) if f.concept and names.occur_in(f.concept) else f
        for f in record.figures
    ]
    gone = {"names": [], "reason": None, "detail": "", "inputs": "", "figures": figures}
    # The one who asks is often the subject, under a part of the name or by an address.
    words = [word for name in names.spellings for word in re.findall(r"\w{3,}", name.casefold())]
    is_named = any(word in (record.requester or "").casefold() for word in words)
    return record.model_copy(update=texts | gone | ({"requester": _MASK} if is_named else {}))


def _protection(protection: Protection, names: Names) -> Protection:
    kept = [_record(record, names) for record in protection.kept if not names.is_one(record.name)]
    classes = [name for name in protection.classes if not names.is_one(name)]
    return protection.model_copy(
        update={"kept": kept, "classes": classes, "retained": _record(protection.retained, names)}
    )


def _record(record: ConceptRecord, names: Names) -> ConceptRecord:
    """Another concept's, less every row that names this one."""
    record = record.model_copy(deep=True)
    record.conversations = [c for c in record.conversations if not any(names.occur_in(t.text) for t in c.turns)]
    for edit in record.edits:
        edit.facts = [turns for turns in edit.facts if not any(names.occur_in(turn.text) for turn in turns)]
    if record.study:
        record.study.others = [name for name in record.study.others if not names.is_one(name)]
    return record


def _without(report: Report, erased: Collection[str], names: Names) -> Report:
    concepts = [
        concept.model_copy(
            update={"synonyms": [w for w in concept.synonyms if not names.occur_in(w)], "also_changed": []}
        )
        for concept in report.concepts
        if concept.id not in erased
    ]
    staying = {None, *(concept.name for concept in concepts)}
    return report.model_copy(
        update={
            "concepts": concepts,
            "figures": [f for f in report.figures if f.concept in staying and not names.occur_in(f.label)],
            "restored": [name for name in report.restored if not names.occur_in(name)],
            "examples": [],
            "protected": [],
            "not_protected": [],
            "notes": ["A concept has been erased since. Its figures were removed, with every line that may reveal it."],
        }
    )
