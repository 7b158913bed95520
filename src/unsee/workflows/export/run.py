"""The `export` workflow. A folder appears only once the ledger has it."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from unsee.errors import InputError
from unsee.files import digest_files, read_text
from unsee.models.source import saved_at
from unsee.results import Export
from unsee.storage import layout
from unsee.storage.attribution import Attribution
from unsee.storage.lookup import find_forgotten
from unsee.storage.manifest import ConceptRecord, Manifest
from unsee.storage.release_folder import other_files_digest
from unsee.storage.store import Store
from unsee.workflows.export import cards

RELEASE, PEFT, VLLM, GGUF = FORMATS = ("release", "peft", "vllm", "gguf")


def export(store: Store, typed: Sequence[str], kind: str, out: Path, names: bool, cause: Attribution) -> Export:
    if kind not in FORMATS:
        raise InputError(f"Unknown format {kind!r}. Use {', '.join(FORMATS)}.")
    manifest, out = store.opened(), out.resolve()
    records = store.records(manifest, "forgotten", "restored")
    cause.check_names_none_of(records.values())
    wanted = _wanted(store, manifest, typed, kind)
    if store.holds(out):
        raise InputError("Give an --out outside the workspace.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is there already. Give --out a new or an empty folder.")
    entries = [layout.current_memory(concept_id, manifest.edition, record) for concept_id, record in wanted.items()]
    stored = {entry.owner: store.vault(manifest).get(entry) for entry in entries}

    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".unsee-", dir=out if out.exists() else out.parent) as place:
        folder = Path(place)
        if kind == RELEASE:
            _copy_release(store, manifest, folder)
            model_type = json.loads(read_text(folder / "config.json"))["model_type"]
            card, notes = cards.of_release(manifest, model_type, store.report(manifest), records, names), []
        else:
            facts = _write_memory(store, manifest, stored, kind, folder)
            card = cards.of_memory(kind, manifest, [record.name for record in wanted.values() if names], **facts)
            notes = ["The memory is not encrypted here. No `revoke` or `erase` reaches it, and its uses go unrecorded."]
            notes += ["Its edits apply to every photo."] * any(record.edits for record in wanted.values())
        (folder / "README.md").write_text(card, "utf-8")
        files = sorted(folder.iterdir())
        digest = digest_files(path for path in files if path.is_file())
        number = store.record_use(manifest, f"export-{kind}", stored, cause, document=digest)
        out.mkdir(0o700 if stored else 0o777, exist_ok=True)
        for path in files:
            if stored:  # the folder may have been there, and open to all
                path.chmod(0o700 if path.is_dir() else 0o600)
            path.rename(out / path.name)
    listed, memories = [path.name for path in files], [record.name for record in wanted.values()]
    return Export(
        format=kind, out=out, files=listed, memories=memories, digest=digest, ledger_entry=number, notes=notes
    )


def _wanted(store: Store, manifest: Manifest, typed: Sequence[str], kind: str) -> dict[str, ConceptRecord]:
    if kind == RELEASE:
        if typed:
            raise InputError("The release holds no memory, so name no concept. For a memory, use peft, vllm or gguf.")
        return {}
    if manifest.kind == "detector":
        raise InputError(f"A detector's memory cannot be exported for {kind}. Use `unsee serve`.")
    wanted = find_forgotten(store, manifest, typed) if typed else store.records(manifest)
    if not typed and len(wanted) != 1:
        raise InputError(f"This workspace has {len(wanted)} memories. Name one or more: unsee export CONCEPT ...")
    return wanted


def _copy_release(store: Store, manifest: Manifest, folder: Path) -> None:
    shutil.copytree(store.release, folder, False, shutil.ignore_patterns(".*"), shutil.copyfile, dirs_exist_ok=True)
    folder.chmod(0o700)
    store.check_release(digest_files(folder.glob("*.safetensors")), manifest.release)
    store.check_release(other_files_digest(folder), manifest.files)


def _write_memory(
    store: Store, manifest: Manifest, stored: Mapping[str, bytes], kind: str, folder: Path
) -> dict[str, object]:
    """Gives what the card must say of it."""
    from unsee.memory import TokenMemory, WeightMemory, joined, read_memory
    from unsee.models.checkpoint import load_chat, load_config, load_model
    from unsee.models.device import choose_compute
    from unsee.models.families import FAMILIES
    from unsee.workflows.export import adapters, llama_cpp

    source, exact = saved_at(store.release), choose_compute("cpu", "float32")
    digests = source.digest(), manifest.original.digest
    memory = joined([read_memory(content, *digests) for content in stored.values()])
    if isinstance(memory, WeightMemory):
        facts: dict[str, object] = {"rank": memory.adapter.rank, "untiled": FAMILIES[source.model_type].untiled}
        if kind == GGUF:
            llama_cpp.write_folder(memory.adapter, source, folder)
            return facts
        facts |= {"max_rank": adapters.vllm_rank(memory.adapter.rank)} if kind == VLLM else {}
        adapters.write_lora(load_model(source, exact), memory, folder)
        return facts
    assert isinstance(memory, TokenMemory)
    if kind == GGUF:
        raise InputError("This memory is tokens, which llama.cpp cannot load. Use --format peft, or `unsee serve`.")
    if kind == VLLM:
        adapters.check_vllm(memory)
        adapters.write_vllm(memory, manifest.release, load_config(source).dtype or exact.dtype, folder)
        return {"rank": None}
    adapters.check_peft(chat := load_chat(source))
    trimmed = adapters.write_peft(load_model(source, exact), memory, folder)
    return {"rank": None, "trimmed": trimmed, "untiled": chat.family.untiled}
