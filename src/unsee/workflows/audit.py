"""The `audit` workflow: on a workspace, with its memories and its ledger, or on any two checkpoints, or on a server."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from unsee.data.names import Names
from unsee.data.photos import Photo
from unsee.errors import InputError
from unsee.eval.endpoint import Endpoint
from unsee.eval.probes.detector.cases import covering
from unsee.eval.probes.detector.run import audit_detector
from unsee.eval.probes.generative.run import audit_generative, audit_served
from unsee.eval.report.page import page
from unsee.eval.results import Audit, Checkpoint
from unsee.eval.spec import AnyImage, EvalConcept, EvalSpec
from unsee.files import check_replaceable, check_writable, digest_bytes, write_atomically
from unsee.memory import read_memory, read_weights, updates_of
from unsee.models.checkpoint import check_alike
from unsee.models.device import Compute
from unsee.models.image_features import ImageFeatures
from unsee.models.source import Source, locate, saved_at
from unsee.models.weights import Update
from unsee.progress import Progress
from unsee.storage import layout
from unsee.storage.attribution import Attribution
from unsee.storage.manifest import ConceptRecord, Manifest, Study
from unsee.storage.store import Store
from unsee.workflows.intake.audit import AuditInputs, Evidence, read_evidence

_NEVER = (
    "Prompts that an adversary tunes by hand, long conversations, and wordings or languages other than the audit's.",
    "Edits to the weights by someone who knows how the forgetting was done, and longer training than the audit's.",
    "Copies of the original, which has every concept whole.",
)


_REBUILT = "The original is rebuilt from the release and its memories. --original compares with the checkpoint itself."
_NOT_SERVED = "Probes that need the weights, a memory, or a say in how a photo is tiled. An endpoint gives none."
_SERVED = "The original ran here, unquantised. So what the server's rounding and its prompts lose counts as damage."


@dataclass(frozen=True)
class _Original:
    source: Source
    checkpoint: Checkpoint
    updates: Sequence[Update] = ()

    @classmethod
    def of(cls, source: Source) -> Self:
        return cls(source, Checkpoint(name=source.name, digest=source.digest()))


def audit_pair(
    concepts: Mapping[str, Names],
    model: str | None,
    original: str,
    asked: AuditInputs,
    compute: Compute,
    progress: Progress,
) -> Audit:
    """With no `model`, the endpoint is the release."""
    before = locate(original, weights=False)
    if model is not None:
        check_alike(locate(model, weights=False), before)
    evidence = read_evidence(asked, before.kind, concepts)
    trained_on = {photo.digest for photos in evidence.members.values() for photo in photos}
    _leave_out(evidence, trained_on)
    all_tested = [EvalConcept[Any](n, concepts[n], [*evidence.photos[n]], [*evidence.members[n]]) for n in concepts]
    evidence.notes.append("The audit cannot know what the forgetting trained on. Give it other photos and questions.")
    _check_shown(before.kind, all_tested, evidence, asked)
    progress("Fetching the checkpoints", 0, 1)
    after = _endpoint(asked) or locate(str(model))
    audit, content = _run(_Original.of(locate(original)), after, all_tested, {}, evidence, asked, compute, progress)
    return _saved(audit, content, asked.out)


def audit_workspace(
    store: Store,
    manifest: Manifest,
    records: Mapping[str, ConceptRecord],
    original: str | None,
    asked: AuditInputs,
    compute: Compute,
    cause: Attribution,
    progress: Progress,
) -> Audit:
    if store.holds(asked.out):
        raise InputError(
            "The page names the concepts, and would outlive their erasure. Give an --out outside the workspace."
        )
    names = {record.name: _names(record) for record in records.values()}
    evidence, stored = read_evidence(asked, manifest.kind, names), store.plain_memories(manifest, records)
    given = [*(p for photos in evidence.photos.values() for p in photos), *(each.photo for each in evidence.boxes)]
    all_tested = [_eval_concept(store, manifest, id_, record, stored[id_], evidence) for id_, record in records.items()]
    _leave_out(evidence, {d for record in store.records(manifest).values() for d in _trained_on(record)}, given)
    pictured = [s for s, d in zip(all_tested, records.values(), strict=True) if d.photos or manifest.kind == "detector"]
    _check_shown(manifest.kind, pictured, evidence, asked)
    endpoint = _endpoint(asked)

    progress("Fetching the original", 0, 1)
    store.check_release((after := saved_at(store.release)).digest(), manifest.release)
    before = _original_of(store, manifest, original)
    evidence.notes += [_REBUILT] * (before.source == after)
    kept = {} if endpoint else _kept(store, manifest, evidence)
    others = [_names(record) for id_, record in store.records(manifest).items() if id_ not in records]
    erased = len(manifest.having("erased"))
    protection = store.protection(manifest)
    evidence.kept = [*(record.name for record in protection.kept), *protection.classes]
    release = endpoint or after
    audit, content = _run(before, release, all_tested, kept, evidence, asked, compute, progress, erased, others)
    used = stored if {"memory", "other-memories"} & {*evidence.probes} else {}
    # Nothing shows that an endpoint serves this release, so its audit is not recorded as one of the release.
    action, outcome = "audit-endpoint" if endpoint else "audit", "passed" if audit.passed else "failed"
    number = store.record_use(
        manifest, action, used, cause, list(records), document=digest_bytes(content), outcome=outcome
    )
    return _saved(audit.model_copy(update={"ledger_entry": number}), content, asked.out)


def _endpoint(asked: AuditInputs) -> Endpoint | None:
    return None if asked.endpoint is None else Endpoint(asked.endpoint, asked.served_model)


def _original_of(store: Store, manifest: Manifest, given: str | None) -> _Original:
    """A user may have deleted it, so it is not fetched where the release and the memories add up to it."""
    known = manifest.original
    if given is None and not any(concept.residue for concept in manifest.concepts):
        stored = store.plain_memories(manifest).values()
        memories = [read_weights(content, manifest.release, known.digest) for content in stored]
        name = Checkpoint(name="the release with all its memories", digest=manifest.release)
        return _Original(saved_at(store.release), name, updates_of(memories))
    found = _Original.of(locate(given or known.name, None if given else known.revision, base=known.base))
    if found.checkpoint.digest != known.digest:
        raise InputError(
            f"The weights of {found.source.name} are not this workspace's original. Give it with --original."
        )
    return found


def _names(record: ConceptRecord) -> Names:
    study = record.study or Study()
    spellings = tuple(dict.fromkeys([record.name, *record.aliases, *study.spellings]))
    return Names(spellings, tuple(study.capitalised), tuple(study.others))


def _trained_on(record: ConceptRecord) -> list[str]:
    if record.study is None:
        return record.trained_on
    return [digest for digest in record.all_photos() if digest not in record.study.held_back]


def _eval_concept(
    store: Store, manifest: Manifest, concept_id: str, record: ConceptRecord, memory: bytes, evidence: Evidence
) -> EvalConcept[Any]:
    """The photos that were given, or else those that the workspace held back."""
    vault, is_detector, trained_on = store.vault(manifest), manifest.kind == "detector", _trained_on(record)

    def kept(digest: str) -> AnyImage:
        content = vault.get(layout.image_entry(concept_id, digest))
        return Photo(Path(digest), content) if is_detector else ImageFeatures.from_bytes(content)

    photos: list[AnyImage] = [photo for photo in evidence.photos[record.name] if photo.digest not in trained_on]
    if not photos and not evidence.boxes and manifest.kind != "text" and record.all_photos():
        photos = [kept(digest) for digest in record.all_photos() if digest not in trained_on]
        held = f"{record.name}: measured on the {len(photos)} photos"
        evidence.notes.append(f"{held} that `forget` held back, and used to check its goals.")
    digests = manifest.release, manifest.original.digest
    remembered = read_memory(memory, *digests)
    tested = EvalConcept[Any](record.name, _names(record), photos, [*evidence.members[record.name]], remembered)
    if is_detector:
        boxed = [each.photo for each in evidence.boxes if any(map(covering(tested), each.objects.labels))]
        members: list[AnyImage] = [photo for photo in boxed if photo.digest in trained_on]
    else:
        members = [kept(digest) for digest in trained_on[: evidence.most_photos]]
    tested = replace(tested, members=tested.members or members)
    return replace(tested, proper=record.study.proper, kind=record.study.general_word) if record.study else tested


def _kept(store: Store, manifest: Manifest, evidence: Evidence) -> dict[str, list[AnyImage]]:
    """The photos of `--keep`, if no neighbours were given."""
    if evidence.neighbours or manifest.kind != "generative":
        return {}
    vault, found = store.vault(manifest), dict[str, list[AnyImage]]()
    for record in (record for record in store.protection(manifest).kept if record.photos):
        entries = [layout.image_entry(layout.PROTECTION, digest) for digest in record.photos[: evidence.most_photos]]
        found[record.name] = [ImageFeatures.from_bytes(vault.get(entry)) for entry in entries]
    evidence.notes += ["The neighbours are those of --keep, some of whose photos training protected."] * bool(found)
    return found


def _leave_out(evidence: Evidence, trained_on: set[str], given: Sequence[Photo] | None = None) -> None:
    given = [photo for photos in evidence.photos.values() for photo in photos] if given is None else given
    if trained_on and (count := len({photo.digest for photo in given} & trained_on)):
        evidence.notes.append(f"{count} photos were left out of the figures, since the forgetting trained on them.")
        evidence.boxes = [each for each in evidence.boxes if each.photo.digest not in trained_on]
        evidence.photos = {n: [p for p in own if p.digest not in trained_on] for n, own in evidence.photos.items()}


def _check_shown(kind: str, all_tested: Sequence[EvalConcept[Any]], evidence: Evidence, asked: AuditInputs) -> None:
    for tested in all_tested if kind != "text" else ():
        boxed = any(any(map(covering(tested), each.objects.labels)) for each in evidence.boxes)
        if not boxed and (evidence.boxes or not tested.photos):
            how = "--images takes one folder a concept" + ", and --data takes boxes" * (kind == "detector")
            raise InputError(f"There is no photo of {tested.name!r} that the forgetting did not train on. {how}.")
        if asked.endpoint and not all(isinstance(photo, Photo) for photo in tested.photos):
            raise InputError(f"An endpoint needs the photos themselves. Give those of {tested.name!r} with --images.")
    check_writable(asked.out)
    check_replaceable(asked.out / "audit.html", b"<title>unsee audit")
    check_replaceable(asked.out / "audit.json", b'"not_tested"')


def _run(
    original: _Original,
    release: Source | Endpoint,
    all_tested: list[EvalConcept[Any]],
    kept: dict[str, list[AnyImage]],
    evidence: Evidence,
    asked: AuditInputs,
    compute: Compute,
    progress: Progress,
    erased: int = 0,
    others: Sequence[Names] = (),
) -> tuple[Audit, bytes]:
    started = time.monotonic()
    neighbours: dict[str, list[AnyImage]] = {name: [*photos] for name, photos in evidence.neighbours.items()} or kept
    spec = EvalSpec(
        all_tested,
        evidence.probes,
        evidence.most_photos,
        neighbours,
        evidence.questions,
        evidence.boxes,
        slow=asked.slow,
        seed=asked.seed,
        forgotten=others,
        kept=evidence.kept,
    )
    skipped = [f"Left out by --probe: {', '.join(evidence.left_out)}."] * bool(evidence.left_out)
    if isinstance(release, Endpoint):
        measurements = audit_served((original.source, original.updates), release, spec, compute, progress)
        checkpoint = Checkpoint(name=f"{release.model} at {release.url}", digest="")
        skipped.append(_NOT_SERVED)
        evidence.notes.append(_SERVED)
    else:
        measure = audit_detector if release.is_detector else audit_generative
        measurements = measure([(original.source, original.updates), (release, ())], spec, compute, progress)
        checkpoint = Checkpoint(name=release.name, digest=release.digest())
        skipped += ["Membership by LiRA, which needs --slow."] * (not asked.slow)
    skipped += [f"{erased} erased concepts, whose names and photos are destroyed."] * bool(erased)
    audit = Audit(
        kind=original.source.kind,
        original=original.checkpoint,
        release=checkpoint,
        concepts=[tested.name for tested in all_tested],
        findings=measurements.findings(),
        examples=measurements.examples(),
        not_tested=[*measurements.not_tested, *skipped, *_NEVER],
        notes=evidence.notes + measurements.notes,
        strict=asked.strict,
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        seconds=round(time.monotonic() - started, 1),
        device=str(compute.device),
        dtype=compute.dtype_name,
    )
    return audit, page(audit, measurements.pictures)


def _saved(audit: Audit, content: bytes, out: Path) -> Audit:
    audit = audit.model_copy(update={"page": out / "audit.html", "page_digest": digest_bytes(content)})
    write_atomically(out / "audit.html", content, private=True)
    write_atomically(out / "audit.json", audit.to_bytes(), private=True)
    return audit
