"""Check and read a request on a detector, for which `--data` and `--retain` hold boxes."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from unsee.concepts.detector.target import Target
from unsee.data.boxes import read_boxes
from unsee.data.boxes.annotations import Annotated
from unsee.data.boxes.formats import files_by_format
from unsee.data.photos import Photo, is_photo
from unsee.errors import InputError
from unsee.methods.detector.base import DetectorMethod
from unsee.methods.detector.splits import boxes_of
from unsee.methods.registry import BY_NAME, detector_method
from unsee.storage.manifest import ConceptRecord
from unsee.workflows.intake.forget import Earlier, Inputs, Request, read_request


@dataclass
class Boxes:
    annotated: list[Annotated] = field(default_factory=list)
    retained_photos: list[Photo] = field(default_factory=list)
    trained: list[str] = field(default_factory=list)
    """The ids of the concepts that are to be trained on their photos."""


def read_detector_request(
    earlier: Earlier, inputs: Inputs, method: DetectorMethod, is_chosen: bool
) -> tuple[Request, Boxes]:
    """`is_chosen`: whether the user named the method."""
    if method.needs == "photos" and inputs.data is None and not inputs.photo_folder:
        raise InputError(f"{method.name} needs photos. Give them with --images DIR, one folder a concept.")
    if method.needs == "boxes" and inputs.data is None:
        raise InputError(
            f"{method.name} trains on boxes. Give them with --data FILE, and their photos with --images DIR."
        )
    files = [path for path in (inputs.data, *filter(_holds_boxes, inputs.retain)) if path]
    # Beside boxes, --images is only where their photos lie.
    loose = replace(inputs, data=None, retain=[path for path in inputs.retain if path not in files])
    request = read_request(earlier, replace(loose, images=None) if files else loose, needs_photos=False)
    if inputs.photo_folder and not files and not request.photos:
        raise InputError(f"No photos of these concepts in {inputs.photo_folder}. --images takes one folder a concept.")

    boxes, protection = Boxes(), request.protection
    for path in files:
        found = read_boxes(path, inputs.images)
        boxes.annotated += found.photos
        request.notes += found.notes
        request.read.append(found.summary)
        protection.classes = list(dict.fromkeys(protection.classes + found.classes))
    # Only the concepts' own photos are stored, to measure them again after a later request.
    boxes.retained_photos = [request.photos[photo] for record in protection.records() for photo in record.photos]
    protection.kept, protection.retained = [ConceptRecord(name=kept.name) for kept in protection.kept], ConceptRecord()

    for concept_id in request.named:
        record = request.concepts[concept_id]
        record.method, target = method.name, Target(record.name, (record.name, *record.aliases))
        if inputs.data and not any(len(boxes_of(target, annotated)) for annotated in boxes.annotated):
            message = f"{inputs.data} has no box of {record.name!r}. If it has another name there, use --alias."
            if method.needs == "boxes":
                raise InputError(message)
            request.notes.append(message)
            record.method = BY_NAME
        elif not inputs.data and method.needs == "photos" and not {*record.photos} & request.photos.keys():
            request.notes.append(f"{inputs.images} has no photos of {record.name!r}, so only its name is removed.")
            record.method = BY_NAME
        boxes.trained += [concept_id] * (record.method != BY_NAME)
        # Asking again with no boxes, as to add an alias, must not give the image side back.
        before = earlier.forgotten.get(concept_id)
        if before and detector_method(before.method).needs == "photos" and record.method == BY_NAME and not is_chosen:
            record.method = before.method
    return request, boxes


def _holds_boxes(path: Path) -> bool:
    return bool(files_by_format(path)) if path.is_dir() else not is_photo(path)
