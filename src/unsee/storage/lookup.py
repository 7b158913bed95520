"""From what the user typed to a concept of the workspace."""

from collections.abc import Collection, Mapping, Sequence

from unsee.data.names import name_key
from unsee.errors import InputError
from unsee.report import Figure
from unsee.storage.manifest import ConceptRecord, Manifest
from unsee.storage.store import Store

AUTO = "auto"
"""In place of a concept's name: whichever memories fit. A concept that is called so goes by its id."""
_LISTED = 20


def find_concept(typed: str, records: Mapping[str, ConceptRecord]) -> str | None:
    """The id of the concept with this name, alias or id, or else with this as its memory's new name."""
    key = name_key(typed)
    named = (id_ for id_, d in records.items() if key in map(name_key, [d.name, *d.aliases, id_]))
    renamed = (id_ for id_, d in records.items() if d.new_name and key == name_key(d.new_name))
    return next(named, None) or next(renamed, None)


def find_forgotten(store: Store, manifest: Manifest, typed: Sequence[str]) -> dict[str, ConceptRecord]:
    """By id, always in the workspace's own order, so the order in which they are named cannot matter."""
    records = store.records(manifest) if typed else {}
    wanted = {name: find_concept(name, records) for name in typed}
    for name in (name for name, concept_id in wanted.items() if concept_id is None):
        erased = [concept.id for concept in manifest.having("erased")]
        if name in erased:
            raise InputError(f"The concept {name} was erased, and its memory destroyed.")
        if find_concept(name, store.records(manifest, "restored")):
            raise InputError(f"{name!r} was restored: the release knows it again, and it has no memory.")
        known = ", ".join([record.name for record in records.values()][:_LISTED]) or "none"
        known += " and more" * (len(records) > _LISTED)
        maybe = " It may have been erased: the name goes with the memory." * bool(erased)
        raise InputError(f"{store.path} has no memory of {name!r}. It has: {known}.{maybe}")
    return {concept_id: record for concept_id, record in records.items() if concept_id in wanted.values()}


def figures_on(figures: Sequence[Figure], names: Collection[str]) -> list[Figure]:
    """These concepts' own, and those on the whole model."""
    keys = {*map(name_key, names)}
    return [figure for figure in figures if figure.concept is None or name_key(figure.concept) in keys]
