"""Say in words what a run protected, what it did not, and what its figures rest on."""

from collections.abc import Collection

from unsee.eval.measurements import Measurements
from unsee.methods.base import Method
from unsee.report import ConceptSummary, Kind
from unsee.storage.manifest import Manifest, Study
from unsee.workflows.forget.prepare import Prepared
from unsee.workflows.intake.forget import CHECKED, Request

_FEW_ANSWERS = 8


def protection_lines(request: Request, prepared: Prepared, method: Method, kind: Kind) -> tuple[list[str], list[str]]:
    if not prepared.task.concepts:
        return [], []
    kept, retained, photos = request.protection.kept, request.protection.retained, kind == "generative"
    everyday = f" and on {len(prepared.task.protected.everyday)} everyday photos" * photos
    protected = [f"The original's answers on ordinary text{everyday}."]
    missing = ["Real photos of look-alikes were not tested unless given with --keep (a folder in --images)."] * photos
    words_only = ", ".join(record.name for record in kept if not record.photos)
    if not method.needs_photos:
        for case in (case for case in prepared.evaluator.cases if case.found):
            others = ", ".join(dict.fromkeys([*case.found[0].peers[:6], *case.found[0].namesakes[:6]]))
            protected += [f"Bystanders of {case.name}, such as: {others}."] * bool(others)
        protected += [f"Kept by name, without photos: {words_only}."] * bool(words_only)
    elif words_only:
        missing.append(f"{method.name} protects a name only through photos, and these had none: {words_only}.")
    protected += [f"Kept: {record.name}, with {len(record.photos)} photos." for record in kept if record.photos]
    if retained.photos or retained.conversations:
        protected.append(f"From --retain: {len(retained.photos)} photos, {len(retained.conversations)} conversations.")
    return protected, missing


def caveats(prepared: Prepared, measurements: Measurements, kind: Kind) -> list[str]:
    notes = []
    for concept in prepared.task.concepts if kind == "generative" else ():
        if not concept.training_images:
            notes.append(
                f"{concept.name}: no photos were given, so only facts from its name and its name from a description "
                "were removed. The release may still recognise it in photos."
            )
        elif not concept.held_back_images:
            notes.append(
                f"{concept.name}: no photo that the original names could be held back, so only the wordings were new "
                "to training. Its figures say nothing of other photos; give three or more."
            )
    findings = measurements.findings()
    notes += [
        f"{f.concept}: its figures are rough, since they rest on {f.original.hits} answers in which it was named."
        for f in findings
        if f.probe == f.key == "paraphrase" and (f.original.hits or 0) < _FEW_ANSWERS
    ]
    notes += [f"{f.concept or 'All'}: {f.title}. {f.note}" for f in findings if f.outcome == "failed" and f.note]
    notes += ["Your own questions were trained on."] * any(f.key in ("given", "questions") for f in findings)
    return [
        *notes,
        "These are the audit's probes that only ask. `unsee audit` adds changed photos, quantisation, and what someone "
        "with the weights can find. Anyone with the original checkpoint has the concept whole.",
    ]


def history(earlier: Manifest | None, request: Request, staying: Collection[str]) -> list[str]:
    """What a release means for what came before it. `staying` holds the concepts whose memories are as they were."""
    if earlier is None:
        return []
    notes = [f"Copies of the previous release ({earlier.release[:12]}) are stale once this one is released."]
    again = [request.concepts.get(c.id) for c in earlier.having("forgotten") if c.id not in staying]
    if names := ", ".join(record.name for record in again if record):
        notes.append(f"Copies of these memories are stale too, since they were made again: {names}.")
    if len(staying) > CHECKED and not request.tuned:
        notes.append(f"Of {len(staying)} earlier concepts, {CHECKED} were measured again. `unsee audit` measures all.")
    if erased := ", ".join(concept.id for concept in earlier.having("erased")):
        fate = "may have come back" if request.tuned else "stay removed, perhaps also in what is called the original"
        notes.append(
            f"Erased concepts ({erased}) {fate}, and cannot be measured again. "
            "To check one, audit the release for its name with --model."
        )
    return notes


def summaries(request: Request) -> list[ConceptSummary]:
    return [
        ConceptSummary(
            id=concept_id,
            name=record.name,
            names=[*study.spellings, *study.capitalised],
            general_word=study.general_word,
            training_photos=len(record.all_photos()) - len(study.held_back),
            held_back_photos=len(study.held_back),
        )
        for concept_id, record in request.concepts.items()
        for study in [record.study or Study()]
    ]
