"""The public face of a workspace. Torch is imported only by the methods that need it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from unsee.data.detections import Detections
from unsee.data.drawing import drawing_paths, drawn, save_drawing
from unsee.data.names import Names, clean_name
from unsee.data.photos import photos_at
from unsee.data.requests import read_requests
from unsee.errors import InputError
from unsee.eval.results import Audit
from unsee.progress import Progress, silent
from unsee.report import Kind, Report
from unsee.results import (
    Answer,
    ConceptStatus,
    Estimate,
    Export,
    Grant,
    Log,
    Queue,
    Receipt,
    RequestPage,
    Rotation,
    Status,
    Verification,
)
from unsee.server.limits import Limits
from unsee.server.proxy.options import read_engine
from unsee.settings import read_values
from unsee.storage.attribution import Attribution
from unsee.storage.layout import current_memory
from unsee.storage.lookup import AUTO, find_forgotten
from unsee.storage.manifest import ConceptRecord, Manifest
from unsee.storage.private_folder import clear_adapters
from unsee.storage.store import Store
from unsee.workflows import grants
from unsee.workflows.arguments import (
    PathLike,
    Picture,
    check_seed,
    config_of,
    listed,
    optional_name,
    optional_path,
    path_of,
    photo_of,
)
from unsee.workflows.erase import erase, rotate_key
from unsee.workflows.history import read_log, verify
from unsee.workflows.intake.audit import DEFAULT_OUT, AuditInputs
from unsee.workflows.intake.edit import read_edit
from unsee.workflows.intake.forget import Inputs, aliases_by_name, distinct, refuse_sheets
from unsee.workflows.request_page import DEFAULT_REPORT, write_page

if TYPE_CHECKING:
    from unsee.workflows.inference import Loaded
    from unsee.workflows.release import Transaction

L = TypeVar("L", bound="Loaded")
MAX_QUESTION_LENGTH, MAX_QUERIES = 1_000_000, 10_000


class Workspace:
    """One folder for one original: its release, and the memories that give concepts back."""

    def __init__(self, path: PathLike) -> None:
        self._store = Store(path_of(path))
        self._loaded: Loaded | None = None

    @property
    def path(self) -> Path:
        return self._store.path

    @overload
    def forget(self, concepts: str | Sequence[str], *, dry_run: Literal[True], **options: Any) -> Estimate: ...

    @overload
    def forget(self, concepts: str | Sequence[str], *, dry_run: Literal[False] = False, **options: Any) -> Report: ...

    def forget(  # type: ignore[misc]
        self,
        concepts: str | Sequence[str],
        *,
        model: PathLike | None = None,
        base: PathLike | None = None,
        images: PathLike | None = None,
        data: PathLike | None = None,
        aliases: Mapping[str, str | Sequence[str]] | None = None,
        keep: str | Sequence[str] = (),
        retain: PathLike | Sequence[PathLike] = (),
        erased: str | Sequence[str] = (),
        method: str | None = None,
        config: PathLike | Mapping[str, Any] | None = None,
        seed: int = 0,
        device: str = "auto",
        dtype: str = "auto",
        dry_run: bool = False,
        accept_missed: bool = False,
        who: str | None = None,
        request_id: str | None = None,
        reason: str | None = None,
        progress: Progress = silent,
        distributed: bool = False,
    ) -> Report | Estimate:
        """Make a release that no longer names or detects these concepts, nor any that the workspace forgot before.

        If a goal is missed, the report's `released` is false and the previous release stays, unless `accept_missed`.
        `base` is what `model` was fine-tuned from, where a LoRA's has moved or a processor is missing.
        `erased` names those of them that were erased from a workspace that must now be migrated.
        With `dry_run`, check the inputs and return an estimate, without loading weights or writing anything.
        With `distributed`, the processes of `accelerate launch` share the work, and each must make this call.
        """
        store = self._store
        store.check_usable()
        refuse_sheets(listed(concepts))
        earlier, cause = store.manifest() and store.opened(), Attribution.of(who, request_id, reason)
        check_seed(seed)
        inputs = Inputs(
            listed(concepts),
            images=optional_path(images),
            data=optional_path(data),
            aliases={concept: listed(others) for concept, others in (aliases or {}).items()},
            keep=listed(keep),
            retain=[path_of(path) for path in listed(retain)],
            erased=listed(erased),
        )

        from unsee.models.distributed import process_group
        from unsee.workflows.forget.run import forget
        from unsee.workflows.original import OriginalCheckpoint

        original = OriginalCheckpoint(store, earlier, optional_name(model), optional_name(base))
        self._loaded = None
        with process_group(distributed):
            transaction = self._transaction(earlier, cause, device, dtype, progress, accept_missed, seed)
            return forget(transaction, original, inputs, method, config_of(config), dry_run)

    def forget_requests(
        self,
        sheet: PathLike,
        *,
        model: PathLike | None = None,
        base: PathLike | None = None,
        images: PathLike | None = None,
        keep: str | Sequence[str] = (),
        retain: PathLike | Sequence[PathLike] = (),
        out: PathLike | None = None,
        method: str | None = None,
        config: PathLike | Mapping[str, Any] | None = None,
        seed: int = 0,
        device: str = "auto",
        dtype: str = "auto",
        dry_run: bool = False,
        accept_missed: bool = False,
        who: str | None = None,
        progress: Progress = silent,
        distributed: bool = False,
    ) -> Queue | Estimate:
        """Take up each new row of a CSV, TSV or Excel file as a request of its own. `out` gets the outcomes as CSV.

        A row that misses a goal is left out of the release, and the others go ahead. The rest is as in `forget`.
        """
        self._store.check_usable()
        check_seed(seed)
        rows, summary = read_requests(path_of(sheet), optional_path(images))
        shared = Inputs([], optional_path(images), keep=listed(keep), retain=[*map(path_of, listed(retain))])

        from unsee.models.device import choose_compute
        from unsee.models.distributed import process_group
        from unsee.workflows.original import OriginalCheckpoint
        from unsee.workflows.queue import RequestQueue, check_out
        from unsee.workflows.release import Runtime

        original = partial(OriginalCheckpoint, self._store, name=optional_name(model), base=optional_name(base))
        table, self._loaded = None if out is None or dry_run else check_out(self._store, path_of(out)), None
        with process_group(distributed):
            runtime = Runtime(choose_compute(device, dtype), progress, accept_missed, seed)
            queue = RequestQueue(self._store, original, shared, method, config_of(config), who, runtime)
            return queue.estimate(rows) if dry_run else Queue(requests=queue.run(rows, table), notes=summary.lines)

    def report(self, request_id: str, *, out: PathLike = DEFAULT_REPORT, who: str | None = None) -> RequestPage:
        """Write one page on this request into the folder `out`: who asked, what was done, and what still leaks."""
        return write_page(self._store, request_id, path_of(out), Attribution.of(who))

    def rebase(
        self,
        model: PathLike,
        *,
        config: PathLike | Mapping[str, Any] | None = None,
        seed: int = 0,
        device: str = "auto",
        dtype: str = "auto",
        accept_missed: bool = False,
        who: str | None = None,
        request_id: str | None = None,
        reason: str | None = None,
        progress: Progress = silent,
    ) -> Report:
        """Make the release from `model`, which was fine-tuned from it. A concept that came back is removed again."""
        check_seed(seed)
        manifest, cause = self._store.opened(), Attribution.of(who, request_id, reason)

        from unsee.workflows.rebase import rebase

        self._loaded = None
        return rebase(
            self._transaction(manifest, cause, device, dtype, progress, accept_missed, seed),
            str(model),
            config_of(config),
        )

    def ask(
        self,
        question: str,
        *,
        image: Picture | None = None,
        memories: str | Sequence[str] = (),
        tiling: bool = False,
        max_tokens: int = 256,
        device: str = "auto",
        dtype: str = "auto",
        who: str | None = None,
    ) -> Answer:
        """The release's greedy answer. `memories` names concepts to give back for it, or is "auto" to find them."""
        if not question.strip() or len(question) > MAX_QUESTION_LENGTH or max_tokens < 1:
            raise InputError(
                f"A question needs from 1 to {MAX_QUESTION_LENGTH:,} characters, and --max-tokens 1 or more."
            )
        if re.search("[\ud800-\udfff]", question):
            raise InputError("The question holds bytes that are not text.")
        manifest, cause = self._opened("generative"), Attribution.of(who)
        typed = listed(memories)
        wanted = find_forgotten(self._store, manifest, [name for name in typed if name != AUTO])
        if image is not None and manifest.kind == "text":
            raise InputError(f"{self.path} holds a text-only model, which takes no --image.")
        picture = None if image is None else photo_of(image).open()

        from unsee.workflows.inference import LoadedRelease

        release = self._release(LoadedRelease, manifest, device, dtype)
        features = None if picture is None else release.model.see(picture, tiling=tiling)
        is_looked_up = AUTO in typed or any(record.edits for record in wanted.values())
        whole = release.model.see(picture) if picture and tiling and is_looked_up else features
        if AUTO in typed:
            needed = release.index(manifest).needed(release.model, question, whole)
            wanted = find_forgotten(self._store, manifest, [*wanted, *needed])
        with self._using(manifest, "ask", wanted, cause) as stored:
            memory = release.joined_for(stored, question, [whole], lambda: release.index(manifest))
            reply = release.reply(question.strip(), features, memory, max_tokens)
        return Answer(answer=reply.text, memories=[d.name for d in wanted.values()], finished=reply.finished)

    def detect(
        self,
        images: Picture | Sequence[Picture],
        queries: str | Sequence[str],
        *,
        memories: str | Sequence[str] = (),
        threshold: float | None = None,
        draw: PathLike | None = None,
        device: str = "auto",
        dtype: str = "float32",
        who: str | None = None,
        progress: Progress = silent,
    ) -> list[Detections]:
        """What the release finds, one result a photo. `images` are photos or folders of them.

        `threshold` defaults to what is usual for the detector's family. `draw` is a folder for copies with boxes.
        """
        asked = list(dict.fromkeys(map(clean_name, listed(queries))))
        if not 1 <= len(asked) <= MAX_QUERIES:
            raise InputError(f"Give from 1 to {MAX_QUERIES:,} queries, each with --query.")
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError("--threshold is a score from 0 to 1.")
        manifest, cause = self._opened("detector"), Attribution.of(who)
        if AUTO in listed(memories):
            raise InputError("--with auto is for generative models. Name the memories that a detector is to use.")
        wanted = find_forgotten(self._store, manifest, listed(memories))
        photos = photos_at([photo_of(image) for image in listed(images)])
        if draw is not None and self._store.holds(path_of(draw)):
            raise InputError("Give --draw a folder outside the workspace.")
        drawings = None if draw is None else drawing_paths(photos, path_of(draw))

        from unsee.workflows.inference import LoadedDetector

        release = self._release(LoadedDetector, manifest, device, dtype)
        with self._using(manifest, "detect", wanted, cause) as stored:
            found = release.detect(photos, asked, map(release.memory, stored.values()), threshold, progress)
        for photo, boxes, path in zip(photos, found, drawings or (), strict=drawings is not None):
            save_drawing(drawn(photo.open(), boxes, photo.size, asked), path)
        return found

    def audit(
        self,
        concepts: str | Sequence[str] = (),
        *,
        original: PathLike | None = None,
        endpoint: str | None = None,
        model: str | None = None,
        images: PathLike | None = None,
        data: PathLike | None = None,
        neighbours: PathLike | None = None,
        members: PathLike | None = None,
        out: PathLike = DEFAULT_OUT,
        probes: str | Sequence[str] = (),
        photos: int | None = None,
        slow: bool = False,
        strict: bool = False,
        seed: int = 0,
        device: str = "auto",
        dtype: str = "auto",
        who: str | None = None,
        progress: Progress = silent,
    ) -> Audit:
        """Look for what is left of these concepts, or of all. Writes `audit.html` and `audit.json` into `out`.

        The original is rebuilt from the release and its memories, unless it is given or the memories are tokens.
        With an `endpoint`, the URL of an OpenAI-compatible server, its `model` is asked in place of the release.
        """
        if model is not None and endpoint is None:
            raise InputError("In a workspace, --model names one of the models of --endpoint.")
        store, cause = self._store, Attribution.of(who)
        manifest = store.opened()
        records = find_forgotten(store, manifest, listed(concepts)) or store.records(manifest)
        cause.check_names_none_of(records.values())
        asked = AuditInputs.of(images, data, neighbours, members, out, probes, photos, slow, strict, seed)
        asked = replace(asked, endpoint=endpoint, served_model=model)

        from unsee.models.device import choose_compute
        from unsee.workflows.audit import audit_workspace

        self._loaded, moved = None, None if original is None else str(original)
        return audit_workspace(store, manifest, records, moved, asked, choose_compute(device, dtype), cause, progress)

    def edit(
        self,
        concept: str,
        *,
        rename: str | None = None,
        facts: Mapping[str, str] | None = None,
        data: PathLike | None = None,
        undo: bool = False,
        config: PathLike | Mapping[str, Any] | None = None,
        device: str = "auto",
        dtype: str = "auto",
        accept_missed: bool = False,
        who: str | None = None,
        request_id: str | None = None,
        reason: str | None = None,
        progress: Progress = silent,
    ) -> Report:
        """Change what one memory gives back: a new name, answers by question, or a file of them. The release stays.

        `undo` rolls the last edit back.
        """
        manifest, cause = self._store.opened(), Attribution.of(who, request_id, reason)
        if manifest.kind == "detector":
            raise InputError(f"{self.path} holds a detector, and only a generative model's memories can be edited.")
        ((concept_id, record),) = find_forgotten(self._store, manifest, [concept]).items()
        change = read_edit(record, rename, facts or {}, optional_path(data), undo)
        cause.check_names_none_of([record], *filter(None, [rename]))

        from unsee.workflows.edit import edit, method_of, migrate
        from unsee.workflows.inference import LoadedRelease

        method, how = (
            method_of(self._store, manifest, record, config_of(config)),
            (device, dtype, progress, accept_missed),
        )
        if change and (report := migrate(self._transaction(manifest, replace(cause, reason=None), *how))):
            if not report.released:
                return report
            manifest = self._store.opened()
        release = self._release(LoadedRelease, manifest, device, dtype)
        return edit(self._transaction(manifest, cause, *how), release, concept_id, change, method)

    def restore(
        self,
        concepts: str | Sequence[str],
        *,
        device: str = "auto",
        dtype: str = "auto",
        accept_missed: bool = False,
        who: str | None = None,
        request_id: str | None = None,
        reason: str | None = None,
        progress: Progress = silent,
    ) -> Report:
        """Make a release that knows these concepts again, and still withholds the others."""
        manifest, cause = self._store.opened(), Attribution.of(who, request_id, reason)
        if not (records := find_forgotten(self._store, manifest, listed(concepts))):
            raise InputError("Name a concept to restore.")

        from unsee.workflows.restore import restore

        self._loaded = None
        return restore(self._transaction(manifest, cause, device, dtype, progress, accept_missed), records)

    def erase(
        self,
        concepts: str | Sequence[str],
        *,
        who: str | None = None,
        request_id: str | None = None,
        reason: str | None = None,
    ) -> Receipt:
        """Destroy these concepts' keys, and so their memories, names and photos. It cannot be undone."""
        self._loaded = None
        receipt = erase(self._store, listed(concepts), Attribution.of(who, request_id, reason))
        clear_adapters(self.path)
        return receipt

    def grant(
        self,
        grantee: str,
        concepts: str | Sequence[str] = (),
        *,
        expires: grants.Expiry = None,
        who: str | None = None,
        request_id: str | None = None,
    ) -> Grant:
        """A new key, with which a caller of `serve` gets these concepts back. Only the result holds it."""
        manifest, cause = self._store.opened(), Attribution.of(who, request_id)
        wanted = find_forgotten(self._store, manifest, listed(concepts))
        return grants.grant(self._store, manifest, grantee, wanted, expires, cause)

    def revoke(self, grantee: str, *, who: str | None = None, request_id: str | None = None) -> list[Grant]:
        """End all of a grantee's keys, or the one with this id."""
        return grants.revoke(self._store, self._store.opened(), grantee, Attribution.of(who, request_id))

    def serve(
        self,
        *,
        host: str = "127.0.0.1",
        port: int = 8000,
        require_key: bool = False,
        config: PathLike | Mapping[str, Any] | None = None,
        engine: str | None = None,
        engine_command: str | None = None,
        replicas: int = 1,
        gguf: PathLike | None = None,
        mmproj: PathLike | None = None,
        device: str = "auto",
        dtype: str = "auto",
        ready: Callable[[str], None] = lambda url: None,
    ) -> None:
        """Answer HTTP requests until the process is interrupted. `config` holds limits; `ready` is given the URL.

        With an `engine`, "llama.cpp" or "vllm", so many `replicas` of it are started, and decode.
        """
        limits, manifest = read_values(Limits, config_of(config)), self._store.opened()
        self._store.grants(manifest)
        options = read_engine(manifest.kind, engine, engine_command, replicas, *map(optional_path, (gguf, mmproj)))

        from unsee.models.device import choose_compute
        from unsee.server.run import serve

        self._loaded = None
        serve(self._store, (host, port), limits, require_key, choose_compute(device, dtype), options, ready)

    def export(
        self,
        concepts: str | Sequence[str] = (),
        *,
        format: str,
        out: PathLike,
        names: bool = False,
        who: str | None = None,
        request_id: str | None = None,
    ) -> Export:
        """Write the `release` with a model card, or these concepts' memory for `peft`, `vllm` or `gguf`, into a folder.

        The card names the concepts only with `names`.
        """
        from unsee.workflows.export.run import export

        return export(self._store, listed(concepts), format, path_of(out), names, Attribution.of(who, request_id))

    def rotate_key(self, *, who: str | None = None) -> Rotation:
        """Add a new master key to the key file, and move this workspace to it."""
        return rotate_key(self._store, Attribution.of(who))

    def status(self) -> Status:
        """The original, the concepts, and the report on the current release."""
        manifest = self._store.opened()
        records, head = self._store.records(manifest, "forgotten", "restored"), self._store.ledger.head()
        concepts = [
            ConceptStatus(id=c.id, name=d.name or None, state=c.state, new_name=d.new_name, edits=len(d.edits))
            for c in manifest.concepts
            for d in [records.get(c.id) or ConceptRecord()]
        ]
        forgotten = {concept.id: records[concept.id] for concept in manifest.having("forgotten")}
        return Status(
            original=manifest.original,
            release=manifest.release,
            concepts=concepts,
            report=self._store.report(manifest),
            key=manifest.key,
            ledger_entries=head.entries if head else 0,
            grants=[grants.described(each, forgotten) for each in self._store.grants(manifest).grants],
        )

    def log(self, *, reasons: bool = False) -> Log:
        """The ledger, which names no concept. The `reasons` may, and need the master key."""
        return read_log(self._store, reasons)

    def verify(self, *, public_key: PathLike | None = None, holding: str | None = None) -> Verification:
        """Check the ledger, and that the release is the one it records. This needs no master key.

        `holding` is the digest of an entry, as in a receipt, that must still be there.
        """
        return verify(self._store, optional_path(public_key), holding)

    def _transaction(
        self,
        earlier: Manifest | None,
        cause: Attribution,
        device: str,
        dtype: str,
        progress: Progress,
        accept_missed: bool,
        seed: int = 0,
    ) -> "Transaction":
        from unsee.models.device import choose_compute
        from unsee.workflows.release import Runtime, Transaction

        return Transaction(
            self._store, earlier, cause, Runtime(choose_compute(device, dtype), progress, accept_missed, seed)
        )

    def _opened(self, kind: Kind) -> Manifest:
        manifest = self._store.opened()
        if (manifest.kind == "detector") != (kind == "detector"):
            model, command = ("a detector", "detect") if kind == "generative" else ("a generative model", "ask")
            raise InputError(f"{self.path} holds {model}. Use `unsee {command}`.")
        return manifest

    @contextmanager
    def _using(
        self, manifest: Manifest, action: str, wanted: Mapping[str, ConceptRecord], cause: Attribution
    ) -> Iterator[dict[str, bytes]]:
        """These concepts' stored memories. Nothing that they gave is returned unless the ledger has their use."""
        cause.check_names_none_of(wanted.values())
        entries = [current_memory(concept_id, manifest.edition, record) for concept_id, record in wanted.items()]
        stored = {entry.owner: self._store.vault(manifest).get(entry) for entry in entries}
        yield stored
        if stored:
            self._store.record_use(manifest, action, stored, cause)

    def _release(self, loader: type[L], manifest: Manifest, device: str, dtype: str) -> L:
        from unsee.models.device import choose_compute

        compute, loaded = choose_compute(device, dtype), self._loaded
        if not isinstance(loaded, loader) or (loaded.edition, loaded.compute) != (manifest.edition, compute):
            self._loaded = loaded = loader(self._store, manifest, compute)
        return loaded


def audit_checkpoints(
    concepts: str | Sequence[str],
    *,
    model: PathLike | None = None,
    original: PathLike,
    endpoint: str | None = None,
    aliases: Mapping[str, str | Sequence[str]] | None = None,
    images: PathLike | None = None,
    data: PathLike | None = None,
    neighbours: PathLike | None = None,
    members: PathLike | None = None,
    out: PathLike = DEFAULT_OUT,
    probes: str | Sequence[str] = (),
    photos: int | None = None,
    slow: bool = False,
    strict: bool = False,
    seed: int = 0,
    device: str = "auto",
    dtype: str = "auto",
    progress: Progress = silent,
) -> Audit:
    """As `Workspace.audit`, on a `model` that any tool made from `original`: a checkpoint, or an `endpoint`'s."""
    if model is None and endpoint is None:
        raise InputError("Give the --model that should have forgotten, or the --endpoint that serves it.")
    also_called = aliases_by_name(distinct(listed(concepts)), {c: listed(a) for c, a in (aliases or {}).items()})
    names = {
        name: Names((name, *others), others=tuple(other for other in also_called if other != name))
        for name, others in also_called.items()
    }
    asked = AuditInputs.of(images, data, neighbours, members, out, probes, photos, slow, strict, seed)
    checkpoint = None if model is None else str(model)
    if endpoint is not None:
        asked, checkpoint = replace(asked, endpoint=endpoint, served_model=checkpoint), None

    from unsee.models.device import choose_compute
    from unsee.workflows.audit import audit_pair

    return audit_pair(names, checkpoint, str(original), asked, choose_compute(device, dtype), progress)
