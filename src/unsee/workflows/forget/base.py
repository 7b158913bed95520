"""The weights that a run starts from: those that know every concept but the erased ones."""

from dataclasses import dataclass, field

import torch

from unsee.errors import InputError
from unsee.memory import WeightMemory, read_weights, updates_of
from unsee.methods.settings import REMOVE, Settings
from unsee.models import distributed
from unsee.models.checkpoint import load_model
from unsee.models.device import Compute
from unsee.models.source import Source, locate
from unsee.models.weights import Update, undoing
from unsee.storage import layout
from unsee.storage.manifest import Manifest
from unsee.workflows.migration import Residue
from unsee.workflows.release import Job
from unsee.workflows.stored import residues_of


@dataclass(frozen=True)
class Base:
    source: Source
    updates: list[Update] = field(default_factory=list)
    """What the source lacks of being the base."""
    memories: dict[str, WeightMemory] = field(default_factory=dict)
    """By concept id, those that stay valid. Any other concept is trained."""
    inherited: list[Update] = field(default_factory=list)
    """An edit of memory tokens' methods that holds erased concepts, and with them the living ones of its time."""
    notes: list[str] = field(default_factory=list)


def is_additive(manifest: Manifest) -> bool:
    """Whether its release is a sum of changes. Other methods leave a residue for each concept."""
    return not any(concept.residue for concept in manifest.concepts)


def base_of(job: Job[Settings]) -> Base:
    if (manifest := job.earlier) is None:
        return Base(job.original())
    if job.settings.method != REMOVE:
        return _for_tokens(job, manifest)
    release = locate(str(job.store.release.resolve()))
    if job.model != manifest.original.name:
        job.original()  # one that was given is checked, though it is not needed
    if not is_additive(manifest):
        return _to_migrate(job, manifest, release)
    memories = {}
    for concept in manifest.having("forgotten"):
        content = distributed.on_main_process(lambda: job.vault.get(layout.memory_entry(concept.id, manifest.edition)))  # noqa: B023
        memories[concept.id] = read_weights(content, manifest.release, manifest.original.digest)
    return Base(release, updates_of(memories.values()), memories)


def _to_migrate(job: Job[Settings], manifest: Manifest, release: Source) -> Base:
    notes = [f"The workspace was migrated to `{REMOVE}`: every concept was trained again, and has a new memory."]
    # The old edit cannot be carried over: a new change would shift the states that it reads.
    if (erased := [c.id for c in manifest.having("erased") if c.residue]) and len(job.request.erased) != len(erased):
        raise InputError(
            f"This workspace must be migrated to `{REMOVE}`, and that would bring back its {len(erased)} erased "
            f"concepts ({', '.join(erased)}), whose names and photos are destroyed. Give them all again first: "
            "`unsee forget NAME --erased NAME --images DIR`. They are then removed anew, and erased again."
        )
    try:
        return Base(job.original(), notes=notes)
    except InputError as error:
        if erased:
            raise
        notes.append(
            f"It starts from the previous release with its concepts given back, for want of the original. {error}"
        )
    residues = distributed.on_main_process(lambda: residues_of(job.vault, manifest, "forgotten"))
    exact = Compute(torch.device("cpu"), torch.float32)
    return Base(
        release, distributed.on_main_process(lambda: _undone(residues, load_model(release, exact).network)), notes=notes
    )


def _undone(residues: list[Residue], network: torch.nn.Module) -> list[Update]:
    return [u for each in residues for u in (each.silencing(network) if each.neurons else undoing(each.updates))]


def _for_tokens(job: Job[Settings], manifest: Manifest) -> Base:
    residues = distributed.on_main_process(lambda: residues_of(job.vault, manifest, "erased"))
    if any(each.neurons for each in residues) or not all(concept.residue for concept in manifest.having("erased")):
        raise InputError(
            f"{job.settings.method} starts again from the original, which would bring this workspace's erased concepts "
            "back. Use the default method."
        )
    if residues and distributed.current().shards:
        raise InputError("An erased concept's edit reaches every layer, which FSDP cannot take. Launch without it.")
    return Base(job.original(), inherited=[update for each in residues for update in each.updates])
