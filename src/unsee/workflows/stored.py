"""Bring back from the vault what an earlier `forget` learnt about a generative model's concepts."""

from unsee.concepts.concept import Concept, MemoryEdit
from unsee.concepts.study import spoken
from unsee.data.names import Names
from unsee.models.image_features import ImageFeatures
from unsee.storage import layout
from unsee.storage.manifest import ConceptRecord, Study
from unsee.storage.vault import Vault


def study_of(concept: Concept, images: dict[str, ImageFeatures]) -> Study:
    return Study(
        spellings=concept.names.spellings,
        capitalised=concept.names.capitalised,
        others=[name for name in concept.names.others if Names(concept.names.spellings).occur_in(name)],
        general_word=concept.kind,
        proper=concept.proper,
        held_back=[digest for digest, image in images.items() if image in concept.held_back_images],
    )


def concept_of(vault: Vault, concept_id: str, record: ConceptRecord) -> Concept:
    study = record.study or Study()
    images = {d: ImageFeatures.from_bytes(vault.get(layout.image_entry(concept_id, d))) for d in record.all_photos()}
    held_back = [images.pop(digest) for digest in study.held_back if digest in images]
    names = Names(tuple(study.spellings), tuple(study.capitalised), tuple(study.others))
    return Concept(
        spoken(record.name, study.proper), names, study.general_word, study.proper, list(images.values()), held_back
    )


def sought(record: ConceptRecord) -> Concept:
    """Without its photos, and with the name that an edit gave it among its own."""
    study = record.study or Study()
    spellings = (record.name, *study.spellings, *filter(None, [record.new_name]))
    names = Names(spellings, tuple(study.capitalised), tuple(study.others))
    return Concept(spoken(record.name, study.proper), names, study.general_word, study.proper, [], [])


def edits_of(record: ConceptRecord) -> MemoryEdit:
    """All of its edits together. A later answer to a question replaces an earlier one."""
    facts = {turns[:-1]: turns for edit in record.edits for turns in edit.facts}
    return MemoryEdit(record.new_name, list(facts.values()))
