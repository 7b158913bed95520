"""Bring back from the vault what an earlier `forget` learnt about a generative model's concepts."""

from unsee.data.names import Names
from unsee.memory.concept import Concept
from unsee.memory.editing import Wish
from unsee.memory.residue import Residue
from unsee.models.scene import Scene
from unsee.vault.store import Vault
from unsee.workspace import layout
from unsee.workspace.records import Dossier, Manifest, Study


def study_of(concept: Concept, scenes: dict[str, Scene]) -> Study:
    return Study(
        spellings=concept.names.spellings,
        capitalised=concept.names.capitalised,
        others=[name for name in concept.names.others if Names(concept.names.spellings).occur_in(name)],
        general_word=concept.kind,
        proper=concept.proper,
        held_back=[digest for digest, scene in scenes.items() if scene in concept.held_back_scenes],
    )


def concept_of(vault: Vault, concept_id: str, dossier: Dossier) -> Concept:
    study = dossier.study or Study()
    scenes = {d: Scene.from_bytes(vault.get(layout.scene_entry(concept_id, d))) for d in dossier.all_photos()}
    held_back = [scenes.pop(digest) for digest in study.held_back]
    names = Names(tuple(study.spellings), tuple(study.capitalised), tuple(study.others))
    return Concept(dossier.name, names, study.general_word, study.proper, list(scenes.values()), held_back)


def names_of(dossier: Dossier) -> Names:
    """With the name that an edit gave it."""
    study = dossier.study or Study()
    spellings = (dossier.name, *study.spellings, *filter(None, [dossier.new_name]))
    return Names(spellings, tuple(study.capitalised), tuple(study.others))


def wish_of(dossier: Dossier) -> Wish:
    """All of its edits together. A later answer to a question replaces an earlier one."""
    facts = {turns[:-1]: turns for edit in dossier.edits for turns in edit.facts}
    return Wish(dossier.new_name, list(facts.values()))


def residue(vault: Vault, name: str) -> Residue:
    return Residue.from_bytes(vault.get(layout.residue_entry(name)))


def erased_residues(vault: Vault, manifest: Manifest | None) -> list[Residue]:
    names = [concept.residue for concept in manifest.having("erased") if concept.residue] if manifest else []
    return [residue(vault, name) for name in dict.fromkeys(names)]
