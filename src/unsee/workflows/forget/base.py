"""The weights that a run starts from: those that know every concept but the erased ones."""

from dataclasses import dataclass, field

import torch

from unsee.errors import InputError
from unsee.memory import WeightMemory, read_weights, updates_of
from unsee.methods.base import Method
from unsee.methods.registry import REMOVE
from unsee.models import distributed
from unsee.models.checkpoint import load_model
from unsee.models.device import Compute
from unsee.models.source import Source
from unsee.models.weights import Update, scaled, undoing
from unsee.storage.manifest import Manifest
from unsee.storage.vault import Vault
from unsee.workflows.intake.forget import Request
from unsee.workflows.migration import Residue, residues_of
from unsee.workflows.original import OriginalCheckpoint
from unsee.workflows.release import Transaction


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
    lacking: dict[str, WeightMemory] = field(default_factory=dict)
    """Of a concept that came back only in part, that share of its old memory which its new one needs too."""


def base_of(transaction: Transaction, original: OriginalCheckpoint, request: Request, method: Method) -> Base:
    if (manifest := transaction.earlier) is None:
        return Base(original.fetch())
    if not method.is_additive:
        return _for_one_edit(transaction.vault, manifest, original, method.name)
    release = original.latest()
    if any(concept.residue for concept in manifest.concepts):  # which only a method that is not additive leaves
        return _to_migrate(transaction.vault, manifest, original, release, len(request.erased))
    stored = distributed.on_main_process(lambda: transaction.store.plain_memories(manifest))
    memories = {id_: read_weights(own, manifest.release, manifest.original.digest) for id_, own in stored.items()}
    # What came back by fine-tuning is there already, and its memory on top would double it.
    lacking = {}
    for concept_id, share in request.came_back.items():
        old = memories.pop(concept_id)
        if share < 1:
            lacking[concept_id] = WeightMemory(scaled(old.updates, 1 - share))
    return Base(release, updates_of(memories.values()), memories, lacking=lacking)


def base_identity(earlier: Manifest | None, original: str, tuned: str | None = None) -> str:
    """For caches. Fine-tuning or an erasure makes the base another model, whose statistics are not the original's."""
    erased = [concept.id for concept in earlier.having("erased")] if earlier else []
    return "".join([tuned or (earlier.tuned if earlier else None) or original, *erased])


def _to_migrate(
    vault: Vault, manifest: Manifest, original: OriginalCheckpoint, release: Source, given_again: int
) -> Base:
    notes = [f"The workspace was migrated to `{REMOVE}`: every concept was trained again, and has a new memory."]
    # The old edit cannot be carried over: a new change would shift the states that it reads.
    if (erased := [c.id for c in manifest.having("erased") if c.residue]) and given_again != len(erased):
        raise InputError(
            f"This workspace must be migrated to `{REMOVE}`, and that would bring back its {len(erased)} erased "
            f"concepts ({', '.join(erased)}), whose names and photos are destroyed. Give them all again first: "
            "`unsee forget NAME --erased NAME --images DIR`. They are then removed anew, and erased again."
        )
    try:
        return Base(original.fetch(), notes=notes)
    except InputError as error:
        if erased:
            raise
        notes.append(
            f"It starts from the previous release with its concepts given back, for want of the original. {error}"
        )
    residues = distributed.on_main_process(lambda: residues_of(vault, manifest, "forgotten"))
    exact = Compute(torch.device("cpu"), torch.float32)
    return Base(
        release, distributed.on_main_process(lambda: _undone(residues, load_model(release, exact).network)), notes=notes
    )


def _undone(residues: list[Residue], network: torch.nn.Module) -> list[Update]:
    return [u for each in residues for u in (each.silencing(network) if each.neurons else undoing(each.updates))]


def _for_one_edit(vault: Vault, manifest: Manifest, original: OriginalCheckpoint, method: str) -> Base:
    if manifest.tuned:
        raise InputError(
            f"{method} starts again from the original, which lacks your fine-tuning. Use the default method."
        )
    residues = distributed.on_main_process(lambda: residues_of(vault, manifest, "erased"))
    if any(each.neurons for each in residues) or not all(concept.residue for concept in manifest.having("erased")):
        raise InputError(
            f"{method} starts again from the original, which would bring this workspace's erased concepts "
            "back. Use the default method."
        )
    if residues and distributed.current().shards:
        raise InputError("An erased concept's edit reaches every layer, which FSDP cannot take. Launch without it.")
    return Base(original.fetch(), inherited=[update for each in residues for update in each.updates])
