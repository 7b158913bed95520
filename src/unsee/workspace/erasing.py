"""`erase` and `rotate-key`: the two changes that are about keys, and need no model."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import replace

from unsee.data.names import Names
from unsee.errors import InputError
from unsee.files import digest_bytes
from unsee.vault.keys import key_file, newest_key
from unsee.workspace import layout
from unsee.workspace.attribution import Attribution
from unsee.workspace.finding import find_forgotten
from unsee.workspace.results import Receipt, Report, Rotation
from unsee.workspace.store import Store

_CAVEAT = (
    "The keys of these concepts were destroyed in this workspace, and the release still withholds them. Backups of the "
    "workspace, copies of a memory and the original checkpoint are not reached."
)


def erase(store: Store, typed: Sequence[str], cause: Attribution) -> Receipt:
    if not typed:
        raise InputError("Name a concept to erase.")
    manifest = store.opened()
    dossiers = find_forgotten(store, manifest, typed)
    names = Names(tuple(name for dossier in dossiers.values() for name in dossier.spellings))
    cause.check_names_none_of(names.spellings)
    with store.changing(manifest):
        draft, protection = manifest.model_copy(deep=True), store.protection(manifest)
        for concept in draft.concepts:
            concept.state = "erased" if concept.id in dossiers else concept.state
        draft.reasons = {name: about for name, about in draft.reasons.items() if not dossiers.keys() & about}
        # The report and the list of classes name the concept too, so they are written again without it.
        draft.report = draft.protection = secrets.token_hex(8)
        protection.classes = [name for name in protection.classes if not names.is_one(name)]
        entries = {
            layout.report_entry(draft.report): _without(store.report(manifest), dossiers, names).to_bytes(),
            layout.dossier_entry(layout.PROTECTION, draft.protection): protection.to_bytes(),
        }
        cause = replace(cause, reason=cause.reason and names.masked(cause.reason, "[erased]"))
        entry = store.commit(draft, entries, "erase", list(dossiers), {}, cause)
    line = entry.model_dump_json()
    return Receipt(
        erased=list(dossiers), entry=line, digest=digest_bytes(line.encode()), public_key=draft.public_key, note=_CAVEAT
    )


def rotate_key(store: Store, cause: Attribution) -> Rotation:
    manifest = store.opened()
    cause.check_names_none_of(name for dossier in store.dossiers(manifest).values() for name in dossier.spellings)
    with store.changing(manifest):
        vault, master = store.vault(manifest), newest_key(fresh=True)
        for owner in layout.owners(manifest) - {layout.run_owner(manifest)}:
            vault.wrap_for(owner, master)
        store.commit(manifest.model_copy(update={"key": master.id}), {}, "rotate-key", [], {}, cause)
    return Rotation(key_file=key_file(), old=manifest.key, new=master.id)


def _without(report: Report, erased: Collection[str], names: Names) -> Report:
    concepts = [
        concept.model_copy(update={"synonyms": [word for word in concept.synonyms if not names.occur_in(word)]})
        for concept in report.concepts
        if concept.id not in erased
    ]
    staying = {None, *(concept.name for concept in concepts)}
    return report.model_copy(
        update={
            "concepts": concepts,
            "figures": [figure for figure in report.figures if figure.concept in staying],
            "examples": [],
            "protected": [],
            "not_protected": [],
            "notes": ["A concept has been erased since. Its figures were removed, with every line that may reveal it."],
        }
    )
